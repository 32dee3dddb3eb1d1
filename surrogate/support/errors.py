"""The errors that users see: each names a cause and a remedy."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A model, file, table or argument cannot be used as it is."""


class DomainError(InputError):
    """A call lies outside the ranges on which the flow map was validated."""


class TrainingError(RuntimeError):
    """No surrogate meets the tolerance."""


class DeviceError(TrainingError):
    """The device is at fault, and not the model."""


class SolverError(RuntimeError):
    """The equations cannot be integrated."""


def shorten(text: object, limit: int = 60) -> str:
    shown = repr(text)
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else lists them."""
    names = list(valid)
    same_letters = [other for other in names if other.casefold() == name.casefold()]
    if nearest := same_letters or difflib.get_close_matches(name[:200], names, n=1, cutoff=0.5):
        return f"Did you mean {nearest[0]!r}?"
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Valid names: {listed}." if names else "None is declared."


def install_command(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in your clone of tmpinn'


def optional_import(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"This needs the package {module}: {install_command(extra)}.") from None
