"""`tmpinn fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.support.files import write_atomically
from ..fit_options import Data, fitted_model, with_fit_options
from ..options import Json, Model, option
from ..output import announce, print_json, require_writable, to_json


@with_fit_options
def command(
    model: Model,
    data: Data = None,
    *,
    options: dict[str, Any],
    profile: Annotated[bool, typer.Option("--profile", help="Add profile-likelihood intervals.")] = False,
    bootstrap: Annotated[int, option("Add intervals from this many simulated repeats.", "N")] = 0,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Save the result as JSON.")] = None,
    plot: Annotated[bool, typer.Option(help="Draw the fit and its residuals.")] = True,
    as_json: Json = False,
) -> None:
    """Estimate parameters and starting values from a table of measurements."""
    from ...control.fitting.fit import fit
    from ..reports.fit import print_fit

    if output is not None:
        require_writable(output, model, *[data] if data else [])
    result = fit(fitted_model(model), data, profile=profile, bootstrap=bootstrap, **options)
    report = result.to_dict() if as_json or output else {}
    if not as_json:
        print_fit(result)
    if output is not None:
        write_atomically(output, to_json(report) + "\n")
        announce(output, as_json)
    if plot:
        from .. import fields
        from ..plots import fit as fit_plots

        draw: Any = fields.draw_fit if result.search["flow"] == "field" else fit_plots.draw_fit
        report["pictures"] = draw(result, Path(model).stem, as_json)
    if as_json:
        print_json(report)
    if result.status == "failed":
        raise typer.Exit(1)
