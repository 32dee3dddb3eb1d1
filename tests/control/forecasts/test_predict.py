"""`tmpinn predict` from tables and saved fits, against closed forms."""

import copy
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tmpinn.control import fit, load_prior
from tmpinn.surrogate import InputError, System

BOLUS = """
t0 = 0
[equations]
A = "-k*A"
[parameters]
k = [0.01, 1]
[initial]
A = 0
[doses]
A = "AMT"
[outputs]
c = "A/10"
"""
HEATER = """
[equations]
y = "(2*u - y)/12"
[parameters]
lag = [0, 10]
[inputs]
u = [0, 1]
[initial]
y = 0
[delays]
u = "lag"
"""
GROWTH = """
t0 = 2020-03-01
[equations]
C = "r*C"
[parameters]
r = [0.01, 1]
[initial]
C = 10
[outputs]
new = "change(C)"
"""
PRODUCT = """
[equations]
x = "-a*b*x"
[parameters]
a = [0.1, 3]
b = [0.1, 3]
[initial]
x = 10
"""


@pytest.fixture
def predicted(run):
    def predicted(*words):
        status, out, _ = run("predict", "model.toml", *words)
        assert status == 0, status
        return pd.read_csv(io.StringIO(out))

    return predicted


def save_fit(run, model, table, *options):
    Path("model.toml").write_text(model)
    pd.DataFrame(table).to_csv("data.csv", index=False)
    status, out, _ = run("fit", "model.toml", "data.csv", "-o", "fit.json", *options)
    assert status == 0 and "rows used" in out
    return json.loads(Path("fit.json").read_text())


def level(t, doses):
    return sum(amount / 10 * np.exp(-0.1 * (t - time)) * (t >= time) for time, amount in doses.items())


def test_doses_come_from_a_table_or_from_the_fit(run, predicted):
    t = np.array([0, 2, 6, 12, 14, 20.0])
    given = np.isin(t, [0, 12])
    save_fit(run, BOLUS, {"t": t, "AMT": 100 * given, "c": np.where(given, np.nan, level(t, {0: 100, 12: 100}))})
    Path("data.csv").unlink()
    found = predicted("--prior", "fit.json", "--duration", 50)
    assert found.c.to_numpy() == approx(level(found.t.to_numpy(), {0: 100, 12: 100}), rel=1e-4)

    Path("other.csv").write_text("TIME,AMT,ADDL,II\n1,50,2,8\n")
    for source in ["--prior", "fit.json"], ["--set", "k=0.1"]:
        found = predicted(*source, "--data", "other.csv", "--duration", 50)
        assert found.c.to_numpy() == approx(level(found.t.to_numpy(), {1: 50, 9: 50, 17: 50}), rel=1e-4)

    Path("next.csv").write_text("t,AMT\n24,30\n")
    found = predicted("--prior", "fit.json", "--data", "next.csv", "--duration", 50, "--set", "A=10")
    assert found.c.to_numpy() == approx(level(found.t.to_numpy(), {0: 110, 12: 100, 24: 30}), rel=1e-4)


def test_inputs_arrive_after_their_dead_time(run, predicted):
    def response(t):
        return 2 * (1 - np.exp(-np.maximum(t - 8.4, 0) / 12))

    t = np.arange(30.0)
    save_fit(run, HEATER, {"t": t, "u": (t >= 5) * 1.0, "y": response(t)}, "--no-plot")
    for words in ["--prior", "fit.json"], ["--data", "data.csv", "--set", "lag=3.4"]:
        found = predicted(*words)
        assert found.t.max() == 29 and found.y.to_numpy() == approx(response(found.t.to_numpy()), abs=1e-4)
    assert (predicted("--prior", "fit.json", "--set", "u=0").y == 0).all()


def test_new_cases_keep_the_spacing_and_the_dates_of_the_data(run, predicted):
    days = np.arange(0, 21, 2)
    counts = np.random.default_rng(0).poisson(np.diff(10 * np.exp(0.2 * days)))
    dates = pd.Timestamp("2020-03-01") + pd.to_timedelta(days[1:], "D")
    saved = save_fit(run, GROWTH, {"date": dates, "new": counts}, "--noise", "poisson")
    found = predicted("--prior", "fit.json", "--duration", 30)
    assert found.t.tolist() == list(range(0, 31, 2))
    assert found.new[1:].to_numpy() == approx(np.diff(10 * np.exp(saved["estimates"]["r"] * found.t)), rel=1e-6)
    report = json.loads(run("predict", "model.toml", "--prior", "fit.json", "-o", "cases.png", "--json")[1])
    curves, new = np.array(report["trajectories"]["new"]), np.array(report["measurements"]["new"])
    assert report["start_date"] == "2020-03-01" and (new >= 0).all() and (new % 1 == 0).all()
    assert new.var(axis=0)[1:] == approx((curves.var(axis=0) + curves.mean(axis=0))[1:], rel=0.15)


def test_unidentified_unknowns_spread_along_their_ridge(run):
    t = np.linspace(0, 8, 17)
    x = np.abs(10 * np.exp(-0.5 * t) + np.random.default_rng(1).normal(0, 0.2, len(t)))
    saved = save_fit(run, PRODUCT, {"t": t, "x": x}, "--no-plot")
    assert saved["unidentified"] == ["a", "b"]
    # Without the model, as after a fit to an objective of the user's, the draws come from the curvature.
    Path("bare.json").write_text(json.dumps({key: value for key, value in saved.items() if key != "options"}))
    for name in "fit.json", "bare.json":
        report = json.loads(run("predict", "model.toml", "--prior", name, "--samples", 1000, "--json")[1])
        a, b = (np.array(report["values"][unknown]) for unknown in "ab")
        assert len(np.unique(a)) > 800 and a.min() < 0.2 and a.max() > 2.7 and a * b == approx(0.5, abs=0.05)
        assert np.min(report["measurements"]["x"]) > 0


def test_a_fit_with_no_version_is_drawn_within_its_ranges():
    system = System({"x": "-k*x"}, parameters={"k": (0, 1), "idle": (2, 3)}, initial={"x": 1})
    covariance = {"k": {"k": 0.01, "idle": None}, "idle": {"k": None, "idle": None}}
    prior = load_prior({"estimates": {"k": 0.0, "idle": 2.2}, "covariance": covariance, "initial_state": {"x": 1}})
    draws = prior.draw(system, np.random.default_rng(0), 4000)
    assert (draws["k"] > 0).all() and np.median(draws["k"]) == approx(0.0674, rel=0.1)
    assert np.quantile(draws["idle"], [0.1, 0.9]) == approx([2.1, 2.9], abs=0.03) and (draws["x(0)"] == 1).all()
    for twin in copy.deepcopy(prior), pickle.loads(pickle.dumps(prior)):
        assert (twin.draw(system, np.random.default_rng(0), 4000)["k"] == draws["k"]).all()


def test_samples_follow_the_priors_of_the_model(run, predicted):
    Path("model.toml").write_text(PRODUCT + '[priors]\na = "normal(1, 0.01)"\n')
    report = json.loads(run("predict", "model.toml", "--samples", 500, "--duration", 1, "--json")[1])
    assert np.std(report["values"]["a"]) == approx(0.01, rel=0.2) and np.std(report["values"]["b"]) > 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "newer format version 99"),
        ({"format": "tmpinn"}, "not the result of a fit"),
        ({"estimates": {"a": "one"}}, "not the result of a fit"),
        ({"table": {"t": [0, 1], "x": [1]}}, "not the result of a fit"),
        ({"status": "failed"}, "failed"),
    ],
)
def test_a_saved_fit_that_cannot_serve_is_refused(change, message, tmp_path):
    (tmp_path / "model.toml").write_text(PRODUCT)
    saved = fit(tmp_path / "model.toml", {"t": [0, 1, 2], "x": [10, 6, 4]}).to_dict()
    assert (saved["format"], saved["version"]) == ("tmpinn-fit", 2)
    with pytest.raises(InputError, match=message):
        load_prior(saved | change)
