"""The default method's step: a polynomial in time, plus a remainder whose size a network gives.

    x(s h) = sum_j c_j s^j  +  sum_(k, j) gate_kj(x, p) s^k d_j

Every direction d_j is made of values and derivatives of f, and every gate is a scalar. So equilibria
stay fixed, linear invariants hold, and a tiny state keeps its relative accuracy, whatever the weights.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Literal, Self

from pydantic import Field

from ..model.system import System
from ..solver.tableaux import rodas4_step
from ..support.errors import InputError
from ..symbolic.calculus import taylor_coefficients
from ..symbolic.graph import ONE, ZERO, Node, Scalar, substitute
from .gate_network import Network
from .scheme import MAX_ORDER, Scheme

Vector = list[Node]
Term = tuple[Annotated[int, Field(ge=1, le=MAX_ORDER + 4)], Annotated[int, Field(ge=0)]]


def polynomial(coefficients: Sequence[Node], s: Scalar) -> Node:
    value = ZERO
    for coefficient in reversed(coefficients):
        value = value * s + coefficient
    return value


class TaylorModel(Scheme):
    """`terms` lists the power k and the direction j of each gate.

    On a Taylor base the directions are the polynomial's defect at the fraction `probe` of the step, if there is
    one, then c_m, c_(m-1), ... On a Rosenbrock base they are its error vector and its two dense-output vectors.
    """

    method: Literal["default"] = "default"
    base: Literal["taylor", "rosenbrock"] = "taylor"
    probe: float | None = Field(default=None, ge=0.1, le=1)
    terms: list[Term] = Field(max_length=64)
    network: Network | None = None

    @property
    def unit(self) -> float:
        """The fraction of the step at which the polynomial's variable is 1. There it takes only additions."""
        return self.probe or 1.0

    def parts(self, system: System, h: Node) -> tuple[list[Vector], list[Vector]]:
        """The coefficients of the base polynomial, from the power 0 up, and the directions."""
        coefficients, directions = self._taylor(system, h) if self.base == "taylor" else _rosenbrock(system, h)
        clock = [ZERO] * system.uses_time
        return coefficients, [direction[: len(system.states)] + clock for direction in directions]

    def _taylor(self, system: System, h: Node) -> tuple[list[Vector], list[Vector]]:
        coefficients = taylor_coefficients(system.x, system.rates, self.order, h * self.unit)
        if not self.probe:
            return coefficients, coefficients[:0:-1]
        # The sums of the last one, two, ... coefficients end in the value, and the others add up to the slope.
        tails = [list(accumulate(reversed(series))) for series in zip(*coefficients, strict=True)]
        rates = substitute(system.rates, {x: sums[-1] for x, sums in zip(system.x, tails, strict=True)})
        defect = [h * self.unit * rate - sum(sums[:-1], ZERO) for rate, sums in zip(rates, tails, strict=True)]
        return coefficients, [defect, *coefficients[:0:-1]]

    def expand(self, system: System, h: Node) -> list[Node]:
        coefficients, directions = self.parts(system, h)
        if self.network:
            for (power, j), gate in zip(self.terms, self.network.gates(system, h), strict=True):
                coefficients += [[ZERO] * len(system.x)] * (power + 1 - len(coefficients))
                coefficients[power] = [c + gate * d for c, d in zip(coefficients[power], directions[j], strict=True)]
        higher = [node for vector in coefficients[1:] for node in vector]
        return [*system.x, *substitute(higher, {x: x + c for x, c in zip(system.x, self.centres, strict=False)})]

    def evaluate(self, system: System, expansion: Sequence[Node], s: Node) -> list[Node]:
        return [polynomial(expansion[i :: len(system.x)], s / self.unit) for i in range(len(system.x))]

    def without_network(self) -> Self:
        return self.model_copy(update={"network": None})

    def require_match(self, system: System) -> None:
        directions = bool(self.probe) + self.order if self.base == "taylor" else 3
        if self.order < 1 or any(j >= directions for _, j in self.terms):
            raise InputError("the remainder does not fit the order.")
        if self.network:
            self.network.require_match(system, ONE, len(self.terms))

    @property
    def hidden_units(self) -> int:
        return len(self.network.hidden) if self.network else 0


def _rosenbrock(system: System, h: Node) -> tuple[list[Vector], list[Vector]]:
    new, error, (bow, twist) = rodas4_step(system.x, system.rates, h)
    linear = [end - start + b for end, start, b in zip(new, system.x, bow, strict=True)]
    square = [w - b for w, b in zip(twist, bow, strict=True)]
    return [list(system.x), linear, square, [-w for w in twist]], [error, bow, twist]
