"""`sample`: from a model and a table to draws from the posterior."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...surrogate.support.errors import InputError, SolverError, TrainingError, shorten
from ...surrogate.support.progress import progress_bar
from ..fitting.optimum import Optimum, find_optimum
from ..fitting.options import FitOptions
from ..fitting.problem import Problem
from ..fitting.result import FitResult
from ..fitting.study import prepare
from ..fitting.surrogate_domain import on_surrogate
from ..fitting.time_unit import require_fitting_unit
from ..uncertainty.assessment import Assessment, assess
from ..uncertainty.conclusion import result_of
from .chains import run_chains
from .density import Density
from .diagnostics import Diagnostics
from .posterior import Posterior

MAX_DRAWS, MAX_NUMBERS = 1_000_000, 100_000_000
# For the forecast of the work: a simple posterior takes about 4, and a hard one 100 or more.
_MOVES_A_DRAW = 10
# Beyond this many operations of the solver, about ten seconds of them, a surrogate saves more than its training takes.
_SURROGATE_WORK = 1e11
_QUIET_SECONDS = 5


def sample(system: Any, data: Any = None, draws: int = 4000, seed: int = 0, **options: Any) -> Posterior:
    """Draws from the posterior of the unknowns, on the true equations. The arguments are those of `fit`.

        result = sample("lynx_hare.toml", "pelts.csv")
        result.draws["alpha"].quantile([0.025, 0.975])

    An unknown with no entry in `[priors]` is uniform over its range. With no `[noise]`, the noise is as `fit` finds
    it, and its level is integrated out. Raises `SolverError` if the chains fail their diagnostics.
    """
    settings = FitOptions.from_keywords(seed=seed, **options)
    if not (isinstance(draws, numbers.Integral) and 1 <= draws <= MAX_DRAWS):
        raise InputError(f"draws must be a whole number from 1 to {MAX_DRAWS:,}, not {shorten(draws)}.")
    if settings.objective:
        raise InputError("A posterior needs the likelihood as a [noise] table; leave out objective.")
    study = prepare(system, data, settings, sampling=True)
    if draws * len(study.problem) * (study.problem.unknowns.free & ~study.shared).sum() > MAX_NUMBERS:
        raise InputError(f"A posterior may hold {MAX_NUMBERS:,} numbers; ask for fewer draws or groups.")
    optimum = find_optimum(study)
    require_fitting_unit(system, data, optimum)
    return sample_around(optimum, draws)


def sample_around(optimum: Optimum, draws: int) -> Posterior:
    assessment, settings = assess(optimum), optimum.study.options
    optimum, fit = assessment.optimum, result_of(assessment)
    if optimum.interrupted:
        raise KeyboardInterrupt
    if fit.status == "failed":
        raise SolverError(f"The fit failed, so the sampler has no start. {' '.join(fit.notes)}")

    assessment.optimum = replace(optimum, quick=_quickest(optimum, draws))
    counter = "{desc}: {n:,} trajectories [{elapsed}]"
    with progress_bar("Sampling", shown=settings.progress, delay=_QUIET_SECONDS, bar_format=counter) as bar:
        return _posterior(assessment, fit, draws, np.random.default_rng(settings.seed), bar.update)


def _quickest(optimum: Optimum, draws: int) -> Problem:
    """What the search ran on, or a surrogate if so many draws repay its training."""
    rough, options = optimum.rough, optimum.study.options
    if optimum.quick is not rough or options.solver or optimum.study.given is not None or rough.layout.settles:
        return optimum.quick
    before = rough.meter.work.sum()
    rough.cost(optimum.solution.values, optimum.groups)
    if _MOVES_A_DRAW * draws * (rough.meter.work.sum() - before) < _SURROGATE_WORK or not rough.layout.can_pull:
        return rough
    try:
        return on_surrogate(rough, None, options.progress)
    except TrainingError:
        return rough


def _posterior(
    assessment: Assessment, fit: FitResult, draws: int, rng: np.random.Generator, report: Callable[[int], object]
) -> Posterior:
    """Groups that share nothing are sampled in turn. They are independent, so their draws side by side are joint."""
    optimum, study = assessment.optimum, assessment.optimum.study
    rows, parts, groups = np.setdiff1d(np.arange(len(optimum.groups)), list(optimum.failures)), [], {}
    for joint in [rows] if study.shared.any() else rows[:, None]:
        density = Density(assessment, joint, report)
        target = density.target()
        chains = run_chains(target, draws, rng)
        parts.append(Posterior(list(target.names), chains.values, draws, chains.diagnostics, fit))
        for row, places in zip(joint, density.places, strict=True) if fit.groups else ():
            label = study.dataset.labels[optimum.groups[row]]
            groups[label] = _part(parts[-1], places[places >= 0], fit.groups[label])
    names, values = [name for part in parts for name in part.names], np.concatenate([part.chains for part in parts], 2)
    tables = zip(*(part.diagnostics for part in parts), strict=True)
    diagnostics = Diagnostics(*({name: value for table in own for name, value in table.items()} for own in tables))
    return Posterior(names, values, draws, diagnostics, fit, groups)


def _part(joint: Posterior, places: np.ndarray, fit: FitResult) -> Posterior:
    """One group's unknowns, under their plain names."""
    names = dict(zip(fit.estimates, (joint.names[place] for place in places), strict=True))
    diagnostics = Diagnostics(*({name: table[full] for name, full in names.items()} for table in joint.diagnostics))
    return Posterior(list(names), joint.chains[..., places], joint.count, diagnostics, fit)
