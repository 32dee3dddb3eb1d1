"""Whether a system is stiff on its declared ranges."""

import functools
from dataclasses import replace

import numpy as np

from ..model.arguments import argument_names
from ..model.system import System
from ..native.kernel import Kernel
from ..support.cache import cached_data
from .program import LIMITED_STEPS, adaptive_program
from .step_control import STIFF_STEPS, StepControl


@functools.lru_cache(maxsize=64)
def is_stiff(system: System) -> bool | None:
    """Whether an explicit pilot run gives up on a tenth of its starts. None without a horizon."""
    return None if system.horizon is None else cached_data("stiffness", system.key, lambda: _gives_up(system))


def _gives_up(system: System) -> bool:
    ranges, random = system.ranges, np.random.default_rng(0)
    groups = {"t": np.array([system.horizon]), "start": np.full(int(system.uses_time), system.t0)}
    for group in ("x0", "theta", "u"):
        low, high = np.reshape([ranges.get(name, (0, 1)) for name in argument_names(system)[group]], (-1, 2)).T
        groups[group] = random.uniform(low, high, (32, len(low)))
    pilot = adaptive_program(StepControl(system, 1e-5, None, 10 * STIFF_STEPS, stiff=False, wary=True))
    limited = Kernel(replace(pilot, outputs={"steps": [LIMITED_STEPS]}), quick=True)(**groups)["steps"]
    return bool(np.mean(limited >= STIFF_STEPS) >= 0.1)
