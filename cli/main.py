"""The entry point: finds the commands, and turns errors into short messages."""

import atexit
import gc
import importlib
import pkgutil
import sys
import warnings

import typer

from ..surrogate.support.errors import InputError, SolverError, TrainingError
from . import commands


def application() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(help="Train flow maps of ODEs, and fit and control with them.")(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    # Libraries make millions of lasting objects as they load. Searching those for cycles costs a fifth of a warm run.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    try:
        application()(arguments, prog_name="tmpinn")
    except (InputError, SolverError, TrainingError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory; ask for fewer rows, times or episodes.")
