"""SymPy expressions in and out. Those coming in become formula text, to be parsed like any other."""

from collections.abc import Sequence
from typing import Any

import sympy
from sympy.printing.str import StrPrinter

from .graph import Function, Node, free_variables
from .operations import ARITHMETIC, ELEMENTARY, Operations

_SYMPY: Operations = {
    **ARITHMETIC,
    **{name: getattr(sympy, name) for name in (*ELEMENTARY, "erf") if name != "pow"},
    "pow": sympy.Pow,
    "rsqrt": lambda x: 1 / sympy.sqrt(x),
    "inv0": lambda x: 1 / x,
    "less": lambda a, b, then, otherwise: sympy.Piecewise((then, a < b), (otherwise, True)),
}


class _FormulaPrinter(StrPrinter):
    def _print_Exp1(self, expr: Any) -> str:
        return "exp(1)"  # "E" may be a state

    def _print_Pi(self, expr: Any) -> str:
        return repr(float(expr))

    _print_Float = _print_Pi

    def _print_ImaginaryUnit(self, expr: Any) -> str:
        return "sqrt(-1)"  # refused by the parser, where "I" might pass for a state

    def _print_AppliedUndef(self, expr: Any) -> str:
        return str(expr.func)  # x(t) is the state x


def to_formula(expression: Any) -> str:
    return _FormulaPrinter().doprint(expression)


def to_sympy(nodes: Sequence[Node]) -> list[Any]:
    inputs = free_variables(nodes)
    symbols = [sympy.Symbol(node.label.lstrip("@")) for node in inputs]
    return [sympy.Float(e) if isinstance(e, float) else e for e in Function(inputs, nodes)(symbols, _SYMPY)]
