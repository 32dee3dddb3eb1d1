"""Cheaper normal equations for a model whose sensitivities are costly."""

from __future__ import annotations

import numpy as np

from ..least_squares import Evaluate, NormalEquations
from ..problem import Problem
from .closed_form import ClosedForm


def screening(problem: Problem, closed_form: ClosedForm, groups: np.ndarray) -> Evaluate:
    """For `minimize`. The plain run solves for the scales and noise levels, and turns down a trial that is no better.

    It costs a small part of a run with sensitivities, of which about one in three is saved.
    """
    evaluate, least = problem.evaluator(groups), np.full(len(groups), np.inf)

    def screened(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if closed_form:
            cost = closed_form.solve(values, groups[rows], 0.0, "static")
        else:
            cost = problem.cost(values, groups[rows])
        better = cost < least[rows]
        found = np.asarray(evaluate(values[better], rows[better]))
        sums = np.full((len(rows), found.shape[1]), np.inf)
        sums[better] = found
        least[rows] = np.where(np.isfinite(sums.sum(axis=1)), np.minimum(sums[:, 0], least[rows]), least[rows])
        return sums

    return screened


def by_adjoint(exact: Problem, rough: Problem, groups: np.ndarray) -> Evaluate:
    """The exact cost and gradient, with the rough curvature, which sets the steps but not where they end."""

    def evaluate(values: np.ndarray, rows: np.ndarray) -> NormalEquations:
        equations = rough.measure(values, groups[rows])
        equations.cost[:], equations.gradient[:] = exact.gradient(values, groups[rows])
        (failed,) = np.nonzero(
            np.isfinite(equations.cost) & ~np.isfinite(equations.gradient + equations.curvature[:, 0]).all(axis=1)
        )
        if len(failed):
            for part, forward in zip(equations, exact.measure(values[failed], groups[rows[failed]]), strict=True):
                part[failed] = forward
        return equations

    return evaluate
