"""Fits groups that have some unknowns in common, and some of their own."""

from dataclasses import replace

import numpy as np

from ..least_squares import Solution, minimize
from ..problem import Problem
from .ladder import gains
from .minima import Minima
from .plan import Plan
from .rounds import search

# The joint starts for a few groups and for many, each of which costs a run of all groups.
_CANDIDATES, _CANDIDATES_OF_MANY, _MANY = 32, 8, 500
_FINALISTS, _ROUNDS = 3, 3


def pooled(plan: Plan, separate: Minima, shared: np.ndarray) -> list[Solution]:
    """The joint minima, best first, each with a row for each group. `separate` is each group's own optimum.

    The groups' own values of the shared unknowns are the starts. At the best joint minimum each group is then
    searched again with the shared values held, since it may have a better place than the one it came from.
    """
    groups, unknowns, size = separate.groups, plan.exact.unknowns, len(separate)

    def descend(problem: Problem, starts: np.ndarray, gain: float = 0.0, tolerance: float = 1e-10) -> list[Solution]:
        ends = minimize(
            problem.evaluator(np.resize(groups, len(starts)), gain),
            starts,
            unknowns,
            shared=shared,
            blocks=size,
            tolerance=tolerance,
            iterations=200 if problem is plan.exact else 40,
            watch=lambda costs: plan.watch(None if gain else costs.reshape(-1, size).sum(axis=1)),
        )
        return distinct_joint_minima(ends, size, tolerance)

    candidates = _candidates(plan, separate.solution)
    starts = led = np.where(shared, candidates[:, None], separate.solution.values).reshape(-1, len(shared))
    for gain in gains(plan.rough)[:-1]:
        led = np.vstack([end.values for end in descend(plan.rough, led, gain, 1e-4)] or [led])
    ends = descend(plan.rough, starts if led is starts else np.vstack([led, starts]), tolerance=1e-5)
    ends = descend(plan.exact, np.vstack([end.values for end in ends[:_FINALISTS]] or [starts]))
    for _ in range(_ROUNDS if ends else 0):
        best = ends[0]
        again = search(replace(plan, starts=None, held=shared, held_values=best.values[0]), groups).best()
        rows = np.searchsorted(groups, again.groups)
        better = again.solution.cost < (best.cost - 1e-4 * best.misfit)[rows]
        if not better.any():
            break
        starts = best.values.copy()
        starts[rows[better]] = again.solution.values[better]
        ends = _distinct(ends + descend(plan.exact, starts), 1e-10)
    return ends


def _candidates(plan: Plan, own: Solution) -> np.ndarray:
    """The median of the groups' values, the values of some groups, and random ones.

    A group has no say on an unknown that it does not depend on, such as that of another label.
    """
    half = (_CANDIDATES_OF_MANY if len(own.values) > _MANY else _CANDIDATES) // 2
    informed = np.einsum("bii->bi", own.curvature) > 0
    informed |= ~informed.any(axis=0)
    median = np.nanmedian(np.where(informed, own.values, np.nan), axis=0)
    picked = np.where(informed, own.values, median)[np.random.default_rng(plan.seed).permutation(len(informed))[:half]]
    return np.vstack([median, picked, plan.exact.unknowns.starts(half, plan.seed)])


def distinct_joint_minima(ends: Solution, size: int, tolerance: float) -> list[Solution]:
    """Best first, of those that each `size` rows of `ends` stand for."""
    return _distinct([ends.take(slice(first, first + size)) for first in range(0, len(ends.cost), size)], tolerance)


def _distinct(ends: list[Solution], tolerance: float) -> list[Solution]:
    kept: list[Solution] = []
    for end in sorted((end for end in ends if np.isfinite(end.cost.sum())), key=lambda end: end.cost.sum()):
        if not kept or end.cost.sum() > kept[-1].cost.sum() + max(10 * tolerance, 1e-5) * kept[-1].misfit.sum():
            kept.append(end)
    return kept
