"""Pictures of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..output import panels, save_picture

if TYPE_CHECKING:
    import pandas as pd

    from ...control.fitting.result import FitResult

_MOST_PANELS, _MOST_POINTS = 12, 5_000


def draw_fit(result: FitResult, name: str, as_json: bool) -> list[str]:
    if result.groups:
        return _draw_groups(result, name, as_json)
    curves, residuals = result.curves(), result.residuals()
    outputs = list(dict.fromkeys(curves["output"]))[: _MOST_PANELS // 2]
    figure, axes = panels(2 * len(outputs) + 1, f"{name}: fit with 95% bands for the curve and for new data")
    for i, output in enumerate(outputs):
        _draw_curve(axes[i], result, curves, residuals, output, "C0")
        axes[i].set_title(output)
        own = _thinned(residuals[residuals["output"] == output])
        below = axes[len(outputs) + i]
        below.axhline(0, color="grey", linewidth=0.8)
        below.plot(own["t"], own["residual"], ".", markersize=_marker(own))
        below.set(title=f"residuals of {output}", xlabel=_time_label(result))
    _draw_correlations(axes[-1], result)
    return [save_picture(figure, f"{name}-fit.png", as_json)]


def _draw_groups(result: FitResult, name: str, as_json: bool) -> list[str]:
    fits = {label: fit for label, fit in result.groups.items() if fit.source}
    shown = dict(list(fits.items())[:_MOST_PANELS])
    figure, axes = panels(len(shown), f"{name}: {len(shown)} of {len(result.groups)} groups, with 95% bands", 4)
    names = [unknown for unknown in next(iter(fits.values())).estimates if unknown not in result.estimates]
    names = names[: _MOST_PANELS - 1]
    summary, overview = panels(len(names) + 1, f"{name}: estimates by group, with 95% intervals")
    for ax, (label, fit) in zip(axes, shown.items(), strict=True):
        curves, residuals = fit.curves(), fit.residuals()
        for i, output in enumerate(dict.fromkeys(curves["output"])):
            _draw_curve(ax, fit, curves, residuals, output, f"C{i}")
        ax.set_title(label[:40])
        overview[-1].plot(*_thinned(residuals)[["fitted", "residual"]].to_numpy().T, ".")
    axes[0].legend(axes[0].lines[::2], list(dict.fromkeys(curves["output"])))
    overview[-1].axhline(0, color="grey", linewidth=0.8)
    overview[-1].set(title=f"residuals of {len(shown)} groups", xlabel="fitted")
    for ax, unknown in zip(overview, names, strict=False):
        places = np.arange(1, len(fits) + 1)
        ax.vlines(places, *np.transpose([fit.intervals["linear"][unknown] for fit in fits.values()]), alpha=0.4)
        ax.plot(places, [fit.estimates[unknown] for fit in fits.values()], ".", markersize=_marker(fits))
        ax.set(title=unknown, xlabel="group")
        if len(fits) <= _MOST_PANELS:
            ax.set_xticks(places, [label[:6] for label in fits])
    return [save_picture(figure, f"{name}-fit.png", as_json), save_picture(summary, f"{name}-groups.png", as_json)]


def _draw_curve(
    ax: Any, fit: FitResult, curves: pd.DataFrame, residuals: pd.DataFrame, output: str, colour: str
) -> None:
    curve, points = (_thinned(frame[frame["output"] == output]) for frame in (curves, residuals))
    ax.fill_between(curve["t"], curve["new_low"], curve["new_high"], color=colour, alpha=0.12, linewidth=0)
    ax.fill_between(curve["t"], curve["low"], curve["high"], color=colour, alpha=0.3, linewidth=0)
    ax.plot(curve["t"], curve["fitted"], color=colour, linewidth=1.2, zorder=3)
    ax.plot(
        points["t"],
        points["measured"],
        ".",
        color=colour,
        markeredgecolor="black",
        markeredgewidth=0.4,
        markersize=_marker(points),
    )
    ax.set_xlabel(_time_label(fit))
    ax.locator_params(nbins=5)


def _draw_correlations(ax: Any, fit: FitResult) -> None:
    image = ax.imshow(fit.correlations, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, ticks=[-1, 0, 1])
    ax.set_title("correlations")
    if len(fit.estimates) <= _MOST_PANELS:
        ax.set_xticks(range(len(fit.estimates)), list(fit.estimates), rotation=45, ha="right")
        ax.set_yticks(range(len(fit.estimates)), list(fit.estimates))


def _time_label(fit: FitResult) -> str:
    return f"days from {fit.start_date}" if fit.start_date else "t"


def _thinned(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[:: 1 + len(frame) // _MOST_POINTS]


def _marker(points: Any) -> float:
    return 7 if len(points) < 200 else 2
