"""`Solver` in JAX, by diffrax.

Derivatives come from the variational equations, integrated with the state under the same error control.
Unlike diffrax's adjoints, that serves forward and reverse mode to any order, and is accurate at an equilibrium.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from ..model.arguments import joined
from ..support.devices import float64, on_cpu
from ..support.errors import SolverError
from .diffrax_parts import Controller, Rosenbrock, field, rodas4
from .step_control import StepControl

Attempts = tuple[StepControl, ...]
# For each order of derivative, the places in (x, p) that it is taken in.
Columns = tuple[range, ...]


def traced(attempts: Attempts, x: Array, p: Array, t: Array) -> Array:
    """`FlowMap.advance` in the widest type that JAX allows, with NaN for a trajectory that fails."""
    wide = jnp.result_type(float)
    epsilon = float(jnp.finfo(wide).eps)
    attempts = tuple(replace(a, epsilon=epsilon, rtol=max(a.rtol, 4 * epsilon)) for a in attempts)
    solve = functools.partial(_solution, attempts, ())
    return _over_rows(solve, x.astype(wide), p.astype(wide), t.astype(wide)).astype(x.dtype)


@on_cpu
def eager(attempts: Attempts, arrays: dict[str, Any]) -> Array:
    """In float64 whatever JAX's setting. The implicit method is compiled only if it is needed."""
    system = attempts[0].system
    # Constant arguments may reach this from within a traced function, which must not see the wider type.
    with jax.core.eval_context():
        with float64():
            x, p, t = joined(np, {group: np.asarray(array, float) for group, array in arrays.items()})
            for used in range(len(attempts)):
                result = np.asarray(_values(attempts[: used + 1], x, p, t))
                if np.isfinite(result).all():
                    break
            else:
                row = tuple(np.argwhere(~np.isfinite(result))[0][: x.ndim - 1])
                raise SolverError(_failure(attempts[-1], x[row], p[row], np.sort(t.ravel())))
        return jnp.asarray(result[..., : len(system.states)].astype(arrays["x0"].dtype))


_values = jax.jit(traced, static_argnums=0)


def _failure(control: StepControl, x: np.ndarray, p: np.ndarray, times: np.ndarray) -> str:
    system = control.system
    _, (now,), (last,), steps = jax.device_get(jax.jit(_integrate, static_argnums=(0, 1))(control, (), x, p, times))
    start = ", ".join(
        f"{node.label.lstrip('@')} = {v:.4g}" for node, v in zip(system.field.inputs[:8], [*x, *p], strict=False)
    )
    where = f"The solver stopped at t = {now:.6g} on the trajectory from {start}"
    if steps >= control.max_steps:
        remedy = "raise max_steps or rtol" if control.stiff else "raise max_steps, or leave out stiff=False"
        return f"{where}, after {control.max_steps:,} steps. Shorten t, or {remedy}."
    speeds = np.abs(system.field.on_arrays(last, p))[: len(system.states)]
    worst = np.argmax(speeds / (np.abs(x[: len(speeds)]) + 1e-12))
    cause = f"{system.states[worst]} = {last[worst]:.4g} blows up or leaves the range where its equation is defined"
    return f"{where}: {cause}. Shorten t, or check the equations."


def _over_rows(solve: Callable[[Array, Array, Array], Array], x: Array, p: Array, t: Array) -> Array:
    shape = (*x.shape[:-1], *t.shape, x.shape[-1])
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    if x.ndim > 1:
        rows = x.size // x.shape[-1]
        solve, x, p = jax.vmap(solve, (0, 0, None)), x.reshape(rows, -1), p.reshape(rows, p.shape[-1])
    return solve(x, p, t.ravel()).reshape(shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solution(attempts: Attempts, columns: Columns, x: Array, p: Array, t: Array) -> Array:
    """One trajectory and its derivatives at times in any order, on the first axis."""
    valid = (t >= 0) & (t < jnp.inf)
    order = jnp.argsort(jnp.where(valid, t, 0))
    times = jnp.where(valid, t, 0)[order]
    result = _integrate(attempts[0], columns, x, p, times)[0]
    for control in attempts[1:]:
        # Under vmap a branch would run for every row, but an empty interval takes no step.
        failed = jnp.isnan(result[-1].ravel()[0])
        result = jnp.where(failed, _integrate(control, columns, x, p, times * failed)[0], result)
    return jnp.where(valid, result[jnp.argsort(order)].T, jnp.nan).T


@functools.partial(_solution.defjvp, symbolic_zeros=True)
def _solution_jvp(attempts: Attempts, columns: Columns, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, p, t), (dx, dp, dt) = primals, tangents
    moves_x, moves_p, moves_t = (not isinstance(d, SymbolicZero) for d in tangents)
    if moves_x or moves_p:
        places = range(0 if moves_x else len(x), len(x) + len(p) * moves_p)
        both = _solution(attempts, (*columns, places), x, p, t)
        change = jnp.concatenate([dx] * moves_x + [dp] * moves_p)
        y, dy = both[:, 0], jnp.tensordot(change, both[:, 1:], (0, 1))
    else:
        y = _solution(attempts, columns, x, p, t)
        dy = jnp.zeros_like(y)
    if moves_t:
        rates = _lifted(functools.partial(field, attempts[0].system), columns)
        dy = dy + (jax.vmap(rates, (0, None))(y, p).T * dt).T
    return y, dy


def _lifted(function: Callable[[Array, Array], Any], columns: Columns) -> Callable[[Array, Array], Any]:
    """Extends a function of (x, p) to a stack of x and its derivatives, by the chain rule."""
    if not columns:
        return function
    inner, places = _lifted(function, columns[:-1]), columns[-1]

    def extended(y: Array, p: Array) -> Any:
        size = y.shape[-1]
        pushes = np.eye(size + len(p), dtype=y.dtype)[places, size:]
        value, changes = jax.vmap(lambda dy, dp: jax.jvp(inner, (y[0], p), (dy, dp)), out_axes=(None, 0))(y[1:], pushes)
        return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), value, changes)

    return extended


def _integrate(control: StepControl, columns: Columns, x: Array, p: Array, times: Array) -> tuple[Array, ...]:
    """The solution at rising times, NaN where it failed; then the time and state reached, and the steps tried."""
    system, y0 = control.system, x
    for depth, places in enumerate(columns):
        seeds = jnp.zeros((len(places), *y0.shape), x.dtype)
        seeds = seeds.at[(slice(None), *[0] * depth)].set(np.eye(len(x) + len(p), len(x), dtype=x.dtype)[places])
        y0 = jnp.concatenate([y0[None], seeds])
    rates = _lifted(functools.partial(field, system), columns)

    def implicit_step(h: Array, y: Array, p: Array) -> tuple[Array, Array]:
        return _lifted(functools.partial(rodas4, system, h), columns)(y, p)

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, y, p: rates(y, p)),
        Rosenbrock(implicit_step) if control.stiff else diffrax.Tsit5(),
        jnp.zeros((), x.dtype),
        times[-1],
        None,
        y0,
        p,
        saveat=diffrax.SaveAt(subs=[diffrax.SubSaveAt(ts=times), diffrax.SubSaveAt(t1=True)]),
        stepsize_controller=Controller(control, columns, jnp.concatenate([x, p]), times),
        adjoint=diffrax.ForwardMode(),
        max_steps=control.max_steps + len(times),
        throw=False,
    )
    (saved, now), (ys, last) = solution.ts, solution.ys  # type: ignore[misc]
    ys = jnp.where(jnp.isfinite(saved), ys.T, jnp.nan)
    return jnp.where(times == 0, y0[None].T, ys).T, now, last, solution.stats["num_steps"]
