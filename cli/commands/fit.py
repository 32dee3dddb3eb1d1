"""`tmpinn fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.support.files import write_atomically
from ..models import load_model
from ..options import Json, Model, Seed, assignments, numbers, option
from ..output import announce, print_json, require_writable, to_json


def command(
    model: Model,
    data: Annotated[Path, typer.Argument(help="A CSV, TSV or Excel file.", metavar="DATA")],
    noise: Annotated[str, option("additive (the default), log or poisson.", "KIND")] = "additive",
    sigma: Annotated[list[str] | None, option("An output's known standard deviation.", "NAME=VALUE")] = None,
    group: Annotated[str | None, option("Fit each value of this column by itself.", "COLUMN")] = None,
    shared: Annotated[list[str] | None, option("An unknown that all groups have in common.", "NAME")] = None,
    fix: Annotated[list[str] | None, option("Hold an unknown at a value.", "NAME=VALUE")] = None,
    column: Annotated[list[str] | None, option("Where to read t, an output or an input.", "NAME=COLUMN")] = None,
    inputs: Annotated[str, option("Between rows: hold (the default) or linear.", "KIND")] = "hold",
    t0: Annotated[str | None, option("The start, as a number or a date, in place of the model's.", "TIME")] = None,
    sheet: Annotated[str | None, option("The sheet of a workbook.", "NAME")] = None,
    decimal: Annotated[str | None, option("point or comma, where 1,234 could be either.", "MARK")] = None,
    dates: Annotated[str | None, option("day-first or month-first, where 01/02 could be either.", "ORDER")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Add profile-likelihood intervals.")] = False,
    bootstrap: Annotated[int, option("Add intervals from this many simulated repeats.", "N")] = 0,
    solver: Annotated[bool, typer.Option("--solver", help="Search on the true equations; train nothing.")] = False,
    starts: Annotated[int | None, option("Starts for each group; by default, as many as it needs.", "N")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Save the result as JSON.")] = None,
    plot: Annotated[bool, typer.Option(help="Draw the fit and its residuals.")] = True,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate parameters and starting values from a table of measurements."""
    from ...control.fitting.fit import fit
    from ...control.fitting.result import FitResult
    from ..reports.fit import print_fit

    if output is not None:
        require_writable(output, model, data)
    loaded = load_model(model)
    result = fit(
        loaded,
        data,
        group=group,
        noise=noise,
        sigma=numbers("--sigma", sigma),
        inputs=inputs,
        t0=t0,
        fixed=numbers("--fix", fix),
        shared=[name.strip() for names in shared or () for name in names.split(",")],
        profile=profile,
        bootstrap=bootstrap,
        solver=solver,
        starts=starts,
        seed=seed,
        columns=assignments("--column", column),
        sheet=sheet,
        decimal=decimal,
        dates=dates,
    )
    report = result.to_dict() if as_json or output else {}
    if not as_json:
        print_fit(result)
    if output is not None:
        write_atomically(output, to_json(report) + "\n")
        announce(output, as_json)
    if plot:
        from .. import fields
        from ..plots import fit as fit_plots

        draw: Any = fit_plots.draw_fit if isinstance(result, FitResult) else fields.draw_fit
        report["pictures"] = draw(result, Path(model).stem, as_json)
    if as_json:
        print_json(report)
