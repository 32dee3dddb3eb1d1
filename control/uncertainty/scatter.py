"""How far measurements scatter: tests of one common and constant level, and the model that replaces it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from .cells import LEAST_COUNT, Cells
from .restricted import Contrasts

# How often each test may reject well-behaved data. With the others, they leave the answer alone 9 times in 10 or more.
_FALSE_LEVELS, _FALSE_DISPERSION = 0.01, 0.03
# Twice the log-likelihood that the best of the shapes must gain. Constant normal noise exceeds it 2 times in 100.
_SHAPE_GAIN = 5.0
# An output needs this many degrees of freedom for a level of its own, and this many for a shape.
_LEAST_FOR_LEVEL, _LEAST_FOR_SHAPE = 1.5, 5.0
# Residuals below this share of the data are the solver's error or rounding, and say nothing about the noise.
EXACT = 1e-6
# The candidates: a power of the fitted value over a floor, as a share of the largest; or a growth over the record.
_POWERS, _FLOORS, _GROWTHS = np.transpose(
    [
        (0, 1, 0),
        *((1, floor, 0) for floor in (1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-6)),
        *((0.5, floor, 0) for floor in (0.1, 0.01, 1e-4)),
        *((-1, floor, 0) for floor in (0.3, 0.03, 1e-3)),
        (-0.5, 0.01, 0),
        *((0, 1, sign * growth) for sign in (1, -1) for growth in (1, 2, 4)),
    ]
)
# Noise that grows with the value is by far the commonest, so any other shape must gain this much more.
_HANDICAPS = np.where(_POWERS > 0, 0, 3.0) * (np.arange(len(_POWERS)) > 0)
# A fit passes through the few points that a steep shape calls precise, so no residual is left to contradict the shape.
# The less usual ones therefore need these degrees of freedom.
_FREEDOM_NEEDED = np.where(_POWERS < 0, 16, np.where(_GROWTHS, 8 + 8 * np.abs(_GROWTHS), -np.inf))


class Scatter(NamedTuple):
    """The standard deviation `level * (|fitted| + floor)^power * exp(rate * (t - first))`, with t kept up to `last`.

    It is on the scale of the noise: of the value, of its logarithm, or in units of Poisson's deviation.
    The fields are numbers, or arrays with an entry for each of several pools.
    """

    level: Any
    power: Any = 0.0
    floor: Any = 1.0
    rate: Any = 0.0
    first: Any = 0.0
    last: Any = 0.0

    def deviation(self, fitted: np.ndarray, time: np.ndarray) -> np.ndarray:
        elapsed = np.fmin(np.fmax(time, self.first), self.last) - self.first
        return self.level * np.exp(self.power * np.log(np.abs(fitted) + self.floor) + self.rate * elapsed)

    def take(self, rows: Any) -> Scatter:
        return Scatter(*(field[rows] for field in self))

    @property
    def shaped(self) -> Any:
        return (self.power != 0) | (self.rate != 0)


class Verdict(NamedTuple):
    """For each pool: its own scatter and degrees of freedom, and whether its problem rejects one constant level."""

    scatter: Scatter
    freedom: np.ndarray
    rejected: np.ndarray


def is_exact(cells: Cells, logarithmic: bool) -> np.ndarray:
    """Which pools the model fits as closely as it can be computed."""
    return cells.by_pool(cells.residual**2) <= _exact_squares(cells, logarithmic)


def _exact_squares(cells: Cells, logarithmic: bool) -> np.ndarray:
    return EXACT**2 * cells.by_pool(np.ones_like(cells.measured) if logarithmic else cells.measured**2) + 1e-280


def overdispersed(cells: Cells, leverage: np.ndarray) -> np.ndarray:
    """Which pools have a Pearson statistic too large for Poisson's noise, whose variance is larger for small counts."""
    share = np.minimum(cells.fitted / LEAST_COUNT, 1).clip(0)
    mean = cells.by_pool((1 - leverage) * share) + 1e-9
    variance = cells.by_pool((1 - leverage) * share * (2 * share + 1 / np.maximum(cells.fitted, LEAST_COUNT))) + 1e-9
    # Wilson and Hilferty's cube root makes a sum of squares nearly normal.
    spread = variance / (9 * mean**2)
    z = (np.cbrt(cells.by_pool(cells.residual**2) / mean) - 1 + spread) / np.sqrt(spread)
    return (z > -ndtri(_FALSE_DISPERSION / cells.pools_beside)) & (mean >= _LEAST_FOR_LEVEL)


def judge_scatter(cells: Cells, leverage: np.ndarray, absorbed: np.ndarray, noise: str, may_vary: Any) -> Verdict:
    """Fits each pool's scatter by restricted maximum likelihood. `absorbed` is as for `Contrasts`.

    Only the pools that `may_vary` can be given a shape.
    A shape is kept if a likelihood-ratio test calls for it, and the levels are compared by Bartlett's test.
    Residuals that follow each other hold less evidence, so both statistics are scaled down for that.
    """
    # A known start that is measured without error says nothing about the noise.
    counted = cells.slopes.any(axis=1) | (cells.residual != 0)
    freedom, rounding = cells.by_pool(counted * (1 - leverage)), _rounding(cells, noise)
    squares, least = cells.residual**2 + rounding, _exact_squares(cells, noise != "additive")
    candidates, contrasts = _candidates(cells), Contrasts.of(cells, absorbed)
    contrast_freedom = contrasts.freedom(cells) - cells.by_pool(1 - counted)
    losses = np.where(contrast_freedom >= _FREEDOM_NEEDED[:, None], _HANDICAPS[:, None], np.inf)
    if noise == "poisson":
        # Besides a constant factor, counts have only the negative binomial's variance, which is quadratic.
        losses[~np.isin(_POWERS, (0, 0.5))] = np.inf
    for batch in contrasts.batches(len(losses)):
        log_variance = 2 * _log_shapes(cells, candidates, batch)
        weights = np.exp(-log_variance)
        volumes, left = contrasts.solve(cells, weights[:, None] * contrasts.columns.T)
        left += cells.by_pool(weights * rounding)
        losses[batch] += cells.by_pool(counted * log_variance) + volumes + contrast_freedom * np.log(left)
    pools, best = np.arange(len(freedom)), losses.argmin(axis=0)

    def shapes(choice: np.ndarray) -> tuple[Scatter, np.ndarray]:
        shape = Scatter(np.ones(len(pools)), *(field[choice, pools] for field in candidates[1:]))
        return shape, shape.take(cells.pool).deviation(cells.fitted, cells.time)

    # What chance alone would give is taken off the squared correlation.
    correlation = cells.lag_correlation(cells.residual / shapes(best)[1]).clip(0, 0.99)
    persistence = np.maximum(correlation**2 - 1 / np.maximum(freedom, 1), 0)
    redundancy = (1 + persistence) / (1 - persistence)
    testable = ~is_exact(cells, noise != "additive")
    gain, needed = (losses[0] - losses[best, pools]) / redundancy, _SHAPE_GAIN + 2 * np.log(cells.pools_beside)
    if noise == "poisson":
        # Counts that scatter too much nearly always do so more where they are large.
        suspect, needed = overdispersed(cells, leverage), np.where(_POWERS[best] > 0, 2.0, needed)
        testable &= suspect
    shaped = testable & may_vary & (contrast_freedom >= _LEAST_FOR_SHAPE) & (gain > needed)
    shape, deviation = shapes(best * shaped)
    variance = np.maximum(cells.by_pool(squares / deviation**2), least * ~shaped) / np.maximum(freedom, 1e-9)
    if noise == "poisson":
        variance = np.where(shaped, variance, np.where(suspect, np.maximum(variance, 1), 1))
    else:
        suspect = shaped | (testable & _levels_differ(cells, variance, freedom / redundancy, freedom))
        variance = np.where(freedom >= _LEAST_FOR_LEVEL, variance, _borrowed(cells, squares, freedom, noise, least))
    rejected = np.bincount(cells.pool_problem, suspect)[cells.pool_problem] > 0
    return Verdict(shape._replace(level=np.sqrt(variance)), freedom, rejected)


def _rounding(cells: Cells, noise: str) -> np.ndarray:
    """A measurement of exactly 0 was rounded, at worst to the smallest value that was recorded."""
    sizes = np.where(cells.measured == 0, np.inf, np.abs(cells.measured))
    smallest = np.nan_to_num(np.minimum.reduceat(sizes, cells.pool_starts), posinf=0)[cells.pool]
    if noise != "additive":
        return np.zeros_like(smallest)
    return (cells.measured == 0) * cells.slopes.any(axis=1) * smallest**2 / 12


def _candidates(cells: Cells) -> Scatter:
    """Every shape at a level of 1, with fields of the shape `(candidate, pool)`."""
    largest = np.maximum.reduceat(np.abs(cells.fitted), cells.pool_starts) + 1e-100
    first, last = (np.nan_to_num(end.reduceat(cells.time, cells.pool_starts)) for end in (np.fmin, np.fmax))
    rates = _GROWTHS[:, None] / np.where(last > first, last - first, np.inf)
    return Scatter(1.0, *np.broadcast_arrays(_POWERS[:, None], _FLOORS[:, None] * largest, rates, first, last))


def _log_shapes(cells: Cells, candidates: Scatter, chosen: np.ndarray) -> np.ndarray:
    """The log deviation `(candidate, cell)` under each chosen candidate, up to a constant in each pool."""
    first, last = candidates.first[0, cells.pool], candidates.last[0, cells.pool]
    size = np.abs(cells.fitted) / candidates.floor[0, cells.pool]
    elapsed = (np.fmin(np.fmax(cells.time, first), last) - first) / np.where(last > first, last - first, np.inf)
    return _POWERS[chosen, None] * np.log(size + _FLOORS[chosen, None]) + _GROWTHS[chosen, None] * elapsed


def _levels_differ(cells: Cells, variance: np.ndarray, effective: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Bartlett's test within each problem, for each of its pools."""
    owner, used = cells.pool_problem, freedom >= _LEAST_FOR_LEVEL
    effective = np.where(used, np.maximum(effective, 1), 0)
    total, others = np.bincount(owner, effective) + 1e-9, np.bincount(owner, used) - 1
    common = np.bincount(owner, effective * variance) / total + 1e-300
    statistic = np.bincount(owner, effective * np.log(common[owner] / (variance + 1e-300)))
    correction = 1 + (np.bincount(owner, used / np.maximum(effective, 1)) - 1 / total) / (3 * np.maximum(others, 1))
    return ((others > 0) & (statistic > correction * chdtri(np.maximum(others, 1), _FALSE_LEVELS)))[owner]


def _borrowed(cells: Cells, squares: np.ndarray, freedom: np.ndarray, noise: str, least: np.ndarray) -> np.ndarray:
    """The variance for a pool that is too small to show its own: the others' largest, relative to the data's size."""
    counts = cells.by_pool(np.ones_like(squares))
    size = cells.by_pool(cells.measured**2) / counts + 1e-280 if noise == "additive" else np.ones_like(counts)
    own = np.maximum(cells.by_pool(squares), least) / np.maximum(freedom, 1)
    relative = np.zeros(cells.pool_problem.max() + 1)
    np.maximum.at(relative, cells.pool_problem, own / size * (freedom >= _LEAST_FOR_LEVEL))
    return np.maximum(relative[cells.pool_problem] * size, own)
