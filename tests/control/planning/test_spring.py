"""Plans on a surrogate of a mass on a spring, against SciPy's optimisers on its exact flow."""

import numpy as np
import pytest
from linear_plant import PERIOD, STAGES, simulated, spring
from scipy import optimize

from tmpinn.control import MPC
from tmpinn.surrogate import Solver, train


def cost(x, inputs, target=0):
    states = simulated(x, inputs)[:-1]
    return np.sum((states[:, 0] - target) ** 2 + 0.1 * states[:, 1] ** 2 + 0.1 * np.square(inputs))


@pytest.mark.parametrize("kind", [lambda system: train(system, progress=False), Solver], ids=["surrogate", "solver"])
def test_the_plan_is_the_optimum_within_the_input_limits(kind):
    mpc = MPC(kind(spring()))
    for target in 0, 0.7:
        mpc.reset()
        mpc.set(target=target)
        mpc.solve([2, 0])
        best = optimize.minimize(
            lambda u, target=target: cost([2, 0], u, target), np.zeros(STAGES), bounds=[(-1, 1)] * STAGES
        )
        assert cost([2, 0], mpc.plan[1][:, 0], target) == pytest.approx(best.fun, rel=2e-3) and mpc.status.converged


def test_rate_limits_and_a_constraint_between_samples_hold_at_the_least_cost():
    mpc, fine = (
        MPC(train(spring(constraints="v >= -0.55", rate_limits={"u": 0.6}), progress=False)),
        np.linspace(0, PERIOD, 21)[1:],
    )
    mpc.solve([1.2, 0], applied=[0.0])
    inputs = mpc.plan[1][:, 0]

    def slack(u):
        return np.append(simulated([1.2, 0], u, fine)[:, 1] + 0.55, 0.6 - np.abs(np.diff(u, prepend=0)))

    options = {"bounds": [(-1, 1)] * STAGES, "constraints": {"type": "ineq", "fun": slack}}
    best = optimize.minimize(lambda u: cost([1.2, 0], u), np.full(STAGES, 0.3), **options)
    assert slack(inputs).min() > -1e-6 and not mpc.status.unmet
    assert cost([1.2, 0], inputs) == pytest.approx(best.fun, rel=5e-3)


def test_the_status_names_an_impossible_constraint_and_a_state_out_of_range():
    mpc = MPC(train(spring(constraints="v >= -0.55", rate_limits={"u": 0.6}), progress=False))
    assert abs(mpc.solve([2.5, -2], applied=[1.0])[0]) <= 1 and mpc.status.unmet == ("v >= -0.55",)
    mpc = MPC(train(spring(), progress=False))
    mpc.solve([40, 0])
    states, inputs = mpc.plan
    assert mpc.status.left_domain
    np.testing.assert_allclose(states, simulated([40, 0], inputs[:, 0]), atol=1e-2)
