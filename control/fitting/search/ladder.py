"""The global search: many starts, led down a ladder from multiple shooting to plain trajectories.

At the top every interval restarts from the data, so errors cannot build up and the cost has few minima.
Each rung pulls the state towards the data less strongly, and the last not at all. New starts join at each.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..least_squares import minimize
from ..problem import Gain, Problem
from .closed_form import ClosedForm
from .minima import Minima
from .watch import Watch

# Each rung pulls about this many times less than the one above.
_RUNG = 5
# The starts of a first round for each group: as many as have `_FIRST_ROWS` rows in all, within these limits.
_FEWEST_STARTS, _USUAL_STARTS, _FIRST_ROWS = 12, 64, 20_000
# Each further round doubles the starts, until there are this many or their operations pass the budget.
_MOST_STARTS, _BUDGET = 2048, 1e10
# How many minima of a group are finished on the exact solver: in a cohort, and in a fit of a few groups.
_FINALISTS, _FEW_GROUPS = 5, 16
# The steps in which a pulled trajectory is released.
_RELEASES = 24
# Starts times squared unknowns in one batch, which bounds the memory.
_BATCH_ENTRIES = 500_000
# A cost this share of the misfit above another is clearly worse, and one within `_SAME` is equal.
_CLEARLY, _SAME = 0.25, 1e-4


@dataclass(frozen=True)
class Plan:
    """The search runs on `rough` and finishes on `exact`. `held` marks unknowns that stay at `held_values`."""

    rough: Problem
    exact: Problem
    starts: int | None
    seed: int
    watch: Watch
    held: np.ndarray | bool = False
    held_values: np.ndarray | float = 0.0


def search(plan: Plan, groups: np.ndarray) -> Minima:
    """The best few minima of each of `groups`.

    Rounds of more starts follow for each group whose best is in doubt. What happens to a group depends on the
    size of the whole table but not on `groups`, so processes can share them out.
    """
    state, count = _Search(plan), plan.starts or first_starts(plan.exact)
    found, spent = state.round(groups, count, 0, None), count
    while not (plan.starts or plan.watch.interrupted) and spent < _MOST_STARTS:
        groups = state.in_doubt(found, groups, spent)
        if spent > 2 * count:
            groups = groups[state.work()[groups] < _BUDGET / len(plan.exact) ** 0.5]
        if not len(groups):
            break
        found, spent = state.round(groups, spent, spent, found), 2 * spent
    return found


def first_starts(problem: Problem) -> int:
    return min(max(_FIRST_ROWS // len(problem.records.clock), _FEWEST_STARTS), _USUAL_STARTS)


def gains(problem: Problem) -> list[float]:
    """From 1 down to a pull that takes about the whole record to act, and then 0."""
    if not problem.layout.can_pull:
        return [0.0]
    records = problem.records
    rows = float(np.add.reduceat(np.isfinite(records.measured).any(axis=1), records.offsets[:-1]).max())
    rungs = max(1, round(np.log(rows) / np.log(_RUNG)))
    return [*(rows ** (-rung / rungs) for rung in range(rungs)), 0.0]


class _Search:
    """`floors[g, r]` is the least cost that group g has reached on rung r, and `anchors[g, r]` is where.

    `ceilings[g, r]` is the cost that is clearly worse than that floor.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.rough, self.exact, self.unknowns = plan, plan.rough, plan.exact, plan.exact.unknowns
        self.gains, self.closed_form = np.array(gains(plan.exact)), ClosedForm(plan.rough, plan.held)
        self.floors, self.ceilings = np.full((2, len(plan.exact), len(self.gains)), np.inf)
        self.anchors = np.zeros((*self.floors.shape, len(self.unknowns.names)))
        self.unreleased = np.zeros(self.floors.shape, bool)
        self._work_before = plan.rough.meter.work.copy()
        # A large cohort does not pay for following minima that are far from the best.
        self.thorough = len(plan.exact) <= _FEW_GROUPS

    def work(self) -> np.ndarray:
        return (self.rough.meter.work - self._work_before)[:: self.rough.members]

    def round(self, groups: np.ndarray, count: int, spent: int, found: Minima | None) -> Minima:
        size = max(1, _BATCH_ENTRIES // (count * len(self.unknowns.names) ** 2))
        parts = [] if found is None else [found]
        for first in range(0, len(groups), size):
            batch = groups[first : first + size]
            self.plan.watch.starts += count * len(batch)
            minima = self._ladder(batch, count, spent, found)
            if found is not None and (released := self._release(batch, found)):
                minima = minima.joined(released).distinct(self.unknowns, _FINALISTS, 1e-2)
            parts.append(self._finish(minima))
        return functools.reduce(Minima.joined, parts).distinct(self.unknowns, _FINALISTS, 1e-5)

    def in_doubt(self, found: Minima, groups: np.ndarray, spent: int) -> np.ndarray:
        """A best is trusted if nearly all starts reach it, or if two do and it leaves little to explain."""
        best, explains = found.best(), np.zeros(len(self.floors), bool)
        hits = np.bincount(found.groups, found.hits * found.within(_SAME), len(explains))
        no_rung_is_better = best.solution.cost <= self.ceilings[best.groups].min(axis=1)
        explains[best.groups] = no_rung_is_better & (self._unexplained(best) <= _CLEARLY)
        return groups[~(((hits >= 2) & explains) | (hits >= max(0.9 * spent, 100)))[groups]]

    def _unexplained(self, best: Minima) -> np.ndarray:
        """The squared residuals, as a share of those that the mean of each output leaves."""
        problem, records = self.exact, self.exact.records
        if not problem.noise.declared:
            return best.solution.misfit / np.maximum(self._variation.sum(axis=1)[best.groups], 1e-300)
        # Each output has a noise level of its own, and so counts alike.
        rows, fitted = problem.rows(best.groups), np.full(records.measured.shape, np.nan)
        fitted[rows] = problem.trace(best.solution.values, best.groups, slopes=False).fitted
        left, variation = self._squares(fitted)[best.groups], self._variation[best.groups]
        return (left / np.where(variation > 0, variation, np.inf)).sum(axis=1) / np.maximum(
            (variation > 0).sum(axis=1), 1
        )

    @functools.cached_property
    def _variation(self) -> np.ndarray:
        records, members = self.exact.records, self.exact.members
        present, firsts = np.isfinite(records.measured), records.offsets[:-1:members]
        counts = np.maximum(np.add.reduceat(present, firsts), 1)
        means = np.add.reduceat(np.where(present, records.measured, 0), firsts) / counts
        return self._squares(means[records.group // members])

    def _squares(self, fitted: np.ndarray) -> np.ndarray:
        """By group and output."""
        problem, records = self.exact, self.exact.records
        with np.errstate(all="ignore"):
            squares = (problem.noise.residuals(fitted, records.measured, problem.outputs) * records.weights) ** 2
        return np.add.reduceat(np.where(np.isnan(squares), 0, squares), records.offsets[: -1 : problem.members])

    def _descend(
        self,
        problem: Problem,
        starts: np.ndarray,
        groups: np.ndarray,
        hits: np.ndarray,
        gain: Gain = 0.0,
        **options: Any,
    ) -> Minima:
        evaluate, watch = problem.evaluator(groups, gain, options.pop("released", 0.0)), self.plan.watch
        is_whole_fit = len(problem) == 1 and not isinstance(gain, np.ndarray) and not gain
        options |= {"held": self.plan.held, "watch": watch if is_whole_fit else watch.tick}
        return Minima(minimize(evaluate, starts, self.unknowns, **options), groups, hits)

    def _ladder(self, groups: np.ndarray, count: int, spent: int, found: Minima | None) -> Minima:
        """At first half of the starts take the whole ladder. Later rounds spread them evenly over the rungs."""
        rungs, minima = len(self.gains), None
        at_top = (count + 1) // 2 if found is None and rungs > 1 else count // rungs
        lower = [(count - at_top + rung - 1) // (rungs - 1) for rung in range(1, rungs)]
        for rung, (gain, entering) in enumerate(zip(self.gains.tolist(), [at_top, *lower], strict=True)):
            starts, owners = self._starts(groups, entering, (self.plan.seed, spent, rung), found)
            if self.closed_form and len(starts):
                self.closed_form.solve(starts, owners, gain, "all")
            hits = np.ones(len(starts), int)
            if minima is not None:
                starts = np.concatenate([minima.solution.values, starts])
                owners, hits = np.concatenate([minima.groups, owners]), np.concatenate([minima.hits, hits])
            race = None if self.thorough or found is not None else owners
            iterations = 30 if gain else 50
            minima = self._descend(
                self.rough, starts, owners, hits, gain, tolerance=1e-4, iterations=iterations, race=race
            )
            minima = minima.distinct(self.unknowns, max(_FINALISTS, count // 4), 1e-2)
            self._note_floors(minima.best(), rung)
        assert minima is not None
        return minima

    def _note_floors(self, best: Minima, rung: int) -> None:
        groups, cost, misfit = best.groups, best.solution.cost, best.solution.misfit
        self.unreleased[groups, rung] |= cost + 0.01 * misfit < self.floors[groups, rung]
        lower = cost < self.floors[groups, rung]
        place = groups[lower], rung
        self.floors[place], self.ceilings[place] = cost[lower], (cost + _CLEARLY * misfit)[lower]
        self.anchors[place] = best.solution.values[lower]

    def _starts(
        self, groups: np.ndarray, count: int, seed: tuple[int, ...], found: Minima | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Good minima lie near each other, a cycle more or less apart, so half of later starts go there."""
        system, unknowns, records = self.exact.system, self.unknowns, self.exact.records
        random, owners = np.random.default_rng(seed), groups.repeat(count)
        index = np.arange(len(owners)) % max(count, 1)
        starts = unknowns.starts(count, random)[index]
        for i, output in enumerate(self.exact.outputs):
            node = system.output_nodes[output]
            if node.op == "var" and f"{node.label}(0)" in unknowns.names:
                # Three in four start a measured state at its first measurement.
                column = unknowns.names.index(f"{node.label}(0)")
                first = records.measured[records.offsets[owners * self.exact.members], i]
                starts[:, column] = np.where(np.isnan(first) | (index % 4 == 2), starts[:, column], first)
        if found is not None:
            first, last = (np.searchsorted(found.groups, owners, side) for side in ("left", "right"))
            near = np.flatnonzero((index % 2 == 1) & (last > first))
            centres = first[near] + (random.uniform(size=count)[index] ** 2 * (last - first))[near].astype(int)
            moves = random.normal(size=(count, starts.shape[1])) * 10 ** random.uniform(-2, -0.5, (count, 1))
            starts[near] = unknowns.from_unit(unknowns.to_unit(found.solution.values[centres]) + moves[index[near]])
        return unknowns.clip(np.where(self.plan.held, self.plan.held_values, starts)), owners

    def _release(self, groups: np.ndarray, found: Minima) -> Minima | None:
        """Frees a pulled trajectory from its beginning onwards, since a chaotic one falls off the ladder."""
        least = np.full(len(self.floors), np.inf)
        np.minimum.at(least, found.groups, found.solution.cost)
        rows, rungs = np.nonzero((self.unreleased & (self.ceilings < least[:, None]))[groups, :-1])
        if not len(rows):
            return None
        owners, hits = groups[rows], np.ones(len(rows), int)
        values, self.unreleased[owners, rungs] = self.anchors[owners, rungs], False
        options: dict[str, Any] = {"tolerance": 1e-4, "iterations": 12, "damping": 1e-5}
        for share in np.linspace(0, 1, _RELEASES + 1)[1:] ** 1.5:
            minima = self._descend(self.rough, values, owners, hits, self.gains[rungs], released=share, **options)
            values = minima.solution.values
        return minima

    def _finish(self, minima: Minima) -> Minima:
        """Over a long record the rough flow may drift out of step. A gentle pull then keeps the descent in place."""
        minima = minima.take((minima.ranks() < _FINALISTS) & (self.thorough | minima.within(2 * _CLEARLY)))
        rough = minima.solution
        ends = self._descend(self.exact, rough.values, minima.groups, minima.hits, damping=1e-6)
        drifted = (minima.ranks() == 0) & (ends.solution.cost > rough.cost + _CLEARLY * rough.misfit)
        if not drifted.any():
            return ends
        lost = minima.take(drifted)
        for gain in self.gains[-3:].tolist():
            lost = self._descend(
                self.exact, lost.solution.values, lost.groups, lost.hits, gain, damping=1e-6, iterations=50
            )
        return ends.joined(lost)
