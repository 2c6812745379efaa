"""Which pixels get a say in the illuminant. One that is black in every channel has none."""

from collections.abc import Sequence

import cv2
import numpy as np

CLIPPED = 0.98  # of the white level
POINTS_A_SIDE = 512  # pixels read along the short side, unless more samples are asked for
# Beside a blown or blank area, demosaicking and the lens's fringes make colours that no surface has, and an
# estimator takes bright ones for highlights. This many points around it have no vote either.
RIM = 4
THUMBNAIL = 64  # px; at this size a rim is far narrower than a pixel
FEWEST_LEFT = 0.05  # of the voters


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


def sample(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The pixels of (H, W, 3) where these rows and columns cross, as float32. Undefined ones are huge."""
    if image.flags.c_contiguous:  # several times faster than two index arrays
        points = image.reshape(-1, 3).take(rows[:, None] * image.shape[1] + columns, 0)
    else:
        points = image[rows[:, None], columns]
    points = points.astype(np.float32, copy=False)
    if image.dtype.kind == "f":
        points[~np.isfinite(points)] = np.finfo(np.float32).max
    return points


def blown(points: np.ndarray, white: float, developed: bool) -> np.ndarray:
    """255 where a point is too bright to vote, else 0.

    A sensor's colour is false once any channel clips. In a `developed` picture only white says nothing: a
    highlight with one channel at its ceiling is the best sign of a cast.
    """
    if developed:
        sound = cv2.inRange(points, (-white,) * 3, (2 * white,) * 3)
        white_ones = cv2.inRange(points, (CLIPPED * white,) * 3, (2 * white,) * 3)
        return cv2.bitwise_or(white_ones, cv2.bitwise_not(sound))
    return cv2.bitwise_not(cv2.inRange(points, (-white,) * 3, (CLIPPED * clipping_level(points, white),) * 3))


def without_rims(valid: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """`valid`, less what lies next to `areas`. If that leaves next to nothing, the rims are all there is."""
    if min(valid.shape) <= THUMBNAIL:
        return valid
    clear = cv2.subtract(valid, cv2.dilate(areas, np.ones((2 * RIM + 1,) * 2, np.uint8)))
    return clear if cv2.countNonZero(clear) > FEWEST_LEFT * cv2.countNonZero(valid) else valid


def voters(
    image: np.ndarray,
    size: tuple[int, int],
    white: float = 1,
    masks: Sequence[np.ndarray] = (),
    developed: bool = False,
) -> np.ndarray:
    """`image` (H, W, 3) sampled to (*size, 3) float32 with white at 1, and black where nothing may vote.

    Each sample is the mean of a few nearby pixels: enough to calm noise, too close to mix surfaces, and the
    same work for any size of photo. `masks` are stretched over the image, and hide it where they are 0.
    """
    height, width = size
    taps = max(1, min(image.shape[0] // height, image.shape[1] // width, POINTS_A_SIDE // min(size)))

    def places(shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        return spread(shape[0], height, taps), spread(shape[1], width, taps)

    points = sample(image, *places(image.shape))
    too_bright, blank = blown(points, white, developed), ~not_black(points)
    for mask in masks:
        blank[mask[np.ix_(*places(mask.shape))] == 0] = 255
    blank_areas = cv2.morphologyEx(blank, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))  # not a shadow's noise
    valid = without_rims(~(too_bright | blank), too_bright | blank_areas)

    total = cv2.resize(cv2.copyTo(points, valid), (width, height), interpolation=cv2.INTER_AREA)
    share = cv2.resize(valid.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) / 255
    return np.maximum(total, 0) / (np.maximum(share, 1e-6) * white)[..., None]


def scaled_size(shape: Sequence[int], side: int, enlarge: bool = False) -> tuple[int, int]:
    """The height and width that give `shape` a short side of `side`, and a long one of at most four times."""
    scale = side / min(shape[:2])
    height, width = (min(round(n * (scale if enlarge else min(scale, 1))), 4 * side) for n in shape[:2])
    return height, width
