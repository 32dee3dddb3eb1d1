"""The density to be sampled, and the distribution that proposes points for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .charts import Chart
from .mixture import Mixture, cholesky, fit_mixture

LogDensity = Callable[[np.ndarray], np.ndarray]

# Beside the fitted mixture, a proposal keeps these shares for a wide copy of it, for the modes that the fit found and
# for the whole of the ranges. They bound the importance weights wherever the draws so far have not been.
_WIDE_SHARE, _MODES_SHARE, _RANGES_SHARE = 0.04, 0.02, 0.02
_HEAVY_TAILS = 3.0
_LARGEST_BATCH = 8192


class Mode(NamedTuple):
    """A local maximum, and the curvature of -log density there."""

    values: np.ndarray
    precision: np.ndarray


@dataclass(frozen=True)
class Target:
    """A density on a box. `exact` gives its logarithm, up to a constant, for each row of a batch.

    `quick` is an approximation of `exact` that costs less, if there is one. `modes` has at least one entry.
    """

    names: Sequence[str]
    low: np.ndarray
    high: np.ndarray
    exact: LogDensity
    modes: Sequence[Mode]
    quick: LogDensity | None = None

    def evaluate(self, values: np.ndarray, exact: bool = False) -> np.ndarray:
        """The log density, which is -inf outside the box and wherever it cannot be computed."""
        function = self.exact if exact or self.quick is None else self.quick
        inside = np.flatnonzero(((values > self.low) & (values < self.high)).all(axis=1))
        result = np.full(len(values), -np.inf)
        for first in range(0, len(inside), _LARGEST_BATCH):
            rows = inside[first : first + _LARGEST_BATCH]
            result[rows] = function(values[rows])
        return np.where(np.isfinite(result), result, -np.inf)


@dataclass(frozen=True)
class Proposal:
    """A mixture in the coordinates of a chart. Its densities are those of the values themselves."""

    chart: Chart
    mixture: Mixture

    @classmethod
    def around_modes(cls, target: Target) -> Proposal:
        """Laplace's approximation at each mode, with heavier tails."""
        chart = Chart.plain(target.low, target.high)
        return cls._guarded(target, chart, _at_modes(target, chart))

    @classmethod
    def fitted(cls, target: Target, values: np.ndarray, weights: np.ndarray | None = None) -> Proposal:
        if weights is None:
            # Resampling repeats draws, and a repeat is no new evidence of the shape.
            _, rows, counts = np.unique(values.sum(axis=1), return_index=True, return_counts=True)
            values, weights = values[rows], counts.astype(float)
        kept = weights > 1e-6 * weights.max()
        values, weights = values[kept], weights[kept] / weights[kept].sum()
        chart = Chart.plain(target.low, target.high).fitted(values, weights)
        return cls._guarded(target, chart, fit_mixture(chart.forward(values), weights))

    @classmethod
    def _guarded(cls, target: Target, chart: Chart, core: Mixture) -> Proposal:
        wide = replace(core, factors=1.5 * core.factors, freedoms=np.full_like(core.freedoms, _HEAVY_TAILS))
        guards = [(_WIDE_SHARE, wide), (_MODES_SHARE, _at_modes(target, chart)), (_RANGES_SHARE, _over_ranges(chart))]
        return cls(chart, Mixture.joined([(1 - sum(share for share, _ in guards), core), *guards]))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent values, and the log density of each."""
        return self.at(self.mixture.draw(count, rng))

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at these coordinates, and the log density of each."""
        values, log_slopes = self.chart.backward(points)
        return values, self.mixture.evaluate(points)[0] - log_slopes.sum(axis=1)


def _over_ranges(chart: Chart) -> Mixture:
    """One component that covers the box."""
    margin = 0.02 * (chart.high - chart.low)
    # A range over decades is covered down to its low end.
    low = np.where(chart.low > 0, np.minimum(chart.low + margin, 1.2 * chart.low), chart.low + margin)
    first, last = chart.forward(np.array([low, chart.high - margin]))
    return Mixture(np.ones(1), (first + last)[None] / 2, np.diag(last - first)[None] / 3, np.full(1, 8.0))


def _at_modes(target: Target, chart: Chart) -> Mixture:
    """The ranges limit the spread along directions that have no curvature."""
    plain = Chart.plain(target.low, target.high)
    widths = np.ptp(plain.forward(np.array([target.low, target.high])), axis=0)
    means, covariances = [], []
    for values, precision in target.modes:
        point = plain.forward(values[None])
        slopes = np.exp(plain.backward(point)[1][0])
        information = precision * np.outer(slopes, slopes) + np.diag(12 / widths**2)
        sizes = np.sqrt(information.diagonal())
        levels, directions = np.linalg.eigh(information / np.outer(sizes, sizes))
        covariance = (directions / np.maximum(levels, 1e-14)) @ directions.T / np.outer(sizes, sizes)
        # A mode on a bound has no coordinate under a probit, so it moves a little way in.
        margin = 0.1 * np.minimum(np.sqrt(covariance.diagonal()), widths)
        first, last = plain.forward(np.array([target.low, target.high]))
        inner, log_slopes = plain.backward(np.clip(point, first + margin, last - margin))
        mean = chart.forward(inner)
        stretch = np.exp(log_slopes - chart.backward(mean)[1])[0]
        means.append(mean[0])
        covariances.append(covariance * np.outer(stretch, stretch))
    count, freedom = len(means), 4.0 + len(widths) / 2
    return Mixture(np.full(count, 1 / count), np.array(means), cholesky(np.array(covariances)), np.full(count, freedom))
