"""A prediction as CSV, JSON or a picture."""

import csv
import io
import sys
from pathlib import Path

import numpy as np

from ...control.prediction import Prediction
from ...surrogate.support.files import write_atomically
from ..output import announce, panels, print_json, save_picture

_MAX_PANELS = 30
_MAX_LINES = 30


def write_trajectories(result: Prediction, title: str, sampled: bool, output: Path | None, as_json: bool) -> None:
    if output and output.suffix.lower() == ".png":
        _draw(result, title, output, as_json)
    elif output:
        write_atomically(output, _as_csv(result, sampled))
        announce(output, as_json)
    elif not as_json:
        sys.stdout.write(_as_csv(result, sampled))
    if as_json:
        row = slice(None) if sampled else 0
        values, curves = ({name: a[row] for name, a in arrays.items()} for arrays in (result.values, result.curves))
        print_json({"t": result.times, "trajectories": curves, "values": values})


def _as_csv(result: Prediction, sampled: bool) -> str:
    """Every name starts with a letter, so a spreadsheet reads none of them as a formula."""
    count = len(next(iter(result.curves.values())))
    columns = [("sample", np.arange(count)[:, None])] * sampled + [("t", result.times), *result.curves.items()]
    table = np.stack(np.broadcast_arrays(*(values for _, values in columns)), axis=-1)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(name for name, _ in columns)
    np.savetxt(text, table.reshape(-1, len(columns)), "%.12g", ",")
    return text.getvalue()


def _draw(result: Prediction, title: str, output: Path, as_json: bool) -> None:
    curves = list(result.curves.items())[:_MAX_PANELS]
    part = f" (the first {len(curves)} of {len(result.curves)})" * (len(curves) < len(result.curves))
    figure, axes = panels(len(curves), title + part)
    for axis, (name, values) in zip(axes, curves, strict=True):
        if len(values) > _MAX_LINES:
            low, median, high = np.quantile(values, [0.025, 0.5, 0.975], axis=0)
            axis.fill_between(result.times, low, high, alpha=0.25, linewidth=0, label="95% of samples")
            axis.plot(result.times, median, label="median")
        else:
            axis.plot(result.times, values.T, linewidth=1.5 if len(values) == 1 else 0.8)
        axis.set(xlabel="t", ylabel=name)
    if axes[0].collections:
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    save_picture(figure, output, as_json)
