"""Whether a system is stiff on its declared ranges."""

import functools

import numpy as np

from .adaptive import adaptive_program
from .native.kernel import Kernel
from .symbolic.program import Program
from .system import System

_ROWS, _TIMES, _STEPS = 16, 8, 100
# An explicit method needs a step for every three time constants of the fastest decay.
_TIME_CONSTANTS = 1000


@functools.lru_cache(maxsize=64)
def is_stiff(system: System) -> bool | None:
    """From the fastest decay that a short explicit pilot run meets. None without a horizon."""
    if system.horizon is None:
        return None
    spec, random = system.spec, np.random.default_rng(0)

    def sample(names: tuple[str, ...], ranges: dict[str, tuple[float, float]]) -> np.ndarray:
        low, high = np.reshape([ranges.get(name, (0, 1)) for name in names], (-1, 2)).T
        return random.uniform(low, high, (_ROWS, len(names)))

    groups = {
        "x0": sample(system.states, spec.states),
        "theta": sample(system.parameters, spec.parameters),
        "u": sample(system.inputs, spec.inputs),
        "start": np.full(int(system.uses_time), system.t0),
    }
    full = adaptive_program(system, 1e-4, None, False, _STEPS)
    size = len(system.x)
    # The carry tells how far the pilot came, even where it ran out of steps.
    pilot = Program(**vars(full) | {"outputs": {"x": full.carry[:size]}})
    reached = Kernel(pilot, quick=True).at_times(np.linspace(0, system.horizon, _TIMES), **groups)["x"]
    constants = np.hstack([groups["theta"], groups["u"]]).T[:, None]
    slopes = system.field_jacobian.on_arrays(reached.T, constants).T.reshape(_ROWS, _TIMES, size, size)
    decays = -np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0)).real.min(axis=-1)
    return bool(np.quantile(np.median(decays, axis=1), 0.9) * system.horizon > _TIME_CONSTANTS)
