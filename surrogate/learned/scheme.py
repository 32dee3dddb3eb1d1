"""What every method of training produces: a mesh of steps, and the formula of one step."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Self

import pydantic
from pydantic import Field

from ..model.schema import MAX_STATES
from ..model.system import System
from ..support.errors import InputError
from ..symbolic.graph import Node

MAX_ORDER = 12
MAX_STEPS = 10_000


class Record(pydantic.BaseModel):
    """A part of a saved surrogate."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Scheme(Record, abc.ABC):
    """Steps start at `first_step`, if there is one, and grow by the factor `growth` until they reach `step`.

    With `centres`, `expand` and `evaluate` work on the states less these. A state near 300 then gathers
    no float32 rounding from step to step.
    """

    method: str
    order: int = Field(ge=0, le=MAX_ORDER)
    step: float = Field(gt=0)
    first_step: float | None = Field(default=None, gt=0)
    growth: float = Field(default=1.0, ge=1)
    centres: list[float] = Field(default=[], max_length=MAX_STATES + 1)

    @abc.abstractmethod
    def expand(self, system: System, h: Node) -> list[Node]:
        """All that a step of length `h` computes once from `system.x` and `system.p`, whatever the time."""

    @abc.abstractmethod
    def evaluate(self, system: System, expansion: Sequence[Node], s: Node) -> list[Node]:
        """`system.x` at the fraction `s` of the step, from `expansion` and `system.p` alone."""

    @abc.abstractmethod
    def without_network(self) -> Self:
        """The same steps and order, with no learned part."""

    @abc.abstractmethod
    def require_match(self, system: System) -> None:
        """Raises `InputError` unless the shapes of the weights suit the system."""

    @property
    @abc.abstractmethod
    def hidden_units(self) -> int: ...

    def mesh(self, horizon: float) -> list[float]:
        """The lengths of the steps that cover the horizon."""
        steps, covered, h = list[float](), 0.0, self.first_step or self.step
        while covered < horizon:
            if len(steps) == MAX_STEPS:
                raise InputError(f"A surrogate may take {MAX_STEPS:,} steps; shorten the horizon.")
            steps.append(h)
            covered, h = covered + h, min(h * self.growth, self.step)
        return steps
