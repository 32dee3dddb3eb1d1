"""The flow maps that a fit can run on. A trajectory that one of them cannot follow goes on to the next."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ....surrogate.model.domain import Domain
from ....surrogate.model.system import System
from ....surrogate.solver.program import adaptive_program
from ....surrogate.solver.step_control import StepControl
from ....surrogate.symbolic.graph import Node, if_less
from ....surrogate.symbolic.program import Program
from .layout import Layout

if TYPE_CHECKING:
    from ....surrogate.flow.interface import FlowMap

# Errors do not build up while the state is pulled, so a rough solver may then make this many times more.
_PULLED_SLACK = 9


class Flow(NamedTuple):
    """The program of a flow map of `driven_system`, and where it holds if not everywhere.

    A solver's error is absolute below a floor for each state. That starts as `floors`, a graph of the starting state,
    and rises to `floor_share` of the most that the state has been. At full gain the tolerance grows by `pulled_slack`.
    """

    system: System
    program: Program
    domain: Domain | None = None
    floors: Sequence[Node] = ()
    floor_share: float = 0.0
    pulled_slack: float = 0.0


@dataclass(frozen=True)
class SolverStage:
    """`max_steps` is between two rows. One that `is_rough` takes short cuts that only a search can afford."""

    rtol: float
    stiff: bool
    max_steps: int
    is_rough: bool = False
    floor_share: float = 1e-8

    @property
    def content(self) -> str:
        return repr(self)

    def flow(self, layout: Layout) -> Flow:
        # The probe guards the sensitivities where the states would allow steps too long for them. It starts afresh at
        # each row, so in a stiff model it would follow every fast mode, which the implicit method damps rightly anyway.
        system, probe = driven_system(layout), layout.settles or not (self.is_rough or self.stiff)
        control = StepControl(
            system, self.rtol, None, self.max_steps, self.stiff, settles=layout.settles, resumed=True, probe=probe
        )
        return Flow(
            system, adaptive_program(control), None, control.floors(), self.floor_share, _PULLED_SLACK * self.is_rough
        )


@dataclass(frozen=True, eq=False)
class SurrogateStage:
    """With an `interval`, every row takes that long or no time at all, and the surrogate's whole steps serve."""

    surrogate: FlowMap
    interval: float | None = None
    is_rough = False

    @property
    def content(self) -> str | None:
        return self.surrogate.content and f"{self.surrogate.content} {self.interval}"

    def flow(self, layout: Layout) -> Flow:
        surrogate = self.surrogate
        if self.interval is None:
            return Flow(surrogate.system, surrogate.program(), surrogate.domain)
        program = surrogate.program_at(self.interval)
        (duration,), pairs = program.inputs["t"], zip(program.outputs["x"], program.inputs["x0"], strict=True)
        x = [if_less(0, duration, end, start) for end, start in pairs]
        return Flow(surrogate.system, replace(program, outputs={"x": x}), surrogate.domain)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, SurrogateStage) and self.surrogate is other.surrogate and self.interval == other.interval
        )

    def __hash__(self) -> int:
        return id(self.surrogate)


Stage = SolverStage | SurrogateStage


def driven_system(layout: Layout) -> System:
    """The equations between two rows, with nothing about the measurements.

    With linear inputs, each input is one more state and its slope an input. Each infused state has one more input.
    """
    infused = tuple(state for state, count in zip(layout.system.doses, layout.infusions, strict=True) if count)
    return _driven(layout.system, layout.linear, infused)


@functools.lru_cache(maxsize=32)
def _driven(system: System, linear: bool, infused: tuple[str, ...]) -> System:
    equations, states, inputs = dict(system.spec.equations), dict(system.spec.states), dict(system.input_ranges)

    def new_input(name: str) -> str:
        while name in system.names or name in inputs:
            name += "_"
        inputs[name] = -1, 1
        return name

    if linear:
        states, inputs = states | inputs, {}
        equations |= {name: new_input(f"{name}_slope") for name in system.inputs}
    for state in infused:
        equations[state] = f"({equations[state]}) + {new_input(f'{state}_infusion')}"
    unused: dict[str, dict] = {name: {} for name in ("disturbances", "initial", "outputs", "doses", "delays")}
    return system.replace(equations=equations, states=states, inputs=inputs, noise={}, priors={}, **unused)
