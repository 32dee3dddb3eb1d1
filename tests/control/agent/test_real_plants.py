"""Plants that differ from the model, sensors that fail, and what the status and the reports then say."""

import copy
import dataclasses
import functools
import json
import pickle
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from mismatches import CASES, MISMATCHES, Plant, by_agent, by_bias_update, closed_loop, model_of

from tmpinn.cli.plots.task_features import limits, plane, reference
from tmpinn.control import Agent, run_episodes
from tmpinn.surrogate import InputError, Solver, System
from tmpinn.surrogate.symbolic.graph import variable

ROOM = """
horizon = 10
[equations]
T = "(outside - T)/150 + gain*u"
[states]
T = [10, 90]
[parameters]
gain = [0.2, 0.6]
[inputs]
u = [0, 1]
[disturbances]
outside = [0, 30]
[delays]
u = 25
[control]
cost = "(T - target)^2"
setpoints = { target = 30 }
constraints = ["T <= 45"]
start = { T = 30 }
noise = { T = 0.02 }
drift = { gain = 0.001 }
steps = 60
"""


@functools.cache
def room():

    return Solver(System.from_dict(tomllib.loads(ROOM), "room"), rtol=1e-6)


@pytest.mark.parametrize("name", ["heater", "tanks"])
@pytest.mark.parametrize("kind", ["dead time 8", "lag 8", "gain 2", "push up", "stuck open", "all"])
def test_learning_does_no_worse_than_a_bias_update(name, kind):
    (cost, peak), (their_cost, their_peak) = (
        closed_loop(name, MISMATCHES[kind], c) for c in (by_agent, by_bias_update)
    )
    assert cost <= 1.02 * their_cost and peak <= max(1.002 * their_peak, CASES[name].ceiling)


def heated(read, steps=160):
    """Yields the action and the status of each step. `read(k, y)` gives what the agent is shown."""
    agent, plant, rng = Agent(model_of("heater")), Plant("heater"), np.random.default_rng(0)
    for k in range(steps):
        (action,) = agent.act([read(k, plant.y + 0.1 * rng.normal())])
        plant.step(action)
        yield action, agent.status


def test_one_wild_reading_acts_as_a_missing_one_and_both_show():
    missing, wild = (list(heated(lambda k, y, by=by: y + by if k == 100 else y)) for by in (np.nan, -3))
    assert [action for action, _ in wild] == [action for action, _ in missing]
    assert (missing[100][1].missing, wild[100][1].wild) == (("y",), ("y",))
    assert [k for k, (_, status) in enumerate(wild) if not status.ok] == [100]


def test_a_frozen_sensor_shows_and_does_not_wind_the_heater_up():
    steps = list(heated(lambda k, y: y if k < 100 else 39.8))
    assert all(status.frozen == ("y",) and not status.ok for _, status in steps[105:])
    assert np.mean([action for action, _ in steps[105:]]) == pytest.approx((40 - 21) / 160 / 0.35, abs=0.03)


def test_a_preview_is_acted_on_ahead_of_the_dead_time():
    target = np.repeat([30, 31], [20, 1])
    (episode,) = run_episodes(
        room(), setpoints={"target": target}, disturbances={"outside": np.repeat([20, 5], [40, 1])}
    )
    assert np.abs(episode.states[np.r_[12:19, 22:60], 0] - target.take(np.r_[12:19, 22:60], mode="clip")).max() < 0.1
    assert episode.states[20, 0] > 30.6 and episode.model_fits
    with pytest.raises(InputError, match="outside is a measured disturbance"):
        Agent(room()).act([30])


def test_a_drifting_gain_leaves_no_offset_at_rest():
    agent, T, sent = Agent(room(), known={"gain": 0.4}), 30.0, [0.0] * 3
    for gain in np.concatenate([np.full(20, 0.4), np.linspace(0.4, 0.37, 60), np.full(60, 0.37)]):
        sent += agent.act([T + 0.02 * np.sin(len(sent) ** 2)], disturbances={"outside": 10}).tolist()
        for u in sent[-4:-2]:
            T += (10 + 150 * gain * u - T) * (1 - np.exp(-5 / 150))
    assert pytest.approx(30, abs=0.05) == T and agent.status.ok
    assert agent.estimator.parameters["gain"] == pytest.approx(0.37, abs=0.005)


def test_a_slight_breach_of_a_constraint_with_a_wide_range_counts():
    """The start is a hundredth of a degree over the limit, and the episode then goes fifteen degrees under it."""
    over, under = (run_episodes(room(), state={"T": T})[0] for T in (45.01, 44.99))
    assert over.breached and over.excess[0] == pytest.approx(0.01) and not under.breached


def test_a_copy_goes_on_like_the_original_also_in_a_fresh_process():
    agent = Agent(room())
    agent.act([30.0], disturbances={"outside": np.linspace(20, 0, 50)})
    twin, stored = copy.deepcopy(agent), pickle.dumps(agent)
    script = (
        "import pickle, sys; a = pickle.load(sys.stdin.buffer); print([a.act([30 - k/9]).item() for k in range(30)])"
    )
    printed = subprocess.run([sys.executable, "-c", script], input=stored, capture_output=True, check=True).stdout
    for k, action in enumerate(json.loads(printed)):
        assert agent.act([30 - k / 9]) == twin.act([30 - k / 9]) == action
    assert twin.status == agent.status == pickle.loads(pickle.dumps(agent.status))
    assert twin.estimator.parameters == agent.estimator.parameters and twin.mpc.setpoints == {"target": 30}
    (episode,) = run_episodes(room(), steps=3)
    np.testing.assert_equal(*map(dataclasses.asdict, (episode, pickle.loads(pickle.dumps(episode)))))


def test_the_command_follows_a_schedule_and_shows_the_episode_that_breached(run, tmp_path):
    (tmp_path / "room.toml").write_text(ROOM.replace("T = 30 }", "T = [44, 45.5] }"))
    (tmp_path / "day.csv").write_text("Time;Target;Outside\n0:00:00;35;20\n0:05:00;40;\n")
    options = "--solver", "--schedule", "day.csv", "--time-unit", "s", "--episodes", 4, "--json"
    report = json.loads(run("control", "room.toml", *options)[1])
    assert np.ravel(report["final_observations"]) == pytest.approx(40, abs=0.3)
    assert 0 < len(report["breached_seeds"]) < 4 and report["schedule"]["rows_used"] == 2
    assert report["step_ms"]["worst"] >= report["step_ms"]["p99"] and (tmp_path / report["pictures"][0]).exists()


def test_an_environment_from_a_module(run, tmp_path):
    (tmp_path / "room.toml").write_text(ROOM)
    (tmp_path / "my_rooms.py").write_text(
        "import gymnasium\ngymnasium.register('Room-v0', 'tmpinn.envs:ModelEnv', kwargs={'model': 'room.toml'})"
    )
    options = "control", "room.toml", "--solver", "--no-plot", "--env"
    assert "Worst step" in run(*options, "my_rooms:Room-v0")[1]
    assert "Cannot import 'no_rooms'" in run(*options, "no_rooms:Room-v0")[0]


def test_a_picture_finds_references_limits_and_the_plane():
    task = {"cost": "3*(2*p - sin(t))^2 + abs(q - 4) + u^2", "constraints": ["p^2 + q^2 >= 1", "abs(q) <= 5"]}
    ranges = {"states": {"p": (0, 1), "q": (0, 1)}, "inputs": {"u": (0, 1)}}
    system, p, q = System({"p": "q", "q": "u"}, **ranges, horizon=1, control=task), variable("p"), variable("q")
    assert reference(system, q).label == 4 and reference(system, p).args[0].label == 0.5
    assert [limit.label for limit in limits(system, q)] == [5, -5] and plane(system).names == ("p", "q")
