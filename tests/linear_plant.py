"""A mass on a spring with its exact flow, for the tests of the planner and the agent."""

import numpy as np
from scipy import linalg

from tmpinn.surrogate import System

PERIOD, STAGES = 0.5, 8


def spring(**control):
    """A linear plant, whose flow has a closed form."""
    task = {"cost": "(x - target)^2 + 0.1*v^2 + 0.1*u^2", "lookahead": STAGES, "setpoints": {"target": 0}}
    return System(
        {"x": "v", "v": "u - x - 0.2*v"},
        states={"x": (-3, 3), "v": (-3, 3)},
        inputs={"u": (-1, 1)},
        outputs={"x": "x"},
        horizon=PERIOD,
        control=task | {"start": {"x": (-1, 1), "v": (-1, 1)}} | control,
    )


def transition(t=PERIOD):
    return linalg.expm(t * np.array([[0, 1, 0], [-1, -0.2, 1], [0, 0, 0]]))[:2]


def simulated(x, inputs, times=(PERIOD,)):
    path = [np.array(x, float)]
    for u in inputs:
        path += [transition(t) @ np.append(x, u) for t in times]
        x = path[-1]
    return np.array(path)
