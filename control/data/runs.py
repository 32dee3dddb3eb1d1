"""Notices a table that holds several runs, when no column was named to tell them apart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from ...surrogate.support.errors import InputError
from .table import Table


def column_of_runs(table: Table, ticks: np.ndarray, candidates: Iterable[int]) -> int | None:
    """The first of these columns whose value changes wherever the time starts again, and nowhere else."""
    rows = np.flatnonzero(np.isfinite(ticks))
    restarts = np.diff(ticks[rows]) < 0
    # Most steps go back in a table that is unsorted, or sorted from the end.
    if not 0 < restarts.sum() < len(restarts) / 2:
        return None
    for column in candidates:
        codes = table.labels(column)[0][rows]
        # People often write a label on the first row of its run only.
        codes = codes[np.maximum.accumulate(np.where(codes >= 0, np.arange(len(rows)), 0))]
        if ((np.diff(codes) != 0) == restarts).all():
            return column
    return None


def require_one_run(table: Table, ticks: np.ndarray, driving: Mapping[str, np.ndarray]) -> None:
    """Runs may be pooled as replicates, but not if they differ in an input or a dose, which are `driving`."""
    column = column_of_runs(table, ticks, (i for i in table.unclaimed() if i not in table.used))
    if column is None:
        return
    heading, runs = table.header[column], np.append(0, np.cumsum(np.diff(np.nan_to_num(ticks, nan=np.inf)) < 0))
    for name, values in driving.items():
        rows = np.flatnonzero(np.isfinite(values) & np.isfinite(ticks))
        pooled = values[rows[np.argsort(ticks[rows], kind="stable")]]
        changes = np.bincount(runs[rows][1:], (np.diff(values[rows]) != 0) & (np.diff(runs[rows]) == 0), minlength=1)
        # Runs that follow one course change no more often together than apart.
        if np.count_nonzero(np.diff(pooled)) > changes.max():
            raise InputError(
                f"{table.source}: the time starts again with each {heading!r}, and those runs differ in {name}. "
                f"Give --group {heading}, and --shared all if they have the same parameters."
            )
    table.notes.append(f"The time starts again with each {heading!r}: these count as one run, unless --group names it.")
