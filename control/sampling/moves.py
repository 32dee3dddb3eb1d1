"""Metropolis-Hastings moves of many walkers at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...surrogate.model.ranges import is_wide
from .proposal import Proposal, Target

# The acceptance rate that tunes the local steps; 0.23 to 0.44 is the best for a random walk.
_BEST_ACCEPTANCE = 0.3
# Local steps vary over this factor either way, since no one size suits every part of a posterior.
_STEP_SPREAD = 3.0
# Enough to hide the cost of a call, and few enough to stay in the processor's cache.
_BATCH_DRAWS = 3000


class Walkers(NamedTuple):
    """A row of values for each walker, and the target's quick log density there.

    `log_weight` is that less the proposal's log density. `Moves.weighed` sets it, and moves keep it up to date.
    """

    values: np.ndarray
    log_density: np.ndarray
    log_weight: np.ndarray

    @classmethod
    def at(cls, target: Target, values: np.ndarray) -> Walkers:
        return cls(values, target.evaluate(values), np.full(len(values), np.nan))

    def take(self, rows: np.ndarray | slice) -> Walkers:
        return Walkers(*(part[rows] for part in self))

    def where(self, kept: np.ndarray, other: Walkers) -> Walkers:
        rest = (np.where(kept, ours, theirs) for ours, theirs in zip(self[1:], other[1:], strict=True))
        return Walkers(np.where(kept[:, None], self.values, other.values), *rest)

    def joined(self, other: Walkers) -> Walkers:
        return Walkers(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


Sweep = Callable[[Walkers], Walkers]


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

    def weighed(self, walkers: Walkers) -> Walkers:
        """With their weights under this proposal and temperature, which they need before any move."""
        return self._with_weights(walkers, self.proposal.at(self.proposal.coordinates.forward(walkers.values))[1])

    def advance(self, walkers: Walkers, count: int, rng: np.random.Generator, tune: bool = False) -> Walkers:
        """Makes `count` moves. With `tune`, the step and the share of local moves adapt meanwhile."""
        points = self.proposal.coordinates.forward(walkers.values)
        mixture, size = self.proposal.mixture, len(points)
        for _ in range(count):
            local = rng.random(size) < self.local_share
            steps = np.minimum(self.step * _STEP_SPREAD ** rng.uniform(-1, 1, local.sum()), 1)
            trials = np.empty_like(points)
            trials[local], trials[~local] = (
                mixture.draw_near(points[local], steps, rng),
                mixture.draw(size - len(steps), rng),
            )
            tried = self._tried(*self.proposal.at(trials))
            accepted = -rng.standard_exponential(size) < tried.log_weight - walkers.log_weight
            walkers = tried.where(accepted, walkers)
            points[accepted] = trials[accepted]
            if tune:
                self._tune(accepted[local].mean(), accepted[~local].mean())
        return walkers

    def sweeps(self, size: int, count: int, total: int, rng: np.random.Generator) -> Iterator[Sweep]:
        """`total` functions, each of which makes `count` moves of `size` walkers.

        Independent draws do not depend on where the walkers are, so with no local moves they are made in large batches.
        """
        if self.local_share:
            yield from itertools.repeat(lambda walkers: self.advance(walkers, count, rng), total)
            return
        batch = max(1, _BATCH_DRAWS // (size * count))
        for first in range(0, total, batch):
            tried = self._tried(*self.proposal.draw(min(batch, total - first) * size * count, rng))
            for start in range(0, len(tried.values), size * count):
                yield functools.partial(_jump, tried.take(slice(start, start + size * count)), rng)

    def _tried(self, values: np.ndarray, log_proposal: np.ndarray) -> Walkers:
        return self._with_weights(Walkers.at(self.target, values), log_proposal)

    def _with_weights(self, walkers: Walkers, log_proposal: np.ndarray) -> Walkers:
        weights = self.temper * walkers.log_density - log_proposal
        if self.temper < 1:
            weights += (1 - self.temper) * log_reference(self.target, walkers.values)
        return walkers._replace(log_weight=np.where(np.isfinite(weights), weights, -np.inf))

    def _tune(self, local_acceptance: float, jump_acceptance: float) -> None:
        self.step = float(np.clip(self.step * np.exp(2 * (local_acceptance - _BEST_ACCEPTANCE)), 1e-6, 1))
        # An accepted jump forgets the past at once, and an accepted local step about step^2 of it.
        by_steps = local_acceptance * self.step**2
        self.local_share = float(np.clip(by_steps / (by_steps + jump_acceptance + 1e-9), 0.25, 0.8))


def _jump(tried: Walkers, rng: np.random.Generator, walkers: Walkers) -> Walkers:
    """Offers the walkers the independent draws in `tried`, one each at a time."""
    weights, size = walkers.log_weight, len(walkers.values)
    chosen = np.arange(size)
    for move, trial in enumerate(tried.log_weight.reshape(-1, size), 1):
        accepted = weights - trial < rng.standard_exponential(size)
        chosen[accepted], weights = move * size + np.flatnonzero(accepted), np.where(accepted, trial, weights)
    return walkers.joined(tried).take(chosen)
