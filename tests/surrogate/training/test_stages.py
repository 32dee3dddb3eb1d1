"""The stage network: its starting weights, its Jacobian, and the call at the horizon."""

import numpy as np
import pytest
from reference import load, uniform

from tmpinn.surrogate import System, train
from tmpinn.surrogate.learned.dynamics import Dynamics
from tmpinn.surrogate.learned.stage_network import StageNetwork
from tmpinn.surrogate.support.devices import cpu
from tmpinn.surrogate.symbolic.graph import Function, constant, ordered
from tmpinn.surrogate.training.examples import Examples
from tmpinn.surrogate.training.groups import conserved
from tmpinn.surrogate.training.layers import Layer
from tmpinn.surrogate.training.stage_fit import Tape

# With y = 1/(1 + t), x = exp(t)/(1 + t).
PAIR = System({"x": "x*(k - y)", "y": "-y^2"}, parameters={"k": (1, 1)})


@pytest.mark.parametrize(("stages", "order"), [(1, 1), (2, 2), (3, 3), (4, 3), (5, 4), (6, 4), (7, 3), (11, 4)])
def test_untrained_stages_have_their_classical_order(stages, order):
    dynamics, network = Dynamics.of(PAIR), StageNetwork.untrained(stages, [0, 0])

    def error(h):
        end = Function(dynamics.field.inputs, network.end(dynamics, constant(h))).on_arrays([1, 1, 1])
        return np.abs(end - np.array([np.exp(h), 1]) / (1 + h)).max()

    assert np.log2(error(0.1) / error(0.05)) > order + 0.6


def random_examples(system, rng, dense=False):
    x, p = rng.uniform(0.5, 1, (len(system.x), 40)), rng.uniform(0.5, 1, (len(system.p), 40))
    return Examples(x, p, np.full(40, 0.5), rng.random(40) if dense else np.ones(40), 0 * x, 1 + 0 * x)


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
@pytest.mark.parametrize(("groups", "renewal", "mixes"), [([0, 1], 0, 0), ([0, 0], 0, 2), ([0, 0], 2, 0)])
def test_the_backward_sweep_gives_the_derivative_of_the_forward_one(groups, renewal, mixes, on_device):
    rng, network = np.random.default_rng(0), StageNetwork.untrained(4, groups, renewal, mixes)
    layer = Layer(Dynamics.of(PAIR), bool(renewal), cpu() if on_device else None)
    tape, directions = Tape(layer, network, random_examples(PAIR, rng, mixes)), rng.normal(size=(2, 40))
    flat = np.append(network.weights, network.mixes) + rng.normal(0, 0.05, network.size)
    change = [(tape.misses(flat + step) - tape.misses(flat - step)) / 2e-6 for step in 1e-6 * np.eye(len(flat))]
    wanted = (np.array(change) * directions).sum(axis=1).T
    np.testing.assert_allclose(tape.jacobian(flat, directions), wanted, atol=1e-5 if on_device else 1e-8)


def test_an_invariant_is_found_also_if_it_depends_on_a_parameter():
    system = System({"X": "S*X", "S": "-S*X/Y", "P": "X - P"}, parameters={"Y": (0.3, 0.7)})
    rng = np.random.default_rng(0)
    assert conserved(Dynamics.of(system), random_examples(system, rng), rng).tolist() == [True, True, False]


@pytest.mark.parametrize(("name", "tol"), [("duffing", 1e-4), ("enzyme", 1e-3)])
def test_the_call_at_the_horizon_is_a_shorter_program_that_joins_the_path(name, tol):
    phi = train(load(name), tol, progress=False)
    (x0, theta, _), horizon, fast = uniform(phi.system, 50), phi.system.horizon, phi.compile()
    assert not phi.program_at(horizon).carry
    assert len(ordered(phi.program_at(horizon).roots())) < len(ordered(phi.program().roots())) / 1.5
    np.testing.assert_allclose(fast(x0, theta, horizon), fast(x0, theta, horizon * (1 - 1e-12)), atol=1e-10)
    np.testing.assert_allclose(fast(x0, theta, horizon), fast(x0, theta, [0.1, horizon])[:, 1], atol=1e-10)
    slopes = [fast.jacobians(x0, theta, t, wrt="theta")["theta"] for t in (horizon, horizon * (1 - 1e-12))]
    np.testing.assert_allclose(*slopes, atol=1e-9)


def test_values_and_slopes_are_continuous_where_steps_meet():
    phi = train(load("duffing"), progress=False)
    (x0, theta, _), seams = uniform(phi.system, 20), np.cumsum(phi.stepper.mesh.lengths)[:-1]
    before, after = (phi.compile().jacobians(x0, theta, seams + side, wrt="t") for side in (-1e-11, 1e-11))
    for key in "x", "t":
        np.testing.assert_allclose(before[key], after[key], atol=1e-9)
