"""The density to be sampled, and the distribution that proposes points for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .bends import Bend, fit_bends, log_volume
from .charts import Chart
from .mixture import Mixture, cholesky, fit_mixture

LogDensity = Callable[[np.ndarray], np.ndarray]

# Beside the fitted mixture, a proposal keeps these shares for a wide copy of it, for the modes that the fit found and
# for the whole of the ranges. They bound the importance weights wherever the draws so far have not been.
_WIDE_SHARE, _MODES_SHARE, _RANGES_SHARE = 0.04, 0.02, 0.02
_HEAVY_TAILS = 3.0
_LARGEST_BATCH = 8192
_NUDGE = 1e-3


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


class Coordinates(NamedTuple):
    """A chart, and then any bends."""

    chart: Chart
    bends: Sequence[Bend] = ()

    def forward(self, values: np.ndarray) -> np.ndarray:
        points = self.chart.forward(values)
        for bend in self.bends:
            points = bend.forward(points)
        return points

    def backward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at these points, and the logarithm of the Jacobian of the values in the coordinates."""
        log_jacobian = np.zeros(len(points))
        for bend in reversed(self.bends):
            points, own = bend.backward(points)
            log_jacobian += own
        values, log_slopes = self.chart.backward(points)
        return values, log_jacobian + log_slopes.sum(axis=1)


@dataclass(frozen=True)
class Proposal:
    """A mixture in some coordinates. Its densities are those of the values themselves."""

    coordinates: Coordinates
    mixture: Mixture

    @classmethod
    def around_modes(cls, target: Target) -> Proposal:
        """Laplace's approximation at each mode, with heavier tails."""
        coordinates = Coordinates(Chart.plain(target.low, target.high))
        return cls._guarded(target, coordinates, _at_modes(target, coordinates))

    @classmethod
    def fitted(cls, target: Target, values: np.ndarray, weights: np.ndarray | None = None) -> Proposal:
        if weights is None:
            # Resampling repeats draws, and a repeat is no new evidence of the shape.
            _, rows, counts = np.unique(values.sum(axis=1), return_index=True, return_counts=True)
            values, weights = values[rows], counts.astype(float)
        kept = weights > 1e-6 * weights.max()
        values, weights = values[kept], weights[kept] / weights[kept].sum()
        plain, choices = Chart.plain(target.low, target.high), []
        # Warps that suit each unknown by itself may twist a ridge that a bend would have straightened.
        for chart in (plain, plain.fitted(values, weights)):
            bends, points = fit_bends(chart.forward(values), weights)
            coordinates = Coordinates(chart, bends)
            choices.append(
                (log_volume(points, weights) + weights @ coordinates.backward(points)[1], coordinates, points)
            )
        _, coordinates, points = min(choices, key=lambda choice: choice[0])
        return cls._guarded(target, coordinates, fit_mixture(points, weights))

    @classmethod
    def _guarded(cls, target: Target, coordinates: Coordinates, core: Mixture) -> Proposal:
        guards = [
            (
                _WIDE_SHARE,
                replace(core, factors=1.5 * core.factors, freedoms=np.full_like(core.freedoms, _HEAVY_TAILS)),
            ),
            (_MODES_SHARE, _at_modes(target, coordinates)),
            (_RANGES_SHARE, _over_ranges(coordinates.chart)),
        ]
        return cls(coordinates, Mixture.joined([(1 - sum(share for share, _ in guards), core), *guards]))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent values, and the log density of each."""
        return self.at(self.mixture.draw(count, rng))

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at these coordinates, and the log density of each."""
        values, log_jacobian = self.coordinates.backward(points)
        return values, self.mixture.evaluate(points)[0] - log_jacobian


def _over_ranges(chart: Chart) -> Mixture:
    """One component that covers the box."""
    margin = 0.02 * (chart.high - chart.low)
    # A range over decades is covered down to its low end.
    low = np.where(chart.low > 0, np.minimum(chart.low + margin, 1.2 * chart.low), chart.low + margin)
    first, last = chart.forward(np.array([low, chart.high - margin]))
    return Mixture(np.ones(1), (first + last)[None] / 2, np.diag(last - first)[None] / 3, np.full(1, 8.0))


def _at_modes(target: Target, coordinates: Coordinates) -> Mixture:
    """The ranges limit the spread along directions that have no curvature."""
    plain = Chart.plain(target.low, target.high)
    first, last = plain.forward(np.array([target.low, target.high]))
    means, covariances = [], []
    for values, precision in target.modes:
        point = plain.forward(values[None])
        slopes = np.exp(plain.backward(point)[1][0])
        information = precision * np.outer(slopes, slopes) + np.diag(12 / (last - first) ** 2)
        sizes = np.sqrt(information.diagonal())
        levels, directions = np.linalg.eigh(information / np.outer(sizes, sizes))
        factor = directions / np.sqrt(np.maximum(levels, 1e-14)) / sizes[:, None]
        # A mode on a bound has no coordinate under a probit, so it moves a little way in.
        margin = 0.1 * np.minimum(np.linalg.norm(factor, axis=1), last - first)
        point = np.clip(point, first + margin, last - margin)
        # The factor is carried into the coordinates by a finite difference.
        mapped = coordinates.forward(plain.backward(np.vstack([point, point + _NUDGE * factor.T]))[0])
        spread = (mapped[1:] - mapped[0]) / _NUDGE
        means.append(mapped[0])
        covariances.append(spread.T @ spread)
    count, freedom = len(means), 4.0 + len(first) / 2
    return Mixture(np.full(count, 1 / count), np.array(means), cholesky(np.array(covariances)), np.full(count, freedom))
