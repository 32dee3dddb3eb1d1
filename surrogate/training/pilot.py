"""Trajectories of the solver: they tell which states are reached, and judge each candidate."""

from functools import cached_property

import numpy as np

from ..flow.interface import FlowMap
from ..learned.scheme import MAX_STEPS
from ..measure.accuracy import SPAN_TRAJECTORIES, check_times, quantile, spans_of, trajectory_errors
from ..measure.diagnosis import explain_failure, require_predictable, require_regular_paths, require_regular_ranges
from ..measure.sampling import Rows, Style, as_call, draw, join, points_along, styles, take, variables_of
from ..model.domain import Domain
from ..model.system import System
from ..native.kernel import Kernel
from ..solver.solver import Solver
from ..symbolic.calculus import taylor_coefficients
from ..symbolic.graph import Function
from .residuals import Steps

# The share of each kind of trajectory that must stay within a multiple of tol. The margins cover
# the chance in a user's own sample, and in the times at which it is looked at.
_DEMANDS: dict[Style, tuple[float, float]] = {
    "uniform": (0.997, 0.9),
    "origin": (0.997, 0.9),
    "scales": (0.997, 0.9),
    "traces": (0.97, 30.0),
}
_SCOUTS = 256
_MAX_VALUES = 1e7
# Trajectories that the solver cannot follow are left out up to this share, well within the promise.
_MAX_LOST = 0.002


def solve(solver: Solver, domain: Domain, rows: Rows, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states, and which trajectories reach the horizon. Raises unless nearly all do."""
    states = solver.compile()(t=times, **as_call(rows))
    whole = np.isfinite(states).all(axis=(1, 2))
    if (~whole).sum() > max(1, _MAX_LOST * len(whole)):
        raise explain_failure(solver, domain, rows, states)
    return states, whole


def run_once(flow: FlowMap, rows: Rows, times: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """For a candidate, which is not worth optimising or caching."""
    return Kernel(flow.program(resumable=True), dtype, quick=True).at_times(times, **rows)["x"]


def fastest_rates(system: System, rows: Rows, times: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The spectral radius of df/dx, as (trajectory, time)."""
    slopes = system.field_jacobian.on_arrays(points_along(rows, times, states))
    matrices = np.moveaxis(slopes, 0, 2).reshape(*states.shape[:2], len(system.x), len(system.x))
    return np.abs(np.linalg.eigvals(np.nan_to_num(matrices, posinf=0, neginf=0))).max(axis=2)


class Pilot:
    def __init__(self, system: System, domain: Domain, tol: float, rng: np.random.Generator) -> None:
        self.system, self.domain, self.tol = system, domain, tol
        self.horizon, n = domain.ranges["t"]["t"][1], len(system.states)
        scouts, times = draw(domain, _SCOUTS, rng), np.linspace(0, self.horizon, 17)
        require_regular_ranges(system, domain, scouts)
        states, whole = solve(Solver(system, rtol=1e-6, max_steps=3 * MAX_STEPS), domain, scouts, times)
        scouts, states = take(scouts, whole), states[whole]
        require_regular_paths(system, domain, scouts, times, states)
        few = slice(max(8, 2_000 // n // n))
        rates = fastest_rates(system, take(scouts, few), times, states[few])
        self.peak_rate, self.mean_rate = quantile(rates.max(axis=1)), quantile(np.median(rates, axis=1), 0.9)
        spans = spans_of(states)
        offset = (np.abs(states).max(axis=(0, 1)) / spans).clip(1).max()
        self.solver = Solver(system, rtol=max(min(1e-3 * tol, 1e-6) / offset, 1e-13))
        self.times = self.check_times(max(min(4 * self.mean_rate * self.horizon, 160), 3 * self._sharpness(scouts)))
        growth = require_predictable(self.solver, domain, scouts, self.times, spans, tol)
        # JAX's default type judges the candidates, unless its rounding alone would fail them.
        self.dtype: type = np.float32 if 30 * 2**-24 * max(offset, growth) < tol else np.float64
        # A root or a kink at 0 makes tiny states far harder than anything that was declared.
        kinds = [style for style in styles(domain) if system.is_smooth or style != "traces"]
        counts = [{"uniform": 4, "traces": 1}.get(style, 2) * SPAN_TRAJECTORIES for style in kinds]
        rows = join([draw(domain, count, rng, style) for style, count in zip(kinds, counts, strict=True)])
        states, whole = solve(self.solver, domain, rows, self.times)
        self.rows, self.states, self.styles = take(rows, whole), states[whole], np.repeat(kinds, counts)[whole]
        self.spans = self._spans()

    def _sharpness(self, rows: Rows) -> float:
        """The horizon over the time in which a state can cross its span, once the first transient is over."""
        times = np.linspace(0, self.horizon, 1_000)
        states = self.solver.compile()(t=times, **as_call(take(rows, slice(64))))
        states = states[np.isfinite(states).all(axis=(1, 2))]
        return float((np.abs(np.diff(states[:, 50:], axis=1)) / spans_of(states)).max(initial=0) * len(times))

    def check_times(self, count: float, trajectories: int = 4 * SPAN_TRAJECTORIES) -> np.ndarray:
        """About `count` times, as far as memory allows."""
        most = min(_MAX_VALUES / trajectories / len(self.system.states), 2e6 / trajectories)
        return check_times(self.horizon, 0.05 / (self.peak_rate + 1e-300), int(max(min(count, most), 48)))

    def _spans(self) -> np.ndarray:
        """The least of several samples, so that the promise also holds for the spans that a user finds."""
        states = self.states[np.isin(self.styles, ("uniform", "origin"))]
        spans = [spans_of(part) for part in np.array_split(states, round(len(states) / SPAN_TRAJECTORIES))]
        return np.maximum(np.min(spans, axis=0), 0.1 * spans[0])

    @cached_property
    def centres(self) -> list[float]:
        """For states that stay far from 0: so near that subtracting the centre is exact."""
        states, start = self.states[:: len(self.states) // SPAN_TRAJECTORIES], self.rows["start"]
        low = np.append(states.min(axis=(0, 1)), start.min(axis=0))
        high = np.append(states.max(axis=(0, 1)), start.max(axis=0) + self.horizon)
        centres = np.where(np.abs(low + high) > 8 * (high - low), (low + high) / 2, 0).astype(np.float32)
        return centres.tolist() if centres.any() else []

    @cached_property
    def _scales(self) -> np.ndarray:
        """A trace is judged by its own size, so that it keeps its relative accuracy."""
        own = np.maximum(np.abs(self.states).max(axis=1), 1e-6 * self.spans)
        return np.where((self.styles == "traces")[:, None], own, self.spans)

    def score(self, flow: FlowMap) -> tuple[float, np.ndarray]:
        """The error as a multiple of what is allowed, and the states that gave it."""
        states = run_once(flow, self.rows, self.times, self.dtype)
        errors = trajectory_errors(states, self.states, self._scales) / self.tol
        demands = [(self.styles == style, *demand) for style, demand in _DEMANDS.items()]
        return max(quantile(errors[rows], share) / limit for rows, share, limit in demands if rows.any()), states

    @cached_property
    def hard(self) -> np.ndarray:
        """The trajectories that decide whether tol is met: those that bend most, but for the few that may miss it."""
        system, rows = self.system, np.flatnonzero(self.styles != "traces")
        fourth = Function(system.field.inputs, taylor_coefficients(system.x, system.rates, 4)[-1][: len(self.spans)])
        some = slice(None, None, len(self.times) // 8)
        points = points_along(take(self.rows, rows), self.times[some], self.states[rows, some])
        bending = (np.abs(fourth.on_arrays(points)) / self.spans[:, None, None]).max(axis=0).sum(axis=1)
        return rows[np.argsort(bending)][int(0.97 * len(rows)) : int(0.999 * len(rows))]

    def steps(self, mesh: np.ndarray, rows: np.ndarray) -> Steps:
        """One step of the mesh for each of these trajectories, from the state it has reached at about that time."""
        index = (np.arange(len(rows)) * 0.618034 % 1 * len(mesh)).astype(int)
        when = np.abs((np.cumsum(mesh) - mesh)[:, None] - self.times).argmin(axis=1)[index]
        x, p = variables_of(take(self.rows, rows))
        x = np.vstack([self.states[rows, when].T, x[len(self.spans) :] + self.times[when]])
        return Steps(x, p, mesh[index], np.append(self.spans, [self.horizon] * self.system.uses_time)[:, None])

    @cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self.solver.program())

    def exact(self, steps: Steps, fractions: np.ndarray) -> np.ndarray:
        """The solver's states within sampled steps, as (state, fraction, sample)."""
        n, count, t = len(self.spans), len(self.system.parameters), fractions[:, None] * steps.h
        x, p = steps.x.T, steps.p.T
        states = self._kernel(x0=x[:, :n], theta=p[:, :count], t=t[..., None], u=p[:, count:], start=x[:, n:])["x"]
        return np.concatenate([np.moveaxis(states, 2, 0), steps.x[n:, None] + t])
