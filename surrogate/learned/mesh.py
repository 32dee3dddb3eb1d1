"""Where the steps of a scheme begin and end, as variables that a `Program`'s loop carries."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..model.arguments import ELAPSED
from ..model.schedule import Schedule
from ..model.scope import CLOCK
from ..symbolic.graph import ONE, ZERO, Node, constant, if_less, minimum, variables
from .scheme import Scheme

_COUNT, _BEGIN, _NOMINAL, _STRETCH = variables("mesh", 4)


class Carried(NamedTuple):
    """A variable of the loop, its first value, and its value after a pass."""

    variable: Node
    start: Node
    update: Node


class Mesh(abc.ABC):
    """`begin`, `length` and `end` are those of the current step, in time since the start of the call.

    `lengths` are the steps of a call in which nothing switches, and no call has more than `most_steps`.
    """

    loop: list[Carried]
    begin: Node
    length: Node
    end: Node

    def __init__(self, lengths: Sequence[float], horizon: float) -> None:
        self.lengths, self.horizon, self.most_steps = np.array(lengths), horizon, len(lengths)
        self.last_begin = float(self.lengths[:-1].sum())
        self.modes: dict[Node, Node] = {}

    def is_passed(self, end: Node) -> Node:
        """1 if the call's time lies beyond a step with this end, and else 0. The last step has no end."""
        # The middle of the last step is safe from rounding.
        return if_less(end, minimum(ELAPSED, self.last_begin + self.lengths[-1] / 2), 1, 0)

    def if_last(self, then: Node) -> Node:
        """`then` in the last step, and 0 in the others."""
        if len(self.lengths) == 1:
            return then
        return if_less(self.last_begin - self.lengths[-2] / 2, self.begin, then, 0)

    def opening(self, x: Sequence[Node]) -> list[Node]:
        """The variables after the events at the very start."""
        return list(x)

    def landing(self, x: Sequence[Node]) -> list[Node]:
        """The variables after the events at the end of the current step."""
        return list(x)


class EvenMesh(Mesh):
    """Counts the steps, so that no rounding gathers in their times."""

    def __init__(self, lengths: Sequence[float], horizon: float) -> None:
        super().__init__(lengths, horizon)
        count = _COUNT if len(lengths) > 1 else ZERO
        self.loop = [Carried(count, ZERO, count + 1)] if len(lengths) > 1 else []
        self.length = constant(lengths[0])
        self.begin, self.end = count * self.length, (count + 1) * self.length


class GradedMesh(Mesh):
    def __init__(self, scheme: Scheme, lengths: Sequence[float], horizon: float) -> None:
        super().__init__(lengths, horizon)
        self.begin, self.length, self.end = _BEGIN, _NOMINAL, _BEGIN + _NOMINAL
        longer = minimum(_NOMINAL * scheme.growth, scheme.step)
        self.loop = [Carried(_BEGIN, ZERO, self.end), Carried(_NOMINAL, constant(lengths[0]), longer)]


class LandingMesh(Mesh):
    """A step that would pass a switch ends on it, and the steps start anew from there.

    As a switch moves across the end of a step, a step of no length comes or goes. So the result is continuous in the
    time of the switch, and its derivative in that time comes through the lengths of the steps.
    """

    def __init__(self, scheme: Scheme, lengths: Sequence[float], horizon: float, schedule: Schedule) -> None:
        super().__init__(lengths, horizon)
        self.schedule = schedule
        self.most_steps += scheme.stretches * (1 + int((self.lengths < scheme.step).sum()))
        self.modes = dict(zip(schedule.modes, schedule.modes_after(_STRETCH), strict=True))
        self._switch = schedule.next_time(_STRETCH)
        first = constant(lengths[0])
        self._nominal = _NOMINAL if np.ptp(self.lengths) else first
        self.begin, self.end = _BEGIN, self._if_landed(self._switch - CLOCK, _BEGIN + self._nominal)
        self.length = self._if_landed(self.end - _BEGIN, self._nominal)
        self.loop = [Carried(_BEGIN, ZERO, self.end), Carried(_STRETCH, CLOCK, self._if_landed(self._switch, _STRETCH))]
        if self._nominal is _NOMINAL:
            longer = minimum(_NOMINAL * scheme.growth, scheme.step)
            self.loop.append(Carried(_NOMINAL, first, self._if_landed(first, longer)))

    def _if_landed(self, then: Node, otherwise: Node) -> Node:
        return if_less(_BEGIN + self._nominal, self._switch - CLOCK, otherwise, then)

    def is_passed(self, end: Node) -> Node:
        """A call at the very time of an event gives the state after it."""
        t = minimum(ELAPSED, self.horizon * (1 + 1e-6))
        return if_less(t + self.schedule.slack(CLOCK + t), end, 0, 1)

    def opening(self, x: Sequence[Node]) -> list[Node]:
        return self.schedule.opening(x, CLOCK)

    def landing(self, x: Sequence[Node]) -> list[Node]:
        return [self._if_landed(new, old) for new, old in zip(self.schedule.jump(x, self._switch), x, strict=True)]


def mesh_of(scheme: Scheme, horizon: float, schedule: Schedule | None) -> Mesh:
    lengths = scheme.mesh(horizon)
    if schedule is not None:
        return LandingMesh(scheme, lengths, horizon, schedule)
    return GradedMesh(scheme, lengths, horizon) if np.ptp(lengths) else EvenMesh(lengths, horizon)


def working_epsilon() -> Node:
    """The machine epsilon of whichever type the program runs in. The comparison is opaque to constant folding."""
    one = if_less(CLOCK, 1e38, ONE, 2)
    return if_less(one, one + 1e-10, 2.0**-52, 2.0**-23)
