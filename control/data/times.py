"""Which column of a table is the time, and what it counts."""

from __future__ import annotations

import dataclasses
import datetime
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ...surrogate.support.errors import InputError
from . import instants
from .cells import CellError, is_value
from .headings import DATE_WORDS, SECONDS_IN, TIME_WORDS, simplified, split_unit, time_unit_of
from .table import Table

DAY = 86_400e6  # microseconds
_TEMPERATURE = re.compile(r"°|deg|^[CKF]$")


@dataclass(frozen=True)
class Reading:
    """What was read from a table. `start` is a number or a date, and None if the groups start at different times."""

    source: str
    time_column: str
    time_unit: str | None
    start: float | str | None
    rows: int
    rows_used: int
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        unit = f"in {self.time_unit}" if self.time_unit else "as it is"
        start = f"{self.start:g}" if isinstance(self.start, float) else self.start or "each group's first row"
        rows = f"{self.source.rstrip(',')}: {self.rows_used:,} of {self.rows:,} rows used."
        return " ".join([rows, f"Time is the column {self.time_column!r}, {unit}, from {start}.", *self.notes])


@dataclass(frozen=True)
class Times:
    """Each row's time. `ticks` are the cells' numbers, or microseconds for a "date", a "clock" and a "duration"."""

    ticks: np.ndarray
    kind: str
    heading: str
    unit: str | None
    ticks_per_unit: float

    @property
    def values(self) -> np.ndarray:
        """In `unit`. Dates count from 1970."""
        return self.ticks / self.ticks_per_unit

    def describe(self, table: Table, start: float | None, rows_used: int) -> Reading:
        """`start` is in `unit`, or for dates in ticks."""
        shown = None if start is None else date_text(start) if self.kind == "date" else float(start)
        return Reading(table.source, self.heading, self.unit, shown, table.rows, rows_used, list(table.notes))


def date_text(microseconds: float) -> str:
    instant = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(microseconds / 1e6))
    return instant.isoformat().removesuffix("T00:00:00")


def date_ticks(text: str) -> float:
    return float(instants.microseconds(pd.Series([text]))[0])


def read_times(table: Table, groups: np.ndarray | None = None) -> Times:
    """The table's time. `groups` numbers the rows of each record, if the table holds several."""
    groups = np.zeros(table.rows, int) if groups is None else groups
    column = _time_column(table)
    heading, unit = table.header[column], table.options.time_unit
    kind, ticks = _read(table, column)
    if (day_column := _day_column(table, column, kind)) is not None:
        day_kind, days = _read(table, day_column)
        days = days * (DAY if day_kind == "number" else 1)
        if _counts_within_days(table, heading, kind, ticks, days, groups):
            table.used.add(day_column)
            kind, ticks = "date" if day_kind == "date" else "duration", days + ticks
            heading, unit = f"{table.header[day_column]} + {heading}", unit or "day"
    if kind == "number":
        own = time_unit_of(heading) or _unit_of_stamps(heading, ticks, bool(unit))
        if unit and own and own not in SECONDS_IN:
            raise InputError(f"--time-unit: a {own} has no fixed length; leave the option out, or write dates.")
        return Times(ticks, kind, heading, unit or own, SECONDS_IN[unit] / SECONDS_IN[own] if unit and own else 1)
    if kind == "clock":
        with table.reading(column):
            _require_one_day(ticks, groups)
    if unit is None and kind != "date":
        raise InputError(
            f"{table.source}: the column {heading!r} holds clock times or durations. Say in which unit the model "
            "counts time, with --time-unit s, min, h or day."
        )
    return Times(ticks, kind, heading, unit or "day", SECONDS_IN[unit or "day"] * 1e6)


def _time_column(table: Table) -> int:
    if "t" in table.options.columns:
        named = table.find_all("t")
        return table.choose("t", [i for i in named if _kind(table, i) == "clock"] or named) or 0
    free = {i: split_unit(table.header[i]) for i in table.unclaimed()}
    words = {i: simplified(table.header[i]) for i in free}
    lettered = [i for i, (name, unit) in free.items() if name in "tT" and not _TEMPERATURE.search(unit)]
    for candidates in (
        [i for i in lettered if table.header[i] == "t" or time_unit_of(table.header[i])],
        [i for i in free if words[i] in ("time", "times")],
        [i for i, (name, _) in free.items() if re.fullmatch(r"(?i)(t|time)[\s_./,]+\w+", name) and time_unit_of(name)],
        [i for i in free if words[i] in TIME_WORDS],
        [i for i, (name, _) in free.items() if re.match(r"(?i)time[\s_./,]|elapsed", name)],
        # A capital T is as often a temperature, so it is the time only if nothing else looks like one.
        [i for i in lettered if free[i][0] == "t" or not any(_rises(table, other) for other in free if other != i)],
    ):
        if (column := table.choose("t", candidates)) is not None:
            return column
    raise table.lacks("t", "the time ")


def _day_column(table: Table, time: int, kind: str) -> int | None:
    """The column of dates or days within which the time may count. Numbers that are called t stand alone."""
    named = table.find_all("t") if "t" in table.options.columns else []
    if kind != "clock" and (kind != "number" or named or table.header[time] == "t"):
        return None
    others = [i for i in (named if len(named) > 1 else table.unclaimed()) if i != time]
    days = [i for i in others if len(named) > 1 or simplified(table.header[i]) in {*DATE_WORDS, "day"}]
    days = days or [i for i in others if kind == "clock" and _kind(table, i) == "date"]
    return next((i for i in days if is_value(next(filter(None, table.text(i)), ""))), None)


def _counts_within_days(
    table: Table, heading: str, kind: str, ticks: np.ndarray, days: np.ndarray, groups: np.ndarray
) -> bool:
    """Whether a time beside dates is the time of day. It may instead be all the time since the start."""
    named = len(table.options.columns.get("t", ()))
    if kind == "clock":
        from_stopwatch = np.nanmin(ticks) == 0 and not (_steps(ticks, groups) <= 0).any()
        if (ticks >= DAY).any() or (from_stopwatch and named == 1):
            return False
        if named > 1 or not (from_stopwatch and (_steps(days, groups) > 0).any()):
            return True
    elif not _restarts(ticks, days, groups):
        return False
    raise InputError(
        f"{table.source}: {heading!r} may be an hour of the date beside it. If so, write it as 9:00, and give both "
        f"columns as --column t=. If it is the whole time, give only --column t={heading}."
    )


def _kind(table: Table, column: int) -> str:
    kind = table.kind(column)
    if kind in "fiu":
        return instants.spelling(map(str, np.asarray(table.series(column))[:2].tolist()))
    return {"M": "date", "m": "duration"}.get(kind) or instants.spelling(table.text(column))


def _unit_of_stamps(heading: str, numbers: np.ndarray, convert: bool) -> str | None:
    """Dates saved as numbers are a spreadsheet's days since 1900, or Unix time. Each has its own range this era."""
    for unit, low, high in (("day", 2e4, 8e4), ("s", 3e8, 5e9), ("ms", 3e11, 5e12)):
        if (simplified(heading) in DATE_WORDS or (convert and unit != "day")) and low < np.nanmin(
            numbers, initial=np.inf
        ) < high:
            return unit
    return None


def _rises(table: Table, column: int) -> bool:
    steps = pd.to_numeric(pd.Series(table.text(column)).str.replace(",", "."), errors="coerce").diff()
    return _kind(table, column) != "number" or (steps > 0).mean() >= 0.6


def _read(table: Table, column: int) -> tuple[str, np.ndarray]:
    kind, heading = _kind(table, column), table.header[column]
    if table.kind(column) in "Mm":
        return kind, instants.microseconds(table.series(column))
    with table.reading(column):
        if kind == "number":
            values = table.numbers(column, coded=False)
            if simplified(heading) in DATE_WORDS and all(re.fullmatch(r"(\d{6})?", c) for c in table.text(column)):
                raise CellError(0, "could be more than one date; write year-month-day")
            if table.kind(column) == "O" and all(re.fullmatch(r"[0-2]\d[0-5]\d", c) for c in table.text(column)):
                for row in np.flatnonzero(values < 1000)[:1]:
                    raise CellError(row, "could be a clock time; write it as 9:30, or as a number without its zeros")
            return kind, values
        cells = pd.Series(table.text(column), dtype=object)
        if kind == "date":
            return kind, instants.read_dates(cells, table.options.dates)
        if kind == "duration":
            return kind, instants.read_durations(cells)
        return kind, instants.read_clock(cells, _minutes_first(cells, heading, table.options.time_unit))


def _minutes_first(cells: pd.Series, heading: str, unit: str | None) -> bool:
    """Whether 01:30 is a minute and a half. It is half past one, unless it may have come from a stopwatch."""
    if "h:m" in heading.lower():
        return False
    if "m:s" in heading.lower() or "min:s" in heading.lower() or cells.str.fullmatch(r"\d+:\d\d[.,]\d+").any():
        return True
    leading = cells.str.extract(r"^(\d+):\d\d$")[0].astype(float)
    if unit in ("ms", "s", "min") and (leading.min() == 0 or leading.max() >= 24):
        row = int(leading.idxmax())
        raise CellError(row, "could be in hours or in minutes; add (h:mm) or (m:ss) to the heading")
    return False


def _steps(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each value less the one above it in its group."""
    return pd.Series(values).groupby(groups).diff().to_numpy()


def _restarts(times: np.ndarray, days: np.ndarray, groups: np.ndarray) -> bool:
    """Whether numbers beside changing dates may be hours of those days, and not the time since the start."""
    order = np.lexsort((times, days, groups))
    later, elapsed = _steps(days[order], groups[order]) / DAY, _steps(times[order], groups[order])
    by_group = pd.Series(times - days / DAY).groupby(groups)
    if not (later > 0).any() or (by_group.max() - by_group.min()).max() < 1:
        return False
    return bool(np.nanmax(times) <= 24 or (elapsed[later > 0] <= 0).any())


def _require_one_day(ticks: np.ndarray, groups: np.ndarray) -> None:
    """A clock that goes back to a time not seen before may have passed midnight."""
    steps = _steps(ticks, groups)
    if not (ticks >= DAY).any() and (steps > 0).any():
        for row in np.flatnonzero((steps < 0) & ~pd.DataFrame({"group": groups, "t": ticks}).duplicated())[:1]:
            raise CellError(
                row, "is earlier than the row above, or on the next day; sort the rows or add a date column"
            )
