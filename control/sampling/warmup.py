"""Learns the shape of a posterior: by adaptive importance sampling if it is simple, and else by tempering."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...surrogate.model.ranges import from_unit, is_wide, latin_hypercube
from .mixture import effective_count
from .moves import Moves, Walkers, log_reference
from .proposal import Proposal, Target

_IMPORTANCE_ROUNDS = 8
# Shares of the draws that are effective: enough to stop adapting, and enough to do without tempering.
_GOOD_EFFICIENCY, _LEAST_EFFICIENCY = 0.6, 0.3
# Kept draws may be correlated by this much, which leaves about 85% of them effective.
_KEPT_CORRELATION = 0.08
# Between two temperatures, walkers move until their correlation with where they were is this, or for this many moves.
_TEMPERED_CORRELATION, _MOST_TEMPERED_MOVES = 0.4, 24
_MOST_TEMPERATURES = 300
_SETTLING_ROUNDS = 3
MOST_THINNING = 512


class Tuned(NamedTuple):
    """Walkers spread over the posterior, moves that suit it, and how many of them make a nearly independent draw."""

    walkers: Walkers
    moves: Moves
    thinning: int


def population(target: Target) -> int:
    """Enough walkers to estimate a covariance of that size."""
    return int(np.clip(5 * len(target.low) ** 2, 1500, 8000))


def adapt_by_importance(target: Target, rng: np.random.Generator) -> tuple[Tuned, bool]:
    """From Laplace's approximation, refits the proposal to its own weighted draws. Also says whether that sufficed."""
    proposal, count, efficiency = Proposal.around_modes(target), population(target), 0.0
    for attempt in range(_IMPORTANCE_ROUNDS):
        values, log_proposal = proposal.draw(count, rng)
        walkers = Walkers.at(target, values)
        log_weights = np.where(np.isfinite(walkers.log_density), walkers.log_density - log_proposal, -np.inf)
        weights = _normalised(log_weights)
        before, efficiency = efficiency, effective_count(weights) / count
        stalled = efficiency < 1.15 * before and efficiency > _LEAST_EFFICIENCY
        if (attempt and efficiency > _GOOD_EFFICIENCY) or stalled or attempt == _IMPORTANCE_ROUNDS - 1:
            break
        if np.isfinite(log_weights).sum() <= 2 * len(target.low) + 10:
            break
        # A few huge weights would shrink the proposal onto their draws, so they are flattened first.
        proposal = Proposal.fitted(target, values, _normalised(_largest_power(log_weights, 0.2) * log_weights))
    tuned = Tuned(_resampled(walkers, weights, count, rng), Moves(target, proposal), _jumps_needed(weights))
    return tuned, efficiency > _LEAST_EFFICIENCY


def temper(target: Target, rng: np.random.Generator) -> Walkers | None:
    """Sequential Monte Carlo, from the whole of the ranges inwards. It finds ridges and modes that the fit did not."""
    count, wide = population(target), is_wide(target.low, target.high)
    values = from_unit(latin_hypercube(rng, count, len(wide)), target.low, target.high, wide)
    walkers = Walkers.at(target, values)
    if np.isfinite(walkers.log_density).sum() <= 4 * len(wide) + 20:
        return None
    moves = Moves(target, Proposal.around_modes(target), local_share=0.5, temper=0.0)
    for _ in range(_MOST_TEMPERATURES):
        remaining = (1 - moves.temper) * (walkers.log_density - log_reference(target, walkers.values))
        power = _largest_power(remaining, 0.5)
        walkers = _resampled(walkers, _normalised(power * remaining), count, rng)
        reached = 1.0 if power == 1 else moves.temper + power * (1 - moves.temper)
        moves = replace(moves, proposal=Proposal.fitted(target, walkers.values), temper=reached)
        walkers, _ = _decorrelated(walkers, moves, _TEMPERED_CORRELATION, _MOST_TEMPERED_MOVES, rng)
        if reached == 1:
            return walkers
    return None


def settle(target: Target, walkers: Walkers, rng: np.random.Generator) -> Tuned:
    """Refits the proposal to the walkers and moves them, a few times. Jumps between modes set their weights right."""
    moves, thinning = Moves(target, Proposal.around_modes(target), local_share=0.5), 1
    for _ in range(_SETTLING_ROUNDS):
        moves = replace(moves, proposal=Proposal.fitted(target, walkers.values))
        walkers, thinning = _decorrelated(walkers, moves, _KEPT_CORRELATION + 0.04, MOST_THINNING // 4, rng)
    return Tuned(walkers, moves, thinning)


def _decorrelated(
    walkers: Walkers, moves: Moves, correlation: float, most: int, rng: np.random.Generator
) -> tuple[Walkers, int]:
    """Moves the walkers until no unknown's ranks keep that much correlation. Also gives the number of moves."""
    walkers, first, made = moves.weighed(walkers), _ranks(walkers.values), 0
    while made < most:
        count = max(2, made // 4)
        walkers, made = moves.advance(walkers, count, rng, tune=True), made + count
        if (first * _ranks(walkers.values)).mean(axis=0).max() < correlation:
            break
    return walkers, made


def _ranks(values: np.ndarray) -> np.ndarray:
    """Of each column, with a mean of 0 and a variance of 1."""
    ranks = np.empty_like(values)
    np.put_along_axis(ranks, values.argsort(axis=0), np.linspace(-(3**0.5), 3**0.5, len(values))[:, None], axis=0)
    return ranks


def _normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max()) if np.isfinite(log_weights.max()) else np.ones(len(log_weights))
    return weights / weights.sum()


def _largest_power(log_weights: np.ndarray, share: float) -> float:
    """The largest power of the weights, up to 1, under which `share` of the possible draws are effective."""
    finite = log_weights[np.isfinite(log_weights)]

    def suffices(power: float) -> bool:
        return effective_count(_normalised(power * finite)) >= share * len(finite)

    if suffices(1):
        return 1.0
    low, high = -300.0, 0.0
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if suffices(10**middle) else (low, middle)
    return 10**low


def _resampled(walkers: Walkers, weights: np.ndarray, count: int, rng: np.random.Generator) -> Walkers:
    """Systematic resampling, in random order."""
    rows = np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)
    return walkers.take(rng.permutation(rows))


def _jumps_needed(weights: np.ndarray) -> int:
    """How many independent proposals leave only `_KEPT_CORRELATION` of the walkers where they were.

    A walker of the weight w stays with the probability 1 - mean(min(1, w' / w)), over the proposals' weights w'.
    """
    weights = np.sort(weights)
    above = np.arange(len(weights))[::-1]
    staying = 1 - (np.cumsum(weights) / np.maximum(weights, 1e-300) + above) / len(weights)
    return next((count for count in range(1, 64) if weights @ staying**count < _KEPT_CORRELATION), 64)
