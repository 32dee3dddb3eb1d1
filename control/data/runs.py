"""Notices a table that holds several runs, when no column was named to tell them apart."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...surrogate.support.errors import InputError
from .table import Table


def _restarts(ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a time, and whether it goes back from each of them to the next."""
    rows = np.flatnonzero(np.isfinite(ticks))
    return rows, np.diff(ticks[rows]) < 0


def column_of_runs(table: Table, ticks: np.ndarray) -> int | None:
    """The first unused column whose value changes wherever the time starts again, and nowhere else."""
    rows, restarts = _restarts(ticks)
    # Most steps go back in a table that is unsorted, or sorted from the end.
    if not 0 < restarts.sum() < len(restarts) / 2:
        return None
    for column in sorted(set(table.unclaimed()) - table.used):
        codes = table.labels(column)[0][rows]
        # People often write a label on the first row of its run only.
        codes = codes[np.maximum.accumulate(np.where(codes >= 0, np.arange(len(rows)), 0))]
        if ((np.diff(codes) != 0) == restarts).all():
            return column
    return None


def require_one_run(table: Table, ticks: np.ndarray, driving: Mapping[str, np.ndarray]) -> None:
    """Runs may be pooled as replicates, but not if they differ in a column that is `driving`, such as an input."""
    column = column_of_runs(table, ticks)
    if column is None:
        return
    (timed, restarts), runs = _restarts(ticks), np.zeros(len(ticks), int)
    heading, runs[timed[1:]] = table.header[column], np.cumsum(restarts)
    for name, values in driving.items():
        rows = timed[np.isfinite(values[timed])]
        pooled = values[rows[np.argsort(ticks[rows], kind="stable")]]
        changes = np.bincount(runs[rows][1:], (np.diff(values[rows]) != 0) & (np.diff(runs[rows]) == 0), minlength=1)
        # Runs that follow one course change no more often together than apart.
        if np.count_nonzero(np.diff(pooled)) > changes.max():
            raise InputError(
                f"{table.source}: the time starts again with each {heading!r}, and those runs differ in {name}. "
                f"Give --group {heading}, and --shared all if they have the same parameters."
            )
    table.notes.append(f"The time starts again with each {heading!r}: these count as one run, unless --group names it.")
