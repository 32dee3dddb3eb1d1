"""Closed loops of acados and IPOPT on a task, told the state and the parameters. Prints one JSON object.

    python mpc_peers.py acados|ipopt PROBLEM.json

`mpc_tasks.py` writes the problem, as a list of operations. This file imports nothing of tmpinn, since acados lives in
an environment of its own. It writes generated code into the working folder.
"""

import json
import os
import sys
import time

import numpy as np

if sys.argv[1:2] == ["acados"]:
    import acados  # brings its own CasADi

import casadi as ca

OPERATIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda a: -a,
    "pow": lambda a, b: a**b,
    "rsqrt": lambda a: 1 / ca.sqrt(a),
    "less": lambda a, b, then, otherwise: ca.if_else(a < b, then, otherwise),
}
PLANT_STEPS = 64


class Task:
    """`rates`, `cost`, `terminal_cost` and `excesses` are functions of (x, u, t)."""

    def __init__(self, problem):
        self.__dict__.update(problem["numbers"])
        self.start, self.low, self.high = (np.array(v, float) for v in (self.start, self.low, self.high))
        self.x, self.u, self.t = ca.SX.sym("x", len(self.start)), ca.SX.sym("u", len(self.low)), ca.SX.sym("t")
        symbols = [self.x[i] for i in range(len(self.start))] + [self.u[i] for i in range(len(self.low))] + [self.t]
        values = []
        for op, operands in problem["operations"]:
            if op in ("var", "const"):
                values.append(symbols[operands] if op == "var" else ca.SX(operands))
            else:
                values.append((OPERATIONS.get(op) or getattr(ca, op))(*(values[i] for i in operands)))
        for name, places in problem["formulas"].items():
            setattr(self, name, ca.Function(name, [self.x, self.u, self.t], [ca.vertcat(*(values[i] for i in places))]))

    def integrator(self, steps):
        """RK4 over one period: the end, and the constraints after each step."""
        x, u, h, excesses = self.x, self.u, self.period / steps, []
        for t in (self.t + i * h for i in range(steps)):
            a = self.rates(x, u, t)
            b = self.rates(x + h / 2 * a, u, t + h / 2)
            c = self.rates(x + h / 2 * b, u, t + h / 2)
            x = x + h / 6 * (a + 2 * b + 2 * c + self.rates(x + h * c, u, t + h))
            excesses.append(self.excesses(x, u, t + h))
        return ca.Function("period", [self.x, u, self.t], [x, ca.horzcat(*excesses)])


def ipopt(task):
    """Multiple shooting, warm-started, with the constraints at as many times a period as tmpinn checks."""
    stages, n, m = task.lookahead, len(task.start), len(task.low)
    period = task.integrator(task.checks * task.substeps).map(stages)
    xs, us, clock = ca.MX.sym("x", n, stages + 1), ca.MX.sym("u", m, stages), ca.MX.sym("t")
    times = clock + task.period * ca.DM(np.arange(stages)).T
    ends, excesses = period(xs[:, :-1], us, times)
    excesses = ca.vec(excesses[:, task.substeps - 1 :: task.substeps])
    cost = ca.sum2(task.cost.map(stages)(xs[:, :-1], us, times))
    cost += task.terminal_cost(xs[:, -1], us[:, -1], clock + stages * task.period)
    gaps = ca.vec(ends - xs[:, 1:])
    nlp = {"x": ca.vertcat(ca.vec(xs), ca.vec(us)), "p": clock, "f": cost, "g": ca.vertcat(gaps, excesses)}
    options = {"print_level": 0, "sb": "yes", "tol": 1e-6, "max_iter": 100, "mu_init": 1e-3}
    solver = ca.nlpsol("mpc", "ipopt", nlp, {"print_time": False, "expand": True, "ipopt": options})
    least = np.r_[np.zeros(gaps.numel()), np.full(excesses.numel(), -np.inf)]
    guess = [np.tile(task.start, (stages + 1, 1)), np.tile((task.low + task.high) / 2, (stages, 1))]

    def act(x, t):
        free = np.full(n * stages, np.inf)
        bounds = {"lbx": np.r_[x, -free, np.tile(task.low, stages)], "ubx": np.r_[x, free, np.tile(task.high, stages)]}
        # A guess a little off the last plan cannot rest on a saddle point.
        start = np.r_[guess[0].ravel(), guess[1].ravel()] + 1e-3
        began = time.process_time()
        found = solver(x0=start, p=t, lbg=least, ubg=0, **bounds)["x"].full().ravel()
        seconds = time.process_time() - began
        plan = found[: n * (stages + 1)].reshape(-1, n), found[n * (stages + 1) :].reshape(-1, m)
        guess[:] = [np.vstack([rows[1:], rows[-1:]]) for rows in plan]
        return plan[1][0], seconds

    return act


def least_squares(cost, point):
    """`(weights, reference)` of a cost that is a weighted sum of squares of the point's entries."""
    hessian, gradient = ca.Function("expansion", [point], list(ca.hessian(cost, point)))(np.zeros(point.numel()))
    weights = np.diag(hessian.full())
    return weights + 1e-9, -gradient.full().ravel() / (weights + 1e-300)


def real_time_iteration(task):
    """Gauss-Newton with HPIPM, and soft constraints at the samples, as in acados's own examples."""
    os.environ.update(
        ACADOS_SOURCE_DIR=acados.DIR, TERA_PATH=acados.TERA_PATH, ACADOS_PYTHON_INTERFACE_PATH=acados.TEMPLATE_DIR
    )
    from acados.acados_template import AcadosModel, AcadosOcp, AcadosOcpSolver

    stages, n, m, x, u = task.lookahead, len(task.start), len(task.low), task.x, task.u
    ocp = AcadosOcp()
    model = ocp.model = AcadosModel()
    model.name, model.x, model.u, model.xdot = "task", x, u, ca.SX.sym("xdot", n)
    model.f_expl_expr = task.rates(x, u, 0)
    model.f_impl_expr = model.xdot - model.f_expl_expr
    ocp.dims.N, ocp.acados_include_path, ocp.acados_lib_path = stages, acados.INCLUDE_DIR, acados.LIB_DIR
    cost, limits, options = ocp.cost, ocp.constraints, ocp.solver_options
    cost.cost_type = cost.cost_type_e = "LINEAR_LS"
    weights, cost.yref = least_squares(task.cost(x, u, 0), ca.vertcat(x, u))
    # acados multiplies each stage's cost by the period.
    cost.W, cost.Vx, cost.Vu = np.diag(weights / task.period), np.eye(n + m, n), np.eye(n + m, m, -n)
    weights, cost.yref_e = least_squares(task.terminal_cost(x, np.zeros(m), 0), x)
    cost.W_e, cost.Vx_e = np.diag(weights), np.eye(n)
    limits.x0, limits.idxbu, limits.lbu, limits.ubu = task.start, np.arange(m), task.low, task.high
    excesses = task.excesses(x, np.zeros(m), 0)
    count = excesses.numel()
    if task.state_bounds:
        limits.idxbx, limits.lbx, limits.ubx = (np.array(column) for column in zip(*task.state_bounds, strict=True))
        limits.idxsbx = np.arange(count)
    else:
        model.con_h_expr, limits.lh, limits.uh = excesses, np.full(count, -1e5), np.zeros(count)
        limits.idxsh = np.arange(count)
    cost.zl = cost.zu = cost.Zl = cost.Zu = np.full(count, 1e3)
    options.tf, options.nlp_solver_type, options.hessian_approx = stages * task.period, "SQP_RTI", "GAUSS_NEWTON"
    options.integrator_type, options.sim_method_num_steps = "ERK", task.substeps
    options.qp_solver, options.qp_solver_cond_N, options.hpipm_mode = "PARTIAL_CONDENSING_HPIPM", task.blocks, "SPEED"
    solver = AcadosOcpSolver(ocp, json_file="task.json")
    state, period, rest = task.start, task.integrator(PLANT_STEPS), np.clip(0, task.low, task.high)
    for k in range(stages + 1):
        solver.set(k, "x", state)
        state = period(state, rest, 0)[0].full().ravel()
    # It may converge before the episode, as tmpinn's `reset` does.
    for _ in range(20):
        solver.solve()

    def act(x, _):
        # A start a little to one side cannot rest on a saddle point.
        solver.set(0, "lbx", x + 1e-4), solver.set(0, "ubx", x + 1e-4)
        began = time.process_time()
        solver.solve()
        seconds = time.process_time() - began
        return solver.get(0, "u"), seconds

    return act


def closed_loop(task, act):
    x, plant, total, excess, seconds = task.start, task.integrator(PLANT_STEPS * task.substeps), 0.0, -np.inf, []
    for t in task.period * np.arange(task.steps):
        u, spent = act(x, t)
        u = np.clip(u, task.low, task.high)
        total -= float(task.cost(x, u, t))
        x, excesses = (value.full() for value in plant(x, u, t))
        x, excess = x.ravel(), max(excess, excesses.max())
        seconds.append(spent)
    return {"return": total, "excess": excess, "mean": np.mean(seconds[1:]), "worst": max(seconds[1:])}


if __name__ == "__main__":
    with open(sys.argv[2]) as file:
        task = Task(json.load(file))
    print(json.dumps(closed_loop(task, {"acados": real_time_iteration, "ipopt": ipopt}[sys.argv[1]](task))))
