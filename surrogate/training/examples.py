"""Steps of the true flow, on which weights are trained."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..measure.sampling import take, variables_of
from ..model.scope import CLOCK
from ..symbolic.graph import Function
from .pilot import Pilot
from .settings import SETTINGS

# The solver takes one set of times for a batch, so the sampled steps share a few lengths and fractions.
_LENGTHS, _FRACTIONS = 24, 12
# The errors at the ends of n steps add up: as n if they all point one way, and as its root if they are independent.
_ACCUMULATION = 0.8


class Examples(NamedTuple):
    """From `x`, under `p`, the states reach `target` at the `fraction` of a step of length `h`.

    The examples lie along the last axis. `allowed` is the error of each state that would just meet the promise.
    """

    x: np.ndarray
    p: np.ndarray
    h: np.ndarray
    fraction: np.ndarray
    target: np.ndarray
    allowed: np.ndarray

    def take(self, index: np.ndarray) -> Examples:
        return Examples(*(array.take(index, axis=-1) for array in self))


def whole_trajectories(pilot: Pilot) -> Examples:
    """Each of the pilot's rows as one step to the horizon."""
    x, p = variables_of(pilot.rows)
    ones = np.ones(len(pilot.states))
    return Examples(x, p, pilot.horizon * ones, ones, pilot.states[:, -1].T, pilot.allowed().T)


def single_steps(pilot: Pilot, lengths: np.ndarray, rng: np.random.Generator) -> Examples:
    """Steps of a mesh, each from the state that a trajectory has reached at about that time.

    A third come from the hardest trajectories, to find where along them the trouble lies.
    """
    count = SETTINGS.sampled_steps
    hard = np.resize(pilot.hard_rows(max(count // 3 // len(lengths), 24)), count // 3)
    rows = np.append(hard, rng.integers(len(pilot.states), size=count - len(hard)))
    index = rng.integers(len(lengths), size=count)
    when = np.abs((np.cumsum(lengths) - lengths)[index, None] - pilot.times).argmin(axis=1)
    if pilot.schedule is not None and not np.ptp(lengths):
        when = rng.integers(len(pilot.times) - 1, size=count)
    x, p = variables_of(take(pilot.rows, rows))
    x = np.vstack([pilot.states[rows, when].T, x[len(pilot.spans) :] + pilot.times[when]])
    modes, h = _within_stretches(pilot, x, p, lengths[index], rng)
    # Lengths round down to a grid in the logarithm, which has the longest step on it.
    spacing = max(np.log(h.max() / max(h.min(), 1e-3 * lengths.min())) / _LENGTHS, 0.02)
    h = h.max() * np.exp(-spacing * np.minimum(np.ceil(np.log(h.max() / h) / spacing - 1e-9), 2 * _LENGTHS))
    fraction, within, end = np.empty(count), *np.empty((2, len(pilot.spans), count))
    for length in np.unique(h):
        chosen = np.flatnonzero(h == length)
        fractions = np.append((np.arange(_FRACTIONS) + rng.random()) / _FRACTIONS, 1)
        states = pilot.true_states(x[:, chosen], p[:, chosen], length * fractions)
        place = rng.integers(_FRACTIONS, size=len(chosen))
        fraction[chosen] = fractions[place]
        within[:, chosen], end[:, chosen] = states[np.arange(len(chosen)), place].T, states[:, -1].T
    p, allowed = np.vstack([p, modes]), pilot.allowed()[rows].T
    inner = Examples(x, p, h, fraction, within, allowed)
    outer = Examples(x, p, h, np.ones(count), end, allowed / len(lengths) ** _ACCUMULATION)
    both = Examples(*(np.concatenate(pair, axis=-1) for pair in zip(inner, outer, strict=True)))
    return both.take(np.flatnonzero(np.isfinite(both.target).all(axis=0)))


def _within_stretches(
    pilot: Pilot, x: np.ndarray, p: np.ndarray, h: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The modes of the switches for each step, and its length if it must end before the next switch."""
    if (schedule := pilot.schedule) is None:
        return np.empty((0, len(h))), h
    nodes = [schedule.next_time(CLOCK), *schedule.modes_after(CLOCK)]
    found = Function([CLOCK, *pilot.system.p], nodes).on_arrays(x[-1:], p)
    # Any length may come before a switch.
    h = h * np.minimum(rng.uniform(0.1, 2, len(h)), 1)
    return found[1:], np.minimum(h, (found[0] - x[-1]) * (1 - 1e-6))
