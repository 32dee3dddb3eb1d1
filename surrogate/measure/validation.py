"""Measures a scheme against the solver, on trajectories that had no part in training."""

from typing import Any

import numpy as np

from ..learned.report import WORST_MULTIPLE, Report
from ..learned.scheme import Scheme
from ..learned.stepping import Stepper
from ..model.domain import Domain
from ..model.schedule import Schedule
from ..model.scope import CLOCK
from ..native.kernel import Kernel, Listing
from ..solver.solver import Solver
from ..symbolic.graph import Function
from .accuracy import quantile, statistics, trajectory_errors
from .diagnosis import explain_failure
from .sampling import Rows, as_call, draw, join, styles, take, variables_of
from .worst_case import Peaks, climb

# Trajectories that the solver cannot follow are left out up to this share, well within the promise.
_MAX_LOST = 0.002
# For each style of drawing, the points from whose worst the search for the worst case starts.
_EXTREMES = 500
# Below this many steps, optimising a kernel takes longer than running it on a few thousand trajectories.
_QUICK_STEPS = 24
# If rounding moves no error by this share of tol, float32 has its worst case where float64 has, and needs no search.
_NOTICEABLE = 0.2


def solve(solver: Solver, domain: Domain, rows: Rows, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states, and which trajectories reach the horizon. Raises unless nearly all do."""
    states = solver.compile()(t=times, **as_call(rows))
    whole = np.isfinite(states).all(axis=(1, 2))
    if (~whole).sum() > max(1, _MAX_LOST * len(whole)):
        raise explain_failure(solver, domain, rows, states)
    return states, whole


def kernel_of(stepper: Stepper, dtype: type = np.float64, kept: bool = False) -> Kernel:
    """For rising times. The cache is of use only for a stepper that is `kept` beyond the search."""
    quick = stepper.mesh.most_steps < _QUICK_STEPS
    key = f"{np.dtype(dtype)} {stepper.content}" if kept else None
    return Kernel.cached(key, lambda: Listing.of(stepper.resumable_program, dtype, quick=quick))


def errors_where_defined(states: np.ndarray, exact: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """0 where the equations have no solution to compare with, as at a corner where a population is 0/0."""
    return np.where(np.isfinite(exact).all(axis=(1, 2)), trajectory_errors(states, exact, spans), 0)


class Validation:
    """`suspects` are points that were hard for other schemes. `peaks` holds the worst that `report` found."""

    def __init__(
        self,
        solver: Solver,
        domain: Domain,
        times: np.ndarray,
        count: int,
        rng: np.random.Generator,
        suspects: Rows | None = None,
    ) -> None:
        self.solver, self.domain, self.times, self._rng = solver, domain, times, rng
        self._solve = solver.compile()
        rows = draw(domain, count, rng)
        exact, whole = solve(solver, domain, rows, times)
        self.rows, self.exact = take(rows, whole), exact[whole]
        extremes = [draw(domain, _EXTREMES, rng, style) for style in styles(domain) if style != "uniform"]
        self._extremes = join(extremes + ([suspects] if suspects else []))
        self.peaks: Peaks

    def _kernel(self, scheme: Scheme, dtype: type = np.float64) -> Kernel:
        return kernel_of(Stepper(self.solver.system, scheme, self.domain.ranges["t"]["t"][1]), dtype, kept=True)

    def states(self, scheme: Scheme) -> np.ndarray:
        return self._kernel(scheme).at_times(self.times, **self.rows)["x"]

    def report(self, scheme: Scheme, spans: np.ndarray, tol: float | None, seed: int) -> Report:
        double, single = self._kernel(scheme), self._kernel(scheme, np.float32)
        measured: dict[str, Any] = statistics(double.at_times(self.times, **self.rows)["x"], self.exact, spans)
        bare = trajectory_errors(self.states(scheme.without_network()), self.exact, spans)
        # The fresh trajectories come first, then the extremes, and then the peaks.
        fresh, rows = slice(len(self.exact)), join([self.rows, self._extremes])
        exact = np.concatenate([self.exact, self._solve(t=self.times, **as_call(self._extremes))])
        errors = self._errors(double, rows, spans, exact)
        self.peaks = self._climb(double, Peaks(rows, errors), spans)
        rows, errors = join([rows, self.peaks.rows]), np.append(errors, self.peaks.errors)
        exact = np.concatenate([exact, self._solve(t=self.times, **as_call(self.peaks.rows))])
        in_float32, rounded = self._errors(single, rows, spans, exact), self._errors(double, rows, spans, exact, True)
        worst_float32 = in_float32.max()
        if tol and np.abs(in_float32 - errors).max() > _NOTICEABLE * tol:
            worst_float32 = self._climb(single, Peaks(rows, in_float32), spans).errors.max()
        return Report(
            **measured | {"worst": errors.max()},
            tol=tol,
            without_network=quantile(bare),
            float32=quantile(in_float32[fresh]),
            worst_float32=worst_float32,
            rounding=max(quantile(rounded[fresh]), rounded.max() / WORST_MULTIPLE),
            spans=tuple(spans),
            trajectories=len(self.exact),
            seed=seed,
        )

    def _climb(self, kernel: Kernel, known: Peaks, spans: np.ndarray) -> Peaks:
        return climb(lambda rows: self._errors(kernel, rows, spans), self.domain, known, self._rng, enough=1.0)

    def _errors(
        self, kernel: Kernel, rows: Rows, spans: np.ndarray, exact: np.ndarray | None = None, rounded: bool = False
    ) -> np.ndarray:
        """With `rounded`, the arguments and the results pass through float32."""
        exact = self._solve(t=self.times, **as_call(rows)) if exact is None else exact
        stored = np.dtype(np.float32) if rounded else kernel.dtype
        with np.errstate(over="ignore"):
            given = {group: values.astype(stored) for group, values in rows.items()}
            states = kernel.at_times(self.times.astype(stored), **given)["x"].astype(stored, copy=False)
        if self.solver.system.events:
            states = np.where(self._at_events(rows, stored)[..., None], exact, states)
        return errors_where_defined(states, exact, spans)

    def _at_events(self, rows: Rows, dtype: np.dtype) -> np.ndarray:
        """The times that rounding may put on either side of an event, as `(trajectory, time)`.

        A clock so large that this covers a noticeable part of the horizon gets no such excuse.
        """
        system, (_, p) = self.solver.system, variables_of(rows)
        clock = rows["start"] + self.times
        doubt = np.minimum(32 * np.finfo(dtype).eps * (np.abs(clock) + self.times), 1e-4 * self.times[-1])
        upcoming = Function([CLOCK, *system.p], [Schedule.of(system).next_time(CLOCK)])
        near = upcoming.on_arrays([clock - doubt], p[:, :, None])[0] < clock + doubt
        # The first time is 0. Doubt there is doubt whether the call fires the event at all.
        return np.asarray(near | (near[:, :1] & (rows["start"] != system.t0)))
