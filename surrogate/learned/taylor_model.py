"""The step for tight tolerances and for stiff systems: a polynomial in time, plus a trained remainder.

    x(s h) = sum_j c_j s^j  +  sum_(k, j) gate_kj s^k d_j

Every direction d_j is made of values and derivatives of f, and every gate is a scalar. So equilibria
stay fixed, linear invariants hold, and a tiny state keeps its relative accuracy, whatever the gates.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from ..solver.tableaux import rodas4_step
from ..support.errors import InputError
from ..symbolic.calculus import taylor_coefficients
from ..symbolic.graph import ONE, ZERO, Node, Scalar, substitute
from .dynamics import Dynamics
from .gate_network import Network
from .scheme import MAX_ORDER, PolynomialScheme, Vector

Term = tuple[Annotated[int, Field(ge=1, le=MAX_ORDER + 4)], Annotated[int, Field(ge=0)]]


class TaylorModel(PolynomialScheme):
    """`terms` lists the power k and the direction j of each gate. Their values are `gates`, or else the `network`'s.

    On a Taylor base the directions are the polynomial's defect at the fraction `probe` of the step, if there is
    one, then c_m, c_(m-1), ... On a Rosenbrock base they are its error vector and its two dense-output vectors.
    """

    method: Literal["default"] = "default"
    base: Literal["taylor", "rosenbrock"] = "taylor"
    probe: float | None = Field(default=None, ge=0.1, le=1)
    terms: list[Term] = Field(max_length=64)
    gates: list[float] = Field(default=[], max_length=64)
    network: Network | None = None

    @property
    def unit(self) -> float:
        """The fraction of the step at which the polynomial's variable is 1. There it takes only additions."""
        return self.probe or 1.0

    def parts(self, dynamics: Dynamics, h: Node) -> tuple[list[Vector], list[Vector]]:
        """The coefficients of the base polynomial, from the power 0 up, and the directions."""
        coefficients, directions = self._taylor(dynamics, h) if self.base == "taylor" else _rosenbrock(dynamics, h)
        clock = [ZERO] * (len(dynamics.x) - dynamics.size)
        return coefficients, [direction[: dynamics.size] + clock for direction in directions]

    def _taylor(self, dynamics: Dynamics, h: Node) -> tuple[list[Vector], list[Vector]]:
        coefficients = taylor_coefficients(dynamics.x, dynamics.rates, self.order, h * self.unit)
        if not self.probe:
            return coefficients, coefficients[:0:-1]
        # The sums of the last one, two, ... coefficients end in the value, and the others add up to the slope.
        tails = [list(accumulate(reversed(series))) for series in zip(*coefficients, strict=True)]
        rates = dynamics.at([sums[-1] for sums in tails])
        defect = [h * self.unit * rate - sum(sums[:-1], ZERO) for rate, sums in zip(rates, tails, strict=True)]
        return coefficients, [defect, *coefficients[:0:-1]]

    def expand(self, dynamics: Dynamics, h: Node) -> Vector:
        coefficients, directions = self.parts(dynamics, h)
        gates: Sequence[Scalar] = self.network.gates(dynamics, h) if self.network else self.gates
        for (power, j), gate in zip(self.terms, gates, strict=False):
            coefficients += [[ZERO] * len(dynamics.x)] * (power + 1 - len(coefficients))
            coefficients[power] = [c + gate * d for c, d in zip(coefficients[power], directions[j], strict=True)]
        higher = [node for vector in coefficients[1:] for node in vector]
        return [*dynamics.x, *substitute(higher, {x: x + c for x, c in zip(dynamics.x, self.centres, strict=False)})]

    def without_network(self) -> Self:
        return super().without_network().model_copy(update={"gates": [], "network": None})

    def require_match(self, dynamics: Dynamics, horizon: float) -> None:
        super().require_match(dynamics, horizon)
        directions = bool(self.probe) + self.order if self.base == "taylor" else 3
        if self.order < 1 or any(j >= directions for _, j in self.terms) or len(self.gates) not in (0, len(self.terms)):
            raise InputError("the remainder does not fit the order.")
        if self.network:
            self.network.require_match(dynamics, ONE, len(self.terms))

    def sizes(self) -> dict[str, Any]:
        return {"base": self.base, "hidden_units": len(self.network.hidden) if self.network else 0, **super().sizes()}


def _rosenbrock(dynamics: Dynamics, h: Node) -> tuple[list[Vector], list[Vector]]:
    new, error, (bow, twist) = rodas4_step(dynamics.x, dynamics.rates, h)
    linear = [end - start + b for end, start, b in zip(new, dynamics.x, bow, strict=True)]
    square = [w - b for w, b in zip(twist, bow, strict=True)]
    return [list(dynamics.x), linear, square, [-w for w in twist]], [error, bow, twist]
