"""Splines through the measurements: a first idea of the trajectories, of their pace and of the noise."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from scipy.interpolate import splev, splrep

# Generalised cross-validation counts each coefficient this many times, its usual guard against following the noise.
_GCV_WEIGHT = 1.2
_KNOT_COUNTS = 16


class Smoothed(NamedTuple):
    """The states at each row and half-way to the next, and the rows between two knots of the liveliest state."""

    rows: np.ndarray
    midpoints: np.ndarray
    rows_per_knot: float


def smooth(clock: np.ndarray, measured: np.ndarray, offsets: np.ndarray) -> Smoothed:
    """Each run, `offsets[i]:offsets[i + 1]`, must have a value in each column."""
    rows, midpoints, intervals = np.empty_like(measured), np.empty_like(measured), np.zeros(measured.shape[1])
    for first, last in itertools.pairwise(offsets):
        t = clock[first:last]
        halves = (t + np.append(t[1:], t[-1])) / 2
        for i, values in enumerate(measured[first:last].T):
            seen = np.isfinite(values)
            both, count = _regression_spline(t[seen], values[seen], np.append(t, halves))
            rows[first:last, i], midpoints[first:last, i] = np.split(both, 2)
            intervals[i] += count
    return Smoothed(rows, midpoints, len(clock) / intervals.max())


def along(smoothed: Smoothed, states: np.ndarray) -> Smoothed:
    """With a model's states in place of the splines. Within a run, the mean of two rows serves between them."""
    return smoothed._replace(rows=states, midpoints=(states + np.vstack([states[1:], states[-1]])) / 2)


def _regression_spline(t: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, int]:
    """The least-squares cubic spline at the times `wanted`, and its number of intervals."""
    distinct, places, repeats = np.unique(t, return_inverse=True, return_counts=True)
    if len(distinct) < 6:
        return np.interp(wanted, distinct, np.bincount(places, values) / repeats), len(distinct)
    splines = []
    for count in np.unique(np.geomspace(1, max(0.6 * len(distinct) - 3, 1), _KNOT_COUNTS).astype(int)):
        knots = np.quantile(distinct, np.arange(1, count) / count)
        spline, squares, *_ = splrep(t, values, t=knots, task=-1, full_output=True)
        splines.append((squares / (len(t) - _GCV_WEIGHT * (count + 3)) ** 2, int(count), spline))
    _, count, spline = min(splines, key=lambda entry: entry[0])
    return splev(wanted, spline, ext=3), count
