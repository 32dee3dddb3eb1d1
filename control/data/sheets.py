"""Finds the header and the rows of data among the lines of a text file or a workbook."""

import csv
import io
import itertools
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...surrogate.support.errors import InputError, suggest
from ...surrogate.support.files import PathLike, read_bytes, read_text
from .cells import is_missing, is_value
from .headings import is_unit

MAX_FILE_BYTES = 200 * 2**20
MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 20_000_000
_HEADER_WITHIN = 200
_SUMMARY = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg|median|min|max|sd|std|stdev|count)\W*")

Line = tuple[int, list[str]]
Recognise = Callable[[list[str]], int]


@dataclass
class Sheet:
    """The cells of a table by column. `lines` numbers its rows, and `notes` tell of the lines that were left out."""

    source: str
    header: list[str]
    columns: list[Sequence[Any]]
    lines: list[int] | None = None
    separator: str = ""
    notes: list[str] = field(default_factory=list)


def read_sheet(path: PathLike, recognise: Recognise, sheet: str | None) -> Sheet:
    """`recognise(cells)` counts the wanted names in a row, which tells the header from titles and notes."""
    name = os.fspath(path)
    if name.lower().endswith((".xls", ".ods", ".numbers")):
        raise InputError(f"{name}: this format is not supported; save it as .xlsx or as CSV.")
    if name.lower().endswith((".xlsx", ".xlsm")):
        return _read_workbook(name, recognise, sheet)
    text = read_text(path, MAX_FILE_BYTES, "data file")
    try:
        headers = {mark: _find_header(_split(text, mark), recognise, mark) for mark in ",;\t| "}
        separator = max(headers, key=lambda mark: headers[mark][0])
        return _collect(name, _split(text, separator), headers[separator][1], separator)
    except csv.Error as error:
        raise InputError(f"{name} is not a table: {error}. Look for a quotation mark that is not closed.") from None


def listed_lines(numbers: Sequence[int], word: str = "line") -> str:
    """Such as "lines 2, 5 and 9", or "40 lines from 2 to 90"."""
    if len(numbers) > 4:
        return f"{len(numbers):,} {word}s from {numbers[0]} to {numbers[-1]}"
    *first, last = map(str, numbers)
    return f"{word}s {', '.join(first)} and {last}" if first else f"{word} {last}"


def _split(text: str, separator: str) -> Iterator[Line]:
    # A quotation mark in a comment must not swallow the lines after it.
    lines = (line.replace('"', "") if line.startswith("#") else line for line in io.StringIO(text, newline=None))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, list(map(str.strip, cells))) for cells in reader)


def _read_workbook(name: str, recognise: Recognise, wanted: str | None) -> Sheet:
    import openpyxl

    def rows(title: str) -> Iterator[Line]:
        book[title].reset_dimensions()
        for number, row in enumerate(book[title].iter_rows(values_only=True), 1):
            _require_room(name, number, 1)
            yield number, ["" if cell is None else str(cell).strip() for cell in row]

    content = io.BytesIO(read_bytes(name, MAX_FILE_BYTES, "data file"))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{name} is too large: a workbook may unpack to {MAX_FILE_BYTES // 2**20} MB.")
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        titles = [sheet.title for sheet in book.worksheets]
        if wanted is not None and wanted not in titles:
            raise InputError(f"{name} has no sheet {wanted!r}. {suggest(wanted, titles)}")
        headers = {title: _find_header(rows(title), recognise, "") for title in ([wanted] if wanted else titles)}
        best = max(score[:2] for score, _ in headers.values())
        chosen, *others = [title for title, (score, _) in headers.items() if score[:2] == best]
        if others and any(best):
            raise InputError(f"{name} has data in the sheets {', '.join([chosen, *others])}; choose one with --sheet.")
        return _collect(f"{name}, sheet {chosen}," if titles[1:] else name, rows(chosen), headers[chosen][1], "")
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError, EOFError):
        raise InputError(f"{name} is not a readable Excel workbook; save it again as .xlsx or as CSV.") from None


def _require_room(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        limits = f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        raise InputError(f"{name} is too large: a table may have {limits}.")


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    """Without empty lines and ruled ones."""
    return (line for line in lines if "".join(line[1]).strip("-=:+`"))


def _is_comment(cells: list[str]) -> bool:
    """Excel's #N/A and #DIV/0! are cells."""
    return cells[0].startswith("#") and not is_missing(cells[0]) and not cells[0].endswith("!")


def _names(cells: list[str], width: int) -> list[str]:
    """A header without the mark of a comment, which `numpy.savetxt` and NONMEM's users put there."""
    return cells[1:] if cells[0] == "#" and len(cells) > width else [cells[0].removeprefix("#").strip(), *cells[1:]]


def _find_header(lines: Iterable[Line], recognise: Recognise, separator: str) -> tuple[tuple[int, ...], int]:
    """The score and the line number of the first row that looks most like a header, or line 0 if none does."""
    top = list(itertools.islice(((n, cells[:MAX_COLUMNS]) for n, cells in _filled(lines)), _HEADER_WITHIN))
    widths = [len(cells) * (not _is_comment(cells) and any(map(is_value, cells))) for _, cells in top]
    best: tuple[tuple[int, ...], int] = (), 0
    for i, (number, cells) in enumerate(top):
        width = next((width for width in widths[i + 1 :] if width > 1), 0)
        cells = _names(cells, width)
        names = [cell for cell in cells if re.search(r"\w", cell) and not is_missing(cell) and not is_value(cell)]
        # Any sentence splits at its spaces, so there the rows below must have as many fields.
        heads_data = width > 0 and (separator != " " or width - len(cells) in (0, 1))
        score = heads_data, recognise(names), not _is_comment(top[i][1]), len(names)
        if len(cells) > 1 and names and score > best[0]:
            best = score, number
    return best


def _collect(name: str, lines: Iterable[Line], header_line: int, separator: str) -> Sheet:
    if not header_line:
        raise InputError(f"{name} holds no table; it needs a line of column names, such as t,x, and rows of data.")
    left_out: dict[str, list[int]] = {"above the header": [], "repeats of the header": []}
    header: list[str] = []
    body: list[Line] = []
    for number, cells in _filled(lines):
        if number < header_line:
            left_out["above the header"].append(number)
        elif number == header_line:
            header = cells
        elif cells == header:
            left_out["repeats of the header"].append(number)
        else:
            body.append((number, cells))
            if len(body) % 1000 == 1:
                _require_room(name, len(body), len(header))
    # If every row starts with #, that is part of a label.
    if not all(_is_comment(cells) and len(cells) == len(header) for _, cells in body):
        left_out["comments"] = [number for number, cells in body if "#" in cells[0] and _is_comment(cells)]
        body = [line for line in body if not _is_comment(line[1])] if left_out["comments"] else body
    if body and not any(map(is_value, body[0][1])) and (not body[0][1][0] or any(map(is_unit, body[0][1]))):
        number, units = body.pop(0)
        left_out["units"] = [number]
    else:
        units = []
    if not body:
        raise InputError(f"{name} has column names and no rows of data.")
    end = _end_of_data(body)
    left_out["notes below the data"], body = [number for number, _ in body[end:]], body[:end]
    header = _names(header, len(body[0][1]))
    if separator in (" ", "\t") and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
        header = ["", *header]  # R writes row names without a heading
    for i, unit in enumerate(units[: len(header)]):
        if not is_missing(unit) and not header[i].endswith((")", "]")):
            header[i] += f" [{unit.strip('()[]')}]"
    for (previous, _), (number, cells) in itertools.pairwise([(header_line, header), *body]):
        if len(cells) != len(header) or number > previous + 1:
            cells[:] = _fitted(f"{name} line {number}", cells, len(header), separator)
    columns: list[Sequence[Any]] = [[cells[i] for _, cells in body] for i in range(len(header))]
    notes = [f"Not read as data: {listed_lines(numbers)} ({kind})." for kind, numbers in left_out.items() if numbers]
    return Sheet(name, header, columns, [number for number, _ in body], separator, notes)


def _end_of_data(body: list[Line]) -> int:
    """How many rows precede the notes at the end. A last row that may be mistyped data is kept, to be refused."""
    numeric = next((found for _, cells in body if len(found := _places_of_values(cells)) > 1), None)
    if numeric is None:
        return len(body)

    def is_data(cells: list[str], least: int) -> bool:
        shown = [cells[i] for i in numeric if i < len(cells) and not is_missing(cells[i])]
        return len(shown) >= least and all(map(is_value, shown[:2])) and not is_summary(cells)

    def is_summary(cells: list[str]) -> bool:
        return any(map(_SUMMARY.fullmatch, cells)) and not set(numeric) <= set(_places_of_values(cells))

    end = next(i for i in range(len(body), 0, -1) if is_data(body[i - 1][1], 2))
    while end < len(body) and is_data(body[end][1], 1) and not _is_sentence(body[end][1]):
        end += 1
    for number, cells in body[end : end + 1]:
        apart, starts_as_data = number > body[end - 1][0] + 1, numeric[0] in _places_of_values(cells)
        if (apart and not starts_as_data) or not any(map(is_value, cells)) or is_summary(cells) or _is_sentence(cells):
            return end
    return len(body)


def _is_sentence(cells: list[str]) -> bool:
    return not any(cells[1:]) and bool(re.search(r"[^\W\d]{2} +[^\W\d]{2}", cells[0]))


def _places_of_values(cells: list[str]) -> list[int]:
    return [i for i, cell in enumerate(cells) if is_value(cell)]


def _fitted(place: str, cells: list[str], width: int, separator: str) -> list[str]:
    """The row at the header's width."""
    if separator and "\n" in (text := "".join(cells)):
        swallowed = text.split("\n")[1:]
        if any(len(_places_of_values(line.split(separator))) > 1 for line in swallowed):
            raise InputError(
                f"{place}: a quotation mark {len(swallowed)} line(s) above hides rows; close or remove it."
            )
    if len(cells) == width:
        return cells
    if separator and (any(cells[width:]) or separator == " "):
        raise InputError(
            f"{place} has {len(cells)} fields, and the header has {width}. "
            "Put quotes around a cell that holds the separator, and NA in a missing one."
        )
    return cells[:width] + [""] * (width - len(cells))
