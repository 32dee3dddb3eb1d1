"""Intervals that do not rest on linearisation: by profile likelihood, and by the bootstrap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..fitting.least_squares import minimize
from ..fitting.problem import Problem
from .linear import LEVEL, Estimate

_PROFILE_ROUNDS = 30
_MOST_POOLED_PROFILES = 100
_BATCH_ROWS = 500_000


def add_profiles(
    problem: Problem, groups: np.ndarray, optimum: np.ndarray, estimates: Sequence[Estimate], shared: np.ndarray
) -> None:
    """Moves each unknown out, refitting the rest, until the cost has risen by what the level allows.

    An end that lies on a bound means that the data do not limit the unknown on that side.
    """
    unknowns, blocks = problem.unknowns, len(groups) if shared.any() else 1
    free = np.flatnonzero(unknowns.free).tolist()
    targets = [
        (row, column)
        for row, estimate in enumerate(estimates)
        for column in free
        if estimate.residual_scale > 0 and (row == 0 if shared[column] else blocks <= _MOST_POOLED_PROFILES)
    ]
    size = max(1, 5_000 // blocks)
    for first in range(0, len(targets), size):
        rows, columns = np.array(targets[first : first + size]).repeat(2, axis=0).T
        ends = _profile_ends(problem, groups, optimum, estimates, shared, rows, columns).reshape(-1, 2)
        for row, column, interval in zip(rows[::2], columns[::2], ends.tolist(), strict=True):
            for estimate in estimates if shared[column] else [estimates[row]]:
                estimate.intervals.setdefault("profile", {})[unknowns.names[column]] = tuple(interval)


def _profile_ends(
    problem: Problem,
    groups: np.ndarray,
    optimum: np.ndarray,
    estimates: Sequence[Estimate],
    shared: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Targets alternate between low and high ends. The root of the rise in cost is nearly linear in the distance."""
    unknowns, every, sides = problem.unknowns, np.arange(len(rows)), np.resize([-1.0, 1.0], len(rows))
    members = np.tile(np.arange(len(groups)), (len(rows), 1)) if shared.any() else rows[:, None]
    pinned = ((members == rows[:, None]) | shared[columns, None])[..., None] & (
        np.arange(len(shared)) == columns[:, None, None]
    )
    allowed = np.array([(estimates[row].residual_scale * estimates[row].quantile) ** 2 for row in rows])
    least = np.array([estimate.sse for estimate in estimates])[members].sum(axis=1)
    centre = unknowns.to_unit(optimum)[members]
    origin = unknowns.to_unit(optimum)[rows, columns]
    room = np.where(sides < 0, origin, 1 - origin)
    errors = np.array([estimates[r].standard_errors[unknowns.names[c]] for r, c in zip(rows, columns, strict=True)])
    distance = np.minimum(np.fmin(errors / unknowns.slope(optimum)[rows, columns], 0.05), room)
    inner, outer = np.zeros((2, len(rows))), np.full((2, len(rows)), np.inf)
    drift, live = np.zeros_like(centre), every[room > 0]
    for _ in range(_PROFILE_ROUNDS):
        if not len(live):
            break
        tried = distance[live]
        unit = np.where(
            pinned[live],
            (origin + sides * distance)[live, None, None],
            centre[live] + drift[live] * tried[:, None, None],
        )
        ends = minimize(
            problem.evaluator(groups[members[live].ravel()]),
            unknowns.from_unit(unit).reshape(-1, len(shared)),
            unknowns,
            held=pinned[live].reshape(-1, len(shared)),
            shared=shared,
            blocks=members.shape[1],
            tolerance=1e-8,
            damping=1e-5,
        )
        rise = np.sqrt(np.maximum(ends.cost.reshape(len(live), -1).sum(axis=1) - least[live], 0) / allowed[live])
        within, rise = rise < 1, np.minimum(rise, 10)
        inner[:, live[within]], outer[:, live[~within]] = (tried[within], rise[within]), (tried[~within], rise[~within])
        moved = unknowns.to_unit(ends.values).reshape(unit.shape) - centre[live]
        drift[live[within]] = (moved / tried[:, None, None])[within]
        live = live[(np.abs(rise - 1) > 1e-3) & ~(within & (tried >= room[live]))]
        (near, below), (far, above) = inner[:, live], outer[:, live]
        with np.errstate(all="ignore"):
            between = near + (far - near) * np.clip((1 - below) / (above - below), 0.02, 0.98)
            distance[live] = np.where(
                np.isfinite(far), between, np.minimum(near * np.minimum(1 / below, 3), room[live])
            )
    unit = np.tile(np.where(distance >= room, sides > 0, origin + sides * distance)[:, None], len(shared))
    return unknowns.from_unit(unit)[every, columns]


def add_bootstrap(
    problem: Problem,
    groups: np.ndarray,
    optimum: np.ndarray,
    estimates: Sequence[Estimate],
    shared: np.ndarray,
    known_noise: bool,
    count: int,
    seed: int,
) -> None:
    """Percentiles of the estimates from `count` simulated repeats of the measurements."""
    unknowns, records, noise = problem.unknowns, problem.records.take(groups), problem.noise
    random, fitted = np.random.default_rng(seed), problem.trace(optimum, groups).fitted
    present = np.isfinite(records.measured)
    # Residuals are redrawn within each group and output, whose noise may differ.
    outputs, rows = np.nonzero(present.T)
    _, firsts, pool, sizes = np.unique(
        outputs * len(groups) + records.group[rows], return_index=True, return_inverse=True, return_counts=True
    )
    with np.errstate(all="ignore"):
        means, residuals = fitted[rows, outputs], noise.residuals(fitted, records.measured)[rows, outputs]
    residuals -= (np.bincount(pool, residuals) / sizes)[pool] * (sizes[pool] > 1)
    problems = np.zeros(len(rows), int) if shared.any() else records.group[rows]
    freedom = np.maximum([estimate.degrees_of_freedom for estimate in estimates], 1)[: problems.max() + 1]

    def simulated() -> np.ndarray:
        measured = records.measured.copy()
        if noise.disturb is None:
            measured[rows, outputs] = random.poisson(np.maximum(means, 0))
        elif known_noise:
            measured[rows, outputs] = noise.disturb(means, random.normal(size=len(rows)) / records.weights[outputs])
        else:
            # The noise level is itself uncertain, and residuals are smaller than the noise.
            widening = np.sqrt(np.bincount(problems) / random.chisquare(freedom))[problems]
            measured[rows, outputs] = noise.disturb(
                means, widening * residuals[firsts[pool] + random.integers(sizes[pool])]
            )
        return measured

    repeats, size = [], max(1, _BATCH_ROWS // len(records.clock))
    for first in range(0, count, size):
        copies = min(size, count - first)
        stacked = records.take(np.tile(np.arange(len(groups)), copies))
        stacked = replace(stacked, measured=np.vstack([simulated() for _ in range(copies)]))
        evaluate = replace(problem, records=stacked).evaluator(np.arange(len(stacked)))
        blocks = len(groups) if shared.any() else 1
        ends = minimize(
            evaluate,
            np.tile(optimum, (copies, 1)),
            unknowns,
            shared=shared,
            blocks=blocks,
            tolerance=1e-7,
            damping=1e-4,
        )
        repeats.append(ends.values.reshape(copies, *optimum.shape))
    edges = np.quantile(np.concatenate(repeats), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0).transpose(1, 2, 0)
    for estimate, intervals in zip(estimates, edges[:, unknowns.free].tolist(), strict=True):
        # Every repeat starts at the optimum, so along a flat direction they would agree for no reason.
        estimate.intervals["bootstrap"] = {
            name: tuple(interval) if np.isfinite(error) else (np.nan, np.nan)
            for (name, error), interval in zip(estimate.standard_errors.items(), intervals, strict=True)
        }
