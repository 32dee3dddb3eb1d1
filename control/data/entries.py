"""What each row of a table says to a model: its time, measurements, inputs, other columns and doses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.graph import Node
from .doses import Dosing, Layout, is_amount
from .records import filled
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


def read_entries(
    system: System,
    table: Table,
    group: str | None,
    groups: np.ndarray,
    noise_columns: Callable[[str], Sequence[str]] | None,
    constants: Mapping[str, float],
) -> Entries:
    """`noise_columns(output)` are the columns that its noise reads. Without it, measurements are optional."""
    fitting, noise_columns = noise_columns is not None, noise_columns or (lambda _: ())
    own = own_names(system, [name for output in system.outputs for name in noise_columns(output)])
    times, layout = read_times(table, groups), Layout(system, table, own)
    found, foreign = _output_columns(system, table, layout, fitting)
    names = [output for output, columns in found.items() for _ in columns]
    cells = [table.measurements(column) for columns in found.values() for column in columns]
    measured = np.reshape([values for values, _ in cells], (-1, table.rows)).T
    censoring = np.reshape([sides for _, sides in cells], (-1, table.rows)).T.astype(np.int8)

    def read(names: Iterable[str], role: str) -> dict[str, np.ndarray]:
        return {
            name: np.full(table.rows, float(constants[name]))
            if name in constants
            else table.numbers(table.require(name, role))
            for name in names
        }

    values = read(system.inputs, "the input ") | read(system.columns_in(system.doses.values()), "the name in [doses], ")
    values |= read(system.columns_in(system.initial.values()), "the name in [initial], ")
    dosing = layout.dosing(values)
    layout.measurements(measured, censoring, names, dosing)
    present = np.isfinite(measured)
    if len(found) == 1 and not foreign.any():
        layout.require_one_kind(present.any(axis=1) & ~dosing.dosed.any(axis=1), names[0])
    outputs = tuple(dict.fromkeys(np.compress(present.any(axis=0), names).tolist())) if fitting else system.outputs
    if not outputs:
        raise InputError(f"{table.source} has no measurements: every cell of {', '.join(found)} is empty.")
    used = present.any(axis=1) | dosing.dosed.any(axis=1)
    for name in values.keys() - dosing.amounts.keys() - constants.keys():
        used |= np.isfinite(values[name])
    by_row = {output: system.columns_in([system.output_nodes[output]]) for output in outputs}
    for output in outputs:
        values |= read([name for name in (*by_row[output], *noise_columns(output)) if name not in values], "the name ")

    source = _sorted_rows(table, group, groups, times.ticks, used, foreign)
    if group is None:
        _require_one_subject(system, table)
    order = times.ticks[source], groups[source]
    _require_steady_columns(system, table, source, *order, values, [*by_row.values(), *map(noise_columns, outputs)])
    layout.require_no_lost_dose(np.bincount(source, _later(*order), table.rows) > 0)
    values = {name: column[source] for name, column in (values | dosing.amounts).items()}
    for output in outputs:
        rows = present[source][:, [name == output for name in names]].any(axis=1)
        _require_row_values(table, source, rows, output, values, by_row[output], noise_columns(output), order)

    # Each further column of an output is a further entry at the same time, and the row's dose follows the last.
    depth = max(map(len, found.values()), default=1)
    spread = np.full((len(source), depth, len(outputs)), np.nan), np.zeros((len(source), depth, len(outputs)), np.int8)
    for column, name in enumerate(names):
        if name in outputs:
            place = slice(None), names[:column].count(name), outputs.index(name)
            spread[0][place], spread[1][place] = measured[source, column], (censoring * present)[source, column]
    last = np.arange(len(source) * depth) % depth == depth - 1
    values = {name: v.repeat(depth) * (last if name in dosing.amounts else 1) for name, v in values.items()}
    source = source.repeat(depth)
    flat = [part.reshape(len(source), len(outputs)) for part in spread]
    dosed = dosing.dosed[source] & last[:, None]
    return Entries(source, groups[source], times, outputs, flat[0], flat[1], values, dosed, dosing, used[source])


def _output_columns(
    system: System, table: Table, layout: Layout, required: bool
) -> tuple[dict[str, list[int]], np.ndarray]:
    """The columns of each output that has any, and the rows of a long table that belong to other names."""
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
    return found, foreign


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


def _later(ticks: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which of the sorted rows come after their group's first time."""
    return ticks > ticks[np.searchsorted(groups, groups)]


def _changes(values: np.ndarray, ticks: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which of the sorted rows have another value than their group's first."""
    return np.abs(values - filled(values, ticks, groups)[np.searchsorted(groups, groups)]) > 0


def _require_steady_columns(
    system: System,
    table: Table,
    source: np.ndarray,
    ticks: np.ndarray,
    groups: np.ndarray,
    values: Mapping[str, np.ndarray],
    read_by_row: list[Sequence[str]],
) -> None:
    """`[initial]` reads a group's first row only, so later values of a column that nothing else reads would be lost."""
    others: list[Node] = list(system.doses.values())
    elsewhere = {*system.outputs, *system.columns_in(others), *(name for names in read_by_row for name in names)}
    for name in system.columns_in(system.initial.values()):
        if name in elsewhere:
            continue
        column = values[name][source]
        lost, empty = _changes(column, ticks, groups), np.isnan(column)
        # The same amount again, with empty cells in between, is a further dose.
        if empty.mean() >= 0.5 or (empty.any() and is_amount(name)):
            counts = np.cumsum(~empty)
            given_before = counts - ~empty > (counts - ~empty)[np.searchsorted(groups, groups)]
            lost |= ~empty & given_before & np.append(True, empty[:-1]) & _later(ticks, groups)
        for row in source[lost][:1]:
            raise InputError(
                f"{table.place(row)}: {name} changes here, but [initial] reads only its first value. If it gives "
                f'doses, move it to [doses], as in state = "{name}". If it tells runs apart, give --group.'
            )


def _require_row_values(
    table: Table,
    source: np.ndarray,
    measured: np.ndarray,
    output: str,
    values: dict[str, np.ndarray],
    in_output: Sequence[str],
    in_noise: Sequence[str],
    order: tuple[np.ndarray, np.ndarray],
) -> None:
    """A measurement needs its own row's error, and its own row's scale unless the group has only one."""
    for name in (*in_output, *in_noise):
        if name in in_noise or _changes(values[name], *order).any():
            for row in source[measured & np.isnan(values[name])][:1]:
                raise InputError(f"{table.place(row)}: {output} is measured, but {name} is empty; fill it in.")
