"""Fits of tables as people bring them: several runs, time stamps, limits of detection and hidden states."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tmpinn.control import fit, load_prior
from tmpinn.surrogate import InputError, System

DECAY = System({"x": "-k*x"}, states={"x": (1, 500)}, parameters={"k": (0.05, 2)})
HOURS = np.arange(25) / 2
X = 100 * np.exp(-0.5 * HOURS) * (1 + 0.03 * np.random.default_rng(0).normal(size=25))
STAMPS = (pd.Timestamp("2026-03-01 08:00") + pd.to_timedelta(HOURS, "h")).strftime("%Y-%m-%d %H:%M")


@pytest.mark.parametrize("time", [{"Timestamp": STAMPS}, {"Time (min)": 60 * HOURS}, {"t": HOURS}])
def test_the_model_says_in_which_unit_it_counts(time):
    assert fit(DECAY.replace(time_unit="h"), time | {"x": X}).estimates["k"] == approx(0.5, rel=0.01)


def test_time_stamps_in_a_unit_that_the_ranges_rule_out_are_refused():
    with pytest.raises(InputError, match='time_unit = "h"'):
        fit(DECAY, {"Timestamp": STAMPS, "x": X})
    in_days = fit(DECAY.replace(parameters={"k": (1, 50)}), {"Timestamp": STAMPS, "x": X})
    assert in_days.estimates["k"] == approx(12, rel=0.01)
    assert fit(DECAY.replace(time_unit="day"), {"Timestamp": STAMPS, "x": X}).on_bound["k"] == "high"


@pytest.mark.parametrize("options", [{}, {"noise": "log"}, {"noise": "log", "sigma": {"x": 0.03}}])
def test_limits_of_detection_need_no_noise_table(options):
    cells = [f"{value:.3f}" if value >= 2 else "<2" for value in X]
    cells[4] = "n.a."
    result = fit(DECAY, {"t": HOURS, "x": cells}, **options)
    assert result.observations == 24 and result.estimates["k"] == approx(0.5, rel=0.02)
    assert load_prior(result).draw(DECAY, np.random.default_rng(0), 500)["k"].mean() == approx(0.5, rel=0.02)


def test_a_state_with_no_column_needs_no_noise():
    chain = DECAY.replace(equations={"x": "-k*x", "y": "k*x"}, initial={"y": 0}, noise={"x": "lognormal(0.03)"})
    assert fit(chain, {"t": HOURS, "x": X}).estimates["k"] == approx(0.5, rel=0.01)


def test_runs_are_pooled_only_if_their_inputs_agree():
    fed = DECAY.replace(equations={"x": "u - k*x"}, inputs={"u": (0, 9)})
    table = pd.DataFrame({"Batch": np.repeat(["A", "B"], 25), "t": np.tile(HOURS, 2), "x": np.tile(X, 2), "u": 0.0})
    assert "starts again with each 'Batch'" in fit(fed, table).data["notes"][0]
    table.loc[30:, "u"] = 5
    with pytest.raises(InputError, match=r"differ in u\. Give --group Batch"):
        fit(fed, table)


def test_empty_rows_do_not_split_a_run():
    fed = DECAY.replace(equations={"x": "u - k*x"}, inputs={"u": (0, 9)})
    run = pd.DataFrame({"t": HOURS, "x": X, "u": HOURS // 3})
    table = pd.concat([run.assign(Batch="A"), run.assign(Batch="B")], ignore_index=True)
    gapped = table.reindex([*range(12), -1, *range(12, 37), -2, *range(37, 50)])
    assert fit(fed, gapped).estimates == fit(fed, table).estimates


def test_a_label_that_is_misspelt_once_is_no_group():
    table = pd.DataFrame({"strain": np.repeat(["Aa", "aa"], 25), "t": np.tile(HOURS, 2), "x": np.tile(X, 2)})
    assert list(fit(DECAY, table, group="strain").groups) == ["Aa", "aa"]
    table.loc[30, "strain"] = "aa."
    with pytest.raises(InputError, match=r"row 30: 'aa\.' is the only row of its group, and may be meant as 'aa'"):
        fit(DECAY, table, group="strain")


def test_groups_that_share_their_parameters_serve_a_controller_as_one():
    table = {
        "id": np.repeat(["A", "B"], 25),
        "t": np.tile(HOURS, 2),
        "x": np.append(X, 200 * np.exp(-0.5 * HOURS) * (1 + 0.03 * np.random.default_rng(1).normal(size=25))),
    }
    shared = fit(DECAY, table, group="id", shared="all")
    draws = load_prior(shared, with_starts=False).draw(DECAY, np.random.default_rng(0), 2000)["k"]
    assert [draws.mean(), draws.std()] == [approx(0.5, rel=0.01), approx(shared.standard_errors["k"], rel=0.3)]
    with pytest.raises(InputError, match="choose one with --group"):
        load_prior(fit(DECAY, table, group="id"), with_starts=False)


def test_threads_change_no_digit(monkeypatch):
    table = {"id": np.arange(60).repeat(25), "t": np.tile(HOURS, 60), "x": np.outer(np.linspace(1, 3, 60), X).ravel()}
    results = []
    for cores, seconds in (1, np.inf), (3, -1):
        monkeypatch.setattr("tmpinn.control.fitting.shooting.runner.usable_cores", lambda cores=cores: cores)
        monkeypatch.setattr("tmpinn.control.fitting.shooting.runner._THREADED_SECONDS", seconds)
        result = fit(DECAY, table, group="id", shared="k")
        results.append((result.sse, result.estimates, result.standard_errors, result.residuals().fitted.tolist()))
    assert results[0] == results[1]
