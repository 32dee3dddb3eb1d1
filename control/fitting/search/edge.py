"""Tells a minimum from a point at the edge of what the solver survives, where a descent also stops."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..least_squares import Solution, minimize
from ..problem import Problem

# At a minimum no single unknown promises this share of the misfit. Only other points are probed.
_SUSPICIOUS_GAIN = 1e-7
# A failure this near, in the unit cube of the unknowns, is what stopped the descent.
_NEAR = 1e-3
_PROBING: dict[str, Any] = {"iterations": 30, "tolerance": 1e-5, "damping": 1e-4}
# The points in time at which a failing trajectory is looked at, and the growth that is called a blow-up.
_LOOKS, _BLOW_UP = 400, 20
_MOST_EXPLAINED = 20


def edges(problem: Problem, groups: np.ndarray, solution: Solution, shared: np.ndarray) -> dict[int, str]:
    """Why each row that lies at an edge is no optimum. With `shared` unknowns, the rows stand or fall together."""
    unknowns, blocks = problem.unknowns, len(groups) if shared.any() else 1
    rows = _suspicious(problem, solution, shared)
    if not len(rows):
        return {}
    evaluate, nearest = problem.evaluator(groups[rows]), np.full((len(rows), len(shared)), np.nan)

    def noting_failures(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        sums = np.asarray(evaluate(values, chosen))
        failed = ~np.isfinite(sums.sum(axis=1))
        nearest[chosen[failed]] = values[failed]
        return sums

    ends = minimize(noting_failures, solution.values[rows], unknowns, **_PROBING, shared=shared, blocks=blocks)
    distance = np.abs(unknowns.to_unit(nearest) - unknowns.to_unit(ends.values)).max(axis=1)
    failures: dict[int, str] = {}
    for i in np.flatnonzero(distance < _NEAR):
        place = describe(problem, ends.values[i])
        cause = why_lost(problem, groups[rows[i]], nearest[i]) if len(failures) < _MOST_EXPLAINED else "they fail"
        failures[int(rows[i])] = (
            f"The search ended at {place}, which is no minimum but the edge of what can be integrated. "
            f"Just beyond it {cause}. Check the equations there, or narrow the ranges."
        )
    return dict.fromkeys(range(len(groups)), next(iter(failures.values()))) if failures and blocks > 1 else failures


def _suspicious(problem: Problem, solution: Solution, shared: np.ndarray) -> np.ndarray:
    unknowns, values, misfit = problem.unknowns, solution.values, solution.misfit[:, None]
    gradient, diagonal = solution.gradient, np.einsum("bii->bi", solution.curvature)
    if shared.any():
        gradient, diagonal = (np.where(shared, part.sum(axis=0), part) for part in (gradient, diagonal))
        misfit = misfit.sum()
    can_move = np.where(gradient > 0, values > unknowns.low, values < unknowns.high)
    suspicious = (can_move & (gradient**2 > _SUSPICIOUS_GAIN * misfit * diagonal)).any(axis=1) | ~solution.converged
    return np.flatnonzero(suspicious | (shared.any() and suspicious.any()))


def describe(problem: Problem, values: np.ndarray, most: int = 6) -> str:
    unknowns = problem.unknowns
    named = [f"{unknowns.names[i]} = {values[i]:.5g}" for i in np.flatnonzero(unknowns.free)]
    return ", ".join(named[:most]) + ", ..." * (len(named) > most)


def why_lost(problem: Problem, group: int, values: np.ndarray) -> str:
    """Where and how the trajectory for these values fails, as a clause."""
    records = problem.records.take(np.array([group]))
    records = records.refined(np.ptp(records.clock[np.isfinite(records.clock)]) / _LOOKS or 1.0)
    fitted, slopes, states = replace(problem, records=records).trace(values[None], np.zeros(1, int))
    (lost,) = np.nonzero(~np.isfinite(states).all(axis=1))
    if not len(lost):
        usable = np.isfinite(fitted + slopes.sum(axis=2))
        for row, i in np.argwhere(np.isfinite(records.measured) & ~usable)[:1]:
            return f"the output {problem.outputs[i]} or its derivative is undefined at t = {records.clock[row]:g}"
        return "the likelihood is undefined, or the solver runs out of steps between two rows"
    if lost[0] == 0:
        return "the starting values are undefined"
    last = lost[0] - 1
    if np.isinf(records.duration[last]):
        return "the equations reach no steady state"
    with np.errstate(all="ignore"):
        change = np.nan_to_num(np.abs(np.log(np.abs(states[last] / states[max(last - 1, 0)]))))
    i = int(change.argmax())
    grows = abs(states[last, i]) > _BLOW_UP * np.median(np.abs(states[: last + 1, i]))
    how = "blows up" if grows else "makes the rates undefined or too fast to follow"
    return (
        f"the state {problem.system.states[i]}, which is {states[last, i]:.3g} at t = {records.clock[last]:.4g}, {how}"
    )
