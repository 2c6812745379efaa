"""The per-sample half of a stage in compiled loops, for inference on a CPU. It equals `TorchSampler`."""

import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.model import loops
from burstsr_cli.engine.burst.model.sampling import CELL_VALUES
from burstsr_cli.engine.burst.model.weighing import RESIDUAL_GAIN, Evidence, Trust, frames_at_once, share_of
from burstsr_cli.engine.runtime.devices import in_parts

COLOUR_PLANES = (0, 1, 3, 4)  # where red's, green's and blue's planes start and end


def as_floats(x: Tensor) -> np.ndarray:
    return x.float().contiguous().numpy()


def scratch(width: int) -> tuple[np.ndarray, np.ndarray]:
    """What `loops.locate` fills for a row of samples. Each thread needs its own."""
    return np.empty((4, width), np.uint32), np.empty((3, width), np.float32)


def read_with_slopes(cells: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
    """As `sampling.read_with_slopes`."""
    batch, count, _, _, h, w = positions.shape
    out = torch.empty(batch, 4, count, 4, h, w)
    for canvas, places, into in zip(as_floats(cells), as_floats(positions), out.numpy(), strict=True):
        loops.read_with_slopes(canvas, canvas.ravel(), places, into, *scratch(w))
    return out.unbind(1)


class FusedBurst:
    """The samples of one burst, (N, ...), and the memory that all stages use in turn."""

    def __init__(self, samples: Tensor, places: Tensor, usable: Tensor):
        count, _, h, self.width = samples.shape
        self.samples, self.places, self.usable = map(as_floats, (samples, places, usable))
        self.residual = torch.empty(samples.shape).numpy()
        self.features = torch.empty(count, h, self.width, 8)
        self.halves = torch.empty(count, h, self.width, 4)

    def compare(self, cells: np.ndarray) -> None:
        arrays = cells, cells.ravel(), self.samples, self.places, self.usable, self.residual

        def rows(first: int, last: int) -> None:
            row = np.empty((8, self.width), np.float32)
            loops.compare(*arrays, self.features.numpy(), *scratch(self.width), row, first, last)

        in_parts(rows, self.samples.shape[2], self.samples.size)

    def judge(self, trust: Trust) -> None:
        at_once = frames_at_once(self.samples[0].size)
        for first in range(0, len(self.samples), at_once):
            group = slice(first, first + at_once)
            logits = trust.logits(self.features[group].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float()
            if first == 0:
                logits[0] += trust.reference_lead()
            torch.sigmoid(logits, out=self.halves[group])

    def splat(self, sums: np.ndarray, trusts: np.ndarray) -> None:
        arrays = sums, sums.ravel(), self.residual, self.places, self.usable, self.halves.numpy(), trusts

        def colours(first: int, last: int) -> None:  # no two colours write to the same value
            loops.splat(*arrays, *scratch(self.width), COLOUR_PLANES[first], COLOUR_PLANES[last])

        in_parts(colours, 3, self.samples.size)

    def weigh(self, cells: np.ndarray, trust: Trust, summary: np.ndarray, trusts: np.ndarray) -> None:
        """Fill `summary`, which must be zero, and `trusts`."""
        self.compare(cells)
        self.judge(trust)
        self.splat(summary, trusts)
        prior, gain = np.float32(1 / share_of(len(self.samples))), np.float32(RESIDUAL_GAIN)
        in_parts(lambda *rows: loops.summarise(cells, summary, prior, gain, *rows), len(cells), cells.size)


class FusedSampler:
    """The arguments are those of `BurstNet.forward`. Each `weigh` overwrites the evidence of the last."""

    def __init__(self, burst: Tensor, positions: Tensor, usable: Tensor, rows: int, columns: int):
        # The loops check no index, so `expand` holds the shapes to the burst's.
        positions = positions.expand(*burst.shape[:2], 2, *burst.shape[2:])
        self.bursts = [FusedBurst(*parts) for parts in zip(burst, positions, usable.expand_as(burst))]
        self.summary = torch.empty(len(burst), rows, columns, 4 * CELL_VALUES)
        self.trusts = torch.empty(burst.shape)

    def weigh(self, cells: Tensor, trust: Trust) -> Evidence:
        canvases = as_floats(cells.expand(*self.summary.shape[:3], CELL_VALUES))
        self.summary.zero_()
        for burst, canvas, summary, trusts in zip(self.bursts, canvases, self.summary, self.trusts):
            burst.weigh(canvas, trust, summary.numpy(), trusts.numpy())
        return Evidence(self.summary, [self.trusts])
