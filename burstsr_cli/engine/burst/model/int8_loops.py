"""The compiled loops of the int8 convolutions: coding pixels as bytes, and convolving those."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from burstsr_cli.engine.runtime.compiling import compiled
from burstsr_cli.engine.runtime.vectors import (
    BYTE,
    FLOAT,
    INT,
    Code,
    Memory,
    Value,
    Variable,
    target_has,
    written,
)

Array = Any  # NumPy's, which a written step sees as `Memory`

NATIVE = target_has("avx512vnni") or target_has("avxvnni")
LANES = 16 if target_has("avx512vnni") else 8
# One step makes as many sums as the registers hold: one or two vectors of channels for `PIXELS` pixels,
# or in Winograd's form `WIDEST` vectors for `TILES` tiles.
PIXELS = 8 if LANES == 16 else 6
TILES, WIDEST = 6, LANES // 4
QUAD = 4  # input channels that go into each lane at once
NARROWEST = 8  # channels; every input has a multiple of these
SIGNED_ZERO = 128  # the code of 0, where there are negative values
POINTS = 16  # to which Winograd's form takes a window of 4 x 4 pixels
AHEAD = 4  # pixels that are fetched early, as the processor cannot foresee a window's zigzag
ROUNDER = 1.5 * 2**23  # floats of this size are whole numbers, so adding it rounds
TINY_BITS = 1 << 24  # of a float by which it is safe to divide


class Image(NamedTuple):
    """Padded images as one run of coded pixels, and how a convolution walks them."""

    codes: Array  # (pixels, C) uint8
    steps: Array  # (pixels) float32, and 0 in the padding
    taps: Array  # each tap's distance in pixels from the first
    stride: Any


class Layer(NamedTuple):
    """A convolution, in groups of as many `outputs` channels as one step makes."""

    weights: Array  # (groups, taps, C / QUAD, outputs x QUAD) int8
    offsets: Array  # (groups, taps, outputs) int32, which take out the codes' zero
    scales: Array  # (groups, taps, outputs) float32: the weights' steps
    bias: Array  # (groups, outputs) float32
    vectors: tuple[int, ...]  # 0, 1 and so on, of a step; as a tuple, their count is known when compiling


def add_dots(sums: Value, unsigned: Value, signed: Value) -> Value:
    """To each lane of `sums`, add the products of that lane's four `unsigned` and four `signed` bytes."""
    if NATIVE:
        return sums.call(f"x86.avx512.vpdpbusd.{32 * LANES}", sums.raw.type, unsigned, signed)
    for byte in range(QUAD):  # the same on any processor, but slowly
        up, down = sums.like(24 - 8 * byte), sums.like(24)
        sums += unsigned.do("shl", up).do("lshr", down) * signed.do("shl", up).do("ashr", down)
    return sums


def products(
    code: Code, image: Image, layer: Layer, group: Value, tap: Value, pixels: list[Value]
) -> list[list[Value]]:
    """What one `tap` of one `group` makes of each of the coded `pixels`, vector by vector."""
    _, taps, quads, _ = layer.weights.shape
    starts = range(0, LANES * len(layer.vectors), LANES)
    row = (group * taps + tap) * starts.stop
    exact = [[Variable((layer.offsets + row + v).load(LANES)) for v in starts] for _ in pixels]
    with code.loop(quads) as quad:
        first = layer.weights + (row * quads + quad * starts.stop) * QUAD
        weights = [(first + v * QUAD).load(LANES, INT) for v in starts]
        for pixel, sums in zip(pixels, exact):
            codes = (image.codes + (pixel * quads + quad) * QUAD).load(kind=INT).repeated(LANES)
            for total, weight in zip(sums, weights):
                total.value = add_dots(total.value, codes, weight)
    scales = [(layer.scales + row + v).load(LANES) for v in starts]
    steps = [(image.steps + pixel).load().repeated(LANES) for pixel in pixels]
    return [
        [total.value.to("sitofp", FLOAT) * scale * step for total, scale in zip(sums, scales)]
        for sums, step in zip(exact, steps)
    ]


def size_bits(x: Value, zero: Value) -> Value:
    """Floats order as their bits do, and there NaN is the largest, so that it is not lost.

    With a `zero` of 0, negative values do not count.
    """
    bits = x.to("bitcast", INT)
    return bits.where(zero < 1, bits & 0x7FFFFFFF)


def step_for(largest: Value, zero: Value) -> Value:
    """From a vector of `size_bits`."""
    top = largest.call(f"vector.reduce.smax.v{largest.lanes}i32", INT).to("bitcast", FLOAT)
    return top * (1 / (zero * -1 + 255).to("sitofp", FLOAT))


def as_bytes(x: Value, gain: Value, zero: Value) -> Value:
    """x times `gain`, rounded, plus `zero`. Within `ROUNDER`'s range, a float's last bits are its value."""
    shift = zero.to("sitofp", FLOAT) + ROUNDER
    return (x * gain.repeated(x.lanes) + shift.repeated(x.lanes)).to("bitcast", INT).to("trunc", BYTE)


@written
def encode_rows(code: Code, x: Memory, image: Image, starts: Memory, zero: Value) -> None:
    rows, w, channels = x.shape
    with code.loop(rows) as i:
        first = (starts + i).load()
        with code.loop(w) as j:
            largest = Variable(code.constant(TINY_BITS, INT, NARROWEST))
            with code.loop(channels, NARROWEST) as c:
                values = (x + (i * w + j) * channels + c).load(NARROWEST)
                largest.value = largest.value.at_least(size_bits(values, zero))
            (image.steps + first + j).store(step_for(largest.value, zero))
        with code.loop(w) as j:
            gain = 1 / (image.steps + first + j).load()
            with code.loop(channels, NARROWEST) as c:
                values = (x + (i * w + j) * channels + c).load(NARROWEST)
                values = values.at_least(0).where(zero < 1, values)
                (image.codes + (first + j) * channels + c).store(as_bytes(values, gain, zero))


@compiled
def encode(x: Array, image: Image, starts: Array, zero: int) -> None:
    """Code `x` (rows, w, C) into the `image`, with row i from its pixel `starts[i]` on.

    Then x = step x (code - zero). With a `zero` of 0, negative values become 0, which is a ReLU.
    """
    encode_rows((x, image, starts, zero))


@written
def convolve_rows(code: Code, image: Image, starts: Memory, layer: Layer, out: Memory) -> None:
    (rows, parts, w, channels), (groups, outputs) = out.shape, layer.bias.shape
    with code.loop(rows) as i, code.loop(groups) as group:
        part = group * outputs // channels
        line = out + (i * parts + part) * w * channels + (group * outputs - part * channels)
        with code.loop(w, PIXELS) as j:
            bias = [(layer.bias + group * outputs + v * LANES).load(LANES) for v in range(len(layer.vectors))]
            sums = [list(map(Variable, bias)) for _ in range(PIXELS)]
            with code.loop(image.taps.shape[0]) as tap:
                corner = (starts + i).load() + (image.taps + tap).load()
                pixels = [corner + (j + p) * image.stride for p in range(PIXELS)]
                for totals, terms in zip(sums, products(code, image, layer, group, tap, pixels)):
                    for total, term in zip(totals, terms):
                        total.value += term
            for p, totals in enumerate(sums):
                with code.when(j + p < w):
                    for v, total in enumerate(totals):
                        (line + (j + p) * channels + v * LANES).store(total.value)


@compiled
def convolve(image: Image, starts: Array, layer: Layer, out: Array) -> None:
    """Pixel j of row i of `out` (rows, parts, w, C) sees the coded pixels `starts[i] + stride * j + taps`.

    The layer's channels are dealt out to the parts. Up to `stride * PIXELS` pixels past the end of a row are
    read, and not used.
    """
    convolve_rows((image, starts, layer, out))


def spread(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """Toom-Cook's values at 0, 1, -1 and infinity, of four pixels in a line."""
    return [a - c, b + c, c - b, b - d]


def gathered(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """The way back, from four products to two pixels."""
    return [a + b + c, b - c - d]


def both_ways(transform: Any, square: list[Value]) -> list[Value]:
    """Along the rows and the columns of 4 x 4 values, which come and go row by row."""
    rows = [transform(*square[start : start + 4]) for start in range(0, POINTS, 4)]
    columns = [transform(*column) for column in zip(*rows)]
    return [value for row in zip(*columns) for value in row]


@written
def encode_tiles(code: Code, x: Memory, top: Value, image: Image, points: Memory) -> None:
    h, w, channels = x.shape
    outside, zero = points + channels * POINTS, code.constant(SIGNED_ZERO)
    with code.loop(w, 2) as left:
        window = []
        for i, j in ((top + (down - 1), left + (across - 1)) for down, across in np.ndindex(4, 4)):
            inside = (i < h) & (j < w) & (code.constant(-1) < i) & (code.constant(-1) < j)
            window.append((x + (i * w + j) * channels).where(inside, outside))
        largest = [Variable(code.constant(TINY_BITS, INT, LANES)) for _ in range(POINTS)]
        with code.loop(channels, LANES) as c:
            for pixel in window[2::4] + window[3::4]:
                (pixel + channels * AHEAD + c).prefetch()
            for k, point in enumerate(both_ways(spread, [(pixel + c).load(LANES) for pixel in window])):
                (points + c * POINTS + k * LANES).store(point)
                largest[k].value = largest[k].value.at_least(size_bits(point, zero))
        first = left * (POINTS // 2)
        steps = [step_for(each.value, zero) for each in largest]
        for k, step in enumerate(steps):
            (image.steps + first + k).store(step)
        with code.loop(channels, LANES) as c:
            for k, step in enumerate(steps):
                codes = as_bytes((points + c * POINTS + k * LANES).load(LANES), 1 / step, zero)
                (image.codes + (first + k) * channels + c).store(codes)


@written
def convolve_tiles(
    code: Code, image: Image, layer: Layer, terms: Memory, out: Memory, top: Value, floor: Value, add: Value
) -> None:
    (h, w, channels), outputs = out.shape, LANES * len(layer.vectors)
    with code.loop(layer.bias.shape[0]) as group, code.loop(w, 2 * TILES) as left:
        with code.loop(POINTS) as k:
            pixels = [left * (POINTS // 2) + k + POINTS * tile for tile in range(TILES)]
            for t, vectors in enumerate(products(code, image, layer, group, k, pixels)):
                for v, term in enumerate(vectors):
                    (terms + (k + t * POINTS) * outputs + v * LANES).store(term)
            with code.when(k < TILES * 2):  # where the results will go
                for down, v in product(range(2), range(0, outputs, LANES)):
                    (out + ((top + down) * w + left + k) * channels + group * outputs + v).prefetch()
        with code.loop(TILES) as tile, code.loop(outputs, LANES) as c:
            square = [(terms + (tile * POINTS + k) * outputs + c).load(LANES) for k in range(POINTS)]
            bias = (layer.bias + group * outputs + c).load(LANES)
            for (down, across), pixel in zip(np.ndindex(2, 2), both_ways(gathered, square)):
                i, j = top + down, left + tile * 2 + across
                with code.when((i < h) & (j < w)):
                    place = out + (i * w + j) * channels + group * outputs + c
                    result = Variable((pixel + bias).at_least(floor.repeated(LANES)))
                    with code.when(add):
                        result.value += place.load(LANES)
                    place.store(result.value)


@compiled
def convolve_by_winograd(
    x: Array,
    layer: Layer,
    out: Array,
    floor: float32,
    add: bool,
    image: Image,
    points: Array,
    terms: Array,
    first: int,
    last: int,
) -> None:
    """F(2 x 2, 3 x 3) from `x` to `out`, both (B, h, w, C), for the batch's rows of tiles `first` to `last`.

    Results are raised to `floor`, and may `add` to what `out` holds. The rest is scratch: the `image` takes
    each tile's points for a row and `TILES` more, `points` is (POINTS + 1, C) with a last row of zeros, and
    `terms` is (TILES, POINTS, outputs).
    """
    rows = (x.shape[1] + 1) // 2
    for row in range(first, last):
        which, top = row // rows, 2 * (row % rows)
        encode_tiles((x[which], top, image, points))
        convolve_tiles((image, layer, terms, out[which], top, floor, add))


@written
def project_pixels(code: Code, x: Memory, weights: Memory, bias: Memory, out: Memory) -> None:
    (rows, w, channels), lanes = x.shape, 4 * QUAD
    with code.loop(rows * w) as pixel:
        sums = Variable(code.constant(0, FLOAT, lanes))
        with code.loop(channels, QUAD) as c:
            values = (x + pixel * channels + c).load(QUAD).at_least(0)
            sums.value += values.picked(lane // 4 for lane in range(lanes)) * (weights + c * 4).load(lanes)
        halves = sums.value.picked(range(8)) + sums.value.picked(range(8, 16))
        (out + pixel * 4).store(halves.picked(range(4)) + halves.picked(range(4, 8)) + bias.load(4))


@compiled
def project(x: Array, weights: Array, bias: Array, out: Array) -> None:
    """out = relu(x) @ weights + bias in float32, from `x` (rows, w, C) to just four channels.

    That is too few for a matrix library to do well.
    """
    project_pixels((x, weights, bias, out))
