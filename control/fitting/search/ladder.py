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
# A group gets at least as many starts as have `_USUAL_ROWS` rows in all, within these limits.
_FEWEST_STARTS, _USUAL_STARTS, _USUAL_ROWS = 12, 64, 20_000
# If this share of the starts at the top of the ladder ends alike, the cost is benign, and fewer starts do.
_UNANIMOUS = 0.75
# In a cohort these few groups go first. If all are benign, the others get few starts, and the best of the scouts.
_SCOUTS, _SCOUT_STARTS, _FOLLOWER_STARTS = 4, 24, 2
# Residuals that follow each other always favour a pulled rung. This many hits, and this share, outweigh that.
_FEW_HITS, _GOOD_SHARE = 3, 0.125
# Each further round doubles the starts, until there are this many or their operations pass the budget.
_MOST_STARTS, _BUDGET = 2048, 1e10
# How many minima of a group are finished on the exact solver: in a cohort, and in a fit of a few groups.
_FINALISTS, _FEW_GROUPS = 5, 16
# The finish ends when a step promises this much in chi-square, which is a step of 0.0005 standard errors.
_FINISHED, _FEW_MEASUREMENTS = 3e-7, 30
# The steps in which a pulled trajectory is released.
_RELEASES = 24
# Starts times squared unknowns in one batch, which bounds the memory.
_BATCH_ENTRIES = 500_000
# A cost this share of the misfit above another is clearly worse, and one within `_SAME` is equal.
_CLEARLY, _SAME = 0.25, 1e-4
# Between two rungs, the misfits of N measurements differ by chance by up to this share over the root of N.
_CHANCE = 3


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
    state, usual = _Search(plan), usual_starts(plan.exact)
    spent = plan.starts or max(usual // 2, _FEWEST_STARTS)
    if not (plan.starts or state.thorough) and state.scout():
        spent = _FOLLOWER_STARTS
    found = state.round(groups, spent, 0, None)
    while not (plan.starts or plan.watch.interrupted) and spent < _MOST_STARTS:
        groups = state.in_doubt(found, groups, spent, usual)
        if spent > 2 * usual:
            groups = groups[state.work()[groups] < _BUDGET / len(plan.exact) ** 0.5]
        if not len(groups):
            break
        count = max(spent, _FEWEST_STARTS)
        found, spent = state.round(groups, count, spent, found), spent + count
    return found


def usual_starts(problem: Problem) -> int:
    return min(max(_USUAL_ROWS // len(problem.records.clock), _FEWEST_STARTS), _USUAL_STARTS)


def finish_tolerance(problem: Problem) -> float:
    return _FINISHED / max(problem.records.observations.sum() / len(problem), _FEW_MEASUREMENTS)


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

    `ceilings[g, r]` is the cost that is clearly worse than that floor. `guesses` are the optima of the scouts.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.rough, self.exact, self.unknowns = plan, plan.rough, plan.exact, plan.exact.unknowns
        self.gains, self.closed_form = np.array(gains(plan.exact)), ClosedForm(plan.rough, plan.held)
        self.floors, self.ceilings = np.full((2, len(plan.exact), len(self.gains)), np.inf)
        self.anchors = np.zeros((*self.floors.shape, len(self.unknowns.names)))
        self.unreleased = np.zeros(self.floors.shape, bool)
        self.benign, self.guesses = np.zeros(len(plan.exact), bool), np.empty((0, len(self.unknowns.names)))
        counts = plan.exact.records.observations.reshape(len(plan.exact), -1).sum(axis=1)
        self._margins = np.maximum(_CLEARLY, _CHANCE / np.sqrt(counts))
        self._work_before = plan.rough.meter.work.copy()
        # A large cohort does not pay for following minima that are far from the best.
        self.thorough = len(plan.exact) <= _FEW_GROUPS

    def work(self) -> np.ndarray:
        return (self.rough.meter.work - self._work_before)[:: self.rough.members]

    def scout(self) -> bool:
        """Whether the scouts are all benign."""
        scouts = np.linspace(0, len(self.exact) - 1, _SCOUTS).astype(int)
        self.guesses = self._ladder(scouts, _SCOUT_STARTS, _MOST_STARTS, None).best().solution.values
        return bool(self.benign[scouts].all())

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

    def in_doubt(self, found: Minima, groups: np.ndarray, spent: int, usual: int) -> np.ndarray:
        """A best that leaves little to explain is trusted if a good share of the starts reach it, or if two do and no
        rung is clearly better. Any other is trusted only if most of many starts reach it."""
        best = found.best()
        hits = np.bincount(found.groups, found.hits * found.within(_SAME))[best.groups]
        no_rung_is_better = best.solution.cost <= self.ceilings[best.groups].min(axis=1)
        confirmed = hits >= np.where(no_rung_is_better, 2, max(_FEW_HITS, _GOOD_SHARE * spent))
        trusted = confirmed & (self.benign[best.groups] | (spent >= usual)) & (self._unexplained(best) <= _CLEARLY)
        trusted |= hits >= (max(0.9 * spent, 100) if self.thorough else max(0.5 * spent, _FEWEST_STARTS))
        in_doubt = np.ones(len(self.benign), bool)
        in_doubt[best.groups] = ~trusted
        return groups[in_doubt[groups]]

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
        rungs, minima, random = len(self.gains), None, np.random.default_rng((self.plan.seed, spent))
        at_top = (count + 1) // 2 if found is None and rungs > 1 else count // rungs
        at_top = max(at_top, min(count, _FOLLOWER_STARTS))
        lower = [(count - at_top + rung - 1) // (rungs - 1) for rung in range(1, rungs)]
        for rung, (gain, entering) in enumerate(zip(self.gains.tolist(), [at_top, *lower], strict=True)):
            starts, owners = self._starts(groups, entering, random, found)
            if not gain and found is None and len(self.guesses):
                starts, owners = np.concatenate([starts, self._best_guesses(groups)]), np.concatenate([owners, groups])
            if self.closed_form and len(starts):
                self.closed_form.solve(starts, owners, gain, "all")
            hits = np.ones(len(starts), int)
            if minima is not None:
                starts = np.concatenate([minima.solution.values, starts])
                owners, hits = np.concatenate([minima.groups, owners]), np.concatenate([minima.hits, hits])
            race = None if found is not None else np.where(self.benign[owners] | (not self.thorough), owners, -1)
            limits = {"tolerance": 1e-3, "iterations": 30} if gain else {"tolerance": 1e-4, "iterations": 50}
            minima = self._descend(self.rough, starts, owners, hits, gain, race=race, **limits)
            minima = minima.distinct(self.unknowns, max(_FINALISTS, count // 4), 1e-2)
            self._note_floors(minima.best(), rung)
            if gain == 1 and found is None:
                alike = np.bincount(minima.groups, minima.hits * minima.within(1e-2), len(self.benign))
                self.benign[groups] = alike[groups] >= _UNANIMOUS * entering
        assert minima is not None
        return minima

    def _best_guesses(self, groups: np.ndarray) -> np.ndarray:
        guesses, count = np.where(self.plan.held, self.plan.held_values, self.guesses), len(self.guesses)
        costs = self.rough.measure(np.tile(guesses, (len(groups), 1)), groups.repeat(count)).cost
        return guesses[np.nan_to_num(costs, nan=np.inf).reshape(-1, count).argmin(axis=1)]

    def _note_floors(self, best: Minima, rung: int) -> None:
        groups, cost, misfit = best.groups, best.solution.cost, best.solution.misfit
        self.unreleased[groups, rung] |= cost + 0.01 * misfit < self.floors[groups, rung]
        lower = cost < self.floors[groups, rung]
        place = groups[lower], rung
        self.floors[place], self.ceilings[place] = cost[lower], (cost + self._margins[groups] * misfit)[lower]
        self.anchors[place] = best.solution.values[lower]

    def _starts(
        self, groups: np.ndarray, count: int, random: np.random.Generator, found: Minima | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Good minima lie near each other, a cycle more or less apart, so half of later starts go there."""
        system, unknowns, records = self.exact.system, self.unknowns, self.exact.records
        if not count:
            return np.empty((0, len(unknowns.names))), groups[:0]
        owners = groups.repeat(count)
        index = np.arange(len(owners)) % count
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
        of_interest = self.thorough & (minima.solution.converged | ~self.benign[minima.groups])
        minima = minima.take((minima.ranks() < _FINALISTS) & (of_interest | minima.within(2 * _CLEARLY)))
        rough, tolerance = minima.solution, finish_tolerance(self.exact)
        ends = self._descend(self.exact, rough.values, minima.groups, minima.hits, damping=1e-6, tolerance=tolerance)
        drifted = (minima.ranks() == 0) & (ends.solution.cost > rough.cost + _CLEARLY * rough.misfit)
        if not drifted.any():
            return ends
        lost = minima.take(drifted)
        for gain in self.gains[-3:].tolist():
            lost = self._descend(
                self.exact, lost.solution.values, lost.groups, lost.hits, gain, damping=1e-6, iterations=50
            )
        return ends.joined(lost)
