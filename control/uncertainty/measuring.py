"""What a new measurement would read: the noise as a fit found it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri, stdtrit

from ...surrogate.model.scope import CLOCK
from ..fitting.distributions import DISTRIBUTIONS, Distribution
from ..fitting.noise import Noise
from .linear import LEVEL
from .scatter import Scatter

if TYPE_CHECKING:
    from ..fitting.problem import Problem, Trace

Arrays = Mapping[str, Any]


@dataclass(frozen=True)
class Measuring:
    """A declared noise model, or a plain one with the `scatter` of each output, known to `freedom` degrees.

    The methods take the `fitted` outputs by name, and the `values` of all else that the noise may read.
    """

    noise: Noise
    scatter: Mapping[str, Scatter]
    freedom: float = np.inf

    def distribution(self, output: str, fitted: Arrays, values: Arrays) -> tuple[Distribution, Sequence[np.ndarray]]:
        if self.noise.declared:
            return self.noise.of(output).distribution, self.noise.shape_values(output, fitted, values)
        deviation = self.scatter[output].deviation(fitted[output], values[CLOCK.label])
        if self.noise.has_free_level:
            return self.noise.of(output).distribution, [deviation]
        # Counts of the variance mean * deviation^2.
        size = np.maximum(fitted[output], 1e-9) / np.maximum(deviation**2 - 1, 1e-9)
        return DISTRIBUTIONS["negative_binomial"], [size]

    def draw(self, output: str, fitted: Arrays, values: Arrays, rng: np.random.Generator) -> np.ndarray:
        """For outputs `(sample, time)`. Each sample also draws its own noise level, as far as that is uncertain."""
        distribution, shape = self.distribution(output, fitted, values)
        if self.noise.has_free_level and np.isfinite(self.freedom):
            shape = [shape[0] * np.sqrt(self.freedom / rng.chisquare(self.freedom, (len(fitted[output]), 1)))]
        # Where the arguments are not above 0, as a level in proportion to an output of 0, there is no noise.
        usable = np.all([argument > 0 for argument in shape], axis=0)
        drawn = distribution.draw(fitted[output], [np.where(argument > 0, argument, 1) for argument in shape], rng)
        return np.where(usable, drawn, fitted[output] + 0 * sum(shape))

    def interval(self, output: str, fitted: Arrays, values: Arrays) -> list[np.ndarray]:
        """The 95% range of a measurement around the fitted value."""
        distribution, shape = self.distribution(output, fitted, values)
        upper = (1 + LEVEL) / 2
        if self.noise.has_free_level:
            shape = [shape[0] * stdtrit(min(self.freedom, 1e9), upper) / ndtri(upper)]
        return [distribution.quantile(fitted[output], shape, level) for level in (1 - upper, upper)]


def along_rows(problem: Problem, values: np.ndarray, groups: np.ndarray, trace: Trace) -> tuple[Arrays, Arrays]:
    """The fitted outputs, and the value of each variable of the model, at every row of the trace."""
    system, records = problem.system, problem.records
    rows, point = records.rows(groups), np.repeat(np.arange(len(groups)), np.diff(records.offsets)[groups])
    known = {name: column[rows] for name, column in records.columns.items()} | {CLOCK.label: records.clock[rows]}
    known |= dict(zip(problem.unknowns.names, values[point].T, strict=True))
    known |= {name: values[point, records.columns[column][rows].astype(int)] for name, column in problem.links.items()}
    known |= dict(zip(system.inputs, records.inputs[rows].T, strict=True))
    known |= dict(zip(system.states, trace.states.T, strict=True))
    return dict(zip(problem.outputs, trace.fitted.T, strict=True)), known


def is_never_negative(curves: np.ndarray, measured: np.ndarray) -> bool:
    """Whether neither the model nor the data go below 0, but for the solver's error."""
    return bool(np.nanmin(curves) >= -1e-6 * np.nanmax(np.abs(curves)) and not (measured < 0).any())
