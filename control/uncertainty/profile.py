"""Profile-likelihood intervals, which do not rest on linearisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..fitting.least_squares import minimize
from ..fitting.optimum import Optimum
from .assessment import Assessment
from .linear import Estimate

_ROUNDS = 30
# With shared unknowns, each point of a profile refits every group. Above this many, only the shared ones get one.
_MOST_POOLED_PROFILES = 100
_BATCH_FITS = 5_000


def add_profiles(assessment: Assessment, estimates: Sequence[Estimate]) -> None:
    """Moves each unknown out, refitting the rest, until the cost has risen by what the level allows.

    An end that lies on a bound means that the data do not limit the unknown on that side.
    """
    optimum, calibration = assessment.optimum, assessment.calibration
    unknowns, shared = optimum.problem.unknowns, optimum.study.shared
    blocks = len(optimum.groups) if shared.any() else 1
    allowed, errors = np.zeros((2, *optimum.solution.values.shape))
    rise = calibration.variance * calibration.quantile**2
    allowed[:, unknowns.free] = rise[:, None] * calibration.widening(assessment.inverse)
    errors[:, unknowns.free] = [list(estimate.standard_errors.values()) for estimate in estimates]
    wanted = (allowed > 0) & np.where(shared, np.arange(len(allowed))[:, None] == 0, blocks <= _MOST_POOLED_PROFILES)
    wanted[list(optimum.failures)] = False
    targets, size = np.argwhere(wanted), max(1, _BATCH_FITS // blocks)
    for first in range(0, len(targets), size):
        rows, columns = targets[first : first + size].repeat(2, axis=0).T
        ends = _ends(optimum, rows, columns, allowed[rows, columns], errors[rows, columns]).reshape(-1, 2)
        for row, column, interval in zip(rows[::2], columns[::2], ends.tolist(), strict=True):
            for estimate in estimates if shared[column] else [estimates[row]]:
                estimate.intervals.setdefault("profile", {})[unknowns.names[column]] = tuple(interval)


def _ends(
    optimum: Optimum, rows: np.ndarray, columns: np.ndarray, allowed: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Where the cost of each fit in `rows` has risen by `allowed`, along the unknown in `columns`.

    The targets alternate between low and high ends. The root of the rise is nearly linear in the distance, so the
    search is by false position in it, on the unit scale.
    """
    problem, groups, shared, best = optimum.problem, optimum.groups, optimum.study.shared, optimum.solution.values
    unknowns, every, sides = problem.unknowns, np.arange(len(rows)), np.resize([-1.0, 1.0], len(rows))
    members = np.tile(np.arange(len(groups)), (len(rows), 1)) if shared.any() else rows[:, None]
    pinned = ((members == rows[:, None]) | shared[columns, None])[..., None] & (
        np.arange(len(shared)) == columns[:, None, None]
    )
    least = optimum.solution.cost[members].sum(axis=1)
    centre = unknowns.to_unit(best)[members]
    origin = unknowns.to_unit(best)[rows, columns]
    room = np.where(sides < 0, origin, 1 - origin)
    distance = np.minimum(np.fmin(errors / unknowns.slope(best)[rows, columns], 0.05), room)
    # The distance and the rise of the last point within the interval and of the last one beyond it.
    inner, outer = np.zeros((2, len(rows))), np.full((2, len(rows)), np.inf)
    # How the other unknowns moved with the distance, which gives the next refit its start.
    drift, live = np.zeros_like(centre), every[room > 0]
    for _ in range(_ROUNDS):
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
