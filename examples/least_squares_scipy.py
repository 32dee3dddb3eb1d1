"""Recovers the rates of an epidemic with scipy.optimize, from a compiled surrogate and its Jacobian."""

import numpy as np
from scipy.optimize import least_squares

from tmpinn.surrogate import Solver, System, train

system = System.load("sir")
fast = train(system).compile()
x0 = np.mean([system.spec.states[name] for name in system.states], axis=1)
low, high = np.transpose(list(system.spec.parameters.values()))
truth, times = 0.7 * low + 0.3 * high, np.linspace(0, system.horizon, 20)
measured = Solver(system).compile()(x0, truth, times)

found = least_squares(
    lambda theta: (fast(x0, theta, times) - measured).ravel(),
    (low + high) / 2,
    lambda theta: fast.jacobians(x0, theta, times, wrt="theta")["theta"].reshape(-1, len(theta)),
    bounds=(low, high),
)
print(f"Found {found.x.round(4)}; the truth is {truth.round(4)}")
assert np.allclose(found.x, truth, rtol=1e-2)
