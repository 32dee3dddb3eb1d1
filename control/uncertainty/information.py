"""What error bars read from an optimum: its curvature, its weights and its residuals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..fitting.optimum import Optimum
from .cells import Cells, times_own
from .linear import Inverse, invert

# With this many groups, a shared unknown cannot follow the noise of any one of them.
_MANY_GROUPS = 4


def curvature_at(optimum: Optimum, values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost without priors, and the information of data and priors, where a descent would use other weights."""
    problem = optimum.problem
    equations = replace(problem, noise=problem.noise.expected(), priors=None).measure(values, groups)
    curvature = equations.curvature.copy()
    if problem.priors is not None:
        np.einsum("bii->bi", curvature)[:] += problem.priors.information(values) * problem.prior_shares
    return equations.cost, curvature


def inverted(optimum: Optimum) -> tuple[np.ndarray, Inverse]:
    """Each fit's cost without priors, and the inverse of its information."""
    problem, solution = optimum.problem, optimum.solution
    cost, curvature = solution.cost, solution.curvature
    if not optimum.study.options.objective and (problem.priors is not None or problem.noise.expected().fisher):
        cost, curvature = curvature_at(optimum, solution.values, optimum.groups)
    return cost, invert(problem.unknowns, curvature, optimum.study.shared)


def weights_of(optimum: Optimum) -> np.ndarray:
    """For each row and output."""
    records = optimum.problem.records
    return np.broadcast_to(records.weights, records.measured.shape)


def cells_of(optimum: Optimum, fits: np.ndarray | slice = slice(None)) -> Cells:
    joint = bool(optimum.study.shared.any())
    return Cells.at(optimum.problem, optimum.groups[fits], optimum.solution.values[fits], joint)


def leverage_of(optimum: Optimum, inverse: Inverse, cells: Cells, fits: np.ndarray | slice = slice(None)) -> np.ndarray:
    """How much of a change in each measurement its fitted value follows. `cells` are those of these `fits`."""
    weights = weights_of(optimum)[cells.row, cells.output]
    return weights**2 * (times_own(cells.slopes, inverse.matrix[fits], cells.fit) * cells.slopes).sum(axis=1)


def absorbed(optimum: Optimum) -> np.ndarray:
    """Which of the free unknowns can bend one group's curve to its noise."""
    return ~optimum.study.shared[optimum.problem.unknowns.free] | (len(optimum.groups) < _MANY_GROUPS)
