"""The files of a PEtab problem, as rows of text.

petab's own `Problem` is not used: it follows web addresses, and its checks pass the model's formulas to `eval`.
"""

from __future__ import annotations

import contextlib
import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....surrogate.sbml.document import unsupported
from ....surrogate.support.errors import InputError, optional_import, shorten
from ....surrogate.support.files import PathLike, read_text
from ..sheets import MAX_FILE_BYTES

_MAX_YAML_BYTES = 2**20
_KINDS = ("parameter", "condition", "experiment", "observable", "measurement", "mapping")


@dataclass(frozen=True)
class Row:
    """`row[column]` is a cell's text. It is empty where the column is absent, or the cell says NaN."""

    place: str
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        cell = self.cells.get(column, "")
        return "" if cell.lower() == "nan" else cell

    def required(self, column: str) -> str:
        if not self[column]:
            raise InputError(f"{self.place}: {column} is {'empty' if column in self.cells else 'missing'}; add it.")
        return self[column]

    def number(self, column: str, default: float | None = None) -> float:
        if default is not None and not self[column]:
            return default
        if (value := as_number(self.required(column))) is None:
            raise InputError(f"{self.place}: {column} is {shorten(self[column])}; give a number.")
        return value

    def listed(self, column: str) -> list[str]:
        return [part.strip() for part in self[column].split(";")] if self[column] else []

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives errors this row's place."""
        try:
            yield
        except InputError as error:
            raise InputError(str(error) if str(error).startswith(self.place) else f"{self.place}: {error}") from None


@dataclass(frozen=True)
class Files:
    """`tables` has the rows of each kind of table, such as "measurement"."""

    version: int
    model: Path
    tables: Mapping[str, Sequence[Row]]

    def by_identifier(self, kind: str) -> dict[str, Row]:
        rows: dict[str, Row] = {}
        for row in self.tables[kind]:
            if rows.setdefault(row.required(f"{kind}Id"), row) is not row:
                raise InputError(f"{row.place}: the {kind} {row[f'{kind}Id']} is listed twice; remove one.")
        return rows


def as_number(text: str) -> float | None:
    try:
        return None if "_" in text or math.isnan(value := float(text)) else value
    except ValueError:
        return None


def read_files(path: PathLike) -> Files:
    yaml, path = optional_import("yaml", "petab"), Path(path)
    try:
        listing = yaml.safe_load(read_text(path, _MAX_YAML_BYTES, "PEtab problem"))
        version, model, listing = _layout(listing)
        locations = {kind: _locations(path, listing.get(f"{kind}_files")) for kind in _KINDS}
        [model_path] = _locations(path, model)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (yaml.YAMLError, RecursionError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not the YAML file of a PEtab problem: {problem}.") from None
    tables = {kind: [row for file in files for row in _rows(file)] for kind, files in locations.items()}
    if not tables["measurement"]:
        raise InputError(f"{path} has no measurements; list their table under measurement_files.")
    return Files(version, model_path, tables)


def _layout(listing: dict[str, Any]) -> tuple[int, Any, dict[str, Any]]:
    """The format's version, the model's location, and the lists of files under the keys of version 2."""
    version = str(listing["format_version"]).split(".")[0]
    if version not in ("1", "2"):
        raise unsupported(f"Version {shorten(version)} of PEtab")
    for name in listing.get("extensions") or ():
        raise unsupported(f"The PEtab extension {name}")
    if version == "1":
        if len(listing["problems"]) > 1:
            raise unsupported("A file with several problems", "give each its own file")
        listing = listing["problems"][0] | {"parameter_files": listing["parameter_file"]}
        models = [{"language": "sbml", "location": location} for location in listing["sbml_files"]]
    else:
        models = list(listing["model_files"].values())
    if len(models) > 1:
        raise unsupported("A problem with several models")
    if models[0]["language"] != "sbml":
        raise unsupported(f"The model language {models[0]['language']}", "export the model as SBML")
    return int(version), models[0]["location"], listing


def _locations(problem: Path, listed: Any) -> list[Path]:
    locations = [listed] if isinstance(listed, str) else listed or []
    for location in locations:
        if "://" in location:
            raise unsupported(f"The web address {location}", "save that file beside the problem")
    return [problem.parent / location for location in locations]


def _rows(path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(read_text(path, MAX_FILE_BYTES, "PEtab table"), newline=None), delimiter="\t")
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}.") from None
    for number, cells in lines[1:]:
        header = lines[0][1]
        if any(cells[len(header) :]) or (len(header) == 1 and ("," in header[0] or ";" in header[0])):
            raise InputError(f"{path} line {number} does not fit the header; PEtab's columns are separated by tabs.")
        yield Row(f"{path} line {number}", dict(zip(header, cells + [""] * len(header), strict=False)))
