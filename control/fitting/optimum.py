"""The course of a fit: search on the surrogate, finish on the true equations, and check one against the other."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...surrogate.solver.solver import Solver
from ...surrogate.support.errors import SolverError, TrainingError
from ...surrogate.support.processes import across_processes
from .flows import on_solvers, on_surrogate
from .least_squares import Solution, minimize
from .minima import Minima
from .pooling import pooled
from .problem import Problem
from .search import search
from .study import Study

UNREACHABLE = "The equations cannot be integrated over the data from any start; check them, [initial] and the ranges."


@dataclass
class Optimum:
    """A row for each of the `groups` that could be fitted. `finish` is its distance from the surrogate's optimum.

    `problem` runs on the true equations, `rough` on a looser solver, and `quick` is what the search ran on.
    Each of `rivals` is another minimum: the row that it belongs to, its cost and its values.
    `failures` says, by row, why a point is no optimum. `interrupted` means that Ctrl-C ended the search.
    """

    study: Study
    problem: Problem
    rough: Problem
    quick: Problem
    groups: np.ndarray
    solution: Solution
    finish: np.ndarray
    rivals: list[tuple[int, float, np.ndarray]]
    search: dict[str, Any]
    notes: list[str]
    failures: dict[int, str] = field(default_factory=dict)
    interrupted: bool = False

    def refit(self, problem: Problem, rows: np.ndarray | None = None, search: bool = False) -> Optimum:
        """The same fit with the weights and the noise of `problem`, by descent from here or by a new `search`."""
        if search:
            return find_optimum(replace(self.study, problem=problem))
        shared = self.study.shared
        rows = np.arange(len(self.groups)) if rows is None or shared.any() else rows
        solution, blocks = self.solution.take(np.arange(len(self.groups))), len(rows) if shared.any() else 1
        evaluate = problem.evaluator(self.groups[rows])
        solution.put(rows, minimize(evaluate, solution.values[rows], problem.unknowns, shared=shared, blocks=blocks))
        rivals = [rival for rival in self.rivals if rival[0] not in rows]
        return replace(self, problem=problem, solution=solution, rivals=rivals)


def find_optimum(study: Study) -> Optimum:
    problem, given, shared, options = study.problem, study.given, study.shared, study.options
    solver, objective, starts, seed = options.solver, options.objective, options.starts, options.seed
    progress = options.progress
    rough, exact = on_solvers(problem)
    quick, notes = rough, list(study.notes)
    if not solver and not isinstance(given, Solver):
        try:
            quick = on_surrogate(rough, given, progress)
        except TrainingError as error:
            notes.append(f"The search ran on Solver. {error}")

    def compute(rows: range) -> list[dict[str, Any]]:
        groups = np.array(rows)
        minima = search(quick, exact, groups, starts, seed)
        doubtful = np.setdiff1d(groups, minima.groups)
        if quick is not rough:
            # A surrogate that misjudges the optimum may also have hidden a better one.
            best = minima.best()
            guess = _nearest(quick, best.groups, best.solution.values)
            doubtful = np.union1d(
                doubtful, best.groups[~(np.abs(guess.cost - best.solution.cost) <= 0.1 * best.solution.cost)]
            )
            if len(doubtful):
                minima = minima.joined(search(rough, exact, doubtful, starts, seed))
        if len(lost := np.setdiff1d(groups, minima.groups)):
            minima = minima.joined(search(exact, exact, lost, starts or 8, seed))
        repeated = len(doubtful) * (quick is not rough)
        return [vars(minima.solution) | {"groups": minima.groups, "hits": minima.hits, "repeated": [repeated]}]

    parts = across_processes(compute, len(problem.records))
    *solution, groups, hits, repeated = (np.concatenate([part[key] for part in parts]) for key in parts[0])
    minima = Minima(Solution(*solution), groups, hits)
    if objective is not None:
        from .objective import refined

        minima = refined(exact, minima.distinct(exact, 3, 1e-5), objective)
    minima = minima.distinct(exact, 5, 1e-5)
    best = minima.best()
    groups, optimum, rivals = best.groups, best.solution, _rivals(exact, minima)
    if shared.any() and len(groups):
        joint = pooled(quick, exact, best, shared, seed)
        groups, optimum = (groups, joint[0]) if joint else (groups[:0], optimum)
        rivals = [(row, float(end.cost.sum()), end.values[row]) for end in joint[1:] for row in range(len(groups))]
    finish = np.zeros_like(optimum.values)
    report: dict[str, Any] = {"flow": "solver"}
    if quick is not rough and len(groups):
        if objective is None:
            finish = optimum.values - _nearest(quick, groups, optimum.values, shared).values
        runs, left = (quick.runs.get(stage, 0) for stage in quick.stages[:2])
        report = {
            "flow": "surrogate",
            "left_domain": min(left / max(runs, 1), 1.0),
            "repeated_on_solver": int(repeated.sum()),
        }
        if repeated.any():
            notes.append("The surrogate was too coarse for these data, so the search was repeated on Solver.")
    if not len(groups):
        raise SolverError(UNREACHABLE)
    return Optimum(study, exact, rough, quick, groups, optimum, finish, rivals, report, notes)


def _nearest(problem: Problem, groups: np.ndarray, values: np.ndarray, shared: np.ndarray | None = None) -> Solution:
    blocks = len(groups) if shared is not None and shared.any() else 1
    options: dict[str, Any] = {"tolerance": 1e-8, "iterations": 8, "damping": 1e-6, "shared": shared, "blocks": blocks}
    return minimize(problem.evaluator(groups), values, problem.unknowns, **options)


def _rivals(problem: Problem, minima: Minima) -> list[tuple[int, float, np.ndarray]]:
    """Points of equal cost on one flat valley floor are a single minimum; mirror images are two."""
    solution, ranks = minima.solution, minima.ranks()
    rows, later = np.cumsum(ranks == 0) - 1, np.flatnonzero(ranks > 0)
    cost, before = solution.cost[later], solution.cost[later - 1]
    apart = solution.values[later] - solution.values[later - 1]
    scale = np.sqrt(np.einsum("bii->bi", np.abs(solution.curvature[later])))
    bend = solution.curvature[later] / np.maximum(scale[:, :, None] * scale[:, None, :], 1e-300)
    free = problem.unknowns.free
    isolated = np.linalg.eigvalsh(bend[:, free][:, :, free])[:, 0] > 1e-10
    mirrored = isolated & (np.einsum("bi,bij,bj->b", apart, solution.curvature[later], apart) > 1e-2 * np.abs(cost))
    kept = later[solution.converged[later] & (mirrored | (cost - before > 1e-4 * np.abs(cost)))]
    return [(int(rows[i]), float(solution.cost[i]), solution.values[i]) for i in kept]
