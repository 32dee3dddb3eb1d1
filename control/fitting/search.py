"""The global search: many starts, led down a ladder from multiple shooting to plain trajectories.

At the top every interval restarts from the data, so errors cannot build up and the cost has few minima.
Each rung pulls the state towards the data less strongly, and the last not at all. New starts join at each.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .least_squares import Solution, minimize
from .problem import Problem

_RUNG = 5
_FEWEST_STARTS, _USUAL_STARTS, _MOST_STARTS = 12, 64, 1024
# In starts times rows: what a first round may always spend, and what all rounds may.
_SMALL_WORK, _LARGE_WORK = 20_000, 150_000
_CONFIRMATIONS = 2
_FINALISTS = 5
_BATCH_ENTRIES = 500_000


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
    problem: Problem, starts: np.ndarray, groups: np.ndarray, hits: np.ndarray, gain: float = 0.0, **options: Any
) -> Minima:
    return Minima(minimize(problem.evaluator(groups, gain), starts, problem.unknowns, **options), groups, hits)


def search(rough: Problem, exact: Problem, groups: np.ndarray, starts: int | None, seed: int, alone: bool) -> Minima:
    """The best few minima of each group on `exact`, found by way of `rough`.

    Rounds of more starts follow while a group's best is unconfirmed, or fits worse than restarts from the data do.
    Only a fit that stands `alone` pays for refining minima that are far from the best.
    """
    work = len(exact.records.clock)
    count = starts or int(np.clip(_SMALL_WORK // work, _FEWEST_STARTS, _USUAL_STARTS))
    most = starts or int(np.clip(_LARGE_WORK // work, 4 * _FEWEST_STARTS, _MOST_STARTS))
    found, floor, spent = None, np.full(len(exact.records), np.inf), 0
    while len(groups) and spent < most:
        size = max(1, _BATCH_ENTRIES // (count * len(exact.unknowns.names) ** 2))
        for first in range(0, len(groups), size):
            minima = _finished(exact, _ladder(rough, groups[first : first + size], count, (seed, spent), floor), alone)
            found = minima if found is None else found.joined(minima)
        assert found is not None
        found = found.distinct(exact, _FINALISTS, 1e-5)
        best = found.best()
        level = found.solution.cost <= best.solution.cost[np.searchsorted(best.groups, found.groups)] * (1 + 1e-4)
        confirmed = np.bincount(found.groups, found.hits * level, len(floor))[best.groups] >= _CONFIRMATIONS
        groups = np.setdiff1d(groups, best.groups[confirmed & (best.solution.cost <= 1.25 * floor[best.groups])])
        spent += count
        count = min(3 * spent, most - spent)
    assert found is not None
    return found


def gains(problem: Problem, groups: np.ndarray) -> list[float]:
    """From 1 down to a pull that takes about the whole record to act, and then 0."""
    records = problem.records
    rows = float(np.add.reduceat(np.isfinite(records.measured).any(axis=1), records.offsets[:-1])[groups].max())
    rungs = max(1, round(np.log(rows) / np.log(_RUNG)))
    return [*(rows ** (-rung / rungs) for rung in range(rungs)), 0.0]


def _ladder(problem: Problem, groups: np.ndarray, count: int, seed: tuple[int, int], floor: np.ndarray) -> Minima:
    """Lowers `floor` to the least cost that each group reaches while pulled towards its data."""
    ladder = gains(problem, groups)
    rungs = len(ladder) - 1
    # Half of the starts take the whole ladder.
    entry = np.where(np.arange(count) % 4 < 2, 0, rungs - (np.arange(count) // 4 * 2 + np.arange(count) % 2) % rungs)
    minima = None
    for rung, gain in enumerate(ladder):
        fresh = problem.unknowns.starts(int((entry == rung).sum()), (*seed, rung))
        starts, owners = np.tile(fresh, (len(groups), 1)), groups.repeat(len(fresh))
        _begin_at_data(problem, starts, owners)
        hits = np.ones(len(starts), int)
        if minima is not None:
            starts = np.vstack([minima.solution.values, starts])
            owners, hits = np.append(minima.groups, owners), np.append(minima.hits, hits)
        minima = descend(problem, starts, owners, hits, gain, tolerance=1e-4, iterations=30 if gain else 50)
        minima = minima.distinct(problem, max(_FINALISTS, count // 4), 1e-2)
        if gain:
            np.minimum.at(floor, minima.groups, minima.solution.cost)
    assert minima is not None
    return minima


def _begin_at_data(problem: Problem, starts: np.ndarray, groups: np.ndarray) -> None:
    system, unknowns, records = problem.system, problem.unknowns, problem.records
    for i, output in enumerate(problem.outputs):
        node = system.output_nodes[output]
        if node.op == "var" and f"{node.label}(0)" in unknowns.names:
            column, first = unknowns.names.index(f"{node.label}(0)"), records.measured[records.offsets[groups], i]
            starts[:, column] = np.where(np.isnan(first), starts[:, column], first)


def _finished(exact: Problem, minima: Minima, alone: bool) -> Minima:
    cost, ranks = minima.solution.cost, minima.ranks()
    best = cost[np.arange(len(cost)) - ranks]
    chosen = minima.take((ranks < _FINALISTS) & (alone | (cost <= 1.5 * best)))
    return descend(exact, chosen.solution.values, chosen.groups, chosen.hits, damping=1e-6)
