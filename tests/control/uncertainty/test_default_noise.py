"""A fit with no [noise]: its tests of the residuals, and how often its intervals hold the truth."""

import copy
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, signal, stats

from tmpinn.control import fit
from tmpinn.surrogate import InputError, System

MODEL = System({"a": "-k*a", "b": "-q*b"}, parameters={"k": (0.1, 2), "q": (0.1, 2)}, initial={"a": 1e3, "b": 1e-3})
T = np.linspace(0, 5, 41)
A, B = 1e3 * np.exp(-0.5 * T), 1e-3 * np.exp(-T)
REPEATS = 200


def cohort(columns, **options):
    count = len(columns["a"])
    table = {"id": np.arange(count).repeat(len(T)), "t": np.tile(T, count)}
    table |= {name: values.ravel() for name, values in columns.items()}
    return fit(MODEL, table, group="id", fixed={} if "b" in columns else {"q": 1}, progress=False, **options)


def single(a, system=MODEL, **options):
    return fit(system, {"t": T, "a": a}, fixed={"q": 1}, **options)


def coverage(result, name="k", truth=0.5, method="linear"):
    low, high = np.transpose([group.intervals[method][name] for group in result.groups.values()])
    return np.mean((low <= truth) & (truth <= high))


def white(seed=0, count=REPEATS):
    return np.random.default_rng(seed).normal(size=(count, len(T)))


def correlated(seed=0, count=REPEATS):
    shocks = np.random.default_rng(seed).normal(size=(count, 100 + len(T)))
    return signal.lfilter([0.6], [1, -0.8], shocks)[:, 100:]


def overdispersed():
    return np.random.default_rng(0).negative_binomial(10, 10 / (10 + A), (REPEATS, len(T)))


CASES = {
    "level": lambda: ({"a": A + 10 * white(), "b": B + 1e-5 * white(1)}, {}),
    "spread": lambda: ({"a": A * (1 + 0.1 * white())}, {}),
    "independence": lambda: ({"a": A + 10 * correlated()}, {}),
    "poisson": lambda: ({"a": overdispersed()}, {"noise": "poisson"}),
}


@pytest.mark.parametrize("assumption", CASES)
def test_intervals_hold_the_truth_where_an_assumption_fails(assumption):
    columns, options = CASES[assumption]()
    result = cohort(columns, profile=True, bootstrap=40 * (assumption != "level"), **options)
    groups = result.groups.values()
    assert np.mean([assumption in group.rejected for group in groups]) > 0.9
    assert all(group.notes[0].startswith("Residuals: ") for group in groups if group.rejected)
    assert all(0.88 <= coverage(result, method=method) <= 0.995 for method in ("linear", "profile"))
    spread = np.std([group.estimates["k"] for group in groups])
    assert 0.8 < np.median([group.standard_errors["k"] for group in groups]) / spread < 1.6
    if assumption == "level":
        assert coverage(result, "q", 1) >= 0.88
    else:
        # The extreme percentiles of only 40 repeats hold 90%.
        assert coverage(result, method="bootstrap") >= 0.83
    if assumption in ("independence", "poisson"):
        assert coverage(cohort(columns, classical=True, **options)) < 0.7


def test_well_behaved_data_keep_the_answer_of_least_squares():
    columns = {"a": A + 10 * white(count=400)}
    default, classical = cohort(columns), cohort(columns, classical=True)
    pairs = list(zip(default.groups.values(), classical.groups.values(), strict=True))
    same = [
        ours.estimates == plain.estimates and ours.standard_errors == plain.standard_errors for ours, plain in pairs
    ]
    assert np.mean(same) > 0.9 and same == [not ours.rejected for ours, _ in pairs]
    assert 0.92 <= coverage(default) <= 0.98


def test_a_model_that_misfits_its_counts_gets_the_dispersion_of_its_own_residuals(shared_data):
    result = fit(shared_data / "boarding_school.toml", shared_data / "boarding_school.csv", noise="poisson")
    assert "poisson" in result.rejected and result.residuals().standardised.std() == approx(1, abs=0.25)


def test_a_short_record_is_not_given_a_spread_that_trusts_its_last_points(shared_data):
    files = shared_data / "theophylline.toml", shared_data / "theophylline.csv"
    default, plain = (fit(*files, group="subject", classical=flag).groups.values() for flag in (False, True))
    assert all(a.standard_errors["ke"] > 0.3 * b.standard_errors["ke"] for a, b in zip(default, plain, strict=True))


def test_exact_data_are_not_tested():
    result = fit(MODEL, {"t": T, "a": A, "b": B})
    assert result.estimates == approx({"k": 0.5, "q": 1}, rel=1e-4) and not result.rejected


def test_groups_that_share_an_unknown_and_differ_from_each_other_widen_it():
    """Each group's own offset is no part of the model, so only the number of groups counts as evidence."""
    rng, errors, estimates = np.random.default_rng(0), [], []
    for seed in range(12):
        result = cohort({"a": A + 5 * white(seed, 10) + rng.normal(0, 20, (10, 1))}, shared=["k"])
        errors.append(result.standard_errors["k"])
        estimates.append(result.estimates["k"])
    assert 0.6 < np.mean(errors) / np.sqrt(np.mean(np.square(np.subtract(estimates, 0.5)))) < 1.6


@pytest.mark.parametrize("noise", ["additive", "log", "poisson", "sigma"])
def test_the_log_likelihood_is_that_of_the_noise(noise):
    counts = np.random.default_rng(0).poisson(A)
    result = single(counts, classical=True, **({"sigma": {"a": 9}} if noise == "sigma" else {"noise": noise}))
    curve, level = 1e3 * np.exp(-result.estimates["k"] * T), np.sqrt(result.sse / len(T))
    exact, parameters = {
        "additive": (stats.norm.logpdf(counts, curve, level), 2),
        "log": (stats.lognorm.logpdf(counts, level, scale=curve), 2),
        "poisson": (stats.poisson.logpmf(counts, curve), 1),
        "sigma": (stats.norm.logpdf(counts, curve, 9), 1),
    }[noise]
    assert result.log_likelihood == approx(exact.sum(), abs=1e-4)
    assert (result.aic, result.bic) == approx(np.array([2, np.log(len(T))]) * parameters - 2 * exact.sum(), abs=1e-3)


def test_a_wide_positive_range_has_its_interval_on_the_log_scale():
    a = A + 300 * white(3)[0]
    result, plain = single(a), single(a, classical=True)
    assert np.prod(result.intervals["linear"]["k"]) == approx(result.estimates["k"] ** 2)
    assert np.mean(plain.intervals["linear"]["k"]) == approx(plain.estimates["k"])


def test_priors_are_weighed_against_the_estimated_noise():
    a, informed = A + 100 * white(3)[0], MODEL.replace(priors={"k": "normal(0.4, 0.02)"})
    variance, result = single(a).residual_scale ** 2, single(a, informed)
    best = optimize.minimize_scalar(
        lambda k: np.square(1e3 * np.exp(-k * T) - a).sum() / variance + ((k - 0.4) / 0.02) ** 2, (0.3, 0.6)
    )
    assert result.estimates["k"] == approx(best.x, rel=1e-5) and result.standard_errors["k"] < 0.02
    assert single(a, informed, classical=True).estimates == approx(single(a).estimates)
    with pytest.raises(InputError, match="too few"):
        fit(informed, {"t": [1], "a": [600]}, fixed={"q": 1}, t0=0)


def test_a_sigma_that_is_far_too_small_is_questioned():
    assert "larger than its sigma" in single(A + 10 * white()[0], sigma={"a": 1}).notes[-1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_a_copy_of_a_result_has_its_curves(duplicate):
    result = single(A * (1 + 0.2 * white()[0]))
    twin, curves = duplicate(result), result.curves()
    assert twin.curves().equals(curves) and twin.residuals().equals(result.residuals())
    assert twin.to_dict()["table"] == result.to_dict()["table"] and twin.data["rows_used"] == len(T)
    width = (curves.new_high - curves.new_low) / curves.fitted
    assert (curves.new_low >= 0).all() and width.iloc[-1] < 3 * width.iloc[0]
    assert result.residuals().standardised.std() == approx(1, abs=0.1)
