"""The typical sizes in a task, from short runs under random inputs. They make the controller blind to units."""

from dataclasses import dataclass

import numpy as np

from ...surrogate.model.ranges import spectral_radius
from ...surrogate.model.system import System
from ...surrogate.model.task import task_of
from ...surrogate.native.kernel import Kernel, Listing
from ...surrogate.solver.solver import Solver
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import Function, Node

_RUNS, _PERIODS = 64, 16
# Slopes and boundaries are found for one point in so many. A prime, so that all runs and periods take part.
_THINNING = 17
# A constraint's unit is at most what it changes, next to its boundary, in this many periods.
_BOUNDARY_PERIODS = 4


@dataclass(frozen=True)
class Survey:
    steps: np.ndarray  # how far each state moves in a period
    cost: float
    constraints: np.ndarray
    soft: np.ndarray
    terminal: np.ndarray
    outputs: np.ndarray
    positive: np.ndarray  # states that the equations keep from going below zero
    pace: float  # the period, in time constants of the fastest mode


def survey(system: System, solver: Solver) -> Survey:
    task = task_of(system)
    points, moves = _random_runs(system, solver)
    steps, few = np.array([_typical(row) for row in moves]), points[:, ::_THINNING]

    def values(nodes: list[Node], at: np.ndarray = points) -> np.ndarray:
        return Function(task.variables, nodes).on_arrays(at)

    def spreads(nodes: list[Node]) -> np.ndarray:
        return np.array([_typical(row - np.median(np.nan_to_num(row))) for row in values(nodes)])

    def units(excesses: list[Node]) -> np.ndarray:
        # The spread alone would measure a squared distance to an obstacle where the runs are, far from it.
        near = [_BOUNDARY_PERIODS * _change_at_boundary(system, excess, steps, few) for excess in excesses]
        return np.fmin(spreads(excesses), near)

    def stays_positive(i: int) -> bool:
        emptied = points.copy()
        emptied[i] = 0
        low, _ = system.spec.states.get(system.states[i], (-np.inf, np.inf))
        return bool(low >= 0 and (values([system.rates[i]], emptied) >= 0).all())

    n = len(steps)
    slopes = values([d for row in jacobian(system.rates[:n], task.states) for d in row], few)
    return Survey(
        steps=steps,
        cost=float(spreads([task.cost + task.terminal_cost / task.spec.lookahead])[0]),
        constraints=units(task.excesses),
        soft=units([limit.excess for limit in task.soft]),
        terminal=units([limit.excess for limit in task.terminal]),
        outputs=spreads(list(system.output_nodes.values())),
        positive=np.array([stays_positive(i) for i in range(n)]),
        pace=float(np.quantile(spectral_radius(slopes.T.reshape(-1, n, n)), 0.75)) * task.period,
    )


def _random_runs(system: System, solver: Solver) -> tuple[np.ndarray, np.ndarray]:
    """The values of `task.variables` along the runs, and each state's move in the period that followed."""
    task, rng = task_of(system), np.random.default_rng(0)
    flow = Kernel.cached(f"quick {solver.content}", lambda: Listing.of(solver.program(), quick=True))
    periods = system.periods()
    free = (-np.inf, np.inf)
    low, high = np.array([free if name in periods else system.ranges.get(name, free) for name in system.states]).T
    input_low, input_high = np.array([system.ranges[name] for name in system.inputs]).T
    remember = Function(task.variables[: len(task.variables) - len(task.previous)], list(task.previous.values()))
    setpoints = np.tile(list(task.spec.setpoints.values()), (_RUNS, 1))
    theta = task.draw_parameters(rng, _RUNS)
    x = starts = task.draw_starts(rng, theta)
    u = rng.uniform(input_low, input_high, (_RUNS, len(task.inputs)))
    visited: list[np.ndarray] = []
    moves = []
    for k in range(_PERIODS):
        # An input is held for about three periods, so that the runs get somewhere.
        u = np.where(rng.random(u.shape) < 0.3, rng.uniform(input_low, input_high, u.shape), u)
        clock = np.full((_RUNS, 1), system.t0 + k * task.period)
        following = flow(x0=x, theta=theta, t=[task.period], u=u, start=clock[:, : system.uses_time])["x"]
        visited.append(np.hstack([x, clock, theta, u, setpoints]))
        moves.append(following - x)
        x = np.where(np.isfinite(following), np.clip(following, low, high), starts)
    before = np.concatenate([visited[0], *visited[:-1]]).T
    return np.vstack([np.concatenate(visited).T, remember.on_arrays(before)]), np.concatenate(moves).T


def _change_at_boundary(system: System, excess: Node, steps: np.ndarray, points: np.ndarray) -> float:
    """How much `excess` changes in a typical period where it is zero. NaN if Newton's method finds no such place."""
    task = task_of(system)
    sizes = dict(zip(task.states, steps, strict=True))
    sizes |= dict(zip(task.controls, (task.input_high - task.input_low) / _BOUNDARY_PERIODS, strict=True))
    rows, size = [task.variables.index(node) for node in sizes], np.array(list(sizes.values()))[:, None]
    expand, points = Function(task.variables, [excess, *jacobian([excess], list(sizes))[0]]), points.copy()
    with np.errstate(all="ignore"):
        # Towards a small circle each iteration only halves the distance.
        for _ in range(24):
            expansion = expand.on_arrays(points)
            value, slopes = expansion[0], expansion[1:] * size
            change = np.linalg.norm(slopes, axis=0)
            points[rows] -= value / change**2 * slopes * size
    arrived = np.abs(value) < 1e-6 * change
    return float(np.median(change[arrived])) if arrived.any() else np.nan


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 1.0
