"""What is believed before the first observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...surrogate.model.task import named_numbers
from ...surrogate.support.errors import InputError
from ..plant.kernels import Model
from ..prior import load_prior

_DRAWS = 4096


@dataclass(frozen=True)
class Belief:
    """A Gaussian over the states and the parameters, of which those marked are in logarithms, with its bounds."""

    mean: np.ndarray
    covariance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    logarithmic: np.ndarray


def first_belief(model: Model, known: Mapping[str, float] | None, prior: Any) -> Belief:
    """The moments of the task's own draws. A fit replaces the parameters' ranges, and `known` overrides both."""
    task, names, rng = model.task, model.system.parameters, np.random.default_rng(0)
    low, high = task.parameter_ranges.T.copy()
    theta = task.draw_parameters(rng, _DRAWS)
    # A range over decades says that the order of magnitude is unknown.
    for i in np.flatnonzero((low > 0) & (high > 10 * low)).tolist():
        theta[:, i] = np.geomspace(low[i], high[i], _DRAWS)[rng.permutation(_DRAWS)]
    if prior is not None:
        fitted, values, covariance = _fitted(load_prior(prior), names)
        low[fitted], high[fitted] = np.minimum(low[fitted], values), np.maximum(high[fitted], values)
        sizes = np.sqrt(covariance.diagonal()) + 1e-300
        draws = rng.multivariate_normal(0 * values, covariance / sizes / sizes[:, None], _DRAWS // 2, "ignore")
        theta[:, fitted] = np.clip(values + sizes * np.concatenate([draws, -draws]), low[fitted], high[fitted])
    for i, value in named_numbers("known", known, names, "parameter").items():
        theta[:, i] = low[i] = high[i] = value[0]
    x = task.draw_starts(rng, theta)
    logarithmic = (low > 0) & (high > low)
    for array in (theta, low, high):
        array[..., logarithmic] = np.log(array[..., logarithmic])
    draws = np.hstack([x, theta])
    # Measured from one draw, what never varies has a variance of exactly zero.
    offsets = draws - draws[0]
    return Belief(
        draws[0] + offsets.mean(axis=0),
        np.atleast_2d(np.cov(offsets.T)),
        np.concatenate([np.where(model.scales.positive, 0, -np.inf), low]),
        np.concatenate([np.full(x.shape[1], np.inf), high]),
        np.concatenate([np.zeros(x.shape[1], bool), logarithmic]),
    )


def _fitted(prior: Any, names: tuple[str, ...]) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The parameters that have an error bar, with their values and covariance."""
    covariance = prior.covariance(names)
    fitted = np.flatnonzero(np.isfinite(covariance.diagonal())).tolist()
    values = np.array([prior.values[names[i]] for i in fitted])
    if not (fitted and np.isfinite(values).all()):
        raise InputError("The prior gives no parameter a value and a standard error; leave it out, or use `known`.")
    return fitted, values, np.nan_to_num(covariance[np.ix_(fitted, fitted)])
