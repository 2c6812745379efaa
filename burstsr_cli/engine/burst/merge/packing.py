"""Any colour pattern as RGGB, which is all that the network takes.

Each RGGB place is filled by a nearby sample of its colour, and that sample keeps its true position.
X-Trans uses 34 of its 36 samples so, and Quad Bayer all.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.formats.camera.mosaics import RGGB


class Packing(NamedTuple):
    """For each RGGB place."""

    offsets: Tensor  # (2, H, W): (x, y) from the place to the sample that fills it
    own: Tensor  # (H, W): false where that sample fills another place too, and counts there

    def over(self, box: Box) -> "Packing":
        """One period, repeated over `box`."""
        whole = whole_periods(box, len(self.own))
        counts, part = (whole.height // len(self.own), whole.width // len(self.own)), box.slices(origin=whole)
        return Packing(self.offsets.tile(counts)[:, *part], self.own.tile(counts)[part])


def whole_periods(box: Box, period: int) -> Box:
    """The least such box that holds `box`."""
    return Box(*(edge - edge % period for edge in box[:2]), *(edge + -edge % period for edge in box[2:]))


def packing_of(pattern: np.ndarray) -> Packing:
    """One period. No sample leaves its period, whose side must be even."""
    return solve_packing(tuple(map(tuple, pattern.tolist())))


@cache
def solve_packing(rows: tuple[tuple[int, ...], ...]) -> Packing:
    from scipy.optimize import linear_sum_assignment  # slow to import, and Bayer does without

    pattern, side = np.array(rows), len(rows)
    wanted = np.tile(RGGB, (side // 2, side // 2))
    offsets, own = np.zeros((side, side, 2), np.int64), np.zeros((side, side), bool)
    for colour in range(3):
        places, samples = np.argwhere(wanted == colour), np.argwhere(pattern == colour)
        distances = ((places[:, None] - samples) ** 2).sum(2)
        filled_by = distances.argmin(1)  # stands only where there are more places than samples
        matched, partners = linear_sum_assignment(distances)
        filled_by[matched] = partners
        offsets[tuple(places.T)] = samples[filled_by] - places
        own[tuple(places[matched].T)] = True
    return Packing(torch.from_numpy(offsets).permute(2, 0, 1).flip(0), torch.from_numpy(own))


def as_bayer(mosaic: Tensor, pattern: np.ndarray, box: Box) -> Tensor:
    """The part `box` of a `mosaic` (H, W), as if the whole were RGGB. A Bayer `pattern` must be that."""
    if (period := len(pattern)) == 2:
        return mosaic[box.slices()]
    whole, (height, width) = whole_periods(box, period), mosaic.shape
    rows, columns = np.arange(whole.top, whole.bottom), np.arange(whole.left, whole.right)
    # Where the mosaic cuts a period short, the period before stands in.
    rows, columns = rows - period * (rows >= height), columns - period * (columns >= width)
    samples = mosaic.numpy()[rows, columns.min() : columns.max() + 1].take(columns - columns.min(), 1)
    packed, (across, down) = np.empty_like(samples), packing_of(pattern).offsets.numpy()
    for y, x in np.ndindex(period, period):
        packed[y::period, x::period] = samples[y + down[y, x] :: period, x + across[y, x] :: period]
    return torch.from_numpy(packed[box.slices(origin=whole)])
