"""`tmpinn control`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.support.errors import InputError
from ..models import load_model
from ..options import Json, Model, Seed, numbers, option
from ..output import print_json


def command(
    model: Model,
    env: Annotated[str | None, option("A Gymnasium environment in place of the model's own.", "ID")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes, with the seeds SEED, SEED + 1, ...")] = 1,
    seed: Seed = 0,
    known: Annotated[list[str] | None, option("A parameter that the agent is told.", "NAME=VALUE")] = None,
    plant: Annotated[list[str] | None, option("A parameter of the plant, not told.", "NAME=VALUE")] = None,
    start: Annotated[list[str] | None, option("A state of the plant at the start.", "NAME=VALUE")] = None,
    setpoint: Annotated[list[str] | None, option("A set-point in place of the model's.", "NAME=VALUE")] = None,
    prior: Annotated[Path | None, option("What `tmpinn fit -o FILE` found about the parameters.", "FILE")] = None,
    group: Annotated[str | None, option("The group to take from a fit that has groups.", "NAME")] = None,
    risk: Annotated[float | None, option("The accepted chance that an episode breaks a constraint.", "P")] = None,
    steps: Annotated[int | None, option("Steps in an episode, in place of the model's.", "N", min=1)] = None,
    solver: Annotated[bool, typer.Option("--solver", help="Plan on the true equations; train nothing.")] = False,
    animation: Annotated[Path | None, option("Write the first episode as a GIF.", "FILE")] = None,
    plot: Annotated[bool, typer.Option(help="Draw states, inputs, limits and estimates.")] = True,
    as_json: Json = False,
) -> None:
    """Run model predictive control on the task in a model's [control] table."""
    from ...control.episodes import run_episodes
    from ...control.prior import load_prior
    from ...surrogate import Solver, Surrogate, System, train
    from ...surrogate.model.task import task_of
    from ..plots.control import Film, draw_episodes
    from ..reports.control import print_summary, summarise

    loaded = load_model(model)
    system = loaded.system if isinstance(loaded, Surrogate) else loaded
    if not isinstance(system, System):
        raise InputError(f"{model} is a model with a [space] table; control needs ODEs with a [control] table.")
    task = task_of(system)
    given: dict[str, Any] = {
        "known": numbers("--known", known),
        "parameters": numbers("--plant", plant),
        "state": numbers("--start", start),
        "setpoints": numbers("--setpoint", setpoint),
        "prior": prior and load_prior(prior, group),
    }
    film = Film(animation, task.period) if animation else None
    flow = Solver(system, rtol=1e-6) if solver else loaded if isinstance(loaded, Surrogate) else train(system)
    results = run_episodes(flow, episodes, seed, env=env, risk=risk, steps=steps, on_frame=film, progress=True, **given)
    report = summarise(system, results)
    if not as_json:
        print_summary(system, report)
    report["pictures"] = [draw_episodes(system, results, given["setpoints"], as_json)] if plot else []
    if film:
        report["animation"] = film.save(as_json)
    if as_json:
        print_json(report)
