"""What is believed before the first observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...surrogate.model.ranges import from_unit, is_wide, latin_hypercube
from ...surrogate.model.system import System
from ...surrogate.model.task import named_numbers
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.graph import Function
from ..plant.plant import Plant
from ..prior import Prior, load_prior
from .linearisation import remembered

_DRAWS = 4096


@dataclass(frozen=True)
class FirstBelief:
    """A Gaussian over the states and the parameters, of which those marked are in logarithms, with its bounds."""

    mean: np.ndarray
    covariance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    logarithmic: np.ndarray
    starts: np.ndarray  # all the draws of the states


def first_belief(plant: Plant, known: Mapping[str, float] | None, prior: Any) -> FirstBelief:
    """The moments of the task's own draws. A fit replaces the parameters' ranges, and `known` overrides both."""
    system, task, rng = plant.system, plant.task, np.random.default_rng(0)
    low, high = task.parameter_ranges.T.copy()
    theta = _declared_draws(system, low, high, rng)
    fitted = {} if prior is None else fitted_draws(system, load_prior(prior, with_starts=False), _DRAWS, rng)
    for name, draws in fitted.items():
        i = system.parameters.index(name)
        theta[:, i], low[i], high[i] = draws, min(low[i], draws.min()), max(high[i], draws.max())
    for i, (value,) in named_numbers("known", known, system.parameters, "parameter").items():
        theta[:, i], low[i], high[i] = value, min(low[i], value), max(high[i], value)
    x = task.draw_starts(rng, theta)
    x = np.hstack([x, _first_memories(plant, x, theta)])
    # In logarithms, a value that never varies would come back rounded.
    varies = np.ptp(theta, axis=0) > 0
    logarithmic = (low > 0) & (varies | np.isin(system.parameters, list(task.spec.drift)))
    for array in (theta, low, high):
        array[..., logarithmic] = np.log(array[..., logarithmic])
    draws = np.hstack([x, theta])
    # Measured from one draw, what never varies has a variance of exactly zero.
    offsets = draws - draws[0]
    positive = np.append(plant.scales.positive, [False] * (x.shape[1] - len(system.states)))
    return FirstBelief(
        draws[0] + offsets.mean(axis=0),
        np.atleast_2d(np.cov(offsets.T)),
        np.concatenate([np.where(positive, 0, -np.inf), low]),
        np.concatenate([np.full(x.shape[1], np.inf), high]),
        np.concatenate([np.zeros(x.shape[1], bool), logarithmic]),
        x,
    )


def fitted_draws(system: System, prior: Prior, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Joint draws of the parameters that a fit or a posterior has. The model may have gained others since."""
    if prior.values.keys().isdisjoint(system.parameters):
        raise InputError(f"The prior has none of the parameters of {system.name}; it is of another model.")
    return {name: draws for name, draws in prior.draw(system, rng, count).items() if name in system.parameters}


def _declared_draws(system: System, low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From [priors], or else evenly over the range. A range over decades leaves the order of magnitude open."""
    theta = from_unit(latin_hypercube(rng, _DRAWS, len(low)), low, high, is_wide(low, high))
    declared = np.isin(system.parameters, list(system.spec.priors))
    if declared.any():
        from ..fitting.priors import priors_of

        priors = priors_of(system, system.parameters)
        assert priors is not None
        theta[:, declared] = priors.draw(low, high, _DRAWS, rng)[:, declared]
    return theta


def _first_memories(plant: Plant, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """At the start nothing has changed, so each memory holds the present value of its formula."""
    task = plant.task
    held = [*task.rest, *task.disturbance_rest, *task.spec.setpoints.values()]
    formulas, memories = Function(task.variables, list(task.previous.values())), np.zeros((len(task.previous), len(x)))
    for _ in task.previous:
        memories = formulas.on_arrays(x.T, [plant.system.t0], theta.T, held, memories)
    kept = remembered(plant)
    return memories[[memory in kept for memory in task.previous]].T
