"""The MODEL argument: a built-in name, a model file or a saved surrogate."""

from pathlib import Path
from typing import Any

from ..surrogate.support.errors import InputError


def load_model(model: str) -> Any:
    """What a file was saved from, or else the `System` or `Evolution` that it describes."""
    from .. import surrogate

    return surrogate.Surrogate.load(model) if _is_saved(Path(model)) else surrogate.System.load(model)


def load_flow(model: str, **training: Any) -> Any:
    """A saved surrogate as it is; any other model is trained, or found in the cache."""
    from .. import surrogate

    loaded = load_model(model)
    return loaded if hasattr(loaded, "save") else surrogate.train(loaded, **training)


def _is_saved(path: Path) -> bool:
    """A saved surrogate may have any name. It opens with a brace, as no TOML file can."""
    if path.suffix == ".tmpinn":
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(1) == b"{"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
