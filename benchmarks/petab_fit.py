"""Fits the published problems with default options, and compares with what `petab_peer.py` left in FOLDER.

    python benchmarks/petab_fit.py FOLDER gradient|search|report [--only NAME ...] [--seeds 3]

Compilation is left out on both sides, so run each part twice: the first run fills the cache.
"""

import functools
import time
from unittest import mock

from common import geometric_mean, pin_to_one_core, seconds, show, show_targets
from petab_cases import BEST, MARGIN, arguments, problem_file, recalled, remember

pin_to_one_core()

import numpy as np

from tmpinn.control import fit, load_petab
from tmpinn.control.fitting.options import FitOptions
from tmpinn.control.fitting.search.watch import Watch
from tmpinn.control.fitting.solvers import on_solver
from tmpinn.control.fitting.study import prepare


def gradient(name, options):
    """The faster of forward sensitivities and the adjoint, on the faster method that succeeds."""
    petab = load_petab(problem_file(name))
    problem = prepare(petab, None, FitOptions()).problem.joined()
    point = np.array([[petab.nominal[unknown] for unknown in problem.unknowns.names]]), np.zeros(1, int)
    times = []
    for stiff in (False, True):
        solved = on_solver(problem, rtol=1e-8, stiff=stiff)
        if np.isfinite(solved.measure(*point).cost).all():
            times += [seconds(functools.partial(method, *point)) for method in (solved.measure, solved.gradient)]
    return {"gradient": min(times)}


class Stopped(Exception):
    """Ends a fit, with whether it has arrived."""


def search(name, options):
    """Each fit runs until its search first sees the best known value, or for as long as the budget lasts."""
    petab = load_petab(problem_file(name))

    def run(seed, budget):
        def watch(_, costs=None):
            arrived = costs is not None and (costs / 2 <= BEST[name] + MARGIN).any()
            if arrived or time.process_time() - began > budget:
                raise Stopped(arrived)

        began = time.process_time()
        try:
            with mock.patch.object(Watch, "__call__", watch):
                arrived = -fit(petab, seed=seed, progress=False).log_likelihood <= BEST[name] + MARGIN
        except Stopped as stopped:
            [arrived] = stopped.args
        return bool(arrived), time.process_time() - began

    run(0, 60)  # loads the compiled code
    runs = [run(seed, options.seconds) for seed in range(options.seeds)]
    return {"fits": len(runs), "arrived": sum(run[0] for run in runs), "seconds": sum(run[1] for run in runs)}


def report(options):
    ours, peer = recalled(options.folder / "tmpinn.json"), recalled(options.folder / "amici.json")
    both = [(name, ours[name], peer[name]) for name in BEST if name in ours and name in peer]
    gradients = [
        [name, 1e3 * a["gradient"], 1e3 * b["gradient"], b["method"], b["gradient"] / a["gradient"]]
        for name, a, b in both
        if "gradient" in a and "gradient" in b
    ]
    show("Objective with gradient", ["Problem", "tmpinn, ms", "AMICI, ms", "Its method", "Ratio"], gradients)
    searches = []
    for name, a, b in both:
        if "fits" in a and "starts" in b and (a["arrived"] or b["arrived"]):
            # A side that never arrived needs more than all the time that it had.
            spent = a["seconds"] / max(a["arrived"], 1), b["seconds"] / max(b["arrived"], 1)
            counts = f"{a['arrived']} of {a['fits']}", f"{b['arrived']} of {b['starts']}"
            searches.append([name, counts[0], spent[0], counts[1], spent[1], spent[1] / spent[0]])
    header = ["Problem", "Our fits that arrive", "s each", "Its starts that arrive", "s each", "Ratio"]
    show("Time to the best known value", header, searches)
    rows = {"Objective with gradient": gradients, "Time to the best known value": searches}
    show_targets([[title, geometric_mean(row[-1] for row in table), 5] for title, table in rows.items() if table])


if __name__ == "__main__":
    parts = {"gradient": gradient, "search": search}
    options = arguments(__doc__, [*parts, "report"])
    if options.part == "report":
        report(options)
    for name in options.only if options.part in parts else ():
        remember(options.folder / "tmpinn.json", name, parts[options.part](name, options))
