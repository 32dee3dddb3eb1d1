"""Fits candidate models to trajectories, and proposes better ones from the linearised fit.

All candidates are one compiled model, in which the coefficients of the terms that a candidate lacks are held at zero.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..fitting.least_squares import minimize
from ..fitting.problem import Problem
from ..uncertainty.cells import Cells
from ..uncertainty.scatter import judge_scatter
from .evidence import RESOLUTION, spreads, weigh
from .subsets import Elimination, Quadratic, Regression, Support, pseudo_inverse

# A descent ends when a step promises less than this much chi-square. Models are told apart by several units.
_CHI_SQUARE_TOLERANCE = 0.02
# A right model needs about five from a linearised start.
_ITERATIONS = 10
# The numbers that one batch of candidates may hold in its curvatures.
_BATCH_VALUES = 2e7


class Candidate(NamedTuple):
    """A fitted model. `values` has a row of all unknowns for each piece of the data.

    `score` is its information criterion. `misfit` is a plainer one, which can be compared across ways to cut the data.
    """

    score: float
    misfit: float
    is_correlated: bool
    support: Support
    values: np.ndarray
    fitted: np.ndarray
    states: np.ndarray


@dataclass(frozen=True)
class Trials:
    """`problem` has a group for each piece of the data. Its unknowns are the given model's parameters, a coefficient
    for each of `penalties`, and the starting values, which alone differ from piece to piece.
    """

    problem: Problem
    penalties: np.ndarray

    @property
    def pieces(self) -> int:
        return len(self.problem.records)

    @property
    def observations(self) -> int:
        return int(self.problem.records.observations.sum())

    @property
    def coefficients(self) -> np.ndarray:
        """Their places among the unknowns."""
        return np.arange(len(self.problem.system.parameters))[-len(self.penalties) :]

    @property
    def starts(self) -> np.ndarray:
        return np.arange(len(self.problem.system.parameters), len(self.problem.unknowns.names))

    @property
    def freedom(self) -> int:
        """The observations less the unknowns that every candidate has."""
        free = self.problem.unknowns.free
        return int(self.observations - free[: self.coefficients[0]].sum() - self.pieces * free[self.starts].sum())

    def cut(self, offsets: np.ndarray) -> Trials:
        """The same rows as other pieces."""
        return replace(self, problem=replace(self.problem, records=replace(self.problem.records, offsets=offsets)))

    def reweighted(self, fitted: np.ndarray) -> Trials:
        """With weights under which the residuals of these fitted values have a variance of 1."""
        problem, measured = self.problem, self.problem.records.measured
        if not problem.noise.has_free_level:
            return self
        shape = self._noise_shape(fitted) if problem.noise.name == "additive" else np.ones_like(measured)
        weights = 1 / (shape * np.sqrt(np.nanmean((self._residuals(fitted) / shape) ** 2, axis=0) + self._floors**2))
        return replace(self, problem=replace(problem, records=replace(problem.records, weights=weights)))

    def _noise_shape(self, fitted: np.ndarray) -> np.ndarray:
        """Each measurement's deviation as `fit` would judge it, over the root mean square for its output."""
        cells, shape = self.cells(fitted), np.ones_like(fitted)
        floored = np.copysign(np.hypot(cells.residual, self._floors[cells.output]), cells.residual)
        no_leverage, no_unknowns = np.zeros(len(floored)), np.zeros(0, bool)
        verdict = judge_scatter(replace(cells, residual=floored), no_leverage, no_unknowns, "additive", may_vary=True)
        deviation = verdict.scatter.take(cells.pool).deviation(cells.fitted, cells.time)
        typical = np.sqrt(cells.by_pool(deviation**2) / np.bincount(cells.pool))
        shape[cells.row, cells.output] = deviation / typical[cells.pool]
        return shape

    def cells(self, fitted: np.ndarray) -> Cells:
        """The residuals of all pieces as one problem, with no slopes."""
        return Cells.along(self.problem, np.arange(self.pieces), fitted, np.empty((*fitted.shape, 0)), joint=True)

    def _residuals(self, fitted: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.problem.noise.residuals(fitted, self.problem.records.measured, self.problem.outputs)

    @cached_property
    def floors(self) -> np.ndarray:
        """The least noise of each output, on the scale of the weighted residuals."""
        return self._floors * np.sqrt(np.mean(np.atleast_2d(self.problem.records.weights) ** 2, axis=0))

    @cached_property
    def _floors(self) -> np.ndarray:
        """The least noise of each output, on the scale of the residuals."""
        measured = self.problem.records.measured
        return RESOLUTION * (spreads(measured) if self.problem.noise.name == "additive" else np.ones(measured.shape[1]))

    def share_lost(self, starts: Mapping[Support, np.ndarray]) -> float:
        """Of these models, the share that cannot be integrated over every piece."""
        groups = np.tile(np.arange(self.pieces), len(starts))
        states = self.problem.trace(np.vstack(list(starts.values())), groups, slopes=False).states
        return float(np.mean(~np.isfinite(states).reshape(len(starts), -1).all(axis=1)))

    def amplification(self, values: np.ndarray) -> float:
        """The most that a change in a piece's start grows along it, each state in units of its own spread."""
        trace = self.problem.trace(values, np.arange(self.pieces))
        if not np.isfinite(trace.states).all():
            return 0.0
        slopes = (
            trace.slopes[..., self.starts] * spreads(trace.states) / spreads(self.problem.records.measured)[:, None]
        )
        return float(np.abs(slopes).max())

    def fit(self, starts: Mapping[Support, np.ndarray]) -> list[Candidate]:
        """Descends from the values of each support. Those that cannot be integrated are left out."""
        size, supports = len(self.problem.unknowns.names), list(starts)
        batch = max(1, int(_BATCH_VALUES / size**2 / self.pieces))
        parts = (supports[first : first + batch] for first in range(0, len(supports), batch))
        return [found for part in parts for found in self._fit({support: starts[support] for support in part})]

    def _fit(self, starts: Mapping[Support, np.ndarray]) -> Iterable[Candidate]:
        problem, unknowns, pieces = self.problem, self.problem.unknowns, self.pieces
        values, groups = np.vstack(list(starts.values())), np.tile(np.arange(pieces), len(starts))
        held = np.zeros((len(starts), len(unknowns.names)), bool)
        for row, support in zip(held, starts, strict=True):
            row[np.delete(self.coefficients, support)] = True
        held = held.repeat(pieces, axis=0)
        values[held] = 0
        ends = minimize(
            problem.evaluator(groups),
            values,
            unknowns,
            held=held,
            shared=np.arange(len(unknowns.names)) <= self.coefficients[-1],
            blocks=pieces,
            tolerance=_CHI_SQUARE_TOLERANCE / self.observations,
            iterations=_ITERATIONS,
            damping=1e-5,
            race=np.zeros(len(starts), int),
        )
        trace, costs = problem.trace(ends.values, groups, slopes=False), ends.cost.reshape(-1, pieces).sum(axis=1)
        arrays = (np.split(array, len(starts)) for array in (ends.values, trace.fitted, trace.states))
        for support, cost, own, fitted, states in zip(starts, costs, *arrays, strict=True):
            if np.isfinite(cost):
                yield Candidate(*self._scores(support, cost, fitted), support, own, fitted, states)

    def _scores(self, support: Support, cost: float, fitted: np.ndarray) -> tuple[float, float, bool]:
        size, records = len(support), self.problem.records
        # The second part is the correction of AICc, without which few data are fitted by many terms.
        penalty = self.penalties[list(support)].sum() + 2 * size * (size + 1) / max(self.freedom - size - 1, 1e-3)
        if self.problem.noise.declared:
            return cost + penalty, cost + penalty, False
        independent, correlated, caution = weigh(self._residuals(fitted) * records.weights, records.group, self.floors)
        # Twice what a correlation must gain to count at all, so that chance rarely reaches it.
        is_correlated = bool(independent - correlated > np.log(self.observations))
        return correlated * self.freedom / self.observations + caution * penalty, independent + penalty, is_correlated


class Linearised:
    """The Gauss-Newton model of the cost around a candidate, in the coefficients of all terms, also those it lacks."""

    def __init__(self, trials: Trials, around: Candidate) -> None:
        unknowns, values = trials.problem.unknowns, around.values
        inside = (values[0] > unknowns.low) & (values[0] < unknowns.high)
        self._around, self._coefficients = around, trials.coefficients
        self._starts = trials.starts[unknowns.free[trials.starts]]
        self._parameters = np.flatnonzero(inside[: trials.coefficients[0]])
        by_piece = Quadratic(*trials.problem.measure(values, np.arange(trials.pieces))[:3])
        self._of_starts = Elimination(by_piece, np.arange(trials.coefficients[-1] + 1), self._starts)
        self._joint = joint = Quadratic(*(part.sum(axis=0) for part in self._of_starts.reduced))
        self._of_parameters = Elimination(joint, trials.coefficients, self._parameters)
        quadratic, floor = self._of_parameters.reduced, trials.observations * float(np.mean(trials.floors**2))
        if trials.problem.noise.declared:
            # That cost is a log likelihood already. Near this value, the regression's logarithm has a slope of 1.
            quadratic, floor = quadratic._replace(cost=np.array(float(trials.freedom))), 0
        self._variance = max(float(quadratic.cost), 0) / max(trials.freedom - len(around.support), 1)
        self.regression = Regression(quadratic, values[0, trials.coefficients], trials.freedom, floor)

    def standard_errors(self) -> np.ndarray:
        """Of the parameters and coefficients; NaN for those that are absent, on a bound or without effect."""
        moving = np.append(self._parameters, self._coefficients[list(self._around.support)])
        errors = np.full(len(self._joint.gradient), np.nan)
        variances = pseudo_inverse(self._joint.curvature[np.ix_(moving, moving)]).diagonal()
        errors[moving] = np.sqrt(np.where(variances > 0, variances * self._variance, np.nan))
        return errors

    def values(self, support: Support) -> np.ndarray:
        """Where the fit of another support is expected to end."""
        values, step = self._around.values.copy(), np.zeros(self._coefficients[-1] + 1)
        step[self._coefficients] = self.regression.coefficients(support) - values[0, self._coefficients]
        step[self._parameters] = self._of_parameters.follow(step[self._coefficients])
        values[:, : len(step)] += step
        values[:, self._starts] += self._of_starts.follow(step)
        return values
