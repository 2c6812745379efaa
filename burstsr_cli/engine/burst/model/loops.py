"""The compiled loops of `FusedSampler`. Each does in one pass what takes torch dozens.

Arrays are contiguous and float32, unless a docstring says otherwise. A cell has 4 x 4 pixels and 48 values.
"""

import numpy as np
from numpy import float32, int32, uint32

from burstsr_cli.engine.runtime.compiling import called, compiled, inlined

Array = np.ndarray

ZERO, ONE = float32(0), float32(1)  # a plain 1.0 would turn a whole line into float64


@inlined
def clamp(x: float32, top: float32) -> float32:
    """Into 0..top. NaN gives 0."""
    x = x if x > ZERO else ZERO
    return x if x < top else top


@inlined
def asinh(x: float32) -> float32:
    """Good to 1e-5. The C library's is not vectorised."""
    # asinh |x| = log y = e log 2 + log m, for y = m 2^e; and log m = 2 (z + z^3 / 3 + z^5 / 5 + ...)
    bits = float32(abs(x) + np.sqrt(x * x + ONE)).view(int32)
    exponent = int32((bits >> 23) - 127)
    mantissa = int32((bits & 0x7FFFFF) | 0x3F800000).view(float32)
    z = (mantissa - ONE) / (mantissa + ONE)
    series = float32(2) + z * z * (float32(2 / 3) + z * z * (float32(2 / 5) + z * z * float32(0.3125)))
    size = float32(exponent) * float32(0.69314718) + z * series
    return size if x > ZERO else -size


@called
def locate(xs: Array, ys: Array, plane: int, canvas: Array, corners: Array, shares: Array) -> None:
    """`Taps` for a row of samples of one RGGB `plane`, on a `canvas` (rows, columns, values) in cells.

    `corners` (4, w), uint32, takes the four pixels' indices in the flattened canvas. `shares` (3, w) takes
    the fractions in x and y, and 1 for samples within a pixel of the canvas.
    """
    rows, columns, values = canvas.shape
    right, bottom = float32(4 * columns - 1), float32(4 * rows - 1)
    colour_start, row_values = 16 * ((plane + 1) >> 1), columns * values
    for j in range(len(xs)):
        x, y = clamp(xs[j], right), clamp(ys[j], bottom)
        left, top = int32(clamp(x, right - ONE)), int32(clamp(y, bottom - ONE))
        shares[0, j], shares[1, j] = x - float32(left), y - float32(top)
        shares[2, j] = ONE if (abs(xs[j] - x) < ONE) & (abs(ys[j] - y) < ONE) else ZERO
        first = colour_start + (top >> 2) * row_values + 4 * (top & 3) + (left >> 2) * values + (left & 3)
        across = values - 3 if left & 3 == 3 else 1
        down = row_values - 12 if top & 3 == 3 else 4
        corners[0, j], corners[1, j] = uint32(first), uint32(first + across)
        corners[2, j], corners[3, j] = uint32(first + down), uint32(first + down + across)


@compiled
def compare(
    cells: Array,
    flat_cells: Array,
    samples: Array,
    places: Array,
    usable: Array,
    residual: Array,
    features: Array,
    corners: Array,
    shares: Array,
    row: Array,
    first: int,
    last: int,
) -> None:
    """Fill rows `first` to `last` of each frame's `residual` (N, 4, h, w) and `features` (N, h, w, 8).

    The features are those of `Trust.forward`. `corners`, `shares` and `row` (8, w) are scratch.
    """
    count, _, _, w = samples.shape
    for i in range(first, last):  # all frames' rows at one height meet the same cells, which stay in cache
        for n in range(count):
            for p in range(4):
                locate(places[n, 0, p, i], places[n, 1, p, i], p, cells, corners, shares)
                for j in range(w):
                    a, b = flat_cells[corners[0, j]], flat_cells[corners[1, j]]
                    c, d = flat_cells[corners[2, j]], flat_cells[corners[3, j]]
                    above, below = a + shares[0, j] * (b - a), c + shares[0, j] * (d - c)
                    row[p, j] = above + shares[1, j] * (below - above)
                for j in range(w):
                    expected = row[p, j]
                    counts = shares[2, j] if usable[n, p, i, j] > ZERO else ZERO
                    miss = (samples[n, p, i, j] - expected) * counts
                    level = np.sqrt(float32(4) * (expected if expected > ZERO else ZERO) + float32(0.008))
                    residual[n, p, i, j] = miss
                    row[p, j], row[4 + p, j] = asinh(float32(32) * miss / level), level
            for j in range(w):
                for k in range(8):
                    features[n, i, j, k] = row[k, j]


@compiled
def splat(
    sums: Array,
    flat_sums: Array,
    residual: Array,
    places: Array,
    usable: Array,
    halves: Array,
    trusts: Array,
    corners: Array,
    shares: Array,
    first: int,
    last: int,
) -> None:
    """Add planes `first` to `last` to the pull, spread and cover in `sums` (rows, columns, 4 x 48).

    `halves` (N, h, w, 4) is half of what `Trust` gave, and `trusts` (N, 4, h, w) takes the final weights.
    """
    count, _, h, w = residual.shape
    for i in range(h):
        for p in range(first, last):
            for n in range(count):
                locate(places[n, 0, p, i], places[n, 1, p, i], p, sums, corners, shares)
                for j in range(w):
                    trust = float32(2) * halves[n, i, j, p] * usable[n, p, i, j] * shares[2, j]
                    trusts[n, p, i, j] = trust
                    pull, fx, fy = trust * residual[n, p, i, j], shares[0, j], shares[1, j]
                    for k in range(4):
                        share = (fx if k & 1 else ONE - fx) * (fy if k & 2 else ONE - fy)
                        at = corners[k, j]
                        flat_sums[at + uint32(48)] += share * pull
                        flat_sums[at + uint32(96)] += share * abs(pull)
                        flat_sums[at + uint32(144)] += share * trust


@compiled
def summarise(cells: Array, sums: Array, prior: float32, gain: float32, first: int, last: int) -> None:
    """Turn rows `first` to `last` of `sums` into `Evidence.summary`, in place."""
    for i in range(first, last):
        for j in range(cells.shape[1]):
            for k in range(48):
                per_cover = ONE / (sums[i, j, 144 + k] + prior)
                sums[i, j, k] = float32(4) * cells[i, j, k]
                sums[i, j, 48 + k] *= gain * per_cover
                sums[i, j, 96 + k] *= gain * per_cover
                sums[i, j, 144 + k] *= per_cover


@compiled
def read_with_slopes(
    cells: Array, flat_cells: Array, places: Array, out: Array, corners: Array, shares: Array
) -> None:
    """Fill `out` (4, N, 4, h, w) with the canvas at `places`, its slopes in x and y, and `Taps.inside`."""
    _, count, _, h, w = out.shape
    for i in range(h):
        for n in range(count):
            for p in range(4):
                locate(places[n, 0, p, i], places[n, 1, p, i], p, cells, corners, shares)
                for j in range(w):
                    a, b = flat_cells[corners[0, j]], flat_cells[corners[1, j]]
                    c, d = flat_cells[corners[2, j]], flat_cells[corners[3, j]]
                    fx, fy = shares[0, j], shares[1, j]
                    above, below = a + fx * (b - a), c + fx * (d - c)
                    out[0, n, p, i, j] = above + fy * (below - above)
                    out[1, n, p, i, j] = b - a + fy * (d - c - b + a)
                    out[2, n, p, i, j], out[3, n, p, i, j] = below - above, shares[2, j]
