"""Decides whether a surrogate repays its training in a fit, and trains it for one sampling interval near the data."""

from __future__ import annotations

import functools
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ...surrogate.model.ranges import spectral_radius
from ...surrogate.model.system import System
from ...surrogate.support.cache import cached
from ...surrogate.support.errors import InputError, TrainingError
from ...surrogate.symbolic.graph import ordered
from ..data.records import Records
from .problem import Problem
from .search.plan import Plan
from .search.rounds import search
from .shooting.stages import SurrogateStage, driven_system
from .solvers import pilots, run_pilots

if TYPE_CHECKING:
    from ...surrogate.flow.interface import FlowMap

SURROGATE_TOL = 1e-3
# Training and compiling a small model takes about as long as this many operations of the solver: a few seconds.
_TRAINING_WORK = 4e10
# The share of the solver's work that a surrogate can be expected to save.
_SAVING = 0.6
# For the forecast: the runs of its group that one start takes, and the groups of a cohort that are tried.
_RUNS_OF_A_START, _SAMPLED_GROUPS = 15, 9
# A first bound that needs no run: where a surrogate can be trained, a row takes fewer evaluations of the rates.
_MOST_RATES_OF_A_ROW = 200
_ROUNDING = 1e-7
# The horizon, in time constants of the fastest mode, and how many more rows its shortness may cost.
_TIME_CONSTANTS, _MOST_REFINEMENT = 8, 8
# The quantiles of the pilot runs that the ranges hold, of the intervals that the horizon covers, and of the speed.
_KEPT_PILOTS, _COVERED_INTERVALS, _COVERED_SPEEDS = 0.75, 0.75, 0.95


def repays(plan: Plan) -> bool:
    """Whether to train for this search. Operations are counted, so no clock and no cache has a say."""
    rough, layout = plan.rough, plan.rough.layout
    if layout.settles or not layout.can_pull:
        return False
    runs = len(rough) * (plan.starts or plan.usual_starts) * _RUNS_OF_A_START
    rows, rates = len(rough.records.clock) / len(rough), len(ordered(rough.system.rates))
    if _SAVING * runs * rows * _MOST_RATES_OF_A_ROW * rates * (1 + layout.unknowns) < _TRAINING_WORK:
        return False
    if not plan.is_cohort:
        points = pilots(rough)
        return _SAVING * runs * run_pilots(rough, points, 1.0).work / len(points[0]) > _TRAINING_WORK
    # How many starts a group of a cohort gets depends on its data, so a few are searched.
    trial = replace(plan, rough=rough.on(rough.stages))
    sample = np.linspace(0, len(rough) - 1, _SAMPLED_GROUPS + 2).astype(int)[1:-1]
    search(trial, sample)
    return _SAVING * len(rough) * np.median(trial.rough.meter.work[sample]) > _TRAINING_WORK


def on_surrogate(rough: Problem, given: FlowMap | None, progress: bool) -> Problem:
    """Puts a surrogate before the solvers, or raises `TrainingError`. One that is `given` is used as it is."""
    if given is not None and driven_system(rough.layout).inputs != given.system.inputs:
        raise TrainingError("The surrogate holds its inputs constant, and these data have ramps or infusions.")
    if given is not None and given.system.events and given.system.t0 != rough.system.t0:
        raise TrainingError("The surrogate's events count from another t0 than these data.")
    surrogate = _trained(_derived_system(rough), progress) if given is None else given
    horizon = surrogate.domain.ranges["t"]["t"][1]
    if rough.records.pieces(horizon).sum() > max(_MOST_REFINEMENT * len(rough.records.clock), 10_000):
        raise TrainingError("The surrogate's horizon is far shorter than the time between measurements.")
    records = rough.records.refined(horizon)
    whole_steps = _is_even(records, horizon) and not (rough.layout.splits_rows or rough.system.events)
    stage = SurrogateStage(surrogate, horizon if whole_steps else None)
    quick = replace(rough, records=records, stages=[stage, *rough.stages])
    if (
        given is None
        and run_pilots(replace(quick), pilots(rough), 1.0).work > run_pilots(rough, pilots(rough), 1.0).work
    ):
        raise TrainingError("A surrogate for these ranges is slower.")
    return quick


def _is_even(records: Records, interval: float) -> bool:
    """Whether every row takes this long, or no time at all."""
    return bool(((np.abs(records.duration - interval) <= _ROUNDING * interval) | (records.duration == 0)).all())


def _derived_system(rough: Problem) -> System:
    """Ranges that hold the data and most pilot runs that are pulled towards it, and a horizon to suit them."""
    records, system = rough.records, driven_system(rough.layout)
    if not records.duration.any():
        raise TrainingError("All measurements are at the start.")
    values, groups = pilots(rough)
    rows, lengths = records.rows(groups), np.diff(records.offsets)[groups]
    costs, states = rough.measure(values, groups, 1.0).cost, rough.trace(values, groups, 1.0, slopes=False).states
    if not np.isfinite(costs).any():
        raise TrainingError("No pilot run reached the end of the data.")
    kept = np.flatnonzero((costs <= np.quantile(costs[np.isfinite(costs)], _KEPT_PILOTS)).repeat(lengths))
    edges = _state_edges(rough, states[kept], rows[kept])

    infused = len(system.inputs) - len(rough.system.inputs)
    drives = [records.inputs] * records.linear + [records.slopes if records.linear else records.inputs]
    drives[-1] = np.column_stack(
        [drives[-1], *[records.infusion_rate * max(rough.layout.infusions, default=0)] * infused]
    )
    clock = records.clock[:, None][:, : int(system.uses_time)]
    sample, slots = kept[:: 1 + len(kept) // 200], list(rough.layout.sources[: len(system.parameters)])
    x = np.hstack([states, *(drive[rows] for drive in drives[:-1]), clock[rows]])[sample]
    p = np.hstack([values[:, slots].repeat(lengths, axis=0), drives[-1][rows]])[sample]
    horizon = _horizon(rough, system, x, p)

    known = np.hstack([*drives, clock])
    edges = np.hstack([edges, [known.min(axis=0), known.max(axis=0)]])
    signed = np.append(~np.broadcast_to(rough.positive, states.shape[1]), known.min(axis=0) < 0)
    ranges = iter(_with_room(edges, signed).tolist())
    declared = np.reshape(list(system.spec.parameters.values()), (-1, 2))
    low, high = (
        np.minimum(declared[:, 0], rough.unknowns.low[slots]),
        np.maximum(declared[:, 1], rough.unknowns.high[slots]),
    )
    return system.replace(
        horizon=horizon,
        states={name: next(ranges) for name in system.states},
        inputs={name: next(ranges) for name in system.inputs},
        clock=next(ranges, None),
        parameters=dict(zip(system.parameters, zip(low.tolist(), high.tolist(), strict=True), strict=True)),
    )


def _state_edges(rough: Problem, states: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The least and the most of each state. One that is measured is pulled onto the data, which then set its edges."""
    system, measured = rough.system, rough.records.measured
    edges = np.array([states.min(axis=0), states.max(axis=0)])
    for i, output in enumerate(rough.outputs):
        if (node := system.output_nodes[output]) in system.x[: len(system.states)]:
            state = system.x.index(node)
            met = np.append(states[np.isnan(measured[rows, i]), state], measured[:, i])
            edges[:, state] = np.nanmin(met), np.nanmax(met)
    edges[0] = np.where(rough.positive, np.maximum(edges[0], 0), edges[0])
    return edges


def _horizon(rough: Problem, system: System, x: np.ndarray, p: np.ndarray) -> float:
    records = rough.records
    slopes = system.field_jacobian.on_arrays(x.T, p.T).T.reshape(len(x), x.shape[1], -1)
    speed = max(np.quantile(spectral_radius(slopes), _COVERED_SPEEDS), 1e-300)
    interval = np.quantile(records.duration[records.duration > 0], _COVERED_INTERVALS, method="higher")
    if _is_even(records, interval):
        # A call at the horizon itself is a surrogate's quickest.
        horizon = float(f"{interval / np.ceil(interval * speed / _TIME_CONSTANTS):.12g}")
    else:
        # Rounded up, so that data with nearly the same sampling share a surrogate.
        horizon = float(f"{1.06 * min(interval, _TIME_CONSTANTS / speed):.2g}")
    if records.pieces(horizon).sum() > _MOST_REFINEMENT * len(records.clock):
        raise TrainingError("The equations are stiff: they are far faster than the sampling.")
    return horizon


def _with_room(edges: np.ndarray, signed: np.ndarray) -> np.ndarray:
    """Ranges a quarter wider on each side, on a coarse grid, so that similar data give the same ones."""
    width = np.maximum(edges[1] - edges[0], 1e-3 * np.abs(edges).max(axis=0))
    room = np.where(width > 0, width, 1) / 4
    grid = 2.0 ** np.floor(np.log2(room))
    low, high = np.floor((edges[0] - room) / grid) * grid, np.ceil((edges[1] + room) / grid) * grid
    return np.column_stack([np.where(signed, low, np.maximum(low, 0)), high])


@functools.lru_cache(maxsize=16)
def _trained(system: System, progress: bool) -> FlowMap:
    """A failure is cached too, so that the next fit does not try again."""
    from ...surrogate.api import train

    @functools.cache
    def trained() -> FlowMap:
        # A fit runs in float64, so a warning about float32 is not for its user.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return train(system, tol=SURROGATE_TOL, progress=progress)

    def failure() -> bytes:
        try:
            trained()
        except (TrainingError, InputError):
            return b"No surrogate meets the tolerance on the ranges of these data."
        return b""

    if message := cached("fit-training", system.key, failure):
        raise TrainingError(message.decode())
    return trained()
