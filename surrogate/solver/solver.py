"""The flow map of the true equations, by adaptive integration."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from ..flow.interface import FlowMap
from ..model.domain import Domain
from ..model.system import System
from ..support.errors import InputError
from ..symbolic.program import Program
from .program import adaptive_program
from .step_control import StepControl

if TYPE_CHECKING:
    from ..flow.compiled import NativeFlow

# Equal solvers share one domain, and so one compilation by JAX.
_unbounded = functools.lru_cache(maxsize=64)(Domain.unbounded)


class Solver(FlowMap):
    """The same call as a surrogate's, for any finite arguments and any `t >= 0`.

    `atol` is a number, or one for each state; by default it follows the size of the starting state.
    `stiff` chooses an implicit method (True) or an explicit one (False). By default each trajectory
    starts on the explicit one, and starts over on the implicit one if it turns out stiff.
    """

    rtol: float = eqx.field(static=True)
    atol: tuple[float, ...] | None = eqx.field(static=True)
    stiff: bool | None = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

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
        self.system, self.domain = system, _unbounded(system)
        self.rtol, self.atol, self.stiff, self.max_steps = float(rtol), atol, stiff, int(max_steps)

    def program(self, resumable: bool = False) -> Program:
        """A program holds one method. Unless a pilot run rules stiffness out, the default is the implicit one."""
        from .stiffness import is_stiff

        stiff = is_stiff(self.system) is not False if self.stiff is None else self.stiff
        return adaptive_program(self._control(stiff))

    def compile(self) -> NativeFlow:
        from ..flow.compiled import NativeFlow

        return NativeFlow(self, [functools.partial(_program, control) for control in self._attempts()])

    def advance(self, x: Array, p: Array, t: Array) -> Array:
        from .diffrax_flow import traced

        return traced(self._attempts(), x, p, t)

    def _eager(self, arrays: dict[str, Any]) -> Array:
        from .diffrax_flow import eager

        if any(isinstance(value, jax.core.Tracer) for value in arrays.values()):
            return super()._eager(arrays)
        return eager(self._attempts(), arrays)

    def _attempts(self) -> tuple[StepControl, ...]:
        if self.stiff is None:
            return self._control(stiff=False, wary=True), self._control(stiff=True)
        return (self._control(self.stiff),)

    def _control(self, stiff: bool, wary: bool = False) -> StepControl:
        return StepControl(self.system, self.rtol, self.atol, self.max_steps, stiff, wary)


def _program(control: StepControl, resumable: bool) -> Program:
    return adaptive_program(control)
