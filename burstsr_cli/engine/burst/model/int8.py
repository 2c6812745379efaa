"""Convolutions on bytes, which a processor with VNNI multiplies four times as fast as floats.

Each pixel is coded with a step of its own, from its largest channel. So shadows keep their precision beside
a lamp, nothing clips, no model needs calibrating, and a pixel's result does not depend on its tile. The int8
convolutions of torch and ONNX Runtime take one step for a whole tensor, which costs such shadows decibels.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.int8_loops import (
    LANES,
    PIXELS,
    QUAD,
    WIDEST,
    Image,
    Layer,
    Target,
    convolve,
    encode,
)
from burstsr_cli.engine.burst.model.network import BLOCK_GAIN, Block, Stage
from burstsr_cli.engine.burst.model.weighing import Trust
from burstsr_cli.engine.runtime.devices import in_parts

WEIGHT_LEVELS = 127
SIGNED_ZERO = 128  # the code of 0, where there are negative values
WIDTH_UNIT = 64  # other widths would leave part of each step idle, and stay in float32
BAND_VALUES = 1 << 16  # of a result that is coded again at once, while it is in the cache
MULTIPLY_ADDS_A_SAMPLE = 3000  # take as long as one of the samples that `in_parts` counts in
VALUES_A_SAMPLE = 32  # likewise, to code


class Coded:
    """Room for the input of `conv`, (B, h, w, C), as one run of padded pixels: step x (code - zero)."""

    def __init__(self, conv: "Int8Conv", batch: int, h: int, w: int):
        pad, stride = conv.pad, conv.stride
        height, width = h + 2 * pad, w + 2 * pad
        steps = np.zeros(batch * height * width + stride * PIXELS, np.float32)
        codes = torch.empty(len(steps), conv.in_channels, dtype=torch.uint8).numpy()
        self.image = Image(codes, steps, (width * conv.reach[:, None] + conv.reach).ravel(), stride)
        self.zero = conv.zero

        rows, columns = ((side - int(conv.reach[-1]) - 1) // stride + 1 for side in (height, width))
        self.result_shape = batch, rows, columns
        edges = width * np.arange(batch * height, dtype=np.intp).reshape(batch, height)
        self.starts = (edges[:, pad : pad + h] + pad).ravel()  # each row's first pixel
        self.corners = edges[:, ::stride][:, :rows].ravel()  # the first tap for each row of the result

    def fill(self, first: int, rows: np.ndarray) -> None:
        """From `rows` (n, w, C) of floats. All the batch's rows count as one image's."""
        encode(rows, self.image.codes, self.image.steps, self.starts[first : first + len(rows)], self.zero)


def packed(conv: nn.Conv2d, zero: int, gain: float) -> Layer:
    """Each tap of each output channel has a step of its own, since the centre's weights are the largest."""
    vectors = WIDEST if conv.out_channels > 2 * LANES else 2
    outputs = vectors * LANES
    filling = -conv.out_channels % outputs
    weight = F.pad(conv.weight.detach().permute(0, 2, 3, 1).flatten(1, 2), (0, 0, 0, 0, 0, filling))
    weight = weight.unflatten(0, (-1, outputs)).transpose(1, 2)  # (groups, taps, outputs, in)
    bias = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()
    step = (weight.abs().amax(3, keepdim=True) / WEIGHT_LEVELS).clamp_(min=1e-30)
    levels = (weight / step).round_()
    weights, offsets, scales, bias = (
        levels.to(torch.int8).unflatten(3, (-1, QUAD)).transpose(2, 3).flatten(3),
        -zero * levels.sum(3).int(),
        gain * step[..., 0],
        gain * F.pad(bias, (0, filling)).view(-1, outputs),
    )
    return Layer(*(x.contiguous().numpy() for x in (weights, offsets, scales, bias)), tuple(range(vectors)))


class Int8Conv:
    """A trained, square `nn.Conv2d` times `gain`. Unless its input is `signed`, a ReLU comes first."""

    def __init__(self, conv: nn.Conv2d, signed: bool, gain: float):
        self.in_channels, self.out_channels = conv.in_channels, conv.out_channels
        self.pad, self.stride, self.zero = int(conv.padding[0]), conv.stride[0], SIGNED_ZERO * signed
        self.reach = conv.dilation[0] * np.arange(conv.kernel_size[0], dtype=np.intp)
        self.layer = packed(conv, self.zero, gain)

    def coded(self, x: Tensor) -> Coded:
        """`x` is (B, h, w, C)."""
        given, rows = Coded(self, *x.shape[:3]), x.float().contiguous().flatten(0, 1).numpy()
        in_parts(lambda a, b: given.fill(a, rows[a:b]), len(rows), rows.size // VALUES_A_SAMPLE)
        return given

    def samples(self, given: Coded) -> int:
        return len(given.image.steps) * self.layer.weights.size // MULTIPLY_ADDS_A_SAMPLE

    def write(self, given: Coded, first: int, rows: np.ndarray, relu: bool, add: bool) -> None:
        target = Target(rows, np.float32(0 if relu else -np.inf), add)
        convolve(given.image, given.corners[first : first + len(rows)], self.layer, target)

    def floats(self, given: Coded, relu: bool, total: Tensor | None) -> Tensor:
        """(B, h, w, C), added to `total` if there is one."""
        shape = *given.result_shape, self.layer.bias.size
        out = torch.empty(shape) if total is None else total.float().contiguous().view(shape)
        rows, write = out.flatten(0, 1).numpy(), partial(self.write, relu=relu, add=total is not None)
        in_parts(lambda a, b: write(given, a, rows[a:b]), len(rows), self.samples(given))
        return out[..., : self.out_channels]

    def coded_for(self, following: "Int8Conv", given: Coded) -> Coded:
        """`following.coded(self.floats(given))`, without the whole image ever being held as floats."""
        result, w = Coded(following, *given.result_shape), given.result_shape[2]
        band = max(1, BAND_VALUES // (w * self.out_channels))

        def work(first: int, last: int) -> None:
            scratch = np.empty((band, w, self.out_channels), np.float32)
            for top in range(first, last, band):
                self.write(given, top, scratch[: last - top], relu=False, add=False)
                result.fill(top, scratch[: last - top])

        in_parts(work, len(given.corners), self.samples(given))
        return result


class Int8Chain(nn.Module):
    """Stands in for `convs` with a ReLU between each two, then times `gain`, then a `relu` if asked.

    A `residual` chain adds its result to its input, which it may overwrite.
    """

    def __init__(
        self, convs: Sequence[nn.Conv2d], gain: float = 1, relu: bool = False, residual: bool = False
    ):
        super().__init__()
        self.convs = [Int8Conv(conv, conv is convs[0], gain if conv is convs[-1] else 1) for conv in convs]
        self.relu, self.residual = relu, residual

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        given = self.convs[0].coded(x)
        for conv, following in zip(self.convs, self.convs[1:]):
            given = conv.coded_for(following, given)
        return self.convs[-1].floats(given, self.relu, x if self.residual else None).permute(0, 3, 1, 2)


class Int8Trust(Trust):
    def __init__(self, trust: Trust):
        nn.Module.__init__(self)
        self.hidden = Int8Chain([trust.a, trust.b], relu=True)
        self.c, self.reference_bias = trust.c, trust.reference_bias

    def logits(self, features: Tensor) -> Tensor:
        hidden = self.hidden(features).permute(0, 2, 3, 1)
        return F.linear(hidden, self.c.weight.flatten(1), self.c.bias).permute(0, 3, 1, 2)


def use_int8(stage: Stage) -> None:
    """Swap the convolutions for their int8 form. `enter` stays in float32, since it sees the image itself."""
    stage.trust = Int8Trust(stage.trust)
    for path, module in list(stage.named_modules()):
        if isinstance(module, Block) and module.a.in_channels % WIDTH_UNIT == 0:
            stage.set_submodule(path, Int8Chain([module.a, module.b], BLOCK_GAIN, residual=True))
        elif path in ("down", "leave") and module.in_channels % WIDTH_UNIT == 0:
            stage.set_submodule(path, Int8Chain([module]))
