"""What commands print and write."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..surrogate.support.errors import InputError
from ..surrogate.support.files import PathLike, holds_other_work, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# In a PNG file the key and the value of a note are plain text, with a zero between them.
_PICTURE_NOTE = {"Software": "tmpinn"}
_PICTURE_SIGNATURE = b"Software\0tmpinn"
# Inches: the room left of each panel, right of the last, and above, between and below the rows.
_LEFT, _RIGHT, _ABOVE, _BETWEEN, _BELOW = 0.85, 0.2, 0.8, 0.95, 0.6


def to_json(report: dict[str, Any]) -> str:
    return json.dumps(_plain(report), allow_nan=False)


def print_json(report: dict[str, Any]) -> None:
    print(to_json(report))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [[f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def require_writable(output: Path, *sources: PathLike) -> None:
    """Refuses a bad name before the work, and one that would replace an input."""
    if output.is_dir():
        raise InputError(f"Cannot write {output}: it is a folder; give a file name.")
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no folder {output.parent}; make it first.")
    for source in sources:
        if output.exists() and Path(source).exists() and output.samefile(source):
            raise InputError(f"The output would replace {source}; give -o another name.")


def free_name(name: PathLike) -> Path:
    """A picture's default name, with a number added if a file that tmpinn did not draw has taken it."""
    path = Path(name)
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    names = itertools.chain([path], numbered)
    return next(name for name in names if not (name.is_dir() or holds_other_work(name, _PICTURE_SIGNATURE)))


def write_csv(columns: Mapping[str, Any], output: Path | None, as_json: bool) -> None:
    """Columns of numbers, which broadcast. With no `output` they are printed, unless JSON is."""
    import numpy as np

    if output is None and as_json:
        return
    text = io.StringIO()
    # A spreadsheet would run a heading that starts like a formula.
    headings = [f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name for name in columns]
    csv.writer(text, lineterminator="\n").writerow(headings)
    rows = np.stack(np.broadcast_arrays(*columns.values()), axis=-1).reshape(-1, len(columns))
    np.savetxt(text, rows, "%.12g", ",")
    if output is None:
        sys.stdout.write(text.getvalue())
    else:
        write_atomically(output, text.getvalue())
        announce(output, as_json)


def announce(path: PathLike, as_json: bool) -> None:
    print(f"Wrote {path}", file=sys.stderr if as_json else sys.stdout)


def panels(count: int, title: str, columns: int = 3, automatic: bool = False) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes. Users' names are drawn as they are, never as TeX.

    An `automatic` layout makes room for colour bars and long labels, but takes as long again as the drawing.
    """
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["text.parse_math"] = False
    matplotlib.rcParams["axes.formatter.use_mathtext"] = False
    # Finding a place for each title would measure every tick label once more.
    matplotlib.rcParams["axes.titley"] = 1.0
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(4 * columns, 6), 3 * rows + 0.6), layout="constrained" if automatic else None)
    figure.suptitle(title)
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _set_margins(figure: Figure) -> None:
    grid: Any = figure.axes[0].get_gridspec()
    (rows, columns), (width, height) = grid.get_geometry(), figure.get_size_inches()
    figure.texts[0].set_y(1 - 0.1 / height)
    below = _BELOW + sum(legend.get_window_extent().height for legend in figure.legends) / figure.dpi
    panel_width = (width - _LEFT * columns - _RIGHT) / columns
    panel_height = (height - _ABOVE - below - _BETWEEN * (rows - 1)) / rows
    edges = _LEFT / width, below / height, 1 - _RIGHT / width, 1 - _ABOVE / height
    figure.subplots_adjust(*edges, wspace=_LEFT / panel_width, hspace=_BETWEEN / panel_height)


def save_picture(figure: Figure, path: PathLike, as_json: bool) -> str:
    if figure.get_layout_engine() is None:
        _set_margins(figure)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata=_PICTURE_NOTE)
    write_atomically(path, content.getvalue())
    announce(path, as_json)
    return str(Path(path))
