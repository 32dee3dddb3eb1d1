"""What every method of training produces: a mesh of steps, and the formula of one step."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field

from ..model.schema import MAX_STATES
from ..support.document import Record
from ..support.errors import InputError
from ..symbolic.graph import ONE, ZERO, Node
from .dynamics import Dynamics
from .paper_network import horner
from .stage_network import StageNetwork

MAX_ORDER = 12
MAX_STEPS = 10_000
Vector = list[Node]


class Scheme(Record, abc.ABC):
    """Steps start at `first_step`, if there is one, and grow by the factor `growth` until they reach `step`.

    With `stretches`, steps land on the switches in time, which cut a call into at most that many parts. The steps
    start anew in each. With `centres`, a step works on the states less these: a state near 300 then gathers no
    float32 rounding from step to step.
    """

    method: str
    order: int = Field(ge=0, le=MAX_ORDER)
    step: float = Field(gt=0)
    first_step: float | None = Field(default=None, gt=0)
    growth: float = Field(default=1.0, ge=1)
    stretches: int = Field(default=0, ge=0, le=MAX_STEPS)
    centres: list[float] = Field(default=[], max_length=MAX_STATES + 1)

    @abc.abstractmethod
    def expand(self, dynamics: Dynamics, h: Node) -> Vector:
        """All that a step of length `h` computes once from `dynamics.x` and `dynamics.p`, whatever the time."""

    @abc.abstractmethod
    def evaluate(self, dynamics: Dynamics, expansion: Sequence[Node], s: Node) -> Vector:
        """`dynamics.x` at the fraction `s` of the step, from `expansion` alone."""

    def whole_step(self, dynamics: Dynamics, h: Node) -> Vector:
        """`dynamics.x` at the end of the step, with no work for the times within it."""
        return self.evaluate(dynamics, self.expand(dynamics, h), ONE)

    @abc.abstractmethod
    def without_network(self) -> Self:
        """The same steps, with nothing learned."""

    @abc.abstractmethod
    def require_match(self, dynamics: Dynamics, horizon: float) -> None:
        """Raises `InputError` unless the shapes of the weights suit the equations."""

    @abc.abstractmethod
    def sizes(self) -> dict[str, Any]:
        """What a summary says of a step."""

    def mesh(self, horizon: float) -> list[float]:
        """The lengths of the steps that cover the horizon where nothing switches."""
        steps, covered, h = list[float](), 0.0, self.first_step or self.step
        while covered < horizon * (1 - 1e-11):
            if len(steps) == MAX_STEPS:
                raise InputError(f"A surrogate may take {MAX_STEPS:,} steps; shorten the horizon.")
            steps.append(h)
            covered, h = covered + h, min(h * self.growth, self.step)
        return steps


class PolynomialScheme(Scheme):
    """A step is a polynomial in `s / unit`. Its expansion is the coefficients of every variable, power by power.

    An `end_network` goes from the start to the horizon at once. It need not be right in between, and so is cheaper
    than the steps. The last step is bent to meet it.
    """

    end_network: StageNetwork | None = None

    @property
    def unit(self) -> float:
        return 1.0

    def evaluate(self, dynamics: Dynamics, expansion: Sequence[Node], s: Node) -> Vector:
        count = len(dynamics.x)
        return [horner(expansion[i::count], s / self.unit) for i in range(count)]

    def bent(self, expansion: Sequence[Node], shifts: Sequence[Node], reach: float) -> Vector:
        """The step, moved by `shifts` at the fraction `reach`. The slopes there and at its start stay."""
        count, scale = len(shifts), self.unit / reach
        moved = [*expansion, *[ZERO] * (4 * count - len(expansion))]
        for power, weight in (2, 3 * scale**2), (3, -2 * scale**3):
            for i, shift in enumerate(shifts):
                moved[power * count + i] += weight * shift
        return moved

    def without_network(self) -> Self:
        return self.model_copy(update={"end_network": self.end_network and self.end_network.without_training()})

    def require_match(self, dynamics: Dynamics, horizon: float) -> None:
        if self.end_network:
            self.end_network.require_match(len(dynamics.x))
            if self.stretches:
                raise InputError("an end network cannot cross switches.")

    def sizes(self) -> dict[str, Any]:
        return {"end_stages": len(self.end_network.weights) if self.end_network else 0}
