"""Many starts, led down a ladder from multiple shooting to plain trajectories.

At the top every interval restarts from the data, so errors cannot build up and the cost has few minima.
Each rung pulls the state towards the data less strongly, and the last not at all. New starts join at each.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..least_squares import minimize
from ..problem import Gain, Problem
from .closed_form import ClosedForm
from .minima import Minima
from .plan import Plan, finish_tolerance
from .starts import new_starts

# Each rung pulls about this many times less than the one above.
_RUNG = 5
# It takes two starts to agree. If this share of those at the top end alike, the cost is benign, and fewer starts do.
FEWEST_AT_TOP, _UNANIMOUS = 2, 0.75
# A pulled rung only leads the way, and so is descended less far than the last.
_PULLED = {"tolerance": 1e-3, "iterations": 30}
_PLAIN = {"tolerance": 1e-4, "iterations": 50}
# A pulled trajectory is released in this many steps, each of which starts near its minimum.
_RELEASES, _RELEASING = 24, {"tolerance": 1e-4, "iterations": 12, "damping": 1e-5}
# How many minima of a group are finished on the exact solver.
_FINALISTS = 5
# As shares of the misfit: rough costs that are alike, exact ones that are, and one that is clearly worse.
_ALIKE, _EQUAL, _CLEARLY = 1e-2, 1e-5, 0.25
# Between two rungs, the misfits of N measurements differ by chance by up to this share over the root of N.
_CHANCE = 3
# Starts times squared unknowns in one batch, which bounds the memory.
_BATCH_ENTRIES = 500_000


def gains(problem: Problem) -> list[float]:
    """From 1 down to a pull that takes about the whole record to act, and then 0."""
    if not problem.layout.can_pull:
        return [0.0]
    records = problem.records
    rows = float(np.add.reduceat(np.isfinite(records.measured).any(axis=1), records.offsets[:-1]).max())
    rungs = max(1, round(np.log(rows) / np.log(_RUNG)))
    return [*(rows ** (-rung / rungs) for rung in range(rungs)), 0.0]


class Ladder:
    """`floors[g, r]` is the least cost that group g has reached on rung r, and `anchors[g, r]` is where.

    `ceilings[g, r]` is the cost that is clearly worse than that floor. `benign` marks the groups whose starts agreed at
    the top. The best of `guesses` joins each group's first round.
    """

    def __init__(self, plan: Plan) -> None:
        problem, count = plan.exact, len(plan.exact.unknowns.names)
        self.plan, self.unknowns, self.gains = plan, problem.unknowns, np.array(gains(problem))
        self.closed_form = ClosedForm(plan.rough, plan.held)
        self.floors, self.ceilings = np.full((2, len(problem), len(self.gains)), np.inf)
        self.anchors, self.unreleased = np.zeros((*self.floors.shape, count)), np.zeros(self.floors.shape, bool)
        self.benign, self.guesses = np.zeros(len(problem), bool), np.empty((0, count))
        measurements = problem.records.observations.reshape(len(problem), -1).sum(axis=1)
        self._margins = np.maximum(_CLEARLY, _CHANCE / np.sqrt(measurements))
        # A switch that passes a row puts a kink in the cost, with perhaps a minimum on either side.
        self._is_smooth = problem.system.is_smooth and not problem.layout.splits_rows

    def round(self, groups: np.ndarray, count: int, spent: int, found: Minima | None) -> Minima:
        """What was `found` from the starts already `spent`, with the finished minima of `count` more for each group."""
        size = max(1, _BATCH_ENTRIES // (count * len(self.unknowns.names) ** 2))
        parts = [] if found is None else [found]
        for first in range(0, len(groups), size):
            batch = groups[first : first + size]
            self.plan.watch.starts += count * len(batch)
            minima = self.descend(batch, count, spent, found)
            if found is not None and (released := self._release(batch, found)):
                minima = minima.joined(released).distinct(self.unknowns, _FINALISTS, _ALIKE)
            parts.append(self._finish(minima))
        return functools.reduce(Minima.joined, parts).distinct(self.unknowns, _FINALISTS, _EQUAL)

    def descend(self, groups: np.ndarray, count: int, spent: int, found: Minima | None) -> Minima:
        """The rough minima at the foot of the ladder."""
        plan, minima, random = self.plan, None, np.random.default_rng((self.plan.seed, spent))
        for rung, entering in enumerate(self._entering(count, is_first=found is None)):
            gain = float(self.gains[rung])
            starts, owners = new_starts(plan, groups, entering, random, found)
            if not gain and found is None and len(self.guesses):
                starts, owners = np.concatenate([starts, self._best_guesses(groups)]), np.concatenate([owners, groups])
            if self.closed_form and len(starts):
                self.closed_form.solve(starts, owners, gain, "all")
            hits = np.ones(len(starts), int)
            if minima is not None:
                starts = np.concatenate([minima.solution.values, starts])
                owners, hits = np.concatenate([minima.groups, owners]), np.concatenate([minima.hits, hits])
            race = np.where(self.benign[owners] | plan.is_cohort, owners, -1) if found is None else None
            minima = self._minimize(plan.rough, starts, owners, hits, gain, race=race, **_PULLED if gain else _PLAIN)
            minima = minima.distinct(self.unknowns, max(_FINALISTS, count // 4), _ALIKE)
            self._note_floors(minima.best(), rung)
            if gain == 1 and found is None and self._is_smooth:
                alike = np.bincount(minima.groups, minima.hits * minima.within(_ALIKE), len(self.benign))
                self.benign[groups] = alike[groups] >= _UNANIMOUS * entering
        assert minima is not None
        return minima

    def _entering(self, count: int, is_first: bool) -> list[int]:
        """The starts that join at each rung. In the first round half take the whole ladder, and later an even share."""
        lower = len(self.gains) - 1
        at_top = (count + 1) // 2 if is_first and lower else count // (lower + 1)
        at_top = max(at_top, min(count, FEWEST_AT_TOP))
        return [at_top, *((count - at_top + rung) // lower for rung in range(lower))]

    def _minimize(
        self, problem: Problem, starts: np.ndarray, groups: np.ndarray, hits: np.ndarray, gain: Gain, **options: Any
    ) -> Minima:
        evaluate, watch = problem.evaluator(groups, gain, options.pop("released", 0.0)), self.plan.watch
        is_whole_fit = len(problem) == 1 and not isinstance(gain, np.ndarray) and not gain
        options |= {"held": self.plan.held, "watch": watch if is_whole_fit else watch.tick}
        return Minima(minimize(evaluate, starts, self.unknowns, **options), groups, hits)

    def _best_guesses(self, groups: np.ndarray) -> np.ndarray:
        guesses, count = self.plan.holding(self.guesses), len(self.guesses)
        costs = self.plan.rough.measure(np.tile(guesses, (len(groups), 1)), groups.repeat(count)).cost
        return guesses[np.nan_to_num(costs, nan=np.inf).reshape(-1, count).argmin(axis=1)]

    def _note_floors(self, best: Minima, rung: int) -> None:
        groups, cost, misfit = best.groups, best.solution.cost, best.solution.misfit
        self.unreleased[groups, rung] |= cost + _ALIKE * misfit < self.floors[groups, rung]
        lower = cost < self.floors[groups, rung]
        place = groups[lower], rung
        self.floors[place], self.ceilings[place] = cost[lower], (cost + self._margins[groups] * misfit)[lower]
        self.anchors[place] = best.solution.values[lower]

    def _release(self, groups: np.ndarray, found: Minima) -> Minima | None:
        """Frees a pulled trajectory from its beginning onwards, since a chaotic one falls off the ladder."""
        least = np.full(len(self.floors), np.inf)
        np.minimum.at(least, found.groups, found.solution.cost)
        rows, rungs = np.nonzero((self.unreleased & (self.ceilings < least[:, None]))[groups, :-1])
        if not len(rows):
            return None
        owners, hits, pulls = groups[rows], np.ones(len(rows), int), self.gains[rungs]
        values, self.unreleased[owners, rungs] = self.anchors[owners, rungs], False
        for share in np.linspace(0, 1, _RELEASES + 1)[1:] ** 1.5:
            minima = self._minimize(self.plan.rough, values, owners, hits, pulls, released=share, **_RELEASING)
            values = minima.solution.values
        return minima

    def _finish(self, minima: Minima) -> Minima:
        """Over a long record the rough flow may drift out of step. A gentle pull then keeps the descent in place."""
        given_up = self.benign[minima.groups] & ~minima.solution.converged
        wanted = minima.within(2 * _CLEARLY) | ~(given_up | self.plan.is_cohort)
        minima, exact = minima.take(wanted & (minima.ranks() < _FINALISTS)), self.plan.exact
        rough, options = minima.solution, {"damping": 1e-6, "tolerance": finish_tolerance(exact)}
        ends = self._minimize(exact, rough.values, minima.groups, minima.hits, 0.0, **options)
        drifted = (minima.ranks() == 0) & (ends.solution.cost > rough.cost + _CLEARLY * rough.misfit)
        if not drifted.any():
            return ends
        lost = minima.take(drifted)
        for gain in self.gains[-3:].tolist():
            lost = self._minimize(exact, lost.solution.values, lost.groups, lost.hits, gain, iterations=50, **options)
        return ends.joined(lost)
