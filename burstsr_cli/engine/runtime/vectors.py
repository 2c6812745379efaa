"""Vector instructions within a compiled loop, for steps that Numba cannot be led to from Python.

A function under `@written` runs once, while its caller is compiled. It is handed stand-ins for the caller's
numbers and arrays, and what it does to them becomes the machine code. Arrays are contiguous, and are indexed
as if flat.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

BYTE, INT, INDEX, FLOAT = ir.IntType(8), ir.IntType(32), cgutils.intp_t, ir.FloatType()
FUSED = ["contract"]  # lets a product and a sum become one instruction


def target_has(feature: str) -> bool:
    """Of the processor that Numba compiles for, which its settings can make another than this one."""
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return bool(numba.config.ENABLE_AVX) and f"+{feature}" in features.split(",")  # type: ignore[attr-defined]


Operand: TypeAlias = "Value | float | list[int]"


def vector(kind: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(kind, lanes) if lanes > 1 else kind


class Value:
    """A number or a vector. Integers are signed. The other operand may be a Python number, or one a lane."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value):
        self.builder, self.raw = builder, raw
        self.kind, self.lanes = getattr(raw.type, "element", raw.type), getattr(raw.type, "count", 1)

    def like(self, other: Operand) -> ir.Value:
        if isinstance(other, Value):
            return other.raw
        return self.raw.type(other if self.lanes == 1 or isinstance(other, list) else [other] * self.lanes)

    def do(self, operation: str, *operands: Any, **options: Any) -> "Value":
        """Any method of LLVM's builder that takes this value first."""
        return Value(self.builder, getattr(self.builder, operation)(self.raw, *operands, **options))

    def arithmetic(self, operation: str, other: Operand) -> "Value":
        if self.kind == FLOAT:
            return self.do(f"f{operation}", self.like(other), flags=FUSED)
        return self.do(operation, self.like(other))

    def __add__(self, other: Operand) -> "Value":
        return self.arithmetic("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.arithmetic("sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.arithmetic("mul", other)

    def __rtruediv__(self, other: float) -> "Value":
        return Value(self.builder, self.like(other)).arithmetic("div", self)

    def __floordiv__(self, other: Operand) -> "Value":
        return self.do("sdiv", self.like(other))

    def __and__(self, other: Operand) -> "Value":
        return self.do("and_", self.like(other))

    def __lt__(self, other: Operand) -> "Value":
        compare = self.builder.fcmp_ordered if self.kind == FLOAT else self.builder.icmp_signed
        return Value(self.builder, compare("<", self.raw, self.like(other)))

    def where(self, condition: "Value", other: Operand) -> "Value":
        return condition.do("select", self.raw, self.like(other))

    def at_least(self, floor: Operand) -> "Value":
        """NaN stays."""
        return Value(self.builder, self.like(floor)).where(self < floor, self)

    def to(self, conversion: str, kind: ir.Type) -> "Value":
        return self.do(conversion, vector(kind, self.lanes))

    def picked(self, lanes: Iterable[int]) -> "Value":
        """A vector of these lanes of it."""
        order, raw = list(lanes), self.raw
        if self.lanes == 1:
            raw = self.builder.insert_element(ir.VectorType(self.kind, 1)(None), raw, INT(0))
        return Value(self.builder, self.builder.shuffle_vector(raw, raw, vector(INT, len(order))(order)))

    def repeated(self, lanes: int) -> "Value":
        return self.picked([0] * lanes)

    def call(self, name: str, result: ir.Type, *others: "Value") -> "Value":
        """One of LLVM's intrinsic functions."""
        given = [self.raw, *(other.raw for other in others)]
        kind = ir.FunctionType(result, [raw.type for raw in given])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return Value(self.builder, self.builder.call(function, given))


class Memory:
    """An array, or the part of one that `+` skips to."""

    def __init__(self, builder: ir.IRBuilder, start: ir.Value, shape: Iterable[Value] = ()):
        self.builder, self.start, self.shape = builder, start, list(shape)

    def __add__(self, index: Value | int) -> "Memory":
        offset = index.raw if isinstance(index, Value) else INDEX(index)
        return Memory(self.builder, self.builder.gep(self.start, [offset]))

    def where(self, condition: Value, other: "Memory") -> "Memory":
        return Memory(self.builder, self.builder.select(condition.raw, self.start, other.start))

    def load(self, lanes: int = 1, kind: ir.Type | None = None) -> Value:
        pointer = vector(kind or self.start.type.pointee, lanes).as_pointer()
        return Value(self.builder, self.builder.load(self.builder.bitcast(self.start, pointer), align=1))

    def prefetch(self) -> None:
        """Ask for it to be cached. Any address will do."""
        start, reading, keep, data = (
            Value(self.builder, raw) for raw in (self.start, INT(0), INT(3), INT(1))
        )
        start.to("bitcast", BYTE.as_pointer()).call("prefetch.p0", ir.VoidType(), reading, keep, data)

    def store(self, value: Value) -> None:
        self.builder.store(value.raw, self.builder.bitcast(self.start, value.raw.type.as_pointer()), align=1)


class Variable:
    """A value that changes within a loop. It ends up in a register."""

    def __init__(self, first: Value):
        self.builder, self.place = first.builder, cgutils.alloca_once_value(first.builder, first.raw)

    @property
    def value(self) -> Value:
        return Value(self.builder, self.builder.load(self.place))

    @value.setter
    def value(self, value: Value) -> None:
        self.builder.store(value.raw, self.place)


class Code:
    def __init__(self, builder: ir.IRBuilder):
        self.builder = builder

    def constant(self, number: float, kind: ir.Type = INDEX, lanes: int = 1) -> Value:
        return Value(self.builder, vector(kind, lanes)([number] * lanes if lanes > 1 else number))

    @contextmanager
    def loop(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """As `for index in range(0, stop, step)`."""
        limits = INDEX(0), stop.raw if isinstance(stop, Value) else INDEX(stop), INDEX(step)
        with cgutils.for_range_slice(self.builder, *limits) as (index, _):
            yield Value(self.builder, index)

    def when(self, condition: Value) -> AbstractContextManager[object]:
        return self.builder.if_then(condition.raw, likely=True)


def written(write: Callable[..., None]) -> Callable[[tuple[Any, ...]], None]:
    """`write(code, a, b)` as a step that a compiled loop calls with the one tuple `(a, b)`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        def opened(kind: Any, raw: ir.Value) -> Any:
            if hasattr(kind, "types"):  # a tuple
                parts = list(map(opened, kind.types, cgutils.unpack_tuple(builder, raw)))
                return kind.instance_class(*parts) if hasattr(kind, "instance_class") else parts
            if isinstance(kind, numba.types.Array):
                array = context.make_array(kind)(context, builder, raw)
                shape = (Value(builder, side) for side in cgutils.unpack_tuple(builder, array.shape))
                return Memory(builder, array.data, shape)
            return Value(builder, raw)

        write(Code(builder), *opened(signature.args[0], values[0]))

    return intrinsic(lambda _typing, given: (numba.void(given), generate))  # type: ignore[return-value]
