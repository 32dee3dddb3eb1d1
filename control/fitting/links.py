"""Unknowns that take one value for each label of a column: shared by some experiments, or one for each data set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.graph import free_variables
from ..data.records import Records, filled
from ..data.table import Table
from .noise import Noise
from .shooting.layout import dynamic_unknowns
from .unknowns import Unknowns


class Labelling(NamedTuple):
    """`codes` holds each row's index into `labels`."""

    labels: list[str]
    codes: np.ndarray


def read_labellings(
    system: System, table: Table, records: Records, outputs: tuple[str, ...], noise: Noise, by: Mapping[str, str]
) -> dict[str, Labelling]:
    """For each unknown in `by`, from the column that it names. Rows that do not use the unknown need no label."""
    labellings, dynamic = {}, dynamic_unknowns(system) if by else set()
    for name, heading in by.items():
        codes, labels = table.groups(table.require(heading, f"the labels of {name}, "))
        codes = np.append(np.where(codes < 0, np.nan, codes), np.nan)[records.source]
        if name not in dynamic:
            used = np.isfinite(records.measured[:, _readers(system, outputs, noise, name)]).any(axis=1)
            for row in np.flatnonzero(used & np.isnan(codes))[:1]:
                raise InputError(
                    f"{table.place(records.source[row])} has no {heading}, which {name} goes by; fill it in."
                )
            codes = np.where(used, codes, np.nan)
        present = np.unique(codes[np.isfinite(codes)]).astype(int)
        codes = filled(codes, np.arange(len(codes), dtype=float), records.group)
        if not len(present) or (name in dynamic and np.isnan(codes).any()):
            raise InputError(f"{table.source} lacks a {heading}, which {name} goes by, for some group; fill it in.")
        for row in np.flatnonzero((name in dynamic) & (codes != codes[records.offsets[records.group]]))[:1]:
            raise InputError(
                f"{table.place(records.source[row])}: {heading} changes within a trajectory that depends on {name}. "
                "Name the column of the experiments with group= or --group."
            )
        labellings[name] = Labelling([labels[i] for i in present], np.searchsorted(present, np.nan_to_num(codes)))
    return labellings


def linked(records: Records, unknowns: Unknowns, labellings: Mapping[str, Labelling]) -> tuple[Records, dict[str, str]]:
    """The records with a column of each row's unknown for each labelling, and the `links` of a `Problem`."""
    links = {name: f"@unknown/{name}" for name in labellings}
    columns = {
        links[name]: unknowns.names.index(f"{name}[{labels[0]}]") + codes.astype(float)
        for name, (labels, codes) in labellings.items()
    }
    return replace(records, columns={**records.columns, **columns}) if links else records, links


def _readers(system: System, outputs: tuple[str, ...], noise: Noise, name: str) -> list[bool]:
    """Which outputs read this parameter, in their formula or in their noise."""
    formulas = [[system.output_nodes[output], *noise.of(output).shape] for output in outputs]
    return [any(node.label == name for node in free_variables(nodes)) for nodes in formulas]
