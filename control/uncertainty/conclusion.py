"""From an optimum to the result of a fit."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from ..data.times import DAY, date_text
from ..fitting.optimum import UNREACHABLE, Optimum
from ..fitting.problem import Problem
from ..fitting.result import FitResult
from .assessment import Assessment, assess
from .bootstrap import add_bootstrap
from .linear import over_problem, summarize
from .profile import add_profiles
from .remarks import remarks, wild_remarks
from .source import Setting, Trajectory

_SHOWN_MINIMA = 4


def conclude(optimum: Optimum) -> FitResult:
    return result_of(assess(optimum))


def result_of(assessment: Assessment) -> FitResult:
    optimum = assessment.optimum
    options, fits = optimum.study.options, _fits(assessment)
    if options.profile:
        add_profiles(assessment, fits)
    if options.bootstrap:
        add_bootstrap(assessment, fits, options.bootstrap, options.seed)
    grouped = options.group is not None or len(optimum.study.dataset.order) > 1
    result = _cohort(fits, assessment) if grouped else fits[0]
    result.search = optimum.search | {"finish_moved": max(fit.search["finish_moved"] for fit in fits)}
    result.wild = [wild for fit in fits for wild in fit.wild]
    result.notes = [*optimum.notes, *wild_remarks(result.wild), *result.notes]
    return result


def _fits(assessment: Assessment) -> list[FitResult]:
    optimum, calibration = assessment.optimum, assessment.calibration
    study, problem, groups, solution = optimum.study, optimum.problem, optimum.groups, optimum.solution
    records, dataset, options = problem.records, study.dataset, study.options
    # Sums of squares are reported under the user's weights alone, so that they compare between fits.
    plain = dataclasses.replace(problem, records=dataclasses.replace(records, weights=dataset.records.weights))
    observations = records.observations[groups]
    estimates = summarize(problem.unknowns, solution, observations, assessment.inverse, calibration, options.classical)
    squares = solution.misfit
    if records.weights is not plain.records.weights or options.objective:
        squares = plain.measure(solution.values, groups).misfit
    log_likelihood = _log_likelihood(assessment, squares)
    errors = np.array([list(estimate.standard_errors.values()) for estimate in estimates])
    with np.errstate(all="ignore"):
        moved = np.fmax.reduce(np.abs(optimum.finish[:, problem.unknowns.free]) / errors, axis=1, initial=0)
        scales = np.sqrt(over_problem(squares, assessment.inverse) / [e.degrees_of_freedom for e in estimates])
    finite = np.where(np.isfinite(records.clock), records.clock, np.nan)
    first, last = (np.nan_to_num(end.reduceat(finite, records.offsets[:-1]))[groups] for end in (np.fmin, np.fmax))
    initial = problem.initial(solution.values, groups).tolist()
    setting = Setting(plain, dataset, assessment.scatter)
    free_level = problem.noise.has_free_level and not options.sigma
    common: dict[str, Any] = {
        "data": dataset.reading.to_dict(),
        "model": problem.system.to_dict(),
        "options": _repeating(optimum),
    }
    fits = []
    for row, (group, estimate) in enumerate(zip(groups.tolist(), estimates, strict=True)):
        fit = FitResult(
            **vars(estimate),
            **common,
            log_likelihood=float(log_likelihood[row]),
            initial_state=dict(zip(problem.system.states, initial[row], strict=True)),
            t0=float(first[row]),
            duration=float(last[row] - first[row]),
            start_date=None if dataset.origins is None else date_text(dataset.origins[group] * DAY),
            noise=problem.noise.name,
            search={"finish_moved": float(moved[row])},
            source=Trajectory(setting, row, group, solution.values[row], float(calibration.freedom[row])),
        )
        fit.sse = float(squares[row])
        if options.objective:
            fit.objective, fit.noise = float(solution.cost[row]) / 2, "objective"
        elif fit.degrees_of_freedom > 0:
            fit.residual_scale = float(scales[row]) if free_level else 1.0
        if not assessment.inverse.shared.any():
            _add_criteria(fit, len(fit.estimates) + int(assessment.noise_parameters[row]))
        fits.append(fit)
    _add_findings(fits, assessment)
    _add_wild_values(fits, assessment)
    _add_other_minima(fits, assessment, plain)
    for row, reason in optimum.failures.items():
        _mark_failed(fits[row], reason)
    for fit in fits if optimum.interrupted else ():
        fit.status = "not converged"
    return fits


def _log_likelihood(assessment: Assessment, squares: np.ndarray) -> np.ndarray:
    """Each fit's own part, with no priors, as if the residuals were independent. `squares` has the user's weights."""
    optimum = assessment.optimum
    problem, solution, options = optimum.problem, optimum.solution, optimum.study.options
    records, noise = problem.records, problem.noise
    if options.objective:
        return -solution.cost / 2
    if noise.declared:
        return -assessment.least / 2

    def totals(cells: np.ndarray) -> np.ndarray:
        by_row = np.where(np.isfinite(records.measured), cells, 0).sum(axis=1)
        return np.add.reduceat(by_row, records.offsets[:-1])[optimum.groups]

    if noise.name == "poisson":
        saturated = xlogy(records.measured, records.measured) - records.measured - gammaln(records.measured + 1)
        return totals(saturated) - squares / 2
    counts, weighted, inverse = records.observations[optimum.groups], solution.misfit, assessment.inverse
    variance = 1 if options.sigma else over_problem(weighted, inverse) / over_problem(counts, inverse)
    with np.errstate(all="ignore"):
        log_jacobian = totals(np.log(records.weights / (records.measured if noise.name == "log" else 1)))
        return log_jacobian - (counts * np.log(math.tau * variance) + weighted / variance) / 2


def _add_criteria(result: FitResult, parameters: int) -> None:
    result.aic = 2 * parameters - 2 * result.log_likelihood
    result.bic = parameters * math.log(result.observations) - 2 * result.log_likelihood


def _repeating(optimum: Optimum) -> dict[str, Any] | None:
    """The keywords under which the saved model and tables give this fit again, if there are such."""
    options, names = optimum.study.options, optimum.problem.unknowns.names
    if options.objective or optimum.problem.links:
        return None
    return {
        "shared": [name for name, flag in zip(names, optimum.study.shared, strict=True) if flag],
        "fixed": {name: float(value) for name, value in options.fixed.items()},
        "noise": options.noise,
        "sigma": {name: float(value) for name, value in options.sigma.items()},
        "classical": bool(options.classical),
        "inputs": options.inputs,
        "starts": options.starts and int(options.starts),
        "seed": int(options.seed),
    }


def _add_findings(fits: list[FitResult], assessment: Assessment) -> None:
    if not assessment.findings or assessment.scatter is None:
        return
    widening = np.sqrt(assessment.calibration.widening(assessment.inverse).max(axis=1))
    for row, findings in assessment.findings.items():
        fits[row].rejected = list(dict.fromkeys(finding.assumption for finding in findings))
        fits[row].notes += remarks(
            findings, assessment.optimum.problem.outputs, assessment.scatter.take(row), widening[row]
        )


def _add_wild_values(fits: list[FitResult], assessment: Assessment) -> None:
    optimum = assessment.optimum
    problem, records = optimum.problem, optimum.problem.records
    for fit, values in itertools.groupby(assessment.wild, lambda wild: wild.fit):
        group = optimum.groups[[fit]]
        curve = problem.trace(optimum.solution.values[[fit]], group, slopes=False).fitted
        fits[fit].wild = [
            {
                "place": optimum.study.dataset.places(int(records.source[wild.row])),
                "t": float(records.clock[wild.row]),
                "output": problem.outputs[wild.output],
                "measured": wild.measured,
                "fitted": float(curve[wild.row - records.offsets[group[0]], wild.output]),
            }
            for wild in values
        ]


def _add_other_minima(fits: list[FitResult], assessment: Assessment, plain: Problem) -> None:
    """`above` is how far -2 log posterior lies above the best; beyond about 10, a minimum is no rival."""
    optimum, joint = assessment.optimum, assessment.inverse.shared.any()
    if not optimum.rivals:
        return
    rows, costs, values = (np.array(part) for part in zip(*optimum.rivals, strict=True))
    squares = plain.measure(values, optimum.groups[rows]).misfit
    squares = squares.reshape(-1, len(fits)).sum(axis=1).repeat(len(fits)) if joint else squares
    variance = assessment.calibration.variance * assessment.calibration.widening(assessment.inverse).max(axis=1)
    with np.errstate(all="ignore"):
        above = (costs - over_problem(optimum.solution.cost, assessment.inverse)[rows]) / variance[rows]
    for i, row in enumerate(rows.tolist()):
        if len(fits[row].other_minima) < _SHOWN_MINIMA:
            found = dict(zip(fits[row].estimates, values[i, plain.unknowns.free].tolist(), strict=True))
            cost = {"objective": float(costs[i]) / 2} if optimum.study.options.objective else {}
            fits[row].other_minima.append(
                {"sse": float(squares[i]), **cost, "above": float(above[i]), "estimates": found}
            )


def _mark_failed(fit: FitResult, reason: str) -> None:
    """The values stay, to show where the fit ended, but they get no error bars."""
    fit.status, fit.notes, fit.unidentified = "failed", [reason], []
    fit.standard_errors = dict.fromkeys(fit.estimates, np.nan)
    fit.intervals = {"linear": dict.fromkeys(fit.estimates, (np.nan, np.nan))}
    fit.spread = np.full_like(fit.spread, np.nan)


def _cohort(fits: list[FitResult], assessment: Assessment) -> FitResult:
    optimum, kept = assessment.optimum, assessment.inverse.shared
    dataset, first = optimum.study.dataset, fits[0]
    fitted = {dataset.labels[group]: fit for group, fit in zip(optimum.groups, fits, strict=True)}
    groups = {
        label: fitted.get(label) or FitResult(notes=[dataset.rejected.get(label, UNREACHABLE)])
        for label in dataset.order
    }
    shared = [name for name, flag in zip(first.estimates, kept, strict=True) if flag]
    troubled = sum(fit.status != "converged" for fit in groups.values())
    failed = sum(fit.status == "failed" for fit in fits)
    notes = [f"{troubled} of {len(groups)} groups failed or did not converge."] * bool(troubled)
    if shared:
        notes += list(dict.fromkeys(note for fit in fits for note in fit.notes))[:3]
    elif reweighted := sum(bool(fit.rejected) for fit in fits):
        notes.append(f"Residuals: in {reweighted} of {len(groups)} groups they reject plain noise; see each group.")

    def common(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_name.items() if name in shared}

    result = dataclasses.replace(
        first,
        estimates=common(first.estimates),
        standard_errors=common(first.standard_errors),
        intervals={method: common(intervals) for method, intervals in first.intervals.items()},
        on_bound=common(first.on_bound),
        unidentified=[name for name in first.unidentified if name in shared],
        spread=first.spread[kept][:, kept],
        precision=first.precision[kept][:, kept],
        sse=sum(fit.sse for fit in fits),
        log_likelihood=sum(fit.log_likelihood for fit in fits),
        objective=None if first.objective is None else sum(fit.objective or 0 for fit in fits),
        status="partial" if troubled else "converged",
        observations=sum(fit.observations for fit in fits),
        degrees_of_freedom=sum(fit.degrees_of_freedom for fit in fits[: 1 if shared else None]),
        residual_scale=first.residual_scale if shared else np.nan,
        other_minima=[other | {"estimates": common(other["estimates"])} for other in first.other_minima if shared],
        rejected=list(dict.fromkeys(assumption for fit in fits for assumption in fit.rejected)),
        notes=notes,
        initial_state={},
        groups=groups,
        source=None,
    )
    noise_parameters = assessment.noise_parameters[: 1 if shared else None].sum()
    _add_criteria(result, int(len(shared) + len(fits) * (~kept).sum() + noise_parameters))
    # One failed group spoils the shared estimates of all.
    if failed == len(fits) or (failed and shared):
        _mark_failed(result, next(fit.notes[0] for fit in fits if fit.status == "failed"))
    return result
