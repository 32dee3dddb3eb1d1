"""Elementary functions on vectors, accurate to a few units in the last place.

The common ones are polynomials after a reduction of the argument. Lanes that a reduction cannot
serve, and all other functions, go to the C library one at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from .builder import Builder, Value, conversion

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")
_FORMATS: dict[int, np.finfo] = {32: np.finfo(np.float32), 64: np.finfo(np.float64)}

# The k-th Taylor coefficient of a series in z, and the interval of z.
_SERIES: dict[str, tuple[Callable[[int], Fraction], str, str]] = {
    "sin": (lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + 3)), "0", "2.5"),  # (sin r - r)/r^3, z = r^2
    "exp": (lambda k: Fraction(1, math.factorial(k + 2)), "-0.35", "0.35"),  # (exp z - 1 - z)/z^2
    "log": (lambda k: Fraction(2, 2 * k + 3), "0", "0.03"),  # (2 atanh s - 2 s)/s^3, z = s^2
}
_TERMS = {("sin", 32): 4, ("sin", 64): 8, ("exp", 32): 5, ("exp", 64): 10, ("log", 32): 3, ("log", 64): 7}


@functools.cache
def _coefficients(series: str, bits: int) -> list[float]:
    """Chebyshev economisation in exact arithmetic, which is close to the best polynomial."""
    term, low, high = _SERIES[series][0], *map(Fraction, _SERIES[series][1:])
    kept = _TERMS[series, bits]
    taylor = [term(k) for k in range(kept + 4)]
    slope, shift = 2 / (high - low), (low + high) / (low - high)
    chebyshev = [[Fraction(1)], [shift, slope]]
    while len(chebyshev) < len(taylor):
        before, last = chebyshev[-2:]
        zero = Fraction()
        rows = zip([*last, zero], [zero, *last], [*before, zero, zero], strict=True)
        chebyshev.append([2 * (shift * a + slope * b) - c for a, b, c in rows])
    for polynomial in chebyshev[: kept - 1 : -1]:
        weight = taylor[-1] / polynomial[-1]
        taylor = [a - weight * b for a, b in zip(taylor, polynomial, strict=True)][:-1]
    return [float(c) for c in taylor]


def _minus_multiple(b: Builder, x: Value, k: str, constant: Fraction, parts: int) -> str:
    """x - k * constant, with the constant held to `parts` times the working precision."""
    for _ in range(parts):
        part = float(_FORMATS[b.bits].dtype.type(constant))
        x, constant = b.fma(k, -part, x), constant - Fraction(part)
    return str(x)


def _rounder(b: Builder) -> float:
    """Adding this rounds to an integer, and leaves that integer in the low bits."""
    return 1.5 * 2.0 ** _FORMATS[b.bits].nmant


def library(b: Builder, name: str, *args: Value) -> str:
    """The C library's function of doubles, on each lane."""
    vector = f"<{b.lanes} x {b.scalar}>"
    count = range(len(args))
    unpack = "\n".join(
        f"%v{i} = bitcast {b.real} %a{i} to {vector}\n%s{i} = extractelement {vector} %v{i}, i64 %lane\n"
        f"%d{i} = {conversion(f'%s{i}', b.scalar, 'double')}"
        for i in count
    )
    b.definitions[f"declare double @{name}({', '.join('double' for _ in count)}) nobuiltin"] = None
    b.definitions[
        f"""
define internal {b.real} @each.{name}.{b.lanes}({", ".join(f"{b.real} %a{i}" for i in count)}) nounwind {{
entry:
  br label %loop
loop:
  %lane = phi i64 [0, %entry], [%next, %loop]
  %old = phi {vector} [zeroinitializer, %entry], [%new, %loop]
  {unpack}
  %wide = call double @{name}({", ".join(f"double %d{i}" for i in count)})
  %value = {conversion("%wide", "double", b.scalar)}
  %new = insertelement {vector} %old, {b.scalar} %value, i64 %lane
  %next = add i64 %lane, 1
  %more = icmp ult i64 %next, {b.lanes}
  br i1 %more, label %loop, label %done
done:
  %result = bitcast {vector} %new to {b.real}
  ret {b.real} %result
}}"""
    ] = None
    return b.call(f"each.{name}.{b.lanes}", *args)


def _patched(b: Builder, value: str, unserved: str, name: str, *args: Value) -> str:
    """Only the unserved lanes change, so that a row never depends on its neighbours."""
    before, rare, after = b.block, b.name(), b.name()
    b.do(f'br i1 {b.any(unserved)}, label {rare}, label {after}, !prof !{{!"branch_weights", i32 1, i32 100000}}')
    b.begin(rare)
    mixed = b.select(unserved, library(b, name, *args), value)
    b.fall_into(after)
    return b.emit(f"phi {b.real} [{value}, {before}], [{mixed}, {rare}]")


def _wave(name: str, b: Builder, x: Value) -> str:
    """sin(k pi + r) and cos((k - 1/2) pi + r) are both (-1)^k sin r."""
    if name == "sin":
        rounded = b.fma(x, 1 / math.pi, _rounder(b))
        turns = b.sub(rounded, _rounder(b))
    else:
        rounded = b.add(b.fma(x, 1 / math.pi, 0.5), _rounder(b))
        turns = b.sub(b.sub(rounded, _rounder(b)), 0.5)
    r = _minus_multiple(b, x, turns, _PI, 3)
    square = b.mul(r, r)
    sine = b.fma(b.mul(r, square), b.polynomial(square, _coefficients("sin", b.bits)), r)
    value = b.from_bits(b.integer("xor", b.to_bits(sine), b.integer("shl", b.to_bits(rounded), b.bits - 1)))
    return _patched(b, value, b.compare("ogt", b.intrinsic("fabs", x), 3e4 if b.bits == 32 else 1e12), name, x)


def _expm1_reduced(b: Builder, r: str) -> str:
    return b.fma(b.mul(r, r), b.polynomial(r, _coefficients("exp", b.bits)), r)


def _exp_parts(b: Builder, x: str) -> tuple[str, str]:
    """exp x = 2^k (1 + rest). Gives k in the low bits of an integer, and the rest."""
    rounded = b.fma(x, 1 / math.log(2), _rounder(b))
    return b.to_bits(rounded), _expm1_reduced(b, _minus_multiple(b, x, b.sub(rounded, _rounder(b)), _LN2, 2))


def _power_of_two(b: Builder, k: str) -> str:
    form = _FORMATS[b.bits]
    return b.from_bits(b.integer("shl", b.integer("add", k, form.maxexp - 1), form.nmant))


def _at_most(b: Builder, x: Value, limit: float) -> str:
    return b.select(b.compare("olt", limit, x), limit, x)


def _exp(b: Builder, x: Value) -> str:
    limit = 120.0 if b.bits == 32 else 800.0
    k, rest = _exp_parts(b, _at_most(b, b.select(b.compare("olt", x, -limit), -limit, x), limit))
    # Two factors, so that the result may underflow gradually or overflow.
    half = b.integer("lshr", k, 1)
    first = _power_of_two(b, half)
    return b.mul(b.fma(rest, first, first), _power_of_two(b, b.integer("sub", k, half)))


def _tanh(b: Builder, x: Value) -> str:
    k, rest = _exp_parts(b, b.mul(_at_most(b, b.intrinsic("fabs", x), 20.0), 2.0))
    scale = _power_of_two(b, k)
    expm1 = b.fma(rest, scale, b.sub(scale, 1.0))
    return b.intrinsic("copysign", b.div(expm1, b.add(expm1, 2.0)), x)


def _log_parts(b: Builder, x: Value) -> tuple[str, str, str]:
    """log x = k log 2 + rest. Gives k, the rest, and the lanes where x is not positive and normal."""
    form = _FORMATS[b.bits]
    one, root, base = (int(np.array(v, form.dtype).view(f"i{b.bits // 8}")) for v in (1, 0.5**0.5, 2.0**form.nmant))
    shifted = b.integer("add", b.to_bits(b.text(x)), one - root)
    biased = b.from_bits(b.integer("or", b.integer("lshr", shifted, form.nmant), base))
    k = b.sub(biased, 2.0**form.nmant + form.maxexp - 1)
    f = b.sub(b.from_bits(b.integer("add", b.integer("and", shifted, 2**form.nmant - 1), root)), 1.0)
    s = b.div(f, b.add(f, 2.0))
    square = b.mul(s, s)
    # log(1 + f) = 2 atanh s, and 2 s = f - s f.
    rest = b.fma(s, b.fma(square, b.polynomial(square, _coefficients("log", b.bits)), b.neg(f)), f)
    return k, rest, b.either(b.compare("ult", x, float(form.tiny)), b.compare("ogt", x, float(form.max)))


def _log(b: Builder, x: Value) -> str:
    k, rest, unserved = _log_parts(b, x)
    return _patched(b, b.fma(k, math.log(2), rest), unserved, "log", x)


def _pow(b: Builder, x: Value, p: Value) -> str:
    """The binary exponent of x stays apart from the rest, so that the error does not grow with log x."""
    k, rest, unserved = _log_parts(b, x)
    exponent = b.mul(p, b.fma(rest, 1 / math.log(2), k))
    rounded = b.add(exponent, _rounder(b))
    r = b.fma(b.fma(p, k, b.sub(_rounder(b), rounded)), math.log(2), b.mul(p, rest))
    scale = _power_of_two(b, b.to_bits(rounded))
    extreme = b.compare("ugt", b.intrinsic("fabs", exponent), _FORMATS[b.bits].maxexp - 4.0)
    unserved = b.either(b.either(unserved, extreme), b.compare("ugt", b.intrinsic("fabs", p), 8.0))
    return _patched(b, b.fma(_expm1_reduced(b, r), scale, scale), unserved, "pow", x, p)


_VECTORISED: dict[str, Callable[..., str]] = {
    "sin": functools.partial(_wave, "sin"),
    "cos": functools.partial(_wave, "cos"),
    "tan": lambda b, x: b.div(_wave("sin", b, x), _wave("cos", b, x)),
    "exp": _exp,
    "tanh": _tanh,
    "log": _log,
    "pow": _pow,
    "sqrt": lambda b, x: b.intrinsic("sqrt", x),
    "floor": lambda b, x: b.intrinsic("floor", x),
    "rsqrt": lambda b, x: b.div(1.0, b.intrinsic("sqrt", x)),
    "inv0": lambda b, x: b.select(b.compare("oeq", x, 0.0), 0.0, b.div(1.0, x)),
}


def operation(b: Builder, op: str, args: Sequence[Value]) -> Value:
    """Any operation of the scalar graph."""
    if op in ("add", "sub", "mul"):
        return b.arithmetic(op, args[0], args[1], "contract")
    if op == "div":
        return b.div(*args)
    if op == "neg":
        return b.neg(*args)
    if op == "less":
        return b.select(b.compare("olt", *args[:2]), *args[2:])
    if op in ("stop", "switch"):
        return args[-1]
    return _VECTORISED[op](b, *args) if op in _VECTORISED else library(b, op, *args)
