"""Finds the header and the rows of data in a text file or a workbook."""

import csv
import io
import itertools
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...surrogate.support.errors import InputError, suggest
from ...surrogate.support.files import PathLike, read_bytes, read_text
from .cells import MISSING, is_date, is_number

MAX_FILE_BYTES = 200 * 2**20
MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 20_000_000
_HEADER_WITHIN = 200

Line = tuple[int, list[str]]
Recognise = Callable[[list[str]], int]


@dataclass
class Sheet:
    header: list[str]
    lines: list[int]
    columns: list[tuple[str, ...]]
    separator: str


def read_sheet(path: PathLike, recognise: Recognise, sheet: str | None) -> Sheet:
    """`recognise(cells)` counts the wanted names in a row, which tells the header from titles and notes."""
    name = os.fspath(path)
    if Path(name).suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{name}: this format is not supported; save it as .xlsx or as CSV.")
    try:
        if Path(name).suffix.lower() in (".xlsx", ".xlsm"):
            return _read_workbook(name, recognise, sheet)
        text = read_text(path, MAX_FILE_BYTES, "data file")
        headers = {separator: _find_header(_split(text, separator), recognise) for separator in ",;\t| "}
        separator = max(headers, key=lambda key: headers[key][0])
        return _collect(name, _split(text, separator), headers[separator][1], separator)
    except csv.Error as error:
        raise InputError(f"{name} is not a table: {error}. Look for a quotation mark that is not closed.") from None


def _split(text: str, separator: str) -> Iterator[Line]:
    lines = io.StringIO(text, newline=None)
    # A quotation mark in a comment must not swallow the lines after it.
    tidy = (line.replace('"', "") if line.startswith("#") else line for line in lines)
    if separator == " ":
        tidy = (line.replace("\t", " ").strip() for line in tidy)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def _read_workbook(name: str, recognise: Recognise, wanted: str | None) -> Sheet:
    import openpyxl

    content = io.BytesIO(read_bytes(name, MAX_FILE_BYTES, "data file"))

    def rows(title: str) -> Iterator[Line]:
        book[title].reset_dimensions()
        for number, row in enumerate(book[title].iter_rows(values_only=True), 1):
            if number > MAX_ROWS:
                raise InputError(f"{name} is too large: a table may have {MAX_ROWS:,} rows.")
            yield number, ["" if cell is None else str(cell).strip() for cell in row]

    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{name} is too large: a workbook may unpack to {MAX_FILE_BYTES // 2**20} MB.")
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        titles = [sheet.title for sheet in book.worksheets]
        if wanted is not None and wanted not in titles:
            raise InputError(f"{name} has no sheet {wanted!r}. {suggest(wanted, titles)}")
        headers = {title: _find_header(rows(title), recognise) for title in ([wanted] if wanted else titles)}
        best = max(score[:2] for score, _ in headers.values())
        fitting = [title for title, (score, _) in headers.items() if score[:2] == best]
        if len(fitting) > 1 and any(best):
            raise InputError(f"{name} has data in the sheets {', '.join(fitting)}; choose one with --sheet.")
        return _collect(name, rows(fitting[0]), headers[fitting[0]][1], "")
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError, EOFError):
        raise InputError(f"{name} is not a readable Excel workbook; save it again as .xlsx or as CSV.") from None


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "```")) and cells[0].casefold() not in MISSING and not cells[0].endswith("!")


def _uncommented(cells: list[str]) -> list[str]:
    """`numpy.savetxt` writes its header as a comment."""
    return cells[1:] if cells[0] == "#" else [cells[0].removeprefix("#").strip(), *cells[1:]]


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _find_header(lines: Iterable[Line], recognise: Recognise) -> tuple[tuple[int, ...], int]:
    """The score and the line number of the row that looks most like a header."""
    top = list(itertools.islice(((n, cells[:MAX_COLUMNS]) for n, cells in lines if any(cells)), _HEADER_WITHIN))
    has_values = [not _is_comment(cells) and len(cells) > 1 and any(map(_is_value, cells)) for _, cells in top]
    best: tuple[tuple[int, ...], int] = ((0, 0, 0, 0), 0)
    for i, (number, cells) in enumerate(top):
        names = [
            cell for cell in _uncommented(cells) if cell and cell.casefold() not in MISSING and not _is_value(cell)
        ]
        if len(cells) > 1 and names:
            score = (int(any(has_values[i + 1 :])), recognise(names), int(not _is_comment(cells)), len(names))
            best = max(best, (score, number), key=lambda candidate: candidate[0])
    return best


def _collect(name: str, lines: Iterable[Line], header_line: int, separator: str) -> Sheet:
    if not header_line:
        raise InputError(f"{name} holds no table; it needs a line of column names, such as t,x, and rows of data.")
    header: list[str] = []
    body: list[Line] = []
    for number, cells in lines:
        if number == header_line:
            header = cells
        elif number > header_line and any(cells) and cells != header:
            body.append((number, cells))
            if len(body) > MAX_ROWS or len(header) > MAX_COLUMNS or len(body) * len(header) > MAX_CELLS:
                limits = f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
                raise InputError(f"{name} is too large: a table may have {limits}.")
    # If every row starts with #, that is part of a label.
    body = [line for line in body if not _is_comment(line[1])] or [line for line in body if len(line[1]) == len(header)]
    if body and not any(map(_is_value, body[0][1])):
        del body[0]  # units
    if not body:
        raise InputError(f"{name} has column names and no rows of data.")
    if header[0] != "#" or len(body[0][1]) < len(header):
        header = _uncommented(header)
    if separator in (" ", "\t") and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
        header = ["", *header]  # R writes row names without a heading
    width = len(header)
    for number, cells in body:
        if len(cells) != width:
            if separator and (any(cells[width:]) or separator == " "):
                raise InputError(
                    f"{name} line {number} has {len(cells)} fields, and the header has {width}. "
                    "Put quotes around a cell that holds the separator, and NA in a missing one."
                )
            cells[:] = cells[:width] + [""] * (width - len(cells))
    return Sheet(
        header, [number for number, _ in body], list(zip(*(cells for _, cells in body), strict=True)), separator
    )
