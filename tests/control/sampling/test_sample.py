"""Posteriors of fits, against quadrature, posteriordb and simulation-based calibration."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tmpinn.control import load_prior, sample
from tmpinn.surrogate import InputError, System

DECAY = System({"x": "-k*x"}, parameters={"k": (0.05, 3)}, states={"x": (1, 30)})
T = np.linspace(0, 4, 6)
X = 10 * np.exp(-0.7 * T) + np.array([0.4, -0.9, 0.6, -0.3, 0.8, -0.5])


def distance(draws, grid, density):
    return stats.kstest(
        draws, lambda x: np.interp(x, grid, (np.cumsum(density) - density / 2) / density.sum())
    ).statistic


def test_an_unknown_noise_level_is_integrated_out():
    k, start = np.linspace(0.05, 3, 600), np.linspace(1, 30, 600)
    squares = np.square(start[:, None] * np.exp(-k[:, None, None] * T) - X).sum(axis=2)
    result = sample(DECAY, {"t": T, "x": X})
    assert list(result.draws) == ["k", "x(0)"] and len(result.draws) == 4000
    assert distance(result.draws["k"], k, (squares ** (-len(T) / 2)).sum(axis=1)) < 0.035
    for twin in copy.deepcopy(result), pickle.loads(pickle.dumps(result)):
        assert twin.draws.equals(result.draws) and twin.to_arviz().posterior["k"].size == 4000
    assert sample(DECAY, {"t": T, "x": X}).draws.equals(result.draws)
    assert load_prior(result).covariance(["k", "x(0)"]) == approx(result.draws.cov().to_numpy())


def test_a_prior_decides_between_mirror_images():
    system = DECAY.replace(equations={"x": "-r^2*x"}, parameters={"r": (-2, 2)}, priors={"r": "normal(0.5, 1)"})
    r = np.linspace(-2, 2, 4000)
    squares = np.square(10 * np.exp(-(r[:, None] ** 2) * T) - X).sum(axis=1)
    draws = sample(system, {"t": T, "x": X}, fixed={"x(0)": 10}).draws["r"]
    assert distance(draws, r, squares ** (-len(T) / 2) * stats.norm.pdf(r, 0.5)) < 0.035


@pytest.mark.parametrize("shared", [[], ["k"]])
def test_groups(shared):
    table = {"t": np.tile(T, 2), "x": np.append(X, 2 * X), "id": np.repeat(["a", "b"], len(T))}
    result = sample(DECAY, table, 2000, group="id", shared=shared, sigma={"x": 0.1})
    assert list(result.draws) == (["k", "x(0)[a]", "x(0)[b]"] if shared else ["k[a]", "x(0)[a]", "k[b]", "x(0)[b]"])
    for label, own in result.groups.items():
        assert own.draws.mean().to_dict() == approx(own.fit.estimates, rel=0.005)
        assert own.draws.std().to_dict() == approx(own.fit.standard_errors, rel=0.08)
        from_fit = load_prior(result.fit, label).draw(DECAY, np.random.default_rng(0), 2400)
        assert from_fit["x(0)"].mean() == approx(own.fit.estimates["x(0)"], rel=0.005)


def test_the_truth_has_a_uniform_rank_among_the_draws():
    """Simulation-based calibration. benchmarks/posterior.py runs it at length."""
    priors = {"k": "lognormal(-1, 0.5)", "s": "lognormal(-1, 0.5)"}
    ranges = {"k": (0.01, 10), "s": (0.01, 10)}
    system = DECAY.replace(parameters=ranges, initial={"x": 10}, noise={"x": "lognormal(s)"}, priors=priors)
    rng, count = np.random.default_rng(0), 24
    k, s = rng.lognormal(-1, 0.5, (2, count, 1))
    x = 10 * np.exp(-k * T + s * rng.normal(size=(count, len(T))))
    table = {"id": np.arange(count).repeat(len(T)), "t": np.tile(T, count), "x": x.ravel()}
    groups = sample(system, table, 500, group="id", progress=False).groups.values()
    for name, truths in ("k", k), ("s", s):
        ranks = [np.mean(group.draws[name] < truth) for group, truth in zip(groups, truths.ravel(), strict=True)]
        assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_the_command_matches_posteriordb_on_lynx_and_hare(shared_data, run):
    files = shared_data / "lynx_hare_bayes.toml", shared_data / "lynx_hare.csv"
    status, out, _ = run("sample", *files, "--draws", 10_000, "-o", "posterior.json")
    assert status == 0 and "21 of 21 rows used" in out and "R-hat" in out
    assert Path("lynx_hare_bayes-pairs.png").exists() and Path("lynx_hare_bayes-predictive.png").exists()
    reference = json.loads((shared_data / "lynx_hare_posterior.json").read_text())
    draws = json.loads(Path("posterior.json").read_text())["draws"]
    for name, right in reference["unknowns"].items():
        assert np.quantile(draws[name], reference["levels"]) == approx(right["quantiles"], abs=0.15 * right["sd"])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"t": T, "x": X}, {"draws": 0}, "whole number"),
        ({"t": T, "x": X}, {"objective": print}, r"\[noise\]"),
        ({"t": T[:2], "x": X[:2]}, {}, "too few measurements"),
    ],
)
def test_what_has_no_posterior_is_explained(table, options, message):
    with pytest.raises(InputError, match=message):
        sample(DECAY, table, **options)
