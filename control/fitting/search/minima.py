"""The ends of many descents, ranked within their groups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..least_squares import Solution
from ..unknowns import Unknowns

# Ends that are this near in the unit cube of the unknowns, and alike in cost, are one minimum.
_NEAR = 0.03


@dataclass
class Minima:
    """Each row of `solution` belongs to one of `groups`, and was reached from `hits` starts."""

    solution: Solution
    groups: np.ndarray
    hits: np.ndarray

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: np.ndarray) -> Minima:
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        return Minima(self.solution.take(rows), self.groups[rows], self.hits[rows])

    def joined(self, other: Minima) -> Minima:
        groups, hits = np.concatenate([self.groups, other.groups]), np.concatenate([self.hits, other.hits])
        return Minima(self.solution.joined(other.solution), groups, hits)

    def leaders(self) -> np.ndarray:
        """For each row, the first row of its group. After `distinct`, that is the best."""
        return self.groups.searchsorted(self.groups)

    def ranks(self) -> np.ndarray:
        return np.arange(len(self)) - self.leaders()

    def best(self) -> Minima:
        return self.take(self.ranks() == 0)

    def within(self, share: float) -> np.ndarray:
        """Which rows cost no more than the best of their group, and this share of its misfit."""
        return self.solution.cost <= (self.solution.cost + share * self.solution.misfit)[self.leaders()]

    def distinct(self, unknowns: Unknowns, most: int, tolerance: float) -> Minima:
        """The `most` best of each group, in order. Those that agree in cost and in place count as one."""
        solution = self.solution
        order = np.lexsort((solution.cost, self.groups))
        order = order[np.isfinite(solution.cost[order])]
        cost, groups, unit = solution.cost[order], self.groups[order], unknowns.to_unit(solution.values[order])
        new = np.ones(len(order), bool)
        new[1:] = groups[1:] != groups[:-1]
        new[1:] |= cost[1:] - cost[:-1] > tolerance * solution.misfit[order[1:]]
        new[1:] |= np.abs(unit[1:] - unit[:-1]).max(axis=1) > _NEAR
        (firsts,) = new.nonzero()
        hits = np.add.reduceat(self.hits[order], firsts)
        kept = np.arange(len(firsts)) - groups[firsts].searchsorted(groups[firsts]) < most
        return Minima(solution.take(order[firsts[kept]]), groups[firsts[kept]], hits[kept])
