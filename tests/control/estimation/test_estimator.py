"""The estimator alone, on a first-order plant with a closed form."""

import copy
import functools
import pickle

import numpy as np
import pytest

from tmpinn.control import Estimator
from tmpinn.envs import ModelEnv
from tmpinn.surrogate import Solver, System, train

NOISE = 0.02


@functools.cache
def tank():
    """`level` is noisy, and `rise` has no noise. Readings of NaN leave either out."""
    tables = {
        "horizon": 1,
        "states": {"x": (0, 20)},
        "inputs": {"u": (0, 1)},
        "disturbances": {"leak": (0, 1)},
        "parameters": {"gain": (0.5, 2), "lag": (0, 6)},
        "delays": {"u": "lag"},
        "outputs": {"level": "x", "rise": "change(x)"},
        "events": [{"at": 20.5, "set": {"x": "x + 3"}}],
    }
    task = {"cost": "x^2", "start": {"x": (4, 6)}, "noise": {"level": NOISE}, "drift": {"gain": 1e-3}}
    return Solver(System({"x": "gain*u - leak - x/10"}, **tables, control=task), rtol=1e-6)


def follow(estimator, read, steps=60, seed=0, **truth):
    """Yields the true state after each update. `read(k, observation)` gives what the estimator is shown."""
    env, rng = ModelEnv(tank().system), np.random.default_rng(seed)
    leak = 0.2 * (np.arange(steps) % 30 > 15)
    observation, info = env.reset(seed=seed, options={"gain": 1.2, "lag": 2, "schedule": {"leak": leak}} | truth)
    action = None
    for k, action_next in enumerate(np.repeat(rng.uniform(0.2, 1, steps), 5)[:steps]):
        estimator.update(read(k, observation), action, disturbances=info["disturbances"])
        yield info["state"]["x"]
        observation, *_, info = env.step(action := [action_next])


@pytest.mark.parametrize("lag", [0.3, 2.0, 3.5, 5.6])
def test_a_dead_time_is_estimated_through_an_event_and_a_disturbance(lag):
    estimator = Estimator(tank())
    *_, x = follow(estimator, lambda _, y: [y[0], np.nan], 120, lag=lag)
    assert estimator.parameters["lag"] == pytest.approx(lag, abs=0.1)
    assert estimator.parameters["gain"] == pytest.approx(1.2, abs=0.03)
    assert estimator.state[0] == pytest.approx(x, abs=2 * NOISE) and estimator.dead_time == 0


def test_changes_alone_tell_the_state():
    estimator = Estimator(tank(), known={"lag": 2})
    *_, x = follow(estimator, lambda _, y: [np.nan, y[1]])
    assert estimator.state[0] == pytest.approx(x, abs=0.02) and estimator.model_fits
    assert estimator.covariance.shape == (3, 3) and list(estimator.standard_errors) == ["x", "gain", "lag"]


@pytest.mark.parametrize("wild", [[18], [-999, -999, -999], [0, 0], [1e30, -1e30], [np.inf]])
def test_wild_readings_are_named_and_count_as_missing(wild):
    clean, spoilt = Estimator(tank(), known={"lag": 2}), Estimator(tank(), known={"lag": 2})
    faults = dict(enumerate(wild, 40))
    runs = (
        follow(clean, lambda k, y: [np.nan if k in faults else y[0], np.nan]),
        follow(spoilt, lambda k, y: [faults.get(k, y[0]), np.nan]),
    )
    for k, _ in enumerate(zip(*runs, strict=True)):
        assert spoilt.state == pytest.approx(clean.state) and ("level" in spoilt.faults) == (k in faults)


def test_a_true_jump_is_believed_at_the_second_reading():
    estimator = Estimator(tank(), known={"lag": 2})
    for k, x in enumerate(follow(estimator, lambda k, y: [y[0] + 4 * (k >= 40), np.nan], 42)):
        assert estimator.state[0] == pytest.approx(x + 4 * (k == 41), abs=0.1)


@pytest.mark.parametrize("resolution", [1e-9, 3 * NOISE])
def test_a_frozen_sensor_is_found_and_a_coarse_one_is_not(resolution):
    estimator, readings = Estimator(tank(), known={"lag": 2}), []

    def read(k, y):
        readings.append(readings[-1] if 40 <= k < 55 else resolution * np.round(y[0] / resolution))
        return [readings[-1], np.nan]

    faults = [estimator.faults.get("level") for _ in follow(estimator, read, 70)]
    assert set(faults[:40]) == set(faults[57:]) == {None} and set(faults[45:55]) == {"frozen"}


def test_an_undeclared_dead_time_is_found():
    estimator = Estimator(tank(), known={"lag": 2})
    list(follow(estimator, lambda _, y: [y[0], np.nan], 100, lag=6))
    assert estimator.dead_time == 4 and not estimator.model_fits


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_is_independent_and_goes_on_alike(duplicate):
    estimator = Estimator(tank())
    list(follow(estimator, lambda _, y: y, 10))
    twin, before = duplicate(estimator), estimator.state
    following = twin.update([before[0], 0], [0.5])
    assert estimator.state == before and estimator.update([before[0], 0], [0.5]) == following


def test_the_first_estimate_of_an_angle_is_neither_mirrored_nor_opposite():
    estimator = Estimator(Solver(System.load("swingup"), rtol=1e-6))
    for angle in np.linspace(-np.pi, np.pi, 41):
        estimator.reset()
        found = estimator.update([np.cos(angle), np.sin(angle), 0])[0]
        assert np.exp(1j * found) == pytest.approx(np.exp(1j * angle), abs=1e-4)


def test_the_first_reading_of_a_forced_plant_is_at_t0_and_inside_the_trained_times():
    ranges = {"states": {"x": (-3, 3)}, "inputs": {"u": (0, 1)}, "outputs": {"y": "x + t"}}
    system = System({"x": "u + sin(t) - x"}, **ranges, horizon=0.5, t0=2, control={"cost": "x^2", "steps": 5})
    estimator = Estimator(train(system, progress=False))
    assert estimator.update([3]) == pytest.approx([1]) and not estimator.left_domain
