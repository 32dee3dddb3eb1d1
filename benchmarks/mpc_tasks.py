"""The tasks of ../shared/cases/tasks in closed loop, with each plant at the middle of its parameters' ranges.

    defaults   the agent's return and step times on every task
    acados     one iteration a step, beside acados's real-time iteration
    ipopt      the return beside IPOPT's, on the same cost and with the same constraints between samples

Name tasks after a part to run only those, as in `defaults kite car`. ACADOS_PYTHON must name a Python that has
acados; ../shared/peers/acados_quadrotor.py says how to make one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

common.pin_to_one_core()

import numpy as np
from common import show, show_targets

from tmpinn.control import MPC, Agent
from tmpinn.envs import ModelEnv
from tmpinn.surrogate import System, train
from tmpinn.surrogate.model.scope import CLOCK
from tmpinn.surrogate.symbolic.graph import ordered, substitute, variable

TASKS = ["quadrotor", "kite", "car", "double_pendulum", "chain", "cstr", "bioreactor", "polymer"]
PEERS = Path(__file__).with_name("mpc_peers.py")
# The number of condensed blocks, of RK4 steps in a period, and the constraints that are plain bounds on a state.
ACADOS_OPTIONS = {
    "car": {"blocks": 5},
    "chain": {"blocks": 10, "substeps": 2, "state_bounds": [(i, -0.05, 100.0) for i in (1, 4, 7, 10)]},
}
# Episodes repeat exactly, so the least time of each step over a few runs is free of the machine's interruptions.
REPEATS = 3


def load(name, **control):
    system = System.load(common.SHARED / "cases" / "tasks" / f"{name}.toml")
    return system.replace(control=system.to_dict()["control"] | control)


def parameters_of(system):
    middle = {name: sum(bounds) / 2 for name, bounds in system.spec.parameters.items()}
    # As in do-mpc's example of the bioreactor.
    return middle | ({"Y_x": 0.5} if "Y_x" in middle else {})


def closed_loop(system, controller, seed=0, repeats=REPEATS):
    env, seconds = ModelEnv(system), []
    for _ in range(repeats):
        observation, info = env.reset(seed=0, options={"parameters": parameters_of(system)})
        total, excess, over = 0.0, -np.inf, False
        controller.reset(seed)
        while not over:
            told = [np.array(list(info[key].values())) for key in ("state", "parameters")]
            began = time.process_time()
            action = controller.solve(*told) if isinstance(controller, MPC) else controller.act(observation)
            seconds.append(time.process_time() - began)
            observation, reward, _, over, info = env.step(action)
            total, excess = total + reward, np.max(info["excess"], initial=excess)
    first, *later = np.reshape(seconds, (repeats, -1)).min(axis=0)
    return {"return": total, "excess": excess, "first": first, "mean": np.mean(later), "worst": max(later)}


def problem_of(system, substeps=1, blocks=5, state_bounds=()):
    """What mpc_peers.py reads."""
    task, theta = system.task, parameters_of(system)
    formulas = {"rates": system.rates[: len(task.states)], "cost": [task.cost], "terminal_cost": [task.terminal_cost]}
    values = {variable(name): value for name, value in theta.items()}
    formulas = {name: substitute(nodes, values) for name, nodes in (formulas | {"excesses": task.excesses}).items()}
    places = {node: i for i, node in enumerate(ordered(node for nodes in formulas.values() for node in nodes))}
    symbols = [*task.states, *task.controls, CLOCK]

    def operands(node):
        return symbols.index(node) if node.op == "var" else [places[arg] for arg in node.args] or node.label

    start = task.draw_starts(np.random.default_rng(0), np.array([list(theta.values())]))[0]
    numbers = {"start": start.tolist(), "low": task.input_low.tolist(), "high": task.input_high.tolist()}
    numbers |= {key: getattr(task.spec, key) for key in ("steps", "lookahead", "checks")}
    numbers |= {"period": task.period, "substeps": substeps, "blocks": blocks, "state_bounds": state_bounds}
    return {
        "operations": [(node.op, operands(node)) for node in places],
        "formulas": {name: [places[node] for node in nodes] for name, nodes in formulas.items()},
        "numbers": numbers,
    }


def by_peer(peer, name):
    python = Path(os.environ["ACADOS_PYTHON"] if peer == "acados" else sys.executable)
    libraries = os.pathsep.join(map(str, python.parents[1].glob("lib/*/site-packages/acados/install/lib")))
    with tempfile.TemporaryDirectory() as folder:
        if (peer, name) == ("acados", "quadrotor"):
            arguments = [common.SHARED / "peers" / "acados_quadrotor.py"]
        else:
            options = ACADOS_OPTIONS[name] if peer == "acados" else {}
            Path(folder, "problem.json").write_text(json.dumps(problem_of(load(name), **options)))
            arguments = [PEERS, peer, "problem.json"]
        settings = {"cwd": folder, "env": os.environ | {"LD_LIBRARY_PATH": libraries}, "capture_output": True}
        return json.loads(subprocess.run([python, *arguments], check=True, **settings).stdout.splitlines()[-1])


def cells(run, *keys):
    times = ("first", "mean", "worst")
    return [1e3 * run[key] if key in times else f"{run[key]:.5g}" if key in run else "" for key in keys]


def defaults(names):
    rows = []
    for name in names or TASKS:
        run = closed_loop(system := load(name), Agent(train(system, progress=False)), repeats=2)
        rows.append([name, *cells(run, "return", "excess", "first", "mean", "worst"), run["worst"] / run["mean"]])
    show("Defaults", ["Task", "Return", "Excess", "First ms", "Mean ms", "Worst ms", "Worst / mean"], rows)


def acados(names):
    rows, targets = [], []
    for name in names or ["quadrotor", "chain", "car"]:
        flow = train(system := load(name, iterations=1), progress=False)
        # acados's figures are of single runs, so ours are too, after one to warm the caches.
        runs = {"acados": by_peer("acados", name)}
        for label, controller in ("MPC", MPC(flow)), ("Agent", Agent(flow)):
            runs[label] = [closed_loop(system, controller, repeats=1) for _ in range(2)][-1]
            for key, target in ("mean", 2), ("worst", 1):
                targets.append([f"{name}: acados / {label}, {key}", runs["acados"][key] / runs[label][key], target])
        rows += [[name, label, *cells(run, "return", "excess", "mean", "worst")] for label, run in runs.items()]
    show("One iteration a step", ["Task", "Controller", "Return", "Excess", "Mean ms", "Worst ms"], rows)
    show_targets(targets)


def ipopt(names):
    rows = []
    for name in names or ["car", "kite", "cstr", "bioreactor"]:
        mpc = MPC(train(system := load(name), progress=False))
        ours = [closed_loop(system, mpc, seed, repeats=1)["return"] for seed in range(5)]
        peer = cells(by_peer("ipopt", name), "return", "excess")
        rows.append([name, *(f"{value:.5g}" for value in np.percentile(ours, [0, 50, 100])), *peer])
    show("Returns", ["Task", "MPC, least", "Median", "Most of 5 seeds", "IPOPT", "Its excess"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, acados, ipopt)}
    if not set(sys.argv[1:2]) <= parts.keys():
        sys.exit(__doc__)
    for part in sys.argv[1:2] or parts:
        parts[part](sys.argv[2:])
