"""What a search runs on, and how much of it there usually is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..problem import Problem
from .watch import Watch

# A group gets at least as many starts as have `_USUAL_ROWS` rows in all, within these limits.
FEWEST_STARTS, _USUAL_STARTS, _USUAL_ROWS = 12, 64, 20_000
# With more groups than this, a fit is a cohort, which does not pay for following minima that are far from the best.
_FEW_GROUPS = 16
# The finish ends when a step promises this much in chi-square, which is a step of 0.0005 standard errors.
_FINISHED, _FEW_MEASUREMENTS = 3e-7, 30


@dataclass(frozen=True)
class Plan:
    """The search runs on `rough` and finishes on `exact`. `held` marks unknowns that stay at `held_values`."""

    rough: Problem
    exact: Problem
    starts: int | None
    seed: int
    watch: Watch
    held: np.ndarray | bool = False
    held_values: np.ndarray | float = 0.0

    @property
    def is_cohort(self) -> bool:
        return len(self.exact) > _FEW_GROUPS

    @property
    def usual_starts(self) -> int:
        return min(max(_USUAL_ROWS // len(self.exact.records.clock), FEWEST_STARTS), _USUAL_STARTS)

    def holding(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.held, self.held_values, values)


def finish_tolerance(problem: Problem) -> float:
    return _FINISHED / max(problem.records.observations.sum() / len(problem), _FEW_MEASUREMENTS)
