"""The global search: many starts, led down a ladder from multiple shooting to plain trajectories.

At the top every interval restarts from the data, so errors cannot build up and the cost has few minima.
Each rung pulls the state towards the data less strongly, and the last not at all. New starts join at each.
"""

from __future__ import annotations

import functools

import numpy as np

from .minima import Minima, descend
from .problem import Problem

_RUNG = 5
_FEWEST_STARTS, _USUAL_STARTS, _MOST_STARTS = 12, 64, 2048
# The starts times rows of a first round, and the operations after which no further round begins.
_FIRST_ROUND, _BUDGET = 20_000, 2e10
_FINALISTS = 5
_RELEASES = 24
_BATCH_ENTRIES = 500_000
_FEW_GROUPS = 16


def search(rough: Problem, exact: Problem, groups: np.ndarray, starts: int | None, seed: int) -> Minima:
    """The best few minima of each of `groups` on `exact`, found by way of `rough`.

    Rounds of more starts follow for each group whose best is in doubt. What happens to a group depends on the
    size of the whole table but not on `groups`, so processes can share them out.
    """
    state, total = _Search(rough, exact, seed), len(exact.records)
    count = starts or int(np.clip(_FIRST_ROUND // len(exact.records.clock), _FEWEST_STARTS, _USUAL_STARTS))
    found, spent = state.round(groups, count, 0, None), count
    groups = state.in_doubt(found, groups, spent)
    while len(groups) and not starts and spent < _MOST_STARTS:
        found = state.round(groups, spent, spent, found)
        spent *= 2
        groups = state.in_doubt(found, groups, spent)
        groups = groups[(spent <= 2 * count) | (state.rough.work[groups] < _BUDGET / 2 / total**0.5)]
    return found


def gains(problem: Problem) -> list[float]:
    """From 1 down to a pull that takes about the whole record to act, and then 0."""
    records = problem.records
    rows = float(np.add.reduceat(np.isfinite(records.measured).any(axis=1), records.offsets[:-1]).max())
    rungs = max(1, round(np.log(rows) / np.log(_RUNG)))
    return [*(rows ** (-rung / rungs) for rung in range(rungs)), 0.0]


class _Search:
    """`floors[g, r]` is the least cost that group g has reached on rung r, and `anchors[g, r]` is where."""

    def __init__(self, rough: Problem, exact: Problem, seed: int) -> None:
        self.rough, self.exact, self.seed, self.gains = rough.metered(), exact, seed, np.array(gains(exact))
        self.floors = np.full((len(exact.records), len(self.gains)), np.inf)
        self.anchors = np.zeros((*self.floors.shape, len(exact.unknowns.names)))
        self.unreleased = np.zeros(self.floors.shape, bool)
        # A large cohort does not pay for following minima that are far from the best.
        self.thorough = len(exact.records) <= _FEW_GROUPS

    def round(self, groups: np.ndarray, count: int, spent: int, found: Minima | None) -> Minima:
        size = max(1, _BATCH_ENTRIES // (count * len(self.exact.unknowns.names) ** 2))
        parts = [found] if found else []
        for first in range(0, len(groups), size):
            batch = groups[first : first + size]
            minima = self._ladder(batch, count, spent, found)
            if found and (released := self._release(batch, found)):
                minima = minima.joined(released).distinct(self.rough, _FINALISTS, 1e-2)
            parts.append(self._finish(minima))
        return functools.reduce(Minima.joined, parts).distinct(self.exact, _FINALISTS, 1e-5)

    def in_doubt(self, found: Minima, groups: np.ndarray, spent: int) -> np.ndarray:
        """A best is trusted if nearly all starts reach it, or if two do and it leaves little to explain."""
        least = self._least(found)
        hits = np.bincount(found.groups, found.hits * (found.solution.cost <= least[found.groups] * 1.0001), len(least))
        explains = (least <= 1.25 * self.floors.min(axis=1)) & (least <= 0.25 * self._variation)
        return groups[~(((hits >= 2) & explains) | (hits >= max(0.9 * spent, 100)))[groups]]

    def _least(self, found: Minima) -> np.ndarray:
        least = np.full(len(self.floors), np.inf)
        np.minimum.at(least, found.groups, found.solution.cost)
        return least

    @functools.cached_property
    def _variation(self) -> np.ndarray:
        """The cost of fitting each output by its mean."""
        records, firsts = self.exact.records, self.exact.records.offsets[:-1]
        present = np.isfinite(records.measured)
        with np.errstate(all="ignore"):
            means = np.add.reduceat(np.where(present, records.measured, 0), firsts) / np.add.reduceat(present, firsts)
            residuals = self.exact.noise.residuals(means[records.group], records.measured) * records.weights
        return np.add.reduceat(np.nansum(residuals**2, axis=1), firsts)

    def _ladder(self, groups: np.ndarray, count: int, spent: int, found: Minima | None) -> Minima:
        """At first half of the starts take the whole ladder. Later rounds spread them evenly over the rungs."""
        rungs, index = len(self.gains) - 1, np.arange(count)
        entry = rungs - index % (rungs + 1) if found else np.where(index % 2, rungs - index // 2 % rungs, 0)
        minima = None
        for rung, gain in enumerate(self.gains):
            starts, owners = self._starts(groups, int((entry == rung).sum()), (self.seed, spent, rung), found)
            hits = np.ones(len(starts), int)
            if minima:
                starts = np.vstack([minima.solution.values, starts])
                owners, hits = np.append(minima.groups, owners), np.append(minima.hits, hits)
            rivals = None if self.thorough or found else owners
            iterations = 30 if gain else 50
            minima = descend(self.rough, starts, owners, hits, gain, tolerance=1e-4, iterations=iterations, race=rivals)
            minima = minima.distinct(self.rough, max(_FINALISTS, count // 4), 1e-2)
            best = minima.best()
            self.unreleased[best.groups, rung] |= best.solution.cost < 0.99 * self.floors[best.groups, rung]
            best = best.take(best.solution.cost < self.floors[best.groups, rung])
            self.floors[best.groups, rung], self.anchors[best.groups, rung] = best.solution.cost, best.solution.values
        assert minima
        return minima

    def _starts(
        self, groups: np.ndarray, count: int, seed: tuple[int, ...], found: Minima | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Good minima lie near each other, a cycle more or less apart, so half of later starts go there."""
        system, unknowns, records = self.exact.system, self.exact.unknowns, self.exact.records
        starts, owners = np.tile(unknowns.starts(count, seed), (len(groups), 1)), groups.repeat(count)
        index, random = np.tile(np.arange(count), len(groups)), np.random.default_rng(seed)
        for i, output in enumerate(self.exact.outputs):
            node = system.output_nodes[output]
            if node.op == "var" and f"{node.label}(0)" in unknowns.names:
                column, first = unknowns.names.index(f"{node.label}(0)"), records.measured[records.offsets[owners], i]
                starts[:, column] = np.where(np.isnan(first) | (index % 4 == 2), starts[:, column], first)
        if found:
            first, last = (np.searchsorted(found.groups, owners, side) for side in ("left", "right"))
            near = np.flatnonzero((index % 2 == 1) & (last > first))
            centres = first[near] + (random.uniform(size=count)[index] ** 2 * (last - first))[near].astype(int)
            moves = random.normal(size=(count, starts.shape[1])) * 10 ** random.uniform(-2, -0.5, (count, 1))
            starts[near] = unknowns.from_unit(unknowns.to_unit(found.solution.values[centres]) + moves[index[near]])
        return starts, owners

    def _release(self, groups: np.ndarray, found: Minima) -> Minima | None:
        """Frees a pulled trajectory from its beginning onwards, since a chaotic one falls off the ladder."""
        promising = self.unreleased & (1.25 * self.floors < self._least(found)[:, None])
        rows, rungs = np.nonzero(promising[groups, :-1])
        if not len(rows):
            return None
        owners, hits = groups[rows], np.ones(len(rows), int)
        values, self.unreleased[owners, rungs] = self.anchors[owners, rungs], False
        for share in np.linspace(0, 1, _RELEASES + 1)[1:] ** 1.5:
            options = {"tolerance": 1e-4, "iterations": 12, "damping": 1e-5}
            minima = descend(self.rough, values, owners, hits, self.gains[rungs], share, **options)
            values = minima.solution.values
        return minima

    def _finish(self, minima: Minima) -> Minima:
        """Over a long record the rough flow may drift out of step. A gentle pull then keeps the descent in place."""
        cost, ranks = minima.solution.cost, minima.ranks()
        minima = minima.take(
            (ranks < _FINALISTS) & (self.thorough | (cost <= 1.5 * self._least(minima)[minima.groups]))
        )
        ends = descend(self.exact, minima.solution.values, minima.groups, minima.hits, damping=1e-6)
        lost = minima.take((minima.ranks() == 0) & (ends.solution.cost > 1.25 * minima.solution.cost))
        for gain in self.gains[-3:] if len(lost.groups) else ():
            lost = descend(self.exact, lost.solution.values, lost.groups, lost.hits, gain, damping=1e-6, iterations=50)
        return ends.joined(lost)
