"""Whether Markov chains have mixed, by ArviZ."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

# The limits of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), who ask for 400 effective draws.
MOST_R_HAT, LEAST_EFFECTIVE = 1.01, 400
# Users take the draws as independent, so this share of them must also be effective.
_LEAST_SHARE = 0.4


class Diagnostics(NamedTuple):
    """For each unknown: the rank-normalised split R-hat, and the effective sample sizes of the bulk and the tails."""

    r_hat: dict[str, float]
    ess_bulk: dict[str, float]
    ess_tail: dict[str, float]

    def failures(self, draws: int) -> list[str]:
        """The unknowns that fail, the worst first."""
        needed = max(LEAST_EFFECTIVE, _LEAST_SHARE * draws)
        passed = {
            name: r_hat <= MOST_R_HAT and self.ess_bulk[name] >= needed and self.ess_tail[name] >= needed / 2
            for name, r_hat in self.r_hat.items()
        }
        return sorted((name for name in passed if not passed[name]), key=lambda name: self.ess_bulk[name])


def arviz() -> ModuleType:
    """It takes a second or two to import, and announces its next major version as it does."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz

    return arviz


def diagnose(names: Sequence[str], chains: np.ndarray) -> Diagnostics:
    """`chains` is `(chain, draw, unknown)`."""
    az, columns = arviz(), dict(zip(names, np.moveaxis(chains, 2, 0).copy(), strict=True))
    # Where Numba happens to be installed, ArviZ would spend seconds compiling a variance.
    accelerated, az.Numba.numba_flag = az.Numba.numba_flag, False
    try:
        return Diagnostics(
            {name: float(az.rhat(column)) for name, column in columns.items()},
            {name: float(az.ess(column, method="bulk")) for name, column in columns.items()},
            {name: float(az.ess(column, method="tail", prob=0.05)) for name, column in columns.items()},
        )
    finally:
        az.Numba.numba_flag = accelerated
