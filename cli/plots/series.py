"""What the pictures of fits, posteriors and forecasts share: a time axis, bands and measurements."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...control.data.headings import SECONDS_IN

_MOST_POINTS = 5_000
_SIDES = {0: ".", -1: "v", 1: "^"}


class Clock(NamedTuple):
    """With a `start_date`, the clock counts in `unit` from that instant, and the axis shows dates."""

    start_date: str | None = None
    unit: str | None = None

    def __call__(self, times: Any) -> np.ndarray:
        if self.start_date is None:
            return np.asarray(times)
        seconds = np.asarray(times) * SECONDS_IN.get(self.unit or "day", 86_400)
        return np.datetime64(self.start_date, "ms") + (1000 * seconds).astype("timedelta64[ms]")

    def label(self, axis: Any) -> None:
        axis.locator_params(axis="y", nbins=5)
        if self.start_date is None:
            axis.locator_params(axis="x", nbins=5)
            axis.set_xlabel(f"t ({self.unit})" if self.unit else "t")
            return
        from matplotlib import dates

        axis.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        axis.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def thinning(count: int) -> slice:
    return slice(None, None, 1 + count // _MOST_POINTS)


def draw_bands(axis: Any, times: Any, centre: Any, curve: Any, new: Any, colour: str = "C0") -> None:
    """`curve` and `new` are each the two edges of a 95% band, or None."""
    for edges, alpha, label in ((new, 0.15, "95% of new measurements"), (curve, 0.35, "95% for the curve")):
        if edges is not None:
            axis.fill_between(times, *edges, color=colour, alpha=alpha, linewidth=0, label=label)
    axis.plot(times, centre, color=colour, linewidth=1.3, zorder=3)


def draw_points(axis: Any, clock: Clock, times: Any, values: Any, censoring: Any, colour: str = "black") -> None:
    """A value beyond a detection limit is a triangle that points away from the limit."""
    times, values, censoring = (part[thinning(len(times))] for part in np.broadcast_arrays(times, values, censoring))
    for side, marker in _SIDES.items():
        if (own := (censoring == side) & np.isfinite(times)).any():
            size, label = (7 if len(times) < 200 else 2) * (0.7 if side else 1), "limit" if side else "data"
            axis.plot(clock(times[own]), values[own], marker, color=colour, markersize=size, label=label, zorder=4)


def add_legend(figure: Any, axes: list[Any]) -> None:
    entries = {label: handle for axis in axes for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="lower center", ncols=4, frameon=False)
