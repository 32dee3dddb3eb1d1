"""The result of a fit or of the sampler, as `predict` and the controller take it."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..surrogate.support.cache import cached_data
from ..surrogate.support.errors import InputError, SolverError, shorten, suggest
from ..surrogate.support.files import read_text
from .saved_fit import FORMAT, VERSION, SavedFit
from .stored import versioned

if TYPE_CHECKING:
    from ..surrogate.model.system import System

MAX_FILE_BYTES = 2**30
# The fewest that the sampler makes, and enough for a 95% band.
_DRAWS = 2000
# With standard errors below this share of the estimates, and no rival minimum, the posterior is normal.
_NARROW = 1e-3
# A minimum whose -2 log posterior is this far above the best has no weight.
_NO_RIVAL = 40
# Groups that share unknowns are sampled together up to this many unknowns in all.
_MOST_JOINT_UNKNOWNS = 30


@dataclass(frozen=True)
class Prior:
    """`values` holds every parameter, and each starting value under a name like `hare(0)`.

    `duration` is the time from `t0` to the last row of the data. `fit` is the chosen `group` of the `whole` file.
    """

    values: dict[str, float]
    t0: float
    duration: float
    fit: SavedFit = field(repr=False)
    whole: SavedFit = field(repr=False)
    group: str | None = None
    _drawn: dict[Any, dict[str, np.ndarray]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def times(self) -> np.ndarray:
        """The distinct times of the fit's rows, or only the first and the last if it does not remember them."""
        times = np.array(self.fit.table["t"] if self.fit.table else [self.t0, self.t0 + self.duration], float)
        return np.unique(np.append(times[np.isfinite(times)], self.t0))

    def require(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.values:
                raise InputError(
                    f"The fit has no value for {name}; it is of another model. {suggest(name, self.values)}"
                )

    def covariance(self, names: Sequence[str]) -> np.ndarray:
        """Zero for what was fixed or known, and NaN for what has no standard error."""
        self.require(names)
        names = [self.fit.aliases.get(name, name) for name in names]
        if self.fit.draws:
            columns = [self.fit.draws.get(name) for name in names]
            length = len(next(iter(self.fit.draws.values())))
            return np.atleast_2d(np.cov([column or np.zeros(length) for column in columns]))
        return _matrix(self.fit.covariance, names)

    def draw(self, system: System, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """`count` joint draws from the posterior, for each of `values`. What was fixed or known is the same in all.

        The first call on a fit runs the sampler on the data that it remembers, and the cache keeps the draws. `system`
        gives the ranges of a fit that does not remember its own.
        """
        key = None if self.fit.ranges else system
        if key not in self._drawn:
            self._drawn[key] = self._posterior(system)
        drawn = self._drawn[key]
        rows = np.resize(rng.permutation(len(next(iter(drawn.values()), [0]))), count)
        columns = {name: drawn.get(self.fit.aliases.get(name, name)) for name in self.values}
        return {name: np.full(count, self.values[name]) if own is None else own[rows] for name, own in columns.items()}

    def _posterior(self, system: System) -> dict[str, np.ndarray]:
        fit = self.fit
        if fit.draws:
            return {name: np.array(column) for name, column in fit.draws.items()}
        errors = np.sqrt(_matrix(fit.covariance, list(fit.estimates)).diagonal())
        narrow = (errors <= _NARROW * np.abs(list(fit.estimates.values()))).all()
        rivalled = any((other.get("above") or 0) < _NO_RIVAL for other in fit.other_minima)
        if (rivalled or not narrow) and (tables := self._tables()):
            try:
                return self._sampled(tables)
            except SolverError as error:
                warnings.warn(f"The draws are from a normal approximation of the fit. {error}", stacklevel=3)
        return self._approximated(system)

    def _tables(self) -> dict[str, dict[str, list[Any]]] | None:
        """The tables that bear on this fit's unknowns, by group, if the sampler can be run on them."""
        whole, options = self.whole, self.whole.options
        if whole.model is None or options is None or self.fit.table is None:
            return None
        if not (options.get("shared") and whole.groups):
            return {"": self.fit.table}
        # A group has no measurement left if its only one was wild.
        tables = {
            label: fit.table
            for label, fit in whole.groups.items()
            if fit.table and any(cell is not None for output in fit.outputs for cell in fit.table[output])
        }
        own = len(self.fit.estimates) - len(whole.estimates)
        is_small = len(whole.estimates) + own * len(tables) <= _MOST_JOINT_UNKNOWNS
        return tables if is_small and self.group in tables else None

    def _sampled(self, tables: Mapping[str, Mapping[str, list[Any]]]) -> dict[str, np.ndarray]:
        assert self.whole.model is not None and self.whole.options is not None
        options: dict[str, Any] = self.whole.options | {"missing": "none", "solver": True}
        table = {name: [cell for own in tables.values() for cell in own[name]] for name in self.fit.table or ()}
        starts = {self.whole.groups[label].t0 if label else self.t0 for label in tables}
        if len(tables) > 1:
            table["@group"] = [f"g{i}" for i, own in enumerate(tables.values()) for _ in own["t"]]
        options |= {"group": "@group"} if len(tables) > 1 else {"shared": ()}
        model = self.whole.model | {"t0": starts.pop() if len(starts) == 1 else None}
        fits = [self.whole.groups[label] if label else self.fit for label in tables]
        others = zip(*([other["estimates"] for other in fit.other_minima] for fit in fits), strict=False)
        minima = [[fit.estimates for fit in fits], *map(list, others)]
        key = versioned(json.dumps([model, table, options, minima]))
        outcome = cached_data("draws", key, lambda: _sample(model, table, options, minima))
        if "error" in outcome:
            raise SolverError(outcome["error"])
        own = outcome["draws"][f"g{list(tables).index(str(self.group))}" if len(tables) > 1 else ""]
        return {name: np.array(column) for name, column in own.items()}

    def _approximated(self, system: System) -> dict[str, np.ndarray]:
        from .sampling.approximation import approximate_draws

        fit = self.fit
        names = [name for name in fit.estimates if fit.covariance.get(name, {}).get(name, 0) != 0]
        declared = {**system.spec.parameters, **{f"{state}(0)": ends for state, ends in system.spec.states.items()}}
        covariance = _matrix(fit.covariance, names)
        estimates, errors = np.array([fit.estimates[name] for name in names]), np.sqrt(covariance.diagonal())
        # An unknown that this model lacks only needs room for its error.
        reach = 10 * np.where(np.isnan(errors), np.abs(estimates) + 1, errors)
        ranges = np.reshape(
            [
                (fit.ranges or declared).get(name, (value - room, value + room))
                for name, value, room in zip(names, estimates, reach, strict=True)
            ],
            (-1, 2),
        )
        # A model for control may have narrower ranges than that of the fit.
        outside = (estimates < ranges[:, 0]) | (estimates > ranges[:, 1]) | (ranges[:, 0] == ranges[:, 1])
        ranges[outside] = (estimates[:, None] + reach[:, None] * [-1, 1])[outside]
        unidentified, precision = np.isnan(errors), np.zeros_like(covariance)
        known, scales = np.ix_(~unidentified, ~unidentified), np.outer(errors, errors)
        precision[known] = np.linalg.pinv(covariance[known] / scales[known], 1e-15, hermitian=True) / scales[known]
        if fit.precision:
            precision = np.nan_to_num(_matrix(fit.precision, names))
        draws = (
            approximate_draws(names, estimates, precision, unidentified, ranges, _DRAWS) if names else np.empty((0, 0))
        )
        return dict(zip(names, draws.T, strict=True))


def _sample(
    model: dict[str, Any], table: dict[str, list[Any]], options: dict[str, Any], minima: list[list[dict[str, float]]]
) -> dict[str, Any]:
    """The `draws` by group and name, or the `error`. A failure takes longest of all, and so is worth keeping too."""
    from ..surrogate.model.system import System
    from .fitting.optimum import find_optimum
    from .fitting.options import FitOptions
    from .fitting.study import prepare
    from .sampling.sample import sample_around

    try:
        study = prepare(System.from_dict(model), table, FitOptions.from_keywords(**options), sampling=True)
        posterior = sample_around(find_optimum(replace(study, known_minima=minima)), _DRAWS)
    except (SolverError, InputError) as error:
        return {"error": str(error)}
    return {"draws": {label: own.draws.to_dict("list") for label, own in (posterior.groups or {"": posterior}).items()}}


def _matrix(table: Mapping[str, Mapping[str, float | None]], names: Sequence[str]) -> np.ndarray:
    return np.array([[table.get(a, {}).get(b, 0.0) for b in names] for a in names], float).reshape(
        len(names), len(names)
    )


def load_prior(source: Any, group: str | None = None, *, with_starts: bool = True) -> Prior:
    """`source` is a result of `fit` or `sample`, its `to_dict()`, or the path of the JSON that their commands wrote.

    `group` chooses among groups. If they share all parameters, that is needed only `with_starts`.
    """
    if isinstance(source, Prior):
        return source
    fit = whole = _read(source)
    if whole.groups:
        fitted = {label: own for label, own in whole.groups.items() if own.status != "failed"}
        own_unknowns = {name for own in fitted.values() for name in own.estimates} - whole.estimates.keys()
        differ = any(own.aliases for own in fitted.values()) or any(not name.endswith("(0)") for name in own_unknowns)
        if group is None and not (with_starts or differ):
            group = next(iter(fitted), None)
        if str(group) not in whole.groups:
            raise InputError(f"The fit has groups; choose one with --group. {suggest(str(group or ''), whole.groups)}")
        fit = whole.groups[str(group)]
    if fit.status == "failed":
        raise InputError("That fit failed, so it has no estimates to rely on; use another.")
    values = {f"{state}(0)": value for state, value in fit.initial_state.items()} | fit.fixed | fit.estimates
    values |= {name: values[full] for name, full in fit.aliases.items() if full in values}
    return Prior(values, fit.t0, fit.duration, fit, whole, str(group) if whole.groups else None)


def _read(source: Any) -> SavedFit:
    is_path = isinstance(source, str | os.PathLike)
    name, text = (
        (os.fspath(source), read_text(source, MAX_FILE_BYTES, "result of a fit")) if is_path else ("The prior", "")
    )
    try:
        report = json.loads(text) if is_path else source if isinstance(source, Mapping) else source.to_dict()
        version = report.get("version", 1)
        if report.get("format", FORMAT) != FORMAT:
            raise ValueError
        if version > VERSION:
            raise InputError(f"{name} has the newer format version {shorten(version)}; upgrade tmpinn to open it.")
        return SavedFit.model_validate(report)
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError):
        raise InputError(f"{name} is not the result of a fit; write one with `tmpinn fit ... -o FILE`.") from None
