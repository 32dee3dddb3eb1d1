"""Likelihoods and priors, against SciPy's distributions."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

from tmpinn.control.fitting.noise import noise_model, without_noise
from tmpinn.control.fitting.priors import priors_of
from tmpinn.surrogate import InputError, System
from tmpinn.surrogate.symbolic.calculus import jacobian
from tmpinn.surrogate.symbolic.graph import ZERO, Function, dot, variable

MODEL = System({"x": "-k*x"}, parameters={"k": (0.01, 9), "a": (0.1, 9), "b": (0.1, 90)}, states={"x": (-5, 9)})
X, A, B, MEASURED, CENSORING = (variable(name) for name in ("x", "a", "b", "@y", "@censoring"))
NOISES = {
    "normal(a + b*x/50)": lambda x, a, b: stats.norm(x, a + b * x / 50),
    "lognormal(a)": lambda x, a, b: stats.lognorm(a, scale=x),
    "laplace(a)": lambda x, a, b: stats.laplace(x, a),
    "loglaplace(a)": lambda x, a, b: stats.loglaplace(1 / a, scale=x),
    "student(b, a)": lambda x, a, b: stats.t(b, x, a),
    "poisson": lambda x, a, b: stats.poisson(x),
    "negative_binomial(b)": lambda x, a, b: stats.nbinom(b, b / (b + x)),
}


def evaluated(text, point, measured, censoring=None):
    """The cost, half its gradient and half its curvature in x, a and b, as a fit sums them."""
    noise = noise_model(MODEL.replace(noise={"x": text})).expected()
    terms = noise.likelihood("x", {"x": X}, MEASURED, ZERO if censoring is None else CENSORING)
    slopes = list(zip(*jacobian(terms.arguments, [X, A, B]), strict=True))
    gradient = [dot(terms.scores, column) for column in slopes]
    curvature = [dot(terms.information, map(lambda u, v: u * v, one, other)) for one in slopes for other in slopes]
    function = Function([X, A, B, MEASURED, CENSORING], [terms.cost, *gradient, *curvature])
    values = function.on_arrays([*point, measured, censoring or 0])
    return values[0], values[1:4], values[4:].reshape(3, 3, -1)


@pytest.mark.parametrize("text", NOISES)
@pytest.mark.parametrize("censoring", [None, -1, 0, 1])
def test_cost_and_gradient_are_those_of_the_distribution(text, censoring):
    counts = text.startswith(("poisson", "negative"))
    if counts and censoring:
        assert not noise_model(MODEL.replace(noise={"x": text})).allows(np.ones((1, 1)), ["x"], censoring)
        return
    rng = np.random.default_rng(0)
    point = np.exp(rng.uniform(np.log([[1], [0.3], [0.5]]), np.log([[30], [3], [300]]), (3, 200)))
    measured = rng.integers(0, 40, 200) if counts else rng.uniform(0.1, 30, 200)
    method = "logpmf" if counts else {-1: "logcdf", 1: "logsf"}.get(censoring, "logpdf")

    def exact(point):
        return -2 * getattr(NOISES[text](*point), method)(measured)

    cost, gradient, _ = evaluated(text, point, measured, censoring)
    np.testing.assert_allclose(cost, exact(point), rtol=1e-7, atol=1e-8)
    for slope, step in zip(gradient, 1e-5 * np.eye(3)[:, :, None] * point, strict=True):
        difference = (exact(point + step) - exact(point - step)) / (4 * step.sum(axis=0))
        np.testing.assert_allclose(slope, difference, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("text", NOISES)
def test_the_information_is_the_variance_of_the_score_of_its_own_draws(text):
    point, noise = (12.0, 0.4, 4.0), noise_model(MODEL.replace(noise={"x": text}))
    shape = noise.shape_values("x", {"x": point[0]}, {"a": point[1], "b": point[2]})
    draws = noise.of("x").distribution.draw(np.full(100_000, point[0]), shape, np.random.default_rng(0))
    _, gradient, curvature = evaluated(text, point, draws)
    sizes = gradient.std(axis=1) + 1e-12
    np.testing.assert_allclose(gradient.mean(axis=1) / sizes, 0, atol=0.02)
    np.testing.assert_allclose((curvature.mean(axis=2) - np.cov(gradient)) / np.outer(sizes, sizes), 0, atol=0.07)


PRIORS = {
    "normal(1, 0.01)": stats.norm(1, 0.01),
    "Log-Normal(log(2), 1)": stats.lognorm(1, scale=2),
    "cauchy(-1, 2)": stats.cauchy(-1, 2),
    "student(3, 1, 2)": stats.t(3, 1, 2),
    "laplace(1, 0.5)": stats.laplace(1, 0.5),
    "loglaplace(0, 0.5)": stats.loglaplace(2),
    "uniform(2, 30)": stats.uniform(2, 28),
    "loguniform(1e-6, 3)": stats.loguniform(1e-6, 3),
    "gamma(3, 0.5)": stats.gamma(3, scale=0.5),
    "exponential(2)": stats.expon(scale=2),
    "chisquare(1)": stats.chi2(1),
    "rayleigh(2)": stats.rayleigh(scale=2),
}


@pytest.mark.parametrize("text", PRIORS)
def test_a_prior_is_its_distribution_cut_off_at_the_range(text):
    priors, exact = priors_of(MODEL.replace(priors={"x(0)": text}), ["x(0)", "k"]), PRIORS[text]
    draws = pickle.loads(pickle.dumps(priors)).draw([-5, 1], [9, 2], 5000, np.random.default_rng(0))
    levels = (exact.cdf(draws[:, 0]) - exact.cdf(-5)) / (exact.cdf(9) - exact.cdf(-5))
    assert stats.kstest(levels, "uniform").pvalue > 0.01 and stats.kstest(draws[:, 1] - 1, "uniform").pvalue > 0.01
    cost, slope, curvature = priors(draws[:50])
    assert np.ptp(cost[:, 0] + 2 * exact.logpdf(draws[:50, 0])) < 1e-9 and (curvature >= 0).all()
    difference = (priors(draws[:50] * (1 + 1e-7))[0] - cost) / (2e-7 * draws[:50])
    np.testing.assert_allclose(slope, difference, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"noise": {"x": "norml(a)"}}, "Did you mean 'normal'"),
        ({"noise": {"x": "normal(x, a)"}}, r"write normal\(sd\)"),
        ({"noise": {"x": "normal(0)"}}, "above 0"),
        ({"noise": {"x": "2*normal(a)"}}, "not a distribution"),
        ({"priors": {"x": "normal(0, 1)"}}, r"x\(0\)"),
        ({"priors": {"k": "normal(a, 1)"}}, "numbers or constants"),
        ({"priors": {"k": "loguniform(0, 1)"}}, "above 0"),
        ({"priors": {"k": "uniform(10, 20)"}}, "0 all over the range"),
    ],
)
def test_a_bad_table_is_explained(tables, message):
    system = MODEL.replace(**tables)
    with pytest.raises(InputError, match=message):
        noise_model(system)
        priors_of(system, ["k"]).bounds([0.01], [9])


def test_noise_reads_columns_and_can_be_taken_away():
    system = MODEL.replace(noise={"x": "normal(max(a*sd, k))"}, priors={"a": "normal(1, 1)", "k": "normal(1, 1)"})
    noise = noise_model(system)
    assert noise.columns == ["sd"] and copy.deepcopy(noise) == pickle.loads(pickle.dumps(noise)) == noise
    plain = without_noise(system, keep_priors=True)
    assert plain.parameters == ("k", "b") and list(plain.spec.priors) == ["k"] and not plain.spec.noise
