"""`tmpinn predict`."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.support.errors import InputError
from ..models import load_model
from ..options import Json, Model, Seed, numbers
from ..output import require_writable


def command(
    model: Model,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A start, parameter or input. By default from its range."),
    ] = None,
    prior: Annotated[Path | None, typer.Option(help="Take the values from the JSON of `tmpinn fit`.")] = None,
    group: Annotated[str | None, typer.Option(help="Which group of that fit.")] = None,
    duration: Annotated[float | None, typer.Option(help="By default the horizon, or as long as the fit.")] = None,
    points: Annotated[int, typer.Option(min=2, max=1_000_000, help="The number of times.")] = 101,
    start: Annotated[float | None, typer.Option(help="The clock at the start. By default t0.")] = None,
    samples: Annotated[int, typer.Option(min=0, help="Draw this many from the ranges, or from the fit.")] = 0,
    solver: Annotated[bool, typer.Option("--solver", help="Use the true equations, for any values.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv or .png file. By default CSV on standard output.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write trajectories as CSV or as a plot."""
    import numpy as np

    from ... import surrogate

    if output:
        if output.suffix.lower() not in (".csv", ".png"):
            raise InputError(f"{output}: give -o a name that ends in .csv or .png.")
        require_writable(output, model)
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"--duration must be a positive number, not {duration:g}.")
    loaded, given = load_model(model), numbers("--set", settings)
    system, fitted = getattr(loaded, "system", loaded), None
    if prior:
        from ...control.prior import load_prior

        fitted = load_prior(prior, group)
    if not isinstance(system, surrogate.System):
        from .. import fields

        if solver or samples or start is not None:
            raise InputError("A model with a [space] table takes no --solver, --samples or --start; leave them out.")
        field = surrogate.train(system) if loaded is system else loaded
        times = np.linspace(0, duration or system.horizon, points)
        return fields.predict(field, (fitted.values if fitted else {}) | given, times, output, as_json)
    from ...control.prediction import predict
    from ..plots.trajectories import write_trajectories

    if not (duration := duration or (fitted and fitted.duration) or system.horizon):
        raise InputError("The model has no horizon; give --duration.")
    flow = _flow(loaded, system, solver or bool(prior))
    try:
        result = predict(flow, given, np.linspace(0, duration, points), start, fitted, samples, seed)
    except surrogate.DomainError as error:
        raise InputError(str(error).replace("use Solver", "add --solver")) from None
    if result.assumed and not samples:
        assumed = ", ".join(f"{name} = {result.values[name][0]:g}" for name in result.assumed)
        print(f"Taken from their ranges: {assumed}. Change them with --set.", file=sys.stderr)
    write_trajectories(result, system.name, bool(samples), output, as_json)


def _flow(loaded: Any, system: Any, exact: bool) -> Any:
    """A model that was written for a fit has no ranges to train on."""
    from ... import surrogate

    if exact or system.horizon is None or len(system.spec.states) < len(system.states):
        return surrogate.Solver(system)
    return surrogate.train(system) if loaded is system else loaded
