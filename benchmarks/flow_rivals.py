"""The surrogate beside the fastest classical steps that are as accurate, on one core.

    paper, held_out   end points, paths of 20 points and Jacobians against RK4, Dopri5 and DOP853
    tasks             end points against the same, and one period with its Jacobians against Solver
    stiff             end points against fixed RODAS4 steps and Solver

Each explicit rival is built by tmpinn's generator and by gcc, and the faster counts.
"""

import bisect
import functools
import json
import shutil

import common

common.pin_to_one_core()

import flow_classical as classical
import numpy as np
from common import geometric_mean, seconds, show, show_targets
from flow_systems import HELD_OUT, NINE, STIFF, TASKS, load

from tmpinn.surrogate import Solver, train
from tmpinn.surrogate.measure.accuracy import quantile, trajectory_errors
from tmpinn.surrogate.measure.sampling import as_call, draw, take, variables_of
from tmpinn.surrogate.support.cache import cached
from tmpinn.surrogate.symbolic.graph import Function, variable
from tmpinn.surrogate.training.designs import cost_of

ROWS, POINTS = 4_096, 20
# With more fixed steps than this, Solver is far faster on the stiff systems.
MOST_STEPS = 256
# A rival with this many times the operations of the leanest is not timed.
CONTENDING = 1.4
TOLERANCES = [10 ** (-k / 2) for k in range(2, 21)]


class Case:
    """A system, its surrogate, and the trajectories on which all methods are judged and timed."""

    def __init__(self, name, tol=1e-4):
        self.name, self.phi = name, train(load(name), tol, progress=False)
        self.system, self.dynamics = self.phi.system, self.phi.stepper.dynamics
        self.rows = draw(self.phi.domain, ROWS, np.random.default_rng(2024))
        self.single = {group: np.ascontiguousarray(values, np.float32) for group, values in self.rows.items()}
        self.times = np.linspace(0, self.system.horizon, POINTS + 1)[1:]

    def remembered(self, what, find):
        """Settings are cached, so that a second run spends its time on timing."""
        return json.loads(cached("benchmarks", f"{self.phi.key}{what}", lambda: json.dumps(find()).encode(), False))

    @functools.cached_property
    def exact(self):
        return Solver(self.system, rtol=1e-10).compile()(t=self.times, **as_call(self.rows))

    def error(self, states):
        """What 99% stay within, in float64, at the last of the times or at all."""
        states = states.reshape(ROWS, -1, self.dynamics.size)
        return quantile(trajectory_errors(states, self.exact[:, -states.shape[1] :], self.phi.report.spans))

    def error_of(self, flow, path=False):
        return self.error(flow.compile().step(t=self.times if path else self.times[-1], **as_call(self.rows)))

    def fixed_steps(self, path, methods):
        """Each contending method, with the fewest steps that are as accurate as the surrogate."""
        allowed, h, dynamics, found = self.error_of(self.phi, path), variable("@length"), self.dynamics, {}
        for name in methods:
            scheme = classical.scheme_of(name, 1)
            nodes = scheme.whole_step(dynamics, h) + (scheme.expand(dynamics, h) if path else [])
            step, cost = Function([*dynamics.field.inputs, h], nodes).on_arrays, cost_of(dynamics, nodes)
            most = int(min([MOST_STEPS, *(CONTENDING * total / cost for _, total in found.values())]))
            meets, high = functools.partial(self._meets, step, path, allowed), 1
            while not (met := meets(high)) and high < most:
                high *= 2
            if met:
                steps = bisect.bisect_left(range(high), True, min(high // 2 + 1, high), key=meets)
                found[name] = steps, steps * cost
        least = min((total for _, total in found.values()), default=0)
        return {name: steps for name, (steps, total) in found.items() if total <= CONTENDING * least}

    def _meets(self, step, path, allowed, steps):
        (x, p), count, states = variables_of(self.rows), len(self.dynamics.x), []
        places = np.arange(1, POINTS + 1) * steps / POINTS
        with np.errstate(all="ignore"):
            for i in range(steps):
                x, terms = np.split(step(x, p, [self.system.horizon / steps]), [count])
                for s in places[(i < places) & (places <= i + 1)] - i if path else ():
                    states.append(np.polynomial.polynomial.polyval(s, terms.reshape(-1, count, ROWS)))
        return self.error(np.transpose(states or [x], (2, 0, 1))[..., : self.dynamics.size]) <= allowed

    def solver(self):
        """At its loosest tolerance that is as accurate."""

        def at(rtol):
            stiff = self.phi.summary()["base"] == "rosenbrock"
            return Solver(self.system, rtol, rtol * np.array(self.phi.report.spans), stiff)

        def loosest():
            allowed = self.error_of(self.phi)
            # The error does not fall steadily with rtol, so a bisection could miss a loose one that serves.
            found = next((rtol for rtol in TOLERANCES if self.error_of(at(rtol)) <= allowed), TOLERANCES[-1])
            looser = found * 10**0.25
            return looser if self.error_of(at(looser)) <= allowed else found

        return at(self.remembered("loosest rtol", loosest))

    def call(self, flow, job, rows=None):
        fast, arguments = flow.compile(), as_call(rows or self.single)
        if job in ("ends", "paths"):
            return functools.partial(fast.step, t=self.times if job == "paths" else self.times[-1], **arguments)
        wrt = ["theta"] if job == "jacobians" else ["x0", "u"]
        return functools.partial(fast.jacobians, t=self.times[-1], wrt=wrt, checked=False, **arguments)

    def rivals(self, job, methods=classical.EXPLICIT):
        path, calls = job == "paths", {}
        for name, steps in self.remembered([path, methods], lambda: self.fixed_steps(path, methods)).items():
            flow = classical.fixed_steps(self.phi, name, steps)
            calls[f"{name} x {steps}"] = ours = self.call(flow, job)
            if name in classical.EXPLICIT and shutil.which("gcc"):
                wrt = ["theta"] * (job == "jacobians")
                loop = (classical.gcc_paths(flow, POINTS) if path else classical.gcc_ends(flow, wrt))(self.single)
                wanted = ours()["x"] if wrt else ours()
                assert quantile(np.abs((loop()[..., : wanted.shape[-1]] - wanted) / self.phi.report.spans)) < 1e-4
                calls[f"{name} x {steps}, gcc"] = loop
        return calls

    def race(self, ours, rivals, rows=ROWS):
        """Our time, the fastest rival with its time, in ns a trajectory, and the ratio. They take turns."""
        calls = {None: ours, **rivals}
        rounds = [{name: seconds(call, 0.012) / rows * 1e9 for name, call in calls.items()} for _ in range(2)]
        best = {name: min(times[name] for times in rounds) for name in calls}
        fastest = min(rivals, key=best.get)
        return [best[None], fastest, best[fastest], best[fastest] / best[None]]

    def head(self):
        summary = self.phi.summary()
        stages = summary["end_stages"] or summary["steps"] * summary.get("stages", 6)
        return [self.name, stages, f"{self.remembered('error', lambda: self.error_of(self.phi)):.1e}"]


_RACE = ["Surrogate, ns", "Fastest rival", "Its ns", "Ratio"]
_HEAD = ["System", "Stages", "Error"]


def report(title, header, rows, mean, least=None):
    show(title, header, rows)
    ratios = [row[-1] for row in rows]
    show_targets([["Geometric mean", geometric_mean(ratios), mean], *[["Least", min(ratios), least]] * bool(least)])


def explicit(names):
    cases = [Case(name) for name in names]
    rows = [[*case.head(), *case.race(case.call(case.phi, "ends"), case.rivals("ends"))] for case in cases]
    report("End points", _HEAD + _RACE, rows, 2, 1.2)
    for job in "paths", "jacobians":
        rows = [[case.name, *case.race(case.call(case.phi, job), case.rivals(job))] for case in cases]
        report(job.capitalize(), ["System", *_RACE], rows, 1.5)


def paper():
    explicit(NINE)


def held_out():
    explicit(HELD_OUT)


def tasks():
    cases = [Case(name) for name in TASKS]
    rows = [[*case.head(), *case.race(case.call(case.phi, "ends"), case.rivals("ends"))] for case in cases]
    report("End points", _HEAD + _RACE, rows, 2, 1.2)
    rows = []
    for case in cases:
        few = take(case.rows, slice(256))
        ours, theirs = (case.call(flow, "period", few) for flow in (case.phi, case.solver()))
        rows.append([case.name, *case.race(ours, {"Solver": theirs}, 256)])
    report("One period with its Jacobians in x0 and u, in float64", ["System", *_RACE], rows, 3, 1)


def stiff():
    rows = []
    for case in (Case(name, 1e-3) for name in STIFF):
        rivals = case.rivals("ends", ("RODAS4",)) | {"Solver": case.call(case.solver(), "ends")}
        rows.append([*case.head(), *case.race(case.call(case.phi, "ends"), rivals)])
    report("Stiff end points", _HEAD + _RACE, rows, 2)


if __name__ == "__main__":
    for part in common.chosen_parts({f.__name__: f for f in (paper, held_out, tasks, stiff)}, __doc__):
        part()
