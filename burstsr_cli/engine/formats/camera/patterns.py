"""Colour patterns: which colour each sample has, and what can be done with any pattern."""

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.mosaics import RGGB

WIDE_PATTERN_BLUR = 1.4  # px: hides a pattern of 4 or 6 as a blur of 1 hides Bayer's
MEND_REACH = 6  # px: how far a bad pixel looks for good ones, which covers a band of 10 bad columns
MEND_NEIGHBOURS = 4  # so that a pixel is mended from all sides


def smallest_tile(pattern: np.ndarray) -> np.ndarray:
    """The smallest square that repeats to give the same colours as `pattern` does."""
    side = int(np.lcm(*pattern.shape))
    square = np.tile(pattern, (side // pattern.shape[0], side // pattern.shape[1]))
    periods = (period for period in range(1, side + 1) if side % period == 0)
    period = next(p for p in periods if np.array_equal(np.tile(square[:p, :p], (side // p,) * 2), square))
    return square[:period, :period]


def is_bayer(pattern: np.ndarray) -> bool:
    return pattern.shape == (2, 2) and any(list(np.diag(side)) == [1, 1] for side in (pattern, pattern[::-1]))


def is_known(pattern: np.ndarray) -> bool:
    """Whether it is Bayer, Quad Bayer or X-Trans, in any phase."""
    if len(pattern) == 4:
        shifted = (np.roll(pattern, shift, (0, 1)) for shift in np.ndindex(4, 4))
        return any(np.array_equal(each, RGGB.repeat(2, 0).repeat(2, 1)) for each in shifted)
    if len(pattern) == 6:  # it has red and blue in every row and every column, twice or once
        counts = [(pattern == colour).sum(axis) for colour in (0, 2) for axis in (0, 1)]
        return all(sorted(count) == [1, 1, 1, 1, 2, 2] for count in counts)
    return is_bayer(pattern)


def colours_of(pattern: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The colour, 0 to 2, of each sample of a mosaic of this shape."""
    period = len(pattern)
    return np.tile(pattern.astype(np.uint8), (shape[0] // period + 1, shape[1] // period + 1))[
        : shape[0], : shape[1]
    ]


def local_means(mosaic: np.ndarray, known: np.ndarray, blur: float) -> np.ndarray:
    """At every pixel, the Gaussian mean of the `known` samples."""
    weights = known.astype(np.float32)
    total, weight = (cv2.GaussianBlur(image, (0, 0), blur) for image in (mosaic * weights, weights))
    return total / np.maximum(weight, np.finfo(np.float32).tiny)


def demosaic(samples: np.ndarray, pattern: np.ndarray | None) -> np.ndarray:
    """Any frame's float32 samples as (H, W, 3). Each colour of a mosaic is interpolated on its own."""
    if pattern is None:
        return samples if samples.ndim == 3 else cv2.cvtColor(samples, cv2.COLOR_GRAY2RGB)
    colours = colours_of(pattern, samples.shape)
    blur = 0.4 if len(pattern) == 2 else 0.8  # enough to reach across the widest gap; bilinear for Bayer
    masks = (colours == colour for colour in range(3))
    return np.dstack([np.where(known, samples, local_means(samples, known, blur)) for known in masks])


def centred_in_quads(plane: np.ndarray, y: int, x: int) -> np.ndarray:
    """The `local_means` of one corner of a Bayer mosaic's 2 x 2 blocks, at a blur of 1, for each block."""
    weights = np.exp(-0.5 * (2 * np.arange(-2, 3) - np.arange(2)[:, None]) ** 2)  # at its two pixels
    kernel = (weights / weights.sum(1, keepdims=True)).mean(0)
    return cv2.sepFilter2D(plane, -1, *(kernel[::-1] if later else kernel for later in (x, y)))


def half_size(mosaic: np.ndarray, pattern: np.ndarray) -> list[np.ndarray]:
    """A float32 mosaic's red, green and blue at half its size, all on one grid and equally soft."""
    even = mosaic[: mosaic.shape[0] // 2 * 2, : mosaic.shape[1] // 2 * 2]
    if len(pattern) == 2:
        corners = {(y, x): centred_in_quads(even[y::2, x::2], y, x) for y, x in np.ndindex(2, 2)}
        return [np.mean([corners[y, x] for y, x in np.argwhere(pattern == c)], 0) for c in range(3)]
    colours = colours_of(pattern, even.shape)
    planes = (local_means(even, colours == colour, WIDE_PATTERN_BLUR) for colour in range(3))
    return [cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for plane in planes]


def overview(mosaic: np.ndarray, pattern: np.ndarray, side: int) -> np.ndarray:
    """A mosaic as small float32 RGB, at most `side` px either way."""
    period = len(pattern)
    factor = min(side / max(mosaic.shape), 1 / period)
    size = max(1, int(factor * mosaic.shape[1])), max(1, int(factor * mosaic.shape[0]))

    def small(y: int, x: int) -> np.ndarray:
        return cv2.resize(mosaic[y::period, x::period].astype(np.float32), size, interpolation=cv2.INTER_AREA)

    places = (np.argwhere(pattern == colour) for colour in range(3))
    return np.dstack([np.mean([small(y, x) for y, x in own], 0) for own in places])


def mend(mosaic: np.ndarray, pattern: np.ndarray, bad: np.ndarray) -> None:
    """Replace each `bad` sample, in place, with the mean of the nearest good ones of its colour."""
    y, x = np.nonzero(bad)
    period, (height, width) = len(pattern), mosaic.shape
    colour = pattern[y % period, x % period]
    total, count = np.zeros(len(y)), np.zeros(len(y))
    steps = np.mgrid[-MEND_REACH : MEND_REACH + 1, -MEND_REACH : MEND_REACH + 1].reshape(2, -1).T
    distances = (steps**2).sum(1)
    for distance in np.unique(distances)[1:]:
        wanting = np.flatnonzero(count < MEND_NEIGHBOURS)
        for dy, dx in steps[distances == distance]:
            row, column = (y[wanting] + dy).clip(0, height - 1), (x[wanting] + dx).clip(0, width - 1)
            good = ~bad[row, column] & (pattern[row % period, column % period] == colour[wanting])
            total[wanting] += good * mosaic[row, column]
            count[wanting] += good
    mosaic[y, x] = np.where(count, total / count.clip(min=1), mosaic[y, x])
