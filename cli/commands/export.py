"""`tmpinn export`."""

from pathlib import Path
from typing import Annotated

import typer

from ...surrogate.support.errors import InputError
from ..models import load_model, trained
from ..options import Json, Model
from ..output import announce, print_json, require_writable


def command(
    model: Model,
    format: Annotated[
        str | None, typer.Option(help="c, casadi, onnx or stablehlo. By default, the ending of the output file.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")] = None,
    dtype: Annotated[
        str | None, typer.Option(help="float32 or float64. By default float64, but float32 for ONNX and StableHLO.")
    ] = None,
    clock: Annotated[
        bool, typer.Option("--clock", help="Make the starting time an argument, where the equations use t.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a surrogate as C, CasADi, ONNX or StableHLO."""
    from ...surrogate.export import FORMATS, describe, export, format_named
    from ...surrogate.learned.surrogate import Surrogate

    ending = output.suffix[1:].lower() if output else ""
    if format is None and ending not in FORMATS:
        raise InputError(f"Give --format, one of {', '.join(FORMATS)}.")
    format = format_named(format or ending)
    output = output or Path(f"{Path(model).stem}.{format}")
    require_writable(output, model)
    phi = trained(load_model(model))
    if not isinstance(phi, Surrogate):
        raise InputError(f"{model} is a model with a [space] table; only a surrogate of ODEs can be exported.")
    files = export(phi, format, output, clock=clock, dtype=dtype)
    for file in files:
        announce(file, as_json)
    if as_json:
        print_json({"files": list(map(str, files)), **describe(phi, clock=clock)})
