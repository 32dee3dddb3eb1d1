"""What the residuals say about whether a better minimum is still to be found."""

from __future__ import annotations

import numpy as np

from ..problem import Problem
from .minima import Minima

# Residuals follow a pattern if the serial correlation of their signs is this many standard errors.
_PATTERN = 3


def unexplained(problem: Problem, best: Minima) -> np.ndarray:
    """The squared residuals of each group, as a share of those that the mean of each output leaves."""
    records, firsts = problem.records, problem.records.offsets[: -1 : problem.members]
    present = np.isfinite(records.measured)
    counts = np.maximum(np.add.reduceat(present, firsts), 1)
    means = np.add.reduceat(np.where(present, records.measured, 0), firsts) / counts
    variation = _squares(problem, means[records.group // problem.members])[best.groups]
    if not problem.noise.declared:
        return best.solution.misfit / np.maximum(variation.sum(axis=1), 1e-300)
    # Each output has a noise level of its own, and so counts alike.
    shares = _squares(problem, _fitted(problem, best))[best.groups] / np.where(variation > 0, variation, np.inf)
    return shares.sum(axis=1) / np.maximum((variation > 0).sum(axis=1), 1)


def is_patterned(problem: Problem, best: Minima) -> np.ndarray:
    """For each group, whether successive residuals of an output tend to have the same sign."""
    records, residuals = problem.records, problem.records.measured - _fitted(problem, best)
    outputs, rows = np.nonzero(np.isfinite(residuals.T))
    signs, groups = np.sign(residuals[rows, outputs]), records.group[rows]
    successive = (np.diff(outputs) == 0) & (np.diff(groups) == 0)
    owners = groups[1:][successive] // problem.members
    agreement = np.bincount(owners, (signs[1:] * signs[:-1])[successive], len(problem))
    return (agreement > _PATTERN * np.sqrt(np.bincount(owners, minlength=len(problem))))[best.groups]


def _fitted(problem: Problem, best: Minima) -> np.ndarray:
    """At every row of the records, with NaN for other groups."""
    fitted = np.full(problem.records.measured.shape, np.nan)
    fitted[problem.rows(best.groups)] = problem.trace(best.solution.values, best.groups, slopes=False).fitted
    return fitted


def _squares(problem: Problem, fitted: np.ndarray) -> np.ndarray:
    """By group and output."""
    records = problem.records
    with np.errstate(all="ignore"):
        squares = (problem.noise.residuals(fitted, records.measured, problem.outputs) * records.weights) ** 2
    return np.add.reduceat(np.where(np.isnan(squares), 0, squares), records.offsets[: -1 : problem.members])
