"""The call of a surrogate, under JAX's transformations and in native code, against a closed-form solution."""

import pickle

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

from tmpinn.surrogate import DomainError, InputError, Solver, System, train
from tmpinn.surrogate.flow import jax_lowering
from tmpinn.surrogate.support.devices import float64

HORIZON = 2.0
SYSTEM = System(
    {"x": "r*x*(1 - x)", "y": "u*r*x + cos(t)"},
    states={"x": (0.1, 0.9), "y": (-1, 1)},
    parameters={"r": (0.5, 3)},
    inputs={"u": (0, 1)},
    horizon=HORIZON,
    clock=(0, 4),
)
POINT = np.array([0.3, -0.2, 1.7, 0.6, 1.3, 0.5])


def exact(z):
    x, y, r, u, t, start = z
    growth = 1 - x + x * jnp.exp(r * t)
    return jnp.stack([x * jnp.exp(r * t) / growth, y + u * jnp.log(growth) + jnp.sin(start + t) - jnp.sin(start)])


@pytest.fixture(scope="module")
def phi():
    return train(SYSTEM, tol=1e-5, progress=False)


@pytest.fixture(params=["native", "plain JAX"])
def flow(phi, request, monkeypatch):
    """As a function of one vector, by each of the two ways in which JAX runs it."""
    if request.param == "native":
        assert jax_lowering.is_callable_from_xla()
    else:
        monkeypatch.setattr(jax_lowering, "is_callable_from_xla", lambda: False)
    jax.clear_caches()
    yield lambda z: phi(z[:2], z[2:3], z[4], z[3:4], start=z[5])
    jax.clear_caches()


def test_derivatives_in_every_argument_also_at_both_ends(flow):
    points = jnp.array([POINT] * 3).at[:, 4].set(jnp.array([0, 1.3, HORIZON]))
    for transform, error in (lambda f: f, 3e-5), (jax.jacfwd, 1e-3), (jax.jacrev, 1e-3):
        got, wanted = (jax.jit(jax.vmap(transform(f)))(points) for f in (flow, exact))
        np.testing.assert_allclose(got, wanted, atol=error)


def test_second_derivatives_in_every_argument(phi):
    points = jnp.array([POINT] * 3).at[:, 4].set(jnp.array([0, 1.3, HORIZON]))
    got = jax.vmap(jax.hessian(lambda z: phi(z[:2], z[2:3], z[4], z[3:4], start=z[5])))(points)
    np.testing.assert_allclose(got, jax.vmap(jax.hessian(exact))(points), atol=3e-2)


@pytest.mark.parametrize(("outer", "inner"), [(jax.jacrev, jax.jacfwd), (jax.jacrev, jax.jacrev)])
def test_the_modes_nest_in_any_order_and_sum_over_shared_arguments(outer, inner):
    solver, times, starts = Solver(SYSTEM, stiff=False), jnp.array([1.0, 0.5]), jnp.array([[1.0], [2.0], [0.5]])

    def ours(z):
        return (solver(starts * z[:2], z[2:3], times * z[4], z[3:4], start=z[5]) ** 2).sum()

    def wanted(z):
        return (exact(jnp.broadcast_arrays(starts * z[0], starts * z[1], z[2], z[3], times * z[4], z[5])) ** 2).sum()

    got = jax.jit(outer(inner(ours)))(POINT)
    np.testing.assert_allclose(got, jax.jit(jax.hessian(wanted))(POINT), rtol=1e-4, atol=1e-3)


def test_a_clock_that_float32_would_round_keeps_its_digits():
    room = System({"T": "cos(t - 1.7e9)"}, t0=1.7e9)
    solver, x0 = Solver(room), np.zeros(1, np.float32)
    for start in None, 1.7e9 + 1.5, 123456789.25:
        begin = (start or 1.7e9) - 1.7e9
        for function in solver, solver.compile(), jax.jit(solver, static_argnames="start"):
            assert function(x0, None, 2.0, start=start)[0] == pytest.approx(np.sin(begin + 2) - np.sin(begin), abs=1e-5)


def test_a_flow_map_is_an_argument_of_jit_and_has_copies(phi):
    arguments = POINT[:2], POINT[2:3], POINT[4], POINT[3:4]
    wanted = phi(*arguments)
    np.testing.assert_allclose(jax.jit(lambda flow, *given: flow(*given))(phi, *arguments), wanted, atol=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(phi.compile()))(*arguments), wanted, atol=1e-6)


def test_times_in_any_order_and_their_derivatives(phi, flow):
    times = jnp.array([1.9, 0, 0.4, HORIZON, 0.4])

    def ours(times):
        return phi(POINT[:2], POINT[2:3], times, POINT[3:4], start=POINT[5])

    def wanted(times):
        return jax.vmap(lambda t: exact(jnp.array(POINT).at[4].set(t)))(times)

    np.testing.assert_allclose(ours(times), wanted(times), atol=3e-5)
    np.testing.assert_allclose(jax.jacrev(ours)(times), jax.jacrev(wanted)(times), atol=1e-3)
    rows = jnp.stack([times, times.sort()])
    np.testing.assert_allclose(jax.vmap(ours)(rows), jax.vmap(wanted)(rows), atol=3e-5)


def test_calls_chain_in_a_scan_with_a_gradient(phi):
    def chained(r):
        def leg(x, start):
            return phi.step(x, r[None], 0.25, [0.1], start=start), None

        return jax.lax.scan(leg, jnp.array([0.2, -0.9]), jnp.arange(4) / 4)[0].sum()

    wanted = jax.value_and_grad(lambda r: exact([0.2, -0.9, r, 0.1, 1.0, 0.0]).sum())(1.1)
    np.testing.assert_allclose(jax.value_and_grad(chained)(jnp.array(1.1)), wanted, atol=3e-4)


@pytest.mark.parametrize("batch", [(), (0,), (1,), (33,), (200,), (3, 5)])
@pytest.mark.parametrize("t", [1.0, [0.5], [1.5, 0.2, 2.0]])
def test_shapes_broadcast_alike_in_jax_and_native_code(phi, batch, t):
    x0, theta = np.random.default_rng(0).uniform(0.1, 0.9, (*batch, 2)), np.full((*batch[-1:], 1), 2.0)
    states = phi(x0, theta, t, [0.5])
    assert states.shape == (*batch, *np.shape(t), 2) and states.dtype == np.float32
    x, y = np.moveaxis(x0, -1, 0).reshape(2, *batch, *[1] * np.ndim(t))
    wanted = np.moveaxis(exact([x, y, 2.0, 0.5, np.array(t), 0.0]), 0, -1)
    for found in states, *(phi.compile()(start, theta, t, [0.5]) for start in (x0, np.float32(x0))):
        np.testing.assert_allclose(found, wanted, atol=5e-5)


def test_native_jacobians(phi):
    found = phi.compile().jacobians(POINT[:2], POINT[2:3], POINT[4], POINT[3:4], start=POINT[5])
    joined = np.column_stack([found[group] for group in ("x0", "theta", "u", "t")])
    np.testing.assert_allclose(joined, jax.jacfwd(exact)(jnp.array(POINT))[:, :5], atol=1e-3)


def test_the_type_follows_x0_and_jax_keeps_its_setting(phi):
    with float64():
        assert phi(np.array([0.5, 0]), [1], 1, [0]).dtype == np.float64
        assert phi(np.float32([0.5, 0]), np.ones(1), 1, [0]).dtype == np.float32
    assert jnp.zeros(1).dtype == np.float32


def test_outside_the_domain_raises_or_gives_nan(phi):
    x0 = np.array([[0.5, 0], [0.95, 0]])
    with pytest.raises(DomainError, match=r"x = 0\.95 is outside"):
        phi(x0, [1], 1, [0])
    with pytest.raises(DomainError, match=r"t = 2\.1"):
        phi(x0[0], [1], 2.1, [0])
    for states in jax.jit(lambda x0: phi(x0, [1], 1, [0]))(x0), phi.compile()(x0, [1], 1, [0]):
        assert np.isnan(states).all(axis=1).tolist() == [False, True]
    assert np.isfinite(phi.step(x0, [1], 1, [0])).all() and phi.inside(x0, [1], 1, [0]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5], [1], 1, [0]), "x0 has the shape"),
        (([0.5, 0], [1], 1), "u is missing"),
        (([0.5, np.nan], [1], 1, [0]), "y is NaN"),
        (([[0.5, 0]] * 2, [[1]] * 3, 1, [0]), "do not broadcast"),
        (([0.5, 0], ["one"], 1, [0]), "theta must be"),
    ],
)
def test_bad_arguments_are_named(phi, arguments, message):
    with pytest.raises(InputError, match=message):
        phi(*arguments)


def test_an_export_by_the_user_holds_no_native_call(phi):
    exported = jax.export.export(jax.jit(lambda z: phi(z[:2], z[2:3], z[4], z[3:4], start=z[5])))(np.float32(POINT))
    assert "tmpinn_kernel" not in exported.mlir_module()
    np.testing.assert_allclose(exported.call(np.float32(POINT)), exact(POINT), atol=3e-5)
