"""Metropolis-Hastings moves of many walkers at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...surrogate.model.ranges import is_wide
from .proposal import Proposal, Target

# The acceptance rate that tunes the local steps; 0.23 to 0.44 is the best for a random walk.
_BEST_ACCEPTANCE = 0.3
# Local steps vary over this factor either way, since no one size suits every part of a posterior.
_STEP_SPREAD = 3.0


class Walkers(NamedTuple):
    """A row of values for each walker, and the target's quick log density there."""

    values: np.ndarray
    log_density: np.ndarray

    def take(self, rows: np.ndarray) -> Walkers:
        return Walkers(self.values[rows], self.log_density[rows])

    def where(self, kept: np.ndarray, other: Walkers) -> Walkers:
        values = np.where(kept[:, None], self.values, other.values)
        return Walkers(values, np.where(kept, self.log_density, other.log_density))

    def joined(self, other: Walkers) -> Walkers:
        return Walkers(np.vstack([self.values, other.values]), np.append(self.log_density, other.log_density))


def log_reference(target: Target, values: np.ndarray) -> np.ndarray:
    """Where tempering starts: flat over each range, or over its logarithm if it is wide."""
    return -np.log(np.abs(values[:, is_wide(target.low, target.high)])).sum(axis=1)


@dataclass
class Moves:
    """Each move is a local step with the probability `local_share`, and else an independent draw from the proposal.

    Both are reversible for the proposal, so both are accepted by the ratio of the importance weights. They leave
    target^temper * reference^(1 - temper) unchanged.
    """

    target: Target
    proposal: Proposal
    local_share: float = 0.0
    step: float = 0.5
    temper: float = 1.0

    def advance(self, walkers: Walkers, count: int, rng: np.random.Generator, tune: bool = False) -> Walkers:
        """Makes `count` moves. With `tune`, the step and the share of local moves adapt meanwhile."""
        points = self.proposal.coordinates.forward(walkers.values)
        weights = self._log_weights(walkers, self.proposal.at(points)[1])
        if not self.local_share:
            return self._jump(walkers, weights, count, rng)
        mixture, size = self.proposal.mixture, len(weights)
        for _ in range(count):
            local = rng.random(size) < self.local_share
            steps = np.minimum(self.step * _STEP_SPREAD ** rng.uniform(-1, 1, local.sum()), 1)
            trials = np.empty_like(points)
            trials[local], trials[~local] = (
                mixture.draw_near(points[local], steps, rng),
                mixture.draw(size - len(steps), rng),
            )
            tried, trial_weights = self._weigh(*self.proposal.at(trials))
            accepted = -rng.standard_exponential(size) < trial_weights - weights
            walkers, weights = tried.where(accepted, walkers), np.where(accepted, trial_weights, weights)
            points[accepted] = trials[accepted]
            if tune:
                self._tune(accepted[local].mean(), accepted[~local].mean())
        return walkers

    def _jump(self, walkers: Walkers, weights: np.ndarray, count: int, rng: np.random.Generator) -> Walkers:
        """Independent draws do not depend on where the walkers are, so one batch serves all the moves."""
        size = len(weights)
        tried, trial_weights = self._weigh(*self.proposal.draw(count * size, rng))
        chosen, thresholds = np.arange(size), rng.standard_exponential((count, size))
        for move, trial in enumerate(trial_weights.reshape(count, size), 1):
            accepted = weights - trial < thresholds[move - 1]
            chosen[accepted], weights = move * size + np.flatnonzero(accepted), np.where(accepted, trial, weights)
        return walkers.joined(tried).take(chosen)

    def _weigh(self, values: np.ndarray, log_proposal: np.ndarray) -> tuple[Walkers, np.ndarray]:
        tried = Walkers(values, self.target.evaluate(values))
        return tried, self._log_weights(tried, log_proposal)

    def _log_weights(self, walkers: Walkers, log_proposal: np.ndarray) -> np.ndarray:
        weights = self.temper * walkers.log_density - log_proposal
        if self.temper < 1:
            weights += (1 - self.temper) * log_reference(self.target, walkers.values)
        return np.where(np.isfinite(weights), weights, -np.inf)

    def _tune(self, local_acceptance: float, jump_acceptance: float) -> None:
        self.step = float(np.clip(self.step * np.exp(2 * (local_acceptance - _BEST_ACCEPTANCE)), 1e-6, 1))
        # An accepted jump forgets the past at once, and an accepted local step about step^2 of it.
        by_steps = local_acceptance * self.step**2
        self.local_share = float(np.clip(by_steps / (by_steps + jump_acceptance + 1e-9), 0.25, 0.8))
