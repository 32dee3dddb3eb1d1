"""Mixtures of multivariate Student distributions, and their fit to weighted draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

_MOST_COMPONENTS = 48
_EM_STEPS = 3
_FREEDOMS = np.array([4.0, 8.0, 16.0, 32.0, 64.0])
# A proposal that is a little too wide costs far less than one that is a little too narrow.
_INFLATION = 1.1


@dataclass(frozen=True)
class Mixture:
    """Component k has the probability `shares[k]` and the scale matrix `factors[k] @ factors[k].T`."""

    shares: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    freedoms: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[tuple[float, Mixture]]) -> Mixture:
        shares = np.concatenate([share * part.shares for share, part in parts])
        rest = (np.concatenate([getattr(part, name) for _, part in parts]) for name in ("means", "factors", "freedoms"))
        return cls(shares / shares.sum(), *rest)

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """One matrix and one offset that standardise a point for every component."""
        inverses = np.linalg.inv(self.factors)
        return inverses.reshape(-1, self.means.shape[1]).T.copy(), (inverses @ self.means[..., None]).ravel()

    @cached_property
    def _log_heights(self) -> np.ndarray:
        volumes = np.log(np.einsum("kii->ki", self.factors)).sum(axis=1)
        return np.log(self.shares) + _log_height(self.freedoms, self.means.shape[1]) - volumes

    def distances(self, points: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance `(points, components)`."""
        matrix, offset = self._whitening
        standard = (points @ matrix - offset).reshape(len(points), *self.means.shape)
        return np.einsum("nki,nki->nk", standard, standard)

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density at each point, and the probability that each component gave it."""
        exponents = (self.freedoms + self.means.shape[1]) / 2
        parts = self._log_heights - exponents * np.log1p(self.distances(points) / self.freedoms)
        top = parts.max(axis=1)
        parts = np.exp(parts - top[:, None])
        total = parts.sum(axis=1)
        return top + np.log(total), parts / total[:, None]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], rng.random(count))
        freedoms = self.freedoms[chosen]
        return self.means[chosen] + self._scatter(chosen, freedoms / rng.chisquare(freedoms), rng)

    def draw_near(self, points: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A preconditioned Crank-Nicolson step of a size from 0 to 1, which is reversible for the mixture.

        Each point takes a component and a variance as if it had been drawn from them, and moves within that normal.
        """
        rows, size = np.arange(len(points)), self.means.shape[1]
        chosen = (np.cumsum(self.evaluate(points)[1], axis=1)[:, :-1] < rng.random((len(points), 1))).sum(axis=1)
        freedoms, means = self.freedoms[chosen], self.means[chosen]
        variances = (freedoms + self.distances(points)[rows, chosen]) / rng.chisquare(freedoms + size)
        kept = np.sqrt(1 - steps**2)[:, None] * (points - means)
        return means + kept + self._scatter(chosen, variances * steps**2, rng)

    def _scatter(self, chosen: np.ndarray, variances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        normal = rng.standard_normal((len(chosen), self.means.shape[1])) * np.sqrt(variances)[:, None]
        return np.einsum("nij,nj->ni", self.factors[chosen], normal)


def _log_height(freedoms: np.ndarray, size: int) -> np.ndarray:
    return gammaln((freedoms + size) / 2) - gammaln(freedoms / 2) - size / 2 * np.log(math.pi * freedoms)


def cholesky(covariances: np.ndarray) -> np.ndarray:
    """With just enough added to the diagonal that rounding cannot make it fail."""
    diagonals = np.einsum("...ii->...i", covariances)
    return np.linalg.cholesky(covariances + (1e-13 * diagonals + 1e-280)[..., None] * np.eye(diagonals.shape[-1]))


def effective_count(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / max((weights**2).sum(), 1e-300))


def fit_mixture(points: np.ndarray, weights: np.ndarray) -> Mixture:
    """Clusters are split while that raises the likelihood, and a few steps of EM then let them overlap."""
    clusters = _clusters(points, weights)
    members = np.zeros((len(points), len(clusters)))
    for column, rows in enumerate(clusters):
        members[rows, column] = 1
    for _ in range(_EM_STEPS if members.shape[1] > 1 else 0):
        members = _from_members(points, weights, members).evaluate(points)[1]
    mixture = _from_members(points, weights, members)
    # The tails are those under which the distances from the components are most likely.
    size, freedoms = points.shape[1], _FREEDOMS[:, None]
    distances = mixture.distances(points)[np.arange(len(points)), mixture.evaluate(points)[1].argmax(axis=1)]
    fall = (freedoms + size) / 2 * np.log1p(distances / (freedoms - 2)) @ weights / weights.sum()
    likelihoods = _log_height(_FREEDOMS, size) - size / 2 * np.log(1 - 2 / _FREEDOMS) - fall
    # In few dimensions, tails heavier than the draws' cost next to nothing.
    freedom = min(_FREEDOMS[likelihoods.argmax()], 8 + 2 * size)
    factors = mixture.factors * math.sqrt(_INFLATION * (1 - 2 / freedom))
    return Mixture(mixture.shares, mixture.means, factors, np.full(len(factors), freedom))


def moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shares = weights / weights.sum()
    mean = shares @ points
    offsets = points - mean
    return mean, (offsets.T * shares) @ offsets


def _from_members(points: np.ndarray, weights: np.ndarray, members: np.ndarray) -> Mixture:
    """Nearly normal components with the moments of their members. One with too few is dropped."""
    parts = [weights * column for column in members.T]
    parts = [part for part in parts if effective_count(part) > points.shape[1] + 1] or [weights]
    means, covariances = zip(*(moments(points, part) for part in parts), strict=True)
    shares = np.array([part.sum() for part in parts])
    freedoms = np.full(len(parts), _FREEDOMS[-1])
    return Mixture(shares / shares.sum(), np.array(means), cholesky(np.array(covariances)), freedoms)


def _clusters(points: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The rows of each cluster. They are split breadth first, so that all get their turn before the limit."""
    pending = [np.arange(len(points))]
    final: list[np.ndarray] = []
    while pending:
        rows = pending.pop(0)
        side = _best_split(points[rows], weights[rows]) if len(pending) + len(final) + 1 < _MOST_COMPONENTS else None
        if side is None:
            final.append(rows)
        else:
            pending += [rows[side], rows[~side]]
    return final


def _best_split(points: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Which points lie on one side of the best cut through the mean, if two normals then fit better than one."""
    size, count = points.shape[1], effective_count(weights)
    mean, covariance = moments(points, weights)
    standard = (points - mean) / np.sqrt(covariance.diagonal() + 1e-280)
    longest = np.linalg.eigh(moments(standard, weights)[1])[1][:, -1]
    # Separate modes and curved ridges have a kurtosis far from 3. Only the likeliest few coordinates are tried.
    unusual = np.argsort(-np.abs(np.log(weights @ (standard**2) ** 2 / weights.sum() / 3 + 1e-9)))[:6]
    whole, parameters = np.linalg.slogdet(covariance)[1], (size + 1) * (size + 2) / 2
    # A cut through a normal distribution gains -0.19 a draw. Soft edges win most of that back, so a small loss passes.
    best, best_gain = None, 2 * parameters / count - 0.08
    for side in [standard @ longest > 0, *(standard[:, unusual] > 0).T]:
        if min(effective_count(weights[side]), effective_count(weights[~side])) < 4 * size + 10:
            continue
        gain = whole / 2
        for half in (side, ~side):
            share = weights[half].sum() / weights.sum()
            gain += share * (math.log(share) - np.linalg.slogdet(moments(points[half], weights[half])[1])[1] / 2)
        if best_gain < gain < np.inf:
            best, best_gain = side, gain
    return best
