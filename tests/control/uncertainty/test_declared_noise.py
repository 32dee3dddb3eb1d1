"""Fits with a [noise] table, against SciPy's minimum of the same likelihood on the closed form."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from tmpinn.control import fit
from tmpinn.surrogate import InputError, System

T = np.linspace(0, 8, 200)
CURVE = 100 * np.exp(-0.5 * T)


def model(noise, priors=(), **ranges):
    tables = {"noise": {"x": noise}, "priors": dict(priors), "states": {"x": (1, 500)}}
    return System({"x": "-k*x"}, parameters={"k": (0.01, 5), **ranges}, **tables)


def censored(values):
    return ["<3" if value < 3 else value for value in values]


def tobit(mean, x, s):
    return np.where(x < 3, stats.lognorm.logcdf(3, s, scale=mean), stats.lognorm.logpdf(x, s, scale=mean))


CASES = {
    "normal(a + b*x)": (
        {"a": 1, "b": 0.1},
        lambda rng: rng.normal(CURVE, 1 + 0.1 * CURVE),
        lambda mean, x, a, b: stats.norm.logpdf(x, mean, a + b * mean),
    ),
    "student(nu, s)": (
        {"nu": 2, "s": 1},
        lambda rng: CURVE + rng.standard_t(2, len(T)),
        lambda mean, x, nu, s: stats.t.logpdf(x, nu, mean, s),
    ),
    "negative_binomial(size)": (
        {"size": 5},
        lambda rng: rng.negative_binomial(5, 5 / (5 + CURVE)),
        lambda mean, x, size: stats.nbinom.logpmf(x, size, size / (size + mean)),
    ),
    "lognormal(s)": ({"s": 0.3}, lambda rng: CURVE * rng.lognormal(0, 0.3, len(T)), tobit),
}


@pytest.mark.parametrize("noise", CASES)
def test_the_optimum_and_its_errors_are_those_of_the_likelihood(noise):
    truth, draw, log_density = CASES[noise]
    x = draw(np.random.default_rng(0))

    def cost(v):
        return -log_density(v[-1] * np.exp(-v[0] * T), x, *v[1:-1]).sum()

    limits = {"xatol": 1e-7, "fatol": 1e-9}
    best = optimize.minimize(cost, [0.5, *truth.values(), 100], method="Nelder-Mead", options=limits)
    steps = np.diag(1e-3 * best.x)
    hessian = [
        [cost(best.x + a + b) - cost(best.x + a - b) - cost(best.x - a + b) + cost(best.x - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(hessian).diagonal()) * 2e-3 * best.x
    system = model(noise, **dict.fromkeys(truth, (0.01, 100)))
    result = fit(system, {"t": T, "x": censored(x) if log_density is tobit else x}, profile=True, bootstrap=100)
    assert (np.array(list(result.estimates.values())) - best.x) / errors == approx(0, abs=0.02)
    assert list(result.standard_errors.values()) == approx(errors, rel=0.2)
    assert result.log_likelihood == approx(-best.fun, abs=1e-3) and result.aic == approx(2 * (len(errors) + best.fun))
    for method in "profile", "bootstrap":
        assert np.ptp(result.intervals[method]["k"]) == approx(3.92 * errors[0], rel=0.3)
    curves = result.curves()
    low, high = (np.interp(T, curves.t, curves[edge]) for edge in ("new_low", "new_high"))
    assert 0.88 < np.mean((low <= x) & (x <= high)) <= 0.99


def test_groups_share_a_level_and_count_a_shared_prior_once():
    rng, times = np.random.default_rng(0), np.tile(T[::20], 3)
    starts, sd = np.repeat([50, 100, 200], 10), np.linspace(1, 5, 30)
    x = rng.normal(starts * np.exp(-0.5 * times), 2 * sd)

    def cost(v):
        data = stats.norm.logpdf(x, np.repeat(v[2:], 10) * np.exp(-v[0] * times), v[1] * sd).sum()
        return -data - stats.norm.logpdf(v[0], 0.4, 0.02), data

    best = optimize.minimize(lambda v: cost(v)[0], [0.5, 2, 50, 100, 200], tol=1e-10).x
    system = model("normal(s*sd)", {"k": "normal(0.4, 0.02)"}, s=(0.1, 10))
    result = fit(system, {"t": times, "x": x, "sd": sd, "id": starts}, group="id", shared=["k", "s"])
    assert list(result.estimates.values()) == approx(best[:2], rel=1e-3)
    assert result.log_likelihood == approx(cost(best)[1], abs=0.01) and result.aic == approx(
        10 - 2 * cost(best)[1], abs=0.02
    )


def test_laplace_noise_ignores_a_wild_value_and_has_fisher_errors():
    x = CURVE + np.random.default_rng(0).laplace(size=len(T))
    x[5] = 1e4
    result = fit(model("laplace(1)"), {"t": T, "x": x})
    slopes = np.column_stack([-T * CURVE, CURVE / 100])
    errors = np.sqrt(np.linalg.inv(slopes.T @ slopes).diagonal())
    assert list(result.standard_errors.values()) == approx(errors, rel=0.05)
    assert np.abs(np.subtract(list(result.estimates.values()), [0.5, 100]) / errors).max() < 3


def test_what_the_noise_cannot_describe_is_refused():
    with pytest.raises(InputError, match="limit of detection"):
        fit(model("poisson").replace(noise={}), {"t": [0, 1, 2], "x": [9, 5, "<3"]}, classical=True)
    with pytest.raises(InputError, match="lacks the measured output y"):
        fit(model("poisson").replace(outputs={"x": "x", "y": "2*x"}), {"t": [0, 1], "x": [9, 5], "y": [9, 5]})
