"""Levenberg-Marquardt against SciPy's bounded least squares."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

from tmpinn.control.fitting.least_squares import minimize, normal_equations
from tmpinn.control.fitting.unknowns import Unknowns

UNKNOWNS = Unknowns("abcd", [-1, 0.01, -0.2, 0], [1, 10, 0.2, 0.5])


@pytest.mark.parametrize("shared", [[], [1], [0, 2], [0, 1, 2, 3]])
def test_bounded_linear_problems_with_shared_unknowns(shared):
    random, blocks, problems = np.random.default_rng(len(shared)), 3, 5
    matrices, targets = random.normal(size=(problems * blocks, 7, 4)), 2 * random.normal(size=(problems * blocks, 7))
    mask = np.isin(np.arange(4), shared)

    def evaluate(values, rows):
        return normal_equations(np.einsum("bij,bj->bi", matrices[rows], values) - targets[rows], matrices[rows])

    starts = UNKNOWNS.starts(problems, 0).repeat(blocks, axis=0)
    ends = minimize(evaluate, starts, UNKNOWNS, shared=mask, blocks=blocks, tolerance=1e-13)
    assert ends.converged.all()
    names, columns = np.unique(np.where(mask, np.arange(4), np.arange(12).reshape(3, 4)), return_inverse=True)
    for rows in np.arange(problems * blocks).reshape(problems, blocks):
        joint = np.vstack(
            [matrices[row] @ np.eye(len(names))[own] for row, own in zip(rows, columns.reshape(3, 4), strict=True)]
        )
        bounds = UNKNOWNS.low[names % 4], UNKNOWNS.high[names % 4]
        best = optimize.lsq_linear(joint, targets[rows].ravel(), bounds, method="bvls").x
        assert ends.values[rows].ravel() == approx(best[columns.ravel()], abs=1e-5)


def test_held_entries_stay_and_failures_are_avoided():
    def evaluate(values, rows):
        residuals = np.where(values[:, :1] > 0.9, np.nan, values - [0.5, 1, 0.1, 0.3])
        return normal_equations(residuals, np.tile(np.eye(4), (len(rows), 1, 1)))

    starts = np.array([[0, 5, 0, 0.123], [0.95, 5, 0, 0]])
    ends = minimize(evaluate, starts, UNKNOWNS, held=np.arange(4) == 3)
    assert ends.values[0] == approx([0.5, 1, 0.1, 0.123], abs=1e-4) and ends.values[0, 3] == 0.123
    assert ends.converged.tolist() == [True, False] and ends.cost[1] == np.inf
