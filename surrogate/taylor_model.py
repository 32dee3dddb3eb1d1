"""The default method's step: a polynomial in time, plus a remainder whose size a network gives.

    x(s h) = sum_j c_j s^j  +  sum_(k, j) gate_kj(x, p) s^k d_j

Every direction d_j is made of values and derivatives of f, and every gate is a scalar. So equilibria
stay fixed, linear invariants hold, and a tiny state keeps its relative accuracy, whatever the weights.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from .errors import InputError
from .integrators import rodas4_step
from .network import Network
from .scheme import MAX_ORDER, Scheme
from .symbolic.calculus import taylor_coefficients
from .symbolic.graph import ONE, ZERO, Node, Scalar, substitute
from .system import System

Vector = list[Node]
Term = tuple[Annotated[int, Field(ge=1, le=MAX_ORDER + 4)], Annotated[int, Field(ge=0)]]


def polynomial(coefficients: Sequence[Node], s: Scalar) -> Node:
    value = ZERO
    for coefficient in reversed(coefficients):
        value = value * s + coefficient
    return value


class TaylorModel(Scheme):
    """`terms` lists the power k and the direction j of each gate.

    On a Taylor base the directions are the polynomial's defects at the fractions `probes` of the step,
    then c_m, c_(m-1), ... On a Rosenbrock base they are its error vector and its two dense-output vectors.
    """

    method: Literal["default"] = "default"
    base: Literal["taylor", "rosenbrock"] = "taylor"
    probes: list[Annotated[float, Field(gt=0, le=1)]] = Field([], max_length=4)
    terms: list[Term] = Field(max_length=64)
    network: Network | None = None

    def parts(self, system: System, h: Node) -> tuple[list[Vector], list[Vector]]:
        """The coefficients of the base polynomial, from the power 0 up, and the directions."""
        coefficients, directions = self._taylor(system, h) if self.base == "taylor" else _rosenbrock(system, h)
        clock = [ZERO] * system.uses_time
        return coefficients, [direction[: len(system.states)] + clock for direction in directions]

    def _taylor(self, system: System, h: Node) -> tuple[list[Vector], list[Vector]]:
        coefficients = taylor_coefficients(system.x, system.rates, self.order, h)
        series = list(zip(*coefficients, strict=True))
        defects = []
        for s in self.probes:
            rates = substitute(system.rates, {x: polynomial(c, s) for x, c in zip(system.x, series, strict=True)})
            slopes = [sum((k * s ** (k - 1) * c[k] for k in range(2, len(c))), c[1]) for c in series]
            defects.append([h * rate - slope for rate, slope in zip(rates, slopes, strict=True)])
        return coefficients, defects + coefficients[:0:-1]

    def expand(self, system: System, h: Node) -> list[Node]:
        coefficients, directions = self.parts(system, h)
        if self.network:
            for (power, j), gate in zip(self.terms, self.network.gates(system, h), strict=True):
                coefficients += [[ZERO] * len(system.x)] * (power + 1 - len(coefficients))
                coefficients[power] = [c + gate * d for c, d in zip(coefficients[power], directions[j], strict=True)]
        higher = [node for vector in coefficients[1:] for node in vector]
        return [*system.x, *substitute(higher, {x: x + c for x, c in zip(system.x, self.centres, strict=False)})]

    def evaluate(self, system: System, expansion: Sequence[Node], s: Node) -> list[Node]:
        return [polynomial(expansion[i :: len(system.x)], s) for i in range(len(system.x))]

    def without_network(self) -> Self:
        return self.model_copy(update={"network": None})

    def require_match(self, system: System) -> None:
        directions = len(self.probes) + self.order if self.base == "taylor" else 3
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
