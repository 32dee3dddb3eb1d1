"""The arguments and flags that `tmpinn fit` and `tmpinn sample` have in common."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from .models import load_model
from .options import Seed, assignments, numbers, option

Command = Callable[..., None]
Data = Annotated[
    Path | None, typer.Argument(help="A CSV, TSV or Excel file; none after a PEtab problem.", metavar="DATA")
]


def fitted_model(model: str) -> Any:
    """The MODEL argument. A PEtab problem holds its data too, and is left for `fit` to read."""
    return model if Path(model).suffix.lower() in (".yaml", ".yml") else load_model(model)


def with_fit_options(command: Command) -> Command:
    """Puts the flags of a fit in the place of the command's argument `options`, which receives their keywords."""
    return _with_flags(command, _keywords, _reading)


def with_reading_options(command: Command) -> Command:
    """The same for only those flags that say how to read a table."""
    return _with_flags(command, _reading)


def _with_flags(command: Command, *sources: Callable[..., dict[str, Any]]) -> Command:
    """Each source is a function from some flags to keywords."""
    flags = {source: inspect.signature(source).parameters for source in sources}

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options: dict[str, Any] = {}
        for source, names in flags.items():
            options |= source(**{name: arguments.pop(name) for name in names})
        command(options=options, **arguments)

    added, parameters = [flag for own in flags.values() for flag in own.values()], []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        parameters += added if parameter.name == "options" else [parameter]
    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def _keywords(
    noise: Annotated[str | None, option("additive (the default), log or poisson.", "KIND")] = None,
    sigma: Annotated[list[str] | None, option("An output's known standard deviation.", "NAME=VALUE")] = None,
    classical: Annotated[bool, _flag("--classical", "Plain least squares, whatever the residuals look like.")] = False,
    group: Annotated[str | None, option("Fit each value of this column by itself.", "COLUMN")] = None,
    shared: Annotated[list[str] | None, option("An unknown that all groups have in common, or all.", "NAME")] = None,
    by: Annotated[list[str] | None, option("One value of an unknown for each label.", "NAME=COLUMN")] = None,
    fix: Annotated[list[str] | None, option("Hold an unknown at a value.", "NAME=VALUE")] = None,
    inputs: Annotated[str | None, option("Between rows: hold (the default) or linear.", "KIND")] = None,
    t0: Annotated[str | None, option("The start, as a number or a date, in place of the model's.", "TIME")] = None,
    steady_start: Annotated[bool, _flag("--steady-start", "Start at rest under the first row's inputs.")] = False,
    solver: Annotated[bool, _flag("--solver", "Search on the true equations; never train.")] = False,
    starts: Annotated[int | None, option("Starts for each group; by default, as many as it needs.", "N")] = None,
    seed: Seed = 0,
) -> dict[str, Any]:
    """The keywords of `fit` and `sample` that these flags stand for."""
    return {
        "noise": noise,
        "sigma": numbers("--sigma", sigma),
        "classical": classical,
        "group": group,
        "shared": [name.strip() for names in shared or () for name in names.split(",")],
        "by": assignments("--by", by),
        "fixed": numbers("--fix", fix),
        "inputs": inputs,
        "t0": t0,
        "steady_start": steady_start,
        "solver": solver,
        "starts": starts,
        "seed": seed,
    }


def _reading(
    column: Annotated[list[str] | None, option("Where to read a name; repeat for replicates.", "NAME=COLUMN")] = None,
    sheet: Annotated[str | None, option("The sheet of a workbook.", "NAME")] = None,
    decimal: Annotated[str | None, option("point or comma, where 1,234 could be either.", "MARK")] = None,
    dates: Annotated[str | None, option("day-first or month-first, where 01/02 could be either.", "ORDER")] = None,
    time_unit: Annotated[str | None, option("s, min, h or day, for dates, clock times and durations.", "UNIT")] = None,
    missing: Annotated[list[str] | None, option("A code for a missing value, such as -999.", "CODE")] = None,
) -> dict[str, Any]:
    """The keywords of `read_table`."""
    return {
        "columns": _columns(column or []),
        "sheet": sheet,
        "decimal": decimal,
        "dates": dates,
        "time_unit": time_unit,
        "missing": missing or None,
    }


def _columns(texts: list[str]) -> dict[str, str | list[str]]:
    """A name that is given several columns has replicates."""
    headings: dict[str, list[str]] = {}
    for text in texts:
        for name, heading in assignments("--column", [text]).items():
            headings.setdefault(name, []).append(heading)
    return {name: found if len(found) > 1 else found[0] for name, found in headings.items()}
