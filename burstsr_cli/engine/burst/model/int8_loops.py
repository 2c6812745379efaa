"""The compiled loops of `Int8Conv`: coding pixels as bytes, and convolving those.

Numba cannot be led to VNNI's instruction from Python, so the innermost step is spelt out for LLVM, through
Numba's extension API. Arrays are contiguous.
"""

from typing import Any, NamedTuple

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, int32, uint32

from burstsr_cli.engine.runtime.compiling import compiled

Array = np.ndarray


def target_has(feature: str) -> bool:
    """Of the processor that Numba compiles for, which its settings can make another than this one."""
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return bool(numba.config.ENABLE_AVX) and f"+{feature}" in features.split(",")  # type: ignore[attr-defined]


NATIVE = target_has("avx512vnni") or target_has("avxvnni")
LANES = 16 if target_has("avx512vnni") else 8
# One step makes two to `WIDEST` vectors of channels for `PIXELS` pixels, as many sums as the registers hold.
PIXELS, WIDEST = 6, LANES // 4
QUAD = 4  # input channels that go into each lane at once

FUSED = ["contract"]  # lets a product and a sum become one instruction
INT, FLOAT = ir.IntType(32), ir.FloatType()
INTS, FLOATS = ir.VectorType(INT, LANES), ir.VectorType(FLOAT, LANES)
Sums = dict[tuple[int, int], ir.Value]  # by pixel and vector


class Image(NamedTuple):
    """Padded images as one run of coded pixels, and how a convolution walks them."""

    codes: Array  # (pixels, C) uint8
    steps: Array  # (pixels) float32, and 0 in the padding
    taps: Array  # each tap's distance in pixels from the first
    stride: int


class Layer(NamedTuple):
    """A convolution, in groups of as many `outputs` channels as one step makes."""

    weights: Array  # (groups, taps, C / QUAD, outputs x QUAD) int8
    offsets: Array  # (groups, taps, outputs) int32, which take out the codes' zero
    scales: Array  # (groups, taps, outputs) float32: the weights' steps
    bias: Array  # (groups, outputs) float32
    vectors: tuple[int, ...]  # 0, 1 and so on, of a step; as a tuple, their count is known when compiling


class Target(NamedTuple):
    out: Array  # (rows, w, groups x outputs) float32
    add: bool  # to what `out` holds


class Vectors:
    """Writes vector instructions with an LLVM `builder`, for steps of `count` vectors."""

    def __init__(self, builder: ir.IRBuilder, count: int):
        self.builder, self.count, self.outputs = builder, count, count * LANES

    def address(self, array: Any, index: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(array.data, [index]), kind.as_pointer())

    def index(self, major: ir.Value | int, size: ir.Value | int, minor: ir.Value | int = 0) -> ir.Value:
        """major x size + minor."""
        major, size, minor = (cgutils.intp_t(x) if isinstance(x, int) else x for x in (major, size, minor))
        return self.builder.add(self.builder.mul(major, size), minor)

    def load(self, array: Any, index: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.load(self.address(array, index, kind), align=4)

    def part(self, array: Any, row: ir.Value, vector: int, kind: ir.VectorType) -> ir.Value:
        """One vector of a `row` of `outputs` values."""
        return self.load(array, self.index(row, self.outputs, vector * LANES), kind)

    def repeated(self, array: Any, index: ir.Value, kind: ir.VectorType) -> ir.Value:
        """The four bytes at `index`, in every lane."""
        first = self.builder.insert_element(kind(None), self.load(array, index, kind.element), INT(0))
        return self.builder.shuffle_vector(first, first, INTS(None))

    def add_dots(self, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
        """To each lane of `sums`, add the products of that lane's four `unsigned` and four `signed` bytes."""
        builder = self.builder
        if NATIVE:
            name, kind = f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", ir.FunctionType(INTS, [INTS] * 3)
            instruction = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(instruction, [sums, unsigned, signed])
        for byte in range(QUAD):  # the same on any processor, but slowly
            up, down = INTS([24 - 8 * byte] * LANES), INTS([24] * LANES)
            a, b = builder.lshr(builder.shl(unsigned, up), down), builder.ashr(builder.shl(signed, up), down)
            sums = builder.add(sums, builder.mul(a, b))
        return sums


def write_sums(do: Vectors, image: Any, layer: Any, group: ir.Value, first: ir.Value) -> Sums:
    """The convolution's result in one `group` of channels, for `PIXELS` pixels from `first` on:

    at = first + stride * p + taps[t]
    sums[p] = bias + sum over t of steps[at] * scales[t] * (offsets[t] + codes[at] @ weights[t])
    """
    builder, (codes, steps, taps, stride), (weights, offsets, scales, bias, _) = do.builder, image, layer
    _, tap_count, quads, _ = cgutils.unpack_tuple(builder, weights.shape)
    channels = do.index(quads, QUAD)
    places = [(p, v) for p in range(PIXELS) for v in range(do.count)]
    # These variables end up in registers.
    exact = {place: cgutils.alloca_once(builder, INTS) for place in places}
    sums = {(p, v): cgutils.alloca_once_value(builder, do.part(bias, group, v, FLOATS)) for p, v in places}

    with cgutils.for_range(builder, tap_count) as tap:
        row = do.index(group, tap_count, tap.index)
        corner = builder.add(first, do.load(taps, tap.index, cgutils.intp_t))
        pixels = [do.index(p, stride, corner) for p in range(PIXELS)]
        for p, v in places:
            builder.store(do.part(offsets, row, v, INTS), exact[p, v])

        with cgutils.for_range(builder, quads) as quad:
            quad_row, channel = do.index(row, quads, quad.index), do.index(quad.index, QUAD)
            for p, v in places:
                code = do.repeated(codes, do.index(pixels[p], channels, channel), INTS)
                weight = do.load(weights, do.index(quad_row, do.outputs * QUAD, v * LANES * QUAD), INTS)
                builder.store(do.add_dots(builder.load(exact[p, v]), code, weight), exact[p, v])

        for p, v in places:
            scale = builder.fmul(do.repeated(steps, pixels[p], FLOATS), do.part(scales, row, v, FLOATS))
            term = builder.fmul(builder.sitofp(builder.load(exact[p, v]), FLOATS), scale, flags=FUSED)
            builder.store(builder.fadd(builder.load(sums[p, v]), term, flags=FUSED), sums[p, v])
    return {place: builder.load(variable) for place, variable in sums.items()}


def write_stores(
    do: Vectors, sums: Sums, target: Any, group: ir.Value, first: ir.Value, count: ir.Value
) -> None:
    """out[first + p, group] = sums[p], or that is added, for each p under `count`."""
    builder, (out, add) = do.builder, target
    channels = cgutils.unpack_tuple(builder, out.shape)[2]
    for p in range(PIXELS):
        with builder.if_then(builder.icmp_signed(">", count, cgutils.intp_t(p)), likely=True):
            start = do.index(do.index(p, 1, first), channels, do.index(group, do.outputs))
            for v in range(do.count):
                into = do.address(out, do.index(v, LANES, start), FLOATS)
                value = sums[p, v]
                with builder.if_else(add) as (adding, replacing):
                    with adding:
                        builder.store(builder.fadd(value, builder.load(into, align=4)), into, align=4)
                    with replacing:
                        builder.store(value, into, align=4)


@intrinsic
def convolve_step(
    _typing: Any, image: Any, layer: Any, target: Any, group: Any, source: Any, first: Any, count: Any
) -> tuple[Any, Any]:
    """`write_sums` from pixel `source` of `image`, then `write_stores` from pixel `first` of `target`."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        def opened(kind: Any, value: ir.Value) -> Any:
            if hasattr(kind, "types"):  # a tuple
                return list(map(opened, kind.types, cgutils.unpack_tuple(builder, value)))
            is_array = isinstance(kind, numba.types.Array)
            return context.make_array(kind)(context, builder, value) if is_array else value

        image, layer, target, group, source, first, count = map(opened, signature.args, values)
        do = Vectors(builder, len(layer[-1]))
        write_stores(do, write_sums(do, image, layer, group, source), target, group, first, count)

    return numba.void(image, layer, target, *[numba.intp] * 4), write


@compiled
def encode(x: Array, codes: Array, steps: Array, starts: Array, zero: int) -> None:
    """Code `x` (rows, w, C), so that x = steps x (codes - zero).

    `codes` (pixels, C) is uint8, `steps` is (pixels), and row i begins at pixel `starts[i]` of both.
    With a `zero` of 0, negative values become 0, which is a ReLU.
    """
    rows, w, channels = x.shape
    kept_bits = int32(0x7FFFFFFF if zero else -1)  # floats order as their bits do, and integers vectorise
    for i in range(rows):
        for j in range(w):
            largest = int32(1 << 24)  # a tiny float, by which it is safe to divide
            for c in range(channels):
                bits = int32(float32(x[i, j, c]).view(int32) & kept_bits)
                largest = bits if bits > largest else largest
            steps[uint32(starts[i] + j)] = int32(largest).view(float32) / float32(255 - zero)
        for j in range(w):
            at = uint32(starts[i] + j)
            gain, shift = float32(1) / steps[at], float32(zero) + float32(0.5)
            for c in range(channels):
                level = x[i, j, c] * gain + shift
                codes[at, c] = int32(level if level > float32(0) else float32(0))


@compiled
def convolve(image: Image, starts: Array, layer: Layer, target: Target) -> None:
    """Pixel j of row i of the `target` sees the coded pixels `starts[i] + stride * j + taps`.

    Up to `stride * PIXELS` pixels past the end of a row are read, and not used.
    """
    rows, w, _ = target.out.shape
    for i in range(rows):
        for group in range(len(layer.bias)):
            for j in range(0, w, PIXELS):
                source = starts[i] + image.stride * j
                convolve_step(image, layer, target, group, source, i * w + j, w - j)  # type: ignore[call-arg]


@compiled
def project(x: Array, weights: Array, bias: Array, out: Array) -> None:
    """out = relu(x) @ weights.T + bias in float32, from `x` (rows, w, C) to just four channels.

    That is too few for a matrix library to do well.
    """
    rows, w, channels = x.shape
    for i in range(rows):
        for j in range(w):
            a, b, c, d = bias[0], bias[1], bias[2], bias[3]
            for k in range(channels):
                value = float32(0) if x[i, j, k] < float32(0) else x[i, j, k]
                a, b = a + value * weights[0, k], b + value * weights[1, k]
                c, d = c + value * weights[2, k], d + value * weights[3, k]
            out[i, j, 0], out[i, j, 1], out[i, j, 2], out[i, j, 3] = a, b, c, d
