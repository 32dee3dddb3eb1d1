"""The wall time of each command, from starting Python to its exit, on all cores.

"Cold" has an empty cache, as just after installing. "Warm" is the same command again. Its compilations are counted:
each of LLVM's adds a file to the cache, and JAX logs its own. Arguments are regular expressions that choose among the
commands, as in `python benchmarks/commands.py ^fit 40-states`.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHARED, processor, show, timed
from discovery_systems import CLASSIC, simulate

from tmpinn.cli.output import to_json
from tmpinn.control import fit

EXAMPLES, DATA = Path(__file__).resolve().parents[1] / "examples", SHARED / "data"
START = [sys.executable, "-c", "from tmpinn.cli.main import main; main()"]
PREDATION = """
equations = { x = "a*x - b*x*y", y = "c*x*y - d*y" }
parameters = { a = [0.3, 3], b = [0.1, 2], c = [0.1, 2], d = [0.3, 3] }
states = { x = [1, 10], y = [0.5, 5] }
"""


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


def pushed_chain(masses):
    """The same row, to be brought to rest by a force on its first mass."""
    cost = " + ".join(f"x{i}^2 + v{i}^2" for i in range(masses))
    model = chain(masses).replace("horizon = 2", "horizon = 0.25").replace('v0 = "k', 'v0 = "force + k')
    return f'{model}\n[inputs]\nforce = [-1, 1]\n[control]\ncost = "{cost} + force^2"'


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
    if DATA.is_dir():
        yield ["sample", DATA / "lynx_hare_bayes.toml", DATA / "lynx_hare.csv"]
    for rows in 300, 3_000:
        yield ["discover", f"{rows}-predation.csv", "--group", "run"]
        yield from (
            [name, "predation.toml", f"{rows}-predation.csv", "--group", "run", "--shared", "all"]
            for name in ("fit", "sample")
        )
        yield ["predict", "predation.toml", "--prior", f"{rows}-fit.json", "--group", "0", "-o", "forecast.png"]
    yield ["export", "swingup", "--format", "controller"]
    for model in "swingup", "epidemic", EXAMPLES / "cartpole.toml":
        yield ["control", model]
    yield from (["control", "swingup", "--episodes", count] for count in ("10", "100"))
    yield from (["control", model] for model in ("4-states-task.toml", "40-states-task.toml"))
    yield from (["train", EXAMPLES / f"{name}.toml"] for name in ("transport", "heat", "burgers"))
    yield from (["fit", EXAMPLES / "transport.toml", f"{rows}-rows.csv"] for rows in (200, 2_000))
    yield ["predict", EXAMPLES / "transport.toml", "-o", "u.png"]
    yield ["check", EXAMPLES / "transport.toml"]


def run(command, folder, cache):
    """The seconds, and the number of compilations."""
    kernels = len(list(cache.glob("kernels/*")))
    environment = os.environ | {"TMPINN_CACHE": str(cache), "JAX_LOG_COMPILES": "1"}
    done, spent = timed(
        subprocess.run, [*START, *command], cwd=folder, env=environment, check=True, capture_output=True
    )
    return spent, len(list(cache.glob("kernels/*"))) - kernels + done.stderr.count(b"Finished XLA compilation")


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "predation.toml").write_text(PREDATION)
        for size in 2, 20:
            Path(folder, f"{2 * size}-states-task.toml").write_text(pushed_chain(size))
            Path(folder, f"{2 * size}-states.toml").write_text(chain(size))
            pulse(100 * size).to_csv(Path(folder, f"{100 * size}-rows.csv"), index=False)
            runs = simulate(*CLASSIC["Lotka-Volterra"], noise=0.15, rows=75 * size)
            runs.to_csv(Path(folder, f"{150 * size}-predation.csv"), index=False)
            saved = fit(Path(folder, "predation.toml"), runs, group="run", shared="all").to_dict()
            Path(folder, f"{150 * size}-fit.json").write_text(to_json(saved))
        for number, command in enumerate(commands()):
            label = " ".join(Path(word).name for word in command)
            if not any(re.search(pattern, label) for pattern in sys.argv[1:] or [""]):
                continue
            (cold, _), (warm, compiled) = (run(command, folder, Path(folder, f"cache{number}")) for _ in range(2))
            rows.append([f"`{label}`", f"{cold:.1f}", f"{warm:.1f}", compiled])
            print(*rows[-1], file=sys.stderr)
    show(processor(), ["tmpinn ...", "Cold, s", "Warm, s", "Warm compilations"], rows)


if __name__ == "__main__":
    main()
