"""Arranges a table for a model: its groups, and each group's rows from the start of its trajectory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ...surrogate.model.scope import require_known
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, suggest
from .doses import layout_names, with_repeats
from .entries import Entries, own_names, read_entries
from .records import Records, filled
from .table import Places, Table
from .times import DAY, Reading, Times, date_ticks


class NoiseModel(Protocol):
    """What the noise asks of the data."""

    def columns_of(self, output: str) -> Sequence[str]: ...
    def allows(self, measured: np.ndarray, outputs: Sequence[str], censoring: Any) -> np.ndarray: ...
    def requirement_of(self, output: str) -> str: ...


@dataclass(frozen=True)
class Dataset:
    """`records` has one group for each of `labels`. `rejected` says why each other group of `order` cannot be fitted.

    With dates, `origins` holds the day from which each group's clock counts, in days since 1970.
    `planned` is `records` with the repeated doses that fall after the table's end, if there are any.
    """

    system: System
    records: Records
    outputs: tuple[str, ...]
    labels: list[str]
    order: list[str]
    reading: Reading
    rejected: dict[str, str] = field(default_factory=dict)
    origins: np.ndarray | None = None
    planned: Records | None = None
    places: Places = field(default_factory=Places)

    def without(self, rows: np.ndarray, outputs: np.ndarray) -> Dataset:
        """With these measurements of `records` left out."""
        planned = self.planned
        if planned is not None:
            # A group's further rows come after all that it shares with `records`.
            groups = self.records.group[rows]
            planned = planned.without(rows - self.records.offsets[groups] + planned.offsets[groups], outputs)
        return replace(self, records=self.records.without(rows, outputs), planned=planned)

    def table(self, group: int) -> dict[str, list[Any]]:
        """One group as plain columns under the model's names, which `arrange` turns into the same rows again."""
        records = self.records if self.planned is None else self.planned
        rows = slice(*records.offsets[group : group + 2])
        columns: dict[str, list[Any]] = {"t": [t if t - t == 0 else str(t) for t in records.clock[rows].tolist()]}
        columns |= {name: values[rows].tolist() for name, values in records.columns.items()}
        columns |= dict(zip(self.system.inputs, records.inputs[rows].T.tolist(), strict=True))
        for name, *cells in zip(self.outputs, records.measured[rows].T, records.censoring[rows].T, strict=True):
            pairs = zip(*(part.tolist() for part in cells), strict=True)
            columns[name] = [None if v != v else f"{'<' if side < 0 else '>'}{v!r}" if side else v for v, side in pairs]
        if self.system.doses:
            dosed = records.dosed[rows]
            places = np.array([self.system.states.index(state) + 1 for state in self.system.doses])
            layout = {"MDV": np.zeros(len(dosed), int), "RATE": records.infusion_rate[rows]}
            layout["CMT"] = np.where(dosed.sum(axis=1) == 1, dosed @ places, 0)
            for name in layout.keys() & set(layout_names(list(columns))):
                columns[name] = layout[name].tolist()
        return dict(sorted(columns.items(), key=lambda item: (item[0] != "t", item[0])))


def column_names(system: System, extra: Iterable[str] = ()) -> list[str]:
    """The names for `read_table`: those of the model, any `extra` ones, and those of NONMEM's layout."""
    names = own_names(system, extra)
    return list(dict.fromkeys(["t", *names, *layout_names(names)]))


def reading_for(system: System, reading: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `read_table`, with the model's own unit of time unless they name one."""
    return {**reading, "time_unit": reading.get("time_unit") or system.spec.time_unit}


def arrange(
    system: System,
    table: Table,
    group: str | None = None,
    noise: NoiseModel | None = None,
    sigma: Mapping[str, float] | None = None,
    linear: bool = False,
    steady_start: bool = False,
    constants: Mapping[str, float] | None = None,
) -> Dataset:
    """Without `noise` the table is for a simulation: it needs no measurements, and every output is kept.

    `linear` interpolates the inputs. `steady_start` starts each group at rest under its first inputs.
    `constants` stand in for columns that the table need not have.
    """
    codes, labels = (np.zeros(table.rows, int), [""]) if group is None else table.groups(_group_column(table, group))
    noise_columns = {output: noise.columns_of(output) for output in system.outputs} if noise else None
    entries = read_entries(system, table, group, codes, noise_columns, constants or {})
    present, codes = np.unique(entries.groups, return_inverse=True)
    labels = [labels[code] for code in present]
    clock, starts, origins = _clock(system, table, entries.times, entries.source, codes)
    problems = _problems(table, entries, codes, (clock < starts[codes]) & (clock > -np.inf), noise)
    weights = _weights(system, entries.outputs, sigma or {})
    records = _records(system, entries, codes, clock, starts, steady_start, weights, linear)
    for name, values in [*zip(system.inputs, records.inputs.T, strict=True), *records.columns.items()]:
        empty = np.flatnonzero(np.isnan(values[records.offsets[:-1]]))
        problems |= dict.fromkeys(empty, f"{name} has no value; fill in its column of {table.source}.")
    if noise:
        problems |= dict.fromkeys(np.flatnonzero(records.observations == 0), "There are no measurements.")
    if len(problems) == len(labels):
        raise InputError(problems[0])

    kept = np.delete(np.arange(len(labels)), list(problems))
    records = records.take(kept) if problems else records
    planned = with_repeats(records, entries.dosing)
    begins = (starts if origins is None else origins)[kept]
    used = int(np.count_nonzero(np.bincount(entries.source, entries.used & np.isin(codes, kept))))
    return Dataset(
        system,
        planned if planned is records or not noise else _until(planned, records.clock[records.offsets[1:] - 1]),
        entries.outputs,
        labels=[labels[code] for code in kept],
        order=labels,
        reading=entries.times.describe(table, begins[0] if np.ptp(begins) == 0 else None, used),
        rejected={labels[code]: problem for code, problem in problems.items()},
        origins=None if origins is None else origins[kept] / DAY,
        planned=None if planned is records else planned,
        places=table.places,
    )


def _group_column(table: Table, group: str) -> int:
    if (column := table.find(group)) is None:
        raise InputError(f"--group: {table.source} has no column {group!r}. {suggest(group, table.header)}")
    return column


def _clock(
    system: System, table: Table, times: Times, source: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each row's clock, each group's clock at its start, and with dates the instant from which each group counts."""
    t0, heading, ticks = system.spec.t0, f"the column {times.heading} of {table.source}", times.ticks[source]
    firsts = np.minimum.reduceat(np.where(np.isfinite(ticks), ticks, np.inf), np.unique(codes, return_index=True)[1])
    firsts[np.isinf(firsts)] = 0
    if times.kind == "date":
        if isinstance(t0, float):
            raise InputError(f"t0 is a number, but {heading} holds dates; give a date, as in --t0 1978-01-21.")
        origins = firsts if t0 is None else np.full(len(firsts), date_ticks(t0))
        return (ticks - origins[codes]) / times.ticks_per_unit, np.zeros(len(firsts)), origins
    if isinstance(t0, str):
        raise InputError(f"t0 is a date, but {heading} holds none; write dates there, or give a number as --t0.")
    clock, firsts = ticks / times.ticks_per_unit, firsts / times.ticks_per_unit
    # A stopwatch has its first reading soon after 0, and a time of day long after.
    if times.kind == "clock" and t0 == 0 and firsts[0] > 2 * np.diff(clock[codes == 0]).max(initial=0):
        raise InputError(
            f"t0 is 0, which is midnight if {heading} holds times of day. Then give the start in {times.unit} since "
            f"midnight, as in --t0 {firsts[0]:g}. If they are durations, write them as 90 min."
        )
    return clock, firsts if t0 is None else np.full(len(firsts), t0), None


def _problems(
    table: Table, entries: Entries, codes: np.ndarray, early: np.ndarray, noise: NoiseModel | None
) -> dict[int, str]:
    """For each group that has a row which cannot be used, what is wrong with the first."""
    problems: dict[int, str] = {}
    for row in np.flatnonzero(early)[::-1]:
        place = table.place(entries.source[row])
        problems[codes[row]] = f"{place} is earlier than t0; set an earlier t0 or remove the row."
    if noise:
        measured, outputs = entries.measured, entries.outputs
        for row, i in np.argwhere(np.isfinite(measured) & ~noise.allows(measured, outputs, entries.censoring))[::-1]:
            problem = f"{outputs[i]} is {measured[row, i]:g}, but {noise.requirement_of(outputs[i])}"
            problems[codes[row]] = f"{table.place(entries.source[row])}: {problem}."
    return problems


def _records(
    system: System,
    entries: Entries,
    codes: np.ndarray,
    clock: np.ndarray,
    starts: np.ndarray,
    steady_start: bool,
    weights: np.ndarray,
    linear: bool,
) -> Records:
    """The entries, after a row at each group's start and perhaps one at rest, with their gaps filled."""
    groups = np.arange(len(starts))
    unstarted = np.delete(groups, codes[clock == starts[codes]])
    unrested = np.delete(groups, codes[clock == -np.inf]) if steady_start else groups[:0]
    codes = np.concatenate([codes, unstarted, unrested])
    clock = np.concatenate([clock, starts[unstarted], np.full(len(unrested), -np.inf)])
    order = np.lexsort((clock, codes))
    codes, clock = codes[order], clock[order]

    def padded(values: np.ndarray, absent: Any) -> np.ndarray:
        added = np.full((len(order) - len(values), *values.shape[1:]), absent, values.dtype)
        return np.concatenate([values, added])[order]

    inputs = [filled(padded(entries.values[name], np.nan), clock, codes, linear) for name in system.inputs]
    columns = {
        name: padded(values, 0) if name in entries.dosing.amounts else filled(padded(values, np.nan), clock, codes)
        for name, values in entries.values.items()
        if name not in system.inputs
    }
    return Records(
        offsets=np.searchsorted(codes, np.arange(len(starts) + 1)),
        clock=clock,
        measured=padded(entries.measured, np.nan),
        censoring=padded(entries.censoring, 0),
        weights=weights,
        inputs=np.reshape(inputs, (-1, len(clock))).T,
        linear=linear,
        source=padded(entries.source, -1),
        columns=columns,
        dosed=padded(entries.dosed, False),
        infusion_rate=padded(entries.dosing.rate[entries.source] * entries.dosed.any(axis=1), 0),
    )


def _until(records: Records, ends: np.ndarray) -> Records:
    rows = np.flatnonzero(records.clock <= ends[records.group])
    return records.select(rows, np.searchsorted(rows, records.offsets))


def _weights(system: System, outputs: tuple[str, ...], sigma: Mapping[str, float]) -> np.ndarray:
    require_known("--sigma", sigma, system.outputs, "output")
    for name in outputs if sigma else ():
        if not 1e-150 < sigma.get(name, 0) < 1e150:
            raise InputError(f"--sigma: give a positive number for every measured output, and so for {name}.")
    return np.array([1 / sigma.get(name, 1) for name in outputs])
