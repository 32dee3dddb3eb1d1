"""Measures a surrogate afresh: its error, its worst case, its gradients, its error estimate and its speed."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

from ..learned.report import PROMISED_SHARE, WORST_MULTIPLE, Report
from ..learned.surrogate import Surrogate
from ..solver.solver import Solver
from ..support.errors import InputError
from .accuracy import DIVERGED, check_times, quantile, spans_of, trajectory_errors
from .error_estimate import estimate_error
from .independent import ends_by_scipy
from .sampling import Rows, as_call, draw, take
from .validation import Validation

_GRADIENT_TRAJECTORIES = 200
_SCIPY_TRAJECTORIES = 16
_TIMED_TRAJECTORIES = 4_096
_MAX_VALUES = 5e7


def check(phi: Surrogate, trajectories: int, seed: int) -> dict[str, Any]:
    """`fault` is None if the promise holds, and else says why it does not."""
    if trajectories < 100:
        raise InputError("A check needs at least 100 trajectories.")
    stepper, tol = phi.stepper, phi.report.tol if phi.report else None
    # Training spawns its streams from its seed, so that none of them is this one.
    rng = np.random.default_rng(seed)
    solver = Solver(phi.system, rtol=max(min(1e-3 * (tol or 1), 1e-9), 1e-13))
    count = int(np.clip(_MAX_VALUES / trajectories / len(phi.system.states), 16, 150))
    times = check_times(stepper.horizon, stepper.mesh.lengths[0] / 8, count)
    validation = Validation(solver, phi.domain, times, trajectories, rng)
    spans = np.array(phi.report.spans) if phi.report else spans_of(validation.exact)
    report = validation.report(phi.scheme, spans, tol, seed)
    errors = trajectory_errors(validation.states(phi.scheme), validation.exact, spans)
    doubt = _doubt(phi, validation, spans)
    fault = None if tol is None else _fault(phi, report, errors, doubt, validation)
    return {
        **phi.summary(),
        **report.model_dump(),
        "passed": fault is None,
        "fault": fault,
        "reference_against_scipy": doubt,
        "network_gain": report.without_network / max(report.error, 1e-300),
        "gradient_error": _gradient_errors(phi, solver, take(validation.rows, slice(_GRADIENT_TRAJECTORIES)), spans),
        "estimate": _coverage(phi, validation, errors) if phi.report else None,
        "speed": _speed(phi, solver, draw(phi.domain, _TIMED_TRAJECTORIES, rng), spans),
    }


def _doubt(phi: Surrogate, validation: Validation, spans: np.ndarray) -> float:
    """How far the reference is from SciPy. The reference and the surrogate go through one code generator."""
    some, summary = slice(_SCIPY_TRAJECTORIES), phi.summary()
    stiff = summary.get("base") == "rosenbrock" or summary["method"] != "default"
    rows, horizon = take(validation.rows, some), phi.stepper.horizon
    ends = ends_by_scipy(phi.system, rows, horizon, max(validation.solver.rtol / 10, 1e-13), spans, stiff)
    return float(trajectory_errors(ends[:, None], validation.exact[some, -1:], spans).max())


def _fault(phi: Surrogate, report: Report, errors: np.ndarray, doubt: float, validation: Validation) -> str | None:
    tol, stored = report.tol or DIVERGED, phi.report or report
    if doubt > tol:
        return (
            f"Solver and SciPy differ by {doubt:.2g}, so there is no reference to check tol = {tol:g} against. "
            "The equations may be too sensitive for it: loosen tol, or shorten the horizon."
        )
    # More misses than chance explains, by three standard deviations.
    expected = (1 - PROMISED_SHARE) * len(errors)
    if (errors > tol).sum() > expected + 3 * expected**0.5:
        return f"{np.mean(errors > tol):.1%} of the trajectories exceed tol = {tol:g}, and 1% may. Train again."
    if report.worst > WORST_MULTIPLE * tol:
        peaks = validation.peaks
        values = [
            f"{name} = {value:.4g}"
            for group, row in take(peaks.rows, np.argmax(peaks.errors, keepdims=True)).items()
            for name, value in zip(phi.domain.ranges[group], row[0], strict=True)
        ]
        cause = " This file was trained with no search for its worst case." * (stored.worst_float32 is None)
        return (
            f"The error reaches {report.worst:.2g}, more than {WORST_MULTIPLE} times tol = {tol:g}, at "
            f"{', '.join(values[:12])}{', ...' * (len(values) > 12)}.{cause} "
            f"Train again{'' if cause else ' with a tighter tol'}."
        )
    # Twice the promise, since the float32 figures vary from sample to sample as the others do.
    if not stored.needs_float64 and max(report.float32, (report.worst_float32 or 0) / WORST_MULTIPLE) > 2 * tol:
        return (
            f"tol = {tol:g} holds only in float64: float32 gives {report.float32:.2g}, and {report.worst_float32:.2g} "
            "at worst. Train again, so that calls work in float64."
        )
    return None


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
    estimates = estimate_error(phi, t=phi.stepper.horizon, **as_call(validation.rows))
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
