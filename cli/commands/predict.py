"""`tmpinn predict`."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...surrogate.support.errors import DomainError, InputError
from ..fit_options import with_reading_options
from ..models import equations_of, flow_or_solver, load_model, trained
from ..options import Json, Model, Seed, numbers, option
from ..output import require_writable

if TYPE_CHECKING:
    import numpy as np

    from ...control.prior import Prior
    from ...control.scenario import Scenario
    from ...surrogate.flow.interface import FlowMap
    from ...surrogate.model.system import System

_POINTS, _DRAWN_POINTS, _MAX_POINTS = 101, 401, 1_000_000
# A picture of a fit's forecast has bands unless --samples says otherwise.
_BAND_SAMPLES = 2000


@with_reading_options
def command(
    model: Model,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A start, parameter or input. By default from its range."),
    ] = None,
    prior: Annotated[Path | None, option("Take the values from the JSON of `fit` or `sample`.", "FILE")] = None,
    group: Annotated[str | None, option("Which group of that fit, or of the table.", "LABEL")] = None,
    data: Annotated[Path | None, option("A table of inputs and doses. By default that of the fit.", "FILE")] = None,
    group_column: Annotated[str | None, option("The table's column of groups.", "COLUMN")] = None,
    inputs: Annotated[str | None, option("Between the table's rows: hold or linear.", "KIND")] = None,
    *,
    options: dict[str, Any],
    duration: Annotated[
        float | None, option("By default that of the table or the fit, or the horizon.", "TIME")
    ] = None,
    points: Annotated[int | None, option("The number of times, 101 by default.", "N", min=2, max=_MAX_POINTS)] = None,
    start: Annotated[float | None, option("The clock at the start. By default t0.", "TIME")] = None,
    samples: Annotated[int | None, option("Draw this many from the fit, the priors or the ranges.", "N", min=0)] = None,
    solver: Annotated[bool, typer.Option("--solver", help="Use the true equations, for any values.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv or .png file. By default CSV on standard output.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write trajectories as CSV or as a plot."""
    from ...control.prediction import checked_settings, predict
    from ...surrogate.model.system import System
    from ..plots.trajectories import Origin, write_trajectories

    _check(output, [model, *(path for path in (prior, data) if path)], duration, start, inputs)
    loaded, given, fitted = load_model(model), numbers("--set", settings), None
    if prior:
        from ...control.prior import load_prior

        fitted = load_prior(prior, group)
    system = equations_of(loaded)
    if not isinstance(system, System):
        if solver or samples or data or start is not None:
            raise InputError("A model with a [space] table takes no --solver, --samples, --data or --start.")
        return _predict_field(loaded, (fitted.values if fitted else {}) | given, duration, points, output, as_json)

    given, drawn = checked_settings(system, given), output is not None and output.suffix.lower() == ".png"
    scenario = None
    if data or (fitted and fitted.fit.table):
        from ...control.scenario import TableOptions, scenario_for

        scenario = scenario_for(system, data, fitted, given, start, TableOptions(inputs, group_column, group, options))
    times = _times(system, scenario, fitted, start, duration, points, drawn)
    samples = _BAND_SAMPLES * bool(fitted and drawn) if samples is None else samples
    flow = scenario or _flow(loaded, system, solver or bool(prior), times[0])
    try:
        result = predict(flow, given, times, fitted, samples, seed)
    except DomainError as error:
        raise InputError(f"{error} For this command that is --solver.") from None
    notes = scenario.notes if scenario else ["No doses are given; name their table with --data."] * bool(system.doses)
    if result.assumed and not samples:
        assumed = ", ".join(f"{name} = {result.values[name][0]:g}" for name in result.assumed)
        notes = [*notes, f"Taken from their ranges: {assumed}. Change them with --set."]
    for note in notes:
        print(note, file=sys.stderr)
    as_fitted = not given and (scenario.as_fitted if scenario else start is None)
    write_trajectories(result, Origin(system, fitted, scenario, as_fitted, seed), bool(samples), output, as_json)


def _check(output: Path | None, sources: list[Any], duration: float | None, start: float | None, inputs: Any) -> None:
    if output:
        if output.suffix.lower() not in (".csv", ".png"):
            raise InputError(f"{output}: give -o a name that ends in .csv or .png.")
        require_writable(output, *sources)
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"--duration must be a positive number, not {duration:g}.")
    if start is not None and not math.isfinite(start):
        raise InputError(f"--start must be a finite number, not {start:g}.")
    if inputs not in (None, "hold", "linear"):
        raise InputError("--inputs takes hold or linear.")


def _predict_field(
    loaded: Any,
    values: dict[str, float],
    duration: float | None,
    points: int | None,
    output: Path | None,
    as_json: bool,
) -> None:
    import numpy as np

    from .. import fields

    field: Any = trained(loaded)
    fields.predict(field, values, np.linspace(0, duration or field.system.horizon, points or _POINTS), output, as_json)


def _times(
    system: System,
    scenario: Scenario | None,
    prior: Prior | None,
    start: float | None,
    duration: float | None,
    points: int | None,
    drawn: bool,
) -> np.ndarray:
    """An even grid. A change from the previous row is only like the data's at the data's spacing, so it keeps that."""
    import numpy as np

    rows = scenario.times if scenario else prior.times if prior else np.array([system.t0])
    start = rows[0] if start is None else start
    if not (duration := duration or max(rows[-1] - start, 0) or system.horizon):
        raise InputError("The model has no horizon; give --duration.")
    rows = rows if prior is None or prior.fit.table is None else prior.times
    if system.previous and not points and len(rows) > 2 and rows[0] == start:
        spacing, end = np.median(np.diff(rows)), start + duration * (1 + 1e-9)
        if duration / spacing < _MAX_POINTS:
            return np.append(rows[rows <= end], rows[-1] + spacing * np.arange(1, (end - rows[-1]) // spacing + 1))
    return start + np.linspace(0, duration, points or (_DRAWN_POINTS if drawn else _POINTS))


def _flow(loaded: Any, system: System, exact: bool, start: float) -> FlowMap:
    """A model that was written for a fit has no ranges to train on."""
    from ...surrogate.solver.solver import Solver

    if exact or system.horizon is None or len(system.spec.states) < len(system.states):
        # Events at the very start fire only for a clock that starts at t0.
        return Solver(system.replace(t0=float(start)) if system.events and system.spec.t0 is None else system)
    return flow_or_solver(loaded)
