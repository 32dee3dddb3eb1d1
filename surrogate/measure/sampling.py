"""Random starts, parameters and inputs from a domain."""

from typing import Literal

import numpy as np

from ..model.domain import Domain

# For the groups x0, theta, u and start: one row for each trajectory.
Rows = dict[str, np.ndarray]
Style = Literal["uniform", "origin", "scales", "traces"]
_WIDE = 30


def draw(domain: Domain, count: int, rng: np.random.Generator, style: Style = "uniform") -> Rows:
    """`origin` starts the clock at its lowest, and `scales` is log-uniform over wide ranges.

    `traces` also makes states that may start at 0 tiny at random, like the first case of an epidemic.
    """
    rows = {}
    for group, ranges in domain.ranges.items():
        if group == "t":
            continue
        low, high = np.reshape(list(ranges.values()), (-1, 2)).T
        share = rng.random((count, len(low)))
        values = low + share * (high - low)
        if style == "origin" and group == "start":
            values[:] = low
        if style in ("scales", "traces"):
            wide = _is_wide(low, high)
            values[:, wide] = low[wide] * (high[wide] / low[wide]) ** share[:, wide]
        if style == "traces" and group == "x0":
            tiny = (low == 0) & (rng.random(share.shape) < 0.5)
            values = np.where(tiny, high * 1e-7**share, values)
        rows[group] = values
    return rows


def _is_wide(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (low > 0) & (high > _WIDE * low) | (high < 0) & (low < _WIDE * high)


def styles(domain: Domain) -> list[Style]:
    """The ways of drawing that differ on this domain."""
    low, high = np.array([r for ranges in domain.ranges.values() for r in ranges.values()]).T
    found: list[Style] = ["uniform"]
    if domain.ranges["start"]:
        found.append("origin")
    if _is_wide(low, high).any():
        found.append("scales")
    if any(low == 0 < high for low, high in domain.ranges["x0"].values()):
        found.append("traces")
    return found


def join(parts: list[Rows]) -> Rows:
    return {group: np.concatenate([part[group] for part in parts]) for group in parts[0]}


def take(rows: Rows, index: slice | np.ndarray) -> Rows:
    return {group: values[index] for group, values in rows.items()}


def variables_of(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The values of `system.x` and `system.p`, with the trajectories on the last axis."""
    return np.hstack([rows["x0"], rows["start"]]).T, np.hstack([rows["theta"], rows["u"]]).T


def points_along(rows: Rows, times: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The values of `system.x` and then `system.p` along trajectories, as (variable, trajectory, time)."""
    _, p = variables_of(rows)
    clock = rows["start"].T[:, :, None] + times
    return np.concatenate([np.moveaxis(states, 2, 0), clock, p[:, :, None] + 0 * times])


def as_call(rows: Rows) -> dict[str, np.ndarray | None]:
    """The keywords of a flow map's call."""
    return {**rows, "start": rows["start"][:, 0] if rows["start"].size else None}
