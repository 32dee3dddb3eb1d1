"""Fitting to data, online estimation and model predictive control.

Names load on first use, so that each command imports only what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .fitting.fit import fit as fit
    from .fitting.prior import load_prior as load_prior
    from .fitting.result import FitResult as FitResult
    from .mpc.agent import Agent as Agent
    from .mpc.episodes import Episode as Episode
    from .mpc.episodes import run_episodes as run_episodes
    from .mpc.estimator import Estimator as Estimator
    from .mpc.planner import MPC as MPC
    from .mpc.planner import Status as Status

_MODULES = {
    "Agent": "mpc.agent",
    "Episode": "mpc.episodes",
    "Estimator": "mpc.estimator",
    "FitResult": "fitting.result",
    "MPC": "mpc.planner",
    "Status": "mpc.planner",
    "fit": "fitting.fit",
    "load_prior": "fitting.prior",
    "run_episodes": "mpc.episodes",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
