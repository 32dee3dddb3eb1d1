"""Iteratively reweighted least squares, for the fits whose residuals reject one constant noise level."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..fitting.optimum import Optimum
from .cells import Cells
from .information import absorbed, cells_of, inverted, leverage_of, weights_of
from .linear import Inverse
from .scatter import Scatter, judge_scatter

# Weights and estimates depend on each other. Refits end when no weight would change by this share.
_MOST_REFITS, _SETTLED = 4, 0.1
# An output whose weight rises this much against another's may have had no say in the search, which is then repeated.
_SEARCH_AGAIN = 10.0


class Reweighted(NamedTuple):
    """The new optimum, and the `fits` of it that moved.

    `scatter` and `freedom` are `(fits, outputs)`. The degrees of freedom are infinite for an output with no data.
    """

    optimum: Optimum
    fits: np.ndarray
    scatter: Scatter
    freedom: np.ndarray


def reweighted(optimum: Optimum, inverse: Inverse, cells: Cells) -> Reweighted | None:
    """From a fit with no weights, its inverse curvature and its residuals. None if no fit needs weights."""
    shape = len(optimum.groups), len(optimum.problem.outputs)
    fits, weights = np.arange(shape[0]), np.array(weights_of(optimum), float)
    scatter, freedom = Scatter(*(np.full(shape, value) for value in Scatter(1.0))), np.full(shape, np.inf)
    noise, may_vary = optimum.problem.noise, np.array(True)
    for refit in range(_MOST_REFITS):
        old = weights[cells.row, cells.output]
        leverage = leverage_of(optimum, inverse, cells, fits)
        verdict = judge_scatter(cells, leverage.clip(0, 1), absorbed(optimum), noise.name, may_vary)
        if not (refit or verdict.rejected.any()):
            return None
        # A shape that its own refit contradicts stays dropped. With a model that misfits, the two would alternate.
        may_vary = verdict.scatter.shaped if refit else may_vary
        kept = verdict.rejected[cells.pool] | (refit > 0)
        cells, pools = cells.take(kept), cells.pool[kept]
        own = verdict.scatter.take(pools)
        # Counts never weigh more than under Poisson's noise.
        new = 1 / np.maximum(own.deviation(cells.fitted, cells.time), not noise.has_free_level)
        if refit and np.abs(new / old - 1).max() < _SETTLED:
            break
        places = fits[cells.fit], cells.output
        for table, values in zip((*scatter, freedom), (*own, verdict.freedom[pools]), strict=True):
            table[places] = values
        fits, weights[cells.row, cells.output] = np.unique(places[0]), new
        problem = replace(optimum.problem, records=replace(optimum.problem.records, weights=weights.copy()))
        optimum = optimum.refit(problem, fits, search=refit == 0 and _favours_an_output(cells, new))
        inverse, cells = inverted(optimum)[1], cells_of(optimum, fits)
    return Reweighted(optimum, fits, scatter.take(fits), freedom[fits])


def _favours_an_output(cells: Cells, weights: np.ndarray) -> bool:
    typical = cells.by_pool(np.log(weights)) / np.bincount(cells.pool)
    mean = np.bincount(cells.pool_problem, typical)[cells.pool_problem] / cells.pools_beside
    return bool(2 * (typical - mean).max() > np.log(_SEARCH_AGAIN))
