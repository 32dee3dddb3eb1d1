"""Trains the gates of a `TaylorModel`. Its step is linear in them, so that is one least-squares problem."""

import numpy as np

from ..learned.dynamics import Dynamics
from ..learned.taylor_model import TaylorModel
from ..symbolic.graph import Function, variable
from .examples import Examples

# No example counts for more than this quantile of them: a few hopeless ones must not decide the gates.
_TAIL = 0.997
# Keeps gates small where their directions are alike, relative to columns of norm 1.
_RIDGE = 1e-7


def fit_gates(dynamics: Dynamics, scheme: TaylorModel, examples: Examples) -> TaylorModel:
    h = variable("@length")
    coefficients, directions = scheme.parts(dynamics, h)
    nodes = [node for vector in (*coefficients, *directions) for node in vector[: dynamics.size]]
    parts = Function([*dynamics.x, *dynamics.p, h], nodes).on_arrays(examples.x, examples.p, [examples.h])
    parts, s = parts.reshape(-1, *examples.target.shape), examples.fraction / scheme.unit
    with np.errstate(all="ignore"):
        base = sum(part * s**power for power, part in enumerate(parts[: len(coefficients)]))
        terms = [parts[len(coefficients) + j] * s**power for power, j in scheme.terms]
        columns = np.array([*terms, examples.target - base]) / examples.allowed
    columns = columns[:, :, (np.abs(columns) < 1e30).all(axis=(0, 1))]
    gates = np.zeros(len(terms))
    for _ in range(2 if columns.size else 0):
        errors = np.abs(np.tensordot(np.append(gates, -1), columns, 1)).max(axis=0)
        cap = np.quantile(errors, _TAIL) + 1e-300
        *matrix, target = (columns * (cap / np.maximum(errors, cap))).reshape(len(columns), -1)
        norms = np.linalg.norm(matrix, axis=1) + 1e-300
        scaled = np.array(matrix) / norms[:, None]
        gates = np.linalg.solve(scaled @ scaled.T + _RIDGE * np.eye(len(gates)), scaled @ target) / norms
    return scheme.model_copy(update={"gates": gates.tolist()})
