"""Fits the published problems with default options, and compares with what `petab_peer.py` left in FOLDER.

    python benchmarks/petab_fit.py FOLDER gradient|search|report [--only NAME ...] [--seeds 3]

Compilation is left out on both sides, so run each part twice: the first run fills the cache.
"""

import functools
import time

from common import geometric_mean, pin_to_one_core, seconds, show, show_targets
from petab_cases import BEST, MARGIN, arguments, problem_file, recalled, remember

pin_to_one_core()

import numpy as np

from tmpinn.control import fit, load_petab
from tmpinn.control.fitting.options import FitOptions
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


def search(name, options):
    """The time is that of whole fits, with their error bars, for each that arrives."""
    petab, values, began = load_petab(problem_file(name)), [], time.process_time()
    for seed in range(options.seeds):
        values.append(-fit(petab, seed=seed, progress=False).log_likelihood)
    arrived = sum(value <= BEST[name] + MARGIN for value in values)
    return {"fits": len(values), "arrived": arrived, "seconds": time.process_time() - began, "best": min(values)}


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
            searches.append([name, f"{a['best']:.3f}", counts[0], spent[0], counts[1], spent[1], spent[1] / spent[0]])
    header = ["Problem", "Our best", "Our fits that arrive", "s each", "Its starts that arrive", "s each", "Ratio"]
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
