"""Several experiments, scales by data set, steady states, doses and switches, against fits of their closed forms."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize

from tmpinn.control import fit
from tmpinn.surrogate import InputError, System

BLOT = System(
    {"x": "-k*x"},
    outputs={"y": "scale*x + offset"},
    parameters={"k": (0.05, 3), "scale": (0.1, 100), "offset": (-1, 1)},
    initial={"x": "dose"},
    t0=0,
)


def blots():
    """Three experiments on two strains. The samples of each are spread over two gels."""
    t, frames = np.linspace(0, 4, 12), []
    for i, (strain, k) in enumerate([("wild", 0.5), ("mutant", 1.2), ("wild", 0.5)]):
        gel = np.resize(["g1", "g2"], len(t))
        y = np.where(gel == "g1", 2, 7) * (i + 1) * np.exp(-k * t) + 0.3 + np.random.default_rng(i).normal(0, 0.05, 12)
        frames.append(pd.DataFrame({"run": i, "strain": strain, "gel": gel, "dose": i + 1, "t": t, "y": y}))
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize("shared", ["all", []])
def test_unknowns_shared_by_all_by_some_or_by_none(shared):
    data = blots()

    def exact(t, wild, mutant, first, second, *offsets):
        decay = np.exp(-np.where(data.strain == "wild", wild, mutant) * t)
        return np.where(data.gel == "g1", first, second) * data.dose * decay + np.resize(offsets, 3)[data.run]

    best, covariance = optimize.curve_fit(exact, data.t, data.y, [1, 1, 2, 7, *[0] * (1 if shared else 3)])
    result = fit(BLOT, data, group="run", shared=shared, by={"k": "strain", "scale": "gel"}, classical=True)
    names = ["k[wild]", "k[mutant]", "scale[g1]", "scale[g2]", *["offset"] * bool(shared)]
    assert result.estimates == approx(dict(zip(names, best, strict=False)), rel=1e-4)
    assert list(result.standard_errors.values()) == approx(np.sqrt(np.diag(covariance))[: len(names)], rel=1e-3)


@pytest.mark.parametrize(
    ("change", "by", "message"),
    [
        ({}, {"k": "gel"}, "changes within a trajectory"),
        ({"gel": ["g1"] * 35 + [None]}, {"scale": "gel"}, "row 35 has no gel"),
        ({}, {"sale": "gel"}, "Did you mean 'scale'"),
        ({}, {"scale": "batch"}, "no column"),
    ],
)
def test_bad_labels_are_explained(change, by, message):
    with pytest.raises(InputError, match=message):
        fit(BLOT, blots().assign(**change), group="run", by=by)


def test_a_start_at_rest_and_a_measurement_at_rest_keep_what_is_conserved():
    switch = System(
        {"on": "a*u*off - b*on", "off": "b*on - a*u*off"},
        parameters={"a": (0.1, 10), "b": (0.1, 10)},
        inputs={"u": (0, 5)},
        initial={"on": 0, "off": 3},
        outputs={"on": "on"},
    )
    t, before, after = np.array([0, 0.1, 0.3, 1, np.inf]), 3 * 2 / 3.5, 3 * 8 / 9.5
    on = after + (before - after) * np.exp(-9.5 * t)
    result = fit(switch, {"t": [-np.inf, *t], "u": [1, 4, 4, 4, 4, 4], "on": [np.nan, *on]})
    assert result.estimates == approx({"a": 2, "b": 1.5}, rel=1e-5)
    t = np.array([0, 1, 1.1, 1.3, 2])
    on = after + (before - after) * np.exp(-9.5 * np.maximum(t - 1, 0))
    result = fit(switch, {"t": t, "u": [1, 4, 4, 4, 4], "on": on}, steady_start=True)
    assert result.estimates == approx({"a": 2, "b": 1.5}, rel=1e-5)


def test_events_fire_once_at_the_start_and_at_the_rows():
    """The times are not exact in binary, and a row at the time of an event shows the state after it."""
    events = [{"at": 0, "every": 0.3, "set": {"x": "x + dose"}}]
    system = System({"x": "-k*x"}, parameters={"k": (0.1, 5), "dose": (0.1, 9)}, initial={"x": 0}, events=events)
    steps = np.array([0, 0, 1, 3, 3, 4, 6, 9, 14, 21])
    x = [2 * np.exp(-1.3 * np.arange(step, -1, -3) / 10).sum() for step in steps]
    assert fit(system, {"t": steps / 10, "x": x}).estimates == approx({"k": 1.3, "dose": 2}, rel=1e-6)


def test_every_seed_finds_the_same_day_of_a_switch():
    system = System(
        {"I": "where(t < day, up, -down)*I", "C": "I"},
        parameters={"up": (0.05, 0.6), "down": (0.01, 0.3), "day": (5, 55)},
        states={"I": (1, 100)},
        initial={"C": 0},
        outputs={"cases": "change(C)"},
        t0=0,
    )
    t = np.arange(61.0)

    def exact(up, down, day, first):
        rise = np.expm1(up * np.minimum(t, day)) / up
        return first * np.diff(rise - np.exp(up * day) * np.expm1(-down * np.maximum(t - day, 0)) / down)

    cases = np.random.default_rng(0).poisson(exact(0.15, 0.08, 23.1, 4))

    def residuals(values):
        mean = exact(*values)
        return np.sqrt(np.abs(2 * (mean - cases + cases * np.log(np.maximum(cases, 1) / mean)))) * np.sign(mean - cases)

    least = min(2 * optimize.least_squares(residuals, [0.15, 0.08, day, 4]).cost for day in np.arange(20.5, 26))
    for seed in range(6):
        result = fit(system, {"t": t[1:], "cases": cases}, noise="poisson", classical=True, seed=seed)
        assert result.sse == approx(least, rel=1e-5) and result.status == "converged"
