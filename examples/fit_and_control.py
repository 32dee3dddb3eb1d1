"""Fits a logged run of an unknown pendulum, and hands the result to the controller as its prior."""

import gymnasium
import numpy as np
import pandas as pd

import tmpinn.envs  # noqa: F401
from tmpinn.control import Agent, fit
from tmpinn.surrogate import System, train

system, env, rng = System.load("swingup"), gymnasium.make("tmpinn/Pendulum-v0"), np.random.default_rng(0)
observation, info = env.reset(seed=3)
rows = []
for step, torque in enumerate(rng.uniform(-2, 2, 100)):
    rows.append([step * system.horizon, torque, *(observation + rng.normal(0, 0.05, 3))])
    observation, *_ = env.step([torque])
result = fit(system, pd.DataFrame(rows, columns=["t", "torque", *system.outputs]))
for name, value in info["parameters"].items():
    print(f"{name} = {result.estimates[name]:.3f} +- {result.standard_errors[name]:.3f}; the plant has {value:.3f}")

agent = Agent(train(system), prior=result)
observation, info = env.reset(options={"parameters": info["parameters"], "state": {"theta": np.pi, "omega": 0}})
for _ in range(200):
    observation, *_, info = env.step(agent.act(observation))
print("Upright:", info["is_success"])
assert info["is_success"]
