"""Coordinates in which a posterior is as nearly normal as a change of each unknown by itself can make it."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

_EDGE = 1e-15


class Warp(enum.IntEnum):
    """A ridge in a sum is straight in LINEAR coordinates, and one in a product in LOG coordinates.

    The probits make a distribution that is flat over its range normal, and ASINH draws in heavy tails.
    """

    LINEAR = 0
    LOG = 1
    PROBIT = 2
    PROBIT_OF_LOG = 3
    ASINH = 4


@dataclass(frozen=True)
class Chart:
    """A `Warp` for each unknown. ASINH is linear within `scale` of `centre`, and logarithmic beyond."""

    low: np.ndarray
    high: np.ndarray
    warps: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def plain(cls, low: np.ndarray, high: np.ndarray) -> Chart:
        """Logarithms of the positive unknowns."""
        return cls(low, high, np.where(low > 0, Warp.LOG, Warp.LINEAR), (low + high) / 2, high - low)

    @cached_property
    def _columns(self) -> list[tuple[Warp, np.ndarray]]:
        return [(warp, np.flatnonzero(self.warps == warp)) for warp in Warp if warp and warp in self.warps]

    def _ends(self, warp: Warp, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and the width of the range that a probit spreads out."""
        low, high = self.low[columns], self.high[columns]
        return (low, high - low) if warp == Warp.PROBIT else (np.log(low), np.log(high / low))

    def forward(self, values: np.ndarray) -> np.ndarray:
        points = values.copy()
        for warp, columns in self._columns:
            x = values[:, columns]
            if warp in (Warp.LOG, Warp.PROBIT_OF_LOG):
                x = np.log(np.maximum(x, 1e-300))
            if warp in (Warp.PROBIT, Warp.PROBIT_OF_LOG):
                start, width = self._ends(warp, columns)
                x = ndtri(np.clip((x - start) / width, _EDGE, 1 - _EDGE))
            if warp == Warp.ASINH:
                x = np.arcsinh((x - self.centre[columns]) / self.scale[columns])
            points[:, columns] = x
        return points

    def backward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at these points, and the logarithm of each value's slope in its coordinate."""
        values, log_slopes = points.copy(), np.zeros_like(points)
        for warp, columns in self._columns:
            x, log_slope = points[:, columns], 0.0
            if warp in (Warp.PROBIT, Warp.PROBIT_OF_LOG):
                start, width = self._ends(warp, columns)
                x, log_slope = start + width * ndtr(x), np.log(width / math.sqrt(math.tau)) - x * x / 2
            if warp in (Warp.LOG, Warp.PROBIT_OF_LOG):
                x, log_slope = np.exp(x), log_slope + x
            if warp == Warp.ASINH:
                scale = self.scale[columns]
                x, log_slope = self.centre[columns] + scale * np.sinh(x), np.log(scale * np.cosh(x))
            values[:, columns], log_slopes[:, columns] = x, log_slope
        return values, log_slopes

    def fitted(self, values: np.ndarray, weights: np.ndarray) -> Chart:
        """The warps under which a normal distribution gives the weighted draws the highest likelihood (Box-Cox)."""
        size = len(self.low)
        lower, centre, upper = np.quantile(values, [0.25, 0.5, 0.75], axis=0, weights=weights, method="inverted_cdf")
        base = replace(self, centre=centre, scale=np.maximum(upper - lower, 1e-12 * (self.high - self.low)))
        possible = {Warp.LOG: self.low >= 0, Warp.PROBIT_OF_LOG: self.low > 0}
        charts = [replace(base, warps=np.where(possible.get(warp, True), warp, np.zeros(size, int))) for warp in Warp]
        points = [chart.forward(values) for chart in charts]
        log_slopes = np.array([weights @ chart.backward(own)[1] for chart, own in zip(charts, points, strict=True)])
        covariance = np.cov(np.hstack(points).T, aweights=weights, ddof=0)
        covariance += np.diag(1e-13 * covariance.diagonal() + 1e-300)
        every = np.arange(size)

        def losses(choices: np.ndarray) -> np.ndarray:
            rows = choices * size + every
            volume = np.linalg.slogdet(covariance[rows[:, :, None], rows[:, None, :]])[1] / 2
            return volume + log_slopes[choices, every].sum(axis=1)

        # A ridge is straight only once all its unknowns have the right warp, so each warp is first tried on all.
        choices = np.repeat(np.arange(len(Warp))[:, None], size, axis=1)
        for column in [*every, *every]:
            trials = np.repeat(choices[:, None], len(Warp), axis=1)
            trials[:, :, column] = np.arange(len(Warp))
            choices[:, column] = losses(trials.reshape(-1, size)).reshape(len(choices), -1).argmin(axis=1)
            choices = np.unique(choices, axis=0) if column == every[-1] else choices
        best = choices[losses(choices).argmin()]
        return replace(base, warps=np.array([charts[warp].warps[column] for column, warp in enumerate(best)]))
