"""The compiled loops of `FusedSampler`. Each does in one pass what takes torch dozens.

Arrays are contiguous and float32, unless a docstring says otherwise. A cell has 4 x 4 pixels and 48 values.
A canvas is (H, 3, W, 4): for each pixel of each colour, the four parts of `Evidence.summary` side by side.
So a sample touches one vector in each of two rows, and a row of samples walks straight through memory.
"""

import numpy as np
from numpy import float32, int32

from burstsr_cli.engine.runtime.compiling import called, compiled, inlined
from burstsr_cli.engine.runtime.vectors import FLOAT, INDEX, INT, Code, Memory, Value, written

Array = np.ndarray

# Samples of a plane, which is flattened, that are taken together: whole vectors, enough to stream well from
# memory, and few enough that the pixels which all frames meet there stay in the cache.
RUN = 512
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


@written
def paint_rows(code: Code, cells: Memory, canvas: Memory) -> None:
    rows, columns, values = cells.shape
    with code.loop(rows) as i, code.loop(columns) as j:
        for colour, y in np.ndindex(3, 4):
            pixels = (cells + (i * columns + j) * values + 16 * colour + 4 * y).load(4)
            parts = pixels.picked(lane // 4 for lane in range(16)).to("bitcast", INT) & [-1, 0, 0, 0] * 4
            (canvas + (((i * 4 + y) * 3 + colour) * columns + j) * 16).store(parts)


@compiled
def paint(cells: Array, canvas: Array) -> None:
    """Fill a `canvas` with the image in `cells` (rows, columns, 48), and with no evidence yet."""
    paint_rows((cells, canvas))


@called
def locate(xs: Array, ys: Array, plane: int, canvas: Array, corners: Array, shares: Array) -> None:
    """`Taps` for a run of samples of one RGGB `plane`.

    `corners` (RUN), int32, takes the first pixel's index in the flattened `canvas`. `shares` (3, RUN) takes
    the fractions in x and y, and 1 for samples within a pixel of the canvas.
    """
    height, _, width, _ = canvas.shape
    right, bottom = float32(width - 1), float32(height - 1)
    colour_start, row_values = int32(4 * width * ((plane + 1) >> 1)), int32(12 * width)
    for j in range(len(xs)):
        x, y = clamp(xs[j], right), clamp(ys[j], bottom)
        left, top = int32(clamp(x, right - ONE)), int32(clamp(y, bottom - ONE))
        shares[0, j], shares[1, j] = x - float32(left), y - float32(top)
        shares[2, j] = ONE if (abs(xs[j] - x) < ONE) & (abs(ys[j] - y) < ONE) else ZERO
        corners[j] = colour_start + top * row_values + 4 * left


def rows_at(canvas: Memory, corners: Memory, j: Value) -> tuple[Memory, Memory]:
    """Where the two pixels above sample `j` begin, and the two below it."""
    above = canvas + (corners + j).load().to("sext", INDEX)
    return above, above + canvas.shape[2] * 12


@written
def read_corners(code: Code, canvas: Memory, corners: Memory, count: Value, out: Memory) -> None:
    """`out` (4, RUN) takes the image at the four pixels round each of `count` samples."""
    with code.loop(count) as j:
        above, below = rows_at(canvas, corners, j)
        for k, pixel in enumerate([above, above + 4, below, below + 4]):
            (out + RUN * k + j).store(pixel.load())


@inlined
def interpolated(near: Array, shares: Array, j: int) -> tuple[float32, float32, float32]:
    """From what `read_corners` gave: the image at sample `j`, and its slopes in x and y."""
    a, b, c, d = near[0, j], near[1, j], near[2, j], near[3, j]
    fx, fy = shares[0, j], shares[1, j]
    above, below = a + fx * (b - a), c + fx * (d - c)
    return above + fy * (below - above), b - a + fy * (d - c - b + a), below - above


@compiled
def compare(
    canvas: Array,
    samples: Array,
    places: Array,
    usable: Array,
    residual: Array,
    features: Array,
    corners: Array,
    shares: Array,
    near: Array,
    run: Array,
    first: int,
    last: int,
) -> None:
    """Fill samples `first` to `last` of each frame's `residual` (N, 4, h w), and their `features` (N, h w 8).

    The features are those of `Trust.forward`. `corners`, `shares`, `near` and `run` (8, RUN) are scratch.
    """
    for start in range(first, last, RUN):
        end = min(start + RUN, last)
        for n in range(len(samples)):
            for p in range(4):
                locate(places[n, 0, p, start:end], places[n, 1, p, start:end], p, canvas, corners, shares)
                read_corners((canvas, corners, end - start, near))
                given, weights, misses = samples[n, p, start:], usable[n, p, start:], residual[n, p, start:]
                for j in range(end - start):
                    expected = interpolated(near, shares, j)[0]
                    counts = shares[2, j] * (ONE if weights[j] > ZERO else ZERO)
                    misses[j] = miss = (given[j] - expected) * counts
                    level = np.sqrt(float32(4) * (expected if expected > ZERO else ZERO) + float32(0.008))
                    run[p, j], run[4 + p, j] = asinh(float32(32) * miss / level), level
            line = features[n, 8 * start :]
            for j in range(end - start):
                for k in range(8):
                    line[8 * j + k] = run[k, j]


@written
def add_run(code: Code, canvas: Memory, corners: Memory, shares: Memory, count: Value, run: Memory) -> None:
    """Each sample's pull and trust, two rows of `run`, go to two pixels at once, with the spread."""
    pull_bits, trust_lanes = [0, -1, 0x7FFFFFFF, 0] * 2, [0, 0, 0, 1] * 2  # the spread is the pull's size
    left, right = [1] * 4 + [0] * 4, [0] * 4 + [1] * 4
    with code.loop(count) as j:
        pull, trust, fx, fy = ((row + j).load().repeated(8) for row in (run, run + RUN, shares, shares + RUN))
        parts = (pull.to("bitcast", INT) & pull_bits).to("bitcast", FLOAT) + trust * trust_lanes
        pair = parts * (fx * [b - a for a, b in zip(left, right)] + left)
        above, below = rows_at(canvas, corners, j)
        above.store(above.load(8) + pair - pair * fy)
        below.store(below.load(8) + pair * fy)


@compiled
def splat(
    canvas: Array,
    residual: Array,
    places: Array,
    usable: Array,
    halves: Array,
    trusts: Array,
    corners: Array,
    shares: Array,
    run: Array,
    first: int,
    last: int,
) -> None:
    """Add planes `first` to `last` to the pull, spread and cover in `canvas`.

    `halves` (N, h w 4) is half of what `Trust` gave, and `trusts` (N, 4, h w) takes the final weights.
    """
    count, _, samples = residual.shape
    for start in range(0, samples, RUN):
        end = min(start + RUN, samples)
        for p in range(first, last):
            for n in range(count):
                locate(places[n, 0, p, start:end], places[n, 1, p, start:end], p, canvas, corners, shares)
                judged, weights = halves[n, 4 * start + p :], usable[n, p, start:]
                misses, final = residual[n, p, start:], trusts[n, p, start:]
                for j in range(end - start):
                    final[j] = trust = float32(2) * judged[4 * j] * weights[j] * shares[2, j]
                    run[0, j], run[1, j] = trust * misses[j], trust
                add_run((canvas, corners, shares, end - start, run))


@written
def summarise_pixels(code: Code, canvas: Memory, prior: Value, gain: Value) -> None:
    with code.loop(canvas.shape[0], 16) as start:
        parts = (canvas + start).load(16)
        per_cover = 1 / (parts.picked(lane | 3 for lane in range(16)) + prior.repeated(16))
        gains = gain.repeated(16) * ([0, 1, 1, 0] * 4) + [0, 0, 0, 1] * 4
        (canvas + start).store(parts * (per_cover * gains + [4, 0, 0, 0] * 4))


@compiled
def summarise(canvas: Array, prior: float32, gain: float32) -> None:
    """Turn the image and the sums in a flattened `canvas` into those of `Evidence.summary`, in place."""
    summarise_pixels((canvas, prior, gain))


@compiled
def read_with_slopes(
    canvas: Array, places: Array, out: Array, corners: Array, shares: Array, near: Array
) -> None:
    """Fill `out` (4, N, 4, h w) with the image at `places`, its slopes in x and y, and `Taps.inside`."""
    _, count, _, samples = out.shape
    for start in range(0, samples, RUN):
        end = min(start + RUN, samples)
        for n in range(count):
            for p in range(4):
                locate(places[n, 0, p, start:end], places[n, 1, p, start:end], p, canvas, corners, shares)
                read_corners((canvas, corners, end - start, near))
                image, across, down = out[0, n, p, start:], out[1, n, p, start:], out[2, n, p, start:]
                inside = out[3, n, p, start:]
                for j in range(end - start):
                    image[j], across[j], down[j] = interpolated(near, shares, j)
                    inside[j] = shares[2, j]
