"""Chooses the solvers of a fit: a rough one for the search and an exact one for the finish."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .problem import Problem
from .shooting.stages import SolverStage


class _Accuracy(NamedTuple):
    """The fields of `SolverStage`, with the most steps between two rows for each method."""

    rtol: float
    explicit_steps: int
    implicit_steps: int
    is_rough: bool
    floor_share: float


_ROUGH, _EXACT = _Accuracy(1e-4, 150, 600, True, 1e-6), _Accuracy(1e-8, 3_000, 50_000, False, 1e-8)
# Sloppy problems are stiff somewhere in their ranges, and their data are far less exact than these.
_SLOPPY_ROUGH, _SLOPPY_EXACT = _Accuracy(1e-3, 0, 400, True, 1e-4), _Accuracy(1e-6, 0, 50_000, False, 1e-6)
_PILOT_STARTS, _PILOT_GROUPS = 16, 8
# If more than this share of the pilot runs needs the implicit method, it is tried for all.
_OFTEN_STIFF = 0.25
# From this many states on, pilots run without sensitivities, which would be slow to compile for the losing method.
_MANY_STATES = 5
# A state that never falls below zero by more than this share of its size counts as positive.
_UNDERSHOOT = 1e-3


class Pilots(NamedTuple):
    """How many pilot runs fail, the operations that they all take, and their states row by row."""

    lost: int
    work: float
    states: np.ndarray


def on_solver(
    problem: Problem, rtol: float = _EXACT.rtol, max_steps: int | None = None, stiff: bool | None = None
) -> Problem:
    """The problem on one method, or by default on the explicit one and then the implicit one for what that loses."""
    accuracy = _EXACT._replace(rtol=rtol)
    if max_steps:
        accuracy = accuracy._replace(explicit_steps=max_steps, implicit_steps=max_steps)
    return problem.on(_stages(problem, accuracy, (False, True) if stiff is None else (stiff,)))


def on_solvers(problem: Problem, sloppy: bool = False) -> tuple[Problem, Problem]:
    """The problem on rough solvers and on exact ones. Pilot runs show its stiffness, scales and signs."""
    if sloppy:
        problem = replace(problem, pulls=False)
        return problem.on(_stages(problem, _SLOPPY_ROUGH, (True,))), problem.on(
            _stages(problem, _SLOPPY_EXACT, (True,))
        )
    methods: tuple[bool, ...] = False, True
    rough = problem.on(_stages(problem, _ROUGH, methods))
    points = pilots(problem)
    found = run_pilots(rough, points)
    if rough.meter.runs[1] > _OFTEN_STIFF * _PILOT_STARTS:
        implicit = problem.on(_stages(problem, _ROUGH, (True,)))
        if (other := run_pilots(implicit, points))[:2] < found[:2]:
            rough, methods, found = implicit, (True,), other
    exact = _stages(problem, _EXACT, methods)
    if found.lost > 1:
        # Rows that are far apart may need more steps than a rough solver takes.
        patient = problem.on([*rough.stages, *exact])
        if (other := run_pilots(patient, points)).lost < found.lost - 1:
            rough, found = patient, other

    lengths = np.diff(problem.records.offsets)[points[1]]
    states = np.where(np.isfinite(found.states), found.states, 0)
    scales = np.sort(np.maximum.reduceat(np.abs(states), np.cumsum(lengths) - lengths), axis=0)[len(lengths) // 2]
    positive = (states >= -_UNDERSHOOT * scales).all(axis=0)
    rough = rough.on(rough.stages, scales=np.where(scales > 0, scales, 1), positive=positive)
    return rough, rough.on(exact)


def pilots(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Values and groups. They are the same for every seed, so that the seed does not change what is compiled."""
    count = min(len(problem), _PILOT_GROUPS)
    return problem.unknowns.starts(_PILOT_STARTS, 0), np.arange(_PILOT_STARTS) % count * len(problem) // count


def run_pilots(problem: Problem, points: tuple[np.ndarray, np.ndarray], gain: float = 0.0) -> Pilots:
    (values, groups), before = points, problem.meter.work.sum()
    plain = len(problem.system.states) >= _MANY_STATES and not gain
    states = (problem.simulate(values, groups) if plain else problem.trace(values, groups, gain, slopes=False)).states
    ends = np.cumsum(np.diff(problem.records.offsets)[groups]) - 1
    return Pilots(int((~np.isfinite(states[ends]).all(axis=1)).sum()), problem.meter.work.sum() - before, states)


def _stages(problem: Problem, accuracy: _Accuracy, methods: tuple[bool, ...]) -> list[SolverStage]:
    """Only the implicit method finds steady states."""
    steps = {False: accuracy.explicit_steps, True: accuracy.implicit_steps}
    return [
        SolverStage(accuracy.rtol, stiff, steps[stiff], accuracy.is_rough, accuracy.floor_share)
        for stiff in ((True,) if problem.layout.settles else methods)
    ]
