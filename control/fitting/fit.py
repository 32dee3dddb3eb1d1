"""`fit`: from a model and a table to estimates and their uncertainty."""

from __future__ import annotations

import dataclasses
import datetime
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.scope import require_known
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, SolverError, shorten
from ..data.table import read_table
from ..uncertainty.intervals import add_bootstrap, add_profiles
from ..uncertainty.linear import summarize
from .noise import noise_model
from .optimum import Optimum, find_optimum
from .problem import Problem, declared_unknowns
from .records import Dataset, arrange, column_names
from .result import FitResult, Source

MAX_STARTS = MAX_BOOTSTRAP = 100_000
_UNREACHABLE = "The equations cannot be integrated over the data from any start; check them, [initial] and the ranges."


def fit(
    system: Any,
    data: Any,
    *,
    group: str | None = None,
    noise: str = "additive",
    sigma: Mapping[str, float] | None = None,
    objective: Callable[..., Any] | None = None,
    inputs: str = "hold",
    t0: Any = None,
    fixed: Mapping[str, float] | None = None,
    shared: Iterable[str] = (),
    profile: bool = False,
    bootstrap: int = 0,
    solver: bool = False,
    starts: int | None = None,
    seed: int = 0,
    progress: bool = True,
    **reading: Any,
) -> Any:
    """The `FitResult` at the best parameters and starting values within the model's ranges. No guess is needed.

        result = fit(System.load("lynx_hare.toml"), "pelts.csv", noise="log")
        result.estimates["alpha"], result.standard_errors["alpha"], result.sse

    `system` is a `System`, a surrogate or a model file, and `data` a path, a DataFrame or a dict of columns.

    - `group`: the column whose values are each fitted by themselves, but for the unknowns in `shared`.
    - `noise`: "additive", "log" or "poisson". `sigma` gives the standard deviation of each output, if known.
    - `objective(fitted, measured, values)`: a negative log-likelihood in JAX, to minimise in their place.
    - `inputs`: "hold" or "linear", between rows. `t0` replaces the model's. `fixed` holds unknowns at a value.
    - `profile`, `bootstrap`: add profile-likelihood intervals, and intervals from that many simulated repeats.
    - `solver`: search on the true equations and train nothing. `starts`: a fixed number for each group.
    - `columns`, `sheet`, `decimal`, `dates`: how to read the table; see `read_table`.
    """
    if "column" in reading:
        reading["columns"] = reading.pop("column")
    require_known("fit", reading, ("columns", "sheet", "decimal", "dates"), "option")
    for name, value, least, most in (
        ("seed", seed, 0, 2**63),
        ("starts", 1 if starts is None else starts, 1, MAX_STARTS),
        ("bootstrap", bootstrap, 0, MAX_BOOTSTRAP),
    ):
        if not (isinstance(value, numbers.Integral) and least <= value <= most):
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {shorten(value)}.")
    if 0 < bootstrap < 40:
        raise InputError("A 95% interval needs a bootstrap of at least 40 repeats; 1000 is usual.")
    if inputs not in ("hold", "linear"):
        raise InputError(f"--inputs takes hold or linear, not {shorten(inputs)}.")
    shared = [shared] if isinstance(shared, str) else list(shared)
    model = System.load(system) if isinstance(system, str | os.PathLike) else system
    if not isinstance(model, System | FlowMap):
        plain = noise == "additive" and inputs == "hold" and t0 is None
        extras = any([group, sigma, objective, fixed, shared, profile, bootstrap, solver, starts])
        return _fit_field(model, data, plain and not extras, seed=seed, progress=progress, **reading)
    if shared and group is None:
        raise InputError("--shared needs groups to share among; give --group COLUMN.")
    if objective and (shared or profile or bootstrap):
        raise InputError("An objective of your own cannot be combined with shared, profile or bootstrap.")
    errors = noise_model(noise)
    if sigma and errors.disturb is None:
        raise InputError("Poisson noise has no free sigma; leave out --sigma.")

    given = model if isinstance(model, FlowMap) else None
    system = (model.system if isinstance(model, FlowMap) else model).without_task()
    system = system if t0 is None else system.replace(t0=t0)
    unknowns = declared_unknowns(system, fixed or {})
    require_known("--shared", shared, unknowns.names, "unknown")
    table = read_table(data, column_names(system) + ([] if group is None else [group]), **reading)
    dataset = arrange(system, table, group, errors, sigma or {}, inputs == "linear" and bool(system.inputs))
    problem = Problem(system, unknowns, dataset.outputs, errors, dataset.records)
    mask = np.isin(unknowns.names, shared) & unknowns.free
    optimum = find_optimum(problem, given, solver, mask, objective, starts, seed, progress)
    if not len(optimum.groups):
        raise SolverError(_UNREACHABLE)

    known_noise = bool(sigma or objective) or errors.disturb is None
    fits = _results(optimum, dataset, mask, known_noise, objective is not None)
    at_optimum = optimum.problem, optimum.groups, optimum.solution.values, fits, mask
    if profile:
        add_profiles(*at_optimum)
    if bootstrap:
        add_bootstrap(*at_optimum, known_noise, bootstrap, seed)
    result = fits[0] if group is None else _cohort(fits, optimum, dataset, shared)
    result.search = optimum.search | {"finish_moved": max(fit.search.get("finish_moved", 0.0) for fit in fits)}
    result.notes += optimum.notes
    unmeasured = [name for name in system.outputs if name not in dataset.outputs]
    if unmeasured and table.unused():
        result.notes.append(f"No data for {_listed(unmeasured)}. Columns not used: {_listed(table.unused())}.")
    return result


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)


def _fit_field(model: Any, data: Any, plain: bool, **options: Any) -> Any:
    from ...surrogate.pde.field import Field
    from ...surrogate.pde.model import Evolution

    if not isinstance(model, Evolution | Field):
        raise InputError(f"fit takes a System, a surrogate or a model file, not {shorten(model)}.")
    if not plain:
        raise InputError("A model with a [space] table takes only a seed and the options for reading the table.")
    from .field import fit_field

    return fit_field(model, data, **options)


def _results(
    optimum: Optimum, dataset: Dataset, shared: np.ndarray, known_noise: bool, custom: bool
) -> list[FitResult]:
    problem, groups, solution = optimum.problem, optimum.groups, optimum.solution
    records, free = problem.records, problem.unknowns.free
    estimates = summarize(
        problem.unknowns, solution, records.observations[groups], known_noise=known_noise, shared=shared
    )
    initial = problem.initial(solution.values, groups)[..., 0].tolist()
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
        label: fitted.get(label) or FitResult(notes=[dataset.rejected.get(label, _UNREACHABLE)])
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
