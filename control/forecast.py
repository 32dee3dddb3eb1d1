"""A prediction beside what a fit knows of its data: the measurements, their noise and their dates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..surrogate.model.system import System
from .fitting.noise import DECLARED, noise_model
from .prediction import Prediction
from .prior import Prior
from .uncertainty.measuring import Measuring, is_never_negative
from .uncertainty.scatter import Scatter

if TYPE_CHECKING:
    from .scenario import Scenario


class Observed(NamedTuple):
    """The measurements of one output. `censoring` is -1 or 1 where the value is a limit."""

    times: np.ndarray
    values: np.ndarray
    censoring: np.ndarray


@dataclass(frozen=True)
class Forecast:
    """By output: what was `observed`, and `measurements`, which are the prediction's samples with noise added."""

    observed: dict[str, Observed]
    measurements: dict[str, np.ndarray]


def forecast(prediction: Prediction, system: System, prior: Prior, seed: int, as_fitted: bool = True) -> Forecast:
    """Unless the prediction is `as_fitted`, it is of another experiment, and the fit's data are not set beside it.

    A measurement of something that is never negative is not drawn below 0, but mirrored there.
    """
    observed = {name: _observed(prior, name) for name in prior.fit.outputs if name in prediction.outputs}
    fitted = {name: prediction.curves[curve] for name, curve in prediction.outputs.items()}
    measuring, rng = _measuring(system, prior), np.random.default_rng([seed, 1])
    variables, measurements = _columns(prior, prediction.times) | prediction.variables, {}
    variables = {name: np.array(value) for name, value in prior.values.items()} | variables
    for name in observed:
        if measuring and variables.keys() >= set(measuring.noise.variables_of(name)):
            with np.errstate(all="ignore"):
                drawn = measuring.draw(name, fitted, variables, rng)
            measurements[name] = np.abs(drawn) if is_never_negative(fitted[name], observed[name].values) else drawn
    return Forecast(observed if as_fitted else {}, measurements)


def observed_in(scenario: Scenario) -> dict[str, Observed]:
    """Any measurements that a scenario's own table has."""
    records, found = scenario.dataset.records.take(np.array([scenario.group])), {}
    for output, values, censoring in zip(
        scenario.dataset.outputs, records.measured.T, records.censoring.T, strict=True
    ):
        if (rows := np.isfinite(values + records.clock)).any():
            found[output] = Observed(records.clock[rows], values[rows], censoring[rows])
    return found


def _observed(prior: Prior, output: str) -> Observed:
    assert prior.fit.table is not None
    pairs = zip(prior.fit.table["t"], prior.fit.table[output], strict=True)
    cells = [(float(time), str(cell)) for time, cell in pairs if cell is not None]
    rows = [(time, float(text.lstrip("<>")), (text[0] == ">") - (text[0] == "<")) for time, text in cells]
    return Observed(*np.reshape([row for row in rows if np.isfinite(row[0])], (-1, 3)).T)


def _columns(prior: Prior, times: np.ndarray) -> dict[str, np.ndarray]:
    """Columns such as each row's error, between the rows of the fit's table and held beyond them."""
    table = prior.fit.table or {"t": []}
    clock = np.nan_to_num(np.array(table["t"], float))
    names = [name for name in table if name != "t" and name not in prior.fit.outputs]
    return {name: np.interp(times, clock, np.array(table[name], float)) for name in names}


def _measuring(system: System, prior: Prior) -> Measuring | None:
    """The fit's noise, unless that was an objective of the user's or has no known level."""
    fit = prior.fit
    if fit.noise == DECLARED:
        return Measuring(noise_model(system if system.spec.noise else System.from_dict(prior.whole.model or {})), {})
    if not fit.scatter or any(None in own.values() or np.isnan(own["level"] or 0) for own in fit.scatter.values()):
        return None
    scatter = {output: Scatter(**own) for output, own in fit.scatter.items()}
    return Measuring(noise_model(None, fit.noise), scatter, fit.noise_freedom or np.inf)
