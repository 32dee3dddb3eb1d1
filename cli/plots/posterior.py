"""Pictures of a posterior: its pairs of unknowns, and its predictive bands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...control.forecast import forecast
from ...control.prediction import predict
from ...control.prior import load_prior
from ...control.scenario import TableOptions, scenario_for
from ...surrogate.model.ranges import is_wide
from ...surrogate.model.system import System
from ..output import free_name, panels, save_picture
from .fit import MOST_PANELS, clock_of
from .series import add_legend
from .trajectories import draw_curve

if TYPE_CHECKING:
    from ...control.sampling.posterior import Posterior

_MOST_UNKNOWNS, _MOST_DOTS = 12, 2000
_SAMPLES, _POINTS = 2000, 201
# The share of each cell of the pairs that is left as a margin, and the bars of a histogram.
_MARGIN, _BARS = 0.06, 40


def draw_posterior(result: Posterior, name: str, as_json: bool) -> list[str]:
    return [_draw_pairs(result, name, as_json), _draw_predictive(result, name, as_json)]


def _draw_pairs(result: Posterior, name: str, as_json: bool) -> str:
    """All cells lie in one set of axes, since a grid of 144 takes many seconds to draw."""
    names = result.names[:_MOST_UNKNOWNS]
    draws, size = result.draws[names].to_numpy(), len(names)
    low, high = np.quantile(draws, [0.001, 0.999], axis=0)
    logarithmic = is_wide(low, high, 100) & (low > 0)

    def placed(values: np.ndarray) -> np.ndarray:
        """Within a cell of side 1."""
        points, first, last = (
            np.log(part, out=part.copy(), where=logarithmic & (part > 0)) for part in (values, low, high)
        )
        return _MARGIN + (1 - 2 * _MARGIN) * (points - first) / np.where(last > first, last - first, 1)

    places, part = placed(draws), f" (the first {size} of {len(result.names)})" * (size < len(result.names))
    figure, (axis,) = panels(1, f"{name}: draws from the posterior{part}", automatic=True)
    figure.set_size_inches(side := max(1.25 * size + 1, 5), side)
    dots = np.where((places > 0) & (places < 1), places, np.nan)[:_MOST_DOTS]
    for row, title in enumerate(names):
        bottom, (counts, edges) = size - 1 - row, np.histogram(places[:, row], _BARS, (0, 1))
        axis.stairs(bottom + 0.9 * counts / counts.max(), row + edges, baseline=bottom, fill=True, color="C0")
        across, up = dots[:, :row] + np.arange(row), bottom + dots[:, [row] * row]
        axis.plot(across.ravel(), up.ravel(), ".", color="C0", markersize=2.5, alpha=0.3, markeredgewidth=0)
        axis.plot([0, row + 1, row + 1], [bottom + 1, bottom + 1, 0], color="grey", linewidth=0.6)
        axis.text(row + 0.05, bottom + 1.04, title[:24] + (" (log scale)" if logarithmic[row] else ""))
    marks = np.transpose([_marks(*ends) for ends in zip(low, high, logarithmic, strict=True)])
    labels, ticks = np.char.mod("%.12g", marks), placed(marks)
    axis.set_xticks((ticks + np.arange(size)).ravel(), labels.ravel(), rotation=90, fontsize="small")
    axis.set_yticks((ticks + np.arange(size)[::-1])[:, 1:].ravel(), labels[:, 1:].ravel(), fontsize="small")
    axis.set(xlim=(0, size + 0.01), ylim=(0, size + 0.2))
    axis.spines[["top", "right", "left"]].set_visible(False)
    return save_picture(figure, free_name(f"{name}-pairs.png"), as_json)


def _marks(low: float, high: float, logarithmic: bool) -> np.ndarray:
    """Two round values, a fifth of the way in from each end."""
    if logarithmic:
        return np.array([float(f"{mark:.1g}") for mark in np.geomspace(low, high, 6)[[1, 4]]])
    step = 10 ** np.floor(np.log10((high - low) / 4 or 1))
    return step * np.round(np.linspace(low, high, 6)[[1, 4]] / step)


def _draw_predictive(result: Posterior, name: str, as_json: bool) -> str:
    report = result.to_dict()
    curves: list[tuple[Any, ...]] = []
    system = System.from_dict(report["model"])
    for label, own in (result.groups or {"": result}).items():
        prior = load_prior(report, label)
        scenario = scenario_for(system, None, prior, {}, None, TableOptions(), always=True)
        assert scenario is not None
        times = prior.times if system.previous else np.linspace(prior.t0, prior.t0 + prior.duration, _POINTS)
        prediction = predict(scenario, {}, times, prior, _SAMPLES)
        beside = forecast(prediction, system, prior, 0)
        for output, observed in beside.observed.items():
            if len(observed.times):
                title = f"{label}: {output}" if label else output
                curves.append(
                    (title, clock_of(own.fit), times, prediction.curves[prediction.outputs[output]], beside, output)
                )
        if len(curves) >= MOST_PANELS:
            break
    figure, axes = panels(max(len(curves[:MOST_PANELS]), 1), f"{name}: posterior predictive bands")
    figure.set_figwidth(max(figure.get_figwidth(), 9))
    for axis, (title, *curve) in zip(axes, curves, strict=False):
        draw_curve(axis, *curve)
        axis.set_title(title[:40])
    add_legend(figure, axes)
    return save_picture(figure, free_name(f"{name}-predictive.png"), as_json)
