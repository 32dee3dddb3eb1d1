"""Reads cells as dates, clock times and durations, in microseconds. Empty cells give NaN."""

import re
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from .cells import CellError

_DATE = re.compile(r"\d[-/.]\d\d?[-/.]\d|^\d{4}-\d\d$|\d[ -]?[^\W\d]{3,9}\.?,?[ -]?\d\d|^[^\W\d]{3,9}\.?[ -]\d")
_CLOCK = re.compile(r"(?i)-?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]\.?m\.?)?|\d\d? ?[ap]m")
_DURATION = re.compile(r"(?i)-?(P[\dT]|[\d.,]+ ?(ms|s|sec|seconds?|m|min|minutes?|h|hrs?|hours?|d|days?)(?![a-z]))")
_FIELDS = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?!\d),?\s*(.*)$"
_ORDERS = {"day-first": "%d-%m-%y", "month-first": "%m-%d-%y", "year-first": "%y-%m-%d"}
_WITHOUT_MARKS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def spelling(cells: Iterable[str]) -> str:
    """Whether these are a "date", "clock", "duration" or "number", judged by the first cell that is not a plain 0."""
    first = next((cell for cell in cells if cell not in ("", "0")), "")[:60]
    if _CLOCK.fullmatch(first):
        return "clock"
    if _DURATION.match(first):
        return "duration"
    if re.fullmatch(r"(1[89]|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?\d{4}(\d\d)?Z?|\.0)?", first):
        return "date"
    return "date" if _DATE.search(first) and not re.fullmatch(r"\d+(\.\d{3})+(,\d*)?", first) else "number"


def microseconds(series: pd.Series) -> np.ndarray:
    """Of pandas's durations, or of its dates since 1970. Whole seconds stay exact, so equal times stay equal."""
    if series.dtype.kind != "m":
        series = pd.to_datetime(series, utc=True).dt.as_unit("us") - pd.Timestamp(0, unit="s", tz="UTC")
    return (series / pd.Timedelta(microseconds=1)).to_numpy(float, na_value=np.nan)


def read_dates(cells: pd.Series, order: str | None) -> np.ndarray:
    """`order` is one of `_ORDERS`, and is needed only where several would do."""
    first = next(cell for cell in cells if cell)
    if re.match(_FIELDS, first):
        readings = _in_each_order(cells, [order] if order else list(_ORDERS))
    elif re.fullmatch(r"\d+(\.0)?", first):
        readings = {"": _parsed(cells.str.removesuffix(".0"), _WITHOUT_MARKS[len(first.removesuffix(".0"))])}
    else:
        # pandas would make up a missing year, and guess the order of 01/02/2020.
        dated = cells.where(cells.str.contains(r"\d{4}|\d[ -]?[^\W\d]+[ -]?\d\d(?!:)") & ~cells.str.match(_FIELDS), "")
        readings = {"": _parsed(dated, "ISO8601" if re.match(r"\d{4}-?\d\d-?\d\d", first) else "mixed")}
    best = min(readings.values(), key=lambda values: np.isnan(values).sum())
    _require_read(cells, best, "a date like the others; write year-month-day")
    possible = {name: values for name, values in readings.items() if (np.isnan(values) == np.isnan(best)).all()}
    for values in possible.values():
        for row in np.flatnonzero(np.abs(values - best) > 0)[:1]:
            raise CellError(row, f"could be more than one date; give --dates {' or '.join(possible)}")
    return best


def _in_each_order(cells: pd.Series, orders: list[str]) -> dict[str, np.ndarray]:
    """pandas swaps day and month where the asked order fails, unless it is given the exact format."""
    fields = cells.str.extract(_FIELDS).fillna("")
    days, full_year = fields[0] + "-" + fields[1] + "-" + fields[2], fields[2].str.len().max() == 4
    clock = np.where(fields[3] == "", 0, microseconds_of_day(fields[3]))
    if full_year or fields[0].str.len().eq(1).any():
        orders = [order for order in orders if order != "year-first"] or orders
    return {order: _parsed(days, _ORDERS[order].replace("y", "Y" if full_year else "y")) + clock for order in orders}


def microseconds_of_day(cells: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(cells)
    return _parsed("1970-01-01 " + pd.Series(distinct, dtype=object), "mixed")[codes]


def read_clock(cells: pd.Series, minutes_first: bool) -> np.ndarray:
    """Times such as 9:30, 36:00:00 and 2:15 pm. With `minutes_first`, two fields are minutes and seconds."""
    if cells.str.contains(r"(?i)[ap]\.?m").any():
        values = np.where(cells == "", np.nan, microseconds_of_day(cells))
        return _require_read(cells, values, "a clock time like the others")
    two_fields = r"\g<1>0:\2" if minutes_first else r"\1\2:00"
    return read_durations(cells.str.replace(r"^(-?)(\d+:\d\d([.,]\d+)?)$", two_fields, regex=True))


def read_durations(cells: pd.Series) -> np.ndarray:
    """Such as 1:30:00, 1h30min and 2 days."""
    # pandas skips a decimal comma, and takes a bare number for nanoseconds.
    tidy = cells.str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
    tidy = tidy.where(tidy.str.contains(r"[:a-zA-Z]|^0$"), None)
    with warnings.catch_warnings(action="ignore"):
        values = microseconds(pd.to_timedelta(tidy, errors="coerce"))
    return _require_read(cells, values, "a time like the others; write it as 1:30:00 or as 90 min")


def _parsed(cells: pd.Series, form: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        return microseconds(pd.to_datetime(cells, format=form, errors="coerce", utc=True))


def _require_read(cells: pd.Series, values: np.ndarray, expected: str) -> np.ndarray:
    for row in np.flatnonzero((cells != "").to_numpy() & np.isnan(values))[:1]:
        raise CellError(row, f"is not {expected}, or start the line with #")
    return values
