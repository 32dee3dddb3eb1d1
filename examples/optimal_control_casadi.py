"""Brings the pendulum to rest, upright, with the least torque: multiple shooting in CasADi, solved by IPOPT."""

import casadi
import numpy as np

from tmpinn.surrogate import Solver, System, train
from tmpinn.surrogate.export import describe, to_casadi

system = System.load("swingup")
phi = train(system)
flow, ranges = to_casadi(phi), describe(phi)["ranges"]
stages, start, theta = 30, [0.3, 0.0], [1.0, 1.0, 0.05]

problem = casadi.Opti()
x, u = problem.variable(2, stages + 1), problem.variable(1, stages)
problem.minimize(casadi.sumsqr(u))
problem.subject_to([x[:, 0] == start, x[:, -1] == 0, x[:, 1:] == flow(x[:, :-1], theta, system.horizon, u)])
# The function does not check its domain, so the optimiser is given the bounds.
for variable, (low, high) in (x[1, :], ranges["x0"][1]), (u, ranges["u"][0]):
    problem.subject_to(problem.bounded(low, variable, high))
problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
torques = problem.solve().value(u)

plant, state = Solver(system).compile(), np.array(start)
for torque in torques:
    state = plant(state, theta, system.horizon, [torque])
print(f"On the true equations, the plan ends at theta = {state[0]:.4f}, omega = {state[1]:.4f}")
assert np.abs(state).max() < 0.05
