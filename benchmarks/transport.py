"""The transport equation u_t + C u_x = 0 with C = 3, beside DeepXDE on PyTorch, on one core.

    forward   the relative L2 error of u
    inverse   the relative error of C, from 200 exact points

DeepXDE runs in the settings of "A Survey on Solving and Discovering Differential Equations Using Deep Neural
Networks", with the exact inflow in place of its zero boundary, and in tuned ones. It takes about 25 minutes.
Needs pip install deepxde torch
"""

import contextlib
import io
import os
import time
from pathlib import Path
from typing import NamedTuple

import common

common.pin_to_one_core()
common.use_empty_cache()
os.environ["DDE_BACKEND"] = "pytorch"

import deepxde
import numpy as np
import torch
from common import show, show_targets, timed

from tmpinn.control import fit
from tmpinn.surrogate import System, train

MODEL = System.load(Path(__file__).resolve().parents[1] / "examples" / "transport.toml")
SPEED, TIGHT_TOL, LBFGS_ITERATIONS = 3.0, 1e-5, 3_000
GRID = np.reshape(np.meshgrid(np.linspace(-1.5, 1.5, 101), np.linspace(0, 2, 101)), (2, -1)).T
SEEN = np.random.default_rng(0).uniform([-1.5, 0], [1.5, 2], (200, 2))


class Settings(NamedTuple):
    points: tuple[int, int, int]
    widths: list[int]
    activation: str
    precision: str
    adam_iterations: dict[str, int]


SETTINGS = {
    "survey": Settings((8190, 4094, 4094), [64, 64], "sigmoid", "float32", {"forward": 5_000, "inverse": 20_000}),
    "tuned": Settings((1500, 200, 200), [20, 20, 20], "tanh", "float64", {"forward": 1_000, "inverse": 1_000}),
}


def exact(points):
    shifted = points[:, :1] - SPEED * points[:, 1:]
    return shifted * np.exp(-(shifted**2))


def relative_error(values):
    return np.linalg.norm(values - exact(GRID)) / np.linalg.norm(exact(GRID))


def with_deepxde(problem, settings):
    """The error and the seconds so far, after Adam and after L-BFGS."""
    began = time.perf_counter()
    deepxde.config.set_random_seed(0)
    deepxde.config.set_default_float(settings.precision)
    deepxde.optimizers.set_LBFGS_options(maxiter=LBFGS_ITERATIONS, gtol=1e-12)
    unknown = [deepxde.Variable(2.0)] if problem == "inverse" else []
    speed = unknown[0] if unknown else SPEED
    space = deepxde.geometry.GeometryXTime(deepxde.geometry.Interval(-1.5, 1.5), deepxde.geometry.TimeDomain(0, 2))
    conditions = [
        deepxde.icbc.IC(space, exact, lambda _, initial: initial),
        deepxde.icbc.DirichletBC(space, exact, lambda point, edge: edge and point[0] < 0),
        *[deepxde.icbc.PointSetBC(SEEN, exact(SEEN))] * len(unknown),
    ]

    def residual(points, u):
        return deepxde.grad.jacobian(u, points, j=1) + speed * deepxde.grad.jacobian(u, points, j=0)

    data = deepxde.data.TimePDE(space, residual, conditions, *settings.points, anchors=SEEN if unknown else None)
    model = deepxde.Model(data, deepxde.nn.FNN([2, *settings.widths, 1], settings.activation, "Glorot normal"))
    for optimiser, iterations in ("adam", settings.adam_iterations[problem]), ("L-BFGS", None):
        with contextlib.redirect_stdout(io.StringIO()):
            model.compile(optimiser, lr=1e-3, external_trainable_variables=unknown)
            model.train(iterations, display_every=10**6)
        error = abs(speed.item() / SPEED - 1) if unknown else relative_error(model.predict(GRID))
        yield optimiser, error, time.perf_counter() - began


def compare(problem, ours):
    """The first of `ours` stands against each row of DeepXDE."""
    torch.set_num_threads(1)
    peers = {
        f"DeepXDE, {name}, {optimiser}": outcome
        for name, settings in SETTINGS.items()
        for optimiser, *outcome in with_deepxde(problem, settings)
    }
    rows = [[name, f"{error:.1e}", spent] for name, (error, spent) in (ours | peers).items()]
    show(f"The {problem} problem, compilation included", ["Method", "Relative error", "Seconds"], rows)
    error, spent = next(iter(ours.values()))
    del peers["DeepXDE, tuned, adam"]  # only the first stage of the tuned run
    targets = [[[f"{name}: error", e / error, 10], [f"{name}: time", s / spent, 2]] for name, (e, s) in peers.items()]
    show_targets([row for pair in targets for row in pair])


def forward():
    known, ours = type(MODEL).from_dict(MODEL.to_dict() | {"parameters": {"C": [SPEED, SPEED]}}), {}
    runs = {f"tol = {TIGHT_TOL:g}": (known, {"tol": TIGHT_TOL}), "default tol": (known, {})}
    runs |= {"every C from 1 to 5": (MODEL, {}), "every C, method pinn": (MODEL, {"method": "pinn"})}
    for name, (model, options) in runs.items():
        field, spent = timed(train, model, progress=False, **options)
        ours[f"tmpinn, {name}"] = relative_error(field(*GRID.T, [SPEED])), spent
    compare("forward", ours)


def inverse():
    common.use_empty_cache()
    result, spent = timed(fit, MODEL, {"x": SEEN[:, 0], "t": SEEN[:, 1], "u": exact(SEEN)[:, 0]}, progress=False)
    found = {"tmpinn": result.estimates, "tmpinn, on the network alone": result.search["network_estimates"]}
    compare("inverse", {name: (abs(estimates["C"] / SPEED - 1), spent) for name, estimates in found.items()})


if __name__ == "__main__":
    for part in common.chosen_parts({f.__name__: f for f in (forward, inverse)}, __doc__):
        part()
