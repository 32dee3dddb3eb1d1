import numpy as np
import pytest
from linear_plant import simulated, spring, transition
from reference import load

from tmpinn.control import MPC, Agent, Estimator, fit, run_episodes
from tmpinn.envs import ModelEnv
from tmpinn.surrogate import InputError, train

NOMINAL = {"mass": 1, "length": 1, "damping": 0}


def trained(name):
    return train(load(name), progress=False)


def test_on_a_linear_plant_the_estimator_is_the_kalman_filter():
    estimator, rng = Estimator(train(spring(noise={"x": 0.1}), progress=False)), np.random.default_rng(0)
    inputs, step = rng.uniform(-1, 1, 12), transition()[:, :2]
    seen = simulated([0.5, -0.3], inputs)[:, 0] + rng.normal(0, 0.1, 13)
    seen[4] = np.nan
    mean, covariance = np.zeros(2), np.eye(2) / 3
    for k, y in enumerate(seen):
        estimator.update([y], inputs[k - 1 : k] if k else None)
        if k:
            mean, covariance = transition() @ np.append(mean, inputs[k - 1]), step @ covariance @ step.T
        if np.isfinite(y):
            gain = covariance[0] / (covariance[0, 0] + 0.01)
            mean, covariance = mean + gain * (y - mean[0]), covariance - np.outer(gain, covariance[0])
    np.testing.assert_allclose(estimator.state, mean, atol=2e-3)
    np.testing.assert_allclose(estimator.covariance, covariance, atol=5e-5)


def test_gymnasiums_pendulum_is_swung_up_though_the_model_differs():
    episodes = run_episodes(trained("swingup"), 100, env="Pendulum-v1", known=NOMINAL)
    last = np.array([episode.observations[-1] for episode in episodes])
    assert (last[:, 0] > 0.99).all() and (abs(last[:, 2]) < 0.5).all()
    assert np.mean([episode.total_reward for episode in episodes]) >= -140


def test_an_unknown_pendulum_is_learnt_and_swung_up():
    episodes = run_episodes(trained("swingup"), 100)
    assert sum(episode.success for episode in episodes) >= 98
    assert np.median([abs(episode.estimates[-1, 3] - episode.parameters[1]) for episode in episodes]) < 0.01


def test_the_epidemic_stays_under_its_cap_at_a_modest_price():
    phi = trained("epidemic")
    episodes, oracle, env, informed = run_episodes(phi, 100), MPC(phi), ModelEnv("epidemic"), 0.0
    for seed in range(100):
        _, info = env.reset(seed=seed)
        oracle.reset()
        for _ in range(52):
            _, reward, *_, info = env.step(oracle.solve(info["state"], info["parameters"]))
            informed -= reward
    assert sum(episode.excess[0] > 2e-4 for episode in episodes) <= 5
    assert -sum(episode.total_reward for episode in episodes) <= 1.2 * informed


@pytest.mark.parametrize("name", ["cartpole", "reactor"])
def test_a_model_file_alone_is_enough(name):
    episodes = run_episodes(trained(name), 10)
    assert sum(episode.success for episode in episodes) >= 9 and not any(episode.breached for episode in episodes)


def test_missing_wild_and_overridden_steps_still_give_an_action_within_limits():
    agent, env, rng = Agent(trained("swingup")), ModelEnv("swingup"), np.random.default_rng(0)
    (observation, _), applied = env.reset(seed=1), None
    for step in range(200):
        action = agent.act(np.where(rng.random(3) < 0.3, np.nan, observation), applied)
        applied = -action if step % 17 == 0 and step < 100 else action
        observation, *_, info = env.step(applied)
    assert info["is_success"]
    for wild in [1e30, 0, -1e30], [np.inf, 0, 0], [0, 0, 500], [np.nan] * 3:
        assert abs(agent.act(wild)[0]) <= 2
    with pytest.raises(InputError, match=r"\[cos, sin, omega\]"):
        agent.act([1, 0])


def test_a_fit_narrows_the_agents_first_belief():
    phi = trained("swingup")
    (episode,) = run_episodes(phi, steps=40, seed=2)
    noise = np.random.default_rng(0).normal(0, 0.02, 40)
    data = {"t": np.arange(40) * 0.05, "torque": episode.actions[:, 0], "omega": episode.states[:-1, 1] + noise}
    result = fit(phi.system, data, solver=True, progress=False)
    estimator = Agent(phi, prior=result).estimator
    assert estimator.parameters["length"] == pytest.approx(episode.parameters[1], abs=0.02)
    assert estimator.standard_errors["length"] == pytest.approx(result.standard_errors["length"], rel=0.2)
