"""The per-sample half of a stage in compiled loops, for inference on a CPU. It equals `TorchSampler`."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from burstsr_cli.engine.burst.model import loops
from burstsr_cli.engine.burst.model.sampling import CELL, CELL_VALUES
from burstsr_cli.engine.burst.model.weighing import RESIDUAL_GAIN, Evidence, Trust, frames_at_once, share_of
from burstsr_cli.engine.runtime.devices import in_parts

COLOUR_PLANES = (0, 1, 3, 4)  # where red's, green's and blue's planes start and end


def as_floats(x: Tensor) -> np.ndarray:
    return x.float().contiguous().numpy()


def flat(x: Tensor, axes: int = 2) -> np.ndarray:
    """With its last `axes` as one. It shares the memory of contiguous floats."""
    return as_floats(x.flatten(-axes))


def scratch(*rows: int) -> list[np.ndarray]:
    """What the loops fill for a run of samples: `corners`, `shares`, and more. Each thread needs its own."""
    return [
        np.empty(loops.RUN, np.int32),
        *(np.empty((count, loops.RUN), np.float32) for count in (3, *rows)),
    ]


def empty_canvases(batch: int, rows: int, columns: int) -> Tensor:
    if 4 * CELL_VALUES * rows * columns >= 2**31:  # the loops index it in 32 bits
        raise MemoryError
    return torch.empty(batch, CELL * rows, 3, CELL * columns, 4)


def paint(cells: np.ndarray, canvas: np.ndarray) -> None:
    in_parts(lambda a, b: loops.paint(cells[a:b], canvas[CELL * a :]), len(cells), cells.size)


def read_with_slopes(cells: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
    """As `sampling.read_with_slopes`."""
    batch, count, _, _, h, w = positions.shape
    out, (canvas,) = torch.empty(batch, 4, count, 4, h, w), empty_canvases(1, *cells.shape[1:3]).numpy()
    for image, places, into in zip(as_floats(cells), flat(positions), flat(out), strict=True):
        paint(image, canvas)
        loops.read_with_slopes(canvas, places, into, *scratch(4))
    return out.unbind(1)


class FusedBurst:
    """The samples of one burst, (N, ...), and the memory that all stages use in turn."""

    def __init__(self, samples: Tensor, places: Tensor, usable: Tensor):
        count, _, h, w = samples.shape
        self.samples, self.places, self.usable = map(flat, (samples, places, usable))
        self.residual = flat(torch.empty(samples.shape))
        self.features, self.halves = torch.empty(count, h, w, 8), torch.empty(count, h, w, 4)

    def compare(self, canvas: np.ndarray) -> None:
        arrays = canvas, self.samples, self.places, self.usable, self.residual, flat(self.features, 3)
        each = self.samples.shape[2]

        def runs(first: int, last: int) -> None:
            loops.compare(*arrays, *scratch(4, 8), loops.RUN * first, min(loops.RUN * last, each))

        in_parts(runs, math.ceil(each / loops.RUN), self.samples.size)

    def judge(self, trust: Trust) -> None:
        at_once = frames_at_once(self.samples[0].size)
        for first in range(0, len(self.samples), at_once):
            group = slice(first, first + at_once)
            logits = trust.logits(self.features[group].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float()
            if first == 0:
                logits[0] += trust.reference_lead()
            torch.sigmoid(logits, out=self.halves[group])

    def splat(self, canvas: np.ndarray, trusts: np.ndarray) -> None:
        arrays = canvas, self.residual, self.places, self.usable, flat(self.halves, 3), trusts

        def colours(first: int, last: int) -> None:  # no two colours write to the same value
            loops.splat(*arrays, *scratch(2), COLOUR_PLANES[first], COLOUR_PLANES[last])

        in_parts(colours, 3, self.samples.size)

    def weigh(self, cells: np.ndarray, trust: Trust, canvas: np.ndarray, trusts: np.ndarray) -> None:
        """Fill `canvas` and `trusts`."""
        paint(cells, canvas)
        self.compare(canvas)
        self.judge(trust)
        self.splat(canvas, trusts)
        prior, gain = np.float32(1 / share_of(len(self.samples))), np.float32(RESIDUAL_GAIN)
        in_parts(lambda a, b: loops.summarise(canvas[a:b].ravel(), prior, gain), len(canvas), cells.size)


class FusedSampler:
    """The arguments are those of `BurstNet.forward`. Each `weigh` overwrites the evidence of the last.

    Its summary is the loops' canvas as it is, (B, rows x 4 x 3, columns, 4 x 4), which `fused_enter` takes.
    """

    def __init__(self, burst: Tensor, positions: Tensor, usable: Tensor, rows: int, columns: int):
        # The loops check no index, so `expand` holds the shapes to the burst's.
        positions = positions.expand(*burst.shape[:2], 2, *burst.shape[2:])
        self.bursts = [FusedBurst(*parts) for parts in zip(burst, positions, usable.expand_as(burst))]
        self.cells_shape = len(burst), rows, columns, CELL_VALUES
        self.canvases, self.trusts = empty_canvases(len(burst), rows, columns), torch.empty(burst.shape)

    def weigh(self, cells: Tensor, trust: Trust) -> Evidence:
        images = as_floats(cells.expand(self.cells_shape))
        for burst, image, canvas, trusts in zip(self.bursts, images, self.canvases, self.trusts):
            burst.weigh(image, trust, canvas.numpy(), flat(trusts))
        return Evidence(self.canvases.flatten(1, 2).unflatten(2, (-1, CELL)).flatten(3), [self.trusts])


def fused_enter(enter: nn.Conv2d) -> nn.Conv2d:
    """A stage's `enter` for that summary, where a cell is a column of 12 places."""
    by_part = enter.weight.reshape(-1, 4, 3, CELL, CELL)  # out, part, colour, y, x
    weight = by_part.permute(0, 4, 1, 3, 2).reshape(-1, 4 * CELL, 3 * CELL, 1)
    conv = nn.Conv2d(4 * CELL, len(weight), (3 * CELL, 1), (3 * CELL, 1), device="meta")
    conv.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last), requires_grad=False)
    conv.bias = enter.bias
    return conv
