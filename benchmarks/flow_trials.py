"""A system with its test trajectories, on which methods are set to an accuracy and then timed."""

import bisect
import functools
import time
from dataclasses import dataclass

import numpy as np
from common import seconds
from flow_methods import ROWS, NativeSurrogate, times_of
from flow_systems import load

from tmpinn.surrogate import Solver, train
from tmpinn.surrogate.measure.accuracy import quantile, trajectory_errors
from tmpinn.surrogate.measure.sampling import draw
from tmpinn.surrogate.solver.stiffness import is_stiff


@dataclass
class Trial:
    """One method at one setting, ready to be timed. `ns` is for each trajectory."""

    name: str
    setting: object
    error: float
    rows: int
    calls: list
    ns: float | None = None

    def measure(self, budget):
        """Keeps the best time so far."""
        ns = min(seconds(call, budget) for call in self.calls) / self.rows * 1e9
        self.ns = min(ns, self.ns or ns)


class Case:
    def __init__(self, model):
        self.system = system = load(model)
        if system.inputs or system.uses_time or not system.parameters:
            raise SystemExit(f"{model}: the peers here take parameters, and neither inputs nor t.")
        self.stiff = is_stiff(system)
        began = time.perf_counter()
        self.phi = train(system, 1e-3 if self.stiff else 1e-4, progress=False)
        self.training_seconds = time.perf_counter() - began
        self.method = functools.cache(lambda kind, phi=self.phi: kind(phi, self.stiff))
        self.rows, self.exact, self.matched = map(functools.cache, (self._rows, self._exact, self._matched))

    def _rows(self, count):
        """Fewer rows are the first of the standard ones."""
        if count < ROWS:
            return tuple(array[:count] for array in self.rows(ROWS))
        rows = draw(self.phi.domain, count, np.random.default_rng(2024))
        return rows["x0"].astype(np.float32), rows["theta"].astype(np.float32)

    def _exact(self, job):
        x0, theta = self.rows(ROWS)
        return Solver(self.system, rtol=1e-10).compile()(x0.astype(float), theta, times_of(self.system, job))

    def error(self, method, setting, job, count):
        """What 99% of the trajectories stay within, as for `tol`. Derivatives go by their end points."""
        job, count = "path" if job == "path" else "end", min(count, ROWS)
        states = method.states(method.prepare(setting, job, *self.rows(count))())
        shape = (count, -1, len(self.system.states))
        exact = self.exact(job)[:count]
        return quantile(trajectory_errors(states.reshape(shape), exact.reshape(shape), self.phi.report.spans))

    def _matched(self, method, target, job):
        """The loosest setting that is as accurate as the target on the same rows, or None."""
        count = min(method.most_rows, ROWS)
        allowed = self.error(target, None, job, count)
        meets = functools.cache(lambda i: self.error(method, method.settings[i], job, count) <= allowed)
        # From the loose end in strides, since the tightest settings drown in float32 rounding.
        stride = max(1, len(method.settings) // 10)
        for high in range(0, len(method.settings), stride):
            if meets(high):
                return method.settings[bisect.bisect_left(range(high), True, max(0, high - stride), key=meets)]
        return None

    def spread(self, method):
        """Trials at a few settings around the matched one; for a surrogate, at a few values of tol."""
        if not method.settings[0]:
            flows = [train(self.system, factor * self.phi.report.tol, progress=False) for factor in (30, 5, 1, 0.2)]
            return [self.trial(type(method)(phi, self.stiff), None, "end") for phi in flows]
        matched = self.matched(method, self.method(NativeSurrogate), "end")
        middle, count = method.settings.index(matched or method.settings[-1]), len(method.settings)
        places = {min(max(middle + shift * max(1, count // 14), 0), count - 1) for shift in range(-2, 2)}
        return [self.trial(method, method.settings[place], "end") for place in sorted(places)]

    def trial(self, method, setting, job, count=ROWS):
        error = self.error(method, setting, job, method.most_rows)
        rows = self.rows(min(count, method.most_rows))
        calls = [method.prepare(setting, job, *rows, **variant) for variant in method.variants]
        for call in calls:
            call()
        return Trial(method.name, setting, error, len(rows[0]), calls)
