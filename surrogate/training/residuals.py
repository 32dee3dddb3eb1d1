"""The loss of one step as a least-squares problem in the gates, worked out on the host in float64.

The residual x(s) - x(0) - h int_0^s f(x) at Gauss nodes is carried through the error equation by Picard
sweeps, so that the loss weighs a residual by the error that it causes. What reaches the device is, for
each sample, one small triangular system: the same plain arithmetic for every set of equations.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from ..learned.stepping import LENGTH
from ..learned.taylor_model import TaylorModel
from ..model.system import System
from ..symbolic.graph import Function

NODES = 10
_SWEEPS = 30


@dataclass(frozen=True)
class Steps:
    """Sampled steps along the last axis: where each starts, and its length. `scale` is a column of spans."""

    x: np.ndarray
    p: np.ndarray
    h: np.ndarray
    scale: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Steps":
        return Steps(self.x[:, index], self.p[:, index], self.h[index], self.scale)


# The states, as (state, fraction, sample), at fractions of each step.
Exact = Callable[[Steps, np.ndarray], np.ndarray]


@functools.cache
def gauss_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss nodes on [0, 1] followed by 1, and the matrix that integrates from 0 to each of these."""
    nodes, _ = legendre.leggauss(count)
    ends = np.append(nodes, 1)
    integrals = legendre.legval(ends, legendre.legint(np.eye(count), lbnd=-1)).T
    return (ends + 1) / 2, integrals @ np.linalg.inv(legendre.legvander(nodes, count - 1)) / 2


def zero_residual(system: System, steps: Steps, guess: np.ndarray) -> np.ndarray:
    """The states at `gauss_rule`'s fractions whose residual vanishes. NaN where the sweeps diverge."""
    _, integrate = gauss_rule(guess.shape[1] - 1)
    states, first = guess, np.zeros(1)
    for sweep in range(_SWEEPS):
        rates = system.field.on_arrays(states[:, :-1], steps.p)
        previous, states = states, steps.x[:, None] + steps.h * (integrate @ rates)
        change = np.abs((states - previous) / steps.scale[:, None]).max(axis=(0, 1))
        first = first if sweep else change
        if np.mean(change > 1e-4 * first + 1e-15) < 0.002:
            break
    return np.where(change <= 0.1 * first + 1e-14, states, np.nan)


class StepLoss:
    """For one base and one list of terms, whatever the mesh. `exact` replaces the sweeps, which stiffness defeats."""

    def __init__(self, system: System, scheme: TaylorModel, exact: Exact | None = None) -> None:
        self.system, self.exact, self.unit = system, exact, scheme.unit
        self.powers, used = np.array(scheme.terms).T
        coefficients, directions = scheme.parts(system, LENGTH)
        vectors = [*coefficients, *(directions[j] for j in used)]
        self._parts = Function([*system.x, *system.p, LENGTH], [node for vector in vectors for node in vector])

    def triangles(self, steps: Steps, end_weight: float) -> np.ndarray:
        """For each sample a matrix R, such that |R [gates, -1]| is the scaled error of the step.

        Errors at the end of a step are passed on, so they count `end_weight` times as much as those within.
        """
        gates = len(self.powers)
        parts = self._parts.on_arrays(steps.x, steps.p, [steps.h]).reshape(-1, *steps.x.shape)
        coefficients, directions = parts[:-gates], parts[-gates:] / steps.scale
        s, _ = gauss_rule(6 if self.exact else NODES)
        weights = np.append(np.full(len(s) - 1, (len(s) - 1) ** -0.5), end_weight)
        with np.errstate(all="ignore"):
            base = (s[:, None] / self.unit) ** np.arange(len(coefficients)) @ coefficients.swapaxes(0, 1)
            target = self.exact(steps, s) if self.exact else zero_residual(self.system, steps, base)
            remainder = (target - base) / steps.scale[:, None] * weights[:, None]
            # The terms span few shapes in time; the rest of the remainder only adds a constant to the loss.
            basis = weights[:, None] * (s[:, None] / self.unit) ** self.powers
            shapes, _ = np.linalg.qr(weights[:, None] * s[:, None] ** np.unique(self.powers))
            reached = shapes.T @ remainder
            missed = np.sqrt(np.square(remainder - shapes @ reached).sum(axis=(0, 1)))
            rows = reached.shape[0] * reached.shape[1]
            matrix = np.zeros((len(steps.h), max(rows, gates) + 1, gates + 1))
            matrix[:, :rows, :-1] = np.einsum("kg,gin->nikg", shapes.T @ basis, directions).reshape(-1, rows, gates)
            matrix[:, :rows, -1], matrix[:, -1, -1] = reached.reshape(rows, -1).T, missed
        failed = ~(np.abs(matrix) < 1e30).all(axis=(1, 2))
        matrix[failed] = 0
        triangles = np.asarray(np.linalg.qr(matrix, mode="r"))
        triangles[failed] = np.nan
        return triangles


def step_errors(triangles: np.ndarray, gates: np.ndarray) -> np.ndarray:
    """The scaled error of each sample under gates that all samples share."""
    return np.linalg.norm(triangles @ np.append(gates, -1), axis=1)
