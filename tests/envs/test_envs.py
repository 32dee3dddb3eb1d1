import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from reference import EXAMPLES, by_scipy

from tmpinn.envs import ModelEnv, ModelVectorEnv
from tmpinn.surrogate import InputError, System

IDS = pytest.mark.parametrize("name", ["tmpinn/Pendulum-v0", "tmpinn/SEIR-v0"])


@IDS
@pytest.mark.filterwarnings("ignore:.*Box action spaces")
def test_check_env_with_rendering(name):
    env = gymnasium.make(name, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    for _ in range(10):
        env.step(env.action_space.high)
    assert (env.render() != before).any()


def test_the_pendulum_follows_its_ode_with_gymnasiums_cost():
    env = gymnasium.make("tmpinn/Pendulum-v0")
    parameters = {"mass": 1.2, "length": 0.8, "damping": 0.05}
    _, info = env.reset(seed=0, options={"parameters": parameters, "state": {"theta": 4.0, "omega": -1.0}})
    assert info["parameters"] == parameters
    observation, reward, *_ = env.step([5.0])
    arguments = np.array([[4.0, -1]]), np.array([[1.2, 0.8, 0.05]]), [0.05], np.array([[2.0]])
    angle, speed = by_scipy(env.unwrapped.system, *arguments)[0, 0]
    np.testing.assert_allclose(observation, [np.cos(angle), np.sin(angle), speed], atol=1e-7)
    assert reward == pytest.approx(-((4 - 2 * np.pi) ** 2 + 0.1 + 0.001 * 4))


def test_the_epidemic_starts_and_is_seen_as_stated():
    env, ratios = gymnasium.make("tmpinn/SEIR-v0"), []
    for seed in range(300):
        (seen,), info = env.reset(seed=seed)
        state = info["state"]
        assert 0.0005 <= state["I"] <= 0.001 and state["E"] == 2 * state["I"] and state["R"] == 0
        ratios.append(np.log(seen / state["I"]))
    assert np.std(ratios) == pytest.approx(0.1, rel=0.15)
    assert [env.step([0.3])[3] for _ in range(52)] == [False] * 51 + [True]


@IDS
def test_the_vector_environment_gives_what_gymnasiums_own_wrapper_gives(name):
    ours, theirs = (gymnasium.make_vec(name, 3, mode, max_episode_steps=4) for mode in ("vector_entry_point", "sync"))
    np.testing.assert_allclose(ours.reset(seed=7)[0], theirs.reset(seed=7)[0])
    for actions in np.random.default_rng(0).uniform(0, 0.8, (11, 3, 1)):
        for got, wanted in zip(ours.step(actions)[:4], theirs.step(actions)[:4], strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-8)


def test_any_model_with_a_task_is_an_environment_and_bad_input_is_named():
    env = ModelEnv(EXAMPLES / "reactor.toml")
    assert env.reset(seed=0)[0].shape == env.action_space.shape == (2,)
    with pytest.raises(InputError, match="feed, jacket"):
        env.step([np.nan, 330])
    with pytest.raises(InputError, match="Did you mean 'cooling'"):
        env.reset(options={"parameters": {"coling": 2}})
    with pytest.raises(InputError, match=r"no \[control\] table"):
        ModelEnv("duffing")


def room(control=(), **tables):
    """First order, so that every path has a closed form."""
    model = {"states": {"T": (0, 9)}, "inputs": {"u": (0, 1)}, "horizon": 1} | tables
    rate = "u + wind - T" if "disturbances" in tables else "u - T"
    return System({"T": rate}, **model, control={"cost": "T^2", "start": {"T": 0}} | dict(control))


def test_no_step_limit_in_a_vector_environment():
    envs = gymnasium.make_vec("tmpinn/SEIR-v0", 2, max_episode_steps=-1)
    envs.reset(seed=0)
    assert not any(envs.step(np.zeros((2, 1)))[3].any() for _ in range(55))
    with pytest.raises(InputError, match="-1 for no limit"):
        ModelVectorEnv("epidemic", 2, max_episode_steps=0)


def test_each_plant_has_its_own_dead_time_exactly():
    envs, lags = ModelVectorEnv(room(parameters={"lag": (0, 3)}, delays={"u": "lag"}), 4), np.array([0, 0.4, 2, 5.5])
    envs.reset(seed=0, options={"lag": lags})
    for t in range(1, 8):
        np.testing.assert_allclose(envs.step(np.ones(4))[0][:, 0], 1 - np.exp(-np.maximum(t - lags, 0)), atol=1e-8)


def test_a_schedule_changes_soft_limits_and_levels():
    task = {"cost": "change(u)^2 + (T - r)^2", "setpoints": {"r": 0}, "soft": {"T <= 1": 10}, "levels": {"u": [0, 1]}}
    env = ModelEnv(room(task, disturbances={"wind": (0, 4)}, outputs={"rise": "change(T)"}))
    (rise,), info = env.reset(seed=0, options={"schedule": {"wind": [0, 3], "r": [1, 2, 5]}})
    assert rise == 0
    T, before = 0.0, 0
    for action, wind, r in zip([0.8, 0.9, 0.2, 1], [0, 3, 3, 3], [1, 2, 5, 5], strict=True):
        assert (info["disturbances"], info["setpoints"]) == ({"wind": wind}, {"r": r})
        (rise,), reward, *_, info = env.step([action])
        u = round(action)
        following = u + wind + (T - u - wind) / np.e
        assert rise == pytest.approx(following - T)
        assert -reward == pytest.approx((u - before) ** 2 + (T - r) ** 2 + 10 * max(following - 1, 0))
        T, before = following, u
    with pytest.raises(InputError, match="Did you mean 'wind'"):
        env.reset(options={"schedule": {"wimd": [1]}})


def test_a_parameter_drifts_as_declared_unless_it_is_fixed():
    envs = ModelVectorEnv(room({"drift": {"k": 0.01}}, parameters={"k": (0, 100)}), 400)
    for options, spread in (None, 0.01), ({"k": 3}, 0):
        before = envs.reset(seed=0, options=options)[1]["parameters"]["k"]
        assert np.std(envs.step(np.zeros(400))[4]["parameters"]["k"] - before) == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_goes_on_like_the_original(duplicate):
    for env in ModelEnv("epidemic", "rgb_array"), ModelVectorEnv("epidemic", 1):
        env.reset(seed=0)
        env.step([0.3])
        twin = duplicate(env)
        np.testing.assert_array_equal(twin.step([0.5])[0], env.step([0.5])[0])
