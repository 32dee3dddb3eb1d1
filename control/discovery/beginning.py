"""Where the search among models sets out: from the weak form, or else from a fit of the given model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...surrogate.support.errors import SolverError
from ..fitting.optimum import find_optimum
from ..fitting.solvers import on_solver
from ..fitting.study import Study
from ..fitting.unknowns import Unknowns
from .evidence import RESOLUTION, spreads
from .library import Term
from .search import ladder
from .smoothing import along, smooth
from .subsets import Support
from .weak_form import WeakForm

# For each support, the given model's parameters and then the coefficients of all terms.
Proposals = dict[Support, np.ndarray]


class Beginning(NamedTuple):
    """A first idea of the `states` and of the `fitted` outputs at each row. `rungs` are the ways to cut the data.

    `starts` are the unknown starting values of each run. With none, each piece starts at the `states` of its first row.
    `propose_along` gives further proposals, from a fitted model's parameters and states.
    """

    states: np.ndarray
    fitted: np.ndarray
    proposals: Proposals
    ranking: list[Support]
    rungs: list[np.ndarray]
    starts: np.ndarray | None = None
    propose_along: Callable[[np.ndarray, np.ndarray], Proposals] = lambda theta, states: {}


def from_the_weak_form(study: Study, outputs: list[int], library: Sequence[Term], prices: np.ndarray) -> Beginning:
    """`outputs` are those that measure the states."""
    system, records, unknowns = study.problem.system, study.problem.records, study.problem.unknowns
    measured, known = records.measured[:, outputs], slice(len(system.parameters))
    smoothed = smooth(records.clock, measured, records.offsets)
    noise = np.hypot(np.sqrt(np.nanmean((measured - smoothed.rows) ** 2, axis=0)), RESOLUTION * spreads(measured))
    weak_form = WeakForm(system, records, smoothed, noise, smoothed.rows)
    parameters = Unknowns(system.parameters, unknowns.low[known], unknowns.high[known])
    theta = weak_form.known_parameters(parameters, study.options.seed)
    proposals, ranking = weak_form.propose(library, prices, theta, parameters)

    def propose_along(theta: np.ndarray, states: np.ndarray) -> Proposals:
        filled = np.where(np.isnan(measured), states, measured)
        along_states = WeakForm(system, records, along(smoothed, states), noise, filled)
        return along_states.propose(library, prices, theta, parameters)[0]

    # An output that is no state has no spline. Its mean overstates its noise, which only weakens it at first.
    fitted = np.tile(np.nanmean(records.measured, axis=0), (len(measured), 1))
    fitted[:, outputs] = smoothed.rows
    if study.problem.noise.name != "additive":
        fitted = np.where(fitted > 0, fitted, RESOLUTION * spreads(records.measured))
    rungs = ladder(records.offsets, smoothed.rows_per_knot)
    return Beginning(smoothed.rows, fitted, proposals, ranking, rungs, propose_along=propose_along)


def from_a_fit(study: Study, library: Sequence[Term]) -> Beginning:
    """With a state that is not measured there is no weak form. The given model may have nothing to estimate."""
    problem, known = study.problem, len(study.problem.system.parameters)
    unknowns, runs = problem.unknowns, np.arange(len(problem))
    if unknowns.free.any():
        shared = (np.arange(len(unknowns.names)) < known) & unknowns.free & (len(runs) > 1)
        optimum = find_optimum(replace(study, shared=shared))
        values, trace = optimum.solution.values, optimum.problem.simulate(optimum.solution.values, optimum.groups)
    else:
        values = np.tile(unknowns.low, (len(runs), 1))
        trace = on_solver(problem).simulate(values, runs)
    if len(values) < len(runs) or not np.isfinite(trace.states).all():
        raise SolverError("The given model cannot be integrated over every run; check its equations and ranges.")
    proposals = {Support(): np.append(values[0, :known], np.zeros(len(library)))}
    return Beginning(trace.states, trace.fitted, proposals, [], [problem.records.offsets], values[:, known:])
