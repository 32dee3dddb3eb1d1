"""`tmpinn discover`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.support.errors import InputError
from ...surrogate.support.files import holds_other_work
from ..fit_options import with_reading_options
from ..models import load_odes
from ..options import Json, Seed, option
from ..output import announce, print_json, require_writable


@with_reading_options
def command(
    data: Annotated[Path, typer.Argument(help="A CSV, TSV or Excel file.", metavar="DATA")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The model file to write.")] = None,
    model: Annotated[str | None, option("Equations to keep. The result adds what they lack.", "MODEL")] = None,
    group: Annotated[str | None, option("The column that tells the runs apart.", "COLUMN")] = None,
    degree: Annotated[int, typer.Option(help="The highest degree of the polynomial terms.")] = 3,
    term: Annotated[
        list[str] | None,
        typer.Option("--term", "--terms", help="One more candidate, such as sin(x).", metavar="FORMULA"),
    ] = None,
    state: Annotated[list[str] | None, option("A column that is a state. By default, all are.", "NAME")] = None,
    input: Annotated[list[str] | None, option("A column that is an input.", "NAME")] = None,
    between: Annotated[str, option("Inputs between rows: hold (the default) or linear.", "KIND")] = "hold",
    noise: Annotated[str, option("additive (the default), log or poisson.", "KIND")] = "additive",
    *,
    options: dict[str, Any],
    seed: Seed = 0,
    plot: Annotated[bool, typer.Option(help="Draw the data and the model that was found.")] = True,
    as_json: Json = False,
) -> None:
    """Find the terms of the equations from a table of measurements."""
    from ...control.discovery.discover import discover
    from ...control.discovery.result import SIGNATURE
    from ..discovery import draw_discovery, print_discovery

    if output is not None:
        require_writable(output, data, *filter(None, [model]))
        # DATA -o MODEL is easily read as if MODEL were the equations to start from.
        if holds_other_work(output, SIGNATURE.encode(), within=len(SIGNATURE)):
            raise InputError(
                f"{output} was not written by discover and would be replaced; give -o another name. "
                f"To start from its equations, give --model {output}."
            )
    result = discover(
        data,
        load_odes(model) if model else None,
        group=group,
        degree=degree,
        terms=term or (),
        seed=seed,
        states=state or (),
        inputs=input or (),
        between=between,
        noise=noise,
        **options,
    )
    if not as_json:
        print_discovery(result)
    if output is not None:
        result.save(output)
        announce(output, as_json)
    pictures = [draw_discovery(result, (output or data).stem, as_json)] if plot else []
    if as_json:
        print_json(result.to_dict() | {"file": output and str(output), "pictures": pictures})
