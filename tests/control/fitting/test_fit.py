"""Fits of curves that have a closed form, against SciPy's fit of that form."""

import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import by_scipy
from scipy import optimize, stats

from tmpinn.control import fit, load_prior
from tmpinn.surrogate import InputError, System, train

GROWTH = System({"N": "r*N*(1 - N/K)"}, parameters={"r": (0.05, 2), "K": (80, 1000)}, states={"N": (0.1, 50)}, t0=0)
TIMES, TRUTH = np.linspace(0.5, 12, 24), (0.8, 200, 4)


def logistic(t, r, capacity, first):
    return capacity / (1 + (capacity / first - 1) * np.exp(-r * t))


def table(seed=0, truth=TRUTH, **columns):
    noise = np.random.default_rng(seed).normal(0, 3, len(TIMES))
    return pd.DataFrame({"t": TIMES, "N": logistic(TIMES, *truth) + noise, **columns})


def fitted(data, system=GROWTH, **options):
    return fit(system, data, progress=False, **options)


def values(named):
    return np.array(list(named.values()))


@pytest.mark.parametrize("flow", ["solver", "surrogate"])
def test_estimates_and_errors_are_those_of_least_squares(flow):
    data = table()
    best, covariance = optimize.curve_fit(logistic, data.t, data.N, TRUTH)
    result = fitted(data, GROWTH if flow == "solver" else train(GROWTH.replace(horizon=0.5), progress=False))
    assert result.search["flow"] == flow and result.status == "converged"
    np.testing.assert_allclose(values(result.estimates), best, rtol=1e-4)
    np.testing.assert_allclose(result.covariance, covariance, rtol=1e-3)
    assert result.sse == pytest.approx(np.square(logistic(data.t, *best) - data.N).sum(), rel=1e-6)
    assert np.square(result.residuals().residual).sum() == pytest.approx(result.sse)


@pytest.mark.parametrize("case", ["log", "poisson", "objective"])
def test_other_noise_reaches_its_own_optimum(case):
    counts = np.random.default_rng(0).poisson(logistic(TIMES, *TRUTH)).clip(1)
    cost, options = {
        "log": (lambda mean: np.square(np.log(mean / counts)).sum(), {"noise": "log", "classical": True}),
        "poisson": (lambda mean: -stats.poisson.logpmf(counts, mean).sum(), {"noise": "poisson"}),
        "objective": (
            lambda mean: np.log1p(np.square((mean - counts) / 10)).sum(),
            {"objective": lambda fitted, measured, _: jnp.log1p(jnp.square((fitted - measured) / 10)).sum()},
        ),
    }[case]
    limits = {"xatol": 1e-7, "fatol": 1e-10}
    best = optimize.minimize(lambda v: cost(logistic(TIMES, *v)), TRUTH, method="Nelder-Mead", options=limits).x
    np.testing.assert_allclose(values(fitted({"t": TIMES, "N": counts}, **options).estimates), best, rtol=2e-3)


def test_known_sigma_gives_absolute_errors():
    data = table()
    _, covariance = optimize.curve_fit(logistic, data.t, data.N, TRUTH, sigma=np.full(24, 7.0), absolute_sigma=True)
    np.testing.assert_allclose(fitted(data, sigma={"N": 7}).covariance, covariance, rtol=1e-3)


def test_intervals_cover_the_truth_95_times_in_100():
    cohort = pd.concat(table(seed, subject=seed) for seed in range(600))
    groups = fitted(cohort, group="subject", profile=True, bootstrap=200).groups.values()
    for method in "linear", "profile", "bootstrap":
        low, high = np.array([list(group.intervals[method].values()) for group in groups]).T
        coverage = ((low.T <= TRUTH) & (high.T >= TRUTH)).mean(axis=0)
        assert ((coverage >= 0.92) & (coverage <= 0.98)).all(), method


def test_shared_and_fixed_unknowns_match_a_joint_fit():
    cohort = pd.concat(table(i, (0.8, capacity, 4), plot=f"p{i}") for i, capacity in enumerate((100, 200, 300)))
    best, covariance = optimize.curve_fit(
        lambda t, r, *sizes: logistic(t, r, np.repeat(sizes, len(TIMES)), 4), cohort.t, cohort.N, (1, 90, 190, 290)
    )
    result = fitted(cohort, group="plot", shared=["r"], fixed={"N(0)": 4})
    assert result.estimates == pytest.approx({"r": best[0]}, rel=1e-4)
    assert [group.estimates["K"] for group in result.groups.values()] == pytest.approx(best[1:], rel=1e-4)
    assert result.standard_errors["r"] == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-3)


def test_one_failed_group_does_not_sink_the_rest():
    result = fitted(pd.concat([table(id="good"), table(id="empty").assign(N=np.nan)]), group="id")
    assert result.status == "partial" and result.groups["empty"].status == "failed"
    assert result.groups["good"].sse == pytest.approx(fitted(table()).sse)


def test_a_bound_and_an_unidentified_pair_are_reported():
    bounded = fitted(table(), GROWTH.replace(parameters={"r": (0.05, 0.6), "K": (10, 1000)}), solver=True)
    assert bounded.on_bound == {"r": "high"} and bounded.estimates["r"] == 0.6
    ranges = {"a": (0.1, 3), "b": (0.1, 3), "K": (10, 1000)}
    result = fitted(table(), GROWTH.replace(equations={"N": "a*b*N*(1 - N/K)"}, parameters=ranges), solver=True)
    assert result.unidentified == ["a", "b"] and np.isnan(result.standard_errors["a"])
    assert result.standard_errors["K"] == pytest.approx(fitted(table()).standard_errors["K"], rel=1e-2)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_oscillation_with_a_hidden_state_needs_no_guess(seed):
    ranges = {"parameters": {"w": (0.5, 30), "c": (0, 1)}, "states": {"x": (-3, 3), "v": (-10, 10)}}
    system = System({"x": "v", "v": "-w^2*sin(x) - c*v"}, outputs={"x": "x"}, **ranges)
    times = np.arange(600) / 10
    clean = by_scipy(system, np.array([[1.5, 0]]), np.array([[6.3, 0.02]]), times)[0, :, 0]
    noise = np.random.default_rng(0).normal(0, 0.1, len(times))
    result = fitted({"t": times, "x": clean + noise}, system, seed=seed)
    assert result.sse <= noise @ noise and result.estimates["w"] == pytest.approx(6.3, rel=1e-3)


def test_stiff_equations_are_fitted_on_the_solver():
    system = System(
        {"A": "-k1*A + k3*B*C", "B": "k1*A - k3*B*C - 3e7*B^2", "C": "3e7*B^2"},
        parameters={"k1": (1e-3, 1), "k3": (1e2, 1e6)},
        initial={"A": 1, "B": 0, "C": 0},
        t0=0,
    )
    times = np.logspace(-1, 4, 12)
    states = by_scipy(system, np.array([[1.0, 0, 0]]), np.array([[0.04, 1e4]]), times, method="LSODA")[0]
    result = fitted({"t": times, "A": states[:, 0]}, system)
    assert result.estimates == pytest.approx({"k1": 0.04, "k3": 1e4}, rel=1e-4) and result.search["flow"] == "solver"


@pytest.mark.parametrize("kind", ["hold", "linear"])
def test_inputs_are_held_or_interpolated(kind):
    system = System({"x": "gain*u"}, parameters={"gain": (0, 5)}, inputs={"u": (0, 1)}, initial={"x": 0})
    rng = np.random.default_rng(0)
    times, u = np.sort(rng.uniform(0, 10, 30)), rng.uniform(size=30)
    areas = np.diff(times) * (u[:-1] if kind == "hold" else (u[:-1] + u[1:]) / 2)
    result = fitted({"t": times, "u": u, "x": 1.7 * np.append(0, areas.cumsum())}, system, inputs=kind)
    assert result.estimates["gain"] == pytest.approx(1.7, rel=1e-6)


def test_a_result_serves_as_a_prior_directly_or_from_json(tmp_path):
    result = fitted(table())
    (tmp_path / "fit.json").write_text(json.dumps(result.to_dict()))
    for prior in load_prior(result), load_prior(tmp_path / "fit.json"):
        assert prior.values == result.estimates and prior.duration == TIMES[-1]
        np.testing.assert_allclose(prior.covariance(list(result.estimates)), result.covariance)


def test_a_small_fit_trains_nothing_and_new_data_compile_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPINN_CACHE", str(tmp_path))
    system = GROWTH.replace(parameters={"r": (0.05, 4), "K": (10, 900)})
    fitted(table(0), system)
    entries = sorted(tmp_path.rglob("*"))
    assert entries and not any(path.parent.name == "surrogates" for path in entries)
    fitted(table(1), system, seed=5)
    assert sorted(tmp_path.rglob("*")) == entries


ROWS = [(f"{t:g}", f"{n:.2f}") for t, n in table().to_numpy()]


def lines(separator=",", rows=ROWS):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffTime (d);n\r\n" + lines(";").replace(".", ",").replace("\n", "\r\n"),
        "Growth of culture 7\n\n# counted daily\nT\tN\n" + lines("\t") + "\n\n",
        "N,t,note\n" + lines(",", [(n, t, '"a, b"') for t, n in ROWS[::-1]]),
        "t,N\n" + lines() + ",\n13,NA\n14,\n",
    ],
    ids=["European Excel", "title and tabs", "reversed with notes", "gaps"],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    (tmp_path / "clean.csv").write_text("t,N\n" + lines())
    (tmp_path / "saved.csv").write_text(text, newline="")
    assert fitted(tmp_path / "saved.csv").sse == pytest.approx(fitted(tmp_path / "clean.csv").sse, rel=1e-7)


def test_dates_in_a_workbook_count_days_from_t0(tmp_path):
    data = table()
    dated = pd.DataFrame({"date": pd.Timestamp("2020-02-20") + pd.to_timedelta(data.t, "D"), "N": data.N})
    dated.to_excel(tmp_path / "dated.xlsx", index=False)
    assert fitted(tmp_path / "dated.xlsx", t0="2020-02-20").estimates == pytest.approx(fitted(data).estimates, rel=1e-4)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no table"),
        ("t,N\n", {}, "no (rows|measurements|data)"),
        ("t,count\n1,2\n", {}, "--column"),
        ("t,N\n1,2\n2,many\n", {}, "line 3"),
        ("t,N\n1,2\n2,-1\n", {"noise": "log"}, "above 0"),
        ("t,N\n-1,2\n2,3\n", {}, "earlier than t0"),
        ("date,N\n01/02/2020,2\n03/04/2020,3\n05/05/2020,4\n", {"t0": "2020-01-01"}, "day-first"),
        ("t,N\n1,2\n2,3\n", {"group": "subject"}, "no column 'subject'"),
    ],
)
def test_bad_data_are_explained(tmp_path, text, options, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        fitted(tmp_path / "bad.csv", **options)
