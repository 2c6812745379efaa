"""Colour patterns, and a mosaic as four planes. These work on arrays and on tensors alike."""

import math
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def pattern_of(letters: str) -> np.ndarray:
    """One period of a colour pattern, given row by row as in "GRBG": (k, k), with 0, 1, 2 for R, G, B."""
    return np.reshape(["RGB".index(letter) for letter in letters], (-1, math.isqrt(len(letters))))


RGGB = pattern_of("RGGB")
BAYER_ORDERS = ("RGGB", "GRBG", "GBRG", "BGGR")


def planes_of(mosaic: Array) -> Array:
    """(..., H, W) -> (..., 4, H / 2, W / 2): the samples of each corner of the 2 x 2 blocks, row by row."""
    *lead, height, width = mosaic.shape
    blocks = mosaic.reshape(*lead, height // 2, 2, width // 2, 2)  # y, row, x, column
    by_corner = blocks.swapaxes(-4, -3).swapaxes(-2, -1).swapaxes(-3, -2)  # row, column, y, x
    return by_corner.reshape(*lead, 4, height // 2, width // 2)


def mosaic_of(planes: Array) -> Array:
    """(..., 4, h, w) -> (..., 2h, 2w): the inverse of `planes_of`."""
    *lead, _, height, width = planes.shape
    by_corner = planes.reshape(*lead, 2, 2, height, width)  # row, column, y, x
    blocks = by_corner.swapaxes(-3, -2).swapaxes(-2, -1).swapaxes(-4, -3)  # y, row, x, column
    return blocks.reshape(*lead, 2 * height, 2 * width)


def seen_through(pattern: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """The mosaic (..., H, W) that a sensor with this `pattern` keeps of `rgb` (..., H, W, 3)."""
    mosaic, period = np.empty(rgb.shape[:-1], rgb.dtype), len(pattern)
    for (y, x), colour in np.ndenumerate(pattern):
        mosaic[..., y::period, x::period] = rgb[..., y::period, x::period, colour]
    return mosaic
