"""The cost of a flow map: the surrogate beside other libraries, set to be just as accurate, on one core.

    mild       end points and gradients on the nine systems
    stiff      end points on two stiff systems
    sizes      batches of 1 to a million; end points, trajectories and Jacobians; when training has paid
    curves     draws error against cost, as flow-cost.png

flow_rivals.py has the strongest rivals, which are fixed steps in native code.
Needs casadi, diffrax and heyoka: pip install ".[benchmarks]"
"""

import functools
import os

import common

common.pin_to_one_core()
common.use_empty_cache()
# A step that diffrax will reject anyway must not stop the run.
os.environ["EQX_ON_ERROR"] = "nan"

import flow_methods as methods
import numpy as np
from common import geometric_mean, show, show_targets
from flow_systems import NINE
from flow_trials import ROWS, Case

from tmpinn.cli.output import panels, save_picture

STIFF = ("enzyme", "stiff_oscillator")
OURS = [methods.NativeSurrogate, methods.JaxSurrogate]
OWN_KERNELS = [methods.NativeRK4, methods.NativeSolver]
case = functools.cache(Case)


def everyone(subject):
    special = methods.NativeRosenbrock if subject.stiff else methods.Heyoka
    return [*OURS, *OWN_KERNELS, methods.JaxRK4, methods.Diffrax, special, methods.Cvodes]


def compare(subject, kinds, job="end", count=ROWS):
    """Nanoseconds a trajectory by name, timed in turns. None for a method that is never as accurate."""
    ours, trials = subject.method(methods.NativeSurrogate), {}
    for method in map(subject.method, kinds):
        setting = subject.matched(method, ours, "path" if job == "path" else "end") if method.settings[0] else None
        if setting or not method.settings[0]:
            trials[method.name] = subject.trial(method, setting, job, count)
    for _ in range(3):
        for trial in trials.values():
            trial.measure(0.04)
    return {name: trials[name].ns if name in trials else None for name in (subject.method(k).name for k in kinds)}


def show_times(title, columns):
    names = dict.fromkeys(name for times in columns.values() for name in times)
    show(title, ["Method", *columns], [[name, *(times.get(name) for times in columns.values())] for name in names])


def ratios(columns, peer, ours="Surrogate, native"):
    return [times[peer] / times[ours] for times in columns.values()]


def mild():
    kinds = [*OURS, *OWN_KERNELS, methods.JaxRK4, methods.Diffrax, methods.Heyoka]
    ends = {name: compare(case(name), kinds) for name in NINE}
    show_times("End points, ns a trajectory", ends)
    slopes = {n: compare(case(n), [methods.JaxSurrogate, methods.JaxRK4, methods.Diffrax], "gradient") for n in NINE}
    show_times("Gradients in theta, ns a trajectory", slopes)
    single = {name: compare(case(name), [methods.NativeSurrogate, methods.Cvodes], count=1) for name in NINE}
    show_times("One call on one trajectory, ns", single)
    show_targets([
        ["diffrax / JAX, end points", geometric_mean(ratios(ends, "diffrax Tsit5", "Surrogate, JAX")), 10],
        ["diffrax / JAX, gradients", geometric_mean(ratios(slopes, "diffrax Tsit5", "Surrogate, JAX")), 10],
        ["RK4 in JAX / native", geometric_mean(ratios(ends, "RK4, JAX")), 2],
        ["RK4 in JAX / native, least", min(ratios(ends, "RK4, JAX")), 1],
        ["heyoka / native", geometric_mean(ratios(ends, "heyoka")), 20],
        ["diffrax / native", geometric_mean(ratios(ends, "diffrax Tsit5")), 50],
        ["CVODES / native, one call, least", min(ratios(single, "CVODES")), 10],
    ])  # fmt: skip


def stiff():
    kinds = [*OURS, *OWN_KERNELS, methods.NativeRosenbrock, methods.JaxRK4, methods.Diffrax]
    ends = {name: compare(case(name), kinds) for name in STIFF}
    show_times("Stiff end points, ns a trajectory", ends)
    show_targets([
        ["RK4 in JAX / native, least", min(ratios(ends, "RK4, JAX")), 10],
        ["Kvaerno5 / native, least", min(ratios(ends, "diffrax Kvaerno5")), 100],
    ])  # fmt: skip


def sizes():
    for subject in map(case, ("pendulum", "enzyme")):
        kinds = everyone(subject)
        columns = {f"{count:,} ends": compare(subject, kinds, count=count) for count in (1, 64, ROWS, 1_000_000)}
        columns |= {f"{ROWS:,} {job}s": compare(subject, kinds, job) for job in ("path", "jacobian")}
        usual = columns[f"{ROWS:,} ends"]
        saved = {name: ns - usual["Surrogate, native"] for name, ns in list(usual.items())[len(OURS) :] if ns}
        repaid = {name: subject.training_seconds * 1e9 / ns for name, ns in saved.items() if ns > 0}
        columns["Ends to repay training"] = dict.fromkeys(saved, "never") | {n: f"{c:.0e}" for n, c in repaid.items()}
        show_times(f"{subject.system.name}, ns a trajectory", columns)


def curves():
    subjects = [case(name) for name in ("duffing", "pendulum", "seir", "enzyme")]
    figure, axes = panels(len(subjects), f"Error against cost: {ROWS:,} end points, one core", 2, automatic=True)
    lines = {}
    for axis, subject in zip(axes, subjects, strict=True):
        for colour, method in enumerate(map(subject.method, everyone(subject))):
            trials = subject.spread(method)
            for trial in trials:
                trial.measure(0.05)
            points = np.reshape([(trial.ns, trial.error) for trial in trials if 0 < trial.error < 0.1], (-1, 2))
            marker = "o" if type(method) in OURS else "."
            style = "--" if "Kvaerno" in method.name or "Rosenbrock" in method.name else "-"
            (lines[method.name],) = axis.loglog(*points.T, marker + style, color=f"C{colour}")
        axis.set(title=subject.system.name, xlabel="ns a trajectory", ylabel="error of 99%")
        for side in axis.xaxis, axis.yaxis:
            side.set_major_formatter("{x:.0e}")
    figure.set_size_inches(10, 8)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4)
    save_picture(figure, "flow-cost.png", as_json=False)


if __name__ == "__main__":
    for part in common.chosen_parts({f.__name__: f for f in (mild, stiff, sizes, curves)}, __doc__):
        part()
