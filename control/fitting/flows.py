"""Chooses the flow maps of a fit: solvers, and a surrogate for one sampling interval near the data."""

from __future__ import annotations

import functools
import json
import warnings
from dataclasses import replace

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.system import System
from ...surrogate.solver.solver import Solver
from ...surrogate.support.cache import cached
from ...surrogate.support.errors import InputError, TrainingError
from .problem import Problem, Stage
from .row import with_ramps

SURROGATE_TOL = 1e-3
# For a rough and for an exact solver: the tolerance, and the most explicit and implicit steps between two rows.
_SOLVERS = {False: (1e-4, 150, 600), True: (1e-8, 3_000, 50_000)}
_PILOT_STARTS, _PILOT_GROUPS = 32, 8
# The horizon, in time constants of the fastest mode, and how many more rows its shortness may cost.
_TIME_CONSTANTS, _MOST_REFINEMENT = 8, 8
# A surrogate's steps suit the hardest corner of the ranges, and so may cost far more than adaptive ones.
_MOST_SLOWDOWN = 4
_KEPT_DOMAINS = 16


@functools.lru_cache(maxsize=32)
def _solver(system: System, ramped: bool, span: float | None, stiff: bool, exact: bool) -> Stage:
    """A solver limits its steps to a share of the horizon, so as not to skip a pulse in the forcing."""
    system = (with_ramps(system) if ramped else system).replace(horizon=span and span / (16 if exact else 4))
    rtol, explicit_steps, implicit_steps = _SOLVERS[exact]
    return Stage(Solver(system, rtol=rtol, stiff=stiff, max_steps=implicit_steps if stiff else explicit_steps))


def on_solvers(problem: Problem) -> tuple[Problem, Problem]:
    """The problem on rough solvers and on exact ones. Pilot runs show its stiffness, scales and signs."""
    records = problem.records
    span = np.add.reduceat(records.duration, records.offsets[:-1]).max()
    span = 2.0 ** np.floor(np.log2(span)) if span and problem.system.uses_time else None
    solver = functools.partial(_solver, problem.system, records.linear, span)

    def stages(exact: bool, methods: tuple[bool, ...]) -> list[Stage]:
        return [solver(stiff, exact) for stiff in methods]

    methods: tuple[bool, ...] = False, True
    rough = replace(problem, stages=stages(False, methods), runs={})
    lost, work = _try_pilots(rough)
    if rough.runs.get(rough.stages[1], 0) > _PILOT_STARTS / 4:
        implicit = replace(problem, stages=stages(False, (True,)))
        if _try_pilots(implicit) < (lost, work):
            rough, methods = implicit, (True,)
    if lost > 1 and _try_pilots(replace(problem, stages=[*rough.stages, *stages(True, methods)]))[0] < lost - 1:
        rough = replace(rough, stages=[*rough.stages, *stages(True, methods)])

    values, groups = _pilots(problem)
    states, lengths = rough.trace(values, groups).states, np.diff(records.offsets)[groups]
    states = np.where(np.isfinite(states), states, 0)
    scales = np.median(np.maximum.reduceat(np.abs(states), np.cumsum(lengths) - lengths), axis=0)
    positive = (states >= -1e-3 * scales).all(axis=0)
    rough = replace(rough, scales=np.where(scales > 0, scales, 1), positive=positive, runs={})
    return rough, replace(rough, stages=stages(True, methods), runs={})


def _try_pilots(problem: Problem, gain: float = 0.0) -> tuple[int, float]:
    """How many pilot runs fail, and the operations that they all take."""
    problem = problem.metered()
    cost = problem.measure(*_pilots(problem), gain)[0]
    return int((~np.isfinite(cost)).sum()), float(problem.work.sum())


def _pilots(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The same for every seed, so that the seed does not cause training."""
    groups = np.linspace(0, len(problem.records) - 1, min(len(problem.records), _PILOT_GROUPS)).astype(int)
    return problem.unknowns.starts(_PILOT_STARTS, 0), np.resize(groups, _PILOT_STARTS)


def on_surrogate(rough: Problem, given: FlowMap | None, progress: bool) -> Problem:
    """Puts a surrogate before the solvers, or raises `TrainingError`."""
    if given is not None and rough.records.linear:
        given = None
    stage = _trained(_derived_system(rough), progress) if given is None else Stage(given)
    horizon = stage.flow.domain.ranges["t"]["t"][1]
    if rough.records.pieces(horizon).sum() > max(_MOST_REFINEMENT * len(rough.records.clock), 10_000):
        raise TrainingError("The surrogate's horizon is far shorter than the time between measurements.")
    quick = replace(rough, records=rough.records.refined(horizon), stages=[stage, *rough.stages])
    if given is None and _try_pilots(quick, 1.0)[1] > _MOST_SLOWDOWN * _try_pilots(rough, 1.0)[1]:
        raise TrainingError("A surrogate for these ranges is several times slower.")
    return replace(quick, runs={})


def _derived_system(rough: Problem) -> System:
    """Ranges that hold the data and most pilot runs that are pulled towards it, and a horizon to suit them."""
    records, unknowns = rough.records, rough.unknowns
    system = rough.stages[0].flow.system
    if not records.duration.any():
        raise TrainingError("All measurements are at the start.")
    values, groups = _pilots(rough)
    rows, lengths = records.rows(groups), np.diff(records.offsets)[groups]
    costs = rough.measure(values, groups, 1.0)[0]
    trace = rough.trace(values, groups, 1.0)
    if not np.isfinite(costs).any():
        raise TrainingError("No pilot run reached the end of the data.")
    kept = np.flatnonzero((costs <= np.quantile(costs[np.isfinite(costs)], 0.75)).repeat(lengths))
    states = trace.states.copy()
    seen = {}
    for i, output in enumerate(rough.outputs):
        if (node := rough.system.output_nodes[output]) in rough.system.x[: states.shape[1]]:
            seen[rough.system.x.index(node)] = i
    for state, i in seen.items():
        states[:, state] = np.where(np.isnan(records.measured[rows, i]), states[:, state], records.measured[rows, i])
    edges = np.array([states[kept].min(axis=0), states[kept].max(axis=0)])
    for state, i in seen.items():
        edges[:, state] = (
            np.fmin.reduce(records.measured[:, i], initial=edges[0, state]),
            np.fmax.reduce(records.measured[:, i], initial=edges[1, state]),
        )
    edges[0] = np.where(rough.positive, np.maximum(edges[0], 0), edges[0])

    count = len(system.parameters)
    drives = [records.inputs, records.slopes] if records.linear else [records.inputs]
    clock = records.clock[:, None][:, : int(system.uses_time)]
    sample = kept[:: 1 + len(kept) // 200]
    theta = values[:, :count].repeat(lengths, axis=0)
    x = np.hstack([states, *(drive[rows] for drive in drives[:-1]), clock[rows]])[sample]
    p = np.hstack([theta, drives[-1][rows]])[sample]
    slopes = system.field_jacobian.on_arrays(x.T, p.T).T.reshape(len(x), x.shape[1], -1)
    speed = np.quantile(np.abs(np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0))).max(axis=1), 0.95)
    horizon = min(
        np.quantile(records.duration[records.duration > 0], 0.75, method="higher"), _TIME_CONSTANTS / max(speed, 1e-300)
    )
    if records.pieces(horizon).sum() > _MOST_REFINEMENT * len(records.clock):
        raise TrainingError("The equations are stiff: they are far faster than the sampling.")

    known = np.hstack([*drives, clock])
    edges = np.hstack([edges, [known.min(axis=0), known.max(axis=0)]])
    declared = np.reshape(list(system.spec.parameters.values()), (-1, 2))
    parameters = np.column_stack(
        [np.minimum(declared[:, 0], unknowns.low[:count]), np.maximum(declared[:, 1], unknowns.high[:count])]
    )
    signed = np.append(~np.broadcast_to(rough.positive, states.shape[1]), known.min(axis=0) < 0)
    horizon, ranges = _settled(json.dumps([system.key, parameters.tolist()]), float(horizon), edges, signed)
    return _replaced(system, horizon, tuple(map(tuple, ranges)), tuple(map(tuple, parameters.tolist())))


def _settled(key: str, horizon: float, edges: np.ndarray, signed: np.ndarray) -> tuple[float, list[list[float]]]:
    """A domain that an earlier fit of this model settled on, if it suits; else these ranges with room to spare."""
    width = np.maximum(edges[1] - edges[0], 1e-3 * np.abs(edges).max(axis=0))
    width = np.where(width > 0, width, 1)
    grid = 2.0 ** np.floor(np.log2(width / 4))
    low, high = np.floor((edges[0] - width / 4) / grid) * grid, np.ceil((edges[1] + width / 4) / grid) * grid
    roomy = np.column_stack([np.where(signed, low, np.maximum(low, 0)), high])
    proposal = float(f"{horizon * 1.06:.2g}"), roomy.tolist()
    for place in range(_KEPT_DOMAINS):
        longest, ranges = json.loads(cached("fit-domains", f"{place} {key}", lambda: json.dumps(proposal).encode()))
        low, high = np.transpose(ranges)
        covers = (low <= edges[0]).all() and (high >= edges[1]).all() and (high - low <= 8 * width).all()
        if covers and 0.7 * horizon <= longest <= 2 * horizon:
            return longest, ranges
    return proposal


Ranges = tuple[tuple[float, ...], ...]


@functools.lru_cache(maxsize=16)
def _replaced(system: System, horizon: float, ranges: Ranges, parameters: Ranges) -> System:
    remaining = iter(ranges)
    return system.replace(
        horizon=horizon,
        states={name: next(remaining) for name in system.states},
        inputs={name: next(remaining) for name in system.inputs},
        clock=next(remaining, None),
        parameters=dict(zip(system.parameters, parameters, strict=True)),
    )


@functools.lru_cache(maxsize=16)
def _trained(system: System, progress: bool) -> Stage:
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
    return Stage(trained())
