"""The records of a problem as the arrays that the shooting procedure reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....surrogate.model.ranges import latin_hypercube
from ....surrogate.model.system import System
from ....surrogate.support.errors import InputError
from ....surrogate.symbolic.graph import Function, free_variables
from ...data.records import Records
from .layout import Layout

# The time of a change that never comes. It is finite, since the graph may multiply it by zero.
NEVER = 1e300
MAX_INFUSIONS = 32
# A delayed change that is due at a row's own time, up to this much rounding, comes before the row.
_CLOCK_ROUNDING = 1e-13
# How long an infusion can last is sampled over the ranges. The margin is for values between the samples.
_DURATION_SAMPLES, _DURATION_MARGIN = 64, 1.5


class Change(NamedTuple):
    """From the time `since` to the time `until`, an input is `level + slope * (time - since)`.

    The fields are arrays in the data, and nodes in the program that reads them.
    """

    since: Any
    until: Any
    level: Any
    slope: Any


class Packed(NamedTuple):
    """`rows` ends with an idle row, which takes no time and measures nothing. `changes` holds rows of `Change`.

    `courses` has, for each group, its first row, the row after its last, and the first change of each delayed input.
    """

    rows: np.ndarray
    courses: np.ndarray
    changes: np.ndarray


def leading_rows(system: System) -> int:
    """Events at the very start come before the first measurement, in an added row that takes no time."""
    return int(any(event.times for event in system.events))


def pack(layout: Layout, records: Records, links: Sequence[np.ndarray]) -> Packed:
    """`links` has, for each linked slot, the unknown that it holds at each row."""
    system, firsts, lengths = layout.system, records.offsets[:-1], np.diff(records.offsets)
    clock, present = _finite_clock(records), np.isfinite(records.measured)
    position = np.arange(len(clock)) - firsts[records.group]
    fields = {
        "first": position == 0,
        "progress": (position + 1) / lengths[records.group],
        "clock": clock,
        "duration": records.duration,
        "levels": records.inputs,
        "measured": np.where(present, records.measured, 1),
        "weights": np.where(present, records.weights**2, 0),
        "censoring": records.censoring,
        "columns": [records.columns[name] for name in layout.columns],
        "links": list(links),
    }
    if layout.linear:
        fields["slopes"] = records.slopes
    if layout.splits_rows:
        fields["limit"] = _limits(records, clock)
    if system.previous:
        fields |= _change_marks(records, clock)
    if system.doses:
        fields |= _doses(layout, records)

    offsets = records.offsets + leading_rows(system) * np.arange(len(records.offsets))
    own = np.arange(len(clock)) + leading_rows(system) * (records.group + 1) if leading_rows(system) else slice(0, -1)
    rows, views, place = np.zeros((offsets[-1] + 1, sum(layout.row_fields.values()))), {}, 0
    for name, size in layout.row_fields.items():
        views[name], place = rows[:, place : place + size], place + size
        if size:
            value = np.transpose(fields[name]) if isinstance(fields[name], list) else fields[name]
            views[name][own] = np.reshape(value, (len(clock), size))
    views["limit"][-1] = -NEVER
    if leading_rows(system):
        _fill_leading_rows(system, rows, views, offsets[:-1])

    courses, changes = [offsets[:-1], offsets[1:]], [np.empty((0, len(Change._fields)))]
    for name in system.delays:
        first, table = _changes(records, clock, system.inputs.index(name))
        courses.append(first + sum(map(len, changes)))
        changes.append(np.column_stack(table))
    return Packed(rows, np.column_stack(courses).astype(float), np.concatenate(changes))


def _finite_clock(records: Records) -> np.ndarray:
    """A steady state keeps the clock of the nearest row that has one."""
    clock = records.clock
    if np.isfinite(clock).all():
        return clock
    known, firsts = np.where(np.isfinite(clock), clock, np.nan), records.offsets[:-1]
    earliest, latest = (np.nan_to_num(edge.reduceat(known, firsts))[records.group] for edge in (np.fmin, np.fmax))
    return np.clip(clock, earliest, latest)


def _limits(records: Records, clock: np.ndarray) -> np.ndarray:
    """The latest time at which a change of an input comes before the next row."""
    end = np.minimum(clock + records.duration, NEVER / 2)
    limit = end + _CLOCK_ROUNDING * np.abs(end)
    limit[records.offsets[1:] - 1] = -NEVER
    return np.where(records.clock == -np.inf, -NEVER, limit)


def _change_marks(records: Records, clock: np.ndarray) -> dict[str, np.ndarray]:
    """`change(...)` is 0 at the `origin`, and later counts from the last row to `remember`.

    That is the last row at each time that the table has, so replicates count from the same earlier time.
    """
    origin = (clock == clock[records.offsets[:-1]][records.group]) & (records.clock < np.inf)
    ends_run = records.duration > 0
    ends_run[records.offsets[1:] - 1] = True
    run: np.ndarray = np.cumsum(ends_run) - ends_run
    in_table = np.bincount(run, (records.source >= 0) | origin) > 0
    return {"origin": origin, "remember": ends_run & in_table[run]}


def _doses(layout: Layout, records: Records) -> dict[str, np.ndarray]:
    """The infusions of a state take its channels in turn."""
    infused = records.dosed & (records.infusion_rate > 0)[:, None]
    turns = np.cumsum(infused, axis=0)
    channels = [
        infused[:, i] & (turns[:, i] % count == channel)
        for i, count in enumerate(layout.infusions)
        for channel in range(count)
    ]
    return {"boluses": records.dosed & ~infused, "infusions": np.transpose(channels), "rate": records.infusion_rate}


def _fill_leading_rows(system: System, rows: np.ndarray, views: dict[str, np.ndarray], leading: np.ndarray) -> None:
    rows[leading] = rows[leading + 1]
    # A call that starts at t0 itself fires the events at t0, and only the leading row may.
    later = np.setdiff1d(np.flatnonzero(views["clock"] == system.t0), leading)
    views["clock"][later] = system.after_t0
    views["first"][leading + 1] = 0
    views["limit"][leading] = -NEVER
    for name in ("duration", "weights", "boluses", "infusions"):
        views[name][leading] = 0


def _changes(records: Records, clock: np.ndarray, column: int) -> tuple[np.ndarray, Change]:
    """Each group's first change of a delayed input, and all of them. Before the data, the first value holds."""
    level, firsts = records.inputs[:, column], records.offsets[:-1]
    changed = np.ones(len(level), bool) if records.linear else np.diff(level, prepend=0) != 0
    changed[firsts] = records.linear
    later = np.flatnonzero(changed & np.isfinite(records.clock))
    rows = np.sort(np.concatenate([firsts, later]))
    first = np.searchsorted(rows, firsts)
    slope, until = records.slopes[rows, column], np.roll(clock[rows], -1)
    slope[first], until[first - 1] = 0, NEVER
    return first, Change(clock[rows], until, level[rows], slope)


def overlapping_infusions(system: System, records: Records, low: np.ndarray, high: np.ndarray) -> tuple[int, ...]:
    """For each entry of `[doses]`, how many infusions can run at once while the parameters are within these bounds."""
    counts = []
    for i, state in enumerate(system.doses):
        rows = np.flatnonzero(records.dosed[:, i] & (records.infusion_rate > 0))
        starts, groups = records.clock[rows], records.group[rows]
        ends = starts + _longest_infusions(system, state, records, rows, low, high) if len(rows) else starts
        count = min(len(rows), 1)
        while count and ((groups[count:] == groups[:-count]) & (starts[count:] <= ends[:-count])).any():
            count += 1
            if count > MAX_INFUSIONS:
                raise InputError(
                    f"[doses] {state}: at most {MAX_INFUSIONS} infusions may run at once; check RATE and its unit."
                )
        counts.append(count)
    return tuple(counts)


def _longest_infusions(
    system: System, state: str, records: Records, rows: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    unit = latin_hypercube(np.random.default_rng(0), _DURATION_SAMPLES, len(low))
    samples = low + (high - low) * np.vstack([unit, np.round(unit)])
    known = dict(zip(system.parameters, samples.T[:, :, None], strict=True))
    known |= {name: values[rows] for name, values in records.columns.items()}
    known |= dict(zip(system.inputs, records.inputs[rows].T, strict=True)) | {"@t": records.clock[rows]}
    used = free_variables([system.doses[state]])
    for node in used:
        if node.label not in known:
            raise InputError(f"[doses] {state}: the amount of an infusion cannot depend on the state {node.label}.")
    (amounts,) = Function(used, [system.doses[state]]).on_arrays([known[node.label] for node in used])
    return _DURATION_MARGIN * np.fmax.reduce(np.atleast_2d(amounts), axis=0) / records.infusion_rate[rows]
