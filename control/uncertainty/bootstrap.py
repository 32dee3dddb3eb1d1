"""Intervals from refits to simulated repeats of the measurements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.records import Records
from ..fitting.least_squares import minimize
from .assessment import Assessment
from .cells import Cells
from .linear import LEVEL, Estimate
from .measuring import Measuring, along_rows

_BATCH_ROWS = 500_000

# Gives the measurements of one repeat, and their censoring, along the rows of the fitted groups.
Simulate = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]


def add_bootstrap(assessment: Assessment, estimates: Sequence[Estimate], count: int, seed: int) -> None:
    """Percentiles of the estimates from `count` repeats.

    The repeats have independent noise. Where the residuals have not, the intervals widen as the standard errors did.
    """
    optimum, rng = assessment.optimum, np.random.default_rng(seed)
    problem, shared, best = optimum.problem, optimum.study.shared, optimum.solution.values
    unknowns, records = problem.unknowns, problem.records.take(optimum.groups)
    from_residuals = problem.noise.has_free_level and not optimum.study.options.sigma
    simulate = (_from_residuals if from_residuals else _from_distributions)(assessment, records)
    options: dict[str, Any] = {
        "shared": shared,
        "blocks": len(best) if shared.any() else 1,
        "tolerance": 1e-7,
        "damping": 1e-4,
    }
    repeats, size = [], max(1, _BATCH_ROWS // len(records.clock))
    for first in range(0, count, size):
        copies = min(size, count - first)
        measured, censoring = (np.vstack(parts) for parts in zip(*(simulate(rng) for _ in range(copies)), strict=True))
        stacked = replace(records.take(np.tile(np.arange(len(best)), copies)), measured=measured, censoring=censoring)
        evaluate = replace(problem, records=stacked).evaluator(np.arange(len(stacked)))
        ends = minimize(evaluate, np.tile(best, (copies, 1)), unknowns, **options)
        repeats.append(ends.values.reshape(copies, *best.shape))
    edges = np.quantile(np.concatenate(repeats), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    stretch, centre = np.ones_like(best), unknowns.to_unit(best)
    stretch[:, unknowns.free] = np.sqrt(assessment.calibration.widening(assessment.inverse))
    edges = unknowns.from_unit(centre + stretch * (unknowns.to_unit(edges) - centre)).transpose(1, 2, 0)
    for estimate, intervals in zip(estimates, edges[:, unknowns.free].tolist(), strict=True):
        # Every repeat starts at the optimum, so along a flat direction they would agree for no reason.
        estimate.intervals["bootstrap"] = {
            name: tuple(interval) if np.isfinite(error) else (np.nan, np.nan)
            for (name, error), interval in zip(estimate.standard_errors.items(), intervals, strict=True)
        }


def _from_residuals(assessment: Assessment, records: Records) -> Simulate:
    """Weighted residuals are redrawn within each group and output, whose noise may differ."""
    optimum, joint = assessment.optimum, bool(assessment.inverse.shared.any())
    problem = replace(optimum.problem, records=records)
    cells = Cells.at(problem, np.arange(len(records)), optimum.solution.values, joint)
    weights = np.broadcast_to(records.weights, records.measured.shape)[cells.row, cells.output]
    residuals, sizes = cells.residual * weights, np.bincount(cells.series)
    residuals -= (np.bincount(cells.series, residuals) / sizes * (sizes > 1))[cells.series]
    counts = np.bincount(cells.problem)
    freedom = np.maximum(counts - assessment.inverse.rank[: len(counts)], 1)

    def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        # The noise level is itself uncertain, and residuals are smaller than the noise.
        widening = np.sqrt(counts / rng.chisquare(freedom))[cells.problem]
        drawn = residuals[cells.series_starts[cells.series] + rng.integers(sizes[cells.series])] * widening / weights
        measured = records.measured.copy()
        measured[cells.row, cells.output] = (
            cells.fitted * np.exp(drawn) if problem.noise.name == "log" else cells.fitted + drawn
        )
        return measured, records.censoring

    return simulate


def _from_distributions(assessment: Assessment, records: Records) -> Simulate:
    """A value that was beyond a limit is so again if its draw is."""
    values, groups = assessment.optimum.solution.values, np.arange(len(records))
    problem = replace(assessment.optimum.problem, records=records)
    fitted, known = along_rows(problem, values, groups, problem.trace(values, groups))
    table = assessment.scatter
    scatter = {output: table.take((records.group, i)) for i, output in enumerate(problem.outputs)} if table else {}
    measuring = Measuring(problem.noise, scatter)

    def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        drawn = np.column_stack([measuring.draw(output, fitted, known, rng) for output in problem.outputs])
        beyond = records.censoring * (drawn - records.measured) > 0
        return np.where(beyond | np.isnan(records.measured), records.measured, drawn), records.censoring * beyond

    return simulate
