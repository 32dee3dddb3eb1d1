"""Trajectories for named values, with the rest taken from a fit or from the declared ranges."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..surrogate.flow.interface import FlowMap
from ..surrogate.model.system import System
from ..surrogate.support.errors import InputError, SolverError, suggest
from ..surrogate.symbolic.graph import Function, Node, free_variables
from .prior import Prior

MAX_VALUES = 50_000_000


@dataclass(frozen=True)
class Prediction:
    """`curves` holds each state and output as (sample, time). `assumed` holds what nobody gave a value."""

    times: np.ndarray
    curves: dict[str, np.ndarray]
    values: dict[str, np.ndarray]
    assumed: list[str]


def predict(
    flow: FlowMap,
    given: Mapping[str, float],
    elapsed: np.ndarray,
    start: float | None = None,
    prior: Prior | None = None,
    samples: int = 0,
    seed: int = 0,
) -> Prediction:
    """With `samples`, what is uncertain is drawn at random; without, only the starts that nobody gave are."""
    system = flow.system
    if max(samples, 1) * len(elapsed) * (len(system.states) + len(system.outputs)) > MAX_VALUES:
        raise InputError(f"A prediction may hold {MAX_VALUES:,} numbers; ask for fewer samples or points.")
    start = (prior.t0 if prior else system.t0) if start is None else start
    values, assumed = _values(system, given, prior, samples, np.random.default_rng(seed))
    x0, theta, u = (
        np.reshape([values[name] for name in names], (len(names), max(samples, 1))).T
        for names in (system.states, system.parameters, system.inputs)
    )
    clock = np.full(int(system.uses_time), start)
    flow.domain.require({"x0": x0, "theta": theta, "t": elapsed[:, None], "u": u, "start": clock})
    states = flow.compile()(x0, theta, elapsed, u, start=start)
    if not (finite := np.isfinite(states).all(axis=(0, 2))).all():
        raise SolverError(
            f"The equations blow up or become undefined before t = {start + elapsed[finite.argmin()]:g}; "
            "shorten --duration, or change the values."
        )
    curves = dict(zip(system.states, np.moveaxis(states, 2, 0), strict=True))
    known = {name: value[:, None] for name, value in values.items()} | curves | {"@t": start + elapsed}
    for name, node in system.output_nodes.items():
        if node is not system.names.get(name) or name not in curves:
            curves[f"{name} (output)" if name in curves else name] = _evaluated(node, known) + 0 * states[..., 0]
    return Prediction(start + elapsed, curves, values, assumed)


def _evaluated(node: Node, values: Mapping[str, np.ndarray]) -> np.ndarray:
    used = list(free_variables([node]))
    return Function(used, [node]).on_arrays([values[variable.label] for variable in used])[0]


def _values(
    system: System, given: Mapping[str, float], prior: Prior | None, samples: int, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], list[str]]:
    spec, count = system.spec, max(samples, 1)
    names, ranges = [*system.parameters, *system.inputs, *system.states], spec.parameters | spec.inputs | spec.states
    values = _from_fit(system, prior, samples, rng) if prior else {}
    given = {name.removesuffix("(0)"): value for name, value in given.items()}
    for name, value in given.items():
        if name not in names:
            raise InputError(f"{name} is no state, parameter or input. {suggest(name, names)}")
        values[name] = np.full(count, value)
    assumed = []
    for name in names:
        formula = system.initial.get(name)
        if formula is not None and name not in given and all(v.label in values for v in free_variables([formula])):
            values[name] = np.broadcast_to(_evaluated(formula, values), count)
        elif name not in values:
            if name not in ranges:
                raise InputError(f"{name} has no starting value or range; give one with --set {name}=VALUE.")
            # The middle of the starts is often an equilibrium.
            drawn = samples or name in system.states
            values[name] = rng.uniform(*ranges[name], count) if drawn else np.full(1, np.mean(ranges[name]))
            assumed.append(name)
    return {name: values[name] for name in names}, assumed


def _from_fit(system: System, prior: Prior, samples: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draws are normal around the estimates, and kept within the ranges that bounded the fit."""
    keys = {name: name for name in system.parameters} | {name: f"{name}(0)" for name in system.states}
    covariance = np.nan_to_num(prior.covariance(list(keys.values())))
    errors = np.sqrt(np.diag(covariance))
    scale = np.where(errors > 0, errors, 1)
    draws = rng.multivariate_normal(0 * errors, covariance / np.outer(scale, scale), max(samples, 1), "ignore")
    ranges, values = system.spec.parameters | system.spec.states, {}
    for (name, key), error, column in zip(keys.items(), errors, draws.T, strict=True):
        values[name] = prior.values[key] + bool(samples) * error * column
        if error and name in ranges:
            values[name] = values[name].clip(*ranges[name])
    return values
