"""Convolutions on bytes, which a processor with VNNI multiplies four times as fast as floats.

Each pixel is coded with a step of its own, from its largest channel. So shadows keep their precision beside
a lamp, nothing clips, no model needs calibrating, and a pixel's result does not depend on its tile. The int8
convolutions of torch and ONNX Runtime take one step for a whole tensor, which costs such shadows decibels.
"""

import math
from collections.abc import Callable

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
    project,
)
from burstsr_cli.engine.burst.model.network import BLOCK_GAIN, Block, Stage
from burstsr_cli.engine.burst.model.weighing import Trust
from burstsr_cli.engine.runtime.devices import in_parts

WEIGHT_LEVELS = 127
SIGNED_ZERO = 128  # the code of 0, where there are negative values
WIDTH_UNIT = 64  # other widths would leave part of each step idle, and stay in float32
BAND_VALUES = 1 << 17  # of a result that is coded again at once, while it is in the cache
MULTIPLY_ADDS_A_SAMPLE = 3000  # take as long as one of the samples that `in_parts` counts in
VALUES_A_SAMPLE = 32  # likewise, to code


def as_array(x: Tensor) -> np.ndarray:
    return x.detach().contiguous().numpy()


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
    return Layer(
        weights=as_array(levels.to(torch.int8).unflatten(3, (-1, QUAD)).transpose(2, 3).flatten(3)),
        offsets=as_array(-zero * levels.sum(3).int()),
        scales=as_array(gain * step[..., 0]),
        bias=as_array(gain * F.pad(bias, (0, filling)).view(-1, outputs)),
        vectors=tuple(range(vectors)),
    )


class Int8Conv:
    """A trained, square `nn.Conv2d` times `gain`. `after_relu`, it applies that ReLU to its input itself."""

    def __init__(self, conv: nn.Conv2d, after_relu: bool = False, gain: float = 1):
        self.in_channels, self.out_channels = conv.in_channels, conv.out_channels
        self.pad, self.stride = int(conv.padding[0]), conv.stride[0]
        self.zero = 0 if after_relu else SIGNED_ZERO
        self.reach = conv.dilation[0] * np.arange(conv.kernel_size[0], dtype=np.intp)
        self.layer = packed(conv, self.zero, gain)

    def coded(self, x: Tensor) -> Coded:
        """`x` is (B, h, w, C)."""
        given, rows = Coded(self, *x.shape[:3]), x.float().contiguous().flatten(0, 1).numpy()
        in_parts(lambda a, b: given.fill(a, rows[a:b]), len(rows), rows.size // VALUES_A_SAMPLE)
        return given

    def samples(self, given: Coded) -> int:
        return len(given.image.steps) * self.layer.weights.size // MULTIPLY_ADDS_A_SAMPLE

    def write(self, given: Coded, first: int, rows: np.ndarray, add: bool = False) -> None:
        convolve(given.image, given.corners[first : first + len(rows)], self.layer, Target(rows, add))

    def floats(self, given: Coded, total: Tensor | None = None) -> Tensor:
        """(B, h, w, C), added to `total` if there is one, which may be overwritten."""
        shape = *given.result_shape, self.layer.bias.size
        out = torch.empty(shape) if total is None else total.float().contiguous().view(shape)
        rows, add = out.flatten(0, 1).numpy(), total is not None
        in_parts(lambda a, b: self.write(given, a, rows[a:b], add), len(rows), self.samples(given))
        return out[..., : self.out_channels]

    def stream(self, given: Coded, take: Callable[[int, np.ndarray], None]) -> None:
        """Hand the result to `take(first row, rows)` in bands, which never leave the processor's cache."""
        row_shape = given.result_shape[2], self.layer.bias.size
        band = max(1, BAND_VALUES // math.prod(row_shape))

        def work(first: int, last: int) -> None:
            scratch = torch.empty(band, *row_shape, dtype=torch.float32).numpy()  # numpy's own is not aligned
            for top in range(first, last, band):
                self.write(given, top, scratch[: last - top])
                take(top, scratch[: last - top])

        in_parts(work, len(given.corners), self.samples(given))

    def coded_for(self, following: "Int8Conv", x: Tensor) -> Coded:
        """The result for `x` (B, h, w, C), as the input of the `following` convolution."""
        given = self.coded(x)
        result = Coded(following, *given.result_shape)
        self.stream(given, result.fill)
        return result


# Each of the stand-ins for a trained module takes and gives (B, C, h, w), and is fastest with channels last.


class Int8Single(nn.Module):
    def __init__(self, conv: nn.Conv2d):
        super().__init__()
        self.conv = Int8Conv(conv)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv.floats(self.conv.coded(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


class Int8Up(nn.Module):
    """A transposed 2 x 2 convolution of stride 2 is a 1 x 1 convolution that makes four pixels."""

    def __init__(self, up: nn.ConvTranspose2d):
        super().__init__()
        conv = nn.Conv2d(up.in_channels, 4 * up.out_channels, 1, bias=False, device="meta")
        conv.weight = nn.Parameter(up.weight.permute(2, 3, 1, 0).flatten(0, 2)[..., None, None])
        self.conv = Int8Conv(conv)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, h, w = x.shape
        fours = self.conv.floats(self.conv.coded(x.permute(0, 2, 3, 1))).unflatten(3, (2, -1))
        return fours.transpose(2, 3).reshape(batch, 2 * h, 2 * w, -1).permute(0, 3, 1, 2)


class Int8Block(nn.Module):
    """It overwrites its input."""

    def __init__(self, block: Block):
        super().__init__()
        self.a, self.b = Int8Conv(block.a), Int8Conv(block.b, after_relu=True, gain=BLOCK_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        return self.b.floats(self.a.coded_for(self.b, x), total=x).permute(0, 3, 1, 2)


class Int8Trust(Trust):
    def __init__(self, trust: Trust):
        nn.Module.__init__(self)
        self.first, self.second = Int8Conv(trust.a), Int8Conv(trust.b, after_relu=True)
        self.c, self.reference_bias = trust.c, trust.reference_bias

    def logits(self, features: Tensor) -> Tensor:
        given = self.first.coded_for(self.second, features.permute(0, 2, 3, 1))
        logits = torch.empty(*given.result_shape, 4)
        weights, bias = (as_array(x.squeeze()) for x in self.c.parameters())
        out = logits.flatten(0, 1).numpy()
        self.second.stream(given, lambda top, rows: project(rows, weights, bias, out[top : top + len(rows)]))
        return logits.permute(0, 3, 1, 2)


def use_int8(stage: Stage) -> None:
    """Swap the convolutions for their int8 form. `enter` stays in float32, since it sees the image itself."""
    stage.trust = Int8Trust(stage.trust)
    for path, module in list(stage.named_modules()):
        if isinstance(module, Block) and module.a.in_channels % WIDTH_UNIT == 0:
            stage.set_submodule(path, Int8Block(module))
        elif path in ("down", "up", "leave") and module.in_channels % WIDTH_UNIT == 0:
            stage.set_submodule(path, Int8Up(module) if path == "up" else Int8Single(module))
