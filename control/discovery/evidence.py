"""The likelihood of a candidate's residuals, with the noise level and its correlation taken from those residuals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# Data are taken to be no more exact than this share of their spread. Below it, terms would be fitted to rounding.
RESOLUTION = 1e-3
# Nearer to 1, a steady misfit would cost almost nothing.
_MOST_CORRELATION = 0.99


def spreads(measured: np.ndarray) -> np.ndarray:
    """The standard deviation of each column or, of a constant one, a positive stand-in."""
    spread, size = np.nanstd(measured, axis=0), np.nanmax(np.abs(measured), axis=0)
    return np.where(spread > 1e-9 * size, spread, np.where(size > 0, size, 1))


class Evidence(NamedTuple):
    """-2 log likelihood, up to a constant: of independent residuals, and of ones that may follow an AR(1) process.

    Residuals that wander imitate terms more readily than that process allows for, as in spurious regression. `caution`,
    which is 1 + 2 correlation^2, is the factor on the penalties that keeps random walks from gaining any.
    """

    independent: float
    correlated: float
    caution: float


def weigh(residuals: np.ndarray, groups: np.ndarray, floors: np.ndarray) -> Evidence:
    """`residuals` is row by output, with NaN for no measurement.

    Each output has its own level, of at least its floor. Its correlation counts only where it pays its own BIC.
    """
    found = []
    for column, floor in zip(residuals.T, floors, strict=True):
        seen = ~np.isnan(column)
        values, count = column[seen], seen.sum()
        follows = np.diff(groups[seen], prepend=-1) == 0
        later, earlier, firsts = values[follows], np.roll(values, 1)[follows], values[~follows]
        correlation = np.clip(later @ earlier / (earlier @ earlier + 1e-300), 0, _MOST_CORRELATION)
        # The exact likelihood, of Prais and Winsten: the first residual of a group has the stationary variance.
        kept = 1 - correlation**2
        squares = np.sum((later - correlation * earlier) ** 2) + kept * firsts @ firsts
        whitened = count * np.log(squares / count + floor**2) - len(firsts) * np.log(kept)
        plain = count * np.log(values @ values / count + floor**2)
        above_floor = values @ values / (values @ values + count * floor**2)
        caution = 1 + 2 * (correlation * above_floor) ** 2
        found.append([plain, min(plain, whitened + np.log(count)), caution / len(floors)])
    return Evidence(*np.sum(found, axis=0).tolist())
