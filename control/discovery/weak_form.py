"""Proposes models by regression on the weak form of the equations, which needs no derivative of the data.

Against a hat-shaped test function, x' = f says that the mean of x changes from one window of rows to the next by as
much as the mean of the integral of f does.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...surrogate.model.scope import CLOCK
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import Function, Node, variable
from ..fitting.least_squares import minimize, normal_equations
from ..fitting.unknowns import Unknowns
from .library import Term
from .smoothing import Smoothed
from .subsets import Elimination, Quadratic, Regression, Support

if TYPE_CHECKING:
    from ..data.records import Records

# The errors of the weak form are correlated, so its likelihood is off by an unknown factor. Each of these is tried.
_PENALTY_FACTORS = (0.25, 1, 4, 16, 64)
_FROM_EACH = 2
_STARTS = 32
# A penalty that no term can pay.
_BARRED = 1e9


class WeakForm:
    """The terms are evaluated along `smoothed`, and explain the changes in `measured`, whose deviation is `noise`."""

    def __init__(
        self, system: System, records: Records, smoothed: Smoothed, noise: np.ndarray, measured: np.ndarray
    ) -> None:
        self._system, self._records, self._noise = system, records, noise
        self._variables = [*map(variable, (*system.states, *system.inputs)), CLOCK, *map(variable, system.parameters)]
        at_end = np.vstack([smoothed.rows[1:], smoothed.rows[-1]])
        # The start, the middle and the end of the interval after each row, for Simpson's rule.
        elapsed = np.outer([0, 0.5, 1], records.duration)
        states = np.array([smoothed.rows, smoothed.midpoints, at_end])
        inputs = records.inputs + elapsed[..., None] * records.slopes
        self._points = np.array([*np.moveaxis(states, -1, 0), *np.moveaxis(inputs, -1, 0), records.clock + elapsed])
        windows = []
        for first, last in itertools.pairwise(records.offsets):
            width = int(np.clip(round(smoothed.rows_per_knot), 1, max((last - first) // 8, 1)))
            windows += [(centre, width) for centre in range(first + width, last - width + 1, max(width // 2, 1))]
        self._centres, self._widths = np.reshape(windows, (-1, 2)).astype(int).T
        self._changes = self._tested(measured.T)

    def _tested(self, values: np.ndarray) -> np.ndarray:
        """The change in the mean from each window to the next, scaled to the noise of one row. Rows are last."""
        sums = np.cumsum(np.insert(values, 0, 0, axis=-1), axis=-1)
        before, centre, after = (sums[..., self._centres + side * self._widths] for side in (-1, 0, 1))
        return (after - 2 * centre + before) / np.sqrt(2 * self._widths)

    def _values(self, nodes: Sequence[Node], theta: np.ndarray) -> np.ndarray:
        return Function(self._variables, nodes).on_arrays(self._points, theta)

    def _integrated(self, values: np.ndarray) -> np.ndarray:
        pieces = (values[:, 0] + 4 * values[:, 1] + values[:, 2]) * self._records.duration / 6
        return self._tested(np.cumsum(pieces, axis=-1) - pieces)

    def _known_part(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals of the given equations, `(state, test)`, and their slopes, `(state, test, parameter)`."""
        count, parameters = len(self._noise), self._variables[len(self._points) :]
        rates = self._system.rates[:count]
        slopes = [slope for row in jacobian(rates, parameters) for slope in row]
        # Smoothed noise may stray where a given formula is undefined.
        tested = self._integrated(np.nan_to_num(self._values([*rates, *slopes], theta), posinf=0, neginf=0))
        residuals = (tested[:count] - self._changes) / self._noise[:, None]
        by_state = tested[count:].reshape(count, len(theta), len(self._centres))
        return residuals, by_state.swapaxes(1, 2) / self._noise[:, None, None]

    def known_parameters(self, unknowns: Unknowns, seed: int) -> np.ndarray:
        """The best values of the given model's own parameters, before any term is added."""
        if not unknowns.free.any():
            return unknowns.low

        def evaluate(thetas: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, ...]:
            residuals, slopes = map(np.array, zip(*map(self._known_part, thetas), strict=True))
            return normal_equations(
                residuals.reshape(len(thetas), -1), slopes.reshape(len(thetas), -1, thetas.shape[1])
            )

        ends = minimize(evaluate, unknowns.starts(_STARTS, seed), unknowns, tolerance=1e-4, iterations=20)
        return ends.values[ends.cost.argmin()]

    def propose(
        self, terms: Sequence[Term], penalties: np.ndarray, theta: np.ndarray, unknowns: Unknowns
    ) -> tuple[dict[Support, np.ndarray], list[Support]]:
        """A few supports, each with its values of the parameters and then of all coefficients; and all, best first."""
        count, known = len(self._noise), len(theta)
        formulas = terms[: len(terms) // count]
        values = self._values([term.node for term in formulas], theta)
        for term, finite in zip(formulas, np.isfinite(values).all(axis=(1, 2)), strict=True):
            if not finite:
                raise InputError(
                    f"The term {term.formula} is undefined within the noise of the data. "
                    "Write it so that it holds there, as in sqrt(abs(x))."
                )
        columns, size = self._integrated(values).T, known + len(terms)
        cost, gradient, curvature = 0.0, np.zeros(size), np.zeros((size, size))
        for state, (residuals, slopes) in enumerate(zip(*self._known_part(theta), strict=True)):
            own = np.r_[:known, known + state * len(formulas) : known + (state + 1) * len(formulas)]
            matrix = np.hstack([slopes, columns / self._noise[state]])
            cost += residuals @ residuals
            gradient[own] += matrix.T @ residuals
            curvature[np.ix_(own, own)] += matrix.T @ matrix
        free = np.flatnonzero(unknowns.free)
        others = Elimination(Quadratic(np.array(cost), gradient, curvature), np.arange(known, size), free)
        regression = Regression(others.reduced, np.zeros(len(terms)), count * len(self._centres), 1e-12 * cost)
        rankings = [list(regression.ranked(factor * penalties)) for factor in _PENALTY_FACTORS]
        supports = [support for ranking in rankings for support in ranking[:_FROM_EACH]]
        degrees = np.array([term.degree for term in terms])
        # Splines blunt a spike, and terms of high degree are the best at imitating what is left of it.
        for degree in np.unique(degrees)[:-1]:
            for factor in _PENALTY_FACTORS[::2]:
                supports.append(next(iter(regression.ranked(np.where(degrees > degree, _BARRED, factor * penalties)))))
        proposals = {}
        for support in [(), *supports]:
            coefficients, moved = regression.coefficients(support), theta.copy()
            moved[free] += others.follow(coefficients)
            proposals[support] = np.append(np.clip(moved, unknowns.low, unknowns.high), coefficients)
        return proposals, [support for tier in itertools.zip_longest(*rankings, fillvalue=()) for support in tier]
