"""Draws for a fit whose posterior cannot be computed again: from a quadratic cost, within the ranges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .charts import Chart
from .mixture import cholesky

# Plain rejection serves if this share of the draws falls within the ranges.
_LEAST_INSIDE = 0.05


def approximate_draws(
    names: Sequence[str],
    estimates: np.ndarray,
    precision: np.ndarray,
    unidentified: np.ndarray,
    ranges: np.ndarray,
    count: int,
) -> np.ndarray:
    """Normal in the logarithms of positive unknowns, and restricted to `ranges`, which is `(unknowns, 2)`.

    Along directions of no `precision`, the `unidentified` unknowns spread over their ranges.
    """
    (low, high), rng = ranges.T, np.random.default_rng(0)
    chart = Chart.plain(low, high)
    centre = chart.forward(estimates[None])
    slopes = np.exp(chart.backward(centre)[1][0])
    information = precision * np.outer(slopes, slopes)
    if not unidentified.any():
        normal = rng.standard_normal((len(names), int(count / _LEAST_INSIDE)))
        values = chart.backward(centre + np.linalg.solve(cholesky(information).T, normal).T)[0]
        if len(inside := values[((values >= low) & (values <= high)).all(axis=1)]) >= count:
            return inside[:count]

    from .chains import run_chains
    from .proposal import Mode, Target

    def log_density(values: np.ndarray) -> np.ndarray:
        points = chart.forward(values)
        offsets = points - centre
        return -((offsets @ information) * offsets).sum(axis=1) / 2 - chart.backward(points)[1] @ ~unidentified

    chains = run_chains(Target(names, low, high, log_density, [Mode(estimates, precision)]), count, rng)
    return chains.values.swapaxes(0, 1).reshape(-1, len(names))[:count]
