"""Sparse regression: the best subsets of the terms, under a quadratic model of the cost."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# The indices of the terms that a model has, in rising order.
Support = tuple[int, ...]

# Where each column has length 1, an eigenvalue below this is mostly rounding, and may even come out negative.
_LEAST_EIGENVALUE = 1e-10
# The subsets whose neighbours one search looks at, and how many neighbours of each it keeps.
_VISITS, _NEIGHBOURS = 120, 8
# Backward elimination from all terms costs their number to the fourth power.
_MOST_FOR_ELIMINATION = 100


class Quadratic(NamedTuple):
    """cost + 2 gradient'step + step'curvature step. There may be leading axes."""

    cost: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray


class Elimination:
    """The Schur complement: `reduced` is the quadratic in the `kept` unknowns, with the `free` ones at their best."""

    def __init__(self, quadratic: Quadratic, kept: np.ndarray, free: np.ndarray) -> None:
        cost, gradient, curvature = quadratic
        own, coupling = curvature[..., free[:, None], free], curvature[..., free[:, None], kept]
        inverse = pseudo_inverse(own)
        self._slopes, self._offset = -inverse @ coupling, -np.einsum("...ij,...j->...i", inverse, gradient[..., free])
        self.reduced = Quadratic(
            cost + (gradient[..., free] * self._offset).sum(axis=-1),
            gradient[..., kept] + np.einsum("...ij,...i->...j", coupling, self._offset),
            curvature[..., kept[:, None], kept] + coupling.swapaxes(-1, -2) @ self._slopes,
        )

    def follow(self, step: np.ndarray) -> np.ndarray:
        """The step of the free unknowns that goes with this step of the kept ones."""
        return self._offset + self._slopes @ step


def pseudo_inverse(curvature: np.ndarray) -> np.ndarray:
    """Whatever the units of the unknowns are."""
    scale = _inverse_lengths(curvature)
    scales = scale[..., :, None] * scale[..., None, :]
    return np.linalg.pinv(curvature * scales, _LEAST_EIGENVALUE, hermitian=True) * scales


def _inverse_lengths(curvature: np.ndarray) -> np.ndarray:
    diagonal = np.einsum("...ii->...i", curvature)
    return np.where(diagonal > 1e-280, diagonal, np.inf) ** -0.5


@dataclass(frozen=True)
class _Fit:
    """The best coefficients on one support, in the scaled units. `pull` is minus half the cost's slope there."""

    coefficients: np.ndarray
    cost: float
    pull: np.ndarray
    inverse: np.ndarray


class Regression:
    """A quadratic in the step from the coefficients `centre`.

    A support scores observations * log(cost + floor), plus the penalties of its terms. Lower is better.
    """

    def __init__(self, quadratic: Quadratic, centre: np.ndarray, observations: float, floor: float = 0.0) -> None:
        self._scale = _inverse_lengths(quadratic.curvature)
        levels, directions = np.linalg.eigh(quadratic.curvature * np.outer(self._scale, self._scale))
        self._gram = directions * np.maximum(levels, _LEAST_EIGENVALUE) @ directions.T
        self._cost, self._gradient = float(quadratic.cost), quadratic.gradient * self._scale
        self._centre = np.divide(centre, self._scale, out=np.zeros(len(centre)), where=self._scale > 0)
        self._moment = self._gram @ self._centre - self._gradient
        self._observations, self._floor = observations, floor + 1e-300

    def coefficients(self, support: Support) -> np.ndarray:
        """Of all terms: zero outside the support."""
        return self._fit(support).coefficients * self._scale

    def ranked(self, penalties: np.ndarray, seeds: Iterable[Support] = ()) -> dict[Support, float]:
        """Scores, best first. From the seeds, the search goes on from the best support not yet visited."""
        scores = {s: self._score(self._fit(s).cost, penalties[list(s)].sum()) for s in {(), *seeds, *self._backward()}}
        queue = sorted((score, support) for support, score in scores.items())
        for _ in range(_VISITS):
            if not queue:
                break
            for score, support in self._neighbours(heapq.heappop(queue)[1], penalties):
                if support not in scores:
                    scores[support] = score
                    heapq.heappush(queue, (score, support))
        return dict(sorted(scores.items(), key=lambda item: item[1]))

    def _score(self, cost: np.ndarray | float, penalty: np.ndarray | float) -> Any:
        return self._observations * np.log(np.maximum(cost, 0) + self._floor) + penalty

    def _fit(self, support: Support) -> _Fit:
        rows, coefficients = list(support), np.zeros(len(self._centre))
        inverse = np.linalg.inv(self._gram[np.ix_(rows, rows)])
        coefficients[rows] = inverse @ self._moment[rows]
        # From the step and not from the moment, whose large entries would cancel.
        step = coefficients - self._centre
        slope = self._gradient + self._gram @ step
        return _Fit(coefficients, self._cost + (self._gradient + slope) @ step, -slope, inverse)

    def _backward(self) -> list[Support]:
        """Stepwise elimination, which finds terms that are of use only together."""
        support = list(range(len(self._centre))) if len(self._centre) <= _MOST_FOR_ELIMINATION else []
        found = []
        while len(support) > 1:
            fit = self._fit(tuple(support))
            support.pop(int(np.argmin(fit.coefficients[support] ** 2 / np.abs(fit.inverse.diagonal()))))
            found.append(tuple(support))
        return [support for support in found if len(support) < self._observations / 3]

    def _neighbours(self, support: Support, penalties: np.ndarray) -> list[tuple[float, Support]]:
        """The best of the supports that drop a term, add one, or do both, by the formulas of the sweep operator."""
        rows, fit, count = list(support), self._fit(support), len(penalties)
        links = fit.inverse @ self._gram[rows]
        pivots, values = np.abs(fit.inverse.diagonal())[:, None], fit.coefficients[rows][:, None]
        new = self._gram.diagonal() - (links * self._gram[rows]).sum(axis=0)
        # Row i drops term i of the support, and column j adds term j. The last row and column do neither.
        pull, length = (
            np.vstack([fit.pull + links * values / pivots, fit.pull]),
            np.vstack([new + links**2 / pivots, new]),
        )
        gains = np.where(length > 10 * _LEAST_EIGENVALUE, pull**2 / np.maximum(length, _LEAST_EIGENVALUE), -np.inf)
        gains[:, rows] = -np.inf
        if len(rows) + 1 >= self._observations / 3:
            gains[-1] = -np.inf
        costs = fit.cost + np.vstack([values**2 / pivots, 0]) - np.column_stack([gains, np.zeros(len(gains))])
        change = np.append(penalties, 0) - np.append(penalties[rows], 0)[:, None]
        scores = self._score(costs, penalties[rows].sum() + change)
        moves = zip(*np.unravel_index(np.argsort(scores, axis=None)[:_NEIGHBOURS], scores.shape), strict=True)
        return [
            (scores[i, j], tuple(sorted(rows[:i] + rows[i + 1 :] + [int(j)] * int(j < count))))
            for i, j in moves
            if np.isfinite(scores[i, j])
        ]
