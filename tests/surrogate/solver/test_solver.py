"""`Solver` against exact solutions and SciPy, in JAX and in native code."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from tmpinn.surrogate import InputError, Solver, SolverError, System
from tmpinn.surrogate.native.kernel import Kernel
from tmpinn.surrogate.solver.program import adaptive_program
from tmpinn.surrogate.solver.step_control import StepControl
from tmpinn.surrogate.solver.stiffness import is_stiff
from tmpinn.surrogate.solver.tableaux import dopri5_step, rodas4_step, rodas5_step
from tmpinn.surrogate.support.devices import float64
from tmpinn.surrogate.symbolic.graph import Function, variable

RELAXATION = System({"x": "a - k*x"}, parameters={"a": (0, 1), "k": (1, 2)})
ROBERTSON = System(
    {"a": "-0.04*a + 1e4*b*c", "b": "0.04*a - 1e4*b*c - k*b^2", "c": "k*b^2"}, parameters={"k": (1e7, 5e7)}
)
methods = pytest.mark.parametrize("stiff", [False, True])


def relaxed(x0, theta, t, xp=np):
    a, k = theta
    return a / k + (x0 - a / k) * xp.exp(-k * t)


def by_scipy(system, x0, theta, times):
    def rates(_, x):
        return system.field.on_arrays(x, theta)

    return solve_ivp(rates, (0, times[-1]), x0, "LSODA", times, rtol=1e-11, atol=1e-20).y.T


@methods
@pytest.mark.parametrize("scale", [1e-6, 1, 1e10])
def test_default_tolerance_follows_the_size_of_the_state(stiff, scale):
    times = np.array([0.5, 3, 10])
    for x0, a in [(scale, 0), (0, scale), (scale, 3 * scale)]:
        x = Solver(RELAXATION, stiff=stiff).compile()([x0], [a, 1], times)
        np.testing.assert_allclose(x[:, 0], relaxed(x0, (a, 1), times), rtol=3e-7)


@methods
def test_native_sensitivities_from_an_equilibrium(stiff):
    system = System({"x": "v", "v": "-w*sin(x) - 0.1*v + u"}, parameters={"w": (1, 9)}, inputs={"u": (-1, 1)})
    result = Solver(system, stiff=stiff).compile().jacobians([0, 0], [4], 5.0, [0])
    exact = expm(5 * np.array([[0, 1, 0], [-4, -0.1, 1], [0, 0, 0]]))
    np.testing.assert_allclose(np.hstack([result["x0"], result["u"]]), exact[:2], atol=2e-6)


@methods
def test_native_time_derivative_is_the_field(stiff):
    result = Solver(RELAXATION, stiff=stiff).compile().jacobians([2.0], [1, 3], [0, 0.7], wrt="t")
    np.testing.assert_allclose(result["t"], 1 - 3 * result["x"], rtol=1e-14)


@methods
@pytest.mark.parametrize(
    ("formula", "x0", "expected"),
    [
        ("max(0, t - 1)", 0, 2),
        ("(1 + sign(t - 1))/2", 0, 2),
        ("-min(x, 1)", 2, np.exp(-2)),
        ("-sqrt(max(x, 0))", 1, 0),
        ("exp(-(100*(t - 2))^2)", 0, np.sqrt(np.pi) / 100),
        ("t^7", 0, 3**8 / 8),
    ],
)
def test_kinks_jumps_and_pulses(stiff, formula, x0, expected):
    x = Solver(System({"x": formula}), stiff=stiff).compile()([x0], None, 3.0)
    np.testing.assert_allclose(x, expected, rtol=3e-6, atol=1e-9)


def test_rounding_noise_at_an_equilibrium_does_not_stall_the_steps():
    system = System({"x": "v", "v": "9.81 - 3*x - v"})
    fast = Solver(system, rtol=1e-11, stiff=False, max_steps=3000).compile()
    result = fast.jacobians([[9.81 / 3, 1e-17], [0, 0]], None, 100.0)
    np.testing.assert_allclose(result["x"], [[9.81 / 3, 0]] * 2, atol=1e-10)


@pytest.mark.parametrize("stiff", [None, False, True])
def test_native_blow_up_is_nan_from_then_on(stiff):
    x = Solver(System({"x": "x^2"}), stiff=stiff).compile()([[1.0], [0.1]], None, [0.5, 2])[..., 0]
    np.testing.assert_allclose(x, [[2, np.nan], [1 / 9.5, 1 / 8]], rtol=1e-7)


def test_too_many_steps_give_nan():
    assert np.isnan(Solver(RELAXATION, max_steps=5).compile()([1], [0, 1], 10.0)).all()


def test_stiffness_needs_no_option_range_or_horizon():
    times = np.array([1e-3, 40, 1e5, 1e9])
    expected = by_scipy(ROBERTSON, [1, 0, 0], [3e7], times)
    np.testing.assert_allclose(Solver(ROBERTSON).compile()([1, 0, 0], [3e7], times), expected, rtol=1e-5)
    np.testing.assert_allclose(Solver(ROBERTSON)([1, 0, 0], [3e7], times), expected, rtol=1e-5)


def test_pilot_tells_stiff_from_mild():
    starts = {"a": (0.9, 1), "b": (0, 1e-9), "c": (0, 1e-9)}
    assert is_stiff(ROBERTSON.replace(horizon=40, states=starts)) is True
    assert is_stiff(System.load("lorenz")) is False
    assert is_stiff(ROBERTSON) is None


def test_eager_call_works_in_float64_and_keeps_the_type_and_order():
    times, x0 = np.array([2, 0, 0.5, 2], np.float32), np.array([[1], [1e-6], [1e10]], np.float32)
    solver = Solver(RELAXATION)
    x = solver(x0, [0, 2], times)
    assert x.dtype == np.float32
    np.testing.assert_allclose(x[..., 0], relaxed(x0.astype(float), (0, 2), times.astype(float)), rtol=1e-7)
    np.testing.assert_array_equal(jax.jit(lambda: solver(x0, [0, 2], times))(), x)


def test_eager_failure_names_the_state_and_the_time():
    with pytest.raises(SolverError, match=r"t = 1 .* y = .* blows up"):
        Solver(System({"x": "-x", "y": "y^2"}), stiff=False)([1.0, 1.0], None, 2.0)


def test_traced_rows_fail_and_turn_stiff_one_by_one():
    system = System({"x": "k*(cos(t) - x) - sin(t)", "y": "y^2"}, parameters={"k": (1, 2)})
    x0, theta = jnp.array([[1, 0.1], [1, 0.1], [1, 1], [jnp.nan, 0]]), jnp.array([[1], [1e7], [1], [1]])
    x = jax.jit(jax.vmap(Solver(system), (0, 0, None)))(x0, theta, 2.0)
    np.testing.assert_allclose(x, [[np.cos(2), 1 / 8]] * 2 + [[np.nan] * 2] * 2, rtol=2e-5)


@methods
def test_hessian_in_every_argument(stiff):
    solver = Solver(RELAXATION, stiff=stiff)
    with float64():
        points = jnp.array([[2, 1, 3, 0.7], [2, 1, 3, 0], [0.5, 1, 2, 1.5]])
        got = jax.jit(jax.vmap(jax.hessian(lambda z: solver(z[:1], z[1:3], z[3])[0] ** 2)))(points)
        exact = jax.jit(jax.vmap(jax.hessian(lambda z: relaxed(z[0], z[1:3], z[3], jnp) ** 2)))(points)
    np.testing.assert_allclose(got, exact, rtol=1e-5, atol=1e-6)


def test_gradient_in_float32():
    solver, times = Solver(RELAXATION, stiff=False), jnp.array([3, 0, 1.0])
    got = jax.grad(lambda theta: solver([0.5], theta, times).sum())(jnp.array([1.0, 2]))
    exact = jax.grad(lambda theta: relaxed(0.5, theta, times, jnp).sum())(jnp.array([1.0, 2]))
    np.testing.assert_allclose(got, exact, rtol=2e-5)


@pytest.mark.parametrize("options", [{"rtol": 0}, {"atol": -1}, {"atol": [1, 2]}, {"max_steps": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Solver(RELAXATION, **options)


@pytest.mark.parametrize(("method", "order"), [(dopri5_step, 5), (rodas4_step, 4), (rodas5_step, 5)])
def test_each_method_has_its_order(method, order):
    system, h = System({"x": "-x*y", "y": "-y^2"}), variable("h")
    lengths = np.array([0.02, 0.01])
    new = Function([*system.x, h], method(system.x, system.rates, h).new).on_arrays([2, 1, lengths])
    errors = np.abs(new[0] - 2 / (1 + lengths))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order + 1, abs=0.3)


def test_a_steady_state_keeps_what_is_conserved_over_ten_decades():
    """In a cycle of three, each state settles at its share of the total, in proportion to 1/k."""
    system = System(
        {"a": "k3*c - k1*a", "b": "k1*a - k2*b", "c": "k2*b - k3*c"},
        parameters=dict.fromkeys(["k1", "k2", "k3"], (1e-5, 1e5)),
    )
    k = 10 ** np.random.default_rng(0).uniform(-5, 5, (64, 3))
    shares = 1 / k / (1 / k).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(Solver(system).steady_state([1, 2, 0], k), 3 * shares, rtol=1e-6)
    program = adaptive_program(StepControl(system, 1e-8, None, 2000, stiff=True, settles=True))
    kernel = Kernel(program.with_jacobians("x", {"x0": system.x[:1], "k1": system.p[:1]}), quick=True)
    for x0 in ([1, 2, 0], 3 * shares):
        found = kernel(x0=x0, theta=k, t=[np.inf])
        np.testing.assert_allclose(found["x0"], shares, atol=1e-6)
        np.testing.assert_allclose(found["k1"] * k[:, :1], 3 * shares[:, :1] * (shares - [1, 0, 0]), atol=1e-5)


@pytest.mark.parametrize(
    ("equations", "x0", "expected"),
    [
        ({"x": "x - x^3"}, [[1e-9], [-5], [0]], [[1], [-1], [0]]),
        ({"a": "-2*a^2", "b": "a^2", "c": "1e3*(b - c)"}, [1, 0, 0], [0, 0.5, 0.5]),
        ({"x": "(t > 1e8) - x", "y": "-y"}, [0, 1], [1, 0]),
        ({"x": "0"}, [3], [3]),
    ],
)
def test_the_steady_state_is_the_one_that_the_start_leads_to(equations, x0, expected):
    np.testing.assert_allclose(Solver(System(equations)).steady_state(x0), expected, atol=1e-7)


@pytest.mark.parametrize("equations", [{"x": "y", "y": "-x"}, {"x": "1", "y": "-y"}])
def test_no_steady_state_is_an_error(equations):
    with pytest.raises(SolverError, match="settled"):
        Solver(System(equations), max_steps=2000).steady_state([1, 1])


def test_float32_arithmetic_crosses_switches_and_refuses_a_large_clock():
    system = System({"x": "v", "v": "(t > 20) - x - 0.3*sign(v)"}, events=[{"at": 0.7, "set": {"v": "v + 0"}}])
    single = Kernel(Solver(system, stiff=False).in_float32().program(), np.float32, quick=True)
    found = single.at_times([15, 40], x0=[2, 0], start=[0])["x"]
    np.testing.assert_allclose(found, [[-0.2, 0], [1, 0]], atol=1e-4)
    with pytest.raises(InputError, match="t0 = 0"):
        Solver(system.replace(t0=1.7e9)).in_float32()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_is_the_same_solver(duplicate):
    solver = Solver(RELAXATION, stiff=False)
    twin = duplicate(solver)
    assert twin == solver and twin.domain.ranges == solver.domain.ranges
    np.testing.assert_array_equal(duplicate(solver.compile())([2], [1, 3], 0.7), solver.compile()([2], [1, 3], 0.7))
