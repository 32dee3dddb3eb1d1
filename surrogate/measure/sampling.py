"""Random starts, parameters and inputs from a domain."""

from typing import Literal

import numpy as np

from ..model.domain import Domain
from ..model.ranges import from_unit, is_wide

# For the groups x0, theta, u and start: one row for each trajectory.
Rows = dict[str, np.ndarray]
Style = Literal["uniform", "origin", "scales", "traces", "corners"]
GROUPS = ("x0", "theta", "u", "start")
# A trace is down to this share of its range: one case in ten million people.
_LEAST_TRACE = 1e-7


def edges(domain: Domain) -> np.ndarray:
    """The low and the high edge of every variable of a row."""
    return np.reshape([edge for group in GROUPS for edge in domain.ranges[group].values()], (-1, 2)).T


def as_rows(domain: Domain, points: np.ndarray) -> Rows:
    ends = np.cumsum([len(domain.ranges[group]) for group in GROUPS])
    return dict(zip(GROUPS, np.split(points, ends[:-1], axis=1), strict=True))


def as_points(rows: Rows) -> np.ndarray:
    return np.hstack([rows[group] for group in GROUPS])


def draw(domain: Domain, count: int, rng: np.random.Generator, style: Style = "uniform") -> Rows:
    """`origin` starts the clock at its lowest, and `scales` is log-uniform over wide ranges.

    `traces` also makes states that may start at 0 tiny at random, like the first case of an epidemic.
    `corners` gives every corner, or a random choice where they are too many, and then points on edges and faces.
    """
    low, high = edges(domain)
    unit = rng.random((count, len(low)))
    if style == "corners":
        unit = _on_boundary(unit, rng)
    rows = as_rows(domain, from_unit(unit, low, high, is_wide(low, high) & (style in ("scales", "traces"))))
    states = len(domain.ranges["x0"])
    if style == "origin":
        rows["start"][:] = low[-1]
    if style == "traces":
        tiny = (low[:states] == 0) & (rng.random((count, states)) < 0.5)
        rows["x0"] = np.where(tiny, high[:states] * _LEAST_TRACE ** unit[:, :states], rows["x0"])
    return rows


def _on_boundary(unit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count, size = unit.shape
    corners = rng.integers(2, size=unit.shape)
    exact = min(2**size, count // 2)
    if exact == 2**size:
        corners[:exact] = np.arange(exact)[:, None] >> np.arange(size) & 1
    # One variable is free on an edge, and up to half of them on a face.
    free = rng.random(unit.shape) < rng.random((count, 1)) ** 2 / 2
    free[np.arange(count), rng.integers(size, size=count)] = True
    free[:exact] = False
    return np.where(free, unit, corners)


def styles(domain: Domain) -> list[Style]:
    """The ways of drawing that differ on this domain."""
    found: list[Style] = ["uniform", "corners"]
    if domain.ranges["start"]:
        found.append("origin")
    if is_wide(*edges(domain)).any():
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
