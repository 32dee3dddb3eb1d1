"""The MODEL argument: a built-in name, a model file or a saved surrogate."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..surrogate.support.errors import InputError, TrainingError

if TYPE_CHECKING:
    from ..surrogate.flow.interface import FlowMap
    from ..surrogate.learned.surrogate import Surrogate
    from ..surrogate.model.system import System
    from ..surrogate.pde.field import Field
    from ..surrogate.pde.model import Evolution

    Loaded = System | Evolution | Surrogate | Field


def load_model(model: str) -> Loaded:
    """What a file was saved from, or else the `System` or `Evolution` that it describes."""
    from ..surrogate import api

    return api.load_surrogate(model) if _is_saved(Path(model)) else api.load_model(model)


def equations_of(loaded: Loaded) -> System | Evolution:
    return getattr(loaded, "system", loaded)  # type: ignore[arg-type]


def trained(loaded: Loaded) -> Surrogate | Field:
    """A saved surrogate as it is; any other model is trained, or found in the cache."""
    from ..surrogate.api import train

    return loaded if hasattr(loaded, "system") else train(loaded)  # type: ignore[return-value]


def flow_or_solver(loaded: System | FlowMap, rtol: float = 1e-8) -> FlowMap:
    """A surrogate of ODEs or, where training fails, a `Solver` with this tolerance."""
    from ..surrogate.api import train
    from ..surrogate.model.system import System

    if not isinstance(loaded, System):
        return loaded
    try:
        return train(loaded)
    except TrainingError as error:
        from ..surrogate.solver.solver import Solver

        print(f"{error}\nGoing on with the solver.", file=sys.stderr)
        return Solver(loaded, rtol=rtol)


def load_odes(model: str) -> System | Surrogate:
    from ..surrogate.model.system import System

    loaded = load_model(model)
    if not isinstance(equations_of(loaded), System):
        raise InputError(f"{model} is a model with a [space] table; this command takes only ODEs.")
    return loaded  # type: ignore[return-value]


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
