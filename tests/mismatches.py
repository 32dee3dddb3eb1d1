"""Plants that differ from their models, and the classical answer to that: the fixed model with a bias update."""

import functools
from typing import NamedTuple

import numpy as np

from tmpinn.control import MPC, Agent
from tmpinn.surrogate import Solver, System

STEPS = 300


class Case(NamedTuple):
    tables: dict
    targets: tuple[float, float, float]  # each for a third of the episode
    ceiling: float
    noise: float
    moves: float  # the weight of change(u)^2


CASES = {
    "heater": Case(
        {
            "equations": {"H": "(21 - H)/tau + gain*u", "y": "(H - y)/19"},
            "states": {"H": (10, 90), "y": (10, 90)},
            "initial": {"H": 21, "y": 21},
            "parameters": {"tau": (150, 170), "gain": (0.33, 0.37)},
            "horizon": 3,
        },
        (40, 33, 42),
        43,
        0.1,
        0,
    ),
    "room": Case(
        {"equations": {"y": "(20 - y)/150 + 0.4*u"}, "states": {"y": (10, 90)}, "initial": {"y": 20}, "horizon": 10},
        (45, 30, 40),
        48,
        0,
        0,
    ),
    "tanks": Case(
        {
            "equations": {"h": "0.1 + 1.1*u - k*sqrt(h)", "y": "k*sqrt(h) - 0.3*sqrt(y)"},
            "states": {"h": (0.1, 16), "y": (0.1, 16)},
            "initial": {"h": 1, "y": 1},
            "parameters": {"k": (0.2, 0.4)},
            "horizon": 1,
        },
        (4, 2, 5),
        6,
        0.03,
        2,
    ),
    "spring": Case(
        {
            "equations": {"y": "v", "v": "4*u - stiffness*y - 0.6*v"},
            "states": {"y": (-8, 8), "v": (-8, 8)},
            "initial": {"y": 0, "v": 0},
            "parameters": {"stiffness": (0.8, 1.2)},
            "horizon": 0.15,
        },
        (1.5, 0.5, 1.8),
        2.5,
        0.01,
        5,
    ),
}


class Mismatch(NamedTuple):
    """What happens to the input on its way to the plant. Times are in periods."""

    dead_time: int = 0
    lag: float = 0.0
    gain: float = 1.0
    push: float = 0.0  # added from the middle of the episode on
    stuck: range = range(0)
    stuck_at: float = 0.0


MISMATCHES = {
    "none": Mismatch(),
    "dead time 2": Mismatch(dead_time=2),
    "dead time 8": Mismatch(dead_time=8),
    "lag 2": Mismatch(lag=2),
    "lag 8": Mismatch(lag=8),
    "gain 0.6": Mismatch(gain=0.6),
    "gain 2": Mismatch(gain=2),
    "push up": Mismatch(push=0.15),
    "push down": Mismatch(push=-0.1),
    "stuck open": Mismatch(stuck=range(10, 40), stuck_at=0.8),
    "stuck shut": Mismatch(stuck=range(190, 230)),
    "all": Mismatch(dead_time=4, lag=3, gain=1.4, push=0.1),
}


@functools.cache
def model_of(name):
    case = CASES[name]
    task = {
        "cost": f"(y - target)^2 + {case.moves}*change(u)^2",
        "lookahead": 25,
        "steps": STEPS,
        "setpoints": {"target": case.targets[0], "ceiling": case.ceiling},
        "constraints": ["y <= ceiling"],
        "checks": 1,
        "noise": {"y": case.noise},
    }
    return Solver(System(**case.tables, inputs={"u": (0, 1)}, outputs={"y": "y"}, control=task), rtol=1e-6)


class Plant:
    """The model's equations, at the middle of its ranges."""

    def __init__(self, name):
        self._flow = (flow := model_of(name)).compile()
        self._period, self._seen = flow.system.horizon, flow.system.states.index("y")
        self.x = np.array([float(CASES[name].tables["initial"][state]) for state in flow.system.states])
        self.theta = flow.system.task.parameter_ranges.mean(axis=1)

    @property
    def y(self):
        return self.x[self._seen]

    def step(self, u):
        self.x = self._flow(self.x, self.theta, self._period, [u])


def by_agent(name):
    agent = Agent(model_of(name))
    return lambda y, target: agent.act([y], setpoints={"target": target})[0]


def by_bias_update(name):
    """As in dynamic matrix control: the model runs open loop, and its present error is taken to last."""
    mpc, model = MPC(model_of(name)), Plant(name)

    def act(y, target):
        bias = y - model.y
        (u,) = mpc.solve(
            model.x, model.theta, setpoints={"target": target - bias, "ceiling": CASES[name].ceiling - bias}
        )
        model.step(u)
        return u

    return act


def closed_loop(name, mismatch, controller, seed=0):
    """The task's cost over an episode, and the highest output."""
    case, plant, act, rng = CASES[name], Plant(name), controller(name), np.random.default_rng(seed)
    sent, valve, cost, peak = [0.0] * (mismatch.dead_time + 1), 0.0, 0.0, -np.inf
    for k, target in enumerate(np.repeat(case.targets, STEPS // 3)):
        sent.append(act(plant.y + case.noise * rng.normal(), target))
        cost += (plant.y - target) ** 2 + case.moves * (sent[-1] - sent[-2]) ** 2
        valve += (sent[-1 - mismatch.dead_time] - valve) / (1 + mismatch.lag)
        valve = mismatch.stuck_at if k in mismatch.stuck else valve
        plant.step(max(mismatch.gain * valve + mismatch.push * (k >= STEPS // 2), 0))
        peak = max(peak, plant.y)
    return cost, peak
