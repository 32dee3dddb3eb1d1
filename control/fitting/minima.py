"""The ends of many descents, ranked within their groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .least_squares import Solution, minimize
from .problem import Gain, Problem


@dataclass
class Minima:
    """Each row of `solution` belongs to one of `groups`, and was reached from `hits` starts."""

    solution: Solution
    groups: np.ndarray
    hits: np.ndarray

    def take(self, rows: np.ndarray) -> Minima:
        return Minima(self.solution.take(rows), self.groups[rows], self.hits[rows])

    def joined(self, other: Minima) -> Minima:
        return Minima(
            self.solution.joined(other.solution), np.append(self.groups, other.groups), np.append(self.hits, other.hits)
        )

    def ranks(self) -> np.ndarray:
        return np.arange(len(self.groups)) - np.searchsorted(self.groups, self.groups)

    def best(self) -> Minima:
        return self.take(self.ranks() == 0)

    def distinct(self, problem: Problem, most: int, tolerance: float) -> Minima:
        """The `most` best of each group, in order. Those that agree in cost and in place count as one."""
        order = np.lexsort((self.solution.cost, self.groups))
        minima = self.take(order[np.isfinite(self.solution.cost[order])])
        cost, unit = minima.solution.cost, problem.unknowns.to_unit(minima.solution.values)
        new = np.ones(len(cost), bool)
        near = np.abs(np.diff(unit, axis=0)).max(axis=1) < 0.03
        new[1:] = (np.diff(minima.groups) != 0) | (np.diff(cost) > tolerance * np.abs(cost[1:])) | ~near
        hits = np.bincount(np.cumsum(new) - 1, minima.hits).astype(int)
        minima = replace(minima.take(new), hits=hits)
        return minima.take(minima.ranks() < most)


def descend(
    problem: Problem,
    starts: np.ndarray,
    groups: np.ndarray,
    hits: np.ndarray,
    gain: Gain = 0.0,
    released: float = 0.0,
    **options: Any,
) -> Minima:
    evaluate = problem.evaluator(groups, gain, released)
    return Minima(minimize(evaluate, starts, problem.unknowns, **options), groups, hits)
