"""The flow map of the true equations, by adaptive integration."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..flow.interface import FlowMap
from ..model.arguments import arrange, batch_shape
from ..model.domain import Domain
from ..model.schedule import DOUBLE_EPSILON, SINGLE_EPSILON
from ..model.system import System
from ..native.kernel import Kernel
from ..support.errors import InputError, SolverError
from ..symbolic.program import Program
from .failure import failure_message
from .program import adaptive_program
from .step_control import StepControl
from .stiffness import is_stiff

# In float32, a clock beyond this has lost its hundredths.
_LARGEST_SINGLE_CLOCK = 1e5


class Solver(FlowMap):
    """The same call as a surrogate's, for any finite arguments and any `t >= 0`. It lands on every switch.

    `atol` is a number, or one for each state; by default it follows the size of the starting state.
    `stiff` chooses an implicit method (True) or an explicit one (False). By default each trajectory
    starts on the explicit one, and starts over on the implicit one if it turns out stiff.
    """

    def __init__(
        self, system: System, rtol: float = 1e-8, atol: Any = None, stiff: bool | None = None, max_steps: int = 100_000
    ) -> None:
        if not isinstance(system, System):
            raise InputError("Solver takes a System; for a file or a built-in name, use Solver(System.load(...)).")
        if not 1e-14 <= rtol < 1:
            raise InputError(f"rtol = {rtol} is out of reach; give a number from 1e-14 to below 1.")
        if not 1 <= max_steps < 2**31:
            raise InputError(f"max_steps = {max_steps}; give a whole number from 1 to two billion.")
        if atol is not None:
            if np.shape(atol) not in ((), (len(system.states),)) or not (np.asarray(atol) > 0).all():
                raise InputError("atol must be a positive number, or one for each state.")
            atol = tuple(np.broadcast_to(np.asarray(atol, float), len(system.states)).tolist())
        self.system, self.domain = system, Domain.unbounded(system)
        self.rtol, self.atol, self.stiff, self.max_steps = float(rtol), atol, stiff, int(max_steps)
        self._epsilon = DOUBLE_EPSILON

    def program(self, resumable: bool = False) -> Program:
        """A program holds one method. Unless a pilot run rules stiffness out, the default is the implicit one."""
        stiff = is_stiff(self.system) is not False if self.stiff is None else self.stiff
        return adaptive_program(self._control(stiff))

    def attempts(self, dtype: np.dtype) -> Sequence[Callable[[bool], Program]]:
        controls = [self._control(self.stiff is not False)]
        if self.stiff is None:
            controls.insert(0, self._control(stiff=False, wary=True))
        if dtype == np.float32 and any(event.times for event in self.system.events):
            controls = [replace(control, argument_epsilon=SINGLE_EPSILON) for control in controls]
        return [functools.partial(_program, control) for control in controls]

    def steady_state(self, x0: Any, theta: Any = None, u: Any = None, *, start: Any = None) -> np.ndarray:
        """The state at which each start comes to rest, as a NumPy array. Conserved quantities keep their values."""
        arguments = arrange(self.system, np, np.float64, x0, theta, 0.0, u, start)
        self.domain.require(arguments)
        arguments["t"] = np.array([np.inf])
        control = replace(self._control(stiff=True), settles=True)
        states = _kernel(control)(**arguments)["x"]
        _require_finite(control, arguments, states)
        return states

    def in_float32(self) -> Solver:
        clocks = (self.system.t0, *(self.system.spec.clock or ()))
        if self.system.uses_time and max(map(abs, clocks)) > _LARGEST_SINGLE_CLOCK:
            raise InputError(
                "This device computes in float32, which cannot resolve so large a clock. "
                "Count time from the start, with t0 = 0, or run on the CPU."
            )
        single = Solver(self.system, max(self.rtol, 4 * SINGLE_EPSILON), self.atol, self.stiff, self.max_steps)
        single._epsilon = SINGLE_EPSILON
        return single

    def explain_failure(self, arguments: dict[str, np.ndarray], states: np.ndarray) -> None:
        _require_finite(self._control(self.stiff is not False), arguments, states)

    @functools.cached_property
    def content(self) -> str:
        return f"{self.rtol} {self.atol} {self.stiff} {self.max_steps} {self._epsilon} {self.system.key}"

    def __repr__(self) -> str:
        return f"Solver({self.system!r}, rtol={self.rtol:g}, atol={self.atol}, stiff={self.stiff})"

    def _control(self, stiff: bool, wary: bool = False) -> StepControl:
        return StepControl(self.system, self.rtol, self.atol, self.max_steps, stiff, wary, epsilon=self._epsilon)


def _program(control: StepControl, resumable: bool) -> Program:
    return adaptive_program(control)


@functools.lru_cache(maxsize=16)
def _kernel(control: StepControl) -> Kernel:
    return Kernel(adaptive_program(control))


def _require_finite(control: StepControl, arguments: dict[str, np.ndarray], states: np.ndarray) -> None:
    """Raises an error that says what became of the first row that has failed."""
    batch = batch_shape(arguments)
    for place in np.argwhere(~np.isfinite(states))[:1]:
        index = tuple(place[: len(batch)])
        row = {g: np.broadcast_to(v, (*batch, v.shape[-1]))[index] for g, v in arguments.items() if g != "t"}
        raise SolverError(failure_message(control, row | {"t": np.array([arguments["t"].max()])}))
