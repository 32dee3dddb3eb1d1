"""The posterior density of a fit, as a target for the sampler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ...surrogate.support.errors import InputError
from ..fitting.problem import Problem
from ..uncertainty.assessment import Assessment
from ..uncertainty.information import curvature_at
from .proposal import Mode, Target

MAX_UNKNOWNS = 60
# Data that the model fits exactly are given this much noise, as a share of their size. The posterior would otherwise
# be narrower than the solver's error.
_LEAST_NOISE = 1e-4


@dataclass(frozen=True)
class Density:
    """The joint posterior of some `rows` of an optimum: one by itself, or all if they share unknowns.

    `report` is told how many trajectories each batch has.
    """

    assessment: Assessment
    rows: np.ndarray
    report: Callable[[int], object]

    @cached_property
    def places(self) -> np.ndarray:
        """For each row and unknown, its place among the values that are sampled, or -1 if it is fixed."""
        optimum = self.assessment.optimum
        shared, own = optimum.study.shared, optimum.problem.unknowns.free & ~optimum.study.shared
        places = np.full((len(self.rows), len(own)), -1)
        places[:, shared] = np.arange(shared.sum())
        places[:, own] = shared.sum() + np.arange(len(self.rows) * own.sum()).reshape(len(self.rows), -1)
        return places

    def target(self) -> Target:
        optimum = self.assessment.optimum
        unknowns, dataset = optimum.problem.unknowns, optimum.study.dataset
        if self.places.max() >= MAX_UNKNOWNS:
            raise InputError(
                f"A posterior may have {MAX_UNKNOWNS} unknowns, and this one has {self.places.max() + 1}; fix or share "
                "more of them, or use fit."
            )
        labels = [f"[{dataset.labels[group]}]" * (len(dataset.order) > 1) for group in optimum.groups[self.rows]]
        pairs = list(zip(unknowns.names, optimum.study.shared, strict=True))
        names = self._joined(
            np.array([[name if shared else name + label for name, shared in pairs] for label in labels])
        )
        low, high = (self._joined(np.broadcast_to(edge, self.places.shape)) for edge in (unknowns.low, unknowns.high))
        rivals = np.array([rival.values for rival in optimum.rivals if rival.row in self.rows])
        minima = [optimum.solution.values[self.rows], *rivals.reshape(-1, *self.places.shape)]
        exact, quick = (
            partial(self._log_density, replace(each, priors=None)) for each in (optimum.problem, optimum.quick)
        )
        return Target(names.tolist(), low, high, exact, [self._mode(values) for values in minima], quick)

    def _joined(self, by_row: np.ndarray) -> np.ndarray:
        joined = np.empty(self.places.max() + 1, by_row.dtype)
        joined[self.places[self.places >= 0]] = by_row[self.places >= 0]
        return joined

    @cached_property
    def _variance(self) -> float:
        """What the cost is divided by: the noise's variance, widened as far as the fit's errors were."""
        assessment, optimum = self.assessment, self.assessment.optimum
        problem, calibration = optimum.problem, assessment.calibration
        variance = (calibration.variance * calibration.widening(assessment.inverse).max(axis=1))[self.rows].max()
        if np.isnan(variance):
            raise InputError("There are too few measurements to estimate the noise; give it in [noise], or as sigma.")
        if not problem.noise.has_free_level or optimum.study.options.sigma:
            return variance
        records = problem.records.take(optimum.groups[self.rows])
        sizes = records.weights * (records.measured if problem.noise.name == "additive" else 1.0)
        return max(variance, _LEAST_NOISE**2 * np.nanmedian(sizes**2) * (not assessment.findings), 1e-200)

    def _log_density(self, problem: Problem, joined: np.ndarray) -> np.ndarray:
        """An estimated noise level is integrated out under Jeffreys' prior, which gives Student's form."""
        assessment, optimum = self.assessment, self.assessment.optimum
        values = np.where(self.places >= 0, joined[:, self.places], problem.unknowns.low).reshape(
            -1, self.places.shape[1]
        )
        cost = (
            problem.cost(values, np.tile(optimum.groups[self.rows], len(joined))).reshape(len(joined), -1).sum(axis=1)
        )
        self.report(len(values))
        freedom = assessment.calibration.freedom[self.rows[0]]
        if not problem.noise.declared:
            cost = (cost - assessment.least[self.rows].sum()) / self._variance
            if np.isfinite(freedom):
                cost = (freedom + assessment.inverse.rank[self.rows[0]]) * np.log1p(np.maximum(cost / freedom, -0.9))
        if (priors := optimum.problem.priors) is not None:
            shares = np.where(optimum.study.shared, 1 / len(self.rows), 1.0)
            cost = cost + (priors(values)[0] @ shares).reshape(len(joined), -1).sum(axis=1)
        return -cost / 2

    def _mode(self, values: np.ndarray) -> Mode:
        optimum = self.assessment.optimum
        curvatures = curvature_at(optimum, values, optimum.groups[self.rows])[1] / self._variance
        # The last row and column collect the fixed unknowns.
        precision = np.zeros((self.places.max() + 2,) * 2)
        np.add.at(precision, (self.places[:, :, None], self.places[:, None, :]), np.nan_to_num(curvatures))
        return Mode(self._joined(values), precision[:-1, :-1])
