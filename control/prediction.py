"""Trajectories for named values, with the rest taken from a fit or from the declared ranges."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..surrogate.flow.interface import FlowMap
from ..surrogate.model.scope import CLOCK
from ..surrogate.model.system import System
from ..surrogate.support.errors import InputError, SolverError, suggest
from ..surrogate.symbolic.graph import Function, Node, free_variables

if TYPE_CHECKING:
    from .prior import Prior
    from .scenario import Scenario

MAX_VALUES = 50_000_000


@dataclass(frozen=True)
class Prediction:
    """`curves` holds each state and output as (sample, time), and `outputs` says which curve is which output.

    `values` holds the samples of the parameters, inputs and starts, and `assumed` those that nobody gave a value.
    `variables` has everything that a formula of the model may read, broadcastable to (sample, time).
    """

    times: np.ndarray
    curves: dict[str, np.ndarray]
    outputs: dict[str, str]
    values: dict[str, np.ndarray]
    assumed: list[str]
    variables: dict[str, np.ndarray] = field(repr=False)


def columns_read(system: System) -> list[str]:
    return system.columns_in([*system.initial.values(), *system.doses.values(), *system.output_nodes.values()])


def checked_settings(system: System, given: Mapping[str, float]) -> dict[str, float]:
    """By the name of a state, parameter, input or column. A start may also be named like `x(0)`."""
    names = [*system.parameters, *system.inputs, *system.states, *columns_read(system)]
    given = {name.removesuffix("(0)"): value for name, value in given.items()}
    for name in given:
        if name not in names:
            raise InputError(f"{name} is no state, parameter or input. {suggest(name, names)}")
    return given


def predict(
    flow: FlowMap | Scenario,
    given: Mapping[str, float],
    times: np.ndarray,
    prior: Prior | None = None,
    samples: int = 0,
    seed: int = 0,
) -> Prediction:
    """At the rising `times`, of which the first is the start. A scenario's table gives inputs, doses and columns.

    With `samples`, what is uncertain is drawn at random; without, only the starts that nobody gave are.
    """
    system, count = flow.system if isinstance(flow, FlowMap) else flow.dataset.system, max(samples, 1)
    if count * len(times) * (len(system.states) + len(system.outputs)) > MAX_VALUES:
        raise InputError(f"A prediction may hold {MAX_VALUES:,} numbers; ask for fewer samples or points.")
    rng, tabled = np.random.default_rng(seed), not isinstance(flow, FlowMap)
    values, assumed = _values(system, checked_settings(system, given), prior, samples, times[0], tabled, rng)
    variables = {name: value[:, None] for name, value in values.items()} | {CLOCK.label: times}
    if isinstance(flow, FlowMap):
        states = _on_flow(flow, values, times, count)
    else:
        starts = {f"{state}(0)": values[state] for state in system.states if state in values}
        states, columns = flow.run({CLOCK.label: np.zeros(count)} | values | starts, times)
        variables |= columns
    if not (finite := np.isfinite(states).all(axis=(0, 2))).all():
        raise SolverError(
            f"The equations blow up or become undefined before t = {times[finite.argmin()]:g}; "
            "shorten the duration, or change the values."
        )
    curves = dict(zip(system.states, np.moveaxis(states, 2, 0), strict=True))
    variables |= curves
    for before, node in system.previous.items():
        now = _evaluated(node, variables) + 0 * states[..., 0]
        variables[before.label] = np.hstack([now[:, :1], now[:, :-1]])
    outputs = {}
    for name, node in system.output_nodes.items():
        is_state = name in system.states and node is system.names[name]
        outputs[name] = f"{name} (output)" if name in system.states and not is_state else name
        if not is_state:
            curves[outputs[name]] = _evaluated(node, variables) + 0 * states[..., 0]
    return Prediction(times, curves, outputs, values, assumed, variables)


def _on_flow(flow: FlowMap, values: Mapping[str, np.ndarray], times: np.ndarray, count: int) -> np.ndarray:
    """The inputs are constant, so a dead time changes nothing."""
    system, elapsed = flow.system, times - times[0]
    x0, theta, u = (
        np.reshape([values[name] for name in names], (len(names), count)).T
        for names in (system.states, system.parameters, system.inputs)
    )
    clock = times[: int(system.uses_time)]
    flow.domain.require({"x0": x0, "theta": theta, "t": elapsed[:, None], "u": u, "start": clock})
    return flow.compile()(x0, theta, elapsed, u, start=times[0])


def _evaluated(node: Node, values: Mapping[str, np.ndarray]) -> np.ndarray:
    used = list(free_variables([node]))
    for variable in used:
        if variable.label not in values:
            raise InputError(
                f"The model reads the column {variable.label}; give a table that has it, or set its value."
            )
    return Function(used, [node]).on_arrays([values[variable.label] for variable in used])[0]


def _values(
    system: System,
    given: Mapping[str, float],
    prior: Prior | None,
    samples: int,
    start: float,
    tabled: bool,
    rng: np.random.Generator,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """With a table, the inputs are left to it, and so are the starts that `[initial]` gives."""
    count, values = max(samples, 1), _from_fit_or_priors(system, given, prior, samples, rng)
    values |= {name: np.full(count, value) for name, value in given.items()}
    states = [state for state in system.states if not (tabled and state in system.initial)]
    names, assumed = [*system.parameters, *(() if tabled else system.inputs), *states], []
    for name in names:
        formula, known = system.initial.get(name), values | {CLOCK.label: np.array(start)}
        if formula is not None and name not in given and all(v.label in known for v in free_variables([formula])):
            values[name] = np.broadcast_to(_evaluated(formula, known), count)
        elif name not in values:
            if name not in system.ranges:
                raise InputError(f"{name} has no starting value or range; give one with --set {name}=VALUE.")
            # The middle of the starts is often an equilibrium.
            drawn = samples or name in system.states
            values[name] = (
                rng.uniform(*system.ranges[name], count) if drawn else np.full(1, np.mean(system.ranges[name]))
            )
            assumed.append(name)
    return {name: values[name] for name in dict.fromkeys([*names, *given])}, assumed


def _from_fit_or_priors(
    system: System, given: Mapping[str, float], prior: Prior | None, samples: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Parameters and starts from a fit, or else draws for those that the model's `[priors]` describe."""
    keys = {name: name for name in system.parameters} | {name: f"{name}(0)" for name in system.states}
    keys = {name: key for name, key in keys.items() if name not in given}
    if prior is not None:
        lacking = [name for name, key in keys.items() if key not in prior.values and name not in system.initial]
        prior.require([keys[name] for name in lacking if not _is_noise(system, name)])
        drawn = prior.draw(system, rng, samples) if samples else {key: np.full(1, v) for key, v in prior.values.items()}
        return {name: drawn[key] for name, key in keys.items() if key in drawn}
    keys = {name: key for name, key in keys.items() if key in system.spec.priors and name in system.ranges}
    if not (samples and keys):
        return {}
    from .fitting.priors import priors_of

    priors = priors_of(system, list(keys.values()))
    assert priors is not None
    low, high = np.transpose([system.ranges[name] for name in keys])
    return dict(zip(keys, priors.draw(low, high, samples, rng).T, strict=True))


def _is_noise(system: System, name: str) -> bool:
    """Whether only `[noise]` reads this parameter, so that a fit by least squares has none."""
    from .fitting.noise import without_noise

    return bool(system.spec.noise) and name in system.parameters and name not in without_noise(system, False).parameters
