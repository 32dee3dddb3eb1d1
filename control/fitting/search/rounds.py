"""Rounds of starts down the ladder, until the best minimum of each group is no longer in doubt."""

from __future__ import annotations

import numpy as np

from .ladder import FEWEST_AT_TOP, Ladder
from .minima import Minima
from .plan import FEWEST_STARTS, Plan
from .residuals import is_patterned, unexplained

# In a cohort these few groups go first. If all are benign, the others get few starts, and the best of the scouts.
_SCOUTS, _SCOUT_STARTS = 4, 24
# Each further round doubles the starts, until there are this many or their operations pass the budget.
_MOST_STARTS, _BUDGET = 2048, 7e9
# A minimum explains the data if it leaves this share of their variation, or the second with no pattern in what is left.
_LITTLE, _LITTLE_IF_NOISE = 0.25, 0.75
# Residuals that follow each other always favour a pulled rung. This many hits, and this share, outweigh that.
_FEW_HITS, _GOOD_SHARE = 3, 0.125
# Costs within this share of the misfit are equal.
_SAME = 1e-4


def search(plan: Plan, groups: np.ndarray) -> Minima:
    """The best few minima of each of `groups`.

    What happens to a group depends on the whole table but not on `groups`, so processes can share them out.
    """
    ladder, spent = Ladder(plan), plan.starts or max(plan.usual_starts // 2, FEWEST_STARTS)
    if plan.is_cohort and not plan.starts:
        scouts = np.linspace(0, len(plan.exact) - 1, _SCOUTS).astype(int)
        ladder.guesses = ladder.descend(scouts, _SCOUT_STARTS, _MOST_STARTS, None).best().solution.values
        spent = FEWEST_AT_TOP if ladder.benign[scouts].all() else spent
    work_before = plan.rough.meter.work.copy()
    found = ladder.round(groups, spent, 0, None)
    while not (plan.starts or plan.watch.interrupted) and spent < _MOST_STARTS:
        groups = _in_doubt(ladder, found, groups, spent)
        if spent > 2 * plan.usual_starts:
            work = (plan.rough.meter.work - work_before)[groups * plan.rough.members]
            groups = groups[work < _BUDGET / len(plan.exact) ** 0.5]
        if not len(groups):
            break
        count = max(spent, FEWEST_STARTS)
        found, spent = ladder.round(groups, count, spent, found), spent + count
    return found


def _in_doubt(ladder: Ladder, found: Minima, groups: np.ndarray, spent: int) -> np.ndarray:
    """A best that explains the data is trusted if a good share of the starts reach it, or if two do and no rung is
    clearly better. Any other is trusted only if most of many starts reach it."""
    plan, doubtful = ladder.plan, np.zeros(len(ladder.benign), bool)
    doubtful[groups] = True
    best = found.take((found.ranks() == 0) & doubtful[found.groups])
    hits = np.bincount(found.groups, found.hits * found.within(_SAME))[best.groups]
    no_rung_is_better = best.solution.cost <= ladder.ceilings[best.groups].min(axis=1)
    confirmed = hits >= np.where(no_rung_is_better, 2, max(_FEW_HITS, _GOOD_SHARE * spent))
    confirmed &= ladder.benign[best.groups] | (spent >= plan.usual_starts)
    left = unexplained(plan.exact, best)
    trusted = confirmed & (left <= _LITTLE)
    noisy = confirmed & ~trusted & (left <= _LITTLE_IF_NOISE)
    if noisy.any():
        trusted[noisy] = ~is_patterned(plan.exact, best.take(noisy))
    trusted |= hits >= (max(0.5 * spent, FEWEST_STARTS) if plan.is_cohort else max(0.9 * spent, 100))
    doubtful[best.groups] = ~trusted
    return groups[doubtful[groups]]
