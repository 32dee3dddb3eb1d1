"""Changes of coordinates that straighten a curved ridge and even out a funnel: a small normalising flow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .mixture import cholesky, effective_count, moments

_MOST_BENDS = 16
# The likeliest few sources are fitted. A bend must gain this much log-likelihood a draw, beyond what chance gives.
_CANDIDATES, _LEAST_GAIN = 2, 0.02
# A polynomial is held at its value this many standard deviations beyond the draws that it was fitted to.
_EXTRAPOLATION = 0.5


class Bend(NamedTuple):
    """Moves every other coordinate by a cubic in the `source` coordinate, and scales it by an exponential of that.

    With u the standardised source within `limits`: new = line(u) + (old - cubic(u)) * exp(-growth * u).
    """

    source: int
    centre: float
    scale: float
    limits: tuple[float, float]
    line: np.ndarray
    cubic: np.ndarray
    growth: np.ndarray

    def _parts(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        u = ((points[:, self.source] - self.centre) / self.scale).clip(*self.limits)
        powers = np.vander(u, 4, increasing=True)
        return powers[:, :2] @ self.line, powers @ self.cubic, u[:, None] * self.growth

    def forward(self, points: np.ndarray) -> np.ndarray:
        line, cubic, log_scales = self._parts(points)
        return line + (points - cubic) * np.exp(-log_scales)

    def backward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The old coordinates, and the logarithm of the Jacobian of old in new."""
        line, cubic, log_scales = self._parts(points)
        return cubic + (points - line) * np.exp(log_scales), log_scales.sum(axis=1)


def fit_bends(points: np.ndarray, weights: np.ndarray) -> tuple[list[Bend], np.ndarray]:
    """Adds bends while they make the draws more nearly normal. Gives them, and the draws in the new coordinates.

    The weights add up to 1.
    """
    bends: list[Bend] = []
    size, count = points.shape[1], effective_count(weights)
    while size > 1 and len(bends) < _MOST_BENDS:
        trials = [bend for source in _likely_sources(points, weights) for bend in _fitted(points, weights, source)]
        # The source has a mean of 0, so a bend's Jacobian adds nothing to the mean log-likelihood.
        volumes = [log_volume(bend.forward(points), weights) for bend in trials]
        if not log_volume(points, weights) - min(volumes) > _LEAST_GAIN + 5 * size / count:
            break
        bends.append(trials[int(np.argmin(volumes))])
        points = bends[-1].forward(points)
    return bends, points


def log_volume(points: np.ndarray, weights: np.ndarray) -> float:
    """Of the covariance ellipsoid: less the mean log-likelihood under a normal distribution, but for a constant."""
    covariance = moments(points, weights)[1]
    return np.log(cholesky(covariance).diagonal()).sum() if np.isfinite(covariance).all() else np.inf


def _likely_sources(points: np.ndarray, weights: np.ndarray) -> list[int]:
    """The coordinates whose squares best predict the others, or that best predict the others' squares."""
    mean, covariance = moments(points, weights)
    standard = (points - mean) / np.sqrt(covariance.diagonal() + 1e-280)
    white = np.linalg.solve(cholesky(covariance), (points - mean).T).T
    curved = standard**2 - 1 - standard * (weights @ standard**3)
    curved /= np.sqrt(weights @ curved**2 + 1e-280)
    bending = (((curved.T * weights) @ white) ** 2).sum(axis=1)
    flaring = (((standard.T * weights) @ np.log(white**2 + 0.01)) ** 2).sum(axis=1) / 4
    return np.argsort(-bending - flaring)[:_CANDIDATES].tolist()


def _fitted(points: np.ndarray, weights: np.ndarray, source: int) -> list[Bend]:
    """By least squares, with no scaling, with one growth for all coordinates, and with one for each."""
    centre = float(weights @ points[:, source])
    scale = float(np.sqrt(weights @ (points[:, source] - centre) ** 2)) + 1e-140
    u, others = (points[:, source] - centre) / scale, np.arange(points.shape[1]) != source
    powers = np.vander(u, 4, increasing=True)

    def regression(terms: int, weights: np.ndarray) -> np.ndarray:
        weighted = powers[:, :terms].T * weights
        return np.linalg.lstsq(weighted @ powers[:, :terms], weighted @ points, rcond=1e-12)[0] * others

    line, cubic = regression(2, weights), regression(4, weights)
    squares = (points - powers @ cubic) ** 2
    growth = (weights * u) @ np.log(squares + 1e-4 * (weights @ squares) + 1e-280) / 2 * others
    common = growth.sum() / others.sum()
    # In a funnel the curve must be fitted where the draws are tight, or its error there dwarfs them.
    tight = regression(4, weights * np.exp(-2 * common * u))
    limits = float(u.min() - _EXTRAPOLATION), float(u.max() + _EXTRAPOLATION)
    choices = (cubic, 0 * growth), (tight, common * others), (tight, growth)
    return [Bend(source, centre, scale, limits, line, *choice) for choice in choices]
