"""Standard errors and correlations at an optimum, and the unknowns that have none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..fitting.least_squares import Solution
from ..fitting.unknowns import Unknowns

LEVEL = 0.95
# An eigenvalue of the curvature, scaled to a unit diagonal, below which it is rounding error.
_SINGULAR = 1e-12
# An unknown moves along a flat direction if it has this share of its squared length.
_FLAT_SHARE = 1e-7

Interval = tuple[float, float]


@dataclass
class Estimate:
    """One optimum. An unknown that the data cannot identify has NaN for its standard error and its interval.

    `intervals` holds 95% intervals by method: "linear", and on request "profile" and "bootstrap".
    `residual_scale` is the noise estimated from the residuals, or 1 if it was known.
    """

    estimates: dict[str, float] = field(default_factory=dict)
    standard_errors: dict[str, float] = field(default_factory=dict)
    sse: float = np.nan
    status: str = "failed"
    observations: int = 0
    degrees_of_freedom: int = 0
    residual_scale: float = np.nan
    intervals: dict[str, dict[str, Interval]] = field(default_factory=dict)
    on_bound: dict[str, str] = field(default_factory=dict)
    unidentified: list[str] = field(default_factory=list)
    fixed: dict[str, float] = field(default_factory=dict)
    other_minima: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The covariance of what the data do determine, which is what predictions need.
    spread: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), repr=False)
    # Its inverse, which unlike it shows the directions that they do not determine.
    precision: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), repr=False)
    # How many standard errors a 95% interval reaches either way.
    quantile: float = field(default=np.nan, repr=False)

    @property
    def covariance(self) -> np.ndarray:
        """In the order of `estimates`."""
        known = np.isfinite(list(self.standard_errors.values()))
        return np.where(known[:, None] & known, self.spread, np.nan)

    @property
    def correlations(self) -> np.ndarray:
        errors = list(self.standard_errors.values())
        with np.errstate(all="ignore"):
            return self.covariance / np.outer(errors, errors)

    def to_dict(self) -> dict[str, Any]:
        report = {key: value for key, value in vars(self).items() if key not in ("spread", "precision", "quantile")}
        for key, matrix in (("covariance", self.covariance), ("correlations", self.correlations)):
            report[key] = self.by_names(matrix)
        return report

    def by_names(self, matrix: np.ndarray) -> dict[str, dict[str, float]]:
        rows = zip(self.estimates, matrix.tolist(), strict=True)
        return {name: dict(zip(self.estimates, row, strict=True)) for name, row in rows}


class Inverse(NamedTuple):
    """For each fit: a generalised inverse of the curvature, the unknowns that are flat, and the rank of its problem.

    Where fits share unknowns, `curvature` includes what all the others say about them, and `elimination` turns a fit's
    gradient into its pull on the shared unknowns once its own have adapted.
    """

    matrix: np.ndarray
    flat: np.ndarray
    rank: np.ndarray
    curvature: np.ndarray
    shared: np.ndarray
    elimination: np.ndarray | None = None

    def sandwich(self, score_variance: np.ndarray) -> np.ndarray:
        """The covariance of the estimates, from the variance of each fit's half gradient."""
        if self.elimination is not None:
            reduced = self.elimination @ score_variance @ self.elimination.swapaxes(1, 2)
            score_variance = _with_others(score_variance, reduced, self.shared)
        return self.matrix @ score_variance @ self.matrix


class Calibration(NamedTuple):
    """What turns each fit's curvature into error bars: the covariance is `variance` times its inverse.

    The intervals take Student's quantile for `freedom`, times `stretch`. Where residuals are not independent,
    `excess` is what that adds to the variance of the half gradient.
    """

    variance: np.ndarray
    freedom: np.ndarray
    stretch: np.ndarray | float = 1.0
    excess: np.ndarray | None = None

    def covariance(self, inverse: Inverse) -> np.ndarray:
        plain = inverse.matrix * self.variance[:, None, None]
        return plain if self.excess is None else plain + inverse.sandwich(self.excess)

    def widening(self, inverse: Inverse) -> np.ndarray:
        """By what factor `excess` raises the variance of each unknown."""
        with np.errstate(all="ignore"):
            ratio = np.einsum("bii->bi", self.covariance(inverse)) / np.einsum("bii->bi", inverse.matrix)
            return np.nan_to_num(ratio / self.variance[:, None], nan=1, posinf=1)

    @property
    def quantile(self) -> np.ndarray:
        return self.stretch * stdtrit(np.minimum(self.freedom, 1e9), (1 + LEVEL) / 2)


def invert(unknowns: Unknowns, curvature: np.ndarray, shared: np.ndarray | None = None) -> Inverse:
    """Over the free unknowns. With `shared` ones, the fits are one problem, whose matrix is never formed whole."""
    curvature = curvature[:, unknowns.free][:, :, unknowns.free]
    shared = np.zeros(curvature.shape[1], bool) if shared is None else shared[unknowns.free]
    diagonal = np.einsum("bii->bi", curvature)
    if not shared.any():
        return Inverse(*_invert(curvature, diagonal), curvature, shared)
    own_inverse, _, own_ranks = _invert(curvature[:, ~shared][:, :, ~shared], diagonal[:, ~shared])
    elimination = np.tile(np.eye(len(shared))[shared], (len(curvature), 1, 1))
    elimination[:, :, ~shared] = -curvature[:, shared][:, :, ~shared] @ own_inverse
    joint = _with_others(curvature, elimination @ curvature[:, :, shared], shared)
    matrix, flat, ranks = _invert(joint, np.where(shared, diagonal.sum(axis=0), diagonal))
    rank = np.full(len(joint), own_ranks.sum() + ranks[0] - own_ranks[0])
    return Inverse(matrix, flat, rank, joint, shared, elimination)


def _with_others(matrices: np.ndarray, reduced: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Adds to each matrix, in its shared block, the sum of the other fits' `reduced` matrices."""
    joint = matrices.copy()
    joint[:, shared[:, None] & shared] += (reduced.sum(axis=0) - reduced).reshape(len(joint), -1)
    return joint


def _invert(curvature: np.ndarray, diagonal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A generalised inverse, the unknowns that move along a flat direction, and the rank."""
    scale = np.where(diagonal > 1e-280, diagonal, np.inf) ** -0.5
    levels, directions = np.linalg.eigh(np.nan_to_num(curvature * scale[:, :, None] * scale[:, None, :], posinf=0))
    flat = levels < _SINGULAR
    blind = (directions**2 * flat[:, None, :]).sum(axis=2) > _FLAT_SHARE
    directions = directions * scale[:, :, None]
    inverse = (directions / np.where(flat, np.inf, levels)[:, None, :]) @ directions.swapaxes(1, 2)
    return inverse, blind, (~flat).sum(axis=1)


def over_problem(values: np.ndarray, inverse: Inverse) -> np.ndarray:
    """Each fit's own value, or the total of all if they are one problem."""
    return np.full(len(values), values.sum()) if inverse.shared.any() else values


def least_squares_calibration(squares: np.ndarray, observations: np.ndarray, inverse: Inverse) -> Calibration:
    """One level of independent noise, estimated as SSE / (n - p)."""
    freedom = over_problem(observations, inverse) - inverse.rank
    variance = np.where(freedom > 0, over_problem(squares, inverse) / np.maximum(freedom, 1), np.nan)
    return Calibration(variance, freedom.astype(float))


def summarize(
    unknowns: Unknowns,
    optima: Solution,
    observations: Sequence[int] | np.ndarray,
    inverse: Inverse | None = None,
    calibration: Calibration | None = None,
    symmetric: bool = False,
) -> list[Estimate]:
    """Linearises at each row of `optima`, which by default are separate fits by plain least squares.

    Unless intervals are `symmetric`, those of positive unknowns with wide ranges are on the log scale.
    """
    free, counts = unknowns.free, np.asarray(observations)
    inverse = inverse or invert(unknowns, optima.curvature)
    calibration = calibration or least_squares_calibration(optima.cost, counts, inverse)
    names = [name for name, kept in zip(unknowns.names, free, strict=True) if kept]
    low, high, values = unknowns.low[free], unknowns.high[free], optima.values[:, free]
    spread, quantiles = calibration.covariance(inverse), calibration.quantile
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.einsum("bii->bi", spread))
        # An error bar wider than the declared range says only that the data add nothing to that range.
        blind = inverse.flat | (errors > high - low)
        errors[blind] = np.nan
        reach, centre = (errors * quantiles[:, None])[..., None] * [-1, 1], values[..., None]
        logarithmic = (unknowns.logarithmic[free] & (low > 0) & (not symmetric))[:, None]
        edges = np.where(logarithmic, centre * np.exp(reach / centre), centre + reach).clip(low[:, None], high[:, None])
        variance = calibration.variance * calibration.widening(inverse).max(axis=1)
        precision = inverse.curvature / variance[:, None, None]
    unit = unknowns.to_unit(optima.values)[:, free]
    sides = np.where(values - low <= 1e-9 * np.abs(low), "low", np.where(unit >= 1 - 1e-9, "high", "")).tolist()
    fixed = {
        name: value for name, value in zip(unknowns.names, unknowns.low.tolist(), strict=True) if name not in names
    }
    freedom = over_problem(counts, inverse) - inverse.rank
    return [
        Estimate(
            estimates=dict(zip(names, values[i].tolist(), strict=True)),
            standard_errors=dict(zip(names, errors[i].tolist(), strict=True)),
            sse=float(optima.cost[i]),
            status="converged" if optima.converged[i] else "not converged",
            observations=int(counts[i]),
            degrees_of_freedom=int(freedom[i]),
            residual_scale=float(calibration.variance[i] ** 0.5),
            intervals={"linear": dict(zip(names, map(tuple, edges[i].tolist()), strict=True))},
            on_bound={name: side for name, side in zip(names, sides[i], strict=True) if side},
            unidentified=[name for name, flag in zip(names, blind[i].tolist(), strict=True) if flag],
            fixed=dict(fixed),
            notes=[] if variance[i] >= 0 else ["There are too few measurements to estimate the noise."],
            spread=spread[i],
            precision=precision[i],
            quantile=float(quantiles[i]),
        )
        for i in range(len(values))
    ]
