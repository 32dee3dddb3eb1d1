"""A whole PEtab problem as one `System`, and a `Dataset` with a group for each experiment."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ....surrogate.model.system import System
from ....surrogate.sbml.document import read_document, unsupported
from ....surrogate.sbml.operators import number
from ....surrogate.support.errors import InputError
from ....surrogate.support.files import PathLike
from ..dataset import Dataset
from ..records import Records
from ..sheets import MAX_CELLS
from ..times import Reading
from .experiments import Experiment, read_experiments
from .files import Files, Row, read_files
from .parameters import Parameter, read_parameter

if TYPE_CHECKING:
    from .conditions import Conditions
    from .observables import Output


@dataclass(frozen=True)
class Petab:
    """`cells` holds, for each of `measurements`, its row and its output in the dataset's records.

    `parameters` are by PEtab's identifiers, and `names` gives each its name in the system.
    """

    dataset: Dataset
    parameters: Mapping[str, Parameter]
    names: Mapping[str, str]
    measurements: Sequence[Row]
    cells: np.ndarray

    def system_to_fit(self, flat_on_scale: bool = False) -> System:
        """With `flat_on_scale`, as for sampling, a parameter on a log scale with no prior gets a log-uniform one."""
        system, priors = self.dataset.system, {}
        for identifier, parameter in self.parameters.items():
            if parameter.estimated and parameter.range() is None:
                raise InputError(f"A fit needs a range for {identifier}; give it finite bounds or a prior.")
            if flat_on_scale and parameter.logarithmic and parameter.low < parameter.high:
                priors[self.names[identifier]] = f"loguniform({parameter.low!r}, {parameter.high!r})"
        return system.replace(priors=priors | system.spec.priors) if priors else system


def read_petab(path: PathLike) -> Petab:
    files = read_files(path)
    document = read_document(files.model)
    # These import libSBML, whose absence `read_document` has explained.
    from ....surrogate.sbml.events import with_events, write_events
    from ....surrogate.sbml.network import Network
    from .conditions import Conditions
    from .observables import read_outputs

    aliases = {row.required("petabEntityId"): row["modelEntityId"] for row in files.tables["mapping"]}
    aliases = {alias: identifier for alias, identifier in aliases.items() if identifier}
    parameters = {name: read_parameter(row, files.version) for name, row in files.by_identifier("parameter").items()}
    declared = [aliases.get(name, name) for name in parameters]
    experiments = read_experiments(files, aliases)
    try:
        network = Network(document)
        for name in declared:
            if network.changes(name) or name in network.assignments or name in network.species:
                raise unsupported(
                    f"The parameter {name}, which the model itself changes,", "estimate its start instead"
                )
        conditions = Conditions(network, list(experiments.values()), declared, aliases, files.version)
        translation, outputs = conditions.translation, read_outputs(files, conditions)
        names = dict(zip(parameters, map(translation.writer.name, declared), strict=True))
        tables = {
            "t0": 0,
            "columns": [column for output in outputs for column in output.columns],
            "outputs": {output.name: output.formula for output in outputs},
            "noise": {output.name: output.noise for output in outputs},
            **_parameter_tables({names[name]: row for name, row in parameters.items()}, translation.writer.definitions),
            **translation.dynamics(),
            **conditions.later_changes(),
        }
        events = write_events(translation)
        tables |= translation.named_formulas()  # writing them adds the inputs
        tables["inputs"] = {name: (min(values), max(values)) for name, values in conditions.inputs.items()}
        system = System.from_dict(with_events(tables, events), Path(path).stem)
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None
    records, cells = _records(files, system, list(experiments.values()), conditions, outputs)
    count, starts = len(cells), set(records.clock[records.offsets[:-1] + np.isinf(records.clock[records.offsets[:-1]])])
    note = f"PEtab version {files.version}: {len(experiments)} experiment(s), {len(outputs)} output(s)."
    reading = Reading(
        os.fspath(path), "time", None, float(min(starts)) if len(starts) == 1 else None, count, count, [note]
    )
    labels = [label or "default" for label in experiments]
    dataset = Dataset(system, records, system.outputs, labels, labels, reading)
    return Petab(dataset, parameters, names, files.tables["measurement"], cells)


def _parameter_tables(parameters: Mapping[str, Parameter], definitions: dict[str, str]) -> dict[str, Any]:
    """[parameters] and [priors]. The fixed ones go into `definitions`."""
    ranges, priors = {}, {}
    for name, parameter in parameters.items():
        if not parameter.estimated:
            definitions[name] = number(parameter.nominal)
            continue
        # Without a range it can still be evaluated, though not fitted.
        ranges[name] = parameter.range() or (np.nan_to_num(parameter.nominal),) * 2
        if parameter.prior:
            priors[name] = f"{parameter.prior[0]}({', '.join(map(repr, parameter.prior[1]))})"
    return {"parameters": ranges, "priors": priors}


def _records(
    files: Files, system: System, experiments: list[Experiment], conditions: Conditions, outputs: list[Output]
) -> tuple[Records, np.ndarray]:
    """Each period begins with a row of its own. Measurements of one time share a row, but for replicates."""
    table = files.tables["measurement"]
    cells = np.empty((len(table), 2), int)
    for index, output in enumerate(outputs):
        cells[output.measurements, 1] = index
    clock: list[float] = []
    periods, resets, source, offsets = [], [], [], [0]
    period = -1
    for experiment in experiments:
        # Keyed by time and replicate, with -1 for the start of a period.
        rows: dict[tuple[float, int], list[int]] = {(start.time, -1): [] for start in experiment.periods}
        repeats = Counter[tuple[float, int]]()
        for index in experiment.measurements:
            key = table[index].number("time"), cells[index, 1]
            rows.setdefault((key[0], repeats[key]), []).append(index)
            repeats[key] += 1
        for (time, replicate), indices in sorted(rows.items()):
            period += replicate < 0
            cells[indices, 0] = len(clock)
            clock.append(time)
            periods.append(period)
            resets.append(replicate < 0 and conditions.resets[period])
            source.append(indices[0] if indices else -1)
        offsets.append(len(clock))
    if len(clock) * len(outputs) > MAX_CELLS:
        raise InputError(f"The problem is too large: its times and outputs may make {MAX_CELLS:,} cells.")
    measured = np.full((len(clock), len(outputs)), np.nan)
    measured[tuple(cells.T)] = [_measurement(row, outputs[i].noise) for row, i in zip(table, cells[:, 1], strict=True)]
    columns = {conditions.reset_column: np.array(resets, float)} if system.doses else {}
    for output in outputs:
        for name, values in output.columns.items():
            columns[name] = np.full(len(clock), values[0])
            columns[name][cells[output.measurements, 0]] = values
    inputs = np.reshape([conditions.inputs[name] for name in system.inputs], (-1, len(conditions.periods))).T
    records = Records(
        offsets=np.array(offsets),
        clock=np.array(clock),
        measured=measured,
        censoring=np.zeros(measured.shape, np.int8),
        weights=np.ones(len(outputs)),
        inputs=inputs[periods],
        linear=False,
        source=np.array(source),
        columns=columns,
        dosed=np.outer(resets, np.ones(len(system.doses), bool)),
        infusion_rate=np.zeros(len(clock)),
    )
    return records, cells


def _measurement(row: Row, noise: str) -> float:
    value = row.number("measurement")
    if math.isinf(value) or (value <= 0 and noise.startswith("log")):
        raise InputError(f"{row.place}: the measurement {value:g} must be finite, and above 0 on a log scale.")
    return value
