"""What discovery starts from: the table, and the user's model or else one whose equations are all zero."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, shorten
from ...surrogate.symbolic.graph import variable
from ..data.cells import is_value
from ..data.headings import split_unit
from ..data.runs import column_of_runs
from ..data.table import read_table
from ..data.times import read_times
from ..fitting.options import FitOptions
from ..fitting.study import Study, is_ordinary, loaded, prepare

MAX_ROWS = 100_000
_FEWEST_ROWS = 8


def given_model(model: Any) -> System:
    if not is_ordinary(model := loaded(model)):
        raise InputError(f"The model must be a System or a model file of ordinary equations, not {shorten(model)}.")
    return getattr(model, "system", model)


def blank_model(
    data: Any, states: Sequence[str], inputs: Sequence[str], options: FitOptions
) -> tuple[System, FitOptions]:
    """A model that lacks every term, and the options that find its columns. The ranges are stand-ins."""
    renamed = dict(options.reading.get("columns") or {})
    named = [*states, *inputs, *(name for name in renamed if name not in ("t", "time", "value"))]
    table = read_table(data, ["t", *named, *filter(None, [options.group])], **options.reading)
    groups = table.labels(table.require(options.group, "the group "))[0] if options.group else None
    times = read_times(table, groups)
    if not states:
        if not options.group and (runs := column_of_runs(table, times.ticks)) is not None:
            heading = table.header[runs]
            raise InputError(f"{table.source}: the time starts again with each {heading!r}; give --group {heading}.")
        states = [name for name in dict.fromkeys(named) if name not in inputs and name != options.group]
        for name in [*states, *inputs]:
            table.find_all(name)
        for heading in dict.fromkeys(table.unused()):
            if not any(map(is_value, table.text(table.header.index(heading)))):
                continue
            name = _name_for(heading)
            if name in (*states, *inputs, "t"):
                raise InputError(f"{table.source}: two columns would both be called {name}; rename one of them.")
            states.append(name)
            renamed |= {name: heading} if name != heading else {}
    if not states:
        raise InputError(f"{table.source} has no column besides the time; add one for each state.")
    model = System(
        dict.fromkeys(states, "0"), states=dict.fromkeys(states, (0, 1)), inputs=dict.fromkeys(inputs, (0, 1))
    )
    if times.kind != "number" or table.options.time_unit:
        model = model.replace(time_unit=times.unit)
    return model, replace(options, reading={**options.reading, "columns": renamed})


def _name_for(heading: str) -> str:
    """Such as Prey_count for "Prey count (1000s)", which `fit` matches to that heading again."""
    name = re.sub(r"\W+", "_", split_unit(heading)[0]).strip("_")[:100]
    return name if name[:1].isalpha() else f"x_{name}"


def read(model: System, data: Any, options: FitOptions) -> tuple[Study, list[int] | None]:
    """The study of the model as it is, and which output measures each state, if the runs can be cut into pieces.

    That takes a measurement of every state in every run. The starts are then estimated, whatever [initial] says.
    """
    unranged = [state for state in model.states if state not in model.spec.states and state not in model.initial]
    model = model.replace(states=dict.fromkeys(unranged, (0, 1)) | model.spec.states)
    free_start = model.replace(states=dict.fromkeys(model.states, (0, 1)), initial={}, priors={})
    dated = isinstance(model.spec.t0, str)
    study = prepare(free_start if dated else free_start.replace(t0=None), data, options)
    if (outputs := _measuring_outputs(study)) is None:
        for state in unranged:
            raise InputError(f"The start of {state} is unknown; give it in [initial], or its range in [states].")
        study = prepare(model, data, options)
    records = study.problem.records
    if not _FEWEST_ROWS <= (rows := len(records.clock)) <= MAX_ROWS:
        raise InputError(f"Discovery takes from {_FEWEST_ROWS} to {MAX_ROWS:,} rows, and the data have {rows:,}.")
    if records.duration.sum() == 0 or not np.isfinite(records.clock).all():
        raise InputError("Discovery needs measurements at several finite times; check the time and the group.")
    for label, reason in study.dataset.rejected.items():
        study.notes.append(f"The run {label} was left out. {reason}")
    return study, outputs


def _measuring_outputs(study: Study) -> list[int] | None:
    system, records = study.problem.system, study.problem.records
    if system.doses or system.delays or system.previous or system.events:
        return None
    in_every_run = np.add.reduceat(np.isfinite(records.measured), records.offsets[:-1]).min(axis=0)
    measures = {system.output_nodes[name]: i for i, name in enumerate(study.problem.outputs) if in_every_run[i]}
    found = [measures[variable(state)] for state in system.states if variable(state) in measures]
    return found if len(found) == len(system.states) else None
