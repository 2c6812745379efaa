"""Which pixels get a say in the illuminant. One that is black in every channel has none."""

from collections.abc import Sequence

import cv2
import numpy as np

CLIPPED = 0.98  # of the white level
POINTS_A_SIDE = 512  # pixels read along the short side, unless more samples are asked for


def spread(length: int, cells: int, taps: int) -> np.ndarray:
    """Indices of `taps` points in each of `cells` equal parts of an axis, within each part's middle half."""
    within = 0.25 + 0.5 * (np.arange(taps) + 0.5) / taps
    return ((np.arange(cells)[:, None] + within).ravel() * length / cells).astype(np.intp)


def not_black(image: np.ndarray) -> np.ndarray:
    return cv2.bitwise_not(cv2.inRange(image, (0, 0, 0), (0, 0, 0)))


def clipping_level(points: np.ndarray, white: float) -> float:
    """`white`, or the lower level where two channels meet a ceiling, as 12-bit data does in a 16-bit file."""
    peak = float(points.max())
    if peak >= CLIPPED * white or peak <= 0:
        return white
    at_peak = cv2.transform((points >= 0.995 * peak).view(np.uint8), np.ones((1, 3)))
    return peak if 0 < np.mean(at_peak >= 2) < 0.9 else white


def voters(image: np.ndarray, height: int, width: int, white: float = 1) -> np.ndarray:
    """`image` (H, W, 3) sampled to (height, width, 3) float32, with what is clipped or masked left black.

    Each sample is the mean of a few nearby pixels: enough to calm noise, too close to mix surfaces, and the
    same work for any size of photo.
    """
    taps = max(1, min(image.shape[0] // height, image.shape[1] // width, POINTS_A_SIDE // min(height, width)))
    rows, columns = spread(image.shape[0], height, taps), spread(image.shape[1], width, taps)
    if image.flags.c_contiguous:  # several times faster than two index arrays
        points = image.reshape(-1, 3).take(rows[:, None] * image.shape[1] + columns, 0)
    else:
        points = image[rows[:, None], columns]
    points = points.astype(np.float32, copy=False)
    if image.dtype.kind == "f":
        points[~np.isfinite(points)] = np.finfo(np.float32).max
    below = cv2.inRange(points, (-white,) * 3, (CLIPPED * clipping_level(points, white),) * 3)
    valid = cv2.bitwise_and(below, not_black(points))
    total = cv2.resize(cv2.copyTo(points, valid), (width, height), interpolation=cv2.INTER_AREA)
    share = cv2.resize(valid.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) / 255
    return np.maximum(total, 0) / (np.maximum(share, 1e-6) * white)[..., None]


def scaled_size(shape: Sequence[int], side: int, enlarge: bool = False) -> tuple[int, int]:
    """The height and width that give `shape` a short side of `side`, and a long one of at most four times."""
    scale = side / min(shape[:2])
    height, width = (min(round(n * (scale if enlarge else min(scale, 1))), 4 * side) for n in shape[:2])
    return height, width
