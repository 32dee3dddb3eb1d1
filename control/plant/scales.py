"""The typical sizes in a task, from short runs under random inputs. They make the controller blind to units."""

from dataclasses import dataclass

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.model.task import task_of
from ...surrogate.solver.solver import Solver
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import Function, Node

_RUNS, _PERIODS = 64, 16


@dataclass(frozen=True)
class Survey:
    steps: np.ndarray  # how far each state moves in a period
    cost: float
    constraints: np.ndarray
    outputs: np.ndarray
    positive: np.ndarray  # states that the equations keep from going below zero
    pace: float  # the period, in time constants of the fastest mode


def survey(system: System, solver: Solver) -> Survey:
    task, rng, flow = task_of(system), np.random.default_rng(0), solver.compile()
    periods = system.periods()
    low, high = np.array([system.spec.states.get(name, (-np.inf, np.inf)) for name in system.states]).T
    free = [name in periods for name in system.states]
    theta = task.draw_parameters(rng, _RUNS)
    x = starts = task.draw_starts(rng, theta)
    u = rng.uniform(task.input_low, task.input_high, (_RUNS, len(task.inputs)))
    visited, moves = [], []
    for k in range(_PERIODS):
        u = np.where(rng.random(u.shape) < 0.3, rng.uniform(task.input_low, task.input_high, u.shape), u)
        clock = np.full((_RUNS, 1), system.t0 + k * task.period)
        following = flow.step(x, theta, task.period, u, start=clock[:, 0])
        visited.append(np.hstack([x, clock, theta, u, np.tile(list(task.spec.setpoints.values()), (_RUNS, 1))]))
        moves.append(following - x)
        x = np.where(np.isfinite(following), np.where(free, following, np.clip(following, low, high)), starts)
    points = np.concatenate(visited).T

    def values(nodes: list[Node], at: np.ndarray = points) -> np.ndarray:
        return Function(task.variables, nodes).on_arrays(at)

    def spread(nodes: list[Node], at: np.ndarray = points) -> np.ndarray:
        return np.array([_typical(row - np.median(np.nan_to_num(row))) for row in values(nodes, at)])

    def stays_positive(i: int) -> bool:
        emptied = points.copy()
        emptied[i] = 0
        return bool(low[i] >= 0 and (values([system.rates[i]], emptied) >= 0).all())

    steps = np.array([_typical(row) for row in np.concatenate(moves).T])
    n = len(steps)
    slopes = values([d for row in jacobian(system.rates[:n], task.states) for d in row], points[:, ::17])
    modes = np.linalg.eigvals(np.nan_to_num(slopes.T.reshape(-1, n, n), posinf=1e30, neginf=-1e30))
    return Survey(
        steps,
        float(spread([task.cost + task.terminal_cost / task.spec.lookahead])[0]),
        spread(task.excesses),
        spread(list(system.output_nodes.values())),
        np.array([stays_positive(i) for i in range(n)]),
        float(np.quantile(np.abs(modes).max(axis=1), 0.75)) * task.period,
    )


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 1.0
