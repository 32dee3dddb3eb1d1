"""Fits groups that have some unknowns in common."""

from dataclasses import replace

import numpy as np

from .least_squares import Solution, minimize
from .minima import Minima
from .problem import Problem
from .search import gains, search
from .unknowns import Unknowns

_CANDIDATES, _ROUNDS = 8, 3


def pooled(rough: Problem, exact: Problem, separate: Minima, shared: np.ndarray, seed: int) -> list[Solution]:
    """The joint minima, best first, each with a row for each group. `separate` is each group's own optimum.

    The groups' own values of the shared unknowns are the starts. At the best joint minimum each group is then
    searched again with the shared values held, since it may have a better place than the one it came from.
    """
    groups, unknowns, own = separate.groups, exact.unknowns, separate.solution.values
    size = len(groups)
    count = _CANDIDATES if size > 500 else 4 * _CANDIDATES
    picked = own[np.random.default_rng(seed).permutation(size)[: count // 2]]
    candidates = np.vstack([np.median(own, axis=0), picked, unknowns.starts(count // 2, seed)])

    def descend(problem: Problem, starts: np.ndarray, gain: float = 0.0, tolerance: float = 1e-10) -> list[Solution]:
        evaluate = problem.evaluator(np.resize(groups, len(starts)), gain)
        iterations = 200 if problem is exact else 40
        ends = minimize(
            evaluate, starts, unknowns, shared=shared, blocks=size, tolerance=tolerance, iterations=iterations
        )
        return _distinct([ends.take(slice(first, first + size)) for first in range(0, len(starts), size)], tolerance)

    starts = np.where(shared, candidates[:, None], own).reshape(-1, len(shared))
    led = starts
    for gain in gains(rough)[:-1]:
        led = np.vstack([end.values for end in descend(rough, led, gain, 1e-4)] or [led])
    ends = descend(rough, np.vstack([led, starts]), tolerance=1e-5)
    ends = descend(exact, np.vstack([end.values for end in ends[:3]] or [starts]))
    for _ in range(_ROUNDS if ends and (unknowns.free & ~shared).any() else 0):
        best = ends[0]
        held = Unknowns(
            unknowns.names, *(np.where(shared, best.values[0], edge) for edge in (unknowns.low, unknowns.high))
        )
        again = search(replace(rough, unknowns=held), replace(exact, unknowns=held), groups, None, seed).best()
        rows = np.searchsorted(groups, again.groups)
        better = again.solution.cost < best.cost[rows] * (1 - 1e-4)
        if not better.any():
            break
        starts = best.values.copy()
        starts[rows[better]] = again.solution.values[better]
        ends = _distinct(ends + descend(exact, starts), 1e-10)
    return ends


def _distinct(ends: list[Solution], tolerance: float) -> list[Solution]:
    kept: list[Solution] = []
    for end in sorted((end for end in ends if np.isfinite(end.cost.sum())), key=lambda end: end.cost.sum()):
        if not kept or end.cost.sum() > kept[-1].cost.sum() * (1 + max(10 * tolerance, 1e-5)):
            kept.append(end)
    return kept
