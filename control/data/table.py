"""A table from CSV, TSV, Excel or a DataFrame, with its columns matched to a model's names."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...surrogate.support.errors import InputError, shorten, suggest
from . import headings
from .cells import MISSING, CellError, decimal_mark, is_value, require_no_missing_code, to_number, to_numbers
from .headings import simplified, split_unit
from .sheets import MAX_COLUMNS, MAX_ROWS, Sheet, listed_lines, read_sheet

READING_OPTIONS = ("columns", "sheet", "decimal", "dates", "time_unit", "missing")
DATE_ORDERS = ("day-first", "month-first", "year-first")
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ",", None: None}
_VALUE_WORDS = frozenset(["value", "values", "measurement", "result", "dv"])
_LIMIT = re.compile(r"([<\u2264]|[>\u2265])=?\s*")


@dataclass(frozen=True)
class _Options:
    columns: Mapping[str, list[str]]
    decimal: str | None
    dates: str | None
    time_unit: str | None
    missing: list[str]


@dataclass(frozen=True)
class Places:
    """Names rows as their user knows them: by their lines in a file, or else by their indices."""

    lines: Sequence[int] | None = None

    def __call__(self, *rows: int) -> str:
        lines = self.lines
        return listed_lines(rows, "row") if lines is None else listed_lines([lines[row] for row in rows], "line")


def read_table(
    data: Any,
    names: Iterable[str],
    columns: Mapping[str, str | Sequence[str]] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    time_unit: str | None = None,
    missing: Any = None,
) -> Table:
    """`data` is a path, a DataFrame or a dict of columns. `names` are those that will be looked up.

    - `columns` maps such a name to its heading, or to several headings that hold replicates.
    - `decimal` ("point" or "comma") and `dates` ("day-first", "month-first" or "year-first") are needed only
      where the cells leave the choice open.
    - `time_unit` ("s", "min", "h" or "day") is the unit in which dates, clock times and durations count.
    - `missing` is a code for a missing value, such as -999 or "n.d.", or a list of them.
    """
    names, renamed = list(names), {name: _texts(given) for name, given in (columns or {}).items()}
    if "time" in renamed and "time" not in names:
        renamed["t"] = renamed.pop("time")
    for name in renamed.keys() - {*names, "t", "value"}:
        raise InputError(f"--column {name}: the model reads nothing of that name. {suggest(name, names)}")
    if decimal not in _DECIMALS or dates not in (None, *DATE_ORDERS):
        raise InputError("--decimal takes point or comma, and --dates takes day-first, month-first or year-first.")
    unit = None if time_unit is None else headings.time_unit(str(time_unit))
    if time_unit is not None and unit not in headings.SECONDS_IN:
        raise InputError(f"--time-unit takes s, min, h or day, not {shorten(time_unit)}.")
    if isinstance(data, str | os.PathLike):
        wanted = {*map(simplified, itertools.chain(names, *renamed.values())), *headings.TIME_WORDS, *_VALUE_WORDS}
        found = read_sheet(data, lambda cells: len(wanted.intersection(map(simplified, cells))), sheet)
    else:
        found = _from_frame(data)
    return Table(found, names, _Options(renamed, _DECIMALS[decimal], dates, unit, _texts(missing)))


def _texts(given: Any) -> list[str]:
    several = given if isinstance(given, list | tuple | set) else [] if given is None else [given]
    return list(dict.fromkeys(str(item).strip() for item in several))


def _from_frame(data: Any) -> Sheet:
    try:
        frame = (
            data
            if isinstance(data, pd.DataFrame)
            else pd.DataFrame(data.to_dict() if hasattr(data, "to_dict") else dict(data))
        )
    except (TypeError, ValueError):
        raise InputError("The data must be a path, a DataFrame, or a dict of columns of equal length.") from None
    if not 0 < len(frame) <= MAX_ROWS or frame.empty:
        raise InputError(f"The data has {'no' if frame.empty else 'too many'} rows; it may have 1 to {MAX_ROWS:,}.")
    if frame.index.dtype.kind in "Mm" and frame.index.name is None:
        frame = frame.rename_axis("date" if frame.index.dtype.kind == "M" else "time")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    return Sheet("The data", [str(name).strip() for name in frame.columns], [column for _, column in frame.items()])


class Table:
    """Columns are known by their position, which `find` gives for a name. `notes` tell what was left out."""

    def __init__(self, sheet: Sheet, names: list[str], options: _Options) -> None:
        self.source, self.header, self.rows = sheet.source, list(sheet.header), len(sheet.columns[0])
        self.options, self.notes = options, list(sheet.notes)
        self.used: set[int] = set()
        self.places = Places(sheet.lines)
        self._texts: dict[int, list[str]] = {}
        self._sheet, self._cells, self._names = sheet, list(sheet.columns), names
        self._claimed = {heading for name in names for heading in self._headings(name)}

    def place(self, row: int) -> str:
        return f"{self.source}{',' * (self.places.lines is None)} {self.places(row)}"

    def leave_out(self, rows: np.ndarray, reason: str) -> None:
        """Notes the rows of this mask, if there are any."""
        if rows.any():
            self.notes.append(f"Not used: {self.places(*np.flatnonzero(rows).tolist())} ({reason}).")

    def unused(self) -> list[str]:
        return [heading for i, heading in enumerate(self.header) if heading and i not in self.used]

    def unclaimed(self) -> list[int]:
        """The columns that stand for none of the names but the time."""
        taken = {i for name in self._names if name != "t" for h in self._headings(name) for i in self._matches(h)}
        return [i for i, heading in enumerate(self.header) if heading and i not in taken]

    def has(self, name: str) -> bool:
        return any(map(self._matches, self._headings(name)))

    def find_all(self, name: str) -> list[int]:
        """The columns of a name. Several are replicates: they have the same heading, or were each asked for."""
        found = []
        for heading in self._headings(name):
            matches = self._matches(heading)
            if not matches and name in self.options.columns:
                raise InputError(f"{self.source} has no column {heading!r}. {suggest(heading, self.header)}")
            if len({self.header[i] for i in matches}) > 1:
                self.choose(name, matches)
            found += matches
        self.used.update(found)
        return found

    def find(self, name: str) -> int | None:
        return self.choose(name, self.find_all(name))

    def require(self, name: str, role: str = "") -> int:
        if (column := self.find(name)) is None:
            raise self.lacks(name, role)
        return column

    def lacks(self, name: str, role: str = "") -> InputError:
        return InputError(
            f"{self.source} has no column for {role}{name}; name one with --column {name}=COLUMN. "
            f"Its columns are {shorten(self.header, 200)}."
        )

    def choose(self, name: str, candidates: list[int]) -> int | None:
        """The only candidate, if there is one."""
        if len(candidates) > 1:
            listed = " and ".join(repr(self.header[i]) for i in candidates[:5])
            raise InputError(
                f"{self.source}: the columns {listed} could each be {name}; rename one, or give --column {name}=COLUMN."
            )
        self.used.update(candidates)
        return candidates[0] if candidates else None

    def _headings(self, name: str) -> list[str]:
        return self.options.columns.get(name, [name])

    def _matches(self, wanted: str, among: Sequence[str] | None = None) -> list[int]:
        """The closest spelling wins, and a heading that spells another name is left to that."""
        header = self.header if among is None else among
        alike = [i for i, heading in enumerate(header) if simplified(heading) == simplified(wanted)]
        if not alike:
            return []
        bare = {i: split_unit(header[i])[0] for i in alike if header[i] not in self._claimed}
        return (
            [i for i in alike if header[i] == wanted]
            or [i for i, name in bare.items() if name == wanted]
            or [i for i, name in bare.items() if name not in self._claimed]
        )

    def widen(self, names: Sequence[str], numbered: Mapping[str, Sequence[str]] | None = None) -> np.ndarray:
        """If this is a long table, with a column of names and one of values, gives each of `names` a column.

        A column of `numbered` may give a name by its place in that list, from 1. Returns the rows of other names.
        """
        wanted = [heading for name in names if not self.has(name) for heading in self._headings(name)]
        free = [i for i in self.unclaimed() if i not in self.used]
        lists = {i: items for name, items in (numbered or {}).items() for i in self._matches(name)}
        found = {}
        for column in [i for i in free if self.kind(i) == "O" and i not in lists] + list(lists):
            codes, labels = self.labels(column)
            places = {str(place): name for place, name in enumerate(lists.get(column, ()), 1)}
            labels = [places.get(label, label) for label in labels[:MAX_COLUMNS]]
            matches = {heading: self._matches(heading, labels) for heading in wanted}
            if named := {heading: np.isin(codes, among) for heading, among in matches.items() if among}:
                found[column] = named
        naming = next(iter(found), None)
        if naming is None:
            return np.zeros(self.rows, bool)
        numeric = [i for i in free if i not in found and any(map(is_value, self.text(i)))]
        worded = [i for i in numeric if simplified(self.header[i]) in _VALUE_WORDS]
        values = self.find("value") if "value" in self.options.columns else self.choose("value", worded or numeric)
        if values is None:
            raise self.lacks("value", "the ")
        for heading, rows in found[naming].items():
            self._cells.append(self.series(values).where(rows))
            self.header.append(heading)
        self.used.add(naming)
        self.notes.append(f"A long table: names in {self.header[naming]!r}, values in {self.header[values]!r}.")
        return ~np.any(list(found[naming].values()), axis=0)

    def numbers(self, column: int, complete: bool = False, coded: bool = True) -> np.ndarray:
        """NaN stands for a missing cell, which is an error if the column has to be `complete`.

        Codes for missing values count only in a column that is `coded`: a time or a flag may well be -1 or 0.
        """
        with self.reading(column):
            values = self._numbers(column, None, coded)
            for row in np.flatnonzero(np.isnan(values) & complete)[:1]:
                raise CellError(row, "is missing; fill it in or remove the row")
        return values

    def measurements(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The values, and -1, 0 or 1 for each: a cell such as <0.05 gives the limit 0.05, and -1."""
        sides = np.zeros(self.rows, np.int8)
        if self.kind(column) in "fiub" or not re.search("[<>\u2264\u2265]", "".join(self.text(column))):
            return self.numbers(column), sides
        cells = list(self.text(column))
        for row in [row for row, cell in enumerate(cells) if cell[:1] in tuple("<>\u2264\u2265")]:
            sides[row] = -1 if cells[row][0] in "<\u2264" else 1
            cells[row] = _LIMIT.sub("", cells[row], count=1) or "<"
        with self.reading(column):
            return self._numbers(column, cells, True), sides

    def _numbers(self, column: int, cells: list[str] | None, coded: bool) -> np.ndarray:
        if self.kind(column) in "fiub":
            values = self._cells[column].to_numpy(float, na_value=np.nan, copy=True)  # type: ignore[attr-defined]
        else:
            values = to_numbers(cells or self.text(column), self.options.decimal or self._decimal_mark(column))
        if coded:
            for code in self.options.missing:
                values[values == to_number(code, "," if "," in code else ".")] = np.nan
            for row in np.flatnonzero(np.abs(values) > 1e150)[:1]:
                raise CellError(row, "is infinite or beyond 1e150; correct it or empty the cell")
            if "none" not in map(str.casefold, self.options.missing):
                require_no_missing_code(values)
        return values

    def labels(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the distinct labels, which are in order of appearance; -1 for an empty cell."""
        codes, distinct = pd.factorize(pd.Series(self._cells[column], dtype=None if self.kind(column) != "O" else "O"))
        # Subject 1 is the same when a spreadsheet has written 1.0.
        texts = [
            re.sub(r"^(\d+)\.00?$", r"\1", unicodedata.normalize("NFC", str(label).strip())) or None
            for label in distinct
        ]
        merged, labels = pd.factorize(np.array([*texts, None], object))
        return merged[codes], list(labels)

    def groups(self, column: int) -> tuple[np.ndarray, list[str]]:
        """As `labels`. A label that stands once, beside one that is spelled nearly alike, may be a slip."""
        codes, labels = self.labels(column)
        counts = np.bincount(codes[codes >= 0], minlength=len(labels)).tolist()
        plain = [unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in labels]
        usual = {key: label for key, label, count in zip(plain, labels, counts, strict=True) if count > 1}
        for code, key in enumerate(plain):
            if counts[code] == 1 and key in usual:
                raise InputError(
                    f"{self.place(int(np.argmax(codes == code)))}: {shorten(labels[code])} is the only row of its "
                    f"group, and may be meant as {shorten(usual[key])}; spell the two alike, or clearly apart."
                )
        return codes, labels

    def kind(self, column: int) -> str:
        """NumPy's letter for the column's type. Cells from a file are text, or "O"."""
        cells = self._cells[column]
        return cells.dtype.kind if isinstance(cells, pd.Series) else "O"

    def series(self, column: int) -> pd.Series:
        """A DataFrame's column as it is, or else the text."""
        return pd.Series(self.text(column), dtype=object) if self.kind(column) == "O" else self._cells[column]

    def text(self, column: int) -> list[str]:
        """The cells, with every word for a missing value made empty."""
        if column not in self._texts:
            absent = MISSING.union(code.casefold() for code in self.options.missing if not is_value(code))
            cells = self._cells[column]
            cells = [str(cell).strip() for cell in cells.tolist()] if isinstance(cells, pd.Series) else cells
            self._texts[column] = ["" if cell.casefold() in absent else cell for cell in cells]
        return self._texts[column]

    def _decimal_mark(self, column: int) -> str | None:
        """If no cell shows it, it is the point, unless commas in cells or semicolons between them put that in doubt."""
        cells = self.text(column)
        if "," in (text := "".join(cells)) or ("." in text and self._sheet.separator == ";"):
            return decimal_mark(cells) or self._shown_mark
        return (
            "." if "." not in text or self._sheet.separator == "," else decimal_mark(cells) or self._shown_mark or "."
        )

    @cached_property
    def _shown_mark(self) -> str | None:
        """The decimal mark that other columns show."""
        return decimal_mark(cell for i in range(len(self.header)) if self.kind(i) == "O" for cell in self.text(i))

    @contextlib.contextmanager
    def reading(self, column: int) -> Iterator[None]:
        """Gives a `CellError` its place in the table."""
        try:
            yield
        except CellError as error:
            cell = shorten(str(list(self._cells[column])[error.row]))
            raise InputError(
                f"{self.place(error.row)}, column {self.header[column]}: {cell} {error.problem}."
            ) from None
