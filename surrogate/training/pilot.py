"""Trajectories of the solver: they tell which states are reached, and judge each candidate."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..learned.dynamics import Dynamics
from ..learned.scheme import MAX_STEPS
from ..measure.accuracy import SPAN_TRAJECTORIES, check_times, peak_deviations, quantile, spans_of
from ..measure.diagnosis import require_predictable, require_regular_paths, require_regular_ranges
from ..measure.jumps import require_no_state_events, require_no_state_jumps
from ..measure.sampling import Rows, as_call, draw, join, points_along, styles, take, variables_of
from ..measure.validation import errors_where_defined, solve
from ..measure.worst_case import Peaks, climb
from ..model.domain import Domain
from ..model.ranges import spectral_radius
from ..model.schedule import Schedule
from ..model.scope import CLOCK
from ..model.system import System
from ..solver.solver import Solver
from ..support.errors import TrainingError
from ..symbolic.graph import Function
from .settings import SETTINGS

# A first few trajectories, which show cheaply whether a surrogate can exist.
_SCOUTS = 256
# Of each style. The quantiles are decided by the uniform ones, and by only a dozen of those.
_COUNTS = {"uniform": 4_000, "origin": 1_500, "scales": 1_500, "traces": 600, "corners": 600}
# Bound the memory of the stored states, and of a candidate's.
_MAX_VALUES, _VALUES_AT_ONCE = 1e7, 200_000
# The states of a candidate for these rows, as (trajectory, time, state).
Predict = Callable[[Rows], np.ndarray]


class Pilot:
    """`rows` and their `states` at `times` grow by the hard points that `judge` finds, whose style is "found"."""

    def __init__(self, system: System, domain: Domain, tol: float, rng: np.random.Generator) -> None:
        self.system, self.domain, self.tol, self.rng = system, domain, tol, rng
        self.horizon = domain.ranges["t"]["t"][1]
        schedule = Schedule.of(system)
        self.schedule = None if schedule.is_empty else schedule
        self.dynamics = Dynamics.of(system, self.schedule)
        self.is_smooth = self.dynamics.is_smooth
        require_no_state_events(system)
        self._scout()
        # A root or a kink at 0 makes the relative accuracy of tiny states far harder than anything that was declared.
        kinds = [style for style in styles(domain) if style != "corners" and (self.is_smooth or style != "traces")]
        counts = [_COUNTS[style] for style in kinds]
        rows = join([draw(domain, count, rng, style) for style, count in zip(kinds, counts, strict=True)])
        states, whole = solve(self.solver, domain, rows, self.times)
        self.rows, self.states, self.styles = take(rows, whole), states[whole], np.repeat(kinds, counts)[whole]
        self.spans = self._spans()
        self.add(draw(domain, _COUNTS["corners"], rng, "corners"), "corners")
        require_no_state_jumps(system, self.schedule, domain, self.rows, self.times, self.states)
        # For each row, its error over what is allowed in the latest trial.
        self.hardness = np.zeros(0)

    def _scout(self) -> None:
        """Sets the solver, the fastest rates and the times."""
        system, domain = self.system, self.domain
        scouts, times = draw(domain, _SCOUTS, self.rng), np.linspace(0, self.horizon, 17)
        require_regular_ranges(system, domain, scouts)
        rtol = min(1e-3 * self.tol, 1e-6)
        self.solver = Solver(system, rtol=rtol)
        states, whole = solve(self.solver, domain, scouts, times)
        scouts, states = take(scouts, whole), states[whole]
        require_regular_paths(system, domain, scouts, times, states)
        spans = spans_of(states)
        # The solver's tolerance is relative to a state's size, and ours to its span.
        if (offset := (np.abs(states).max(axis=(0, 1)) / spans).max()) > 10:
            self.solver = Solver(system, rtol=max(rtol / offset, 1e-13))
        self._solve = self.solver.compile()
        few = max(4, 1_000 // len(system.x) ** 2)
        rates = self._rates(join([take(scouts, slice(few)), draw(domain, few, self.rng, "corners")]), times)
        self.peak_rate, self.mean_rate = quantile(rates.max(axis=1)), quantile(np.median(rates, axis=1), 0.97)
        self.times = self.check_times(max(min(4 * self.mean_rate * self.horizon, 160), 3 * self._sharpness(scouts)))
        require_predictable(self.solver, domain, scouts, self.times, spans, self.tol)

    def _rates(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """The spectral radius of df/dx, as (trajectory, time)."""
        system, states = self.system, self._solve(t=times, **as_call(rows))
        slopes = system.field_jacobian.on_arrays(points_along(rows, times, states))
        return spectral_radius(np.moveaxis(slopes, 0, 2).reshape(*states.shape[:2], len(system.x), len(system.x)))

    def _sharpness(self, rows: Rows) -> float:
        """The horizon over the time in which a state can cross its span, once the first transient is over."""
        times = np.linspace(0, self.horizon, 1_000)
        states = self._solve(t=times, **as_call(take(rows, slice(64))))
        states = states[np.isfinite(states).all(axis=(1, 2))]
        return float((np.abs(np.diff(states[:, 50:], axis=1)) / spans_of(states)).max(initial=0) * len(times))

    def check_times(self, count: float, trajectories: int = _COUNTS["uniform"]) -> np.ndarray:
        """About `count` times, as far as memory allows. A short horizon, over which little happens, needs few."""
        most = min(_MAX_VALUES / trajectories / len(self.system.states), 2e6 / trajectories)
        least = np.clip(12 * self.peak_rate * self.horizon, 16, 48) if self.schedule is None else 48
        return check_times(self.horizon, 0.05 / (self.peak_rate + 1e-300), int(max(min(count, most), least)))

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
    def stretches(self) -> int:
        """The most parts into which switches in time cut a call, with some to spare for points between the rows."""
        if self.schedule is None:
            return 0
        upcoming = Function([CLOCK, *self.system.p], [self.schedule.next_time(CLOCK)]).on_arrays
        (_, p), start = variables_of(self.rows), self.rows["start"][:, 0]
        clock, count = start, 0
        while (within := clock <= start + 1.001 * self.horizon).any():
            start, p, count = start[within], p[:, within], count + 1
            (clock,) = upcoming([clock[within]], p)
            if count > MAX_STEPS // 2:
                raise TrainingError(
                    f"The equations switch more than {MAX_STEPS // 2:,} times within the horizon. "
                    "Shorten the horizon, or use Solver."
                )
        return count + 2 + count // 4

    def add(self, rows: Rows, style: str = "found") -> None:
        """Those of the rows for which the equations have a solution."""
        states = self._solve(t=self.times, **as_call(rows))
        whole = np.isfinite(states).all(axis=(1, 2))
        self.rows, self.states = join([self.rows, take(rows, whole)]), np.concatenate([self.states, states[whole]])
        self.styles = np.append(self.styles, [style] * whole.sum())

    def allowed(self) -> np.ndarray:
        """The error that each row may have in each state. A trace is judged by its own size."""
        limits = np.where(np.isin(self.styles, ("corners", "found")), SETTINGS.worst_limit, SETTINGS.share_limit)
        allowed, traces = limits[:, None] * self.spans, self.styles == "traces"
        own = np.maximum(np.abs(self.states[traces]).max(axis=1), 1e-6 * self.spans)
        allowed[traces] = np.minimum(SETTINGS.trace_limit * own, SETTINGS.worst_limit * self.spans)
        return np.asarray(allowed * self.tol)

    def judge(self, predict: Predict, margin: float, times: slice = slice(None)) -> float:
        """A candidate's score: its error at these of the `times`, as a multiple of what is allowed.

        If the rows at hand give a score within `margin`, worse ones are sought, and join them.
        """
        exact = self.states[:, times]
        size = max(_VALUES_AT_ONCE // exact[0].size, 64)
        parts = [slice(first, first + size) for first in range(0, len(exact), size)]
        misses = np.concatenate([peak_deviations(predict(take(self.rows, part)), exact[part]) for part in parts])
        self.hardness, errors = (misses / self.allowed()).max(axis=1), (misses / self.spans).max(axis=1)
        worst = SETTINGS.worst_limit * self.tol
        score = errors.max() / worst
        for style in {"uniform", "origin", "scales", "traces"}.intersection(self.styles):
            share = SETTINGS.trace_share if style == "traces" else SETTINGS.share
            score = max(score, quantile(self.hardness[self.styles == style], share))
        if score > margin:
            return float(score)

        def errors_of(rows: Rows) -> np.ndarray:
            return errors_where_defined(predict(rows), self._solve(t=self.times[times], **as_call(rows)), self.spans)

        peaks = climb(errors_of, self.domain, Peaks(self.rows, errors), self.rng, enough=30 * worst)
        self.add(peaks.rows)
        return float(max(score, peaks.errors.max() / worst))

    def hard_rows(self, count: int) -> np.ndarray:
        """The rows that did worst in the latest trial, after any that joined since."""
        hardness = np.append(self.hardness, np.full(len(self.styles) - len(self.hardness), np.inf))
        if not len(self.hardness):
            return np.flatnonzero(self.styles == "corners")[:count]
        return np.argsort(-hardness, kind="stable")[:count]

    def true_states(self, x: np.ndarray, p: np.ndarray, times: np.ndarray) -> np.ndarray:
        """From points along trajectories, with the samples last, to `(sample, time, state)`."""
        states, parameters = len(self.spans), len(self.system.parameters)
        # Such a point has been through the events at t0 already.
        start = np.where(x[states:] == self.system.t0, self.system.after_t0, x[states:])
        rows = {"x0": x[:states].T, "theta": p[:parameters].T, "u": p[parameters:].T, "start": start.T}
        return self._solve(t=times, **as_call(rows))
