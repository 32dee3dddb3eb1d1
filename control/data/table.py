"""A table of measurements from CSV, TSV, Excel or a DataFrame, with its columns matched to a model's names."""

from __future__ import annotations

import contextlib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...surrogate.support.errors import InputError, shorten, suggest
from .cells import MISSING, CellError, days, decimal_mark, is_date, to_days, to_numbers
from .sheets import MAX_ROWS, read_sheet

_TIME_UNITS = ("date", "datetime", "timestamp", "year", "month", "week", "day", "hour", "minute", "second")
_TIME_WORDS = {"time", "times", *_TIME_UNITS, *(unit + "s" for unit in _TIME_UNITS)}
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ",", None: None}


def _simplified(name: str) -> str:
    """Without letter case, a unit in brackets, or the marks between words."""
    name = re.sub(r"(?<=.)\s*[(\[][^()\[\]]*[)\]]$", "", unicodedata.normalize("NFKC", name[:200]).strip())
    return re.sub(r"[\s_.\-]+", "", name).casefold()


def read_table(
    data: Any,
    names: Iterable[str],
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
) -> Table:
    """`data` is a path, a DataFrame or a dict of columns. `names` are those that will be looked up.

    `columns` maps such a name to its heading. `decimal` ("point" or "comma") and `dates` ("day-first" or
    "month-first") are needed only where the cells leave both open.
    """
    names, columns = list(names), {name: str(heading) for name, heading in (columns or {}).items()}
    if "time" in columns and "time" not in names:
        columns["t"] = columns.pop("time")
    for name in columns:
        if name not in names:
            raise InputError(f"--column {name}: the model reads nothing of that name. {suggest(name, names)}")
    if decimal not in _DECIMALS or dates not in (None, "day-first", "month-first"):
        raise InputError("--decimal takes point or comma, and --dates takes day-first or month-first.")
    if isinstance(data, str | os.PathLike):
        wanted = {_simplified(name) for name in [*names, *columns.values()]} | _TIME_WORDS
        found = read_sheet(data, lambda cells: len(wanted.intersection(map(_simplified, cells))), sheet)
        table = Table(os.fspath(data), found.header, found.columns, found.lines, found.separator, names, columns)
    else:
        frame = _frame(data)
        header = [str(heading).strip() for heading in frame.columns]
        table = Table("The data", header, [column for _, column in frame.items()], None, "", names, columns)
    table.options = _DECIMALS[decimal], dates
    return table


def _frame(data: Any) -> pd.DataFrame:
    try:
        frame = (
            data
            if isinstance(data, pd.DataFrame)
            else pd.DataFrame(data.to_dict() if hasattr(data, "to_dict") else dict(data))
        )
    except (TypeError, ValueError):
        raise InputError("The data must be a path, a DataFrame, or a dict of columns of equal length.") from None
    if frame.empty:
        raise InputError("The data has no rows.")
    if len(frame) > MAX_ROWS:
        raise InputError(f"The data is too large: a table may have {MAX_ROWS:,} rows.")
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("date")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


class Table:
    """Columns are known by their position, which `find` gives for a name."""

    def __init__(
        self,
        source: str,
        header: list[str],
        cells: Sequence[Any],
        lines: list[int] | None,
        separator: str,
        names: list[str],
        renamed: Mapping[str, str],
    ) -> None:
        self.source, self.header, self.rows = source, header, len(cells[0])
        self.options: tuple[str | None, str | None] = None, None
        self._cells, self._lines, self._separator, self._renamed = cells, lines, separator, renamed
        self._exact = {renamed.get(name, name) for name in names}
        self._used: set[int] = set()

    def place(self, row: int) -> str:
        return f"{self.source}, row {row}" if self._lines is None else f"{self.source} line {self._lines[row]}"

    def unused(self) -> list[str]:
        return [heading for i, heading in enumerate(self.header) if heading and i not in self._used]

    def find(self, name: str) -> int | None:
        """A heading spelled exactly as the name wins; one that is spelled as another name is left to that."""
        heading = self._renamed.get(name, name)
        matches = [i for i, other in enumerate(self.header) if other == heading] or self._loosely(
            {_simplified(heading)}
        )
        if not matches and name in self._renamed:
            raise InputError(f"{self.source} has no column {heading!r}. {suggest(heading, self.header)}")
        return self._only(name, matches)

    def require(self, name: str, role: str = "") -> int:
        column = self.find(name)
        if column is None:
            raise InputError(
                f"{self.source} has no column for {role}{name}; name one with --column {name}=COLUMN. "
                f"Its columns are {shorten(self.header, 200)}."
            )
        return column

    def time_column(self) -> int:
        if "t" not in self._renamed and "t" not in self.header:
            timed = [i for i, heading in enumerate(self.header) if re.match(r"(?i)time[\s_./,]", heading)]
            for matches in (self._loosely({"time"}), self._loosely({"t"}), self._loosely(_TIME_WORDS), timed):
                if (column := self._only("t", matches)) is not None:
                    return column
        return self.require("t", "the time ")

    def _loosely(self, simple: set[str]) -> list[int]:
        return [i for i, other in enumerate(self.header) if other not in self._exact and _simplified(other) in simple]

    def _only(self, name: str, matches: list[int]) -> int | None:
        if len(matches) > 1:
            listed = " and ".join(repr(self.header[i]) for i in matches[:5])
            raise InputError(
                f"{self.source}: the columns {listed} could each be {name}; rename one, or give --column {name}=COLUMN."
            )
        self._used.update(matches)
        return matches[0] if matches else None

    def numbers(self, column: int, complete: bool = False) -> np.ndarray:
        """NaN stands for a missing cell, which is an error if the column has to be `complete`."""
        cells = self._cells[column]
        with self._reading(column):
            if isinstance(cells, pd.Series) and cells.dtype.kind in "fiub":
                values = cells.to_numpy(float, na_value=np.nan)
            else:
                values = to_numbers(self._text(column), self.options[0] or self._decimal)
            for row in np.flatnonzero(np.abs(values) > 1e150)[:1]:
                raise CellError(row, "is infinite or beyond 1e150; correct it or empty the cell")
            for row in np.flatnonzero(np.isnan(values) & complete)[:1]:
                raise CellError(row, "is missing; fill it in or remove the row")
        return values

    def holds_dates(self, column: int) -> bool:
        cells = self._cells[column]
        if isinstance(cells, pd.Series) and cells.dtype.kind != "O":
            return cells.dtype.kind == "M"
        return is_date(next((cell for cell in self._text(column) if cell.casefold() not in MISSING), ""))

    def times(self, column: int) -> np.ndarray:
        """Numbers as they are, and dates as days since 1970."""
        cells = self._cells[column]
        if not self.holds_dates(column):
            return self.numbers(column)
        if isinstance(cells, pd.Series) and cells.dtype.kind == "M":
            return days(cells)
        with self._reading(column):
            return to_days(self._text(column), self.options[1])

    def labels(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the distinct labels, which are in order of appearance; -1 for an empty cell."""
        cells = self._cells[column]
        codes, distinct = pd.factorize(cells if isinstance(cells, pd.Series) else np.array(cells, object))
        # Subject 1 is the same when a spreadsheet has written 1.0.
        texts = [re.sub(r"^(\d+)\.0$", r"\1", str(label).strip()) or None for label in distinct]
        merged, labels = pd.factorize(np.array([*texts, None], object))
        return merged[codes], list(labels)

    def _text(self, column: int) -> Sequence[str]:
        cells = self._cells[column]
        if isinstance(cells, pd.Series):
            return ["" if absent else str(cell).strip() for cell, absent in zip(cells, cells.isna(), strict=True)]
        return cells

    @cached_property
    def _decimal(self) -> str | None:
        texts = [self._text(i) for i, c in enumerate(self._cells) if not hasattr(c, "dtype") or c.dtype.kind == "O"]
        if self._separator != ";" and not any("," in "".join(cells) for cells in texts):
            return "."
        mark = decimal_mark([texts[i] for i in sorted(self._used) if len(texts) == len(self._cells)] + texts)
        return mark or (
            None if self._separator == ";" or any("," in "".join(self._text(i)) for i in self._used) else "."
        )

    @contextlib.contextmanager
    def _reading(self, column: int) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            cell = shorten(self._text(column)[error.row])
            raise InputError(
                f"{self.place(error.row)}, column {self.header[column]}: {cell} {error.problem}."
            ) from None
