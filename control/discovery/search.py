"""The search among models: first on short pieces of the data, where fits are easy, and then on ever longer ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .subsets import Support
from .trials import Candidate, Linearised, Trials

# Each round fits the models that promise most, and the most promising of every size within reach.
_PROPOSALS, _REACH = 6, 3
# A model is not worth a fit if its criterion is expected to be this much worse than the best one's.
_HOPELESS = 4
_MOST_ROUNDS = 8
# The search returns to the shortest pieces for a model that is this much better there. Less is only their want of data.
_MOST_CLIMBS, _FAR_BETTER = 3, 10
# Few, since a search on the longer pieces proposes the others again.
_CARRIED = 3
# The first pieces span about one swing of the liveliest state, which takes a spline this many knots.
_KNOTS_IN_A_PIECE, _SHORTEST_PIECE = 4, 7
# Smooth data may be unstable all the same: from a start just below zero, a right epidemic blows up within a long piece.
_FEWEST_PIECES = 8
# The shares of each run that are followed in turn, where runs cannot be cut.
_BEGINNINGS = (0.125, 0.25, 0.5)
# Joining pieces removes starting values, and raises chi-square by about 1 for each. A rise beyond that by this many
# standard deviations shows that the models cannot follow the longer pieces, as with chaos or a disturbed system.
_SURPRISE = 5
# Where a piece magnifies an error in its start by more than this, as chaos does, a rival's descent may fail, and the
# best model would seem far better than it is.
_MOST_AMPLIFICATION = 300


class Outcome(NamedTuple):
    """`candidates` were judged by `trials`, and are best first."""

    trials: Trials
    candidates: list[Candidate]


def ladder(offsets: np.ndarray, rows_per_knot: float) -> list[np.ndarray]:
    """Ways to cut the runs into pieces, each twice as long as the one before. The last leaves the runs whole."""
    lengths = np.diff(offsets)
    shortest = np.maximum(np.minimum(_KNOTS_IN_A_PIECE * rows_per_knot, lengths / _FEWEST_PIECES), _SHORTEST_PIECE)
    halvings = np.maximum(np.log2(lengths / shortest), 0).astype(int)
    rungs = []
    for level in range(halvings.max() + 1):
        counts = 2 ** np.maximum(halvings - level, 0)
        cuts = [first + np.arange(n) * length // n for first, length, n in zip(offsets, lengths, counts, strict=False)]
        rungs.append(np.concatenate([*cuts, offsets[-1:]]))
    return rungs


def with_shorter_pieces(rungs: list[np.ndarray]) -> list[np.ndarray]:
    """With a first rung that halves every piece which is long enough."""
    first, lengths = rungs[0], np.diff(rungs[0])
    middles = (first[:-1] + lengths // 2)[lengths >= 2 * _SHORTEST_PIECE]
    return [np.union1d(first, middles), *rungs] if len(middles) else rungs


def search(
    trials: Trials,
    starts: Mapping[Support, np.ndarray],
    longer: Sequence[np.ndarray],
    propose: Callable[[np.ndarray, np.ndarray], Mapping[Support, np.ndarray]],
    tick: Callable[[], object],
) -> Outcome | None:
    """From these starts on the pieces of `trials`, and on through the `longer` ones. None if no start can be fitted.

    A fit is linear only near itself. `propose(values, states)` finds models far from it that have much the same path.
    """
    if not (found := _improved(trials, trials.fit(starts), tick)):
        return None
    trials, outcome = trials.reweighted(found[0].fitted), None
    for _ in range(_MOST_CLIMBS):
        around, carried = found[0], _carried(trials, found)
        proposals = propose(carried[around.support], around.states)
        known, new = trials.fit(carried), trials.fit({s: v for s, v in proposals.items() if s not in carried})
        if outcome and not (new and min(map(_score, new)) < min(map(_score, known), default=math.inf) - _FAR_BETTER):
            break
        outcome = _climb(Outcome(trials, _improved(trials, [*known, *new], tick)), longer, tick)
        if (found := outcome.candidates)[0].support == around.support:
            break
    return outcome


def from_the_first_rows(
    trials: Trials, starts: Mapping[Support, np.ndarray], tick: Callable[[], object]
) -> dict[Support, np.ndarray]:
    """Starts for runs that cannot be cut: the best models of their beginnings, where no model is yet out of step."""
    records, found = trials.problem.records, dict(starts)
    lengths, places = np.diff(records.offsets), np.arange(len(records.clock)) - records.offsets[records.group]
    for share in _BEGINNINGS:
        kept = np.minimum(np.maximum((share * lengths).astype(int), 2 * _SHORTEST_PIECE), lengths)
        early = records.select(np.flatnonzero(places < kept[records.group]), np.append(0, np.cumsum(kept)))
        if np.isfinite(early.measured).any(axis=0).all():
            part = replace(trials, problem=replace(trials.problem, records=early))
            found = _carried(part, _improved(part, part.fit(found), tick)) or found
    return {support: values for support, values in found.items() if support not in starts}


def _climb(first: Outcome, longer: Sequence[np.ndarray], tick: Callable[[], object]) -> Outcome:
    """To the longest pieces that the best models can follow."""
    trials, accepted, latest = first.trials, first, first
    for offsets in longer:
        trials = trials.cut(offsets)
        carried = _carried(trials, latest.candidates)
        if trials.amplification(next(iter(carried.values()))) > _MOST_AMPLIFICATION:
            break
        found = sorted(trials.fit(carried), key=_score)
        if offsets is longer[-1] or (found and _excess(Outcome(trials, found), first) > 0):
            found = _improved(trials, found, tick)
        latest = Outcome(trials, found)
        # Past twice the variance, longer pieces will not recover.
        if not found or _excess(latest, first) > trials.observations * math.log(2):
            break
        if _excess(latest, first) <= 0:
            accepted = latest
    return Outcome(accepted.trials, _improved(*accepted, tick, thorough=True))


def _score(candidate: Candidate) -> float:
    return candidate.score


def _carried(trials: Trials, candidates: Sequence[Candidate]) -> dict[Support, np.ndarray]:
    """The best candidates' values for the pieces of `trials`, each starting where the candidate was at that row."""
    starts = {}
    for candidate in candidates[:_CARRIED]:
        values = candidate.values
        if len(values) != trials.pieces:
            values = np.tile(values[0], (trials.pieces, 1))
            values[:, trials.starts] = candidate.states[trials.problem.records.offsets[:-1]]
        starts[candidate.support] = values
    return starts


def _excess(longer: Outcome, shorter: Outcome) -> float:
    """By how much the best fit of longer pieces is worse than chance explains."""
    expected = longer.trials.observations * math.log(longer.trials.freedom / shorter.trials.freedom)
    rise = longer.candidates[0].misfit - shorter.candidates[0].misfit
    return rise - expected - _SURPRISE * math.sqrt(2 * expected) - _SURPRISE**2


def _improved(
    trials: Trials, candidates: Sequence[Candidate], tick: Callable[[], object], thorough: bool = False
) -> list[Candidate]:
    """Linearises around the best, and fits what that proposes, until the best stays. `thorough` adds runners-up."""
    fitted = {candidate.support: candidate for candidate in candidates}
    for _ in range(_MOST_ROUNDS if fitted else 0):
        best = min(fitted.values(), key=_score)
        model = Linearised(trials, best)
        new = _proposals(trials, model, best, fitted, thorough)
        found = trials.fit({support: model.values(support) for support in new})
        # A long linearised step may end where the equations blow up. Staying near the best does not.
        lost = set(new).difference(candidate.support for candidate in found)
        found += trials.fit(dict.fromkeys(sorted(lost), best.values))
        for candidate in found:
            fitted[candidate.support] = min(fitted.get(candidate.support, candidate), candidate, key=_score)
        tick()
        if min(fitted.values(), key=_score) is best:
            break
    return sorted(fitted.values(), key=_score)


def _proposals(
    trials: Trials, model: Linearised, best: Candidate, fitted: Mapping[Support, Candidate], thorough: bool
) -> list[Support]:
    expected = model.regression.ranked(trials.penalties, fitted)
    of_size = {len(support): support for support in reversed(expected)}
    sizes = range(len(best.support) - _REACH, len(best.support) + _REACH + 1)
    leading = list(expected)[:_PROPOSALS]
    proposals = [*leading, *(of_size[size] for size in sizes if size in of_size)]
    gaps = {support: expected[support] - expected[best.support] for support in proposals}
    # The regression takes the residuals as independent. If they are not, it overrates every term.
    limit = math.inf if best.is_correlated else _HOPELESS
    wanted = [support for support, gap in gaps.items() if gap < limit or (thorough and support in leading)]
    # An earlier fit that fell well short of its promise may have had a poor start.
    return [s for s in wanted if s not in fitted or fitted[s].score - best.score > gaps[s] + _HOPELESS]
