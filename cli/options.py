"""Arguments and options that several commands share."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer

from ..surrogate.support.errors import InputError

Model = Annotated[
    str, typer.Argument(help="A built-in name, a model file, SBML or a saved surrogate.", metavar="MODEL")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the random numbers.")]


def option(help: str, metavar: str, **limits: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False, **limits)


def assignments(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    """Reads repeated `NAME=VALUE` options."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, sign, value = text.partition("=")
        if not (name.strip() and sign and value.strip()):
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
        if pairs.setdefault(name.strip(), value.strip()) != value.strip():
            raise InputError(f"{flag} gives {name.strip()} two values; keep one.")
    return pairs


def numbers(flag: str, texts: Iterable[str] | None) -> dict[str, float]:
    """Reads repeated `NAME=NUMBER` options. A number may be a formula, such as pi/2."""
    from ..surrogate.symbolic.formula import parse

    values = {}
    for name, text in assignments(flag, texts).items():
        try:
            values[name] = float(parse(text, {}).label)
        except InputError:
            raise InputError(f"{flag} {name}: expected a finite number, got {text!r}.") from None
    return values
