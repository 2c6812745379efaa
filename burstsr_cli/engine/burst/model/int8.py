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

from burstsr_cli.engine.burst.model import int8_loops as loops
from burstsr_cli.engine.burst.model.int8_loops import LANES, POINTS, QUAD, SIGNED_ZERO, Image, Layer
from burstsr_cli.engine.burst.model.network import BLOCK_GAIN, Block, BurstNet
from burstsr_cli.engine.burst.model.weighing import Trust
from burstsr_cli.engine.runtime.devices import in_parts

WEIGHT_LEVELS = 127
WIDTH_UNIT = 64  # other widths would leave part of each step idle, and stay in float32
LEAST_SIZE = 0.01  # of a layer's largest channel of weights: a smaller one is as good as dead
BAND_VALUES = 1 << 17  # of a result that is coded again at once, while it is in the cache
MULTIPLY_ADDS_A_SAMPLE = 3000  # take as long as one of the samples that `in_parts` counts in
VALUES_A_SAMPLE = 32  # likewise, to code

# The weights at the points that Winograd's form takes the pixels to.
KERNEL = torch.tensor([[2.0, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2


def is_wide(*widths: int) -> bool:
    return all(width % WIDTH_UNIT == 0 for width in widths)


def as_array(x: Tensor) -> np.ndarray:
    return x.detach().contiguous().numpy()


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a line of the cache, as NumPy's own do not."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


class Coded:
    """Room for the input of `conv`, (B, h, w, C), as one run of padded pixels: step x (code - zero)."""

    def __init__(self, conv: "Int8Conv", batch: int, h: int, w: int):
        pad, stride = conv.pad, conv.stride
        height, width = h + 2 * pad, w + 2 * pad
        steps = np.zeros(batch * height * width + stride * loops.PIXELS, np.float32)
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
        loops.encode(rows, self.image, self.starts[first : first + len(rows)], self.zero)


def taps_of(conv: nn.Conv2d) -> Tensor:
    """Its weights as (out, taps, in)."""
    return conv.weight.detach().permute(0, 2, 3, 1).flatten(1, 2)


def packed(weight: Tensor, bias: Tensor | None, zero: int, vectors: int) -> Layer:
    """Each tap of each output channel has a step of its own, since the centre's weights are the largest."""
    outputs = vectors * LANES
    filling = -len(weight) % outputs
    bias = torch.zeros(len(weight)) if bias is None else bias.detach()
    weight = F.pad(weight, (0, 0, 0, 0, 0, filling))
    weight = weight.unflatten(0, (-1, outputs)).transpose(1, 2)  # (groups, taps, outputs, in)
    step = (weight.abs().amax(3, keepdim=True) / WEIGHT_LEVELS).clamp_(min=1e-30)
    levels = (weight / step).round_()
    quads = levels.to(torch.int8, memory_format=torch.contiguous_format).view(torch.int32)
    return Layer(
        weights=as_array(quads.transpose(2, 3)).view(np.int8),
        offsets=as_array(-zero * levels.sum(3).int()),
        scales=as_array(step[..., 0]),
        bias=as_array(F.pad(bias, (0, filling)).view(-1, outputs)),
        vectors=tuple(range(vectors)),
    )


class Int8Conv:
    """A trained, square `nn.Conv2d`. `after_relu`, it applies that ReLU to its input itself."""

    def __init__(self, conv: nn.Conv2d, after_relu: bool = False):
        self.in_channels, self.out_channels = conv.in_channels, conv.out_channels
        self.pad, self.stride = int(conv.padding[0]), conv.stride[0]
        self.zero = 0 if after_relu else SIGNED_ZERO
        self.reach = conv.dilation[0] * np.arange(conv.kernel_size[0], dtype=np.intp)
        vectors = 2 if conv.out_channels > LANES else 1
        self.layer = packed(taps_of(conv), conv.bias, self.zero, vectors)

    def coded(self, x: Tensor) -> Coded:
        """`x` is (B, h, w, C)."""
        given, rows = Coded(self, *x.shape[:3]), x.float().contiguous().flatten(0, 1).numpy()
        in_parts(lambda a, b: given.fill(a, rows[a:b]), len(rows), rows.size // VALUES_A_SAMPLE)
        return given

    def samples(self, given: Coded) -> int:
        return len(given.image.steps) * self.layer.weights.size // MULTIPLY_ADDS_A_SAMPLE

    def write(self, given: Coded, first: int, rows: np.ndarray) -> None:
        loops.convolve(given.image, given.corners[first : first + len(rows)], self.layer, rows)

    def floats(self, given: Coded, parts: int = 1) -> Tensor:
        """(B, h, parts, w, C / parts), where C is filled up to whole steps."""
        batch, h, w = given.result_shape
        out = torch.empty(batch, h, parts, w, self.layer.bias.size // parts)
        rows = out.flatten(0, 1).numpy()
        in_parts(lambda a, b: self.write(given, a, rows[a:b]), len(rows), self.samples(given))
        return out

    def image(self, given: Coded) -> Tensor:
        """(B, C, h, w)."""
        return self.floats(given)[:, :, 0, :, : self.out_channels].permute(0, 3, 1, 2)

    def stream(self, given: Coded, take: Callable[[int, np.ndarray], None]) -> None:
        """Hand the result to `take(first row, rows)` in bands, which never leave the processor's cache."""
        row_shape = given.result_shape[2], self.layer.bias.size
        band = max(1, BAND_VALUES // math.prod(row_shape))

        def work(first: int, last: int) -> None:
            scratch = aligned(band, 1, *row_shape)
            for top in range(first, last, band):
                self.write(given, top, scratch[: last - top])
                take(top, scratch[: last - top, 0])

        in_parts(work, len(given.corners), self.samples(given))

    def coded_for(self, following: "Int8Conv", x: Tensor) -> Coded:
        """The result for `x` (B, h, w, C), as the input of the `following` convolution."""
        given = self.coded(x)
        result = Coded(following, *given.result_shape)
        self.stream(given, result.fill)
        return result


# Each of the stand-ins for a trained module takes and gives (B, C, h, w), and is fastest with channels last.


class Int8Winograd(nn.Module):
    """A trained `nn.Conv2d(..., 3, padding=1)` times `gain`, in 4 / 9 of the multiplications.

    Each of a tile's 16 points is coded as a pixel of its own. Larger tiles would magnify the rounding.
    """

    def __init__(self, conv: nn.Conv2d, gain: float = 1, relu: bool = False):
        super().__init__()
        self.out_channels, self.floor = conv.out_channels, np.float32(0 if relu else -np.inf)
        weight = torch.kron(KERNEL, gain * KERNEL) @ taps_of(conv)
        bias = None if conv.bias is None else gain * conv.bias
        self.layer = packed(weight, bias, SIGNED_ZERO, loops.WIDEST)

    def forward(self, x: Tensor, total: Tensor | None = None) -> Tensor:
        """Added to `total` if there is one, which may be overwritten."""
        batch, channels, h, w = x.shape
        given, layer = as_array(x.permute(0, 2, 3, 1).float()), self.layer
        shape = batch, h, w, layer.bias.size
        out = torch.empty(shape) if total is None else total.permute(0, 2, 3, 1).float().contiguous()
        target = out.view(shape).numpy(), self.floor, total is not None
        points = POINTS * (math.ceil(w / 2) + loops.TILES)

        def work(first: int, last: int) -> None:
            codes = aligned(points, channels // QUAD).view(np.uint8)
            image = Image(codes, aligned(points), np.arange(POINTS), POINTS)
            scratch = aligned(POINTS + 1, channels), aligned(loops.TILES, POINTS, layer.bias.shape[1])
            loops.convolve_by_winograd(given, layer, *target, image, *scratch, first, last)

        rows = batch * math.ceil(h / 2)
        in_parts(work, rows, rows * w // 2 * layer.weights.size // MULTIPLY_ADDS_A_SAMPLE)
        return out[..., : self.out_channels].permute(0, 3, 1, 2)


class Int8Single(nn.Module):
    def __init__(self, conv: nn.Conv2d):
        super().__init__()
        self.conv = Int8Conv(conv)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv.image(self.conv.coded(x.permute(0, 2, 3, 1)))


class Int8Up(nn.Module):
    """A transposed 2 x 2 convolution of stride 2 is a 1 x 1 convolution that makes four pixels."""

    def __init__(self, up: nn.ConvTranspose2d):
        super().__init__()
        conv = nn.Conv2d(up.in_channels, 4 * up.out_channels, 1, bias=False, device="meta")
        conv.weight = nn.Parameter(up.weight.permute(2, 3, 1, 0).flatten(0, 2)[..., None, None])
        self.conv = Int8Conv(conv)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, h, w = x.shape
        fours = self.conv.floats(self.conv.coded(x.permute(0, 2, 3, 1)), parts=2)
        return fours.view(batch, 2 * h, 2 * w, -1).permute(0, 3, 1, 2)


class Int8Block(nn.Module):
    """It overwrites its input."""

    def __init__(self, block: Block):
        super().__init__()
        self.a, self.b = Int8Conv(block.a), Int8Conv(block.b, after_relu=True)

    def forward(self, x: Tensor) -> Tensor:
        return x.add_(self.b.image(self.a.coded_for(self.b, x.permute(0, 2, 3, 1))), alpha=BLOCK_GAIN)


class Int8WinogradBlock(nn.Module):
    """It overwrites its input."""

    def __init__(self, block: Block):
        super().__init__()
        self.a, self.b = Int8Winograd(block.a, relu=True), Int8Winograd(block.b, BLOCK_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        return self.b(self.a(x), total=x)


class Int8Trust(Trust):
    def __init__(self, trust: Trust):
        nn.Module.__init__(self)
        self.first, self.second = Int8Conv(trust.a), Int8Conv(trust.b, after_relu=True)
        weights, bias = trust.c.parameters()
        self.last, self.reference_bias = (as_array(weights.squeeze().T), as_array(bias)), trust.reference_bias

    def logits(self, features: Tensor) -> Tensor:
        given = self.first.coded_for(self.second, features.permute(0, 2, 3, 1))
        logits = torch.empty(*given.result_shape, 4)
        out = logits.flatten(0, 1).numpy()
        self.second.stream(given, lambda top, rows: loops.project(rows, *self.last, out[top:]))
        return logits.permute(0, 3, 1, 2)


def level_hidden(block: Block) -> None:
    """The same function, with `b`'s weights equally large for each channel. Small ones would round badly."""
    sizes = block.b.weight.square().mean((0, 2, 3)).sqrt()
    sizes = sizes.clamp(min=LEAST_SIZE * float(sizes.max()) + 1e-30)
    block.a.weight *= sizes.view(-1, 1, 1, 1)
    block.a.get_parameter("bias").mul_(sizes)
    block.b.weight /= sizes.view(-1, 1, 1)


def use_int8(network: BurstNet) -> None:
    """Swap the convolutions for their int8 form. `enter` stays in float32, since it sees the image itself.

    Winograd's form rounds more coarsely. Later layers make up for that, so the very last ones go without it.
    """
    last = network.stages[-1]
    finishing = last.after[-1], last.leave
    for stage in network.stages:
        if (width := stage.trust.a.out_channels) == LANES or width % (2 * LANES) == 0:
            stage.trust = Int8Trust(stage.trust)
        for path, module in list(stage.named_modules()):
            direct = module in finishing
            if isinstance(module, Block) and is_wide(module.a.in_channels):
                level_hidden(module)
                stage.set_submodule(path, Int8Block(module) if direct else Int8WinogradBlock(module))
            elif path == "leave" and is_wide(module.in_channels):
                stage.set_submodule(path, Int8Single(module) if direct else Int8Winograd(module))
            elif path in ("down", "up") and is_wide(module.in_channels, module.out_channels):
                stage.set_submodule(path, Int8Up(module) if path == "up" else Int8Single(module))
