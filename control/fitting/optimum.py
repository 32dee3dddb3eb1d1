"""The course of a fit: search on a quick flow map, finish on the true equations, and check the one by the other."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...surrogate.solver.solver import Solver
from ...surrogate.support.errors import SolverError, TrainingError
from ...surrogate.support.processes import across_processes, process_count
from .least_squares import Solution, minimize
from .noise import DECLARED
from .problem import Problem
from .search.edge import describe, edges, why_lost
from .search.hopping import hop, is_sloppy
from .search.minima import Minima
from .search.plan import Plan, finish_tolerance
from .search.pooling import distinct_joint_minima, pooled
from .search.rounds import search
from .search.watch import Watch
from .shooting.stages import SurrogateStage
from .solvers import on_solvers, pilots
from .study import Study
from .surrogate_domain import on_surrogate, repays

UNREACHABLE = "The equations cannot be integrated over the data from any start; check them, [initial] and the ranges."
INTERRUPTED = "The search was interrupted. These are the best values that it had found."
# A surrogate whose least cost is off by this share of the misfit may have hidden a better minimum.
_MISJUDGED = 0.1
# What progress calls the cost, and the factor from the one to the other.
_COSTS = {DECLARED: ("negative log-likelihood", 0.5), "poisson": ("deviance", 1.0)}
# The minima that are kept, those from which an objective is descended, and the starts of a last resort.
_MOST_MINIMA, _OBJECTIVE_STARTS, _LAST_STARTS = 32, 3, 8


class Rival(NamedTuple):
    """Another minimum, for a row of the optimum."""

    row: int
    cost: float
    values: np.ndarray


@dataclass
class Optimum:
    """A row for each of the `groups` that could be fitted. `finish` is its distance from the surrogate's optimum.

    `problem` runs on the true equations, `rough` on a looser solver, and `quick` is what the search ran on.
    `failures` says, by row, why a point is no optimum. `interrupted` means that Ctrl-C ended the search.
    """

    study: Study
    problem: Problem
    rough: Problem
    quick: Problem
    groups: np.ndarray
    solution: Solution
    finish: np.ndarray
    rivals: list[Rival]
    search: dict[str, Any]
    notes: list[str]
    failures: dict[int, str] = field(default_factory=dict)
    interrupted: bool = False

    def refit(self, problem: Problem, rows: np.ndarray | None = None, search: bool = False) -> Optimum:
        """The same fit with the weights, noise and priors of `problem`, by descent from here or by a new `search`.

        Only `rows` move, unless the groups share unknowns. Their rivals move too, and one of them may now win.
        """
        shared, every = self.study.shared, np.arange(len(self.groups))
        rows = every if rows is None or shared.any() else np.asarray(rows)
        moved, blocks = set(rows.tolist()), len(rows) if shared.any() else 1
        sources = [self]
        if search and not self.interrupted:
            fresh = find_optimum(replace(self.study, problem=problem), self.groups[rows])
            sources += [fresh] * (blocks == 1 or len(fresh.groups) == blocks)
        owners, starts = (np.concatenate(parts) for parts in zip(*(each._points() for each in sources), strict=True))
        owners = np.searchsorted(self.groups, owners)
        starts, owners = starts[np.isin(owners, rows)], owners[np.isin(owners, rows)]
        evaluate = problem.evaluator(self.groups[owners])
        limits: dict[str, Any] = {"damping": 1e-6, "tolerance": finish_tolerance(problem) / blocks}
        ends = minimize(evaluate, starts, problem.unknowns, shared=shared, blocks=blocks, **limits)

        solution, rivals = self.solution.take(every), [rival for rival in self.rivals if rival.row not in moved]
        solution.put(owners[: len(rows)], ends.take(slice(len(rows))))
        if blocks == 1 and len(owners) > len(rows):
            minima = Minima(ends, owners, np.ones(len(owners), int)).distinct(problem.unknowns, _MOST_MINIMA, 1e-5)
            best = minima.best()
            solution.put(best.groups, best.solution)
            rivals += [rival._replace(row=int(best.groups[rival.row])) for rival in _rivals(problem, minima)]
        elif blocks > 1 and (joint := distinct_joint_minima(ends, blocks, 1e-9)):
            solution, rivals = joint[0], _joint_rivals(joint)
        failures = {row: why for row, why in self.failures.items() if row not in moved}
        found = edges(problem, self.groups[rows], solution.take(rows), shared)
        failures |= {int(rows[i]): why for i, why in found.items()}
        quick = rough = replace(problem, stages=self.rough.stages)
        if isinstance(stage := self.quick.stages[0], SurrogateStage):
            quick = on_surrogate(rough, stage.surrogate, progress=False)
        changed: dict[str, Any] = {"solution": solution, "rivals": rivals, "failures": failures}
        return replace(self, problem=problem, rough=rough, quick=quick, **changed)

    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        """The groups and the values of the optimum, and then those of its rivals."""
        rows = [*range(len(self.groups)), *(rival.row for rival in self.rivals)]
        return self.groups[rows], np.vstack([self.solution.values, *(rival.values for rival in self.rivals)])


def find_optimum(study: Study, groups: np.ndarray | None = None) -> Optimum:
    """Of all groups, or of those given."""
    study.problem.unknowns.require_free()
    options, shared, notes = study.options, study.shared, list(study.notes)
    groups = np.arange(len(study.problem)) if groups is None else groups
    as_one = len(groups) > 1 and bool((shared == study.problem.unknowns.free).all())
    sloppy = (as_one or len(study.problem) == 1) and study.given is None and is_sloppy(study.problem)
    rough, exact = on_solvers(study.problem, sloppy)
    if study.known_minima:
        return _from_known_minima(study, rough, exact)
    label = _COSTS.get(exact.noise.name, ("SSE", 1.0))
    with Watch(options.progress, *label) as watch:
        plan = Plan(rough, exact, options.starts, options.seed, watch)
        quick = _quickest(study, plan, notes)
        plan = replace(plan, rough=quick)
        if as_one:
            groups, solution, rivals, repeated = _all_shared(study, plan, rough, groups)
        else:
            minima, repeated = _separately(study, plan, rough, groups)
            best = minima.best()
            groups, solution, rivals = best.groups, best.solution, _rivals(exact, minima)
            if shared.any() and len(groups) > 1:
                ends = pooled(plan, best, shared)
                groups, solution = (groups, ends[0]) if ends else (groups[:0], solution)
                rivals = _joint_rivals(ends)
    if not len(groups):
        values = pilots(exact)[0][0]
        raise SolverError(f"{UNREACHABLE} At {describe(exact, values)}, for example, {why_lost(exact, 0, values)}.")

    optimum = Optimum(
        study, exact, rough, quick, groups, solution, 0 * solution.values, rivals, {"flow": "solver"}, notes
    )
    if watch.interrupted:
        optimum.interrupted, solution.converged[:] = True, False
        notes.append(INTERRUPTED)
    elif options.objective is None:
        optimum.failures = edges(exact, groups, solution, shared)
    if quick is not rough:
        _report_surrogate(optimum, repeated)
    return optimum


def _from_known_minima(study: Study, rough: Problem, exact: Problem) -> Optimum:
    unknowns, groups = exact.unknowns, np.arange(len(exact))
    pairs = list(zip(unknowns.names, unknowns.low, strict=True))
    best, *others = (
        np.array([[own.get(*pair) for pair in pairs] for own in minimum]) for minimum in study.known_minima
    )
    cost, gradient, curvature, misfit = exact.measure(best, groups)
    solution = Solution(best, cost, gradient, curvature, np.ones(len(groups), bool), misfit)
    rivals = [Rival(row, np.inf, values) for minimum in others for row, values in enumerate(minimum)]
    return Optimum(study, exact, rough, rough, groups, solution, 0 * best, rivals, {"flow": "solver"}, []).refit(exact)


def _quickest(study: Study, plan: Plan, notes: list[str]) -> Problem:
    """A surrogate that was given, or one that repays its training, or else the rough solver."""
    options, given, rough = study.options, study.given, plan.rough
    if options.solver or isinstance(given, Solver):
        return rough
    if given is None and not repays(plan):
        return rough
    try:
        return on_surrogate(rough, given, options.progress)
    except TrainingError as error:
        notes.append(f"The search ran on Solver. {error}")
        return rough


def _separately(study: Study, plan: Plan, rough: Problem, groups: np.ndarray) -> tuple[Minima, int]:
    """The minima of each group by itself, and for how many groups the surrogate was too coarse."""
    unknowns = plan.exact.unknowns

    def compute(places: range) -> list[dict[str, Any]]:
        minima, repeated = _search_until_found(plan, rough, groups[places])
        return [vars(minima.solution) | {"groups": minima.groups, "hits": minima.hits, "repeated": [repeated]}]

    if process_count() == 1:
        minima, repeated = _search_until_found(plan, rough, groups)
    else:
        parts = across_processes(compute, len(groups))
        *solution, owners, hits, counts = (np.concatenate([part[key] for part in parts]) for key in parts[0])
        minima, repeated = Minima(Solution(*solution), owners, hits), int(counts.sum())
    if study.options.objective is not None:
        from .search.objective import refined

        minima = refined(plan.exact, minima.distinct(unknowns, _OBJECTIVE_STARTS, 1e-5), study.options.objective)
        minima = minima.distinct(unknowns, _MOST_MINIMA, 1e-5)
    return minima, repeated


def _search_until_found(plan: Plan, rough: Problem, groups: np.ndarray) -> tuple[Minima, int]:
    """Where the surrogate misjudges a group, the rough solver takes over, and where that fails, the exact one."""
    hops = len(plan.exact) == 1 and not plan.exact.pulls
    unknowns, minima, doubtful = plan.exact.unknowns, hop(plan) if hops else search(plan, groups), groups[:0]
    if plan.rough is not rough and not plan.watch.interrupted:
        best = minima.best()
        error = np.abs(_nearest(plan.rough, best.groups, best.solution.values).cost - best.solution.cost)
        doubtful = np.setdiff1d(groups, best.groups[error <= _MISJUDGED * best.solution.misfit])
        if len(doubtful):
            minima = minima.joined(search(replace(plan, rough=rough), doubtful)).distinct(unknowns, _MOST_MINIMA, 1e-5)
    if (minima.ranks() == 0).sum() < len(groups):
        last = replace(plan, rough=plan.exact, starts=plan.starts or _LAST_STARTS)
        minima = minima.joined(search(last, np.setdiff1d(groups, minima.groups))).distinct(unknowns, _MOST_MINIMA, 1e-5)
    return minima, len(doubtful)


def _all_shared(
    study: Study, plan: Plan, rough: Problem, groups: np.ndarray
) -> tuple[np.ndarray, Solution, list[Rival], int]:
    """Groups that share every unknown are searched as one, and then told apart again."""
    quick = plan.rough.joined()
    joint = replace(plan, rough=quick, exact=plan.exact.joined())
    minima, repeated = _search_until_found(joint, quick if plan.rough is rough else rough.joined(), np.zeros(1, int))
    if not len(minima):
        return groups[:0], minima.solution, [], repeated
    solution = minima.solution.take(np.zeros(len(groups), int))
    solution.cost, solution.gradient, solution.curvature, solution.misfit = plan.exact.measure(solution.values, groups)
    rivals = [rival._replace(row=row) for rival in _rivals(joint.exact, minima) for row in range(len(groups))]
    return groups, solution, rivals, repeated


def _report_surrogate(optimum: Optimum, repeated: int) -> None:
    study, values = optimum.study, optimum.solution.values
    if study.options.objective is None:
        optimum.finish = values - _nearest(optimum.quick, optimum.groups, values, study.shared).values
    runs = optimum.quick.meter.runs
    optimum.search = {"flow": "surrogate", "left_domain": runs[1] / max(runs[0], 1), "repeated_on_solver": repeated}
    if repeated:
        optimum.notes.append("The surrogate was too coarse for these data, so the search was repeated on Solver.")


def _nearest(problem: Problem, groups: np.ndarray, values: np.ndarray, shared: np.ndarray | None = None) -> Solution:
    blocks = len(groups) if shared is not None and shared.any() else 1
    options: dict[str, Any] = {"tolerance": 1e-8, "iterations": 8, "damping": 1e-6, "shared": shared, "blocks": blocks}
    return minimize(problem.evaluator(groups), values, problem.unknowns, **options)


def _joint_rivals(ends: list[Solution]) -> list[Rival]:
    return [Rival(row, float(end.cost.sum()), values) for end in ends[1:] for row, values in enumerate(end.values)]


def _rivals(problem: Problem, minima: Minima) -> list[Rival]:
    """Points of equal cost on one flat valley floor are a single minimum; mirror images are two."""
    solution, ranks = minima.solution, minima.ranks()
    rows, (later,) = np.cumsum(ranks == 0) - 1, np.nonzero((ranks > 0) & solution.converged)
    kept = solution.cost[later] - solution.cost[later - 1] > 1e-4 * solution.misfit[later]
    if not kept.all():
        tied, free = later[~kept], problem.unknowns.free
        apart, curvature = solution.values[tied] - solution.values[tied - 1], solution.curvature[tied]
        scale = np.sqrt(np.einsum("bii->bi", np.abs(curvature)))
        correlation = curvature / np.maximum(scale[:, :, None] * scale[:, None, :], 1e-300)
        isolated = np.linalg.eigvalsh(correlation[:, free][:, :, free])[:, 0] > 1e-10
        kept[~kept] = isolated & (np.einsum("bi,bij,bj->b", apart, curvature, apart) > 1e-2 * solution.misfit[tied])
    return [Rival(int(rows[i]), float(solution.cost[i]), solution.values[i]) for i in later[kept]]
