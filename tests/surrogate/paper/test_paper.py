import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

from tmpinn.surrogate import DomainError, InputError, Surrogate, System, train
from tmpinn.surrogate.api import METHODS
from tmpinn.surrogate.learned.paper_network import Weights, network_series
from tmpinn.surrogate.paper import methods
from tmpinn.surrogate.paper.losses import Losses
from tmpinn.surrogate.support.devices import float64

PAPER = METHODS[1:]
HORIZON, X0, Y0, RATE, START = 1.5, 0.3, -0.2, 1.2, 0.7
# Logistic growth, and a state that it drives together with the clock.
SOLVABLE = System(
    {"x": "r*x*(1 - x)", "y": "r*x + cos(t)"},
    states={"x": (0.1, 0.9), "y": (-1, 1)},
    parameters={"r": (0.5, 1.5)},
    horizon=HORIZON,
    clock=(0, 1),
)
S = sympy.Symbol("s")


def solution(xp, t):
    growth = 1 - X0 + X0 * xp.exp(RATE * t)
    return [X0 * xp.exp(RATE * t) / growth, Y0 + xp.log(growth) + xp.sin(START + t) - xp.sin(START)]


def series(formulas):
    """A curve in the sense of `Losses`, differentiated by SymPy."""

    def curve(s, order):
        rows = [[formula.diff(S, k) / sympy.factorial(k) for formula in formulas] for k in range(order + 1)]
        return [jnp.array(row) for row in sympy.lambdify(S, rows, "jax")(s)]

    return curve


def exact_curve(method, order):
    """The solution, or for a Taylor model what its network stands for."""
    states = solution(sympy, HORIZON * S)
    if not method.startswith("tm"):
        return series(states)
    terms = [[x.diff(S, k).subs(S, 0) / sympy.factorial(k) for k in range(order + 2)] for x in states]
    polynomials = [sum(c * S**k for k, c in enumerate(row[:-1])) for row in terms]
    remainder = series([(x - known) / S ** (order + 1) for x, known in zip(states, polynomials, strict=True)])
    limit = jnp.array([float(row[-1]) for row in terms])
    return lambda s, k: [jnp.where(s == 0, limit, term) for term in remainder(s, k)]


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("method", PAPER)
def test_the_exact_solution_zeroes_each_loss_and_another_curve_does_not(method, order):
    losses = Losses(SOLVABLE, HORIZON, order, np.full(2, -9.0), np.full(2, 9.0))
    points = losses.points(np.array([[X0, Y0, START]] * 2), np.array([[RATE]] * 2), np.array([0.6, 1.0]))
    with float64():
        exact = exact_curve(method, order)

        @jax.jit
        def sizes(factor):
            def wrong(s, k):
                return [factor * term for term in exact(s, k)]

            return [abs(part).max() for part in jax.vmap(lambda point: losses.of(method)(wrong, point))(points)]

        assert len(sizes(1.0)) == {"ho-pinn": order + 1, "tm-pinn-nq": 1}.get(method, 2)
        assert max(sizes(1.0)) < 1e-7
        assert min(sizes(1.1)) > 1e-4


def test_the_networks_time_derivatives_are_those_of_silu():
    rng = np.random.default_rng(0)
    weights = Weights(None, rng.normal(size=(1, 3)), None, rng.normal(size=(1, 3)), np.array([0.4]))
    sums = rng.normal(size=(1, 3))
    inputs = sums[0] + weights.time[0] * S
    output = 0.4 + sum(w * z / (1 + sympy.exp(-z)) for w, z in zip(weights.output[0], inputs, strict=True))
    expected = [float(output.diff(S, k).subs(S, 0.3) / sympy.factorial(k)) for k in range(5)]
    assert np.ravel(network_series(weights, sums, 0.3, 4, np.tanh)) == pytest.approx(expected, abs=1e-12)


@pytest.fixture(scope="module")
def briefly_trained(tmp_path_factory):
    def trained(method, order=None):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(methods, "ITERATIONS", 600)
            patch.setenv("TMPINN_CACHE", str(folder))
            return train(SOLVABLE, method=method, order=order, progress=False)

    folder = tmp_path_factory.mktemp("briefly")
    return trained


def errors(phi, times):
    exact = np.transpose(solution(np, times))
    return np.abs(phi.compile()([X0, Y0], [RATE], times, start=START) - exact).max(axis=1)


@pytest.mark.parametrize(("method", "order"), [("tm-pinn", 1), ("tm-pinn", 3), ("tm-pinn-nq", 3)])
def test_the_error_grows_like_t_to_the_order_plus_one(briefly_trained, method, order):
    phi, times = briefly_trained(method, order), np.array([0.002, 0.004])
    for flow in (phi, phi.without_network()):
        assert errors(flow, np.zeros(1)) < 1e-16
        assert np.diff(np.log2(errors(flow, times))) == pytest.approx(order + 1, abs=0.3)
    assert phi.report.error < phi.report.without_network / 3


@pytest.mark.parametrize("method", PAPER)
def test_each_method_gives_a_flow_map_like_any_other(briefly_trained, method, tmp_path):
    briefly_trained(method, 3).save(tmp_path / "flow.tmpinn")
    phi, times = Surrogate.load(tmp_path / "flow.tmpinn"), np.linspace(0, HORIZON, 5)
    assert phi.report.tol is None and phi.summary()["method"] == method
    assert errors(phi, times).max() <= phi.report.worst * max(phi.report.spans) and phi.report.median < 0.05
    arguments = np.array([[X0, Y0], [0.8, 0.5]]), np.array([RATE])
    native = phi.compile().jacobians(*arguments, times, start=START, wrt="theta")
    assert np.asarray(phi(*arguments, times, start=START)) == pytest.approx(native["x"], abs=2e-5)
    slopes = jax.jacfwd(lambda theta: phi(arguments[0], theta, HORIZON, start=START))(arguments[1])
    assert np.asarray(slopes) == pytest.approx(native["theta"][:, -1], abs=1e-4)
    with pytest.raises(DomainError, match="r = 2"):
        phi([X0, Y0], [2.0], 1.0)


def test_tm_pinn_beats_the_papers_duffing_column():
    phi, rng = train(System.load("duffing"), method="tm-pinn", progress=False), np.random.default_rng(0)
    x0, damping, times = rng.uniform(-0.5, 0.5, (2, 200)), rng.uniform(0.1, 0.5, 200), np.arange(31) / 10

    def rates(_, flat):
        x, y = flat.reshape(2, -1)
        return np.concatenate([y, x - x**3 - damping * y])

    exact = solve_ivp(rates, (0, 3), x0.ravel(), t_eval=times, rtol=1e-9, atol=1e-11).y.reshape(2, 200, -1)
    misses = np.abs(phi.compile()(x0.T, damping[:, None], times) - exact.transpose(1, 2, 0))
    for until, printed in [(1, 0.003), (2, 0.048), (3, 0.170)]:
        assert misses[:, times <= until].mean() < printed


@pytest.mark.parametrize(
    "change", [{"offset": [0.0]}, {"bias": [[0.0], [0.0, 1.0]]}, {"inputs": []}], ids=lambda change: next(iter(change))
)
def test_a_network_of_the_wrong_shape_is_refused(briefly_trained, change):
    document = briefly_trained("tm-pinn", 3).to_document()
    document.content["scheme"]["network"] |= change
    with pytest.raises(InputError, match="does not fit"):
        Surrogate.from_document(document)
