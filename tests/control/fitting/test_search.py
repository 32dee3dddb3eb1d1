"""Where a search ends, what it says about that, and what it runs on."""

import signal

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.linalg import expm

from tmpinn.control import fit
from tmpinn.control.fitting import surrogate_domain
from tmpinn.control.fitting.options import FitOptions
from tmpinn.control.fitting.search import watch
from tmpinn.control.fitting.search.closed_form import ClosedForm
from tmpinn.control.fitting.solvers import on_solver
from tmpinn.control.fitting.study import prepare
from tmpinn.surrogate import InputError, SolverError, System

DECAY = System({"x": "-k*x"}, parameters={"k": (0.1, 2)}, states={"x": (1, 9)})
TIMES = np.linspace(0, 4, 9)


def test_a_fit_at_the_edge_of_the_solver_fails_and_says_where():
    """The data fall through zero, where the logarithm ends."""
    system = System({"x": "0.01*log(x) - k"}, parameters={"k": (0.1, 2)}, initial={"x": 2})
    result = fit(system, {"t": TIMES, "x": 2 - TIMES})
    assert result.status == "failed" and np.isnan(result.standard_errors["k"])
    assert "edge" in result.notes[0] and "the state x" in result.notes[0] and "k = 0.49" in result.notes[0]
    with pytest.raises(SolverError, match="the state x"):
        fit(system, {"t": 30 * TIMES, "x": 2 - TIMES})


def test_known_starting_values_need_a_clear_start():
    system, data = DECAY.replace(initial={"x": 5}), {"t": TIMES + 0.5, "x": 5 * np.exp(-(TIMES + 0.5))}
    with pytest.raises(InputError, match=r"t0 = 0 or t0 = 0\.5"):
        fit(system, data)
    assert fit(system, data, t0=0).estimates["k"] == approx(1)
    assert fit(system, {"t": TIMES[1:] + 1990, "x": 5.001 * np.exp(-TIMES[:-1])}).estimates["k"] == approx(1, rel=1e-3)


def test_scales_offsets_and_noise_levels_come_in_closed_form():
    wide = dict.fromkeys(("scale", "factor", "s", "w"), (1e-5, 1e5))
    system = DECAY.replace(
        outputs={"y": "scale*x + offset", "z": "factor*x^2"},
        parameters={"k": (0.1, 2), "offset": (-9, 9), **wide},
        noise={"y": "normal(s)", "z": "lognormal(2*w)"},
    )
    x, (y, z) = 3 * np.exp(-0.7 * TIMES), np.random.default_rng(0).uniform(1, 5, (2, len(TIMES))) + np.exp(2 - TIMES)
    problem = on_solver(prepare(system, {"t": TIMES, "y": y, "z": z}, FitOptions()).problem)
    values = np.array([[0.7, 5, 300, 1e-3, 1e-2, 1e3, 3]])
    cost = ClosedForm(problem).solve(values, np.zeros(1, int), 0.0, "static")
    (scale, offset), logs = np.polyfit(x, y, 1), np.log(z / x**2)
    best = [0.7, offset, scale, np.exp(logs.mean()), np.std(y - scale * x), logs.std() / 2, 3]
    assert values[0] == approx(best, rel=1e-5) and cost == approx(problem.measure(values, np.zeros(1, int)).cost)


def test_stiff_rates_over_ten_decades_need_no_guess():
    rates = {"a": 300, "b": 40, "c": 0.5, "d": 0.02, "e": 2e-3, "f": 7}
    system = System(
        {"x": "b*y - (a + f)*x", "y": "a*x - (b + c)*y + d*z", "z": "c*y - (d + e)*z"},
        parameters=dict.fromkeys([*rates, "scale", "s"], (1e-5, 1e5)),
        initial={"x": 1, "y": 0, "z": 0},
        outputs={"x": "x", "y": "y", "z": "scale*z"},
        noise=dict.fromkeys("xyz", "lognormal(s)"),
        t0=0,
    )
    a, b, c, d, e, f = rates.values()
    t, matrix = np.logspace(-3, 2.5, 23), np.array([[-a - f, b, 0], [a, -b - c, d], [0, c, -d - e]])
    clean = np.array([expm(matrix * time)[:, 0] for time in t]) * [1, 1, 50]
    noisy = clean * np.exp(np.random.default_rng(0).normal(0, 0.01, clean.shape))
    result = fit(system, pd.DataFrame(noisy, columns=list("xyz")).assign(t=t), starts=48, progress=False)
    assert result.status == "converged"
    assert result.estimates["s"] < np.sqrt(np.mean(np.log(noisy / clean) ** 2))
    for name, truth in (rates | {"scale": 50}).items():
        assert abs(result.estimates[name] - truth) < 4 * result.standard_errors[name]


@pytest.fixture
def ctrl_c_raises():
    """A shell's background job ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_long_search_shows_its_best_value_and_keeps_it_on_ctrl_c(monkeypatch, capsys, ctrl_c_raises):
    looks, look = [], watch.Watch.__call__

    def interrupting(self, costs=None):
        stops = look(self, costs)
        if costs is not None and not looks:
            looks.append(costs.min())
            signal.raise_signal(signal.SIGINT)
        return stops

    monkeypatch.setattr(watch, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(watch.Watch, "__call__", interrupting)
    result = fit(DECAY, {"t": TIMES, "x": 5 * np.exp(-TIMES) + 0.1 * np.cos(9 * TIMES)})
    assert result.status == "not converged" and "interrupted" in result.notes[0] and result.sse <= looks[0] * 1.001
    assert "Fitting: " in capsys.readouterr().err and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_surrogate_is_trained_where_the_forecast_says_so_and_changes_nothing(monkeypatch):
    system = DECAY.replace(equations={"x": "-k*x/(1 + exp(-x))"})
    data = {"t": TIMES, "x": 5 * np.exp(-TIMES) + 0.1 * np.cos(9 * TIMES)}
    plain = fit(system, data, classical=True)
    monkeypatch.setattr(surrogate_domain, "_TRAINING_WORK", 1e3)
    quick = fit(system, data, classical=True, progress=False)
    assert (plain.search["flow"], quick.search["flow"]) == ("solver", "surrogate")
    assert quick.estimates == approx(plain.estimates, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheat": "a"}, "Did you mean 'sheet'"),
        ({"starts": 0}, "whole number"),
        ({"shared": "k"}, "group= or --group"),
        ({"fixed": {"k": np.nan}}, "finite"),
        ({"fixed": {"k": 1, "x(0)": 2}}, "nothing to estimate"),
        ({"fixed": ["k"]}, "dict"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        fit(DECAY, {"t": TIMES, "x": TIMES}, **options)
