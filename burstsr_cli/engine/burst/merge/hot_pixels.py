"""Samples that are too bright in every frame.

The lens spreads even a star over the samples next to it, and that is what tells the two apart.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.runtime.parallel import thread_map

STANDS_OUT, LEAST_EXCESS = 9, 1e-3  # times the local median deviation (6 sigma), and on a noiseless frame
MAX_SPILL = 0.06  # of its excess, on the four samples beside it; the sharpest lens spills more
MAX_RIVAL = 0.3  # of its excess, on two samples of its own colour: more is a thin coloured line


def find_hot_pixels(mean: np.ndarray) -> np.ndarray:
    """(row, column) of each sample that stands far above its own colour's while its neighbours do not."""
    excess, bar = np.empty_like(mean), np.empty_like(mean)

    def compare(corner: tuple[int, int]) -> None:
        place = np.s_[corner[0] :: 2, corner[1] :: 2]
        plane = np.ascontiguousarray(mean[place])
        excess[place] = above = plane - cv2.medianBlur(plane, 3)
        bar[place] = STANDS_OUT * cv2.medianBlur(np.abs(above), 5) + LEAST_EXCESS

    list(thread_map(compare, [(0, 0), (0, 1), (1, 0), (1, 1)]))
    y, x = np.nonzero((excess > bar)[2:-2, 2:-2])
    y, x = y + 2, x + 2
    spill = (excess[y - 1, x] + excess[y + 1, x] + excess[y, x - 1] + excess[y, x + 1]) / 4
    steps = [(dy, dx) for dy in (-2, 0, 2) for dx in (-2, 0, 2) if dy or dx]
    rivals = np.sort([excess[y + dy, x + dx] for dy, dx in steps], axis=0)[-2]
    return np.stack([y, x])[:, (spill < MAX_SPILL * excess[y, x]) & (rivals < MAX_RIVAL * excess[y, x])]


def remove_hot_pixels(frames: Sequence[Frame]) -> None:
    """Replace them with their plane's 3 x 3 median. Masking them would leave holes on a tripod."""
    total = torch.zeros(frames[0].mosaic.shape)
    for frame in frames:
        total += frame.mosaic
    y, x = torch.from_numpy(find_hot_pixels(total.div_(len(frames)).numpy()))
    steps = torch.tensor([-2, 0, 2])
    for frame in frames:
        around = frame.mosaic[y[:, None, None] + steps[:, None], x[:, None, None] + steps]
        frame.mosaic[y, x] = around.flatten(1).median(1).values
