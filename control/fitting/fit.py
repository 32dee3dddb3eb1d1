"""`fit`: from a model and a table to estimates and their uncertainty."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...surrogate.support.errors import InputError, shorten
from ..data.dataset import Dataset
from ..uncertainty.intervals import add_bootstrap, add_profiles
from ..uncertainty.linear import summarize
from .optimum import UNREACHABLE, Optimum, find_optimum
from .options import FitOptions
from .result import FitResult, Source
from .study import is_ordinary, loaded, prepare


def fit(system: Any, data: Any = None, **options: Any) -> FitResult:
    """The best parameters and starting values within the model's ranges. No guess is needed.

        result = fit(System.load("lynx_hare.toml"), "pelts.csv", noise="log")
        result.estimates["alpha"], result.standard_errors["alpha"], result.sse

    `system` is a `System`, a surrogate or a model file, and `data` a path, a DataFrame or a dict of columns.
    A PEtab `problem.yaml` stands for both. The options are keywords:

    - `group`: the column whose values are each fitted by themselves, but for the unknowns in `shared`.
      `shared="all"` shares every parameter. `by={"k": "strain"}` gives k one value for each label of that column.
    - `fixed` holds unknowns at a value, as in `fixed={"k": 2}`.
    - `noise`: "additive", "log" or "poisson". `sigma` gives the standard deviation of each output, if known.
    - `classical`: plain least squares, with no test of the residuals.
    - `objective(fitted, measured, values)`: a negative log-likelihood in JAX, to minimise in their place.
    - `inputs`: "hold" or "linear", between rows. `t0` replaces the model's.
    - `steady_start`: each group starts at the steady state under the inputs of its first row.
    - `profile`, `bootstrap`: add profile-likelihood intervals, and intervals from that many simulated repeats.
    - `solver`: search on the true equations, whatever the size. `starts`: a fixed number for each group.
    - `seed` sets the random starts, and `progress=False` silences a long search.
    - `columns`, `sheet`, `decimal`, `dates`, `time_unit`, `missing`: how to read the table; see `read_table`.
    """
    settings, model = FitOptions.from_keywords(**options), loaded(system)
    if not is_ordinary(model):
        return _fit_field(model, data, settings)
    return conclude(find_optimum(prepare(model, data, settings)))


def _fit_field(model: Any, data: Any, options: FitOptions) -> Any:
    from ...surrogate.pde.field import Field
    from ...surrogate.pde.model import Evolution
    from .field import fit_field

    if not isinstance(model, Evolution | Field):
        raise InputError(f"fit takes a System, a surrogate or a model file, not {shorten(model)}.")
    if set(options.changed()) - {"seed", "progress", "reading", "classical"}:
        raise InputError("A model with a [space] table takes only a seed and the options for reading the table.")
    return fit_field(model, data, seed=options.seed, progress=options.progress, **options.reading)


def conclude(optimum: Optimum) -> FitResult:
    study = optimum.study
    options, dataset, mask = study.options, study.dataset, study.shared
    known_noise = bool(options.sigma or options.objective) or optimum.problem.noise.disturb is None
    fits = _results(optimum, dataset, mask, known_noise, options.objective is not None)
    at_optimum = optimum.problem, optimum.groups, optimum.solution.values, fits, mask
    if options.profile:
        add_profiles(*at_optimum)
    if options.bootstrap:
        add_bootstrap(*at_optimum, known_noise, options.bootstrap, options.seed)
    shared = [name for name, flag in zip(optimum.problem.unknowns.names, mask, strict=True) if flag]
    result = fits[0] if options.group is None else _cohort(fits, optimum, dataset, shared)
    result.search = optimum.search | {"finish_moved": max(fit.search.get("finish_moved", 0.0) for fit in fits)}
    result.notes += optimum.notes
    return result


def _results(
    optimum: Optimum, dataset: Dataset, shared: np.ndarray, known_noise: bool, custom: bool
) -> list[FitResult]:
    problem, groups, solution = optimum.problem, optimum.groups, optimum.solution
    records, free = problem.records, problem.unknowns.free
    estimates = summarize(
        problem.unknowns, solution, records.observations[groups], known_noise=known_noise, shared=shared
    )
    initial = problem.initial(solution.values, groups).tolist()
    errors = np.array([list(estimate.standard_errors.values()) for estimate in estimates])
    with np.errstate(all="ignore"):
        moved = np.fmax.reduce(np.abs(optimum.finish[:, free]) / errors, axis=1, initial=0).tolist()
    fits = []
    for row, (group, estimate) in enumerate(zip(groups.tolist(), estimates, strict=True)):
        fit = FitResult(
            **vars(estimate),
            initial_state=dict(zip(problem.system.states, initial[row], strict=True)),
            t0=float(records.clock[records.offsets[group]]),
            duration=float(records.clock[records.offsets[group + 1] - 1] - records.clock[records.offsets[group]]),
            noise=problem.noise.name,
            search={"finish_moved": moved[row]},
            source=Source(problem, group, solution.values[row]),
        )
        if dataset.origins is not None:
            day = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(dataset.origins[group] * 86400))
            fit.start_date = day.isoformat().removesuffix("T00:00:00")
        if row in optimum.failures:
            fit.status, fit.notes = "failed", [optimum.failures[row]]
        fits.append(fit)
    if custom:
        for fit, sse in zip(fits, problem.measure(solution.values, groups)[0].tolist(), strict=True):
            fit.objective, fit.sse, fit.noise = fit.sse / 2, sse, "objective"
    for row, cost, values in optimum.rivals:
        found = dict(zip(fits[row].estimates, values[free].tolist(), strict=True))
        fits[row].other_minima.append(
            {"objective": cost / 2, "estimates": found} if custom else {"sse": cost, "estimates": found}
        )
    return fits


def _cohort(fits: list[FitResult], optimum: Optimum, dataset: Dataset, shared: list[str]) -> FitResult:
    fitted = {dataset.labels[group]: fit for group, fit in zip(optimum.groups, fits, strict=True)}
    groups = {
        label: fitted.get(label) or FitResult(notes=[dataset.rejected.get(label, UNREACHABLE)])
        for label in dataset.order
    }
    first, troubled = fits[0], sum(fit.status != "converged" for fit in groups.values())

    def common(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_name.items() if name in shared}

    kept = np.isin(list(first.estimates), shared)
    return dataclasses.replace(
        first,
        estimates=common(first.estimates),
        standard_errors=common(first.standard_errors),
        intervals={method: common(intervals) for method, intervals in first.intervals.items()},
        on_bound=common(first.on_bound),
        unidentified=[name for name in first.unidentified if name in shared],
        spread=first.spread[kept][:, kept],
        sse=sum(fit.sse for fit in fits),
        objective=None if first.objective is None else sum(fit.objective or 0 for fit in fits),
        status="partial" if troubled else "converged",
        observations=sum(fit.observations for fit in fits),
        degrees_of_freedom=sum(fit.degrees_of_freedom for fit in fits[: 1 if kept.any() else None]),
        residual_scale=first.residual_scale if kept.any() else np.nan,
        other_minima=[other | {"estimates": common(other["estimates"])} for other in first.other_minima if kept.any()],
        notes=[f"{troubled} of {len(groups)} groups failed or did not converge."] * bool(troubled),
        initial_state={},
        groups=groups,
        source=None,
    )
