"""Residuals that follow each other: a test for them, and what they do to the variance of the estimates.

Their model is white noise plus a first-order autoregression along the rows, which also describes a slow misfit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .cells import Cells, gram
from .restricted import Contrasts

# How often each test may reject independent residuals: that of neighbours, and that of a slow drift under white noise.
_FALSE_NEIGHBOURS, _FALSE_DRIFT = 0.03, 0.01
_LEAST_FREEDOM = 5
# The test of a drift correlates each residual with this share of its series before it, if that is enough rows.
_WINDOW_SHARE, _LEAST_WINDOW = 0.07, 3
# The grid over which the model is averaged: correlation lengths in rows, from this to a share of a series,
# and the shares of the variance that are correlated, with their prior weights.
_SHORTEST, _LONGEST_SHARE, _LENGTHS = 0.6, 0.5, 10
# The prior is flat in the logarithm of the length up to about this, and falls as 1 / length beyond. A higher value
# covers short series better and widens long ones more than they need.
_USUAL_LENGTH = 6
_SHARES, _SHARE_WEIGHTS = np.array([1.0, 0.97, 0.85, 0.6, 0.25]), np.array([0.74, 0.04, 0.06, 0.09, 0.07])


class ScoreVariance(NamedTuple):
    """`matrices` has the variance of J'r for each series, and `freedom` says for each pool how well that is known."""

    matrices: np.ndarray
    freedom: np.ndarray


def follow_each_other(cells: Cells, influence: np.ndarray) -> np.ndarray:
    """Which pools fail a one-sided Durbin-Watson test, or its like over a window of rows.

    `influence` is `slopes` times the inverse of their Gram matrix, so their products are entries of the hat matrix.
    """
    freedom = cells.by_pool(1 - (influence * cells.slopes).sum(axis=1))
    usable = np.maximum(freedom, _LEAST_FREEDOM)
    rows, first = np.arange(len(cells.series)), cells.series_starts[cells.series]
    unit = cells.residual / np.sqrt(cells.by_pool(cells.residual**2) + 1e-300)[cells.pool]
    # Running sums would lose a small series after a large one, so each has a size of 1 while they are taken.
    sizes = np.sqrt(np.add.reduceat(cells.slopes**2, cells.series_starts))[cells.series] + 1e-140
    running = np.cumsum(
        np.vstack([np.zeros(1 + sizes.shape[1]), np.column_stack([unit, cells.slopes / sizes])]), axis=0
    )

    def z_score(window: np.ndarray | int) -> np.ndarray:
        earliest = np.maximum(rows - window, first)
        before, pairs = running[rows] - running[earliest], cells.by_pool(rows - earliest) / np.bincount(cells.pool)
        # A fit makes its residuals anticorrelated, by the entries of the hat matrix.
        expected = -cells.by_pool((influence * sizes * before[:, 1:]).sum(axis=1)) / usable
        return (cells.by_pool(unit * before[:, 0]) - expected) * np.sqrt((usable + 4) / (pairs + 1e-9))

    suspect = z_score(1) > -ndtri(_FALSE_NEIGHBOURS / cells.pools_beside)
    window = (_WINDOW_SHARE * np.bincount(cells.series)).astype(int)
    if window.max() >= _LEAST_WINDOW:
        suspect |= z_score((window * (window >= _LEAST_WINDOW))[cells.series]) > -ndtri(
            _FALSE_DRIFT / cells.pools_beside
        )
    return suspect & (freedom >= _LEAST_FREEDOM)


def score_variance(cells: Cells, absorbed: np.ndarray) -> ScoreVariance:
    """The middle of the sandwich covariance, averaged over the restricted likelihood of the noise's model.

    `absorbed` marks the unknowns that can bend each series by itself.
    """
    contrasts = Contrasts.of(cells, absorbed)
    freedom = np.maximum(contrasts.freedom(cells), 3)
    # Many series can show a correlation that outlasts any one of them, such as an offset of its own in each.
    longest = _LONGEST_SHARE * np.bincount(cells.pool) * np.bincount(cells.pool[cells.series_starts])
    lengths = np.geomspace(_SHORTEST, np.maximum(longest, 2), _LENGTHS)
    links = np.exp(-1 / lengths)[:, cells.pool] * cells.linked
    length, share = np.indices((_LENGTHS, len(_SHARES))).reshape(2, -1)
    parts = [_judged(cells, contrasts, links[length[k]], _SHARES[share[k]]) for k in contrasts.batches(len(length))]
    volumes, squares = np.concatenate(parts, axis=1)
    fitness = (
        np.log(_SHARE_WEIGHTS[share, None] / (_USUAL_LENGTH + lengths[length]))
        - (volumes + freedom * np.log(squares)) / 2
    )
    weights = np.exp(fitness - fitness.max(axis=0))
    weights /= weights.sum(axis=0)
    variances = (weights * squares / freedom).reshape(_LENGTHS, len(_SHARES), -1)

    slopes = np.asfortranarray(cells.slopes)
    spread = np.tensordot(1 - _SHARES, variances.sum(axis=0), 1)[cells.pool, None] * slopes
    for own_links, variance in zip(links, np.einsum("s,lsp->lp", _SHARES, variances), strict=True):
        spread += variance[cells.pool, None] * _solve(*_precision(own_links), slopes)[0]
    matrices = gram(slopes, spread, cells.series_starts)
    # The variance of a slow signal's estimate goes as the spectrum near 0. Its uncertainty gives Satterthwaite's count.
    spectrum = np.log(squares * (1 + _SHARES[share, None] * (1 / np.tanh(0.5 / lengths[length]) - 1)))
    doubt = (weights * (spectrum - (weights * spectrum).sum(axis=0)) ** 2).sum(axis=0)
    return ScoreVariance((matrices + matrices.swapaxes(1, 2)) / 2, 4 + 2 / (doubt + 2 / freedom))


def _precision(links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two bands of the inverse correlation matrix of an autoregression. `links` ties each entry to the next."""
    beside = links / (links * links - 1)
    return 1 - links * beside - np.roll(links * beside, 1), beside[:-1]


def _solve(diagonal: np.ndarray, beside: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solution of a positive definite tridiagonal system, and the pivots, whose product is its determinant."""
    from scipy.linalg.lapack import dptsv

    pivots, _, solution, _ = dptsv(diagonal, beside, right)
    return solution, pivots


def _judged(cells: Cells, contrasts: Contrasts, links: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The log determinants of the restricted likelihood, and its sum of squares, for each model and pool.

    With Q the autoregression's precision and s its share, the inverse covariance is ((1 - s) Q + s I)^-1 Q.
    The models are laid end to end, as further series, so that one banded solve serves them all.
    """
    models, count = links.shape
    columns, share, links = np.tile(contrasts.columns.T, models), shares.repeat(count), links.ravel()
    diagonal, beside = _precision(links)
    product = diagonal * columns
    product[:, :-1] += beside * columns[:, 1:]
    product[:, 1:] += beside * columns[:, :-1]
    solved, pivots = _solve((1 - share) * diagonal + share, (1 - share[:-1]) * beside, product.T)
    volumes, squares = contrasts.solve(cells, solved.T.reshape(-1, models, count).swapaxes(0, 1))
    return np.array([volumes + cells.by_pool(np.log(pivots * (1 - links * links)).reshape(models, count)), squares])
