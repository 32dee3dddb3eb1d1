"""The flow map of the true equations, by adaptive integration."""

from __future__ import annotations

import functools
from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from .adaptive import adaptive_program
from .domain import Domain
from .errors import InputError
from .flow import FlowMap
from .symbolic.program import Program
from .system import System


class Solver(FlowMap):
    """The same call as a surrogate's, for any finite arguments and any `t >= 0`.

    `atol` is a number, or one for each state; by default it follows the size of each starting state.
    `stiff` chooses an implicit method (True) or an explicit one (False); by default the solver chooses.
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
        if atol is not None:
            if np.shape(atol) not in ((), (len(system.states),)) or not (np.asarray(atol) > 0).all():
                raise InputError("atol must be a positive number, or one for each state.")
            atol = tuple(np.broadcast_to(np.asarray(atol, float), len(system.states)).tolist())
        self.system, self.domain = system, _unbounded(system)
        self.rtol, self.atol, self.stiff, self.max_steps = float(rtol), atol, stiff, int(max_steps)

    def program(self, resumable: bool = False) -> Program:
        from .stiffness import is_stiff

        stiff = is_stiff(self.system) is not False if self.stiff is None else self.stiff
        return _program(self.system, self.rtol, self.atol, stiff, self.max_steps)

    def advance(self, x: Array, p: Array, t: Array) -> Array:
        raise NotImplementedError


# Equal solvers share one domain, and so one compilation by JAX.
_unbounded = functools.lru_cache(maxsize=64)(Domain.unbounded)
_program = functools.lru_cache(maxsize=16)(adaptive_program)
