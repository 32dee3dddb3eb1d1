"""The wall time of each command, from starting Python to its exit, on all cores.

"Cold" has an empty cache, Numba's included, as just after installing. "Warm" is the same command again.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHARED, processor, show, timed

EXAMPLES, DATA = Path(__file__).resolve().parents[1] / "examples", SHARED / "data"
START = [sys.executable, "-c", "from tmpinn.cli.main import main; main()"]


def chain(masses):
    """A row of masses on hardening springs."""
    equations = []
    for i in range(masses):
        pull = " + ".join(f"x{j}" for j in (i - 1, i + 1) if 0 <= j < masses)
        equations += [f'x{i} = "v{i}"', f'v{i} = "k*({pull} - 2*x{i}) - a*x{i}^3 - 0.1*v{i}"']
    states = [f"{name}{i} = [-0.5, 0.5]" for i in range(masses) for name in "xv"]
    return "\n".join(
        ["horizon = 2", "[equations]", *equations, "[states]", *states, "[parameters]", "k = [1, 2]", "a = [0, 1]"]
    )


def pulse(rows):
    x, t = np.random.default_rng(0).uniform([-1.5, 0], [1.5, 2], (rows, 2)).T
    return pd.DataFrame({"t": t, "x": x, "u": (x - 3 * t) * np.exp(-((x - 3 * t) ** 2))})


def commands():
    yield ["--help"]
    yield ["doctor"]
    for model in "4-states.toml", "40-states.toml":
        yield from ([name, model] for name in ("train", "predict", "check"))
        yield from (["export", model, "--format", name] for name in ("c", "casadi", "onnx", "stablehlo"))
    for name in ("lynx_hare", "boarding_school", "gasoil", "pinene", "theophylline", "cascaded_tanks") * DATA.is_dir():
        yield ["fit", DATA / f"{name}.toml", DATA / f"{name}.csv", *["--group", "subject"] * (name == "theophylline")]
    for model in "swingup", "epidemic", EXAMPLES / "cartpole.toml":
        yield ["control", model]
    yield ["control", "swingup", "--episodes", "100"]
    yield from (["train", EXAMPLES / f"{name}.toml"] for name in ("transport", "heat", "burgers"))
    yield from (["fit", EXAMPLES / "transport.toml", f"{rows}-rows.csv"] for rows in (200, 2_000))
    yield ["predict", EXAMPLES / "transport.toml", "-o", "u.png"]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for size in 2, 20:
            Path(folder, f"{2 * size}-states.toml").write_text(chain(size))
            pulse(100 * size).to_csv(Path(folder, f"{100 * size}-rows.csv"), index=False)
        for number, command in enumerate(commands()):
            caches = dict.fromkeys(("TMPINN_CACHE", "NUMBA_CACHE_DIR"), f"{folder}/cache{number}")
            options = {"cwd": folder, "env": os.environ | caches, "check": True, "capture_output": True}
            times = [timed(subprocess.run, [*START, *command], **options)[1] for _ in range(2)]
            rows.append([f"`{' '.join(Path(word).name for word in command)}`", *(f"{spent:.1f}" for spent in times)])
    show(processor(), ["tmpinn ...", "Cold, s", "Warm, s"], rows)


if __name__ == "__main__":
    main()
