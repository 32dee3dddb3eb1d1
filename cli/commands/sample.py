"""`tmpinn sample`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.support.errors import InputError
from ...surrogate.support.files import write_atomically
from ..fit_options import Data, fitted_model, with_fit_options
from ..options import Json, Model, option
from ..output import announce, print_json, require_writable, to_json, write_csv


@with_fit_options
def command(
    model: Model,
    data: Data = None,
    *,
    options: dict[str, Any],
    draws: Annotated[int, option("How many nearly independent draws; 4000 by default.", "N")] = 4000,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Save the result as JSON, or only the draws as .csv.")
    ] = None,
    plot: Annotated[bool, typer.Option(help="Draw the pairs of unknowns, and the predictive bands.")] = True,
    as_json: Json = False,
) -> None:
    """Draw from the posterior of the parameters and starting values."""
    from ...control.sampling.sample import sample
    from ..reports.posterior import print_posterior

    if output is not None:
        if output.suffix.lower() == ".png":
            raise InputError(f"{output}: -o takes a .json or a .csv file; the pictures are drawn beside it.")
        require_writable(output, model, *[data] if data else [])
    result = sample(fitted_model(model), data, draws, **options)
    report = result.to_dict() if as_json or output else {}
    if not as_json:
        print_posterior(result)
    if output is not None and output.suffix.lower() == ".csv":
        write_csv({name: column.to_numpy() for name, column in result.draws.items()}, output, as_json)
    elif output is not None:
        write_atomically(output, to_json(report) + "\n")
        announce(output, as_json)
    if plot:
        from ..plots.posterior import draw_posterior

        report["pictures"] = draw_posterior(result, Path(model).stem, as_json)
    if as_json:
        print_json(report)
