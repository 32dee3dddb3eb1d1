"""Posteriors and error bars: their speed beside CmdStan and NumPyro, and whether they can be believed.

CMDSTAN names an installation of CmdStan, and POSTERIORDB a copy of stan-dev/posteriordb. Parts skip what is absent.
"""

from common import SHARED, chosen_parts, pin_to_one_core, show, show_targets

pin_to_one_core()

import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from posterior_peers import run_numpyro, run_stan, stan_program
from scipy import signal, stats

from tmpinn import control
from tmpinn.surrogate import Solver, System

LYNX_HARE = SHARED / "data" / "lynx_hare_bayes.toml", SHARED / "data" / "lynx_hare.csv"
ROBERTSON = System(
    {"A": "k3*B*C - k1*A", "B": "k1*A - k2*B^2 - k3*B*C", "C": "k2*B^2"},
    parameters={"k1": (1e-4, 10), "k2": (1e4, 1e10), "k3": (10, 1e7), "s": (0.005, 3)},
    initial={"A": 1, "B": 0, "C": 0},
    noise=dict.fromkeys("ABC", "lognormal(s)"),
    priors={
        "k1": "lognormal(log(0.1), 2)",
        "k2": "lognormal(log(1e7), 2)",
        "k3": "lognormal(log(1e4), 2)",
        "s": "lognormal(-2, 1)",
    },
    t0=0,
)
fit, sample = (functools.partial(call, progress=False) for call in (control.fit, control.sample))
HEADER = ["Method", "Effective draws", "CPU s", "Effective draws / s", "tmpinn is faster by"]


def cpu_seconds(call, repeats=3):
    """The last result and the least time, after a first call that may compile."""
    call()
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = call()
        times.append(time.process_time() - began)
    return result, min(times)


def compare(title, runs):
    """Each run is its chains and its seconds; the first is ours. Gives the ratio to each of the others."""
    rates = {}
    for name, (chains, seconds) in runs.items():
        effective = min(array_stats.ess(column) for column in np.moveaxis(chains, 2, 0))
        rates[name] = effective, seconds, effective / seconds
    ours = rates["tmpinn"][2]
    show(title, HEADER, [[name, *row, ours / row[2]] for name, row in rates.items()])
    return {name: ours / rate for name, (_, _, rate) in rates.items() if name != "tmpinn"}


def lynx_hare_runs():
    system, table = System.load(LYNX_HARE[0]), pd.read_csv(LYNX_HARE[1])
    result, seconds = cpu_seconds(lambda: sample(system, table, 10_000))
    best = result.fit.estimates
    start = {name: best[name] for name in ("alpha", "beta", "gamma", "delta")}
    start |= {"start": [best["hare(0)"], best["lynx(0)"]], "s": [best["s_hare"], best["s_lynx"]]}
    peers = (table["t"].to_numpy(float) - 1900, table[["hare", "lynx"]].to_numpy(), start)
    return {"tmpinn": (result.chains, seconds)}, peers


def stan():
    runs, arguments = lynx_hare_runs()
    if not (program := stan_program("lynx_hare")):
        return compare("Lynx and hare; set CMDSTAN for its peer", runs)
    runs["CmdStan, its defaults"] = run_stan(program, *arguments, "diag_e", 1000, 1000)
    runs["CmdStan, dense metric"] = run_stan(program, *arguments, "dense_e", 500, 4000)
    ratios = compare("Lynx and hare", runs)
    show_targets([[f"Effective draws / s, to {name}", ratio, 100] for name, ratio in ratios.items()])


def numpyro():
    runs, arguments = lynx_hare_runs()
    if importlib.util.find_spec("numpyro"):
        runs["NumPyro + diffrax, dense metric"] = run_numpyro(*arguments, 500, 2000)
    compare("Lynx and hare", runs)


def stiff():
    times = np.logspace(-2, 4, 13)
    clean = Solver(ROBERTSON, atol=1e-14).compile()([1.0, 0, 0], [0.04, 3e7, 1e4, 0.1], times)
    measured = clean * np.random.default_rng(0).lognormal(0, 0.1, clean.shape)
    table = {"t": times, **dict(zip("ABC", measured.T, strict=True))}
    result, seconds = cpu_seconds(lambda: sample(ROBERTSON, table, 10_000), 1)
    runs, best = {"tmpinn": (result.chains, seconds)}, list(result.fit.estimates.values())
    if program := stan_program("robertson"):
        start = {"k": best[:3], "s": best[3]}
        runs["CmdStan, BDF, dense metric"] = run_stan(program, times, measured, start, "dense_e", 200, 600)
    compare("Robertson's stiff reactions", runs)
    show(
        "Posterior means", ["Method", *result.names], [[name, *run[0].mean(axis=(0, 1))] for name, run in runs.items()]
    )


def command():
    with tempfile.TemporaryDirectory() as folder:
        words = [Path(sys.executable).with_name("tmpinn"), "sample", *LYNX_HARE, "--draws", "12000", "--json"]
        rows = []
        for cache in "empty", "warm":
            began = time.perf_counter()
            done = subprocess.run(words, cwd=folder, env=os.environ | {"TMPINN_CACHE": folder}, capture_output=True)
            seconds, summary = time.perf_counter() - began, json.loads(done.stdout)["posterior"]
            rows.append([cache, min(row["ess_bulk"] for row in summary.values()), seconds])
    show("tmpinn sample on lynx and hare, with its pictures", ["Cache", "Effective draws", "Wall s"], rows)
    show_targets([["15 s over the time from an empty cache", 15 / rows[0][2], 1]])


def noise_models():
    """The cost of a declared noise model, beside least squares on the same scale."""
    declared, table = System.load(LYNX_HARE[0]), pd.read_csv(LYNX_HARE[1])
    flat = declared.replace(priors={})
    calls = {
        "noise='log', classical=True": lambda: fit(flat, table, noise="log", classical=True),
        "noise='log'": lambda: fit(flat, table, noise="log"),
        "[noise] with two levels": lambda: fit(flat, table),
        "[noise] and [priors]": lambda: fit(declared, table),
    }
    seconds = {name: cpu_seconds(call, 5)[1] for name, call in calls.items()}
    least = next(iter(seconds.values()))
    show("One fit of lynx and hare", ["Fit", "ms", "Ratio"], [[k, 1e3 * s, s / least] for k, s in seconds.items()])
    show_targets([["Twice least squares over a declared noise", 2 * least / max(list(seconds.values())[2:]), 1]])


def _unzipped(kind, name):
    with zipfile.ZipFile(Path(os.environ["POSTERIORDB"]) / "posterior_database" / kind / f"{name}.json.zip") as file:
        return json.loads(file.read(f"{name}.json"))


def posteriordb():
    """Both of its ODE posteriors that have reference draws. The second has half-Cauchy priors and a ridge."""
    if "POSTERIORDB" not in os.environ:
        return print("Set POSTERIORDB to compare with its reference draws.\n")
    data, unknowns = _unzipped("data/data", "one_comp_mm_elim_abs"), ["k_a", "K_m", "V_m", "sigma"]
    absorption = System(
        {"C": "exp(-k_a*t)*D*k_a/V - V_m/V*C/(K_m + C)"},
        parameters=dict.fromkeys(unknowns, (0, 1000)),
        constants={"D": data["D"], "V": data["V"]},
        initial={"C": 0},
        noise={"C": "lognormal(sigma)"},
        priors=dict.fromkeys(unknowns, "cauchy(0, 1)"),
        t0=0,
    )
    theirs = [*(f"theta[{i}]" for i in range(1, 5)), "sigma[1]", "sigma[2]", "z_init[1]", "z_init[2]"]
    cases = {
        "hudson_lynx_hare-lotka_volterra": (LYNX_HARE, theirs),
        "one_comp_mm_elim_abs-one_comp_mm_elim_abs": ((absorption, {"t": data["times"], "C": data["C_hat"]}), unknowns),
    }
    rows = []
    for name, (arguments, columns) in cases.items():
        chains, draws = _unzipped("reference_posteriors/draws/draws", name), sample(*arguments, 10_000).draws
        references = [np.concatenate([chain[column] for chain in chains]) for column in columns]
        distances = [stats.ks_2samp(draws[own], other).statistic for own, other in zip(draws, references, strict=True)]
        rows.append([name, len(columns), max(distances)])
    show("Largest Kolmogorov distance; chance gives up to 0.025", ["Posterior", "Unknowns", "Distance"], rows)


def calibration(repeats=600):
    """Simulation-based calibration on oral dosing, whose two rates can swap places, under heavy-tailed noise."""
    centres, spread = {"ka": 0.0, "ke": -1.0, "V": 2.3, "s": -1.2}, 0.5
    system = System(
        {"gut": "-ka*gut", "A": "ka*gut - ke*A"},
        parameters={name: tuple(np.exp(centre + np.array([-3, 3]))) for name, centre in centres.items()},
        initial={"gut": 100, "A": 0},
        outputs={"c": "A/V"},
        noise={"c": "student(4, s)"},
        priors={name: f"lognormal({centre}, {spread})" for name, centre in centres.items()},
        t0=0,
    )
    rng, t = np.random.default_rng(0), np.array([0.25, 0.5, 1, 2, 3, 4, 6, 9])
    truths = rng.lognormal(list(centres.values()), spread, (repeats, len(centres)))
    ka, ke, volume, scale = truths.T[..., None]
    c = 100 * ka / volume / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t)) + scale * rng.standard_t(
        4, (repeats, len(t))
    )
    table = {"id": np.arange(repeats).repeat(len(t)), "t": np.tile(t, repeats), "c": c.ravel()}
    groups = sample(system, table, 1000, group="id").groups.values()
    ranks = np.array(
        [(group.draws.to_numpy() < truth).mean(axis=0) for group, truth in zip(groups, truths, strict=True)]
    )
    rows = [
        [name, stats.kstest(own, "uniform").pvalue, 100 * np.mean(np.abs(own - 0.5) < 0.475)]
        for name, own in zip(centres, ranks.T, strict=True)
    ]
    show(
        f"Ranks of the truth in {repeats} posteriors", ["Unknown", "p of uniform ranks", "In the 95% interval, %"], rows
    )


def coverage(repeats=500):
    ranges = {"parameters": {"k": (0.1, 2), "q": (0.1, 2)}, "states": {"a": (100, 5000)}}
    system, rng = System({"a": "-k*a", "b": "-q*b"}, initial={"b": 1e-3}, **ranges), np.random.default_rng(0)

    def noise(count, correlation=0.0):
        shocks = rng.normal(size=(repeats, 300 + count))
        return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks)[:, 300:]

    cases = {
        "Well-behaved": lambda t, a: {"a": a + 10 * noise(len(t))},
        "Outputs 1e6 apart in size": lambda t, a: {
            "a": a + 10 * noise(len(t)),
            "b": 1e-3 * np.exp(-t) + 1e-5 * noise(len(t)),
        },
        "10% of the value": lambda t, a: {"a": a * (1 + 0.1 * noise(len(t)))},
        "Correlation 0.5": lambda t, a: {"a": a + 10 * noise(len(t), 0.5)},
        "Correlation 0.9": lambda t, a: {"a": a + 10 * noise(len(t), 0.9)},
        "Poisson counts": lambda t, a: {"a": rng.poisson(a, (repeats, len(t)))},
        "Overdispersed counts": lambda t, a: {"a": rng.negative_binomial(10, 10 / (10 + a), (repeats, len(t)))},
    }
    rows, sizes = [], (12, 21, 60, 201)
    for name, simulate in cases.items():
        rows.append([name])
        for count in sizes:
            t = np.linspace(0, 5, count)
            columns = {key: values.ravel() for key, values in simulate(t, 1e3 * np.exp(-0.5 * t)).items()}
            table = {"id": np.arange(repeats).repeat(count), "t": np.tile(t, repeats)} | columns
            options = {
                "noise": "poisson" if "counts" in name else "additive",
                "fixed": {} if "b" in columns else {"q": 1},
            }
            shares = []
            for classical in False, True:
                groups = fit(system, table, group="id", classical=classical, starts=4, **options).groups
                low, high = np.transpose([group.intervals["linear"]["k"] for group in groups.values()])
                shares.append(100 * np.mean((low <= 0.5) & (high >= 0.5)))
            rows[-1].append("{:.0f} ({:.0f})".format(*shares))
    show(
        "95% intervals that hold the rate, in % (and with classical=True)",
        ["Noise", *(f"{n} rows" for n in sizes)],
        rows,
    )


if __name__ == "__main__":
    parts = stan, numpyro, stiff, command, noise_models, posteriordb, calibration, coverage
    for part in chosen_parts({part.__name__: part for part in parts}, __doc__):
        part()
