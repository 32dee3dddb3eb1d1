"""The sampler: warm up, run Markov chains side by side, check them, and work harder if they fail."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...surrogate.support.errors import SolverError
from .diagnostics import MOST_R_HAT, Diagnostics, diagnose
from .moves import Walkers
from .proposal import Proposal, Target
from .warmup import MOST_THINNING, Tuned, adapt_by_importance, population, settle, temper

# With shorter or fewer chains, chance alone would often put R-hat above its limit.
_LEAST_LENGTH, _FEWEST_CHAINS = 80, 25
_ATTEMPTS = 5
# An R-hat below this shows draws that follow each other a little, and no chain that is stuck.
_NEARLY_MIXED = 1.02
# The walkers were used to fit the proposal, so their first few draws are left out.
_BURN_IN = 3
# The quick density is given up if its error varies by more than this over the posterior, or if the exact one then
# accepts less than this share of the draws.
_MOST_QUICK_ERROR, _LEAST_AGREEMENT = 0.3, 0.85
# A mode whose density is this many e-folds below the best, and one more for each unknown, has no weight to speak of.
_NEGLIGIBLE = 20


class Chains(NamedTuple):
    """`values` is `(chain, draw, unknown)`. `thinning` moves were made for each draw."""

    values: np.ndarray
    log_density: np.ndarray
    diagnostics: Diagnostics
    thinning: int
    tempered: bool


@np.errstate(all="ignore")
def run_chains(target: Target, draws: int, rng: np.random.Generator) -> Chains:
    """At least `draws` nearly independent draws that pass the diagnostics, or else `SolverError`."""
    target = _with_usable_parts(target, rng)
    tuned, sufficed = adapt_by_importance(target, rng)
    tempered = not sufficed or len(target.modes) > 1
    if tempered:
        tuned = _explored(target, tuned.walkers, rng)
    count = max(_FEWEST_CHAINS, min(draws // _LEAST_LENGTH, math.isqrt(draws)))
    length = max(_LEAST_LENGTH, math.ceil(draws / count))
    for attempt in range(_ATTEMPTS):
        first = tuned.walkers.take(rng.choice(len(tuned.walkers.values), count, replace=False))
        values, log_density, agreement = _run(tuned, first, length, rng)
        diagnostics = diagnose(target.names, values)
        if diagnostics.failures(count * length) and max(diagnostics.r_hat.values()) < _NEARLY_MIXED:
            # Going on for as long again, and keeping every second draw, costs less than adapting anew.
            more = _run(tuned, Walkers.at(tuned.moves.target, values[:, -1]), length, rng)
            values, log_density = (np.hstack(both)[:, 1::2] for both in ((values, more[0]), (log_density, more[1])))
            tuned, diagnostics = tuned._replace(thinning=2 * tuned.thinning), diagnose(target.names, values)
        if not (failures := diagnostics.failures(count * length)):
            return Chains(values, log_density, diagnostics, tuned.thinning, tempered)
        if tuned.thinning >= MOST_THINNING or attempt == _ATTEMPTS - 1:
            break
        target = target if agreement >= _LEAST_AGREEMENT else replace(target, quick=None)
        kept = rng.permutation(values.reshape(count * length, -1))[: population(target)]
        walkers, before = Walkers.at(target, kept), tuned.thinning
        # One failure is often chance. A second means that the posterior is not as simple as it looked.
        explore = attempt > 0 and not tempered
        tuned, tempered = (_explored if explore else settle)(target, walkers, rng), tempered or explore
        tuned = tuned._replace(thinning=min(max(tuned.thinning, (2 + attempt) * before), MOST_THINNING))
    worst = failures[0]
    raise SolverError(
        f"The chains did not mix: {worst} has an R-hat of {diagnostics.r_hat[worst]:.3f}, where {MOST_R_HAT} is the "
        f"limit, and {diagnostics.ess_bulk[worst]:.0f} effective draws of {count * length}. Narrow the ranges, give "
        f"[priors], or fix an unknown that the data do not determine. Those that failed: {', '.join(failures[:8])}."
    )


def _with_usable_parts(target: Target, rng: np.random.Generator) -> Target:
    """Without modes of no weight, and without a quick density that is too coarse."""
    inner = np.nextafter([target.low, target.high], [target.high, target.low])
    heights = target.evaluate(np.clip([mode.values for mode in target.modes], *inner), exact=True)
    least = heights.max() - _NEGLIGIBLE - len(target.low)
    target = replace(
        target, modes=[mode for mode, height in zip(target.modes, heights, strict=True) if height >= least]
    )
    if target.quick is None:
        return target
    values = Proposal.around_modes(target).draw(64, rng)[0]
    exact = target.evaluate(values, exact=True)
    best = np.argsort(-exact)[: min(32, np.isfinite(exact).sum())]
    errors = target.evaluate(values[best]) - exact[best]
    return target if len(best) > 1 and errors.std() <= _MOST_QUICK_ERROR else replace(target, quick=None)


def _explored(target: Target, near_modes: Walkers, rng: np.random.Generator) -> Tuned:
    """Tempering may miss a narrow mode that the fit found, so some walkers from there join those that it brings."""
    near_modes = near_modes.take(np.flatnonzero(np.isfinite(near_modes.log_density)))
    found = temper(target, rng)
    if found is None and not len(near_modes.values):
        raise SolverError("The posterior is 0 all around the optimum, or the equations fail there; check the model.")
    joining = np.arange(min(len(near_modes.values), population(target) // 4))
    walkers = near_modes if found is None else found.joined(near_modes.take(joining))
    return settle(target, walkers, rng)


def _run(tuned: Tuned, first: Walkers, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """The draws, their exact log densities, and the share of the quick density's draws that the exact one accepted.

    This is the surrogate transition method: the moves between two draws run on the quick density, and are then
    accepted as one by the ratio of its errors. So the chains are exact, whatever those errors are.
    """
    moves, target = tuned.moves, tuned.moves.target
    walkers, count = moves.weighed(first), len(first.values)

    def exact_at(walkers: Walkers) -> np.ndarray:
        return target.evaluate(walkers.values, exact=True) if target.quick else walkers.log_density

    exact, agreed = exact_at(walkers), 0.0
    values, log_density = np.empty((count, length, len(target.low))), np.empty((count, length))
    for draw, sweep in enumerate(moves.sweeps(count, tuned.thinning, _BURN_IN + length, rng), -_BURN_IN):
        moved = sweep(walkers)
        moved_exact = exact_at(moved)
        gain = (moved_exact - moved.log_density) - (exact - walkers.log_density)
        accepted = (-rng.standard_exponential(count) <= gain) | ~np.isfinite(exact)
        walkers, exact = moved.where(accepted, walkers), np.where(accepted, moved_exact, exact)
        values[:, max(draw, 0)], log_density[:, max(draw, 0)] = walkers.values, exact
        agreed += accepted.mean() / (_BURN_IN + length)
    return values, log_density, agreed
