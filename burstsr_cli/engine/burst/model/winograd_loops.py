"""The two compiled transforms of `WinogradConv`. Arrays are contiguous float32, and channels come last.

Tiles are numbered through the batch, row by row. Each makes 4 x 4 pixels from a window of 6 x 6.
"""

import numpy as np
from numpy import float32, uint64

from burstsr_cli.engine.runtime.compiling import called, compiled, inlined

Array = np.ndarray

TWO, FOUR, FIVE, EIGHT = float32(2), float32(4), float32(5), float32(8)
START = np.intp(0)  # a plain 0 would have Numba compile the callee once more


@inlined
def at(start: int, step: int, row: int, k: int) -> uint64:
    return uint64(start + row * step + k)  # unsigned, or Numba would check for an index from the end


@called
def spread(x: Array, start: int, step: int, out: Array, to: int, stride: int, length: int) -> None:
    """Toom-Cook's values at 0, 1, -1, 2, -2 and infinity, from six runs of `x` to six of `out`."""
    for k in range(length):
        a, b, c = x[at(start, step, 0, k)], x[at(start, step, 1, k)], x[at(start, step, 2, k)]
        d, e, f = x[at(start, step, 3, k)], x[at(start, step, 4, k)], x[at(start, step, 5, k)]
        out[at(to, stride, 0, k)] = FOUR * a - FIVE * c + e
        out[at(to, stride, 1, k)] = e - FOUR * c + (d - FOUR * b)
        out[at(to, stride, 2, k)] = e - FOUR * c - (d - FOUR * b)
        out[at(to, stride, 3, k)] = e - c + TWO * (d - b)
        out[at(to, stride, 4, k)] = e - c - TWO * (d - b)
        out[at(to, stride, 5, k)] = FOUR * b - FIVE * d + f


@called
def gather(x: Array, start: int, step: int, out: Array, to: int, stride: int, length: int) -> None:
    """The way back: from six runs of products to four of pixels."""
    for k in range(length):
        a, b, c = x[at(start, step, 0, k)], x[at(start, step, 1, k)], x[at(start, step, 2, k)]
        d, e, f = x[at(start, step, 3, k)], x[at(start, step, 4, k)], x[at(start, step, 5, k)]
        out[at(to, stride, 0, k)] = a + (b + c) + (d + e)
        out[at(to, stride, 1, k)] = b - c + TWO * (d - e)
        out[at(to, stride, 2, k)] = b + c + FOUR * (d + e)
        out[at(to, stride, 3, k)] = b - c + EIGHT * (d - e) + f


@inlined
def corner_of(tile: int, h: int, w: int) -> tuple[int, int, int]:
    """Its image, top and left."""
    rows, columns = (h + 3) // 4, (w + 3) // 4
    return tile // (rows * columns), 4 * (tile // columns % rows), 4 * (tile % columns)


@compiled
def to_points(
    x: Array, points: Array, origin: int, window: Array, half: Array, first: int, last: int
) -> None:
    """Fill slots `first` to `last` of `points`, a flattened (36, slots, C), from `x` (B, h, w, C).

    Slot 0 is for tile `origin`. `window` and `half` are scratch, of 36 C values each.
    """
    _, h, w, channels = x.shape
    plane, line = len(points) // 36, 6 * channels
    for slot in range(first, last):
        image, top, left = corner_of(origin + slot, h, w)
        for pixel in range(36):
            i, j = top - 1 + pixel // 6, left - 1 + pixel % 6
            if 0 <= i < h and 0 <= j < w:
                for k in range(channels):
                    window[at(0, channels, pixel, k)] = x[image, i, j, k]
            else:
                for k in range(channels):
                    window[at(0, channels, pixel, k)] = 0
        spread(window, START, line, half, START, line, line)
        for row in range(6):
            spread(half, row * line, channels, points, 6 * row * plane + slot * channels, plane, channels)


@compiled
def from_points(
    points: Array, bias: Array, out: Array, origin: int, window: Array, half: Array, first: int, last: int
) -> None:
    """Likewise from the products in `points` to `out` (B, h, w, C), with the `bias` added."""
    _, h, w, channels = out.shape
    plane, line = len(points) // 36, 4 * channels
    for slot in range(first, last):
        image, top, left = corner_of(origin + slot, h, w)
        for row in range(6):
            gather(points, 6 * row * plane + slot * channels, plane, half, row * line, channels, channels)
        gather(half, START, line, window, START, line, line)
        for pixel in range(16):
            i, j = top + pixel // 4, left + pixel % 4
            if i < h and j < w:
                for k in range(channels):
                    out[image, i, j, k] = window[at(0, channels, pixel, k)] + bias[k]
