import numpy as np
from scipy import linalg, stats

from tmpinn.control import Agent
from tmpinn.surrogate import Solver, System

STAGES, STEPS, RISK, NOISE, DRIFT = 8, 50, 0.01, 0.1, 0.02


def test_on_a_linear_plant_the_margins_are_quantiles_of_the_kalman_filters_forecast():
    """The margin at the end of stage k may use the readings up to k - 1 periods from now."""
    task = {
        "cost": "(x - 2)^2 + 0.1*u^2",
        "constraints": ["x <= 1"],
        "start": {"x": (-1, 0), "v": (-1, 1)},
        "noise": {"x": NOISE},
        "drift": {"v": DRIFT},
        "lookahead": STAGES,
        "steps": STEPS,
        "risk": RISK,
    }
    ranges = {"states": {"x": (-3, 3), "v": (-3, 3)}, "inputs": {"u": (-3, 3)}}
    agent = Agent(Solver(System({"x": "v", "v": "u - x"}, **ranges, outputs={"x": "x"}, horizon=0.5, control=task)))
    agent.act([-0.5])
    step, covariance, wanted = linalg.expm([[0, 0.5], [-0.5, 0]]), agent.estimator.covariance, []

    def carried(covariance):
        return step @ covariance @ step.T + np.diag([0, DRIFT**2])

    for k in range(STAGES):
        if k > 1:
            covariance = carried(covariance)
            covariance = covariance - np.outer(covariance[0], covariance[0]) / (covariance[0, 0] + NOISE**2)
        ahead = carried(carried(covariance)) if k else carried(covariance)
        wanted.append(stats.norm.isf(RISK / STEPS) * np.sqrt(ahead[0, 0]))
    controller = agent._controller
    margins = agent.estimator.memory[controller.planner.margins][:, 1, 0] * controller.plant.scales.constraints[0]
    np.testing.assert_allclose(margins, wanted, rtol=1e-3)
    assert (agent.mpc.plan[0][1:, 0] + margins <= 1 + 1e-3).all()
