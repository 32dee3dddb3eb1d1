"""Discovery beside PySINDy: for how many systems each finds exactly the right terms.

Each system has two runs of 150 rows, and both sides get the polynomials up to degree 3. PySINDy counts as right if any
of its settings is, so it has the advantage of knowing the answer. tmpinn has no setting.
"""

import sys
import warnings

from common import SHARED, chosen_parts, pin_to_one_core, show, show_targets, timed

pin_to_one_core()

import numpy as np
import pysindy
from discovery_systems import CLASSIC, UNSEEN, monomials, simulate
from pysindy.optimizers import STLSQ

from tmpinn.control import discover

NOISE_LEVELS = (0.01, 0.05, 0.15, 0.3)
# Rows in the window of Savitzky and Golay's filter, and the half-width of a test function as a share of the run.
WINDOWS, WIDTHS = (5, 11, 21), (1 / 40, 1 / 20, 1 / 10)
THRESHOLDS, RIDGES = np.geomspace(0.005, 3, 24), (0.05, 1e-6)


def regressions(runs, t):
    """PySINDy's features and targets, by smoothed differences and in weak form."""
    polynomials = pysindy.PolynomialLibrary(3).fit(runs[0])
    for window in WINDOWS:
        method = pysindy.SmoothedFiniteDifference(smoother_kws={"window_length": window})
        slopes, smoothed = zip(*((method(x, t), method.smoothed_x_) for x in runs), strict=True)
        yield "differences", polynomials.transform(np.vstack(smoothed)), np.vstack(slopes)
    for width in WIDTHS:
        # It places its test functions by NumPy's global generator.
        np.random.seed(0)
        weak = pysindy.WeakPDELibrary(pysindy.PolynomialLibrary(3), spatiotemporal_grid=t, K=150, H_xt=width * t[-1])
        arrays = [pysindy.AxesArray(x, {"ax_time": 0, "ax_coord": 1}) for x in runs]
        features = np.vstack([np.asarray(part) for part in weak.fit(arrays).transform(arrays)])
        yield "weak", features, np.vstack([np.asarray(weak.convert_u_dot_integral(x)) for x in arrays])


def any_threshold_finds(wanted, features, targets, ridge):
    """From the highest threshold down, until the model has twice as many terms as it should."""
    for threshold in THRESHOLDS[::-1]:
        kept = STLSQ(threshold, alpha=ridge, unbias=False).fit(features, targets).coef_ != 0
        if (kept == wanted).all() or kept.sum() > 2 * wanted.sum():
            return (kept == wanted).all()
    return False


def methods_that_find(truth, data):
    runs = [run.iloc[:, 2:].to_numpy() for _, run in data.groupby("run")]
    powers = [tuple(row) for row in pysindy.PolynomialLibrary(3).fit(runs[0]).powers_]
    wanted, found = np.array([[power in terms for power in powers] for terms in truth]), set()
    with warnings.catch_warnings(action="ignore"):
        for method, features, targets in regressions(runs, data.t.unique()):
            for ridge in RIDGES:
                if method not in found and any_threshold_finds(wanted, np.asarray(features), targets, ridge):
                    found.add(method)
    return found


def compare(title, systems):
    rows, misses = [], []
    for seed, noise in enumerate(NOISE_LEVELS):
        ours, theirs, silent = 0, [], 0
        for name, case in systems.items():
            data, truth = simulate(*case, noise, seed + 1), monomials(case[0])
            result = discover(data, group="run", progress=False)
            right = monomials(result.equations) == truth
            ours, silent = ours + right, silent + (result.decided and not right)
            theirs.append(methods_that_find(truth, data))
            print(f"{name} at {noise:.0%}: {right}, and PySINDy {sorted(theirs[-1])}", file=sys.stderr)
            if not right:
                misses.append([name, f"{noise:.0%}", "decided" if result.decided else "undecided", bool(theirs[-1])])
        counts = [sum(method in found for found in theirs) for method in ("differences", "weak")]
        rows.append([f"{noise:.0%}", ours, silent, *counts, sum(map(bool, theirs))])
    header = ["Noise", "tmpinn", "wrong, yet decided", "PySINDy, differences", "weak form", "either"]
    show(f"{title}: right terms, of {len(systems)}", header, rows)
    show(
        "What tmpinn missed", ["System", "Noise", "Verdict", "PySINDy finds it"], [[*m[:3], str(m[3])] for m in misses]
    )
    missed = [sum(len(systems) - row[i] for row in rows) for i in (1, -1)]
    show_targets([["PySINDy's misses over ours", missed[1] / max(missed[0], 1), 2]])


def classic():
    compare("Systems on which discovery was developed", CLASSIC)


def unseen():
    compare("Systems that were kept aside", UNSEEN)


def draws():
    """How much the count at 15% depends on the draw of the noise, and the longest time."""
    rows = []
    for title, systems in ("Used in development", CLASSIC), ("Kept aside", UNSEEN):
        counts, longest = [], 0
        for seed in range(100, 105):
            runs = [
                timed(discover, simulate(*case, 0.15, seed), group="run", progress=False) for case in systems.values()
            ]
            truths = [monomials(case[0]) for case in systems.values()]
            counts.append(sum(monomials(run[0].equations) == truth for run, truth in zip(runs, truths, strict=True)))
            longest = max(longest, *(spent for _, spent in runs))
        rows.append([title, ", ".join(map(str, counts)), longest])
    show("Five more draws at 15%", ["Systems", "Right, of 12", "Longest, s"], rows)


def seconds():
    """At 15% noise. The first system of each size also compiles, unless the cache has its kernel."""
    rows = [
        [name, timed(discover, simulate(*case, 0.15, 3), group="run", progress=False)[1]]
        for name, case in (CLASSIC | UNSEEN).items()
    ]
    show("Time", ["System", "Seconds"], rows)
    show_targets([["20 s over the longest", 20 / max(spent for _, spent in rows), 1]])


def lynx_and_hare():
    result = discover(SHARED / "data" / "lynx_hare.csv", progress=False)
    print(*(f"{state}' = {formula}" for state, formula in result.equations.items()), *result.notes, sep="\n")
    rows = [[str(other.adds), str(other.drops), other.gap] for other in result.runners_up]
    show("Runners-up", ["Adds", "Drops", "Gap"], rows)


if __name__ == "__main__":
    for part in chosen_parts(
        {part.__name__: part for part in (classic, unseen, draws, seconds, lynx_and_hare)}, __doc__
    ):
        part()
