"""Model files, flow maps, training, storage and export.

Names load on first use, so that reading a model file does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import train as train
    from .flow.interface import FlowMap as FlowMap
    from .flow.sharding import predict_sharded as predict_sharded
    from .learned.surrogate import Surrogate as Surrogate
    from .model.system import System as System
    from .solver.solver import Solver as Solver
    from .support.errors import DomainError as DomainError
    from .support.errors import InputError as InputError
    from .support.errors import SolverError as SolverError
    from .support.errors import TrainingError as TrainingError

_MODULES = {
    **dict.fromkeys(("DomainError", "InputError", "SolverError", "TrainingError"), "support.errors"),
    "FlowMap": "flow.interface",
    "Solver": "solver.solver",
    "Surrogate": "learned.surrogate",
    "System": "model.system",
    "predict_sharded": "flow.sharding",
    "train": "api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
