"""The table that drives a forecast: inputs, doses and other columns, from a file or as a fit remembers them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..surrogate.model.system import System
from ..surrogate.support.errors import InputError, suggest
from .data.dataset import Dataset, arrange, column_names, reading_for
from .data.table import read_table
from .data.times import read_times
from .fitting.noise import noise_model
from .fitting.problem import Problem
from .fitting.solvers import on_solver
from .fitting.unknowns import Unknowns, slot_names
from .prediction import columns_read

if TYPE_CHECKING:
    from .prior import Prior

# So many rows are simulated at once, so that a long table with many samples needs no more memory than its result.
_BATCH_ROWS = 1_000_000
# Beyond this many operations, a few seconds of them, it pays to compile the implicit method and try it too.
_LONG_RUN, _PILOTS = 2e10, 4


@dataclass(frozen=True)
class Scenario:
    """One group of a dataset. `notes` say what was read. It is `as_fitted` if it begins with the table of the fit."""

    dataset: Dataset
    group: int
    notes: list[str]
    as_fitted: bool = False

    @property
    def times(self) -> np.ndarray:
        """The distinct times of its rows."""
        clock = self.dataset.records.clock[self.dataset.records.rows(np.array([self.group]))]
        return np.unique(clock[np.isfinite(clock)])

    def run(self, values: Mapping[str, np.ndarray], times: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The states `(sample, time, state)` after any dose at that time, and the table's values at those times.

        `values` has the samples of the parameters and of the starts that `[initial]` does not give.
        """
        system, names = self.dataset.system, slot_names(self.dataset.system)
        records, (rows,) = self.dataset.records.take(np.array([self.group])).with_times(times)
        count = len(next(iter(values.values())))
        points = np.reshape([values[name] for name in names], (len(names), count)).T
        unknowns = Unknowns(names, points.min(axis=0), points.max(axis=0))
        problem = Problem(system, unknowns, self.dataset.outputs, noise_model(None), records)
        problem = _on_quicker_method(problem, points)
        states = [
            problem.simulate(part, np.zeros(len(part), int)).states.reshape(len(part), len(records.clock), -1)[:, rows]
            for part in np.array_split(points, min(count, 1 + count * len(records.clock) // _BATCH_ROWS))
        ]
        columns = dict(zip(system.inputs, records.inputs.T, strict=True)) | dict(records.columns)
        return np.concatenate(states), {name: column[rows] for name, column in columns.items()}


def _on_quicker_method(problem: Problem, points: np.ndarray) -> Problem:
    """Between the close rows of a forecast, the explicit method crawls through stiff equations and never fails."""
    pilots = points[:_PILOTS]

    def work(candidate: Problem) -> float:
        states = candidate.simulate(pilots, np.zeros(len(pilots), int)).states
        return candidate.meter.work.sum() * len(points) / len(pilots) if np.isfinite(states).all() else np.inf

    usual, implicit = on_solver(problem), on_solver(problem, stiff=True)
    if len(points) <= _PILOTS or (usual_work := work(usual)) < _LONG_RUN:
        return usual
    return implicit if work(implicit) < usual_work else usual


class TableOptions(NamedTuple):
    """`inputs` is "hold" or "linear", `label` one of the `group` column, and `reading` is for `read_table`."""

    inputs: str | None = None
    group: str | None = None
    label: str | None = None
    reading: Mapping[str, Any] = {}


def scenario_for(
    system: System,
    data: Any,
    prior: Prior | None,
    given: Mapping[str, float],
    start: float | None,
    options: TableOptions,
    always: bool = False,
) -> Scenario | None:
    """From `data`, or else from the table that the fit remembers, if the model reads from that or `always`.

    A value that is `given` takes the place of a column, or of a state's entry in `[initial]`.
    """
    initial = {state: text for state, text in system.spec.initial.items() if state not in given}
    system = system.without_task().replace(initial=initial)
    linear = options.inputs == "linear" if options.inputs else bool(prior and prior.fit.linear_inputs)
    constants = {name: value for name, value in given.items() if name in (*system.inputs, *columns_read(system))}
    if data is not None:
        scenario = _from_data(system, data, prior, constants, start, linear, options)
        columns = _continued(scenario, prior) if prior else None
        if columns is None:
            return scenario
        notes = [*scenario.notes, "Before its first row, the inputs and doses are those of the fit."]
    else:
        assert prior is not None and prior.fit.table is not None
        columns, notes = prior.fit.table, []
        unread = {*system.inputs, *columns_read(system)} <= constants.keys() and not system.doses
        if unread and columns["t"][0] != "-inf" and not always:
            return None
    assert prior is not None
    system = system.replace(t0=prior.t0 if start is None else start)
    if start is not None and start > prior.t0:
        raise InputError(
            f"The fit's inputs and doses begin at {prior.t0:g}; leave out the start, or give another table."
        )
    columns = {name: cells for name, cells in columns.items() if name not in prior.fit.outputs or name in system.inputs}
    # With no column of any output, the reader would look for a long table.
    table = read_table({system.outputs[0]: [None] * len(columns["t"])} | columns, column_names(system), missing="none")
    return Scenario(arrange(system, table, linear=linear, constants=constants), 0, notes, as_fitted=True)


def _from_data(
    system: System,
    data: Any,
    prior: Prior | None,
    constants: Mapping[str, float],
    start: float | None,
    linear: bool,
    options: TableOptions,
) -> Scenario:
    """After a fit, the table's clock counts from the same start and in the same unit as the fit's."""
    reading, group = reading_for(system, options.reading), options.group
    if prior and not reading["time_unit"] and prior.fit.start_date:
        reading["time_unit"] = prior.whole.data.get("time_unit")
    table = read_table(data, column_names(system, [group] if group else []), **reading)
    if start is not None:
        system = system.replace(t0=start)
    elif prior:
        dated = prior.fit.start_date and read_times(table).kind == "date"
        system = system.replace(t0=prior.fit.start_date if dated else prior.t0)
    dataset = arrange(system, table, group, linear=linear, constants=constants)
    if group and options.label not in dataset.labels:
        raise InputError(f"The table has groups; choose one. {suggest(options.label or '', dataset.labels)}")
    return Scenario(dataset, dataset.labels.index(str(options.label)) if group else 0, [str(dataset.reading)])


def _continued(scenario: Scenario, prior: Prior) -> dict[str, list[Any]] | None:
    """The fit's table and then the scenario's, if that begins only once the fit's data have ended."""
    records, earlier = scenario.dataset.records, prior.fit.table
    rows = records.rows(np.array([scenario.group]))
    first = records.clock[rows][records.source[rows] >= 0].min()
    if earlier is None or not prior.t0 < prior.t0 + prior.duration <= first:
        return None
    later = scenario.dataset.table(scenario.group)
    before = [i for i, time in enumerate(earlier["t"]) if float(time) < first]
    after = [i for i, time in enumerate(later["t"]) if float(time) >= first]
    return {
        name: [earlier[name][i] if name in earlier else None for i in before] + [cells[i] for i in after]
        for name, cells in later.items()
    }
