"""A surrogate as the discrete model of do-mpc, which balances the pendulum of tmpinn/Pendulum-v0."""

import casadi
import do_mpc
import gymnasium
import numpy as np

import tmpinn.envs  # noqa: F401
from tmpinn.surrogate import System, train
from tmpinn.surrogate.export import to_casadi

system = System.load("swingup")
flow, parameters = to_casadi(train(system)), {"mass": 1.0, "length": 1.0, "damping": 0.05}

model = do_mpc.model.Model("discrete")
x, u = model.set_variable("_x", "x", (2, 1)), model.set_variable("_u", "u")
model.set_rhs("x", flow(x, list(parameters.values()), system.horizon, u))
model.setup()
mpc = do_mpc.controller.MPC(model)
mpc.set_param(n_horizon=20, t_step=system.horizon)
mpc.settings.supress_ipopt_output()
mpc.set_objective(lterm=casadi.sumsqr(x), mterm=casadi.sumsqr(x))
mpc.set_rterm(u=0.01)
mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = -2, 2
mpc.setup()
mpc.set_initial_guess()

env = gymnasium.make("tmpinn/Pendulum-v0")
(cos, sin, omega), _ = env.reset(options={"parameters": parameters, "state": {"theta": 0.3, "omega": 0}})
for _ in range(100):
    (cos, sin, omega), *_ = env.step(mpc.make_step(np.array([np.arctan2(sin, cos), omega])).ravel())
print(f"After 5 s: sin(theta) = {sin:.4f}")
assert cos > 0.999
