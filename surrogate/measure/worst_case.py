"""Searches a domain for the point where an error is largest, by ascent from the worst points known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..model.domain import Domain
from .sampling import Rows, as_points, as_rows, edges

# Separate climbs, since an error has many peaks. Half start from the worst points, and half from others near the top.
_CLIMBS = 24
_MOVES = 16
# A climb needs more rounds in more dimensions, so the search ends only once `_PATIENCE` rounds have gained little.
_MOST_ROUNDS, _PATIENCE, _GAIN = 40, 4, 1.03
# The shortest and the longest usual move, as shares of a range.
_REACH = (1e-3, 0.5)


class Peaks(NamedTuple):
    rows: Rows
    errors: np.ndarray


def climb(
    errors_of: Callable[[Rows], np.ndarray], domain: Domain, known: Peaks, rng: np.random.Generator, enough: float
) -> Peaks:
    """The end of each climb. The search stops early at an error of `enough`.

    It takes no derivatives, which say little of a maximum over times and states, and nothing at a kink.
    """
    low, high = edges(domain)
    ranked = np.argsort(-known.errors)
    others = ranked[_CLIMBS // 2 : max(20 * _CLIMBS, len(ranked) // 10)]
    starts = np.append(ranked[: _CLIMBS // 2], rng.permutation(others)[: _CLIMBS // 2])
    points, errors, each = as_points(known.rows)[starts], known.errors[starts], np.arange(len(starts))
    trend, history = np.zeros_like(points), [errors.max()]
    for _ in range(_MOST_ROUNDS):
        tried = np.clip(_moved(points, trend, low, high, rng), low, high)
        found = errors_of(as_rows(domain, tried.reshape(-1, len(low)))).reshape(tried.shape[:2])
        # The moves that gained, taken together, point uphill in many variables at once.
        trend = ((found > errors)[..., None] * (tried - points)).sum(axis=0)
        best = found.argmax(axis=0)
        better = found[best, each] > errors
        points[better], errors[better] = tried[best, each][better], found[best, each][better]
        history.append(errors.max())
        if history[-1] >= enough or (len(history) > 2 * _PATIENCE and history[-1] <= _GAIN * history[-1 - _PATIENCE]):
            break
    return Peaks(as_rows(domain, points), errors)


def _moved(
    points: np.ndarray, trend: np.ndarray, low: np.ndarray, high: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`(move, climb, variable)`: random steps in a few variables, some of them on top of the trend."""
    shape, once = (_MOVES, *points.shape), (_MOVES, len(points), 1)
    chosen = rng.random(shape) < 1.5 / shape[2]
    chosen |= rng.integers(shape[2], size=once) == np.arange(shape[2])
    noise = chosen * rng.standard_normal(shape)
    linear = noise * (high - low) * np.exp(rng.uniform(np.log(_REACH[0]), np.log(_REACH[1]), once))
    # Trouble often lies very near an edge, as where a state or a divisor is tiny.
    nearest = np.where(points - low < high - points, low, high)
    scaled = (points - nearest) * np.expm1(1.5 * noise)
    kind = np.arange(_MOVES)[:, None, None] % 4
    return np.asarray(points + np.choose(kind, [linear, linear, scaled, 0.1 * linear + rng.random(once) * 1.5 * trend]))
