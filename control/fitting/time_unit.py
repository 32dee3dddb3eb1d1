"""Dates count in days unless something says otherwise. This catches a model that was written in another unit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...surrogate.support.errors import InputError, SolverError
from ..data.headings import SECONDS_IN
from .optimum import Optimum, find_optimum
from .study import prepare

# Another unit is taken to be the model's if it leaves less than this share of the squared residuals.
_FAR_BETTER = 0.25
# Nobody counts in a unit of which the rows are more than this many apart.
_MOST_UNITS_A_ROW = 200


def require_fitting_unit(model: Any, data: Any, optimum: Optimum) -> None:
    """In the wrong unit, the rates press on the ends of their ranges. Only then are the other units tried."""
    study, unknowns, values = optimum.study, optimum.problem.unknowns, optimum.solution.values
    options, durations = study.options, study.problem.records.duration
    is_assumed = not (options.reading.get("time_unit") or study.problem.system.spec.time_unit)
    is_pressed = (unknowns.free & ((values <= unknowns.low) | (values >= unknowns.high))).any()
    if study.dataset.origins is None or not (is_assumed and is_pressed and durations.any()) or optimum.interrupted:
        return
    spacing = np.median(durations[durations > 0]) * SECONDS_IN["day"]
    for unit in ("h", "min", "s") if spacing < SECONDS_IN["day"] else ():
        if spacing > _MOST_UNITS_A_ROW * SECONDS_IN[unit]:
            break
        changed = replace(options, reading={**options.reading, "time_unit": unit}, solver=True)
        try:
            other = find_optimum(prepare(model, data, changed))
        except SolverError:
            continue
        if len(other.groups) >= len(optimum.groups) and _squares(other) < _FAR_BETTER * _squares(optimum):
            raise InputError(
                f"The dates were counted in days, but within its ranges the model fits far better in {unit}. Put "
                f'time_unit = "{unit}" above its first table. If it does count in days, put "day" and widen the ranges.'
            )


def _squares(optimum: Optimum) -> float:
    """Of the plain residuals, since an estimated noise level would hide the difference."""
    problem = optimum.problem
    fitted = problem.trace(optimum.solution.values, optimum.groups, slopes=False).fitted
    with np.errstate(all="ignore"):
        residuals = problem.noise.residuals(
            fitted, problem.records.measured[problem.rows(optimum.groups)], problem.outputs
        )
    return float(np.nansum(residuals**2))
