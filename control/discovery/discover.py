"""`discover`: from a table, and perhaps part of a model, to equations."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...surrogate.model.scope import CLOCK, require_known
from ...surrogate.support.errors import InputError, SolverError, shorten
from ...surrogate.support.progress import progress_bar
from ...surrogate.symbolic.graph import Function, variable
from ..data.table import READING_OPTIONS
from ..fitting.options import FitOptions
from ..fitting.problem import Problem
from ..fitting.solvers import on_solver
from ..fitting.study import Study, from_dataset
from ..uncertainty.wild import standing_out
from .beginning import Beginning, Proposals, from_a_fit, from_the_weak_form
from .evidence import spreads
from .given import blank_model, given_model, read
from .library import Term, candidate_terms, coefficient_names, penalties, with_terms
from .result import Discovery, conclude
from .search import Outcome, from_the_first_rows, search, with_shorter_pieces
from .subsets import Support
from .trials import Trials

MAX_DEGREE = 7
# Compiling and fitting cost about the square of this. From a larger library, the weak form picks those to try.
_MOST_TRIED = 80
# A term may change its state by this many spreads from one row to the next: far more than any fit needs.
_LARGEST_EFFECT = 1e4
# Well below `RESOLUTION`, also over a long run. Models that need more steps between two rows are blowing up.
_RTOL, _MOST_STEPS = 1e-5, 50
# If more of the first models than this blow up, the noise in the pieces' starts is growing too much along them.
_MOST_LOST = 1 / 3


def discover(
    data: Any,
    model: Any = None,
    *,
    group: str | None = None,
    degree: int = 3,
    terms: Iterable[str] = (),
    seed: int = 0,
    states: Iterable[str] = (),
    inputs: Iterable[str] = (),
    between: str = "hold",
    noise: str = "additive",
    progress: bool = True,
    **reading: Any,
) -> Discovery:
    """The equations that explain the data with the fewest terms. There is no threshold to choose.

        result = discover("pelts.csv")
        result.equations["hare"], result.system, result.runners_up

    `data` is a path, a DataFrame or a dict of columns. With a `model`, a `System` or a model file, its equations stay
    and the result adds what they lack.

    - `group`: the column that tells runs apart. They share the equations, and each has its own start.
    - `degree`: the candidates are the monomials of the states and inputs up to this degree,
      and the formulas in `terms`, such as "sin(x)".
    - `states`, `inputs`: columns, if there is no model. By default every column but the time and the group is a state.
    - `between`: "hold" or "linear", for the inputs between rows. `noise`: "additive", "log" or "poisson".
    - `seed` sets the random starts for the model's own parameters, and `progress=False` silences the search.
    - `columns`, `sheet`, `decimal`, `dates`, `time_unit`, `missing`: how to read the table, as in `fit`.
    """
    require_known("discover", reading, READING_OPTIONS, "option")
    if not (isinstance(degree, numbers.Integral) and 0 <= degree <= MAX_DEGREE):
        raise InputError(f"degree must be a whole number from 0 to {MAX_DEGREE}, not {shorten(degree)}.")
    terms, states, inputs = ([names] if isinstance(names, str) else list(names) for names in (terms, states, inputs))
    options = FitOptions.from_keywords(
        group=group, noise=noise, inputs=between, seed=seed, solver=True, progress=False, **reading
    )
    if model is None:
        base, options = blank_model(data, states, inputs, options)
    elif states or inputs:
        raise InputError("A model names its own states and inputs; leave out either those options or the model.")
    else:
        base = given_model(model)
    study, outputs = read(base, data, options)
    for state in () if model is not None else sorted(set(base.states) - set(study.problem.outputs)):
        raise InputError(f"The data have no values of the state {state}; name only columns that have some as states.")
    library = candidate_terms(study.problem.system, int(degree), terms)
    prices = penalties(library, int(study.problem.records.observations.sum()))

    with progress_bar("Trying models", shown=progress) as bar:
        tried, outcome = _searched(study, outputs, library, prices, bar.update)
        if (trimmed := _without_wild_values(study, outcome)) is not None:
            study, (tried, outcome) = trimmed, _searched(trimmed, outputs, library, prices, bar.update)
    if len(tried) < len(library):
        study.notes.append(f"Of the {len(library):,} candidate terms, trajectories judged the {len(tried)} likeliest.")
    return conclude(base, model is None, study, [library[i] for i in tried], outcome)


def _searched(
    study: Study, outputs: list[int] | None, library: Sequence[Term], prices: np.ndarray, tick: Callable[[], object]
) -> tuple[list[int], Outcome]:
    """The terms that were tried, and the best models in their numbering."""
    beginning = from_a_fit(study, library) if outputs is None else from_the_weak_form(study, outputs, library, prices)
    tried, known = _most_promising(library, beginning), len(study.problem.system.parameters)
    problem = _library_problem(study, [library[i] for i in tried], beginning)

    def on_pieces(offsets: np.ndarray) -> dict[Support, np.ndarray]:
        starts = beginning.states[offsets[:-1]] if beginning.starts is None else beginning.starts
        return _first_values(beginning.proposals, starts, tried, known)

    def propose(values: np.ndarray, states: np.ndarray) -> dict[Support, np.ndarray]:
        proposals = beginning.propose_along(values[0, :known], states)
        return _first_values(proposals, values[:, known + len(tried) :], tried, known)

    # Most candidates that the explicit method loses blow up, so the implicit one is only a last resort.
    for stiff in (False, True):
        trials, rungs = Trials(_on_solver(problem, stiff), prices[tried]).reweighted(beginning.fitted), beginning.rungs
        if beginning.starts is None and trials.cut(rungs[0]).share_lost(on_pieces(rungs[0])) > _MOST_LOST:
            rungs = with_shorter_pieces(rungs)
        starts = on_pieces(rungs[0])
        if beginning.starts is not None:
            starts |= from_the_first_rows(trials, starts, tick)
        if outcome := search(trials.cut(rungs[0]), starts, rungs[1:], propose, tick):
            return tried, outcome
    raise SolverError("No candidate can be integrated over the data; check the given equations and their ranges.")


def _without_wild_values(study: Study, outcome: Outcome) -> Study | None:
    """None if the best model leaves no such value."""
    problem, dataset = outcome.trials.problem, study.dataset
    if problem.noise.declared:
        return None
    cells = outcome.trials.cells(outcome.candidates[0].fitted)
    wild = cells.take(standing_out(cells, problem.noise.name == "log"))
    if not len(wild.row):
        return None
    places = dataset.places(*np.unique(dataset.records.source[wild.row]).tolist())
    note = f"Left out as wild: values in {places}. Check the table."
    dataset = dataset.without(wild.row, wild.output)
    return replace(
        study, problem=replace(study.problem, records=dataset.records), dataset=dataset, notes=[*study.notes, note]
    )


def _on_solver(problem: Problem, stiff: bool) -> Problem:
    """A state that is far below its usual size is lost in the noise, so it need not be followed to `_RTOL`.

    A rough stage takes its derivatives by differences, which is accurate enough here and over twice as fast.
    """
    stages: Any = on_solver(problem, _RTOL, _MOST_STEPS, stiff).stages
    return replace(problem, stages=[replace(stage, floor_share=0.1, is_rough=True) for stage in stages])


def _most_promising(library: Sequence[Term], beginning: Beginning) -> list[int]:
    """The terms of the weak form's best models take up to half of the places, and the simplest terms the rest."""
    proposed = dict.fromkeys(i for support in beginning.proposals for i in support)
    ranked = list(dict.fromkeys(i for support in beginning.ranking for i in support))[: _MOST_TRIED // 2]
    simplest = sorted(range(len(library)), key=lambda i: (library[i].degree, library[i].formula))
    return sorted(list(dict.fromkeys([*proposed, *ranked, *simplest]))[:_MOST_TRIED])


def _first_values(proposals: Proposals, starts: np.ndarray, tried: list[int], known: int) -> dict[Support, np.ndarray]:
    """The proposals in the numbering of the terms that are tried, with a row for each piece."""
    found = {}
    for support, values in proposals.items():
        shared = np.tile(np.append(values[:known], values[known:][tried]), (len(starts), 1))
        found[tuple(tried.index(i) for i in support if i in tried)] = np.hstack([shared, starts])
    return found


def _library_problem(study: Study, library: Sequence[Term], beginning: Beginning) -> Problem:
    """The fitter's problem for the model with all terms."""
    system, records = study.problem.system, study.problem.records
    theta = next(iter(beginning.proposals.values()))[: len(system.parameters)]
    variables = [*map(variable, (*system.states, *system.inputs)), CLOCK, *map(variable, system.parameters)]
    values = Function(variables, [term.node for term in library]).on_arrays(
        beginning.states.T, records.inputs.T, [records.clock], theta
    )
    spread = dict(zip(system.states, spreads(beginning.states), strict=True))
    rate = _LARGEST_EFFECT / np.median(records.duration[records.duration > 0])
    sizes = np.sqrt(np.mean(np.nan_to_num(values, posinf=0, neginf=0) ** 2, axis=1))
    limits = [rate * spread[term.state] / (size or 1) for term, size in zip(library, sizes, strict=True)]
    names = coefficient_names(system, len(library))
    ranges = {
        state: (column.min() - 5 * spread[state], column.max() + 5 * spread[state])
        for state, column in zip(system.states, beginning.states.T, strict=True)
    }
    system = system.replace(
        equations=with_terms(system.spec.equations, library, names),
        parameters=system.spec.parameters | {name: (-limit, limit) for name, limit in zip(names, limits, strict=True)},
        states=ranges if beginning.starts is None else system.spec.states,
    )
    return from_dataset(system, study.dataset, study.options).problem
