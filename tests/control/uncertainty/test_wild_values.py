"""Slips and glitches in a fit with no [noise]: what is left out, and what is not."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize

from tmpinn.control import fit, load_prior
from tmpinn.surrogate import System

ORAL = System(
    {"gut": "-ka*gut", "c": "ka*A*gut - ke*c"},
    parameters={"ka": (0.3, 5), "ke": (0.02, 0.28), "A": (1, 100)},
    initial={"gut": 1, "c": 0},
    outputs={"c": "c"},
    t0=0,
)
TIMES = np.geomspace(0.25, 24, 14)


def curve(t, ka=1.2, ke=0.15, size=20):
    return size * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))


def white(*shape):
    return np.random.default_rng(0).normal(size=shape)


def cohort(values, times=TIMES, **options):
    table = {"id": np.arange(len(values)).repeat(len(times)), "t": np.tile(times, len(values)), "c": values.ravel()}
    return fit(ORAL, table, group="id", progress=False, **options)


@pytest.mark.parametrize("factor", [10, 1000, -1, 0])
def test_the_result_is_that_of_the_other_measurements(factor):
    measured = curve(TIMES) + 0.2 * white(14)
    expected = optimize.curve_fit(curve, np.delete(TIMES, 6), np.delete(measured, 6), [1, 0.1, 20])[0]
    measured[6] *= factor
    result = fit(ORAL, {"t": TIMES, "c": measured})
    assert list(result.estimates.values()) == approx(expected, rel=1e-4) and result.observations == 13
    (wild,) = result.wild
    assert (wild["place"], wild["measured"], wild["fitted"]) == ("row 6", measured[6], approx(curve(TIMES[6]), 0.03))
    assert fit(ORAL, {"t": TIMES, "c": measured}, classical=True).observations == 14


def test_glitches_of_a_logger_do_not_hide_each_other():
    times, glitches = np.linspace(0.05, 24, 400), [20, 21, 150, 300, 399]
    measured = curve(times) + 0.05 * white(400)
    measured[glitches] += [500, 3, -2, 40, 2]
    assert [wild["t"] for wild in fit(ORAL, {"t": times, "c": measured}).wild] == times[glitches].tolist()


@pytest.mark.parametrize("shared", [(), "all"])
def test_a_slip_in_one_group_is_left_out_of_that_group(shared):
    measured = curve(TIMES) * (1 + 0.04 * white(6, 14))
    measured[4, 9] *= 10
    result = cohort(measured, shared=shared)
    assert [len(group.wild) for group in result.groups.values()] == [0, 0, 0, 0, 1, 0]
    assert result.groups["4"].estimates["A"] == approx(20, rel=0.06)


def test_a_group_may_lose_its_only_measurement():
    measured = curve(TIMES) + 0.2 * white(14)
    measured[6] *= 10
    result = fit(ORAL, {"animal": np.arange(14), "t": TIMES, "c": measured}, group="animal", shared="all")
    assert [wild["t"] for wild in result.wild] == [TIMES[6]]
    for animal in "0", "6":
        assert load_prior(result, animal).draw(ORAL, np.random.default_rng(0), 200)["A"].mean() == approx(20, rel=0.05)


@pytest.mark.parametrize(
    "measured",
    [
        curve(TIMES) + 0.3 * white(300, 14),
        curve(TIMES) * (1 + 0.1 * white(300, 14)),
        np.round(curve(TIMES) + 0.05 * white(300, 14)),
        curve(np.maximum(TIMES - 0.24, 0)) + 0.01 * white(300, 14),
        curve(TIMES) * (1 + 0.4 * (np.arange(14) == 6)) + 0.01 * white(300, 14),
    ],
    ids=["constant", "proportional", "rounded", "a lag", "a peak"],
)
def test_noise_and_features_that_the_model_lacks_stay(measured):
    assert len(cohort(measured).wild) <= 1


def test_the_command_names_the_line_and_saves_the_rest(run):
    Path("decay.toml").write_text('equations = { x = "-k*x" }\nstates = { x = [1, 99] }\nparameters = { k = [0.1, 2] }')
    table = pd.DataFrame({"t": np.arange(12.0), "x": (50 * np.exp(-np.arange(12) / 4) + 0.2 * white(12)).round(1)})
    table.loc[3, "x"] = 236
    table.to_csv("data.csv", index=False)
    assert "Left out as wild: line 5, x = 236" in run("fit", "decay.toml", "data.csv", "-o", "fit.json")[1]
    saved = json.loads(Path("fit.json").read_text())
    assert saved["table"]["x"][3] is None and saved["estimates"]["k"] == approx(0.25, rel=0.02)
