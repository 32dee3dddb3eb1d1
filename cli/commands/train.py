"""`tmpinn train`."""

from pathlib import Path
from typing import Annotated

import typer

from ...surrogate.support.errors import InputError
from ...surrogate.support.files import holds_other_work
from ..models import equations_of, load_model
from ..options import Json, Model, Seed
from ..output import announce, print_json, print_table, require_writable


def command(
    model: Model,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, NAME.tmpinn.")] = None,
    tol: Annotated[
        float | None, typer.Option(help="The error that 99% of trajectories stay within. By default 1e-4.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(help="default, or the paper's pinn, ho-pinn, tm-pinn or tm-pinn-nq.")
    ] = None,
    order: Annotated[int | None, typer.Option(help="The Taylor order of one of the paper's methods.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, metal or mps. By default the best there is.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a surrogate, validate it and save it."""
    from ...surrogate.api import train
    from ...surrogate.support.document import SIGNATURE

    if output is None:
        output = Path(f"{Path(model).stem}.tmpinn")
        if holds_other_work(output, SIGNATURE):
            raise InputError(f"{output} is not a surrogate and would be replaced; give -o another name.")
    require_writable(output, model)
    phi = train(equations_of(load_model(model)), tol, seed, method=method, order=order, device=device)
    phi.save(output)
    summary = phi.summary()
    if as_json:
        print_json({"file": str(output), **summary})
    else:
        shown = [(key, value) for key, value in summary.items() if isinstance(value, str | int | float)]
        print_table([(key, f"{value:.2g}" if isinstance(value, float) else value) for key, value in shown])
    announce(output, as_json)
