"""SymPy expressions in and out. Those coming in become formula text, to be parsed like any other."""

from collections.abc import Sequence
from typing import Any

import sympy
from sympy.core.function import AppliedUndef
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
        # x(t) is the state x. The parser refuses x(t - 1), with advice.
        return str(expr.func) if all(arg.is_Symbol for arg in expr.args) else self._print_Function(expr)

    def _print_Derivative(self, expr: Any) -> str:
        if not isinstance(expr.expr, AppliedUndef):
            return super()._print_Derivative(expr)
        return self._print(expr.expr) + "'" * expr.derivative_count

    def _print_Piecewise(self, expr: Any) -> str:
        # Without a last case for everything else, the parser refuses the undefined rest.
        text = "sqrt(-1)"
        for value, condition in reversed(expr.args):
            branch = self._print(value)
            text = branch if condition is sympy.true else f"where({self._print(condition)}, {branch}, {text})"
        return text

    def _print_Relational(self, expr: Any) -> str:
        return f"({self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)})"

    def _print_And(self, expr: Any) -> str:
        return f"({' and '.join(map(self._print, expr.args))})"

    def _print_Or(self, expr: Any) -> str:
        return f"({' or '.join(map(self._print, expr.args))})"

    def _print_Not(self, expr: Any) -> str:
        return f"(not {self._print(expr.args[0])})"

    def _print_Heaviside(self, expr: Any) -> str:
        return self._print(expr.rewrite(sympy.Piecewise))

    def _print_ceiling(self, expr: Any) -> str:
        return f"ceil({self._print(expr.args[0])})"


def to_formula(expression: Any) -> str:
    return _FormulaPrinter().doprint(expression)


def to_sympy(nodes: Sequence[Node]) -> list[Any]:
    inputs = free_variables(nodes)
    symbols = [sympy.Symbol(node.label.lstrip("@")) for node in inputs]
    return [sympy.Float(e) if isinstance(e, float) else e for e in Function(inputs, nodes)(symbols, _SYMPY)]
