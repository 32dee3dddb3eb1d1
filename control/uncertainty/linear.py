"""Standard errors and correlations at a least-squares optimum, and the unknowns that have none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..fitting.least_squares import Solution
from ..fitting.unknowns import Unknowns

LEVEL = 0.95
_SINGULAR = 1e-12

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
        report = {key: value for key, value in vars(self).items() if key not in ("spread", "quantile")}
        for key, matrix in (("covariance", self.covariance), ("correlations", self.correlations)):
            rows = zip(self.estimates, matrix.tolist(), strict=True)
            report[key] = {name: dict(zip(self.estimates, row, strict=True)) for name, row in rows}
        return report


def summarize(
    unknowns: Unknowns,
    optima: Solution,
    observations: Sequence[int] | np.ndarray,
    *,
    known_noise: bool = False,
    shared: np.ndarray | None = None,
) -> list[Estimate]:
    """Linearises at each row of `optima`. With `shared` columns, the rows are one problem with one noise level."""
    free = unknowns.free
    names = [name for name, kept in zip(unknowns.names, free, strict=True) if kept]
    low, high, values = unknowns.low[free], unknowns.high[free], optima.values[:, free]
    curvature, counts, cost = optima.curvature[:, free][:, :, free], np.asarray(observations), optima.cost
    if shared is not None and shared[free].any():
        inverse, blind, rank = _invert_jointly(curvature, shared[free])
        freedom, cost = np.full(len(values), counts.sum() - rank), np.full(len(values), cost.sum())
    else:
        inverse, blind, ranks = _invert(curvature, np.einsum("bii->bi", curvature))
        freedom = counts - ranks
    with np.errstate(all="ignore"):
        variance = np.ones(len(values)) if known_noise else np.where(freedom > 0, cost / freedom, np.nan)
        spread = inverse * variance[:, None, None]
        errors = np.sqrt(np.einsum("bii->bi", spread))
    # An error bar wider than the declared range says only that the data add nothing to that range.
    blind |= errors > high - low
    errors[blind] = np.nan
    quantiles = stdtrit(np.full(len(values), 1e9) if known_noise else freedom, (1 + LEVEL) / 2)
    edges = np.clip(values[..., None] + (errors * quantiles[:, None])[..., None] * [-1, 1], low[:, None], high[:, None])
    unit = unknowns.to_unit(optima.values)[:, free]
    sides = np.where(values - low <= 1e-9 * np.abs(low), "low", np.where(unit >= 1 - 1e-9, "high", ""))
    fixed = {
        name: value for name, value in zip(unknowns.names, unknowns.low.tolist(), strict=True) if name not in names
    }
    return [
        Estimate(
            estimates=dict(zip(names, values[i].tolist(), strict=True)),
            standard_errors=dict(zip(names, errors[i].tolist(), strict=True)),
            sse=float(optima.cost[i]),
            status="converged" if optima.converged[i] else "not converged",
            observations=int(counts[i]),
            degrees_of_freedom=int(freedom[i]),
            residual_scale=float(variance[i] ** 0.5),
            intervals={"linear": dict(zip(names, map(tuple, edges[i].tolist()), strict=True))},
            on_bound={name: side for name, side in zip(names, sides[i].tolist(), strict=True) if side},
            unidentified=[name for name, flag in zip(names, blind[i].tolist(), strict=True) if flag],
            fixed=dict(fixed),
            notes=[] if variance[i] >= 0 else ["There are too few measurements to estimate the noise."],
            spread=spread[i],
            quantile=float(quantiles[i]),
        )
        for i in range(len(values))
    ]


def _invert(curvature: np.ndarray, diagonal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A generalised inverse, the unknowns that move along a flat direction, and the rank."""
    scale = np.where(diagonal > 1e-280, diagonal, np.inf) ** -0.5
    levels, directions = np.linalg.eigh(curvature * scale[:, :, None] * scale[:, None, :])
    flat = levels < _SINGULAR
    blind = (directions**2 * flat[:, None, :]).sum(axis=2) > 1e-7
    directions = directions * scale[:, :, None]
    inverse = (directions / np.where(flat, np.inf, levels)[:, None, :]) @ directions.swapaxes(1, 2)
    return inverse, blind, (~flat).sum(axis=1)


def _invert_jointly(curvature: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Each block is inverted together with what all the other blocks say about the shared unknowns."""
    own, coupling = curvature[:, ~shared][:, :, ~shared], curvature[:, ~shared][:, :, shared]
    own_inverse, _, own_ranks = _invert(own, np.einsum("bii->bi", own))
    evidence = curvature[:, shared][:, :, shared] - coupling.swapaxes(1, 2) @ own_inverse @ coupling
    diagonal = np.einsum("bii->bi", curvature)
    joint = curvature.copy()
    joint[:, shared[:, None] & shared] += (evidence.sum(axis=0) - evidence).reshape(len(joint), -1)
    inverse, blind, ranks = _invert(joint, np.where(shared, diagonal.sum(axis=0), diagonal))
    return inverse, blind, int(own_ranks.sum() + ranks[0] - own_ranks[0])
