"""Model files, flow maps, training, storage and export.

Names load on first use, so that reading a model file does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import DomainError as DomainError
    from .errors import InputError as InputError
    from .errors import SolverError as SolverError
    from .errors import TrainingError as TrainingError
    from .flow import FlowMap as FlowMap
    from .sharding import predict_sharded as predict_sharded
    from .solver import Solver as Solver
    from .surrogate import Surrogate as Surrogate
    from .system import System as System
    from .training.train import train as train

_MODULES = {
    **dict.fromkeys(("DomainError", "InputError", "SolverError", "TrainingError"), "errors"),
    "FlowMap": "flow",
    "Solver": "solver",
    "Surrogate": "surrogate",
    "System": "system",
    "predict_sharded": "sharding",
    "train": "training.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
