"""Closed-loop control beside do-mpc and CasADi's fatrop: the outcome and the CPU time of a step, on one core.

    pendulum   Gymnasium's Pendulum-v1 with known parameters, and tmpinn/Pendulum-v0 with unknown ones
    epidemic   100 random plants of tmpinn/SEIR-v0
    examples   the cart-pole and the reactor with a stiff valve, on the surrogate and on Solver

The peers are those of ../shared/peers/peers_mpc.py. They need gcc, and pip install ".[benchmarks]"
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import common

common.pin_to_one_core()
sys.path.append(str(common.SHARED / "peers"))

import gymnasium
import numpy as np
import peers_mpc
from common import show, show_targets

from tmpinn.control import MPC, Agent
from tmpinn.control.estimation import model_error
from tmpinn.envs import ModelEnv
from tmpinn.surrogate import Solver, System, train

EPISODES, SLOW_EPISODES = 100, 10
TIMES = ["Mean ms", "Median ms", "99% ms"]


class Run:
    """`begin(seed)` starts an episode, and `act(observation, info)` is timed."""

    def __init__(self, env, begin, act, episodes=EPISODES):
        self.returns, self.last, self.excess, self.ms = [], [], [], []
        for seed in range(episodes):
            (observation, info), total, excess, over = env.reset(seed=seed), 0.0, -np.inf, False
            begin(seed)
            while not over:
                began = time.process_time()
                action = act(observation, info)
                self.ms.append(1e3 * (time.process_time() - began))
                observation, reward, _, over, info = env.step(np.atleast_1d(action))
                total, excess = total + reward, np.max(info.get("excess", []), initial=excess)
            self.returns.append(total)
            self.last.append(observation)
            self.excess.append(excess)
        self.times = [np.mean(self.ms), *np.percentile(self.ms, [50, 99])]

    def share(self, flags):
        return f"{np.sum(flags)} of {len(self.returns)}"


def by_agent(env, flow, episodes=EPISODES, **options):
    agent = Agent(flow, **options)
    return Run(env, agent.reset, lambda observation, _: agent.act(observation), episodes)


def by_peer(env, controller, read, episodes=EPISODES):
    """`read(observation, info, previous)` gives the peer's state and parameters."""
    states = []

    def act(observation, info):
        state, parameters = read(observation, info, states[-1] if states else None)
        if not states:
            controller.reset(state)
        states.append(state)
        return controller(state, parameters)

    return Run(env, lambda _: states.clear(), act, episodes)


def flows(model):
    system = System.load(model)
    return {"tmpinn": train(system, progress=False), "tmpinn on Solver": Solver(system, rtol=1e-6)}


def pendulum():
    def read(observation, _, previous):
        angle, before = np.arctan2(float(observation[1]), float(observation[0])), 0 if previous is None else previous[0]
        return np.array([before + (angle - before + np.pi) % (2 * np.pi) - np.pi, observation[2]]), ()

    env, ours = gymnasium.make("Pendulum-v1"), flows("swingup")
    known = {"mass": 1, "length": 1, "damping": 0}
    runs = {name: by_agent(env, flow, known=known) for name, flow in ours.items()}
    # A controller is compiled and cached once for each flow map, so this variant gets one of another name.
    renamed = train(System.from_dict(ours["tmpinn"].system.to_dict(), "continuous"), progress=False)
    with mock.patch.object(model_error, "SCHEME", model_error.SCHEME._replace(deviation=0)):
        runs["tmpinn, no terms for a discrete simulation"] = by_agent(env, renamed, known=known)
    task = ours["tmpinn"].system.to_dict()["control"] | {"terminal_cost": "0"}
    plain = train(ours["tmpinn"].system.replace(control=task), progress=False)
    runs["tmpinn, no terminal cost"] = by_agent(env, plain, known=known)
    for name, horizon, episodes in (
        ("fatrop-jit+multi", 40, EPISODES),
        ("fatrop-jit", 40, EPISODES),
        ("dompc", 30, SLOW_EPISODES),
    ):
        runs[name] = by_peer(env, peers_mpc.pendulum_controller(name, horizon), read, episodes)
    runs["tmpinn, parameters drawn and not told"] = by_agent(gymnasium.make("tmpinn/Pendulum-v0"), ours["tmpinn"])
    rows = [
        [
            name,
            f"{np.mean(run.returns):.1f}",
            run.share([y[0] > 0.99 and abs(y[2]) < 0.5 for y in run.last]),
            *run.times,
        ]
        for name, run in runs.items()
    ]
    show(
        "Pendulum; the peers are given the environment's own update", ["Controller", "Return", "Upright", *TIMES], rows
    )
    show_targets(
        [["fatrop-jit+multi / tmpinn, mean time", runs["fatrop-jit+multi"].times[0] / runs["tmpinn"].times[0], 2]]
    )


def epidemic():
    def truth(info):
        return np.array(list(info["state"].values())), np.array(list(info["parameters"].values()))

    def reader(informed):
        return lambda _, info, __: (100 * truth(info)[0][:3], truth(info)[1] if informed else peers_mpc.NOMINAL)

    env, ours = gymnasium.make("tmpinn/SEIR-v0"), flows("epidemic")
    runs, oracle = {name: by_agent(env, flow) for name, flow in ours.items()}, MPC(ours["tmpinn"])
    runs["tmpinn's MPC, told state and parameters"] = Run(env, oracle.reset, lambda _, info: oracle.solve(*truth(info)))
    fatrop = peers_mpc.seir_controller("fatrop-jit", 10)
    runs["fatrop-jit, told state and parameters"] = by_peer(env, fatrop, reader(True))
    runs["fatrop-jit, nominal, told the state"] = nominal = by_peer(env, fatrop, reader(False))
    scenarios = np.vstack([peers_mpc.NOMINAL, peers_mpc.CORNERS])
    robust = peers_mpc.seir_controller("dompc", 10, scenarios=scenarios, soft=True)
    runs["do-mpc multi-stage, told the state"] = by_peer(env, robust, reader(False), SLOW_EPISODES)
    informed = np.array([run.returns for name, run in runs.items() if name.endswith("and parameters")])
    best, rows = informed[informed.mean(axis=1).argmax()], []
    for name, run in runs.items():
        extra = np.mean(run.returns) / best[: len(run.returns)].mean() - 1
        rows.append(
            [name, f"{-np.mean(run.returns):.2f}", f"{extra:.1%}", run.share(np.greater(run.excess, 2e-4)), *run.times]
        )
    show("Epidemic", ["Controller", "Cost", "Above the best informed", "Above 0.0202", *TIMES], rows)
    show_targets([["nominal fatrop-jit / tmpinn, mean time", nominal.times[0] / runs["tmpinn"].times[0], 2]])


def examples():
    rows = []
    for model in "cartpole", "reactor":
        path = Path(__file__).resolve().parents[1] / "examples" / f"{model}.toml"
        for name, flow in flows(path).items():
            run = by_agent(ModelEnv(path), flow, EPISODES // 10)
            rows.append([model, name, np.mean(run.returns), run.share(np.greater(run.excess, 0)), *run.times])
    show("Examples", ["Model", "Controller", "Return", "Breaches", *TIMES], rows)


if __name__ == "__main__":
    # CasADi leaves its generated code in the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in common.chosen_parts({f.__name__: f for f in (pendulum, epidemic, examples)}, __doc__):
            part()
