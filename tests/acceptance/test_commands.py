import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from reference import by_scipy

from tmpinn.surrogate import System

DECAY = """
description = "$x_1$ <decay>"
[equations]
x = "-k*x"
[states]
x = [0, 9]
[parameters]
k = [0.1, 2]
"""


def python(script, folder):
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True).stdout


def test_help_does_not_import_jax(tmp_path):
    script = "import atexit, sys; atexit.register(lambda: print('jax' in sys.modules))\n"
    out = python(script + "from tmpinn.cli.main import main; main(['--help'])", tmp_path)
    assert "predict" in out and out.endswith("False\n")


def test_python_control_keeps_its_name_and_jax_its_settings(tmp_path):
    script = """
import control, jax
before = dict(jax.config.values)
from tmpinn.control import Agent, fit
from tmpinn.surrogate import train
import tmpinn.envs
print(hasattr(control, "lqr"), [key for key, value in before.items() if jax.config.values[key] != value])
"""
    # A module of python-control, since the folder tests/control would pass for its package.
    pytest.importorskip("control.statefbk")
    assert python(script, tmp_path) == "True []\n"


def test_train_predict_and_check(run):
    status, out, _ = run("train", "duffing", "--tol", "1e-3", "--json")
    assert status == 0 and json.loads(out)["error"] <= 1e-3
    out = run("predict", "duffing.tmpinn", "--set", "x=0.2", "--set", "y=-1/4", "--set", "delta=0.3")[1]
    table = pd.read_csv(io.StringIO(out))
    exact = by_scipy(System.load("duffing"), np.array([[0.2, -0.25]]), np.array([[0.3]]), table.t.to_numpy())
    np.testing.assert_allclose(table[["x", "y"]], exact[0], atol=3e-3)
    assert "Wrote many.png" in run("predict", "duffing.tmpinn", "--samples", 20, "-o", "many.png")[1]
    assert Image.open("many.png").format == "PNG"
    status, out, _ = run("check", "duffing.tmpinn", "--trajectories", 300)
    assert status == 0 and "without the network" in out


def test_fit_and_then_predict_from_its_result(run):
    Path("decay.toml").write_text(DECAY)
    t = np.tile(np.linspace(0, 4, 9), 2)
    x = 5 * np.exp(-np.repeat([0.5, 1], 9) * t) + np.resize([0.01, -0.01], 18)
    pd.DataFrame({"t": t, "x": x, "id": ["$a^$"] * 9 + ["=b"] * 9}).to_csv("data.csv", index=False)
    status, out, _ = run("fit", "decay.toml", "data.csv", "--group", "id", "--profile", "-o", "fit.json")
    assert status == 0 and "95% profile" in out and Path("decay-fit.png").exists()
    out = run("predict", "decay.toml", "--prior", "fit.json", "--group", "=b")[1]
    table = pd.read_csv(io.StringIO(out))
    np.testing.assert_allclose(table.x, 5 * np.exp(-table.t), atol=0.02)
    assert table.t.max() == 4


def test_control_prints_draws_and_animates(run):
    status, out, _ = run("control", "swingup", "--episodes", 2, "--animation", "run.gif", "--steps", 150, "--json")
    found = json.loads(out)
    assert status == 0 and len(found["returns"]) == 2 and all(last[0] > 0.99 for last in found["final_observations"])
    assert Image.open("run.gif").n_frames > 10 and Image.open(found["pictures"][0]).format == "PNG"
    assert "99th percentile" in run("control", "epidemic")[1]


def test_a_warm_command_generates_no_code_and_loads_no_jax(tmp_path):
    (tmp_path / "decay.toml").write_text(DECAY)
    (tmp_path / "data.csv").write_text("t,x\n0,5.1\n1,2.9\n2,1.9\n3,1.0\n4,0.7\n5,0.4\n6,0.3\n7,0.1\n8,0.1")
    commands = [
        "train swingup",
        "predict swingup",
        "check swingup --trajectories 100",
        "export swingup --format c",
        "control swingup --steps 5 --no-plot",
        "fit decay.toml data.csv -o fit.json --no-plot",
        "predict decay.toml --prior fit.json --samples 5",
        "sample decay.toml data.csv --draws 100 --no-plot",
        "discover data.csv --no-plot",
    ]
    script = f"""
import sys
from tmpinn.cli.main import main
for command in {commands}:
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code, stop.code
print("jax" in sys.modules)
"""
    python(script, tmp_path)
    no_compiler = """
from tmpinn.surrogate.native import executable, kernel
from tmpinn.surrogate.native.llvm import machine
machine._object_code = kernel.kernel_ir = executable.generate = None
"""
    assert python(no_compiler + script, tmp_path).endswith("False\n")


def test_doctor_checks_the_cpu(run):
    status, out, _ = run("doctor", "--json")
    assert status == 0 and {check["device"] for check in json.loads(out)["checks"]} >= {"cpu"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train dufing", "Did you mean 'duffing'"),
        ("train decay.toml", "needs a horizon"),
        ("train decay.toml -o decay.toml", "would replace"),
        ("train duffing -o missing/x.tmpinn", "no folder"),
        ("predict duffing --set x=7", "outside its range"),
        ("predict duffing --prior decay.toml", "not the result of a fit"),
        ("check missing.tmpinn", "Cannot read"),
        ("fit decay.toml missing.csv", "Cannot read"),
        ("control duffing", "no [control] table"),
        ("control swingup --env Pendulum-v9", "Pendulum"),
        ("control swingup --env CartPole-v1", "[cos, sin, omega]"),
        ("control swingup --known mas=1", "Did you mean 'mass'"),
    ],
)
def test_bad_input_gives_one_short_line(run, arguments, message):
    Path("decay.toml").write_text(DECAY)
    status, out, _ = run(*arguments.split())
    assert message in status and "\n" not in status and len(status) < 300 and not out
    assert Path("decay.toml").read_text() == DECAY
