"""The unknowns of a fit: their bounds, their scales, and where a search starts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_WIDE = 10
_DECADES_ABOVE_ZERO = 5


class Unknowns:
    """Named values between bounds. The solver sees each in a unit interval, logarithmic if its range is wide.

    An unknown whose bounds are equal is fixed.
    """

    def __init__(self, names: Sequence[str], low: ArrayLike, high: ArrayLike) -> None:
        self.names = tuple(names)
        self.low, self.high = np.asarray(low, float), np.asarray(high, float)
        self.free = self.low < self.high
        self.logarithmic = (self.low > 0) & (self.high >= _WIDE * self.low)
        self._origin = self._warped(self.low)
        self._span = np.where(self.free, self._warped(self.high) - self._origin, 1)

    def _warped(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=np.array(values, float), where=self.logarithmic)

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        return (self._warped(np.clip(values, self.low, self.high)) - self._origin) / self._span

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        values = self._origin + unit * self._span
        np.exp(values, out=values, where=self.logarithmic)
        return np.where(unit <= 0, self.low, np.where(unit >= 1, self.high, np.minimum(values, self.high)))

    def slope(self, values: np.ndarray) -> np.ndarray:
        """d value / d unit."""
        return np.where(self.logarithmic, values, 1) * self._span

    def starts(self, count: int, seed: int | Sequence[int]) -> np.ndarray:
        """A Latin hypercube. A range from zero gives no hint of scale, so half its starts spread over decades."""
        random = np.random.default_rng(seed)
        strata = random.permuted(np.tile(np.arange(count), (len(self.names), 1)), axis=1).T
        unit = (strata + random.uniform(size=strata.shape)) / count
        spread = (self.low == 0) & (np.arange(count) % 2 == 1)[:, None]
        return self.from_unit(np.where(spread, 10 ** (_DECADES_ABOVE_ZERO * (unit - 1)), unit))
