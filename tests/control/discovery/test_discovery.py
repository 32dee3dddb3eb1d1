"""Discovery, on data that SciPy made from known equations."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp

from tmpinn.control import discover, fit
from tmpinn.control.discovery.subsets import Quadratic, Regression
from tmpinn.surrogate import InputError, System


def simulated(rates, starts, duration, noise, rows=100, uneven=False, names="xy"):
    rng, runs = np.random.default_rng(0), []
    for run, start in enumerate(starts):
        t = np.sort(rng.uniform(0, duration, rows)) if uneven else np.linspace(0, duration, rows)
        exact = solve_ivp(lambda t, x: rates(t, *x), (0, duration), start, t_eval=t, rtol=1e-9, atol=1e-11).y
        runs.append(pd.DataFrame({"run": run, "t": t, **dict(zip(names, exact, strict=False))}))
    data = pd.concat(runs, ignore_index=True)
    for name in data.columns[2:]:
        data[name] += noise * data[name].std() * rng.normal(size=len(data))
    return data


def require_equations(result, truth, rel):
    for state, formula in truth.items():
        found, exact = (sympy.expand(text).as_coefficients_dict() for text in (result.equations[state], formula))
        assert found.keys() == exact.keys(), result.equations
        assert [float(found[term]) for term in exact] == pytest.approx(list(map(float, exact.values())), rel=rel)


def predation(t, x, y):
    return x - 0.5 * x * y, 0.25 * x * y - y


def test_the_search_finds_the_subset_that_trying_all_of_them_does():
    rng = np.random.default_rng(0)
    columns = np.vander(rng.uniform(0, 2, 80), 5).repeat(2, axis=1) + 0.1 * rng.normal(size=(80, 10))
    target, centre = columns[:, [1, 4, 8]] @ [0.3, -1, 1] + 0.1 * rng.normal(size=80), rng.normal(size=10)

    def score(support):
        part = columns[:, list(support)]
        return 80 * np.log(np.sum((target - part @ np.linalg.lstsq(part, target)[0]) ** 2)) + 6 * len(support)

    best = min((s for size in range(1, 11) for s in itertools.combinations(range(10), size)), key=score)
    residuals = columns @ centre - target
    quadratic = Quadratic(residuals @ residuals, columns.T @ residuals, columns.T @ columns)
    ranked = Regression(quadratic, centre, 80).ranked(np.full(10, 6.0))
    assert next(iter(ranked)) == best and ranked[best] == pytest.approx(score(best))


def test_noisy_runs_at_uneven_times_with_gaps():
    data = simulated(predation, [[8, 2], [3, 1]], 18, 0.15, 150, uneven=True)
    data.loc[::7, "y"] = np.nan
    result = discover(data, group="run", progress=False)
    require_equations(result, {"x": "x - 0.5*x*y", "y": "0.25*x*y - y"}, 0.1)
    assert result.decided and all(other.gap > 4 for other in result.runners_up)
    errors = np.array(list(result.standard_errors.values()))
    assert np.all(np.abs(np.array(list(result.estimates.values())) - [1, 0.5, 1, 0.25]) < 4 * errors)


@pytest.mark.parametrize("kind", ["exact", "relative noise", "other units"])
def test_neither_the_noise_nor_the_units_add_terms(kind):
    data, truth = simulated(predation, [[8, 2]], 18, 0), {"x": "x - 0.5*x*y", "y": "0.25*x*y - y"}
    if kind != "exact":
        data[["x", "y"]] *= np.random.default_rng(0).lognormal(0, 0.1, (100, 2))
    if kind == "other units":
        data = data.assign(t=data.t * 1e3, x=data.x * 1e6, y=data.y * 1e-6)
        truth = {"x": "1e-3*x - 500*x*y", "y": "2.5e-10*x*y - 1e-3*y"}
    require_equations(discover(data, group="run", progress=False), truth, 1e-4 if kind == "exact" else 0.1)


@pytest.mark.parametrize("walks", [False, True], ids=["white", "a random walk"])
def test_pure_noise_gives_no_terms(walks):
    noise = np.random.default_rng(1).normal(size=(2, 150))
    x, y = np.cumsum(noise, axis=1) if walks else noise
    result = discover({"t": np.arange(150), "x": x, "y": y + 5}, progress=False)
    assert result.equations == {"x": "0", "y": "0"}


def test_it_says_when_the_data_cannot_decide():
    """Over so small a range, a decay at the rate x is much like one at the rate x squared."""
    result = discover(simulated(lambda t, x: [-x], [[1]], 0.1, 0.1), group="run", progress=False)
    close = [result.terms["x"], *(dict(other.adds).values() for other in result.runners_up if other.gap < 4.6)]
    assert not result.decided and any(list(terms) == ["x"] for terms in close)


def test_a_given_model_is_kept_and_gains_a_formula_of_the_users():
    data = simulated(lambda t, x, y: (y, -9 * np.sin(x) - 0.4 * y), [[2.8, 0], [-1, 2]], 8, 0.05)
    model = System({"x": "y", "y": "-friction"}, definitions={"friction": "c*y"}, parameters={"c": (0.01, 2)})
    result = discover(data, model, group="run", terms=["sin(x)"], degree=2, progress=False)
    require_equations(result, {"x": "y", "y": "-9*sin(x) - 0.4*y"}, 0.05)
    assert result.system.spec.equations == {"x": "y", "y": "-friction - c1*sin(x)"}
    assert result.system.spec.parameters["c"] == (0.01, 2)


def test_a_state_that_is_not_measured():
    data = simulated(lambda t, x, y: (y, -4 * x - 0.3 * y), [[1, 0]], 10, 0.05).drop(columns="y")
    model = System({"x": "y", "y": "-k*x"}, parameters={"k": (1, 9)}, states={"x": (-2, 2), "y": (-2, 2)})
    result = discover(data, model, group="run", degree=1, progress=False)
    # Damping may be written in either equation, since nothing says what y is.
    (damping,) = [value for terms in result.terms.values() for value in terms.values()]
    assert damping == pytest.approx(-0.3, rel=0.1) and not result.decided


def test_a_given_model_that_leaves_nothing_to_estimate():
    data = simulated(lambda t, x, y: (y, x - x**3 - 0.25 * y), [[2, 0]], 18, 0.03)[["t", "x"]]
    result = discover(data, System({"x": "y", "y": "x - x^3"}, initial={"x": 2, "y": 0}), degree=1)
    assert result.terms == {"x": {}, "y": {"y": pytest.approx(-0.25, rel=0.02)}}


def test_a_log_with_slips_remarks_and_time_stamps():
    data = simulated(predation, [[8, 2], [3, 1]], 18, 0.05).assign(remark="ok")
    data.loc[[10, 150], "y"] = 30, -9
    data["t"] = pd.Timestamp("2026-05-01") + pd.to_timedelta(data.t, "h")
    result = discover(data, group="run", time_unit="h")
    require_equations(result, {"x": "x - 0.5*x*y", "y": "0.25*x*y - y"}, 0.02)
    assert "rows 10 and 150" in result.notes[0] and result.system.spec.time_unit == "h"
    with pytest.raises(InputError, match="give --group run"):
        discover(data, time_unit="h")


def test_a_spike_that_splines_blunt():
    rates = lambda t, x, y, z: (-y - z, x + 0.2 * y, 0.2 + x * z - 5.7 * z)  # noqa: E731
    result = discover(simulated(rates, [[3, 5, 0], [-8, -3, 0.1]], 15, 0.1, 150, names="xyz"), group="run")
    require_equations(result, {"x": "-y - z", "y": "x + 0.2*y", "z": "0.2 + x*z - 5.7*z"}, 0.2)


def test_the_command_writes_a_model_that_fit_train_and_control_take(run):
    levels = np.random.default_rng(0).uniform(0, 2, 21)
    data = simulated(lambda t, x: [2 * levels[int(t)] - 0.8 * x], [[0]], 20, 0.05, rows=161)
    frame = pd.DataFrame({"Time (s)": data.t, "Water level (m)": data.x, "pump": levels[data.t.astype(int)]})
    frame.to_csv("log.csv", index=False, sep=";", decimal=",")
    status, out, _ = run("discover", "log.csv", "--input", "pump", "-o", "tank.toml")
    assert status == 0 and "161 of 161 rows" in out and "Runners-up" in out and Path("tank-discovery.png").exists()
    assert System.load("tank.toml").spec.equations == {"Water_level": "-c1*Water_level + c2*pump"}
    estimates = fit("tank.toml", "log.csv", progress=False).estimates
    assert [estimates["c1"], estimates["c2"]] == pytest.approx([0.8, 2], rel=0.05)
    assert run("train", "tank.toml")[0] == run("control", "tank.toml", "--steps", 5, "--no-plot")[0] == 0
    report = json.loads(run("discover", "log.csv", "--input", "pump", "-o", "tank.toml", "--json", "--no-plot")[1])
    assert report["terms"]["Water_level"].keys() == {"Water_level", "pump"}
    Path("mine.toml").write_text("horizon = 1")
    assert "--model mine.toml" in run("discover", "log.csv", "-o", "mine.toml")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 2.5}, "whole number"),
        ({"terms": ["sin(z)"]}, "The term 'sin\\(z\\)'"),
        ({"terms": ["__import__('os')"]}, "The term"),
        ({"terms": ["log(x - 5)"]}, "undefined"),
        ({"group": "subject"}, "no column"),
        ({"threshold": 0.1}, "threshold"),
        ({"states": ["x", "z"]}, "z"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        discover(simulated(predation, [[8, 2]], 18, 0).drop(columns="run"), **options, progress=False)
