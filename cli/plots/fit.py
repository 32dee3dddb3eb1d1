"""Pictures of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..output import free_name, panels, save_picture
from .series import Clock, draw_bands, draw_points, thinning

if TYPE_CHECKING:
    import pandas as pd

    from ...control.fitting.result import FitResult

MOST_PANELS = 12
_MOST_OUTPUTS = 6


def draw_fit(result: FitResult, name: str, as_json: bool) -> list[str]:
    """A row for each output, with its curve and its residuals, and the correlations beside them."""
    if result.groups:
        return _draw_groups(result, name, as_json)
    curves, residuals, clock = _by_output(result.curves()), _by_output(result.residuals()), clock_of(result)
    outputs = list(curves)[:_MOST_OUTPUTS]
    part = f" (the first {len(outputs)} of {len(curves)} outputs)" * (len(outputs) < len(curves))
    figure, axes = panels(2 * len(outputs) + 1, f"{name}: fit with 95% bands for the curve and for new data{part}")
    figure.set_size_inches(13, 3 * len(outputs) + 0.6)
    grid = figure.add_gridspec(len(outputs), 3, width_ratios=[5, 4, 3])
    for row, output in enumerate(outputs):
        left, right, points = axes[2 * row], axes[2 * row + 1], residuals[output]
        left.set_subplotspec(grid[row, 0])
        right.set_subplotspec(grid[row, 1])
        _draw_curve(left, clock, curves[output], points, "C0", "black")
        _draw_wild(left, result, [output])
        left.set_title(output)
        draw_points(right, clock, points["t"], points["standardised"], points.get("censored", 0), "C0")
        right.axhline(0, color="grey", linewidth=0.8)
        right.set_title(f"residuals of {output}, in standard deviations", fontsize="medium")
        clock.label(right)
    axes[-1].set_subplotspec(grid[:2, 2])
    _draw_correlations(axes[-1], result)
    return [save_picture(figure, free_name(f"{name}-fit.png"), as_json)]


def clock_of(result: FitResult) -> Clock:
    return Clock(result.start_date, (result.data or {}).get("time_unit"))


def _by_output(frame: pd.DataFrame) -> dict[str, dict[str, np.ndarray]]:
    columns = {name: frame[name].to_numpy() for name in frame}
    rows = {output: columns["output"] == output for output in dict.fromkeys(columns["output"])}
    return {output: {name: column[own] for name, column in columns.items()} for output, own in rows.items()}


def _draw_groups(result: FitResult, name: str, as_json: bool) -> list[str]:
    fits = {label: fit for label, fit in result.groups.items() if fit.source}
    shown = dict(list(fits.items())[:MOST_PANELS])
    figure, axes = panels(len(shown), f"{name}: {len(shown)} of {len(result.groups)} groups, with 95% bands", 4)
    names = [unknown for unknown in next(iter(fits.values())).estimates if unknown not in result.estimates]
    names = names[: MOST_PANELS - 1]
    summary, overview = panels(len(names) + 1, f"{name}: estimates by group, with 95% intervals" if names else name)
    colours: dict[str, str] = {}
    for axis, (label, fit) in zip(axes, shown.items(), strict=True):
        curves, residuals = _by_output(fit.curves()), _by_output(fit.residuals())
        for output, points in list(residuals.items())[:_MOST_OUTPUTS]:
            colour = colours.setdefault(output, f"C{len(colours)}")
            _draw_curve(axis, clock_of(fit), curves[output], points, colour, colour)
            overview[-1].plot(*(points[key][thinning(len(points[key]))] for key in ("fitted", "standardised")), ".")
        _draw_wild(axis, fit, list(residuals)[:_MOST_OUTPUTS])
        axis.set_title(label[:40])
    handles = [axes[0].plot([], [], color=colour)[0] for colour in colours.values()][:MOST_PANELS]
    figure.legend(handles, list(colours)[:MOST_PANELS], loc="lower center", ncols=6, frameon=False)
    overview[-1].axhline(0, color="grey", linewidth=0.8)
    overview[-1].set(title=f"residuals of {len(shown)} groups", xlabel="fitted", ylabel="standard deviations")
    for axis, unknown in zip(overview, names, strict=False):
        places = np.arange(1, len(fits) + 1)
        axis.vlines(places, *np.transpose([fit.intervals["linear"][unknown] for fit in fits.values()]), alpha=0.4)
        axis.plot(
            places, [fit.estimates[unknown] for fit in fits.values()], ".", markersize=7 if len(fits) < 200 else 2
        )
        axis.set(title=unknown, xlabel="group")
        if len(fits) <= MOST_PANELS:
            axis.set_xticks(places, [label[:6] for label in fits])
    pictures = {f"{name}-fit.png": figure, f"{name}-groups.png": summary}
    return [save_picture(picture, free_name(path), as_json) for path, picture in pictures.items()]


def _draw_curve(
    axis: Any, clock: Clock, curve: dict[str, np.ndarray], points: dict[str, np.ndarray], colour: str, dots: str
) -> None:
    curve = {name: column[thinning(len(column))] for name, column in curve.items()}
    bands = (curve["low"], curve["high"]), (curve["new_low"], curve["new_high"])
    draw_bands(axis, clock(curve["t"]), curve["fitted"], *bands, colour)
    draw_points(axis, clock, points["t"], points["measured"], points.get("censored", 0), dots)
    clock.label(axis)


def _draw_wild(axis: Any, fit: FitResult, outputs: list[str]) -> None:
    """A value beyond the panel is marked at its edge, so that it does not flatten the rest."""
    cells = [(wild["t"], wild["measured"]) for wild in fit.wild if wild["output"] in outputs and np.isfinite(wild["t"])]
    if cells:
        times, values = np.transpose(cells)
        axis.set_ylim(limits := axis.get_ylim())
        axis.plot(clock_of(fit)(times), values.clip(*limits), "x", color="C3", clip_on=False, zorder=5)


def _draw_correlations(axis: Any, fit: FitResult) -> None:
    axis.imshow(fit.correlations, cmap="RdBu_r", vmin=-1, vmax=1)
    axis.set_anchor("N")
    axis.set_title("correlations: blue -1, red +1", fontsize="medium")
    names = [name[:12] for name in fit.estimates] if len(fit.estimates) <= MOST_PANELS else []
    axis.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize="small")
    axis.set_yticks(range(len(names)), names, fontsize="small")
