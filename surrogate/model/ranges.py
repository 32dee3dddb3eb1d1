"""Ranges of variables: which are best seen on a log scale, and how to spread points over them."""

import numpy as np
from numpy.typing import ArrayLike

# Over a factor of ten or more, uniform points leave the lowest decade nearly empty.
WIDE_RATIO = 10.0


def is_wide(low: ArrayLike, high: ArrayLike, ratio: float = WIDE_RATIO) -> np.ndarray:
    """Whether each range keeps one sign and its ends differ by at least `ratio`, which calls for a log scale."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    return ((low > 0) & (high >= ratio * low)) | ((high < 0) & (low <= ratio * high))


def from_unit(unit: ArrayLike, low: ArrayLike, high: ArrayLike, logarithmic: ArrayLike = False) -> np.ndarray:
    """The points at the fractions `unit` of the ranges, which lie along the last axis."""
    unit, low, high = (np.asarray(value, float) for value in (unit, low, high))
    ratio = np.where(logarithmic, high, 1) / np.where(logarithmic, low, 1)
    return np.clip(np.where(logarithmic, low * ratio**unit, low + (high - low) * unit), low, high)


def latin_hypercube(rng: np.random.Generator, count: int, dimensions: int) -> np.ndarray:
    """`(count, dimensions)` points in the unit cube, with one in each of `count` equal slices of every axis."""
    slices = rng.permuted(np.tile(np.arange(count), (dimensions, 1)), axis=1).T
    return (slices + rng.random((count, dimensions))) / count


def spectral_radius(matrices: ArrayLike) -> np.ndarray:
    """The largest size of an eigenvalue, for matrices on the last two axes. Entries that are not finite count as 0."""
    return np.abs(np.linalg.eigvals(np.nan_to_num(matrices, posinf=0, neginf=0))).max(axis=-1)
