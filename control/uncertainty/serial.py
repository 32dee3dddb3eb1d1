"""Residuals that follow each other: a test for them, and what they do to the variance of the estimates.

Their model is white noise plus a first-order autoregression along the rows, which also describes a slow misfit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .cells import Cells, gram, times_own

# How often the test may reject independent residuals.
_FALSE_ALARMS = 0.025
_LEAST_FREEDOM = 5
# The grid over which the model is averaged: correlation lengths in rows, from this to a share of the longest series,
# and the shares of the variance that are correlated, with their prior weights.
_SHORTEST, _LONGEST_SHARE, _LENGTHS = 0.6, 0.5, 10
_SHARES, _SHARE_WEIGHTS = np.array([1.0, 0.7, 0.3]), np.array([0.6, 0.25, 0.15])
_MOST_ENTRIES = 2_000_000


class ScoreVariance(NamedTuple):
    """`matrices` has the variance of J'r for each series, and `freedom` says for each pool how well that is known."""

    matrices: np.ndarray
    freedom: np.ndarray


def follow_each_other(cells: Cells, influence: np.ndarray) -> np.ndarray:
    """Which pools fail a one-sided Durbin-Watson test. `influence` is `slopes` times the inverse of their Gram matrix.

    A fit makes neighbouring residuals anticorrelated, by the entries next to the diagonal of its hat matrix.
    """
    freedom = cells.by_pool(1 - (influence * cells.slopes).sum(axis=1))
    neighbours = cells.by_pool((influence * np.roll(cells.slopes, -1, axis=0)).sum(axis=1) * cells.linked)
    usable = np.maximum(freedom, _LEAST_FREEDOM)
    links = cells.by_pool(cells.linked * 1.0) / cells.by_pool(np.ones(len(cells.linked)))
    z = (cells.lag_correlation(cells.residual) + neighbours / usable) * np.sqrt((usable + 4) / (links + 1e-9))
    return (freedom >= _LEAST_FREEDOM) & (z > -ndtri(_FALSE_ALARMS / cells.pools_beside))


def score_variance(cells: Cells, absorbed: np.ndarray) -> ScoreVariance:
    """The middle of the sandwich covariance, averaged over the restricted likelihood of the noise's model.

    `absorbed` marks the unknowns that can bend each series by itself. The restricted likelihood allows for what they
    take out of the residuals, which would otherwise look far less correlated than the noise is.
    """
    basis, spanned = _orthonormal(cells, cells.slopes[:, absorbed])
    series_pool = cells.pool[cells.series_starts]
    sizes, longest = np.bincount(cells.series), np.zeros(len(cells.pool_starts))
    np.maximum.at(longest, series_pool, sizes)
    freedom = np.maximum(np.bincount(series_pool, sizes - spanned.sum(axis=1)), 3)
    lengths = np.geomspace(_SHORTEST, np.maximum(_LONGEST_SHARE * longest, 2), _LENGTHS)
    links = np.exp(-1 / lengths)[:, cells.pool] * cells.linked

    columns, pool_starts = (
        np.column_stack([basis, cells.residual]),
        np.searchsorted(series_pool, np.arange(len(freedom))),
    )
    grid = np.indices((_LENGTHS, len(_SHARES))).reshape(2, -1).T
    parts = [
        _whitened(cells, columns, spanned, links[points[:, 0]], _SHARES[points[:, 1]])
        for points in np.array_split(grid, min(len(grid), 1 + len(grid) * columns.size // _MOST_ENTRIES))
    ]
    volumes, squares = np.add.reduceat(np.concatenate(parts, axis=1), pool_starts, axis=2)
    fitness = np.log(_SHARE_WEIGHTS[grid[:, 1], None]) - (volumes + freedom * np.log(squares)) / 2
    weights = np.exp(fitness - fitness.max(axis=0))
    weights /= weights.sum(axis=0)
    variances = (weights * squares / freedom).reshape(_LENGTHS, len(_SHARES), -1)

    spread = np.tensordot(1 - _SHARES, variances.sum(axis=0), 1)[cells.pool, None] * cells.slopes
    for own_links, variance in zip(links, np.einsum("s,lsp->lp", _SHARES, variances), strict=True):
        spread += variance[cells.pool, None] * _solve(*_precision(own_links), cells.slopes)[0]
    matrices = gram(cells.slopes, spread, cells.series_starts)
    # The variance of a slow signal's estimate goes as the spectrum near 0. Its uncertainty gives Satterthwaite's count.
    shares = _SHARES[grid[:, 1], None]
    spectrum = np.log(squares * (1 - shares + shares / np.tanh(0.5 / lengths[grid[:, 0]])))
    doubt = (weights * (spectrum - (weights * spectrum).sum(axis=0)) ** 2).sum(axis=0)
    return ScoreVariance((matrices + matrices.swapaxes(1, 2)) / 2, 4 + 2 / (doubt + 2 / freedom))


def _orthonormal(cells: Cells, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of each series' slopes, padded with columns of 0, and which columns are not padding."""
    slopes = np.column_stack([slopes, np.zeros(len(slopes))][: 1 if slopes.shape[1] else 2])
    slopes = slopes / (np.sqrt(np.add.reduceat(slopes**2, cells.series_starts)) + 1e-140)[cells.series]
    levels, directions = np.linalg.eigh(gram(slopes, slopes, cells.series_starts))
    spanned = levels > 1e-9
    return times_own(slopes, directions / np.sqrt(np.where(spanned, levels, np.inf))[:, None], cells.series), spanned


def _precision(links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two bands of the inverse correlation matrix of an autoregression. `links` ties each entry to the next."""
    excess = links**2 / (1 - links**2)
    return 1 + excess + np.roll(excess, 1), -(links / (1 - links**2))[:-1]


def _solve(diagonal: np.ndarray, beside: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solution of a positive definite tridiagonal system, and the pivots, whose product is its determinant."""
    from scipy.linalg.lapack import dptsv

    pivots, _, solution, _ = dptsv(diagonal, beside, right)
    return solution, pivots


def _whitened(
    cells: Cells, columns: np.ndarray, spanned: np.ndarray, links: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The log determinants of the restricted likelihood, and its sum of squares, for each model and series.

    With Q the autoregression's precision and s its share, the inverse covariance is ((1 - s) Q + s I)^-1 Q.
    The models are laid end to end, as further series, so that one banded solve serves them all.
    """
    models, count = links.shape
    starts = (cells.series_starts + count * np.arange(models)[:, None]).ravel()
    columns, share, links = np.tile(columns, (models, 1)), shares.repeat(count), links.ravel()
    diagonal, beside = _precision(links)
    product = diagonal[:, None] * columns
    product[:-1] += beside[:, None] * columns[1:]
    product[1:] += beside[:, None] * columns[:-1]
    solved, pivots = _solve((1 - share) * diagonal + share, (1 - share[:-1]) * beside, product)
    matrices = gram(columns, solved, starts)
    padding = np.tile(~spanned, (models, 1))[:, None] * np.eye(spanned.shape[1])
    among_slopes, with_residual = matrices[:, :-1, :-1] + padding, matrices[:, :-1, -1]
    explained = (with_residual * np.linalg.solve(among_slopes, with_residual[..., None])[..., 0]).sum(axis=1)
    squares = np.maximum(matrices[:, -1, -1] - explained, 1e-12 * matrices[:, -1, -1] + 1e-300)
    volumes = np.add.reduceat(np.log(pivots * (1 - links**2)), starts) + np.linalg.slogdet(among_slopes)[1]
    return np.array([volumes, squares]).reshape(2, models, -1)
