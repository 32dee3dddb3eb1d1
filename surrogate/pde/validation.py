"""What `tol` means for a field, and its measurement against the reference solution."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..measure.accuracy import DIVERGED
from ..model.ranges import latin_hypercube
from ..support.document import Record
from .model import Evolution
from .network import Network
from .reference import Solution, solve

DEFAULT_TOL = 1e-3
_MOST_CORNERS = 16
# Where the parameters all but switch a field off, its error is judged by this share of its largest spread.
_LEAST_SPREAD = 0.1


class Report(Record):
    """An error is the root mean square over space and time, divided by the field's standard deviation.

    It is therefore no smaller than the relative L2 error. `error` is the worst over the fields and over
    `solutions` choices of the parameters, and `largest` the worst at any one point, on the same scale.
    `tol` is None where nothing was promised.
    """

    tol: float | None
    error: float
    median: float
    largest: float
    solutions: int
    seed: int


def corners(model: Evolution, rng: np.random.Generator) -> np.ndarray:
    """The corners of the box of parameters, where errors tend to peak; of many, a random few."""
    every = np.unique(list(itertools.product(*model.bounds)), axis=0)
    return rng.permutation(every)[:_MOST_CORNERS]


def inner_points(model: Evolution, count: int, rng: np.random.Generator) -> np.ndarray:
    """A Latin hypercube of `count` points, and as many again for each further parameter, up to four."""
    free = int(np.count_nonzero(np.ptp(model.bounds, axis=1)))
    return model.spread_out(latin_hypercube(rng, count * min(free, 4), len(model.parameters)))


def reference(model: Evolution, theta: np.ndarray, tol: float | None, times: int = 41) -> Solution:
    """A solution that is accurate enough to judge `tol` by."""
    return solve(model, theta, min(tol or DEFAULT_TOL, 1e-2) / 5, times)


def on_grid(model: Evolution, network: Network, solution: Solution) -> np.ndarray:
    """The network's counterpart of `solution.values`."""
    x, t = (grid.ravel() for grid in np.meshgrid(solution.x, solution.t))
    points = np.vstack([x, t, np.repeat(solution.theta[:, None], len(x), axis=1)])
    return network.evaluate(model, points)[0].T.reshape(solution.values.shape)


def errors(model: Evolution, network: Network, solutions: Sequence[Solution]) -> np.ndarray:
    """For each solution, the root mean square and the largest error of its worst field."""
    least = _LEAST_SPREAD * np.array(network.spread)
    found = []
    for solution in solutions:
        values, spread = on_grid(model, network, solution), np.maximum(solution.spread, least)
        largest = np.abs(values - solution.values).max(axis=(1, 2))
        found.append([(solution.distance(values) / spread).max(), (largest / spread).max()])
    return np.fmin(found, DIVERGED)


def report(found: np.ndarray, tol: float | None, seed: int) -> Report:
    error, largest = found.max(axis=0)
    return Report(tol=tol, error=error, median=np.median(found[:, 0]), largest=largest, solutions=len(found), seed=seed)
