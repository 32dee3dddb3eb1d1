"""`tmpinn export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...surrogate.support.errors import InputError
from ..models import flow_or_solver, load_odes
from ..options import Json, Model, numbers, option
from ..output import announce, print_json, require_writable

CONTROLLER = "controller"
# As in `tmpinn control`, for a model that cannot be trained.
_CONTROLLER_RTOL = 1e-6


def command(
    model: Model,
    format: Annotated[
        str | None,
        option(
            "c, casadi, onnx, stablehlo, or controller for a whole agent in C. By default the ending of -o.", "KIND"
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")] = None,
    dtype: Annotated[
        str | None, option("float32 or float64. By default float64, but float32 for ONNX and StableHLO.", "TYPE")
    ] = None,
    clock: Annotated[
        bool, typer.Option("--clock", help="Make the starting time an argument, where the equations use t.")
    ] = False,
    known: Annotated[list[str] | None, option("A parameter that the controller is told.", "NAME=VALUE")] = None,
    prior: Annotated[Path | None, option("The controller's prior, from `tmpinn fit -o FILE`.", "FILE")] = None,
    group: Annotated[str | None, option("The group to take from a fit that has groups.", "NAME")] = None,
    as_json: Json = False,
) -> None:
    """Write a surrogate as C, CasADi, ONNX or StableHLO, or a whole controller as C."""
    from ...surrogate.export import FORMATS, format_named

    ending = output.suffix[1:].lower() if output else ""
    if format is None and ending not in FORMATS:
        raise InputError(f"Give --format, one of {', '.join([*FORMATS, CONTROLLER])}.")
    format = format_named(format or ending, CONTROLLER)
    default = f"{Path(model).stem}_controller.c" if format == CONTROLLER else f"{Path(model).stem}.{format}"
    output = output or Path(default)
    require_writable(output, model, *filter(None, [prior]))
    if format == CONTROLLER:
        if clock or dtype not in (None, "float64"):
            raise InputError("A controller keeps its own clock and computes in float64; leave out --clock and --dtype.")
        report = _controller(model, output, numbers("--known", known), prior, group)
    elif known or prior or group:
        raise InputError("--known, --prior and --group are for --format controller; a surrogate takes any parameters.")
    else:
        report = _surrogate(model, format, output, clock, dtype)
    for file in report["files"]:
        announce(file, as_json)
    if as_json:
        print_json(report)


def _surrogate(model: str, format: str, output: Path, clock: bool, dtype: str | None) -> dict[str, Any]:
    from ...surrogate.api import train
    from ...surrogate.export import describe, export
    from ...surrogate.model.system import System

    loaded = load_odes(model)
    phi = train(loaded) if isinstance(loaded, System) else loaded
    files = export(phi, format, output, clock=clock, dtype=dtype)
    return {"files": list(map(str, files)), **describe(phi, clock=clock)}


def _controller(
    model: str, output: Path, known: dict[str, float], prior: Path | None, group: str | None
) -> dict[str, Any]:
    from ...control.export import export_controller
    from ...control.prior import load_prior
    from ...surrogate.model.system import System
    from ...surrogate.model.task import task_of

    loaded = load_odes(model)
    # A model with no task is refused before it is trained.
    task_of(loaded if isinstance(loaded, System) else loaded.system)
    belief = load_prior(prior, group, with_starts=False) if prior else None
    files = export_controller(flow_or_solver(loaded, _CONTROLLER_RTOL), output, known=known, prior=belief)
    return {"files": list(map(str, files))}
