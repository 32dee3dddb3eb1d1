"""`tmpinn control`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..models import flow_or_solver, load_odes
from ..options import Json, Model, Seed, numbers, option
from ..output import print_json, require_writable

if TYPE_CHECKING:
    from ...surrogate.model.system import System

# Plans need less accuracy than fits do.
_SOLVER_TOLERANCE = 1e-6


def command(
    model: Model,
    env: Annotated[str | None, option("A Gymnasium environment in place of the model's own.", "[MODULE:]ID")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes, with the seeds SEED, SEED + 1, ...")] = 1,
    seed: Seed = 0,
    known: Annotated[list[str] | None, option("A parameter that the agent is told.", "NAME=VALUE")] = None,
    plant: Annotated[list[str] | None, option("A parameter of the plant, not told.", "NAME=VALUE")] = None,
    start: Annotated[list[str] | None, option("A state of the plant at the start.", "NAME=VALUE")] = None,
    setpoint: Annotated[list[str] | None, option("A set-point in place of the model's.", "NAME=VALUE")] = None,
    disturbance: Annotated[list[str] | None, option("A measured disturbance, held throughout.", "NAME=VALUE")] = None,
    schedule: Annotated[Path | None, option("A table of set-points and disturbances over time.", "FILE")] = None,
    time_unit: Annotated[
        str | None, option("The model's unit, for a schedule with dates or clock times.", "UNIT")
    ] = None,
    prior: Annotated[Path | None, option("A fit or a posterior: the agent's belief, and the plants.", "FILE")] = None,
    group: Annotated[str | None, option("The group to take from a fit that has groups.", "NAME")] = None,
    risk: Annotated[float | None, option("The accepted chance that an episode breaks a constraint.", "P")] = None,
    steps: Annotated[int | None, option("Steps in an episode, in place of the model's.", "N", min=1)] = None,
    solver: Annotated[bool, typer.Option("--solver", help="Plan on the true equations; train nothing.")] = False,
    animation: Annotated[Path | None, option("Write the first episode as a GIF.", "FILE")] = None,
    plot: Annotated[bool, typer.Option(help="Draw states, inputs, margins and estimates.")] = True,
    as_json: Json = False,
) -> None:
    """Run model predictive control on the task in a model's [control] table."""
    from ...control.episodes import run_episodes
    from ...control.prior import load_prior
    from ...surrogate.model.system import System
    from ...surrogate.model.task import task_of
    from ...surrogate.solver.solver import Solver
    from ..plots.control import draw_episodes
    from ..plots.film import Film
    from ..reports.control import print_summary, summarise

    loaded = load_odes(model)
    system = loaded if isinstance(loaded, System) else loaded.system
    task = task_of(system)
    scheduled, reading = _read_schedule(system, schedule, steps, time_unit) if schedule else ({}, None)
    given: dict[str, Any] = {
        "known": numbers("--known", known),
        "parameters": numbers("--plant", plant),
        "state": numbers("--start", start),
        "setpoints": {n: v for n, v in scheduled.items() if n in task.spec.setpoints} | numbers("--setpoint", setpoint),
        "disturbances": {n: v for n, v in scheduled.items() if n in system.disturbances}
        | numbers("--disturbance", disturbance),
        "prior": prior and load_prior(prior, group, with_starts=False),
    }
    for name, middle in zip(system.disturbances, task.disturbance_rest, strict=True):
        if name not in given["disturbances"]:
            print(f"{name} is held at {middle:g}; give --disturbance or --schedule for another.", file=sys.stderr)
    if animation:
        require_writable(animation, model)
    if env and ":" in env:
        # As `python -m` would, so that the module may be a file in the working folder.
        sys.path.append(str(Path.cwd()))
    film = Film(animation, task.period) if animation else None
    flow = Solver(system, rtol=_SOLVER_TOLERANCE) if solver else flow_or_solver(loaded, _SOLVER_TOLERANCE)
    results = run_episodes(flow, episodes, seed, env=env, risk=risk, steps=steps, on_frame=film, progress=True, **given)
    report = summarise(system, results) | {"schedule": reading and reading.to_dict()}
    if not as_json:
        if reading:
            print(reading)
        print_summary(system, report)
    report["pictures"] = [draw_episodes(system, results, as_json)] if plot else []
    if film:
        report["animation"] = film.save(as_json)
    if as_json:
        print_json(report)


def _read_schedule(
    system: "System", path: Path, steps: int | None, time_unit: str | None
) -> tuple[dict[str, Any], Any]:
    """The values in each period that an episode or its last plan reaches, and what was read."""
    import numpy as np

    from ...control.data.schedule import read_schedule
    from ...control.episodes import MAX_STEPS
    from ...surrogate.model.task import MAX_DELAY_PERIODS, task_of
    from ...surrogate.support.errors import InputError

    task = task_of(system)
    names = [*system.disturbances, *task.spec.setpoints]
    if not names:
        raise InputError("The model has nothing to schedule; add [disturbances], or setpoints in [control].")
    table = read_schedule(path, names, system.spec.t0, time_unit=time_unit or system.spec.time_unit)
    periods = min(steps or task.spec.steps, MAX_STEPS) + task.spec.lookahead + MAX_DELAY_PERIODS
    return table.at(system.t0 + task.period * np.arange(periods)), table.reading
