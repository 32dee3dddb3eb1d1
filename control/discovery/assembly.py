"""Makes a model that other commands can use from a fitted candidate: ranges, a horizon and, with inputs, a task."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import numpy as np

from ...surrogate.model.ranges import from_unit, latin_hypercube, spectral_radius
from ...surrogate.model.system import System
from ...surrogate.solver.solver import Solver
from ...surrogate.symbolic.formula import NAME
from ..data.records import Records
from .evidence import spreads

# A coefficient's range reaches this many standard errors, and at least this share of its size, to either side.
_ERRORS_IN_A_RANGE, _LEAST_SHARE = 4, 0.2
# A surrogate trains readily over this many time constants.
_TIME_CONSTANTS = 6
_PILOTS, _HALVINGS = 256, 12
_NUMBER_OR_NAME = re.compile(rf"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|{NAME}'?")


def rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """To two digits of the width."""
    digits = 1 - math.floor(math.log10(high - low or abs(high) or 1))
    unit = 10.0**-digits
    return round(math.floor(low / unit) * unit, digits), round(math.ceil(high / unit) * unit, digits)


def coefficient_range(size: float, error: float) -> tuple[float, float]:
    """Of a positive coefficient, which stays positive."""
    reach = min(max(_LEAST_SHARE * size, _ERRORS_IN_A_RANGE * error), 10 * size)
    return rounded_outwards(max(size - reach, 0), size + reach)


def data_ranges(values: np.ndarray, margin: float) -> list[tuple[float, float]]:
    """Each column's range, widened by `margin` times its spread. What is never negative stays so."""
    edges = zip(values.min(axis=0), values.max(axis=0), margin * spreads(values), strict=True)
    return [rounded_outwards(max(low - room, 0) if low >= 0 else low - room, high + room) for low, high, room in edges]


def suitable_horizon(system: System, records: Records) -> float:
    """A few time constants, but no longer than trajectories from anywhere in the ranges stay near them."""
    low, high = np.transpose([system.ranges[name] for name in (*system.states, *system.parameters, *system.inputs)])
    unit = latin_hypercube(np.random.default_rng(0), _PILOTS, len(low))
    points, count = from_unit(np.vstack([unit, unit.round()]), low, high), len(system.states)
    x0, theta, u = np.split(points, [count, count + len(system.parameters)], axis=1)
    slopes = system.field_jacobian.on_arrays(x0.T, [system.t0] * system.uses_time, theta.T, u.T)
    pace = np.median(spectral_radius(slopes.T.reshape(len(points), len(system.x), -1)))
    longest = np.add.reduceat(records.duration, records.offsets[:-1]).max()
    times = min(longest, _TIME_CONSTANTS / max(pace, 1e-300)) * 0.5 ** np.arange(_HALVINGS)[::-1]
    paths = Solver(system, rtol=1e-4, stiff=False, max_steps=2_000).compile()(x0, theta, times, u)
    near = (np.abs(paths - (low + high)[:count] / 2) <= 3 * (high - low)[:count]).all(axis=(0, 2))
    return float(f"{times[max(np.cumprod(near).sum() - 1, 0)]:.2g}")


def holding_task(system: System, states: np.ndarray) -> dict[str, object]:
    """A first [control] table: hold each state at its mean in the data."""
    targets = {state: f"{state}_target" for state in system.states}
    scales = dict(zip(system.states, spreads(states), strict=True))
    means = [float(f"{mean:.3g}") for mean in states.mean(axis=0)]
    cost = " + ".join(f"(({state} - {target})/{scales[state]:.2g})**2" for state, target in targets.items())
    return {"cost": cost, "setpoints": dict(zip(targets.values(), means, strict=True))}


def with_numbers(formula: str, system: System, values: Mapping[str, float], others: Mapping[str, str]) -> str:
    """With the parameters' `values` in place, and constants, definitions and the `others` equations written out."""
    formulas = {**system.spec.constants, **system.spec.definitions, **{f"{s}'": text for s, text in others.items()}}

    def written(match: re.Match[str]) -> str:
        if match[0] not in values and match[0] not in formulas:
            return match[0]
        name = match[0]
        text = f"{values[name]:.6g}" if name in values else with_numbers(formulas[name], system, values, others)
        return text if _NUMBER_OR_NAME.fullmatch(text) else f"({text})"

    return _NUMBER_OR_NAME.sub(written, formula).replace("^", "**")
