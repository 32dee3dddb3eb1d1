"""Fitting to data, online estimation and model predictive control.

Names load on first use, so that each command imports only what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agent import Agent as Agent
    from .agent import AgentStatus as AgentStatus
    from .discovery.discover import discover as discover
    from .discovery.result import Discovery as Discovery
    from .episodes import Episode as Episode
    from .episodes import run_episodes as run_episodes
    from .estimation.estimator import Estimator as Estimator
    from .fitting.fit import fit as fit
    from .fitting.result import FitResult as FitResult
    from .petab import PetabProblem as PetabProblem
    from .petab import load_petab as load_petab
    from .planning.mpc import MPC as MPC
    from .planning.mpc import Status as Status
    from .prior import Prior as Prior
    from .prior import load_prior as load_prior
    from .sampling.posterior import Posterior as Posterior
    from .sampling.sample import sample as sample

_MODULES = {
    "Agent": "agent",
    "Episode": "episodes",
    "Estimator": "estimation.estimator",
    "FitResult": "fitting.result",
    "MPC": "planning.mpc",
    "Status": "planning.mpc",
    "fit": "fitting.fit",
    "load_prior": "prior",
    "load_petab": "petab",
    "PetabProblem": "petab",
    "AgentStatus": "agent",
    "discover": "discovery.discover",
    "Discovery": "discovery.result",
    "sample": "sampling.sample",
    "Posterior": "sampling.posterior",
    "Prior": "prior",
    "run_episodes": "episodes",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
