"""Wild values, such as a slipped decimal point or a glitch of a sensor, which least squares would follow.

A measurement that stands out from its neighbours is a suspect. The fit is repeated without the suspects, and each is
then judged by its deletion residual. The noise is taken from its neighbours, so no shape of the scatter is assumed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..fitting.optimum import Optimum
from .cells import Cells
from .information import cells_of, inverted, leverage_of
from .linear import Inverse
from .scatter import EXACT

# How often normal noise may lose a measurement, in a whole fit. This puts the limit near 9 standard deviations.
_FALSE_ALARMS = 1e-3
# Few enough that the noise is about the same in all, and enough to tell its level.
_NEIGHBOURS = 12
# A suspect's residual is this many times those of two thirds of its neighbours, or this many deviations of its output.
_SPIKE, _STUDENTISED = 7.0, 4.5
_LEAST_FREEDOM = 3
# More than this share of an output is no accident, but noise of another kind or a fault of the model.
_MOST_WILD = 0.2
# An error below this share of the value is no slip, however exact the other measurements are.
_LEAST_NOISE = 1e-3
# With fewer measurements of an output, a wild one is off by this factor, or by more than the curve's whole span.
_DENSE, _FAR_OFF = 50, 4.0
# The grossest values can spoil the fit so much that lesser ones show only without them.
_ROUNDS = 3


class Wild(NamedTuple):
    """A measurement that was left out, by its fit, and by its row and output in the records."""

    fit: int
    row: int
    output: int
    measured: float


class Trimmed(NamedTuple):
    """The optimum without the `wild` values, and its residuals."""

    optimum: Optimum
    cells: Cells
    wild: list[Wild]


def trimmed(optimum: Optimum, inverse: Inverse) -> Trimmed:
    cells, trial, fits = cells_of(optimum), optimum, np.arange(len(optimum.groups))
    rest, troubled = cells, fits[:0]
    for _ in range(_ROUNDS):
        if not (suspects := _suspects(rest, leverage_of(trial, inverse, rest))).any():
            break
        trial = _refitted_without(trial, rest.take(suspects), search=False)
        fits = np.unique(rest.fit[np.isin(rest.problem, rest.problem[suspects])])
        troubled, inverse, rest = np.union1d(troubled, fits), inverted(trial)[1], _cells_of(trial, fits)
    if not len(troubled):
        return Trimmed(optimum, cells, [])
    judged = _cells_of(replace(trial, problem=optimum.problem), troubled)
    suspects = np.isnan(trial.problem.records.measured[judged.row, judged.output])
    is_wild = _confirmed(judged, suspects, leverage_of(trial, inverse, judged), optimum.problem.noise.name == "log")
    if not is_wild.any():
        return Trimmed(optimum, cells, [])
    # They may have led the search astray.
    optimum = _refitted_without(optimum, found := judged.take(is_wild), search=True)
    wild = map(Wild, *(part.tolist() for part in (found.fit, found.row, found.output, found.measured)))
    return Trimmed(optimum, cells_of(optimum), sorted(wild))


def standing_out(cells: Cells, is_logarithmic: bool) -> np.ndarray:
    """The wild values of a fit that is too costly to repeat for each suspect. It misses those that the fit follows."""
    no_leverage = np.zeros(len(cells.fit))
    suspects = _suspects(cells, no_leverage)
    return _confirmed(cells, suspects, no_leverage, is_logarithmic) if suspects.any() else suspects


def _cells_of(optimum: Optimum, fits: np.ndarray) -> Cells:
    """Of these fits, under their numbers in the whole."""
    cells = cells_of(optimum, fits)
    return replace(cells, fit=fits[cells.fit])


def _suspects(cells: Cells, leverage: np.ndarray) -> np.ndarray:
    """In a short record a wild value drags the curve from its neighbours too, which only the second test sees."""
    pool, size, leverage = cells.pool, np.abs(cells.residual), leverage.clip(0, 1 - 1e-6)
    ends = np.append(cells.pool_starts[1:], len(size))
    window = _window(np.arange(len(size)), cells.pool_starts[pool], ends[pool], _NEIGHBOURS + 1)
    far_smaller = sum((_SPIKE * size[place] < size) & inside for place, inside in window)
    is_spike = far_smaller >= 2 / 3 * np.minimum(ends - cells.pool_starts - 1, _NEIGHBOURS)[pool]

    freedom, own = cells.by_pool(1 - leverage)[pool] - 1, size**2 / (1 - leverage)
    is_apart = own * freedom > _STUDENTISED**2 * (cells.by_pool(size**2)[pool] - own)
    suspects = (is_spike | is_apart) & (freedom >= _LEAST_FREEDOM)
    if suspects.any():
        suspects &= (size > _SPIKE * _least_noise(cells)) & _is_implausible(cells, leverage)
    return suspects


def _confirmed(cells: Cells, suspects: np.ndarray, leverage: np.ndarray, is_logarithmic: bool) -> np.ndarray:
    """The suspects that the fit of the other measurements cannot explain."""
    leverage = leverage.clip(0)
    squares = cells.residual**2 / np.where(suspects, 1 + leverage, np.maximum(1 - leverage, 1e-2))

    size = np.abs(cells.fitted)
    by_time, by_value = np.arange(len(size)), np.lexsort((size, cells.pool))
    in_time, like_values = (_mean_of_neighbours(cells, order, suspects, squares) for order in (by_time, by_value))
    if not is_logarithmic:
        # At a peak all neighbours are lower, and so is their noise if it grows with the value.
        like_values *= np.maximum(size**2 / (_mean_of_neighbours(cells, by_value, suspects, size**2) + 1e-280), 1)
    variance = np.max([in_time, like_values, _least_noise(cells) ** 2], axis=0)
    freedom = np.minimum(cells.by_pool(~suspects * (1 - leverage.clip(0, 1))), _NEIGHBOURS)[cells.pool]
    limit = stdtrit(np.maximum(freedom, 1), _FALSE_ALARMS / 2 / np.bincount(cells.problem)[cells.problem])
    is_wild = suspects & (squares > limit**2 * variance) & (freedom >= _LEAST_FREEDOM) & _is_implausible(cells, 0.0)
    return is_wild & (cells.by_pool(is_wild * 1.0) <= np.ceil(_MOST_WILD * np.bincount(cells.pool)))[cells.pool]


def _is_implausible(cells: Cells, leverage: np.ndarray | float) -> np.ndarray:
    """In a sparse record, one measurement may be all that shows a peak or a lag which the model lacks.

    There a wild value must be far off. With its `leverage`, it is compared with the fit that would be found without it.
    """
    measured, starts = cells.measured, cells.series_starts
    fitted = measured - (measured - cells.fitted) / (1 - leverage)
    smaller, larger = np.sort(np.abs([measured, fitted]), axis=0)
    span = np.maximum.reduceat(cells.fitted, starts) - np.minimum.reduceat(cells.fitted, starts)
    is_far = (larger > _FAR_OFF * smaller) | (np.abs(measured - fitted) > span[cells.series])
    before = np.roll(measured, 1)
    before[starts] = 0
    is_rising = cells.linked & (np.roll(cells.fitted, -1) > cells.fitted)
    is_late = is_rising & (before <= measured) & (measured < np.minimum(np.roll(measured, -1), fitted))
    return (np.bincount(cells.series)[cells.series] >= _DENSE) | (is_far & ~is_late)


def _least_noise(cells: Cells) -> np.ndarray:
    """On the scale of the residuals. Readings that never move but by one digit are not exact for that."""
    order = np.lexsort((cells.measured, cells.pool))
    steps = np.diff(cells.measured[order], append=np.inf)
    steps[(steps <= 0) | (np.diff(cells.pool, append=-1) != 0)] = np.inf
    digit = np.nan_to_num(np.minimum.reduceat(steps, cells.pool_starts), posinf=0)
    typical = cells.by_pool(np.abs(cells.fitted)) / np.bincount(cells.pool)
    least = _LEAST_NOISE * np.abs(cells.fitted) + (digit / 2 + EXACT * typical)[cells.pool]
    error = np.abs(cells.measured - cells.fitted)
    return least * np.divide(np.abs(cells.residual), error, out=np.ones_like(error), where=error > 0)


def _mean_of_neighbours(cells: Cells, order: np.ndarray, suspects: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each cell, over the cells of its pool that are nearest in this order and no suspects."""
    trusted = order[~suspects[order]]
    rank = np.empty(len(order), int)
    rank[order] = np.cumsum(~suspects[order])
    first, end = (np.searchsorted(cells.pool[trusted], cells.pool, side) for side in ("left", "right"))
    total = sum(values[trusted[place]] * inside for place, inside in _window(rank, first, end, _NEIGHBOURS))
    return total / np.clip(end - first, 1, _NEIGHBOURS)


def _window(centres: np.ndarray, first: np.ndarray, end: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Each of `width` places about the centres, shifted to lie from `first` to `end`, and whether it has room there."""
    start = np.maximum(np.minimum(centres - width // 2, end - width), first)
    for offset in range(width):
        yield np.minimum(start + offset, end - 1), start + offset < end


def _refitted_without(optimum: Optimum, left_out: Cells, search: bool) -> Optimum:
    study, cells = optimum.study, (left_out.row, left_out.output)
    records = optimum.problem.records.without(*cells)
    study = replace(study, problem=replace(study.problem, records=records), dataset=study.dataset.without(*cells))
    problem = replace(optimum.problem, records=records)
    return replace(optimum, study=study).refit(problem, np.unique(left_out.fit), search)
