"""Reads the cells of a column as numbers or dates, however they are spelled, and refuses to guess."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", ".", "-", "--", "?", "\u2013"])
_GROUPED_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DATE = re.compile(r"\d[-/.]\d\d?[-/.]\d|^\d{4}-\d\d$|\d[ -][^\W\d]{3,9}\.?,?[ -]\d|^[^\W\d]{3,9}\.? \d.*\d{3}")
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b")


class CellError(ValueError):
    """The cell in `row` cannot be read, for the reason in `problem`."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def _spelling(decimal: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{'.' if decimal == ',' else ','} '\u2019]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_NUMBER = {decimal: _spelling(decimal) for decimal in ".,"}


def _plain(cell: str) -> str:
    # A superscript is a footnote or a power, and must not become one more digit.
    return (
        cell
        if cell.isascii() or re.search("[¹²³⁰-⁹]", cell)
        else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    )


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(_plain(cell)) for pattern in _NUMBER.values())


def is_date(cell: str) -> bool:
    return len(cell) < 60 and bool(_DATE.search(cell)) and not is_number(cell)


def decimal_mark(columns: Sequence[Sequence[str]]) -> str | None:
    """The mark shown by the first cell that has only one reading, as 0,25 has and 1,234 has not."""
    for column in columns:
        for cell in column:
            if "," in cell or "." in cell:
                marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(_plain(cell))]
                if len(marks) == 1:
                    return marks[0]
    return None


def to_numbers(cells: Sequence[str], decimal: str | None) -> np.ndarray:
    """Missing cells become NaN. Without `decimal`, a cell with two readings is an error."""
    if decimal == "." and not re.search(r"[^\d.eE+\-]", "".join(cells)):
        try:
            return np.array([cell or "nan" for cell in cells], float)
        except ValueError:
            pass
    values = np.full(len(cells), np.nan)
    mark = decimal or "."
    for row, cell in enumerate(map(_plain, cells)):
        if cell.casefold() in MISSING:
            continue
        if decimal is None and _GROUPED_OR_DECIMAL.fullmatch(cell):
            raise CellError(row, "could have a decimal mark or a thousands mark; give --decimal point or comma")
        if not _NUMBER[mark].fullmatch(cell):
            if is_number(cell):
                raise CellError(row, f"does not have the decimal mark {mark!r} of the other cells; use one mark")
            raise CellError(row, "is not a number; correct it, empty the cell, or start the line with #")
        values[row] = float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", "."))
    return values


def to_days(cells: Sequence[str], order: str | None) -> np.ndarray:
    """Days since 1970. `order` is "day-first" or "month-first", and is needed only where both would do."""
    series = pd.Series(cells, dtype=object)
    present = ~series.str.casefold().isin(MISSING).to_numpy()
    first = int(present.argmax())

    def read(**spelling: object) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return days(pd.to_datetime(series.where(present), errors="coerce", utc=True, **spelling))

    if _YEAR_LAST.match(cells[first]):
        # pandas swaps day and month where the asked order fails, so that order is checked here.
        fields = series.str.extract(r"^(\d\d?)\D(\d\d?)\D").astype(float).to_numpy()
        readings = [
            np.where(
                fields[:, int(name == "day-first")] <= 12, read(format="mixed", dayfirst=name == "day-first"), np.nan
            )
            for name in ([order] if order else ["day-first", "month-first"])
        ]
    else:
        readings = [read(format="ISO8601" if re.match(r"\d{4}-\d\d", cells[first]) else "mixed")]
    readings.sort(key=lambda values: np.isnan(values).sum())
    for row in np.flatnonzero(present & np.isnan(readings[0]))[:1]:
        raise CellError(row, "is not a date like the others; write year-month-day, or start the line with #")
    if not np.isnan(readings[-1][present]).any():
        for row in np.flatnonzero(present & (readings[0] != readings[-1]))[:1]:
            raise CellError(row, "could have the day or the month first; give --dates day-first or month-first")
    return readings[0]


def days(instants: pd.Series) -> np.ndarray:
    elapsed = pd.to_datetime(instants, utc=True).dt.as_unit("us") - pd.Timestamp(0, unit="s", tz="UTC")
    return (elapsed / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
