"""Measures a surrogate afresh: its error, its gradients, its error estimate and its speed."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

from ..learned.surrogate import Surrogate
from ..solver.solver import Solver
from ..support.devices import float64
from ..support.errors import InputError
from ..training.validation import Validation
from .accuracy import PROMISED_SHARE, check_times, quantile, spans_of, trajectory_errors
from .sampling import Rows, as_call, draw, take

_GRADIENT_TRAJECTORIES = 200
_DIFFRAX_TRAJECTORIES = 32
_TIMED_TRAJECTORIES = 4_096
_MAX_VALUES = 5e7


def check(phi: Surrogate, trajectories: int, seed: int) -> dict[str, Any]:
    if trajectories < 100:
        raise InputError("A check needs at least 100 trajectories.")
    stepper, tol = phi.stepper, phi.report.tol if phi.report else None
    # Training spawns its streams from its seed, so that none of them is this one.
    rng = np.random.default_rng(seed)
    solver = Solver(phi.system, rtol=max(min(1e-3 * (tol or 1), 1e-9), 1e-13))
    count = int(np.clip(_MAX_VALUES / trajectories / len(phi.system.states), 16, 150))
    validation = Validation(
        solver, phi.domain, check_times(stepper.horizon, stepper.mesh[0] / 8, count), trajectories, rng
    )
    spans = np.array(phi.report.spans) if phi.report else spans_of(validation.exact)
    report = validation.report(phi.scheme, spans, tol, seed)
    errors = trajectory_errors(validation.states(phi.scheme), validation.exact, spans)
    allowed = (1 - PROMISED_SHARE) * len(errors)
    some = slice(_DIFFRAX_TRAJECTORIES)
    # The reference and the surrogate go through one code generator. Diffrax shares none of it.
    with float64():
        independent = solver(t=validation.times, **as_call(take(validation.rows, some)))
    doubt = float(trajectory_errors(independent, validation.exact[some], spans).max())
    return {
        **phi.summary(),
        **report.model_dump(),
        # More misses than chance explains, by three standard deviations.
        "passed": tol is None or bool((errors > tol).sum() <= allowed + 3 * allowed**0.5 and doubt <= tol),
        "reference_against_diffrax": doubt,
        "network_gain": report.without_network / max(report.error, 1e-300),
        "gradient_error": _gradient_errors(phi, solver, take(validation.rows, slice(_GRADIENT_TRAJECTORIES)), spans),
        "estimate": _coverage(phi, validation, errors) if phi.report else None,
        "speed": _speed(phi, solver, draw(phi.domain, _TIMED_TRAJECTORIES, rng), spans),
    }


def _gradient_errors(phi: Surrogate, solver: Solver, rows: Rows, spans: np.ndarray) -> dict[str, dict[str, float]]:
    """Relative, in the Frobenius norm over eight times, with states in spans and arguments in their ranges.

    A gradient that all but vanishes counts as a thousandth of the usual size.
    """
    groups = [group for group in ("x0", "theta", "u") if rows[group].size]
    call: dict[str, Any] = as_call(rows) | {"t": np.linspace(0, phi.stepper.horizon, 9)[1:]}
    ours, exact = (flow.compile().jacobians(**call, wrt=groups) for flow in (phi, solver))
    errors = {}
    for group in groups:
        scale = np.ptp(list(phi.domain.ranges[group].values()), axis=1) / spans[:, None]
        miss, size = (np.square(d * scale).sum(axis=(1, 2, 3)) for d in (ours[group] - exact[group], exact[group]))
        relative = np.sqrt(miss / np.maximum(size, 1e-6 * size.mean() + 1e-300))
        errors[group] = {"median": float(np.median(relative)), "error": quantile(relative)}
    return errors


def _coverage(phi: Surrogate, validation: Validation, errors: np.ndarray) -> dict[str, float]:
    estimates = phi.error_estimate(**as_call(validation.rows))
    # Below this the reference is no better than the surrogate.
    floor = 10 * validation.solver.rtol
    ratios = np.maximum(estimates, floor) / np.maximum(errors, floor)
    return {"coverage": float(np.mean(ratios >= 1)), "ratio": float(np.median(ratios))}


def _speed(phi: Surrogate, reference: Solver, rows: Rows, spans: np.ndarray) -> dict[str, float]:
    """The solver runs at its loosest power of ten that is as accurate."""
    call = as_call(rows) | {"t": np.array(phi.stepper.horizon)}
    exact = reference.compile()(**call)

    def error(flow: Callable[..., np.ndarray]) -> float:
        return quantile(trajectory_errors(flow(**call)[:, None], exact[:, None], spans))

    def nanoseconds(flow: Callable[..., np.ndarray]) -> float:
        return min(timeit.repeat(lambda: flow(**call), number=1, repeat=5)) / len(exact) * 1e9

    fast = phi.compile()
    reached = error(fast)
    for rtol in (10.0**-digits for digits in range(2, 13)):
        if error(solver := Solver(phi.system, rtol=rtol).compile()) <= reached:
            break
    ours, theirs = nanoseconds(fast), nanoseconds(solver)
    return {"surrogate_ns": ours, "solver_ns": theirs, "solver_rtol": rtol, "ratio": theirs / ours}
