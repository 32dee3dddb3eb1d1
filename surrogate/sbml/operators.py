"""MathML's operators, spelled as formulas of a model file. Each result can stand as an operand."""

import itertools
import math
from collections.abc import Callable, Sequence

from .document import unsupported

_OF_ONE = {
    **{name: f"{name}({{0}})" for name in ("abs", "exp", "ln", "floor", "sign", "sqrt")},
    **{name: f"{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ceiling": "ceil({0})",
    "not": "(not {0})",
}
for _name, _reciprocal in {
    "sec": "cos",
    "csc": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}.items():
    _OF_ONE[_name] = f"(1/{_reciprocal}({{0}}))"
    _OF_ONE[f"arc{_name}"] = f"a{_reciprocal}(1/{{0}})"
_QUOTIENT = "where({0}/{1} < 0, ceil({0}/{1}), floor({0}/{1}))"
_OF_TWO = {
    "minus": "({0} - {1})",
    "divide": "({0}/{1})",
    "power": "({0}^{1})",
    "root": "({1}^(1/{0}))",
    "log": "(ln({1})/ln({0}))",
    "quotient": _QUOTIENT,
    "rem": f"({{0}} - {{1}}*{_QUOTIENT})",
    "implies": "(not {0} or {1})",
}
_COMPARISONS = {"lt": " < ", "leq": " <= ", "gt": " > ", "geq": " >= ", "eq": " == ", "neq": " != "}
# Each with what joins its operands, and its value when it has none.
_OF_ANY = {"plus": (" + ", "0"), "times": ("*", "1"), "and": (" and ", "1"), "or": (" or ", "0")}
_LARGEST_FACTORIAL = 170


def number(value: float) -> str:
    if not math.isfinite(value):
        raise unsupported(f"The number {value}", "give a finite one")
    text = repr(float(value)).removesuffix(".0")
    return f"({text})" if text.startswith("-") else text


def spell(operator: str, operands: Sequence[str], named: Callable[[str], str]) -> str:
    """`named(formula)` gives a long formula a name, so that no formula outgrows the parser's limits."""
    count = len(operands)
    if operator in _OF_ANY:
        sign, neutral = _OF_ANY[operator]
        while len(operands) > 50:
            operands = [named(sign.join(operands[i : i + 50])) for i in range(0, len(operands), 50)]
        return f"({sign.join(operands)})" if len(operands) > 1 else operands[0] if operands else neutral
    if operator in _COMPARISONS and count:
        return f"({_COMPARISONS[operator].join(operands)})" if count > 1 else "1"
    if operator in ("min", "max") and count:
        return f"{operator}({', '.join(operands)})" if count > 1 else operands[0]
    if operator == "xor":
        result = "0"
        for operand in operands:
            result = named(f"where({result}, not {operand}, where({operand}, 1, 0))")
        return result
    if operator == "piecewise" and count:
        return _piecewise(operands, named)
    if operator == "factorial":
        if count == 1 and operands[0].isdigit() and int(operands[0]) <= _LARGEST_FACTORIAL:
            return number(math.factorial(int(operands[0])))
        raise unsupported("The factorial of a formula")
    if operator == "minus" and count == 1:
        return f"(-{operands[0]})"
    if template := {1: _OF_ONE, 2: _OF_TWO}.get(count, {}).get(operator):
        return template.format(*operands)
    raise unsupported(f"The function {operator} of {count} argument(s)")


def _piecewise(operands: Sequence[str], named: Callable[[str], str]) -> str:
    """Values and their conditions in turn, and perhaps a value for all other cases."""
    values, conditions = operands[::2], operands[1::2]
    # With no such value the result is undefined there: the root of -1.
    result = operands[-1] if len(operands) % 2 else f"sqrt(where({spell('or', conditions, named)}, 1, -1))"
    for depth, value, condition in zip(itertools.count(1), values[: len(conditions)][::-1], conditions[::-1]):
        result = f"where({condition}, {value}, {result})"
        result = named(result) if depth % 5 == 0 else result
    return result
