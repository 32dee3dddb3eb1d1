"""Experiments as periods, each of which begins with some changes to the model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ....surrogate.support.errors import InputError, suggest
from .files import Files, Row


@dataclass(frozen=True)
class Period:
    """`changes` gives quantities of the model new values, as PEtab's formulas. At -inf, the model comes to rest."""

    time: float
    changes: Mapping[str, str]


@dataclass
class Experiment:
    periods: list[Period]
    measurements: list[int] = field(default_factory=list)


def read_experiments(files: Files, aliases: Mapping[str, str]) -> dict[str, Experiment]:
    """Those that have measurements. Each has a period at a finite time."""
    rows = files.tables["measurement"]
    experiments = _from_conditions(files) if files.version == 1 else _from_experiments(files, aliases)
    for experiment in experiments.values():
        times = [rows[i].number("time") for i in experiment.measurements]
        periods = experiment.periods
        if not periods or periods[-1].time == -math.inf:
            periods.append(Period(0.0, {}))
        start = next(period.time for period in periods if period.time > -math.inf)
        if min(times) < start:
            early = rows[experiment.measurements[times.index(min(times))]]
            raise InputError(f"{early.place}: the time is before its experiment starts, at {start:g}.")
        periods[:] = [period for period in periods if period.time <= max(times)]
    return experiments


def _require(row: Row, column: str, known: Collection[str], name: str | None = None) -> str:
    name = name or row.required(column)
    if name not in known:
        raise InputError(f"{row.place}: there is no {column} {name}. {suggest(name, known)}")
    return name


def _from_conditions(files: Files) -> dict[str, Experiment]:
    """In version 1, a measurement names its condition, and perhaps one under which the model first comes to rest."""
    conditions = {
        name: {key: row[key] for key in row.cells if row[key] and key not in ("", "conditionId", "conditionName")}
        for name, row in files.by_identifier("condition").items()
    }
    experiments: dict[str, Experiment] = {}
    for index, row in enumerate(files.tables["measurement"]):
        label = _require(row, "simulationConditionId", conditions)
        periods = [Period(0.0, conditions[label])]
        if row["preequilibrationConditionId"]:
            before = _require(row, "preequilibrationConditionId", conditions)
            label, periods = f"{label} after {before}", [Period(-math.inf, conditions[before]), *periods]
        experiments.setdefault(label, Experiment(periods)).measurements.append(index)
    return experiments


def _from_experiments(files: Files, aliases: Mapping[str, str]) -> dict[str, Experiment]:
    conditions: dict[str, list[Row]] = defaultdict(list)
    for row in files.tables["condition"]:
        conditions[row.required("conditionId")].append(row)
    schedules: dict[str, dict[float, list[Row]]] = {"": {}}
    for row in files.tables["experiment"]:
        changes = schedules.setdefault(row.required("experimentId"), {}).setdefault(row.number("time"), [])
        if row["conditionId"]:
            changes += conditions[_require(row, "conditionId", conditions)]
    experiments: dict[str, Experiment] = {}
    for index, row in enumerate(files.tables["measurement"]):
        label = row["experimentId"] and _require(row, "experimentId", schedules)
        if label not in experiments:
            periods = [Period(time, _changes(schedules[label][time], aliases)) for time in sorted(schedules[label])]
            experiments[label] = Experiment(periods)
        experiments[label].measurements.append(index)
    return experiments


def _changes(rows: Sequence[Row], aliases: Mapping[str, str]) -> dict[str, str]:
    changes: dict[str, str] = {}
    for row in rows:
        target = aliases.get(row.required("targetId"), row["targetId"])
        if target in changes:
            raise InputError(f"{row.place}: {target} is set twice at one time of an experiment; remove one.")
        changes[target] = row["targetValue"]
    return {target: value for target, value in changes.items() if value}
