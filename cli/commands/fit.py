"""`tmpinn fit`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.errors import InputError
from ...surrogate.files import write_atomically
from ..models import load_model
from ..options import Json, Model, Seed, assignments, numbers
from ..output import _plain, announce, print_json


def _option(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def command(
    model: Model,
    data: Annotated[Path, typer.Argument(help="A CSV, TSV or Excel file.", metavar="DATA")],
    noise: Annotated[str, _option("additive (the default), log or poisson.", "KIND")] = "additive",
    sigma: Annotated[list[str] | None, _option("An output's known standard deviation.", "NAME=VALUE")] = None,
    group: Annotated[str | None, _option("Fit each value of this column by itself.", "COLUMN")] = None,
    shared: Annotated[list[str] | None, _option("An unknown that all groups have in common.", "NAME")] = None,
    fix: Annotated[list[str] | None, _option("Hold an unknown at a value.", "NAME=VALUE")] = None,
    column: Annotated[list[str] | None, _option("Where to read t, an output or an input.", "NAME=COLUMN")] = None,
    inputs: Annotated[str, _option("Between rows: hold (the default) or linear.", "KIND")] = "hold",
    t0: Annotated[str | None, _option("The start, as a number or a date, in place of the model's.", "TIME")] = None,
    sheet: Annotated[str | None, _option("The sheet of a workbook.", "NAME")] = None,
    decimal: Annotated[str | None, _option("point or comma, where 1,234 could be either.", "MARK")] = None,
    dates: Annotated[str | None, _option("day-first or month-first, where 01/02 could be either.", "ORDER")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Add profile-likelihood intervals.")] = False,
    bootstrap: Annotated[int, _option("Add intervals from this many simulated repeats.", "N")] = 0,
    solver: Annotated[bool, typer.Option("--solver", help="Search on the true equations; train nothing.")] = False,
    starts: Annotated[int | None, _option("Starts for each group; by default, as many as it needs.", "N")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Save the result as JSON.")] = None,
    plot: Annotated[bool, typer.Option(help="Draw the fit and its residuals.")] = True,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate parameters and starting values from a table of measurements."""
    from ...control.fitting.fit import fit
    from ...control.fitting.result import FitResult
    from ..fit_report import print_fit

    if output is not None and output.resolve() in (data.resolve(), Path(model).resolve()):
        raise InputError(f"-o {output} would overwrite an input; give another name.")
    loaded = load_model(model)
    reading = {"columns": assignments("--column", column), "sheet": sheet, "decimal": decimal, "dates": dates}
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
        **reading,
    )
    report = result.to_dict() if as_json or output else {}
    if not as_json:
        print_fit(result)
    if output is not None:
        write_atomically(output, json.dumps(_plain(report)) + "\n")
        announce(output, as_json)
    if plot and isinstance(result, FitResult):
        from ..fit_plots import draw_fit

        report["pictures"] = draw_fit(result, Path(model).stem, as_json)
    if as_json:
        print_json(report)
