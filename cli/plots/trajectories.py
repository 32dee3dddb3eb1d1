"""A prediction as CSV, JSON or a picture."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..output import panels, print_json, save_picture, write_csv

if TYPE_CHECKING:
    from ...control.forecast import Forecast
    from ...control.prediction import Prediction
    from ...control.prior import Prior
    from ...control.scenario import Scenario
    from ...surrogate.model.system import System
    from .series import Clock

_MAX_PANELS = 30
_MAX_LINES = 30
_BAND = (0.025, 0.975)


class Origin(NamedTuple):
    """What a prediction came from. It is `as_fitted` if nothing that the fit had was changed."""

    system: System
    prior: Prior | None
    scenario: Scenario | None
    as_fitted: bool
    seed: int


def write_trajectories(result: Prediction, origin: Origin, sampled: bool, output: Path | None, as_json: bool) -> None:
    drawn, scenario = output is not None and output.suffix.lower() == ".png", origin.scenario
    beside = _beside(result, origin) if drawn or as_json else None
    start_date, unit = _calendar(origin)
    if output and drawn:
        from .series import Clock

        _draw(result, beside, origin.system.name, Clock(start_date, unit), output, as_json)
    else:
        numbers = {"sample": np.arange(len(next(iter(result.curves.values()))))[:, None]} if sampled else {}
        own = {f"{name} (state)" if name in (*numbers, "t") else name: curve for name, curve in result.curves.items()}
        write_csv(numbers | {"t": result.times} | own, output, as_json)
    if as_json:
        row = slice(None) if sampled else 0
        values, curves = ({name: a[row] for name, a in arrays.items()} for arrays in (result.values, result.curves))
        report: dict[str, Any] = {"t": result.times, "trajectories": curves, "values": values}
        report |= {"measurements": beside.measurements} if beside and sampled else {}
        report |= {"data": scenario.dataset.reading.to_dict()} if scenario and scenario.notes else {}
        print_json(report | ({"start_date": start_date} if start_date else {}))


def _beside(result: Prediction, origin: Origin) -> Forecast | None:
    """The data to draw are those of the fit, or any that another table has."""
    prior, scenario = origin.prior, origin.scenario
    if not (scenario or (prior and prior.fit.table)):
        return None
    from ...control.forecast import Forecast, forecast, observed_in

    beside = forecast(result, origin.system, prior, origin.seed, origin.as_fitted) if prior else Forecast({}, {})
    return Forecast((observed_in(scenario) if scenario else {}) | beside.observed, beside.measurements)


def _calendar(origin: Origin) -> tuple[str | None, str | None]:
    """The date at which the clock is 0, if it has one, and its unit."""
    system, prior, scenario = origin.system, origin.prior, origin.scenario
    if prior:
        return prior.fit.start_date, prior.whole.data.get("time_unit")
    if scenario:
        reading = scenario.dataset.reading
        return reading.start if isinstance(reading.start, str) else None, reading.time_unit
    return system.spec.t0 if isinstance(system.spec.t0, str) else None, None


def _draw(result: Prediction, beside: Forecast | None, title: str, clock: Clock, output: Path, as_json: bool) -> None:
    """What was measured comes first, then the other outputs, and then the states."""
    from .series import add_legend

    outputs = {curve: name for name, curve in result.outputs.items()}
    measured = [result.outputs[name] for name in ([*beside.observed, *beside.measurements] if beside else ())]
    names = list(dict.fromkeys([*measured, *outputs, *result.curves]))[:_MAX_PANELS]
    part = f" (the first {len(names)} of {len(result.curves)})" * (len(names) < len(result.curves))
    figure, axes = panels(len(names), title + part, 2 if len(names) == 4 else 3)
    figure.set_figwidth(max(figure.get_figwidth(), 8))
    for axis, name in zip(axes, names, strict=True):
        draw_curve(axis, clock, result.times, result.curves[name], beside, outputs.get(name, ""))
        axis.set_title(name)
    add_legend(figure, axes)
    save_picture(figure, output, as_json)


def draw_curve(
    axis: Any, clock: Clock, times: np.ndarray, samples: np.ndarray, beside: Forecast | None, output: str
) -> None:
    """Many samples as their median and bands, and a few as lines, with the data of `output` if it has any."""
    from .series import draw_bands, draw_points

    if len(samples) > _MAX_LINES:
        new = (
            np.quantile(beside.measurements[output], _BAND, axis=0)
            if beside and output in beside.measurements
            else None
        )
        draw_bands(axis, clock(times), np.median(samples, axis=0), np.quantile(samples, _BAND, axis=0), new)
    else:
        axis.plot(clock(times), samples.T, linewidth=1.5 if len(samples) == 1 else 0.8)
    if beside and output in beside.observed:
        observed = beside.observed[output]
        within = (observed.times >= times[0]) & (observed.times <= times[-1] + 1e-9 * np.ptp(times))
        draw_points(axis, clock, *(part[within] for part in observed))
    clock.label(axis)
