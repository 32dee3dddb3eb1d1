"""`discover`: from a table, and perhaps part of a model, to equations."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...surrogate.model.scope import CLOCK, require_known
from ...surrogate.support.errors import InputError, SolverError, shorten
from ...surrogate.support.progress import progress_bar
from ...surrogate.symbolic.graph import Function, variable
from ..data.table import READING_OPTIONS
from ..fitting.optimum import find_optimum
from ..fitting.options import FitOptions
from ..fitting.problem import Problem
from ..fitting.solvers import on_solver
from ..fitting.study import Study, from_dataset
from ..fitting.unknowns import Unknowns
from .evidence import RESOLUTION, spreads
from .given import blank_model, given_model, read
from .library import Term, candidate_terms, coefficient_names, penalties, with_terms
from .result import Discovery, conclude
from .search import ladder, search
from .smoothing import smooth
from .subsets import Support
from .trials import Trials
from .weak_form import WeakForm

MAX_DEGREE = 7
# Compiling and fitting cost about the square of this. From a larger library, the weak form picks those to try.
_MOST_TRIED = 80
# A term may change its state by this many spreads from one row to the next: far more than any fit needs.
_LARGEST_EFFECT = 1e4
# Well below `RESOLUTION`, also over a long run. Models that need more steps between two rows are blowing up.
_RTOL, _MOST_STEPS = 1e-5, 50


class _Beginning(NamedTuple):
    """A first idea of the `states` and `fitted` outputs at each row, and of the given model's unknowns in each piece.

    `proposals` give each support its parameters and coefficients. `rungs` are the ways to cut the data.
    """

    states: np.ndarray
    fitted: np.ndarray
    starts: np.ndarray
    proposals: dict[Support, np.ndarray]
    ranking: list[Support]
    rungs: list[np.ndarray]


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

    beginning = _from_a_fit(study, library) if outputs is None else _from_the_weak_form(study, outputs, library, prices)
    tried = _most_promising(library, beginning)
    if len(tried) < len(library):
        study.notes.append(f"Of the {len(library):,} candidate terms, trajectories judged the {len(tried)} likeliest.")
    library = [library[i] for i in tried]
    problem = _library_problem(study, library, beginning, free_starts=outputs is not None)
    starts = _first_values(beginning, tried, study)
    with progress_bar("Trying models", shown=progress) as bar:
        # Most candidates that the explicit method loses blow up, so the implicit one is only a last resort.
        for stiff in (False, True):
            trials = Trials(_on_solver(problem, stiff), prices[tried]).cut(beginning.rungs[0])
            if outcome := search(trials.reweighted(beginning.fitted), starts, beginning.rungs[1:], bar.update):
                return conclude(base, model is None, study, library, outcome)
    raise SolverError("No candidate can be integrated over the data; check the given equations and their ranges.")


def _on_solver(problem: Problem, stiff: bool) -> Problem:
    """A state that is far below its usual size is lost in the noise, so it need not be followed to `_RTOL`."""
    stages: Any = on_solver(problem, _RTOL, _MOST_STEPS, stiff).stages
    return replace(problem, stages=[replace(stage, floor_share=0.1) for stage in stages])


def _from_the_weak_form(study: Study, outputs: list[int], library: Sequence[Term], prices: np.ndarray) -> _Beginning:
    system, records, unknowns = study.problem.system, study.problem.records, study.problem.unknowns
    measured, known = records.measured[:, outputs], slice(len(system.parameters))
    smoothed = smooth(records.clock, measured, records.offsets)
    noise = np.hypot(np.sqrt(np.nanmean((measured - smoothed.rows) ** 2, axis=0)), RESOLUTION * spreads(measured))
    weak_form = WeakForm(system, records, smoothed, noise)
    parameters = Unknowns(system.parameters, unknowns.low[known], unknowns.high[known])
    theta = weak_form.known_parameters(parameters, study.options.seed)
    proposals, ranking = weak_form.propose(library, prices, theta, parameters)
    # An output that is no state has no spline. Its mean overstates its noise, which only weakens it at first.
    fitted = np.tile(np.nanmean(records.measured, axis=0), (len(measured), 1))
    fitted[:, outputs] = smoothed.rows
    if study.problem.noise.name != "additive":
        fitted = np.where(fitted > 0, fitted, RESOLUTION * spreads(records.measured))
    rungs = ladder(records.offsets, smoothed.rows_per_knot)
    return _Beginning(smoothed.rows, fitted, smoothed.rows[rungs[0][:-1]], proposals, ranking, rungs)


def _from_a_fit(study: Study, library: Sequence[Term]) -> _Beginning:
    """With a state that is not measured there is no weak form, so the search sets out from the given model."""
    known = len(study.problem.system.parameters)
    unknowns = study.problem.unknowns
    shared = (np.arange(len(unknowns.names)) < known) & unknowns.free & (len(study.problem.records) > 1)
    optimum = find_optimum(replace(study, shared=shared))
    if len(optimum.groups) < len(study.problem.records):
        raise SolverError("The given model cannot be integrated over every run; check its equations and ranges.")
    values = optimum.solution.values
    trace = optimum.problem.trace(values, optimum.groups)
    proposals = {Support(): np.append(values[0, :known], np.zeros(len(library)))}
    return _Beginning(trace.states, trace.fitted, values[:, known:], proposals, [], [study.problem.records.offsets])


def _most_promising(library: Sequence[Term], beginning: _Beginning) -> list[int]:
    """The terms of the weak form's best models take up to half of the places, and the simplest terms the rest."""
    proposed = dict.fromkeys(i for support in beginning.proposals for i in support)
    ranked = list(dict.fromkeys(i for support in beginning.ranking for i in support))[: _MOST_TRIED // 2]
    simplest = sorted(range(len(library)), key=lambda i: (library[i].degree, library[i].formula))
    return sorted(list(dict.fromkeys([*proposed, *ranked, *simplest]))[:_MOST_TRIED])


def _first_values(beginning: _Beginning, tried: list[int], study: Study) -> dict[Support, np.ndarray]:
    """The proposals in the numbering of the terms that are tried, with a row for each piece."""
    known, found = len(study.problem.system.parameters), {}
    for support, values in beginning.proposals.items():
        shared = np.tile(np.append(values[:known], values[known:][tried]), (len(beginning.starts), 1))
        found[tuple(tried.index(i) for i in support if i in tried)] = np.hstack([shared, beginning.starts])
    return found


def _library_problem(study: Study, library: Sequence[Term], beginning: _Beginning, free_starts: bool) -> Problem:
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
        states=ranges if free_starts else system.spec.states,
    )
    return from_dataset(system, study.dataset, study.options).problem
