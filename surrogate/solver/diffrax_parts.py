"""What `Solver` adds to diffrax: a Rosenbrock method, and a controller that follows `StepControl`.

Both work on a state whose last axis is `system.x`, with one leading axis for each order of derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve

from ..model.system import System
from ..symbolic.graph import Function, Node, variables
from ..symbolic.jax_operations import JAX
from .step_control import SENSITIVITY_SLACK, STIFF_STEPS, StepControl
from .tableaux import RODAS_A, RODAS_C, RODAS_GAMMA


def evaluate(inputs: Sequence[Node], outputs: Sequence[Node], *groups: Array) -> Array:
    """The outputs as a vector. Each group is a scalar or a vector, and together they hold the inputs."""
    values = [value for group in groups for value in (group if group.ndim else [group])]
    return jnp.stack([jnp.asarray(value, groups[0].dtype) for value in Function(inputs, outputs)(values, JAX)])


def field(system: System, x: Array, p: Array) -> Array:
    return evaluate(system.field.inputs, system.rates, x, p)


def rodas4(system: System, h: Array, x: Array, p: Array) -> tuple[Array, Array]:
    """The step of `integrators.rodas4_step` on dense arrays, which XLA compiles quickly at any size."""
    slopes = jax.jacfwd(field, 1)(system, x, p)
    factors = lu_factor(jnp.eye(len(x), dtype=x.dtype) / (RODAS_GAMMA * h) - slopes)
    a, c = (np.array([[*row, *[0] * (6 - len(row))] for row in rows], x.dtype) for rows in (RODAS_A, RODAS_C))

    def stage(stages: Array, row: Any) -> tuple[Array, Array]:
        point = x + row[1] @ stages
        return stages.at[row[0]].set(lu_solve(factors, field(system, point, p) + row[2] @ stages / h)), point

    stages, points = lax.scan(stage, jnp.zeros((6, len(x)), x.dtype), (np.arange(6), a, c))
    return points[-1] + stages[-1], stages[-1]


class Rosenbrock(diffrax.AbstractAdaptiveSolver):
    """`advance(h, y, p)` gives the new state and its error. Steps end on the times asked for."""

    advance: Callable[[Array, Array, Array], tuple[Array, Array]] = eqx.field(static=True)
    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return 4

    def init(self, *_: Any) -> None:  # type: ignore[override]
        return None

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: None, made_jump: Any) -> Any:
        y1, error = self.advance(t1 - t0, y0, args)
        return y1, error, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)


class Controller(diffrax.AbstractStepSizeController):
    """`start` holds `system.x` and `system.p`. `columns` lists, for each order of derivative, places in it."""

    control: StepControl = eqx.field(static=True)
    columns: tuple[range, ...] = eqx.field(static=True)
    start: Array
    times: Array

    def wrap(self, direction: Any) -> "Controller":
        return self

    def init(self, terms: Any, t0: Any, *_: Any) -> tuple[Array, Any]:  # type: ignore[override]
        control = self.control
        (end,) = variables("end", 1)
        rules = [control.first_step(), control.longest_step(end), *control.floors(), *control.sizes()]
        known = evaluate([*control.system.field.inputs, end], rules, self.start, self.times[-1])
        return self._next_time(t0, known[0], known[1]), (known[0], jnp.zeros_like(known[0]), known[1:])

    def _next_time(self, now: Array, proposed: Array, longest: Array) -> Array:
        return jnp.minimum(now + jnp.minimum(proposed, longest), jnp.where(self.times > now, self.times, jnp.inf).min())

    def adapt_step_size(  # type: ignore[override]
        self, t0: Any, t1: Any, y0: Array, y1: Array, p: Array, error: Array, order: Any, state: Any
    ) -> Any:
        proposed, limited_steps, known = state
        h = t1 - t0
        excess, limited = self._excess(t0, h, y0, y1, p, error, known[1:])
        accepted = excess < 1
        (ratio,) = variables("excess", 1)
        resized = h * evaluate([ratio], [self.control.growth(ratio)], excess)[0]
        proposed = jnp.where(accepted & (h < 0.9 * proposed), jnp.maximum(proposed, resized), resized)
        now, limited_steps = jnp.where(accepted, t1, t0), limited_steps + limited
        following = self._next_time(now, proposed, known[0])
        # A rejected step that rounds to the same end would be tried for ever.
        going = (following > now) & (accepted | (following < t1)) & (limited_steps < STIFF_STEPS)
        result = diffrax.RESULTS.where(going, diffrax.RESULTS.successful, diffrax.RESULTS.dt_min_reached)
        return accepted, now, following, False, (proposed, limited_steps, known), result

    def _excess(self, now: Array, h: Array, y0: Array, y1: Array, p: Array, error: Array, known: Array) -> Any:
        control, system = self.control, self.control.system
        count, size = len(system.states), len(system.x)
        new, timing = variables("new", size), variables("timing", 2)
        floors, sizes = variables("floor", count), variables("size", len(self.start))
        allowed, least = control.allowed(new, timing[0], timing[1], floors, sizes)
        inputs = [*system.field.inputs, *new, *timing, *floors, *sizes]
        x0, x1 = y0.reshape(-1, size)[0], y1.reshape(-1, size)[0]
        limits = evaluate(inputs, [*allowed, *least, control.is_limited(timing[1])], x0, p, x1, now, h, known)
        # Each derivative times the size of what it is taken in is a perturbation, in the units of the state.
        scale = jnp.ones((), h.dtype)
        for places in self.columns:
            scale = jnp.tensordot(jnp.append(1, known[count:][places.start : places.stop]), scale, 0)
        before, after, errors = (jnp.abs(y * scale[..., None]).reshape(-1, size)[:, :count] for y in (y0, y1, error))
        share = SENSITIVITY_SLACK * control.rtol * jnp.maximum(before, after)
        ratios = errors / (share + limits[count:-1]).at[0].set(limits[:count])
        # Derivatives that have overflowed, or that do not exist, must not stop the state.
        ratios = jnp.where(jnp.isfinite(before), ratios, 0).at[0].set(ratios[0])
        return (ratios**2).sum(axis=1).max(), limits[-1]
