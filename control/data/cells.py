"""Reads cells as numbers, and refuses those that could mean two things."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

MISSING = frozenset(
    ["", "na", "n.a.", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", ".", "-", "--", "?", "\u2013"]
)
_BEGINS_AS_VALUE = re.compile(r"(?i)[<>\u2264\u2265=\s]*[-+\u2212]?([.,]?\d|inf(inity)?$)|[a-z]{3,9}\.? \d.*\d{4}")
_THOUSANDS = {".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\u2019]\d{3})+(\.\d*)?")}
_THOUSANDS[","] = re.compile(r"[-+]?[1-9]\d{0,2}([. '\u2019]\d{3})+(,\d*)?")
# What loggers and archives write where there is no value: -99, 9999, -999.99, -999.25 and the like.
_MISSING_CODE = re.compile(r"(-99|-?999)9*(\.(9+|25))?|-32768|-?1e\+30|-?9\.(9|91|96921)e\+3[67]")


class CellError(ValueError):
    """The cell in `row` cannot be read, for the reason in `problem`."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def is_value(cell: str) -> bool:
    """Whether the cell begins as a number, a date or a time does. This tells data from names and notes."""
    return bool(_BEGINS_AS_VALUE.match(cell))


def to_number(cell: str, mark: str) -> float | None:
    """The cell's value if `mark` is the decimal mark, or None if it is then no number."""
    if re.search("[_¹²³⁰-⁹]", cell):  # float() would take these for digits
        return None
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if _THOUSANDS[mark].fullmatch(cell):
        cell = re.sub(rf"[^-\d{mark}]", "", cell)
    try:
        return None if mark == "," and "." in cell else float(cell.replace(mark, "."))
    except ValueError:
        return None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark shown by the first cell that has only one reading, as 0,25 has and 1,234 has not."""
    for cell in cells:
        if "," in cell or "." in cell:
            marks = [mark for mark in ".," if to_number(cell.lstrip("<>= "), mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def to_numbers(cells: Sequence[str], mark: str | None) -> np.ndarray:
    """Empty cells become NaN. With no `mark`, a cell that has two readings is an error."""
    spelled = "\n".join(cells)
    if mark and not re.search(rf"[^-+eE0-9\n{mark}]", spelled):
        try:
            return np.array([cell or "nan" for cell in spelled.replace(mark, ".").split("\n")], float).reshape(
                len(cells)
            )
        except ValueError:
            pass  # the loop finds the cell
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if not cell:
            continue
        value = to_number(cell, mark or ".")
        if value is None and decimal_mark([cell]) and not cell.startswith(("<", ">")):
            raise CellError(row, f"does not have the decimal mark {mark!r} of the other cells; use one mark")
        if value is None:
            raise CellError(row, "is not a number; correct it, name it with --missing, or start the line with #")
        if mark is None and value != to_number(cell, ","):
            raise CellError(row, "could have a decimal mark or a thousands mark; give --decimal point or comma")
        values[row] = value
    return values


def require_no_missing_code(values: np.ndarray) -> None:
    """Refuses a usual code for a missing value, such as -999, if it lies far from the other values."""
    if not (np.abs(values) >= 99).any():
        return
    distinct = np.unique(values[np.isfinite(values)])
    for code, others in ((distinct[:1], distinct[1:]), (distinct[-1:], distinct[:-1])):
        if not (len(others) and _MISSING_CODE.fullmatch(text := f"{code[0]:.10g}")):
            continue
        rows, nearest = np.flatnonzero(values == code), others[np.abs(others - code).argmin()]
        # A decay may well start at 999, so a lone positive code must stand out more than a negative one.
        gap = 10 if code > 0 and len(rows) == 1 else 2
        if nearest / code < 1 / gap and (nearest or code < 0):
            remedy = f"give --missing {text} if it is one, and --missing none if it was measured"
            raise CellError(rows[0], f"looks like a code for a missing value; {remedy}")
