"""The global search for many unknowns over many decades: multistart with basin hopping, in small generations.

Such costs are mostly plateaus, on which a rate is so small or so large that it no longer matters and no descent brings
it back. So starts favour the middle of the ranges, steps are cautious, and most of each generation is made from the
best minima so far, with some unknowns drawn anew.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ....surrogate.symbolic.graph import free_variables
from ..least_squares import Evaluate, minimize
from ..problem import Problem
from .closed_form import ClosedForm
from .costly import by_adjoint, screening
from .minima import Minima
from .plan import Plan
from .residuals import is_patterned, unexplained

# A problem is sloppy with this many unknowns that move the states, whose ranges add up to this many decades.
_MANY_UNKNOWNS, _MANY_DECADES = 6, 24
# A record is long with this many times.
_LONG_RECORD = 30
# The starts of a generation, the share of them that is made from the elite, and the size of that.
_GENERATION, _OFFSPRING, _ELITE = 24, 2 / 3, 8
# So many minima are finished on the exact solver. A step that promises less than this is lost in a sloppy valley.
_TIES, _RUNNERS_UP = 4, 2
_FINISH = {"iterations": 100, "tolerance": 1e-5, "damping": 1e-4, "scaling": 0.0}
# From this many unknowns that move the states, the adjoint repays its compilation in the finish.
_ADJOINT_UNKNOWNS = 20
# Starts fill these shares of each range, around its middle.
_WIDTHS = (0.25, 0.5, 0.25, 0.5, 1.0)
# A descent runs in legs of this many iterations, after each of which this share of the unfinished starts goes on.
_LEGS, _SURVIVORS = (15, 20, 40, 200), 0.5
# A large first damping with no Marquardt scaling moves the unknowns that matter first, and leaves the others.
_DESCENT = {"damping": 10.0, "scaling": 0.0}
# As shares of the misfit: costs that are alike, the gap between two of the elite, and how near the best a start must
# be to run its last leg.
_ALIKE, _LEVEL, _NEAR = 2e-3, 0.03, 0.2
# The search ends when this many starts, and as many as led to the best, have not bettered it. The first holds if a
# good share of the fresh starts have confirmed it, and the last if none has come near it or its residuals still
# follow a pattern. Many starts can confirm a wide basin that is not the deepest, so even the first is long.
_PATIENCE_IF_CONFIRMED, _PATIENCE, _PATIENCE_IF_HARD = 192, 264, 1_500
_FEW_CONFIRMATIONS, _CONFIRMING_SHARE = 4, 0.05
# A minimum that leaves this share of the variation in the data counts as confirmed.
_NOTHING_LEFT = 1e-6
# It also ends after this many operations, which is a few minutes.
_BUDGET = 1.5e12


def is_sloppy(problem: Problem) -> bool:
    """Whether this is a fit of many rates that are hardly known, as in systems biology.

    A long record whose measurements can keep the state in step is better served by the ladder.
    """
    unknowns, dynamic = problem.unknowns, _dynamic(problem)
    decades = unknowns.span[dynamic & unknowns.logarithmic].sum() / np.log(10)
    if dynamic.sum() < _MANY_UNKNOWNS or decades < _MANY_DECADES:
        return False
    times = np.add.reduceat(problem.records.duration > 0, problem.records.offsets[:-1]).max()
    return not (times >= _LONG_RECORD and problem.layout.can_pull and _measures_feedback(problem))


def _measures_feedback(problem: Problem) -> bool:
    """Whether an output reads a state that acts on another one."""
    system, count = problem.system, len(problem.system.states)
    read = set(free_variables(system.output_nodes[name] for name in problem.outputs)).intersection(system.x[:count])
    return any(read.intersection(free_variables([rate])) - {x} for x, rate in zip(system.x, system.rates, strict=True))


def _dynamic(problem: Problem) -> np.ndarray:
    names = {problem.layout.slots[slot] for slot in problem.layout.dynamic_slots}
    return problem.unknowns.free & [name.partition("[")[0] in names for name in problem.unknowns.names]


def hop(plan: Plan) -> Minima:
    """The best few minima of the one group."""
    state, spent, improved_at, patience = _Hopping(plan), 0, 0, _PATIENCE
    elite = ties = state.descend(state.fresh(0), np.inf)
    fresh_costs = np.empty(0)
    while spent < (plan.starts or np.inf) and not plan.watch.interrupted:
        count = min(_GENERATION, plan.starts - spent) if plan.starts else _GENERATION
        offspring = state.offspring(elite, int(_OFFSPRING * count))
        spent, plan.watch.starts = spent + count, plan.watch.starts + count
        ends = state.descend(np.vstack([offspring, state.fresh(count - len(offspring))]), _bar(elite, 0))
        to_beat, elite, ties = _bar(elite, -_ALIKE), state.levels(elite.joined(ends)), state.ties(ties.joined(ends))
        if _bar(elite, 0) < to_beat:
            improved_at, patience = spent, _patience(plan.rough, elite.best())
        fresh_costs = np.append(fresh_costs, ends.solution.cost[len(offspring) :])
        confirmations = (fresh_costs < _bar(elite, _ALIKE)).sum()
        if confirmations >= max(_FEW_CONFIRMATIONS, _CONFIRMING_SHARE * len(fresh_costs)):
            patience = _PATIENCE_IF_CONFIRMED
        is_remote = patience == _PATIENCE and not (fresh_costs < _bar(elite, _NEAR)).any()
        waited = spent - improved_at >= max(_PATIENCE_IF_HARD if is_remote else patience, improved_at)
        if not plan.starts and (waited or state.work() > _BUDGET):
            break
    runners_up = elite.take(elite.within(_NEAR / 2) & (elite.ranks() > 0))
    return state.finish(np.vstack([ties.solution.values, runners_up.solution.values[:_RUNNERS_UP]]))


def _patience(problem: Problem, best: Minima) -> int:
    if unexplained(problem, best).max() < _NOTHING_LEFT:
        return _PATIENCE_IF_CONFIRMED
    return _PATIENCE_IF_HARD if is_patterned(problem, best).any() else _PATIENCE


def _bar(elite: Minima, share: float) -> float:
    """The best cost, and this share of its misfit."""
    return float(elite.solution.cost[0] + share * elite.solution.misfit[0]) if len(elite) else np.inf


class _Hopping:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.unknowns, self.dynamic = plan, plan.exact.unknowns, _dynamic(plan.exact)
        self.random, self.closed_form = np.random.default_rng(plan.seed), ClosedForm(plan.rough)
        self._work_before = plan.rough.meter.work.sum()

    def work(self) -> float:
        return self.plan.rough.meter.work.sum() - self._work_before

    def fresh(self, count: int) -> np.ndarray:
        unknowns = self.unknowns
        unit, widths = unknowns.to_unit(unknowns.starts(count, self.random)), np.resize(_WIDTHS, (count, 1))
        return unknowns.from_unit(np.where(unknowns.logarithmic, 0.5 + widths * (unit - 0.5), unit))

    def offspring(self, elite: Minima, count: int) -> np.ndarray:
        """Copies of the elite, in which a few unknowns, or many of those that no longer matter, are drawn anew."""
        unknowns, random, count = self.unknowns, self.random, count * bool(len(elite))
        parents = elite.solution.take((len(elite) * random.random(count) ** 2).astype(int))
        unit, shape = unknowns.to_unit(parents.values), parents.values.shape
        effect = np.einsum("bii->bi", parents.curvature) * unknowns.slope(parents.values) ** 2
        idle = (effect < parents.misfit[:, None]) | (unit <= 0) | (unit >= 1)
        chance = np.where(idle, random.random((count, 1)), random.uniform(0.5, 4, (count, 1)) / self.dynamic.sum())
        jolt = random.normal(size=shape) * 10 ** random.uniform(-2.5, -1, (count, 1))
        redrawn = self.dynamic & (random.random(shape) < chance)
        return np.where(redrawn, self.fresh(count), unknowns.from_unit(unit + jolt))

    def descend(self, starts: np.ndarray, bar: float) -> Minima:
        """After each leg only the better part goes on, so hopeless starts cost little."""
        ends = self._roughly(starts, iterations=_LEGS[0], tolerance=1e-5, **_DESCENT)
        solution, going = ends.solution, np.arange(len(starts))
        for iterations in _LEGS[1:]:
            going = going[~solution.converged[going] & np.isfinite(solution.cost[going])]
            going = going[np.argsort(solution.cost[going])][: int(np.ceil(_SURVIVORS * len(going)))]
            if iterations == _LEGS[-1]:
                going = going[solution.cost[going] <= solution.cost.min(initial=bar) + _NEAR * solution.misfit[going]]
            options = {"iterations": iterations, "tolerance": 1e-6, "damping": 1e-2, "scaling": 0.0}
            solution.put(going, self._roughly(solution.values[going], **options).solution)
        return ends

    def levels(self, minima: Minima) -> Minima:
        """One for each level of the cost, since the points of a plateau or of a valley floor are all alike."""
        minima, kept = minima.distinct(self.unknowns, len(minima), _ALIKE), list[int]()
        cost, misfit = minima.solution.cost, minima.solution.misfit
        for row in range(len(minima)):
            if not kept or cost[row] - cost[kept[-1]] > _LEVEL * misfit[kept[-1]]:
                kept.append(row)
        return minima.take(np.array(kept[:_ELITE], int))

    def ties(self, minima: Minima) -> Minima:
        """The best, and those as good that lie elsewhere, which may be its mirror images."""
        minima = minima.distinct(self.unknowns, _TIES, _ALIKE)
        return minima.take(minima.within(_ALIKE))

    def finish(self, starts: np.ndarray) -> Minima:
        plan, groups = self.plan, np.zeros(len(starts), int)
        if self.dynamic.sum() >= _ADJOINT_UNKNOWNS:
            ends = self._minimize(by_adjoint(plan.exact, plan.rough, groups), starts, **_FINISH)
            starts = np.where(np.isfinite(ends.solution.cost)[:, None], ends.solution.values, starts)
        return self._minimize(plan.exact.evaluator(groups), starts, **_FINISH).distinct(
            self.unknowns, len(starts), 1e-5
        )

    def _roughly(self, starts: np.ndarray, **options: Any) -> Minima:
        evaluate = screening(self.plan.rough, self.closed_form, np.zeros(len(starts), int))
        return self._minimize(evaluate, starts, **options)

    def _minimize(self, evaluate: Evaluate, starts: np.ndarray, **options: Any) -> Minima:
        groups = np.zeros(len(starts), int)
        return Minima(minimize(evaluate, starts, self.unknowns, watch=self.plan.watch, **options), groups, groups + 1)
