"""Which states share their weights in a `StageNetwork`."""

import numpy as np

from ..learned.dynamics import Dynamics
from .examples import Examples


def conserved(dynamics: Dynamics, examples: Examples, rng: np.random.Generator) -> np.ndarray:
    """Whether each state takes part in a linear invariant, whose coefficients may depend on the parameters.

    Such an invariant is a null vector of the rates at many points.
    """
    found, size = np.zeros(dynamics.size, bool), dynamics.size
    for column in rng.integers(len(examples.h), size=2):
        # Each variable is drawn by itself, since the trajectories may keep to a surface.
        points = np.take_along_axis(examples.x, rng.integers(len(examples.h), size=(len(examples.x), 2 * size + 20)), 1)
        rates = dynamics.field.on_arrays(points, examples.p[:, column, None])[:size]
        rates = rates[:, np.isfinite(rates).all(axis=0)]
        rates /= np.linalg.norm(rates, axis=1, keepdims=True) + 1e-300
        vectors, values, _ = np.linalg.svd(rates, full_matrices=rates.shape[1] < size)
        found |= np.linalg.norm(vectors[:, (values > 1e-9).sum() :], axis=1) > 1e-9
    return found


def weight_groups(dynamics: Dynamics, tied: np.ndarray, most: int) -> list[int]:
    """The finest grouping with at most `most` groups in which the `tied` states share one.

    Weights of its own cost a state nothing in a call, and cut the error several times. Failing that, positions,
    whose rates are other states, are at least set apart from the rest.
    """
    tied = np.append(tied, [False] * (len(dynamics.x) - dynamics.size)).astype(bool)
    positions = [rate in dynamics.x for rate in dynamics.rates]
    for labels in np.arange(1, len(tied) + 1), np.array(positions, int):
        # Numbered in the order in which they first appear.
        numbers: dict[int, int] = {}
        groups = [numbers.setdefault(label, len(numbers)) for label in np.where(tied, 0, labels).tolist()]
        if len(numbers) <= most:
            return groups
    return [0] * len(tied)
