"""The equations as a step sees them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..model.schedule import Schedule
from ..model.system import System
from ..solver.sparse import Row, sparse_jacobian
from ..symbolic.graph import Function, Node, dependents, ordered, substitute


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`x' = rates(x, p)`. The first `size` of `x` are the states, and a further one is the clock.

    `p` is all that stays constant over a step: parameters, inputs, and the modes of switches in time.
    """

    x: Sequence[Node]
    p: Sequence[Node]
    rates: Sequence[Node]
    size: int

    @classmethod
    def of(cls, system: System, schedule: Schedule | None = None) -> Dynamics:
        """With a `schedule`, its switches are held in their modes."""
        if schedule is None:
            return cls(system.x, system.p, system.rates, len(system.states))
        return cls(system.x, [*system.p, *schedule.modes], schedule.rates, len(system.states))

    def at(self, point: Sequence[Node]) -> list[Node]:
        """The rates with `point` in the place of `x`."""
        return substitute(self.rates, dict(zip(self.x, point, strict=True)))

    def centred(self, centres: Sequence[float]) -> Dynamics:
        """The same motion, in the states less `centres`."""
        if not centres:
            return self
        return replace(self, rates=self.at([x + centre for x, centre in zip(self.x, centres, strict=True)]))

    @cached_property
    def field(self) -> Function:
        return Function([*self.x, *self.p], self.rates)

    @cached_property
    def is_smooth(self) -> bool:
        """False with kinks in the state, and with roots, whose derivatives blow up near zero."""
        order = ordered(self.rates)
        moving = dependents(order, self.x)
        kinds = {"less": slice(2), "floor": slice(1), "sqrt": slice(1), "pow": slice(1)}
        return all(moving.isdisjoint(node.args[kinds[node.op]]) for node in order if node.op in kinds)

    @cached_property
    def slopes(self) -> list[Row]:
        """df/dx."""
        return sparse_jacobian(self.rates, self.x)
