"""Surrogates across switches and events in time, against closed forms."""

import jax
import numpy as np
import pytest

from tmpinn.surrogate import System, train
from tmpinn.surrogate.support.errors import TrainingError

DECAY = {"states": {"x": (0, 10)}, "parameters": {"k": (0.05, 0.3)}}


@pytest.fixture(scope="module")
def dosed():
    events = [{"at": 0, "every": 8, "set": {"x": "x + 10"}}]
    return train(System({"x": "-k*x"}, events=events, horizon=24, clock=(0, 24), **DECAY), progress=False)


def after_doses(x0, k, t):
    given = np.arange(0, 49, 8)
    return x0 * np.exp(-k * t) + (10 * np.exp(-k * (t[:, None] - given)) * (t[:, None] >= given)).sum(axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_call_at_the_time_of_an_event_gives_the_state_after_it(dosed, dtype):
    times = np.array([0, 3, 7.999, 8, 8.001, 16, 23.9, 24])
    x0, fast, wanted = np.array([4], dtype), dosed.compile(), after_doses(4, 0.1, times)
    np.testing.assert_allclose(fast(x0, [0.1], times)[:, 0], wanted, atol=3e-3)
    np.testing.assert_allclose([fast(x0, [0.1], t)[0] for t in times], wanted, atol=3e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_chained_calls_fire_each_event_once(dosed, dtype):
    x, clock = np.array([4], dtype), dtype(0)
    for _ in range(25):
        x, clock = dosed.compile().step(x, [0.1], dtype(0.8), start=clock), clock + dtype(0.8)
    assert x[0] == pytest.approx(after_doses(4, 0.1, np.array([20.0]))[0], abs=0.02)


def test_check_and_the_error_estimate_follow_events(dosed):
    found = dosed.check(300)
    assert found["passed"] and found["reference_against_scipy"] < 1e-7 and not found["needs_float64"]
    assert found["estimate"]["coverage"] > 0.95 and found["estimate"]["ratio"] < 4


def test_a_short_pulse_at_a_time_that_is_a_parameter():
    parameters = {"k": (0.05, 0.3), "T": (1, 30)}
    system = System({"x": "400*(T <= t < T + 0.02) - k*x"}, states={"x": (0, 10)}, parameters=parameters, horizon=24)
    phi = train(system, progress=False)

    def exact(z):
        x0, k, T, t = z
        on, off = (jax.numpy.maximum(t - edge, 0) for edge in (T, T + 0.02))
        return x0 * jax.numpy.exp(-k * t) + 400 / k * (jax.numpy.expm1(-k * off) - jax.numpy.expm1(-k * on))

    points = np.random.default_rng(0).uniform([0, 0.05, 1, 0], [10, 0.3, 30, 24], (100, 4))
    points[0] = 3, 0.1, 5, 5.01
    ours = jax.vmap(jax.value_and_grad(lambda z: phi(z[:1], z[1:3], z[3])[0]))(points)
    values, slopes = jax.vmap(jax.value_and_grad(exact))(points)
    np.testing.assert_allclose(ours[0], values, atol=5e-3)
    np.testing.assert_allclose(ours[1], slopes, rtol=2e-2, atol=2e-2)
    assert phi.summary()["steps"] < 10


@pytest.mark.parametrize(
    ("equations", "events", "message"),
    [
        ({"x": "v", "v": "-x - 0.2*sign(v)"}, [], "equation of v jumps at a switch on v"),
        ({"x": "v", "v": "-2"}, [{"when": "x <= 0", "set": {"v": "-0.8*v"}}], "event fires on the state"),
    ],
)
def test_a_switch_on_the_state_is_refused(equations, events, message):
    system = System(equations, events=events, states={"x": (0.5, 1), "v": (0, 1)}, horizon=2)
    with pytest.raises(TrainingError, match=f"{message}.*Solver"):
        train(system, progress=False)


def test_a_jump_that_no_trajectory_reaches_does_no_harm():
    phi = train(System({"x": "-k*x*sign(x + 1)"}, horizon=1, **DECAY), progress=False)
    assert phi.compile()([5.0], [0.2], 1.0)[0] == pytest.approx(5 * np.exp(-0.2), abs=1e-3)
