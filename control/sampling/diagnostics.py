"""Whether Markov chains have mixed, by ArviZ."""

from __future__ import annotations

from collections.abc import Sequence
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


def diagnose(names: Sequence[str], chains: np.ndarray) -> Diagnostics:
    """`chains` is `(chain, draw, unknown)`."""
    from arviz_stats.base import array_stats  # slow to import

    by_unknown = np.moveaxis(chains, 2, 0).copy()
    found = (
        array_stats.rhat(by_unknown),
        array_stats.ess(by_unknown, method="bulk"),
        array_stats.ess(by_unknown, method="tail", prob=0.05),
    )
    return Diagnostics(*(dict(zip(names, values.tolist(), strict=True)) for values in found))
