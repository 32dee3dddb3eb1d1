"""From a model, a table and options to the problem that is searched."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...surrogate.model.scope import require_known
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, shorten
from ..data.dataset import Dataset, arrange, column_names, reading_for
from ..data.petab import is_petab
from ..data.table import read_table
from .limits import with_noise_for_limits
from .links import Labelling, linked, read_labellings
from .noise import noise_model, without_noise
from .options import FitOptions
from .priors import priors_of
from .problem import Problem
from .unknowns import Unknowns, declared_unknowns, slot_names

if TYPE_CHECKING:
    from ...surrogate.flow.interface import FlowMap


@dataclass(frozen=True)
class Study:
    """`shared` marks the unknowns that all groups have in common. `given` is a flow map that the user brought.

    `known_minima` take the place of a search. Each has the free unknowns of each group, by name.
    """

    problem: Problem
    dataset: Dataset
    shared: np.ndarray
    options: FitOptions
    given: FlowMap | None = None
    notes: list[str] = field(default_factory=list)
    known_minima: Sequence[Sequence[Mapping[str, float]]] = ()


def loaded(model: Any) -> Any:
    """The model that a path or a built-in name stands for. Anything else is returned as it is."""
    return System.load(model) if isinstance(model, str | os.PathLike) and not is_petab(model) else model


def is_ordinary(model: Any) -> bool:
    """Whether this is a `System`, a flow map of one, or a PEtab problem."""
    return is_petab(model) or isinstance(getattr(model, "system", model), System)


def prepare(model: Any, data: Any, options: FitOptions, sampling: bool = False) -> Study:
    """`model` is a `System`, a flow map, a model file or a PEtab problem, whose default priors serve `sampling`."""
    if is_petab(model):
        return _from_petab(model, data, options, sampling)
    model = loaded(model)
    if not is_ordinary(model):
        raise InputError(f"Expected a System, a surrogate or a model file of ordinary equations, not {shorten(model)}.")
    if data is None:
        raise InputError("Give a table of measurements after the model.")
    if options.shared and options.group is None:
        raise InputError("Shared unknowns need groups to share among; name a column with group= or --group.")
    given = None if isinstance(model, System) else model
    system = fitted_system(getattr(model, "system", model), options)
    noise = noise_model(system, options.noise)
    require_known("by", options.by, slot_names(system), "unknown")

    labelled = [*options.by.values(), *([] if options.group is None else [options.group])]
    table = read_table(data, column_names(system, [*noise.columns, *labelled]), **reading_for(system, options.reading))
    notes: list[str] = []
    linear = options.inputs == "linear" and bool(system.inputs)
    dataset = arrange(system, table, options.group, noise, options.sigma, linear, options.steady_start)
    if dataset.records.censoring.any() and not (noise.declared or options.classical or options.objective):
        system, given = with_noise_for_limits(system, dataset, options), None
        options, noise = replace(options, noise="additive", sigma={}), noise_model(system)
        dataset = replace(
            dataset, system=system, records=replace(dataset.records, weights=np.ones(len(dataset.outputs)))
        )
        output, text = next(iter(system.spec.noise.items()))
        notes.append(f'Limits of detection need a [noise] table, so the fit made one, with {output} = "{text}".')
    _require_clear_start(system, dataset)
    if any(event.times for event in system.events) and system.spec.t0 is None:
        # Events at the very start fire only for a clock that starts at t0.
        system = system.replace(t0=float(np.nanmin(np.nan_to_num(dataset.records.clock, neginf=np.nan))))
    labellings = read_labellings(system, table, dataset.records, dataset.outputs, noise, options.by)
    study = from_dataset(system, dataset, options, given, labellings)
    unmeasured = [name for name in system.outputs if name not in dataset.outputs]
    if unmeasured and table.unused():
        notes.append(f"No data for {_listed(unmeasured)}. Columns not used: {_listed(table.unused())}.")
    return replace(study, notes=notes)


def _from_petab(model: Any, data: Any, options: FitOptions, sampling: bool) -> Study:
    from ..data.petab.problem import read_petab

    settled = {"group", "shared", "by", "sigma", "inputs", "t0", "steady_start", "reading"} & set(options.changed())
    for name in [*["table"] * (data is not None), *sorted(settled)]:
        raise InputError(f"A PEtab problem has its own data and experiments; leave out the {name} option or argument.")
    petab = getattr(model, "petab", None) or read_petab(model)
    if len(petab.dataset.labels) > 1:
        options = replace(options, group="experiment", shared=("all",))
    return from_dataset(fitted_system(petab.system_to_fit(sampling), options), petab.dataset, options)


def fitted_system(system: System, options: FitOptions) -> System:
    """The model as the options change it. A noise that they choose takes the place of its `[noise]` table."""
    system = system.without_task()
    if options.t0 is not None:
        system = system.replace(t0=options.t0)
    if options.classical and (system.spec.noise or system.spec.priors):
        system = without_noise(system, keep_priors=False)
    elif system.spec.noise and (options.objective or options.noise != "additive"):
        system = without_noise(system, keep_priors=True)
    if options.sigma and system.spec.noise:
        raise InputError("The model's [noise] table sets the noise; leave out sigma, or remove that table.")
    if options.sigma and not noise_model(system, options.noise).has_free_level:
        raise InputError("Poisson noise has no free sigma; leave out sigma.")
    return system


def from_dataset(
    system: System,
    dataset: Dataset,
    options: FitOptions,
    given: FlowMap | None = None,
    labellings: Mapping[str, Labelling] | None = None,
) -> Study:
    """The entry for data that are already arranged.

    Priors mean nothing beside a sum of squares of unknown level, so there the problem has none until that is known.
    """
    noise, labellings = noise_model(system, options.noise), labellings or {}
    unknowns = declared_unknowns(system, options.fixed, {name: each.labels for name, each in labellings.items()})
    priors = priors_of(system, unknowns.names)
    if priors is not None:
        unknowns = Unknowns(unknowns.names, *priors.bounds(unknowns.low, unknowns.high))
    if noise.has_free_level and not (options.sigma or options.objective):
        priors = None
    shared = _shared(system, unknowns, options) & (len(dataset.order) > 1 or bool(options.shared))
    records, links = linked(dataset.records, unknowns, labellings)
    shares = np.where(shared, 1 / len(records), 1.0)
    problem = Problem(system, unknowns, dataset.outputs, noise, records, priors, shares, links)
    return Study(problem, dataset, shared, options, given)


def _shared(system: System, unknowns: Unknowns, options: FitOptions) -> np.ndarray:
    """Each value of an unknown that goes by labels is shared by the groups that have its label."""
    names = {*options.shared, *options.by}
    if "all" in names and "all" not in system.parameters:
        names = {*names, *system.parameters} - {"all"}
    if names:
        require_known("shared", sorted(names), slot_names(system), "unknown")
    return unknowns.free & np.array([name.partition("[")[0] in names for name in unknowns.names], bool)


def _require_clear_start(system: System, dataset: Dataset) -> None:
    """Known starting values may hold at 0 or at the first sample, unless 0 lies far before the data.

    A first row that gives a dose, or that shows exactly those values, marks the start.
    """
    records = dataset.records
    if not system.initial or system.spec.t0 is not None or dataset.origins is not None:
        return
    rows, first = records.offsets[:-1], records.clock[records.offsets[:-1]]
    last = np.fmax.reduceat(np.where(np.isinf(records.clock), np.nan, records.clock), rows)
    measured = {system.output_nodes[name]: records.measured[rows, i] for i, name in enumerate(dataset.outputs)}
    shown = np.ones(len(rows), bool)
    for state, node in system.initial.items():
        shown &= measured.get(system.names[state], np.nan) == (node.label if node.op == "const" else np.nan)
    for time in first[(first > 0) & (first <= last - first) & ~shown & ~records.dosed[rows].any(axis=1)][:1]:
        raise InputError(
            f"[initial] gives starting values, and the first sample is at {time:g}. Say when those values hold: "
            f"put t0 = 0 or t0 = {time:g} above the model's first table, or give t0= or --t0."
        )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)
