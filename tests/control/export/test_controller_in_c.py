import io
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tmpinn.control import Agent
from tmpinn.control.export import Trouble, export_controller
from tmpinn.envs import ModelEnv
from tmpinn.surrogate import InputError, System, train

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

STRICT = shlex.split("-std=c99 -Wall -Wextra -pedantic -Werror -fsanitize=address,undefined,float-cast-overflow")
ROOM = System(
    {"T": "(outside - T)/150 + gain*u"},
    horizon=10,
    states={"T": (10, 60)},
    parameters={"gain": (0.3, 0.5), "lag": (10, 30)},
    inputs={"u": (0, 1)},
    disturbances={"outside": (0, 30)},
    delays={"u": "lag"},
    control={
        "cost": "(T - target)^2 + 5*change(u)^2",
        "constraints": ["T <= 41"],
        "setpoints": {"target": 40},
        "lookahead": 12,
        "start": {"T": 20},
        "noise": {"T": 0.05},
        "drift": {"gain": 1e-4},
    },
)


def flags(status):
    troubles = {flag: getattr(status, flag.name.lower(), False) for flag in Trouble}
    result = sum(flag for flag, is_so in (troubles | {Trouble.MODEL_ERROR: not status.model_fits}).items() if is_so)
    assert (result == 0) == status.ok
    return result


def replayed(phi, folder, lines, **options):
    source, _ = export_controller(phi, folder / "plant.c", **options)
    files = [Path(__file__).with_name("replay.c"), source, "-I", folder, "-lm", "-o", folder / "replay"]
    subprocess.run(["cc", *STRICT, "-fno-sanitize-recover=all", *files], check=True)
    text = "\n".join(" ".join(map(repr, np.hstack(line).tolist())) for line in lines)
    run = subprocess.run(files[-1], input=text, capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert run.returncode == 0, run.stderr
    return np.loadtxt(io.StringIO(run.stdout))


def assert_agreement(got, wanted):
    """The compilers round differently, and an action on a constraint is only as exact as the interior-point method."""
    np.testing.assert_array_equal(got[:, 0], wanted[:, 0])
    np.testing.assert_allclose(got[:, 2:], wanted[:, 2:], atol=1e-6)
    differences = np.abs(got[:, 1] - wanted[:, 1])
    assert np.median(differences) < 1e-8 and differences.max() < 1e-4


def test_it_agrees_with_python_on_dead_time_previews_margins_and_faults(tmp_path):
    phi, env = train(ROOM, progress=False), ModelEnv(ROOM)
    outside, target = np.linspace(20, 10, 122), np.repeat([40, 65, 30], [70, 5, 47])
    observation, _ = env.reset(seed=0, options={"schedule": {"outside": outside}})
    agent, action, lines, wanted = Agent(phi), np.zeros(1), [], []
    for k in range(120):
        observation = {50: [np.nan], 55: [500.0]}.get(k, observation + 45 * (k > 105))
        lines.append([observation, action, outside[k : k + 2], target[k : k + 2]])
        action = agent.act(observation, disturbances={"outside": lines[-1][2]}, setpoints={"target": lines[-1][3]})
        wanted.append([flags(agent.status), *action, *agent.estimator.moments()[0]])
        observation = env.step(action)[0]
    got, wanted = replayed(phi, tmp_path, lines), np.array(wanted)
    assert_agreement(got, wanted)
    assert got[[45, 50, 55], 0].tolist() == [0, Trouble.MISSING, Trouble.WILD]
    assert any(int(status) & Trouble.LEFT_DOMAIN for status in got[106:, 0])


def test_it_agrees_with_python_on_a_swing_up_with_restarts(tmp_path):
    phi, env, known = train(System.load("swingup"), progress=False), ModelEnv("swingup"), {"damping": 0.02}
    observation, _ = env.reset(seed=0, options=known)
    agent, action, lines, wanted = Agent(phi, known), np.zeros(1), [], []
    for _ in range(120):
        lines.append([observation, action])
        action = agent.act(observation)
        wanted.append([flags(agent.status), *action, *agent.estimator.moments()[0]])
        observation = env.step(action)[0]
    assert_agreement(replayed(phi, tmp_path, lines, known=known), np.array(wanted))
    source = (tmp_path / "plant.c").read_text()
    assert re.findall("#include (.*)", source) == ['"plant.h"', "<math.h>"] and "alloc" not in source


def test_it_spares_a_file_that_it_did_not_write(tmp_path):
    (tmp_path / "mine.h").write_text("/* my own */")
    with pytest.raises(InputError, match="not an earlier export"):
        export_controller(train(ROOM, progress=False), tmp_path / "mine.c")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.h"]
