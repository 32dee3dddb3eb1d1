"""The time of a fit, and how often it reaches the optimum, on one core.

    single    one global fit of the lynx and hare counts, beside 64 starts of each peer
    cohort    400 noisy copies of them in one call, beside one start of the strongest peers for each copy
    surrogate 10,000 copies on the solver and on a surrogate, training included
    growth    time against rows and against groups
    hard      30 synthetic fits that are hard in different ways, with three seeds each

The counts are read from ../shared/data. Needs the peers: pip install ".[benchmarks]"
"""

import tracemalloc
from unittest import mock

import common

common.pin_to_one_core()
common.use_empty_cache()

import jax
import numpy as np
import pandas as pd
from common import SHARED, seconds, show, show_targets, timed
from fit_cases import CASES
from fit_peers import HIGH, LOW, PEERS

from tmpinn.control import fit
from tmpinn.control.fitting import surrogate_domain
from tmpinn.surrogate import Solver, System

jax.config.update("jax_enable_x64", True)
STARTS, COPIES = 64, 400
# The peers do plain least squares. By default tmpinn also tests the residuals, and may fit again with other weights.
PLAIN = "tmpinn, classical=True"
WAYS = {PLAIN: {"classical": True}, "tmpinn": {}}
# The fastest peer, and the one that most often finds the optimum.
STRONGEST = "JAX RK4 + Levenberg-Marquardt", "CasADi multiple shooting"


def lynx_hare():
    return System.load(SHARED / "data" / "lynx_hare.toml"), pd.read_csv(SHARED / "data" / "lynx_hare.csv")


def starts(count):
    return LOW * (HIGH / LOW) ** np.random.default_rng(0).uniform(0.01, 0.99, (count, len(LOW)))


def later(call):
    once = timed(call)[1]
    return once if once > 0.5 else min(once, seconds(call, 0.5))


def race(calls):
    """For each call: the seconds of its first run and of a later one, and the sums of squares that it reached."""
    firsts = {name: timed(call) for name, call in calls.items()}
    return {name: (first, later(calls[name]), costs) for name, (costs, first) in firsts.items()}


def show_race(title, results, best):
    rows = [
        [name, first, again, f"{np.sum(np.abs(costs / best - 1) < 1e-3)} of {len(costs)}"]
        for name, (first, again, costs) in results.items()
    ]
    show(title, ["Method", "First call, s", "Later calls, s", "Within 0.1% of the optimum"], rows)


def single():
    system, data = lynx_hare()
    counts = np.tile(data[["hare", "lynx"]].to_numpy(), (STARTS, 1, 1))
    calls = {name: lambda way=way: fit(system, data, progress=False, **way).sse for name, way in WAYS.items()}
    results = race(calls | {name: lambda peer=peer: peer(starts(STARTS), counts) for name, peer in PEERS.items()})
    for name, way in WAYS.items():
        seeds = [fit(system, data, seed=seed, progress=False, **way).sse for seed in range(STARTS)]
        results[name] = *results[name][:2], np.array(seeds)
    show_race(
        "One global fit; tmpinn's count is over seeds, and a peer's over starts", results, results[PLAIN][2].min()
    )
    fastest = min(results[name][1] for name in PEERS)
    show_targets([[f"Fastest peer / {name}", fastest / results[name][1], 3] for name in WAYS])


def copies(count, years=None):
    """The fitted curve with 15% log-normal noise."""
    system, data = lynx_hare()
    values = list(fit(system, data, classical=True, progress=False).estimates.values())
    times = np.linspace(0, len(data) - 1, years or len(data))
    curve = Solver(system).compile()(values[4:], values[:4], times)
    counts = curve * np.exp(np.random.default_rng(0).normal(0, 0.15, (count, *curve.shape)))
    columns = {"copy": np.arange(count).repeat(len(times)), "t": np.tile(system.t0 + times, count)}
    return system, counts, pd.DataFrame(columns | {"hare": counts[..., 0].ravel(), "lynx": counts[..., 1].ravel()})


def cohort():
    system, counts, table = copies(COPIES)

    def ours(way):
        return np.array(
            [group.sse for group in fit(system, table, group="copy", progress=False, **way).groups.values()]
        )

    calls = {name: lambda way=way: ours(way) for name, way in WAYS.items()}
    results = race(calls | {name: lambda name=name: PEERS[name](starts(COPIES), counts) for name in STRONGEST})
    show_race(f"{COPIES} noisy copies", results, results[PLAIN][2])
    best = results[PLAIN][2]
    beaten = np.any([results[name][2] < best * (1 - 1e-3) for name in STRONGEST], axis=0).sum()
    print(f"Copies on which any peer found a better optimum: {beaten}\n")
    show_targets([[f"CasADi / {name}", results["CasADi multiple shooting"][1] / results[name][1], 20] for name in WAYS])


def surrogate():
    """Each way runs in a cache that holds only the solver's kernels."""
    system, _, table = copies(10_000)
    fit(system, table[:2100], group="copy", classical=True, progress=False)
    options = {"group": "copy", "classical": True, "progress": False}
    runs = {
        "solver=True": timed(fit, system, table, solver=True, **options),
        "default": timed(fit, system, table, **options),
    }
    with mock.patch.object(surrogate_domain, "_TRAINING_WORK", 0):
        runs["made to train"] = timed(fit, system, table, **options)
        runs["trained already"] = timed(fit, system, table, **options)
    rows = [[name, result.search["flow"], took, f"{result.sse:.7g}"] for name, (result, took) in runs.items()]
    show("10,000 noisy copies", ["Way", "Searched on", "Seconds", "SSE"], rows)
    took = {name: run[1] for name, run in runs.items()}
    better = min(took["solver=True"], took["made to train"])
    show_targets(
        [
            ["Better choice / default", better / took["default"], 0.9],
            ["Solver / surrogate with its training", took["solver=True"] / took["made to train"], 2],
        ]
    )


def growth():
    rows = []
    for groups, length in (1, 1_000), (1, 10_000), (1, 30_000), (100, 21), (1_000, 21):
        system, _, table = copies(groups, length)
        tracemalloc.start()
        fit(system, table, group="copy", classical=True, progress=False)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        took = timed(fit, system, table, group="copy", classical=True, progress=False)[1]
        rows.append([groups, groups * length, took, peak])
    show("Growth, once compiled", ["Groups", "Rows", "Seconds", "Peak MB allocated"], rows)


def hard():
    rows = []
    for name, case in CASES.items():
        system, data = case.system, case.data()
        runs = [
            timed(fit, system, data, seed=seed, classical=True, progress=False, **case.options) for seed in range(3)
        ]
        costs = np.array([result.sse for result, _ in runs])
        agreeing = f"{np.sum(costs <= costs.min() * 1.0001)} of {len(costs)}"
        rows.append([name, runs[0][0].search["flow"], runs[0][1], runs[1][1], agreeing])
    show("Hard fits", ["Case", "Searched on", "First call, s", "Second call, s", "Seeds at the best"], rows)


if __name__ == "__main__":
    for part in common.chosen_parts({f.__name__: f for f in (single, cohort, surrogate, growth, hard)}, __doc__):
        part()
