"""A noise model for data with limits of detection, when the model declares none.

Least squares has no cost for a value that is only known to lie beyond a limit. That takes a likelihood.
"""

from __future__ import annotations

import numpy as np

from ...surrogate.model.system import System
from ..data.dataset import Dataset
from .noise import noise_model
from .options import FitOptions

# Student's noise with this many degrees of freedom resists wild values, and is 97% efficient on normal noise.
_FREEDOM = 8
# The ranges of a noise level: as a share of the value, or of the largest measurement.
_LEVELS = (1e-5, 2.0)


def with_noise_for_limits(system: System, dataset: Dataset, options: FitOptions) -> System:
    """The noise that the options ask for, as a `[noise]` table. An additive one may also grow with the value."""
    parameters, noise = dict(system.spec.parameters), {}

    def level(name: str, size: float) -> str:
        while name in system.names or name in system.outputs or name in parameters:
            name += "_"
        parameters[name] = _LEVELS[0] * size, _LEVELS[1] * size
        return name

    for output, measured in zip(dataset.outputs, dataset.records.measured.T, strict=True):
        stem, sigma = output[:90], options.sigma.get(output)
        if noise_model(None, options.noise).name == "log":
            noise[output] = f"lognormal({sigma or level(f'{stem}_cv', 1)})"
        elif sigma:
            noise[output] = f"normal({sigma})"
        else:
            constant, share = level(f"{stem}_sd", float(np.nanmax(np.abs(measured))) or 1), level(f"{stem}_cv", 1)
            noise[output] = f"student({_FREEDOM}, sqrt({constant}^2 + ({share}*{output})^2))"
    return system.replace(parameters=parameters, noise=noise)
