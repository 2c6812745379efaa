"""Filling holes without inventing a ramp between a foreground and its background."""

from itertools import product

import cv2
import numpy as np

BASE = 4  # pixels over which a surface's slope is taken at a hole's rim
TOLERANCE = 0.02  # of the depth


def bridge_rows(inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each hole pixel, in row order: a value from the readings left and right of it, and its cost.

    Where both rims continue one plane, the gap is bridged, at the cost of its length. Otherwise the
    farther rim goes on, since a camera's holes beside an edge are shadows on the background.
    """
    height, width = inverse.shape
    columns = np.arange(width, dtype=np.int32)
    row, column = np.nonzero(inverse == 0)
    left = np.maximum.accumulate(np.where(inverse > 0, columns, -1), 1)[row, column]
    right = np.minimum.accumulate(np.where(inverse > 0, columns, width)[:, ::-1], 1)[:, ::-1][row, column]
    padded, gap = np.pad(inverse, ((0, 0), (BASE + 1, BASE + 1))), right - left
    before, a, b, after = (padded[row, at + BASE + 1] for at in (left - BASE, left, right, right + BASE))

    slope, far = (b - a) / gap, np.where((a > 0) & (b > 0), np.minimum(a, b), a + b)
    bend = np.maximum(
        np.abs((a - before) / BASE - slope) * (before > 0), np.abs((after - b) / BASE - slope) * (after > 0)
    )
    level = np.abs(b - a) < TOLERANCE * far
    sloping = (before + after > 0) & (bend < np.abs(slope) / 2)
    joined = (a > 0) & (b > 0) & (level | sloping)
    cost = np.where(far > 0, gap + (height + width) * ~joined, np.inf)
    return np.where(joined, a + slope * (column - left), far), cost


def settle(filled: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Takes out the streaks of rows and columns by medians, which blend nothing: wider ones deeper in."""
    inward = cv2.distanceTransform(holes.astype(np.uint8), cv2.DIST_C, 3)
    for stride in 16, 8, 4, 2, 3, 1, 2, 1:
        if (deep := inward >= stride).any():
            for row, column in product(*(range(min(stride, side)) for side in filled.shape)):
                lattice = np.s_[row::stride, column::stride]
                np.copyto(filled[lattice], cv2.medianBlur(filled[lattice], 5), where=deep[lattice])
    return filled


def fill_holes(inverse: np.ndarray) -> np.ndarray:
    """(H, W) inverse depth with no 0 left, unless it holds nothing else."""
    filled = inverse.copy()
    for _ in range(2):  # the second round reaches pixels with no reading in their row or column
        holes = filled == 0
        across, cost = bridge_rows(filled)
        down, other = (np.zeros(filled.shape[::-1], np.float32) for _ in range(2))
        down[holes.T], other[holes.T] = bridge_rows(filled.T)
        filled[holes] = np.where(cost <= other.T[holes], across, down.T[holes])
        if filled.all():
            break
    return settle(filled, inverse == 0)
