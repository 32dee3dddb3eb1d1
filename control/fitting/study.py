"""From a model, a table and options to the problem that is searched."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...surrogate.model.scope import require_known
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, shorten
from ..data.dataset import Dataset, column_names
from ..data.table import read_table
from .noise import noise_model
from .options import FitOptions
from .problem import Problem, declared_unknowns
from .records import arrange

if TYPE_CHECKING:
    from ...surrogate.flow.interface import FlowMap


@dataclass(frozen=True)
class Study:
    """`shared` marks the unknowns that all groups have in common. `given` is a flow map that the user brought."""

    problem: Problem
    dataset: Dataset
    shared: np.ndarray
    options: FitOptions
    given: FlowMap | None = None
    notes: list[str] = field(default_factory=list)


def loaded(model: Any) -> Any:
    """The model that a path or a built-in name stands for. Anything else is returned as it is."""
    return System.load(model) if isinstance(model, str | os.PathLike) else model


def is_ordinary(model: Any) -> bool:
    """Whether this is a `System`, or a flow map of one."""
    return isinstance(getattr(model, "system", model), System)


def prepare(model: Any, data: Any, options: FitOptions) -> Study:
    """`model` is a `System`, a flow map or a model file."""
    model = loaded(model)
    if not is_ordinary(model):
        raise InputError(f"Expected a System, a surrogate or a model file of ordinary equations, not {shorten(model)}.")
    if data is None:
        raise InputError("Give a table of measurements after the model.")
    if options.shared and options.group is None:
        raise InputError("Shared unknowns need groups to share among; name a column with group= or --group.")
    given = None if isinstance(model, System) else model
    system = getattr(model, "system", model).without_task()
    system = system if options.t0 is None else system.replace(t0=options.t0)
    noise = noise_model(system, options.noise)
    if options.sigma and noise.disturb is None:
        raise InputError("Poisson noise has no free sigma; leave out sigma.")

    grouping = [] if options.group is None else [options.group]
    table = read_table(data, column_names(system, [*noise.columns, *grouping]), **options.reading)
    linear = options.inputs == "linear" and bool(system.inputs)
    dataset = arrange(system, table, options.group, noise, options.sigma, linear, options.steady_start)
    _require_clear_start(system, dataset)
    study = from_dataset(system, dataset, options, given)
    unmeasured = [name for name in system.outputs if name not in dataset.outputs]
    if unmeasured and table.unused():
        study.notes.append(f"No data for {_listed(unmeasured)}. Columns not used: {_listed(table.unused())}.")
    return study


def from_dataset(system: System, dataset: Dataset, options: FitOptions, given: FlowMap | None = None) -> Study:
    """The entry for data that are already arranged."""
    unknowns = declared_unknowns(system, options.fixed)
    problem = Problem(system, unknowns, dataset.outputs, noise_model(options.noise), dataset.records)
    shared = list(options.shared)
    if "all" in shared and "all" not in unknowns.names:
        shared.remove("all")
        shared += system.parameters
    require_known("shared", shared, unknowns.names, "unknown")
    return Study(problem, dataset, np.isin(unknowns.names, shared) & unknowns.free, options, given)


def _require_clear_start(system: System, dataset: Dataset) -> None:
    """Known starting values may hold at 0 or at the first sample, unless 0 lies far before the data."""
    records = dataset.records
    if not system.initial or system.spec.t0 is not None or dataset.origins is not None:
        return
    first, last = records.clock[records.offsets[:-1]], records.clock[records.offsets[1:] - 1]
    for time in first[(first > 0) & (first <= last - first)][:1]:
        raise InputError(
            f"[initial] gives starting values, and the first sample is at {time:g}. Say when those values hold: "
            f"put t0 = 0 or t0 = {time:g} above the model's first table, or give t0= or --t0."
        )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)
