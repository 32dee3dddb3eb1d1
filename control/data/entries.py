"""What each row of a table says to a model: its time, measurements, inputs, other columns and doses."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError
from .doses import Dosing, Layout, is_amount
from .records import filled
from .runs import require_one_run
from .table import Table
from .times import Times, read_times


@dataclass(frozen=True)
class Entries:
    """In order of group and time. `source` is each entry's row of the table; a row of replicates gives several.

    `times` and `dosing` are by row of the table. `used` marks the entries that hold any value.
    """

    source: np.ndarray
    groups: np.ndarray
    times: Times
    outputs: tuple[str, ...]
    measured: np.ndarray
    censoring: np.ndarray
    values: dict[str, np.ndarray]
    dosed: np.ndarray
    dosing: Dosing
    used: np.ndarray


def own_names(system: System, extra: Iterable[str] = ()) -> list[str]:
    """The names that the model reads from a table, but for the time."""
    formulas = [*system.initial.values(), *system.doses.values(), *system.output_nodes.values()]
    return list(dict.fromkeys([*system.outputs, *system.inputs, *system.columns_in(formulas), *extra]))


class _Readings(NamedTuple):
    """The table's columns of measurements side by side, each with the name of its output in `names`.

    `foreign` marks the rows of a long table that belong to other names.
    """

    names: list[str]
    values: np.ndarray
    censoring: np.ndarray
    foreign: np.ndarray

    def present(self, output: str | None = None) -> np.ndarray:
        """The rows that measure this output, or any."""
        return np.isfinite(self.values[:, [i for i, n in enumerate(self.names) if output in (None, n)]]).any(axis=1)

    def stacked(self, rows: np.ndarray, outputs: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The values and the censoring of these rows, as `(rows, replicates, outputs)`."""
        shape = len(rows), max(map(self.names.count, self.names), default=1), len(outputs)
        values, censoring = np.full(shape, np.nan), np.zeros(shape, np.int8)
        for column, name in enumerate(self.names):
            if name in outputs:
                place = slice(None), self.names[:column].count(name), outputs.index(name)
                values[place], censoring[place] = self.values[rows, column], self.censoring[rows, column]
        return values, censoring * np.isfinite(values)


class _Order(NamedTuple):
    """Rows of the table in order of group and time, with the time and the group of each."""

    rows: np.ndarray
    ticks: np.ndarray
    groups: np.ndarray

    def first(self, values: np.ndarray) -> np.ndarray:
        """For each row, the value on its group's first."""
        return values[np.searchsorted(self.groups, self.groups)]

    def held(self, values: np.ndarray) -> np.ndarray:
        return filled(values, self.ticks, self.groups)

    def changes(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values - self.first(self.held(values))) > 0


def read_entries(
    system: System,
    table: Table,
    group: str | None,
    groups: np.ndarray,
    noise_columns: Mapping[str, Sequence[str]] | None,
    constants: Mapping[str, float],
) -> Entries:
    """`noise_columns` are those that each output's noise reads. Without them, measurements are optional."""
    fitting, noise_columns = noise_columns is not None, noise_columns or {}
    layout = Layout(system, table, own_names(system, itertools.chain(*noise_columns.values())))
    times, readings = read_times(table, groups), _readings(system, table, layout, fitting)
    values: dict[str, np.ndarray] = {}

    def read(names: Iterable[str], role: str) -> None:
        for name in names:
            if name in constants:
                values[name] = np.full(table.rows, float(constants[name]))
            elif name not in values:
                values[name] = table.numbers(table.require(name, role))

    read(system.inputs, "the input ")
    read(system.columns_in(system.doses.values()), "the name in [doses], ")
    read(system.columns_in(system.initial.values()), "the name in [initial], ")
    dosing = layout.dosing(values)
    layout.measurements(readings.values, readings.censoring, readings.names, dosing)
    outputs = tuple(name for name in system.outputs if not fitting or readings.present(name).any())
    if not outputs:
        raise InputError(f"{table.source} has no measurements: every cell of {', '.join(readings.names)} is empty.")
    if len(set(readings.names)) == 1 and not readings.foreign.any():
        layout.require_one_kind(readings.present() & ~dosing.dosed.any(axis=1), readings.names[0])
    used = readings.present() | dosing.dosed.any(axis=1)
    for name in values.keys() - dosing.amounts.keys() - constants.keys():
        used |= np.isfinite(values[name])

    rows = _sorted_rows(table, group, groups, times.ticks, used, readings.foreign)
    order, dynamic = _Order(rows, times.ticks[rows], groups[rows]), set(values)
    if group is None:
        _require_one_subject(system, table)
        require_one_run(table, times.ticks, {name: values[name] for name in dynamic - dosing.amounts.keys()})
    by_row: set[str] = set()
    for output in outputs:
        in_noise = noise_columns.get(output, ())
        names = [*system.columns_in([system.output_nodes[output]]), *in_noise]
        read(names, "the name ")
        by_row.update(names)
        _require_row_values(table, order, readings.present(output), output, {n: values[n] for n in names}, in_noise)
    _require_steady_columns(system, table, order, values, by_row)
    layout.require_no_lost_dose(np.bincount(rows, order.ticks > order.first(order.ticks), table.rows) > 0)
    values = {name: column[rows] for name, column in (values | dosing.amounts).items()}
    for name in by_row - dynamic if fitting else ():
        # A group may lack the column of an output that it does not measure, and any number will do there.
        values[name] = np.nan_to_num(order.held(values[name]), nan=1)

    # Each replicate is a further entry at the same time, and the row's dose follows the last.
    measured, censoring = readings.stacked(rows, outputs)
    replicates = measured.shape[1]
    source, last = rows.repeat(replicates), np.tile(np.arange(replicates) == replicates - 1, len(rows))
    return Entries(
        source=source,
        groups=groups[source],
        times=times,
        outputs=outputs,
        measured=measured.reshape(len(source), -1),
        censoring=censoring.reshape(len(source), -1),
        values={name: v.repeat(replicates) * (last if name in dosing.amounts else 1) for name, v in values.items()},
        dosed=dosing.dosed[source] & last[:, None],
        dosing=dosing,
        used=used[source],
    )


def _readings(system: System, table: Table, layout: Layout, required: bool) -> _Readings:
    foreign = np.zeros(table.rows, bool)
    if not any(map(table.has, system.outputs)):
        foreign = table.widen([*system.outputs, *system.inputs], {"DVID": system.outputs, "CMT": system.states})
    found = {name: columns for name in system.outputs if (columns := table.find_all(name))}
    if not found and len(system.outputs) == 1 and table.has("DV") and (system.doses or "MDV" in layout):
        found = {system.outputs[0]: table.find_all("DV")}
    if required and not found:
        raise table.lacks(system.outputs[0], "any output, such as ")
    for name, columns in found.items():
        if len(columns) > 1:
            table.notes.append(f"Replicates of {name}: {', '.join(repr(table.header[i]) for i in columns[:8])}.")
    cells = [table.measurements(column) for columns in found.values() for column in columns]
    values, censoring = np.reshape(cells, (-1, 2, table.rows)).transpose(1, 2, 0)
    names = [output for output, columns in found.items() for _ in columns]
    return _Readings(names, values, censoring.astype(np.int8), foreign)


def _sorted_rows(
    table: Table, group: str | None, groups: np.ndarray, ticks: np.ndarray, used: np.ndarray, foreign: np.ndarray
) -> np.ndarray:
    for absent, what in ((np.isnan(ticks), "time"), (groups < 0, group)):
        for row in np.flatnonzero(absent & used)[:1]:
            raise InputError(f"{table.place(row)} has values and no {what}; fill it in or remove the row.")
    table.leave_out(~used & foreign, "other names")
    if used.any():
        table.leave_out(~used & ~foreign, "no value")
    rows = np.flatnonzero(~np.isnan(ticks) & (groups >= 0) & (used | ~foreign))
    if not len(rows):
        raise InputError(f"{table.source} has no row with a time.")
    return rows[np.lexsort((ticks[rows], groups[rows]))]


def _require_one_subject(system: System, table: Table) -> None:
    """Measurements of several subjects may be pooled, but their doses would add up."""
    for name in ("ID", "subject") if system.doses else ():
        if table.has(name) and len(table.labels(table.require(name))[1]) > 1:
            heading = table.header[table.require(name)]
            raise InputError(f"{table.source} holds the doses of several subjects; give --group {heading}.")


def _require_steady_columns(
    system: System, table: Table, order: _Order, values: Mapping[str, np.ndarray], read_by_row: set[str]
) -> None:
    """`[initial]` reads a group's first row only, so later values of a column that nothing else reads would be lost."""
    elsewhere = {*system.outputs, *system.columns_in(system.doses.values()), *read_by_row}
    for name in system.columns_in(system.initial.values()):
        if name in elsewhere:
            continue
        column = values[name][order.rows]
        lost, given = order.changes(column), np.isfinite(column)
        # The same amount again, after empty cells, is a further dose.
        if given.mean() <= 0.5 or is_amount(name):
            earlier = np.cumsum(given) - given
            after_gap = np.append(False, ~given[:-1])
            lost |= given & after_gap & (earlier > order.first(earlier)) & (order.ticks > order.first(order.ticks))
        for row in order.rows[lost][:1]:
            raise InputError(
                f"{table.place(row)} has a new {name}, but [initial] reads only its first value. If it gives doses, "
                f'move it to [doses], as in state = "{name}". If it tells runs apart, give --group.'
            )


def _require_row_values(
    table: Table,
    order: _Order,
    measured: np.ndarray,
    output: str,
    columns: Mapping[str, np.ndarray],
    in_noise: Sequence[str],
) -> None:
    """A measurement needs its own row's error, and its own row's scale unless the group has only one."""
    for name, column in columns.items():
        values = column[order.rows]
        if name not in in_noise and not order.changes(values).any():
            values = order.held(values)
        for row in order.rows[measured[order.rows] & np.isnan(values)][:1]:
            raise InputError(f"{table.place(row)}: {output} is measured, but {name} is empty; fill it in.")
