"""The residuals of plain fits as flat arrays, so that thousands of groups are tested at once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ..fitting.problem import Problem

# A mean count below this is taken as this, so that one stray count does not outweigh all the other residuals.
LEAST_COUNT = 0.1


def starts_of(labels: np.ndarray) -> np.ndarray:
    """Where each run of equal labels begins."""
    return np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))


def gram(left: np.ndarray, right: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """`left' right` over each run of rows. It goes column by column, so that memory stays that of the arguments."""
    return np.stack([np.add.reduceat(column[:, None] * right, starts) for column in left.T], axis=1)


def times_own(rows: np.ndarray, matrices: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each row times the matrix of its owner."""
    return sum((column[:, None] * matrices[owners, i] for i, column in enumerate(rows.T)), np.zeros(matrices.shape[2]))


@dataclass(frozen=True)
class Cells:
    """One entry for each measurement, in order of output, of fit and then of time.

    A series is one output of one fit. A pool is the series that have one kind of noise: each series by itself, or all
    of an output if the fits share unknowns and so are one problem.

    `residual` is measured less fitted and `slopes` are the derivatives of the fitted value, on the scale on which the
    noise is assumed constant: as they are, in logarithms, or over the root of a mean count.
    """

    fit: np.ndarray
    output: np.ndarray
    row: np.ndarray
    problem: np.ndarray
    time: np.ndarray
    measured: np.ndarray
    fitted: np.ndarray
    residual: np.ndarray
    slopes: np.ndarray

    @classmethod
    def at(cls, problem: Problem, groups: np.ndarray, values: np.ndarray, joint: bool) -> Cells:
        trace = problem.trace(values, groups)
        return cls.along(problem, groups, trace.fitted, trace.slopes[..., problem.unknowns.free], joint)

    @classmethod
    def along(cls, problem: Problem, groups: np.ndarray, curves: np.ndarray, slopes: np.ndarray, joint: bool) -> Cells:
        """From the fitted outputs at each row of these groups, and their slopes `(row, output, unknown)`."""
        records, rows = problem.records, problem.records.rows(groups)
        output, place = np.nonzero(np.isfinite(records.measured[rows]).T)
        fit = np.repeat(np.arange(len(groups)), np.diff(records.offsets)[groups])[place]
        measured, fitted = records.measured[rows[place], output], curves[place, output]
        residual, slopes = measured - fitted, slopes[place, output]
        if problem.noise.name == "log":
            size = np.maximum(fitted, 1e-12 * measured)
            residual, slopes = np.log(measured / size), slopes / size[:, None]
        elif problem.noise.name == "poisson":
            size = np.sqrt(np.maximum(fitted, LEAST_COUNT))
            residual, slopes = residual / size, slopes / size[:, None]
        # A measurement at rest has no finite time.
        time = np.where(np.isfinite(records.clock[rows[place]]), records.clock[rows[place]], np.nan)
        return cls(fit, output, rows[place], fit * (not joint), time, measured, fitted, residual, slopes)

    def take(self, kept: np.ndarray) -> Cells:
        return Cells(*(getattr(self, name)[kept] for name in self.__dataclass_fields__))

    def weighted(self, weights: np.ndarray) -> Cells:
        return replace(self, residual=self.residual * weights, slopes=self.slopes * weights[:, None])

    @cached_property
    def series_starts(self) -> np.ndarray:
        return starts_of(self.output * (self.fit.max() + 1) + self.fit)

    @cached_property
    def pool_starts(self) -> np.ndarray:
        return starts_of(self.output * (self.fit.max() + 1) + self.problem)

    @cached_property
    def series(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.series_starts)), np.diff(self.series_starts, append=len(self.fit)))

    @cached_property
    def pool(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.pool_starts)), np.diff(self.pool_starts, append=len(self.fit)))

    @cached_property
    def pool_problem(self) -> np.ndarray:
        return self.problem[self.pool_starts]

    @cached_property
    def pools_beside(self) -> np.ndarray:
        """For each pool, how many pools its problem has."""
        return np.bincount(self.pool_problem)[self.pool_problem]

    @cached_property
    def linked(self) -> np.ndarray:
        """Whether the next entry is of the same series."""
        return np.append(self.series[1:] == self.series[:-1], False)

    def by_pool(self, values: np.ndarray) -> np.ndarray:
        """Sums along the last axis."""
        return np.add.reduceat(values, self.pool_starts, axis=-1)

    def series_by_pool(self, values: np.ndarray) -> np.ndarray:
        """As `by_pool`, for values by series."""
        return np.add.reduceat(values, self.series[self.pool_starts], axis=-1)

    def lag_correlation(self, residual: np.ndarray) -> np.ndarray:
        """Of each pool's residuals with those that follow them."""
        return self.by_pool(residual * np.roll(residual, -1) * self.linked) / (self.by_pool(residual**2) + 1e-300)
