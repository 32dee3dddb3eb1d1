"""Writes LLVM IR as text, on vectors with one lane for each row."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

Value = str | float
# Without the second, LLVM keeps to 256 bits where there are 512.
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512"'


class Builder:
    """The body of one function. A value is the name of a register, or a number for a constant."""

    def __init__(self, bits: int, lanes: int) -> None:
        self.bits, self.scalar = bits, float_type(bits)
        self._set_lanes(lanes)
        self.lines = ["entry:"]
        self.block = "%entry"
        self.definitions: dict[str, None] = {}
        self._names = 0

    def _set_lanes(self, lanes: int) -> None:
        self.lanes = lanes
        self.real, self.whole, self.mask = (self.vector(name) for name in (self.scalar, f"i{self.bits}", "i1"))

    @contextmanager
    def widened(self, lanes: int) -> Iterator[None]:
        before = self.lanes
        self._set_lanes(lanes)
        yield
        self._set_lanes(before)

    def vector(self, scalar: str) -> str:
        return scalar if self.lanes == 1 else f"<{self.lanes} x {scalar}>"

    def name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def begin(self, label: str) -> None:
        self.lines.append(f"{label[1:]}:")
        self.block = label

    def fall_into(self, label: str) -> str:
        """Begins a block that the current one leads to, and gives the label of the current one."""
        previous = self.block
        self.do(f"br label {label}")
        self.begin(label)
        return previous

    def reserve(self) -> int:
        """Holds a line for the phi nodes of a loop, which are known only after its body."""
        self.lines.append("")
        return len(self.lines) - 1

    def text(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        if self.bits == 32:
            # LLVM spells a float as the double of equal value. Past this bound, rounding gives infinity.
            overflows = abs(value) >= 2.0**128 - 2.0**103
            value = value * float("inf") if overflows else struct.unpack("f", struct.pack("f", value))[0]
        return self._splat(self.scalar, "0x" + struct.pack(">d", value).hex())

    def _splat(self, scalar: str, literal: object) -> str:
        return str(literal) if self.lanes == 1 else f"splat ({scalar} {literal})"

    def spread(self, scalar: Value) -> Value:
        """The same value in every lane."""
        if not isinstance(scalar, str):
            return scalar
        first = self.emit(f"insertelement {self.real} poison, {self.scalar} {scalar}, i64 0")
        return self.emit(f"shufflevector {self.real} {first}, {self.real} poison, {self.vector('i32')} zeroinitializer")

    def reduce(self, reduction: str, vector: str) -> str:
        """The "sum", "max" or "min" of the lanes, in any order. The last two take no NaN."""
        name = f"llvm.vector.reduce.f{'add' if reduction == 'sum' else reduction}.v{self.lanes}f{self.bits}"
        start, flags = (f"{self.scalar} -0.0, ", "reassoc") if reduction == "sum" else ("", "nnan")
        self.definitions[f"declare {self.scalar} @{name}({f'{self.scalar}, ' * bool(start)}{self.real})"] = None
        return self.emit(f"call {flags} {self.scalar} @{name}({start}{self.real} {vector})")

    def arithmetic(self, op: str, a: Value, b: Value, flags: str = "") -> str:
        return self.emit(f"f{op} {flags} {self.real} {self.text(a)}, {self.text(b)}")

    def add(self, a: Value, b: Value) -> str:
        return self.arithmetic("add", a, b)

    def sub(self, a: Value, b: Value) -> str:
        return self.arithmetic("sub", a, b)

    def mul(self, a: Value, b: Value) -> str:
        return self.arithmetic("mul", a, b)

    def div(self, a: Value, b: Value) -> str:
        return self.arithmetic("div", a, b)

    def neg(self, a: Value) -> str:
        return self.emit(f"fneg {self.real} {self.text(a)}")

    def fma(self, a: Value, b: Value, c: Value) -> str:
        return self.intrinsic("fma", a, b, c)

    def polynomial(self, x: str, coefficients: Sequence[float]) -> Value:
        total: Value = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total = self.intrinsic("fmuladd", total, x, coefficient)
        return total

    def intrinsic(self, name: str, *args: Value) -> str:
        name = f"llvm.{name}.{'' if self.lanes == 1 else f'v{self.lanes}'}f{self.bits}"
        self.definitions[f"declare {self.real} @{name}({', '.join([self.real] * len(args))})"] = None
        return self.call(name, *args)

    def call(self, name: str, *args: Value) -> str:
        return self.emit(f"call {self.real} @{name}({', '.join(f'{self.real} {self.text(a)}' for a in args)})")

    def compare(self, relation: str, a: Value, b: Value) -> str:
        """A relation that starts with "o" is false for NaN, and one that starts with "u" is true."""
        return self.emit(f"fcmp {relation} {self.real} {self.text(a)}, {self.text(b)}")

    def select(self, mask: str, then: Value, otherwise: Value) -> str:
        return self.emit(
            f"select {self.mask} {mask}, {self.real} {self.text(then)}, {self.real} {self.text(otherwise)}"
        )

    def either(self, first: str, second: str) -> str:
        return self.emit(f"or {self.mask} {first}, {second}")

    def any(self, mask: str) -> str:
        if self.lanes == 1:
            return mask
        packed = self.emit(f"bitcast {self.mask} {mask} to i{self.lanes}")
        return self.emit(f"icmp ne i{self.lanes} {packed}, 0")

    def integer(self, op: str, a: str, b: str | int) -> str:
        return self.emit(f"{op} {self.whole} {a}, {b if isinstance(b, str) else self._splat(f'i{self.bits}', b)}")

    def to_bits(self, a: str) -> str:
        return self.emit(f"bitcast {self.real} {a} to {self.whole}")

    def from_bits(self, a: str) -> str:
        return self.emit(f"bitcast {self.whole} {a} to {self.real}")


def float_type(bits: int) -> str:
    return "float" if bits == 32 else "double"


def conversion(value: str, source: str, target: str) -> str:
    """The instruction that takes a float or double, or a vector of them, to the target type."""
    op = "bitcast" if source == target else "fpext" if "float" in source else "fptrunc"
    return f"{op} {source} {value} to {target}"
