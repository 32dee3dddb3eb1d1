"""The sampler on densities whose answers are known."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tmpinn.control.sampling import chains, warmup
from tmpinn.control.sampling.proposal import Mode, Target
from tmpinn.surrogate import SolverError


def drawn(log_density, low, high, modes, quick=None):
    modes = [Mode(np.array(values, float), np.array(precision, float)) for values, precision in modes]
    names = [f"x{i}" for i in range(len(low))]
    target = Target(names, np.array(low, float), np.array(high, float), log_density, modes, quick)
    return chains.run_chains(target, 4000, np.random.default_rng(0)).values.reshape(-1, len(low))


def distance(values, cdf):
    """Kolmogorov's, which exceeds 0.035 once in a thousand for 3,000 independent draws."""
    return stats.kstest(values, cdf).statistic


def test_thirty_correlated_unknowns():
    root = np.random.default_rng(1).normal(size=(30, 30))
    precision = root @ root.T + 0.1 * np.eye(30)
    x = drawn(lambda x: -((x @ precision) * x).sum(axis=1) / 2, [-50] * 30, [50] * 30, [([0] * 30, precision)])
    assert distance(((x @ precision) * x).sum(axis=1), stats.chi2(30).cdf) < 0.035


def test_a_thin_ridge_and_an_unknown_of_no_effect():
    mode = [1, 1, 0.9], [[1e6, 1e6, 0], [1e6, 1e6, 0], [0, 0, 0]]
    x = drawn(lambda x: -(((x[:, 0] * x[:, 1] - 1) / 1e-3) ** 2) / 2, [0.1, 0.1, 0], [10, 10, 1], [mode])
    assert distance(x[:, 0], stats.loguniform(0.1, 10).cdf) < 0.035 and distance(x[:, 2], "uniform") < 0.035


def test_heavy_tails():
    x = drawn(lambda x: -np.log1p(x**2).sum(axis=1), [-1e4] * 3, [1e4] * 3, [([0] * 3, 2 * np.eye(3))])
    assert distance(x[:, 0], "cauchy") < 0.035 and np.mean(np.abs(x) > 63.66) == approx(0.01, abs=0.004)


def test_a_funnel_whose_mode_lies_far_from_its_mass():
    def log_density(x):
        return -((x[:, 0] / 1.5) ** 2 + (x[:, 1:] ** 2).sum(axis=1) * np.exp(-x[:, 0]) + 5 * x[:, 0]) / 2

    x = drawn(log_density, [-12, *[-200] * 5], [12, *[200] * 5], [([-5.6, *[0] * 5], np.diag([0.44, *[270] * 5]))])
    assert distance(x[:, 0] / 1.5, "norm") < 0.035


def test_modes_are_weighed_by_their_mass_and_not_their_height():
    def log_density(x):
        wide, narrow = stats.norm.logpdf(x, 2, 0.1).sum(axis=1), stats.norm.logpdf(x, -2, 0.01).sum(axis=1)
        return np.logaddexp(np.log(0.8) + wide, np.log(0.2) + narrow)

    x = drawn(log_density, [-5] * 4, [5] * 4, [([-2] * 4, 1e4 * np.eye(4)), ([2] * 4, 100 * np.eye(4))])
    assert np.mean(x[:, 0] > 0) == approx(0.8, abs=0.025)


def test_modes_that_the_search_missed_are_found():
    modes = [([1, 1, 1], 1e4 * np.eye(3)), ([-1, 1, 1], 1e4 * np.eye(3))]
    x = drawn(lambda x: -(((x**2 - 1) / 0.02) ** 2).sum(axis=1) / 2, [-2] * 3, [3] * 3, modes)
    assert np.bincount((x > 0) @ [1, 2, 4]) / len(x) == approx([1 / 8] * 8, abs=0.025)


@pytest.mark.parametrize("shift", [0.2, 3])
def test_the_error_of_the_quick_density_leaves_no_trace(shift):
    x = drawn(lambda x: -(x[:, 0] ** 2) / 2, [-9], [9], [([0], [[1]])], lambda x: -((x[:, 0] - shift) ** 2) / 2)
    assert distance(x[:, 0], "norm") < 0.035


def test_chains_that_do_not_mix_give_no_draws(monkeypatch):
    """A density that is different at every call traps each chain at a lucky value."""
    for module in chains, warmup:
        monkeypatch.setattr(module, "MOST_THINNING", 8)
    rng = np.random.default_rng(0)
    with pytest.raises(SolverError, match="did not mix: x0"):
        drawn(lambda x: -(x[:, 0] ** 2) / 2 + rng.normal(0, 4, len(x)), [-9], [9], [([0], [[1]])])
