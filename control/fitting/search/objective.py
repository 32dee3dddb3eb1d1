"""Any differentiable objective, by L-BFGS-B through JAXopt. No other module imports JAXopt."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....surrogate.support.devices import float64, on_cpu
from ....surrogate.support.errors import InputError
from ..least_squares import Solution
from ..problem import Problem
from .minima import Minima

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import jaxopt

Objective = Callable[[Any, Any, dict[str, Any]], Any]
# Both are in units of the first slope.
_LIMITS, _CONVERGED = {"gtol": 1e-5, "ftol": 0, "maxcor": 20}, 1e-2


@on_cpu
def refined(problem: Problem, minima: Minima, objective: Objective) -> Minima:
    """Descends from each least-squares minimum. The cost is twice the objective, which makes it a deviance."""

    def total(fitted: jax.Array, values: jax.Array, measured: jax.Array) -> jax.Array:
        present = jnp.isfinite(measured)
        named = dict(zip(problem.unknowns.names, values, strict=True))
        value = objective(jnp.where(present, fitted, 1), jnp.where(present, measured, 1), named)
        if jnp.shape(value) != ():
            raise InputError(f"The objective gave the shape {jnp.shape(value)}; it must give one number.")
        return value

    slopes = jax.jit(jax.value_and_grad(total, argnums=(0, 1)))
    solution = minima.solution.take(np.arange(len(minima.groups)))
    with float64():
        for row, group in enumerate(minima.groups):
            solution.put([row], _descend(problem, group, solution.take(row), slopes))
    return Minima(solution, minima.groups, minima.hits)


def _descend(problem: Problem, group: int, start: Solution, slopes: Callable[..., Any]) -> Solution:
    unknowns, groups = problem.unknowns, np.array([group])
    measured = problem.records.measured[problem.records.rows(groups)]
    present = np.isfinite(measured)

    def measure(values: np.ndarray) -> tuple[float, np.ndarray]:
        trace = problem.trace(values[None], groups)
        value, (in_fitted, in_values) = slopes(trace.fitted, values, measured)
        gradient = np.asarray(in_fitted)[present] @ trace.slopes[present] + np.asarray(in_values)
        if problem.priors is None:
            return float(value), gradient
        cost, half_slope, _ = problem.priors(values[None])
        return float(value) + cost.sum() / 2, gradient + half_slope[0]

    # In units of the least-squares problem's own curvature, the first steps have the right length.
    width = np.maximum(unknowns.high - unknowns.low, 1e-300)
    with np.errstate(all="ignore"):
        scale = np.fmin(np.sqrt(max(start.cost, 1e-12) / measured.size / np.diag(start.curvature)), 0.1 * width)
    first_value, first_gradient = measure(start.values)
    if not np.isfinite(first_value + first_gradient.sum()):
        raise InputError("The objective or its gradient is not finite at the least-squares optimum; check it.")
    size = np.abs(first_gradient * scale).max() or 1.0

    def scaled(position: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = measure(np.clip(start.values + scale * np.asarray(position), unknowns.low, unknowns.high))
        return jnp.asarray((value - first_value) / size), jnp.asarray(gradient * scale / size)

    solver = jaxopt.ScipyBoundedMinimize(
        method="L-BFGS-B", fun=scaled, value_and_grad=True, jit=False, maxiter=500, options=_LIMITS
    )
    bounds = tuple(jnp.asarray((edge - start.values) / scale) for edge in (unknowns.low, unknowns.high))
    position, _ = solver.run(jnp.zeros(len(scale)), bounds=bounds)
    values = np.clip(start.values + scale * np.asarray(position), unknowns.low, unknowns.high)
    value, gradient = measure(values)
    can_move = np.where(gradient > 0, values > unknowns.low, values < unknowns.high)
    converged = np.abs(gradient * scale * can_move).max() <= _CONVERGED * size
    hessian = np.zeros((len(values), len(values)))
    for column in np.flatnonzero(unknowns.free):
        step = 1e-2 * scale * (np.arange(len(values)) == column)
        below, above = np.maximum(values - step, unknowns.low), np.minimum(values + step, unknowns.high)
        hessian[column] = (measure(above)[1] - measure(below)[1]) / (above - below)[column]
    parts = values, 2 * value, gradient, (hessian + hessian.T) / 2, converged, start.misfit
    return Solution(*(np.asarray(part)[None] for part in parts))
