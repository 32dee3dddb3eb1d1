"""`tmpinn check`."""

import sys
from typing import Annotated, Any

import typer

from ..models import load_model, trained
from ..options import Json, Model, Seed
from ..output import print_json, print_table


def command(
    model: Model,
    trajectories: Annotated[int, typer.Option(min=100, max=100_000, help="How many to draw.")] = 2_000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Measure error, gradient error and speed against the solver. Fails if the promise of tol does not hold."""
    from ...surrogate.learned.surrogate import Surrogate

    phi = trained(load_model(model))
    if not isinstance(phi, Surrogate):
        from .. import fields

        return fields.check(phi, as_json, seed)
    found = phi.check(trajectories, seed)
    if as_json:
        print_json(found)
    else:
        _print(found)
    if not found["passed"]:
        sys.exit(f"Error: {found['fault']}")


def _design(found: dict[str, Any]) -> str:
    each = "{stages} trained stages" if found.get("stages") else "order {order}"
    parts = [
        f"{{steps}} step{'s' * (found['steps'] != 1)} of {each}",
        "{hidden_units} hidden units",
        "{end_stages} stages straight to the horizon",
    ]
    present = [True, found.get("hidden_units"), found.get("end_stages")]
    return ", ".join(part.format(**found) for part, wanted in zip(parts, present, strict=True) if wanted)


def _print(found: dict[str, Any]) -> None:
    print(f"{found['model']}: {_design(found)}")
    promise = "nothing promised" if found["tol"] is None else f"tol {found['tol']:g}"
    print(f"\nError over each state's span, on {found['trajectories']:,} fresh trajectories")
    rows = [
        ("  99% are within", f"{found['error']:.2g} ({promise})"),
        ("  median", f"{found['median']:.2g}"),
        ("  worst that a search found", f"{found['worst']:.2g}"),
        ("  in float32", f"{found['float32']:.2g}"),
        ("  without the network", f"{found['without_network']:.2g} ({found['network_gain']:.3g} times as large)"),
        ("  MAE, RMSE in own units", "{mae:.2g}, {rmse:.2g}".format(**found)),
        ("  reference against SciPy", f"{found['reference_against_scipy']:.2g}"),
    ]
    if estimate := found["estimate"]:
        rows += [("  error estimate", "covers {coverage:.1%}, at {ratio:.2g} times the error".format(**estimate))]
    print_table(rows)
    print("\nRelative error of the gradients")
    gradients = found["gradient_error"].items()
    print_table(
        [(f"  in {name}", "median {median:.2g}, 99% within {error:.2g}".format(**of)) for name, of in gradients]
    )
    print("\nTime for one end point in a batch, compiled")
    speed = found["speed"]
    print_table(
        [
            ("  surrogate", f"{speed['surrogate_ns']:,.1f} ns"),
            ("  solver", "{solver_ns:,.1f} ns at rtol {solver_rtol:g} ({ratio:.3g} times as long)".format(**speed)),
        ]
    )
