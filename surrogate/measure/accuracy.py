"""The errors of trajectories, on the scale of `tol`."""

from typing import Any

import numpy as np

from ..learned.report import PROMISED_SHARE

SPAN_TRAJECTORIES = 1_000
# Stands for an infinite or undefined error, which JSON cannot hold.
DIVERGED = 1e30


def spans_of(states: np.ndarray) -> np.ndarray:
    """The span of each state over `(trajectory, time, state)`, floored for states that hardly move."""
    low, high = states.min(axis=0).min(axis=0), states.max(axis=0).max(axis=0)
    size = np.maximum(-low, high)
    return np.where(size > 0, np.maximum(high - low, 1e-6 * size), 1.0)


def deviations(states: Any, exact: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        difference = np.subtract(states, exact, dtype=float)
    return np.fmin(np.abs(difference, out=difference), DIVERGED, out=difference)


def trajectory_errors(states: Any, exact: np.ndarray, spans: Any) -> np.ndarray:
    return np.minimum((peak_deviations(states, exact) / spans).max(axis=1), DIVERGED)


def peak_deviations(states: Any, exact: np.ndarray) -> np.ndarray:
    """The largest over time, as `(trajectory, state)`."""
    # NumPy reduces a middle axis slowly when the last is short.
    return np.asarray(np.ascontiguousarray(deviations(states, exact).swapaxes(1, 2)).max(axis=2))


def quantile(errors: np.ndarray, share: float = PROMISED_SHARE) -> float:
    return float(np.quantile(errors, share, method="higher"))


def statistics(states: Any, exact: np.ndarray, spans: Any) -> dict[str, float]:
    errors, absolute = trajectory_errors(states, exact, spans), deviations(states, exact)
    return {
        "error": quantile(errors),
        "median": float(np.median(errors)),
        "worst": float(errors.max()),
        "mae": float(absolute.mean()),
        "rmse": float(np.sqrt(np.square(absolute).mean())),
    }


def check_times(horizon: float, shortest: float, count: int) -> np.ndarray:
    """Times that resolve a transient of length `shortest`, and that no mesh of steps lines up with."""
    even = (np.arange(count) + np.arange(count) * 0.618034 % 1) / count * horizon
    early = np.geomspace(shortest, 4 * horizon / count, 24 if shortest < horizon / count else 0)
    return np.unique(np.concatenate([even, early, [horizon]]))
