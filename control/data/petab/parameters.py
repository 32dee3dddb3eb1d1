"""PEtab's parameter table: nominal values, ranges and priors, all on the linear scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ....surrogate.sbml.document import unsupported
from ....surrogate.support.errors import InputError
from .files import Row, as_number

# Each prior under its name in [priors], from its arguments to SciPy's name, shape parameters, location and scale.
_SCIPY: dict[str, Callable[..., tuple[Any, ...]]] = {
    "uniform": lambda low, high: ("uniform", low, high - low),
    "loguniform": lambda low, high: ("loguniform", low, high),
    "normal": lambda mean, sd: ("norm", mean, sd),
    "lognormal": lambda mean, sd: ("lognorm", sd, 0, math.exp(mean)),
    "laplace": lambda median, scale: ("laplace", median, scale),
    "loglaplace": lambda median, scale: ("loglaplace", 1 / scale, 0, math.exp(median)),
    "cauchy": lambda median, scale: ("cauchy", median, scale),
    "chisquare": lambda k: ("chi2", k),
    "exponential": lambda scale: ("expon", 0, scale),
    "gamma": lambda shape, scale: ("gamma", shape, 0, scale),
    "rayleigh": lambda scale: ("rayleigh", 0, scale),
}
# The natural logarithm of each scale's base.
LOG_OF_BASE = {"lin": 0.0, "log": 1.0, "log10": math.log(10)}
# A search needs finite ranges, so a missing bound is put where this share of the prior lies beyond it.
_TAIL = 1e-9


@dataclass(frozen=True)
class Parameter:
    """`nominal` is NaN if none is given. `prior` is a distribution's name and its arguments."""

    nominal: float
    estimated: bool
    low: float = -math.inf
    high: float = math.inf
    logarithmic: bool = False
    prior: tuple[str, tuple[float, ...]] | None = None

    def distribution(self) -> Any:
        """SciPy's, before it is cut off at the bounds."""
        from scipy import stats

        family, arguments = self.prior or ("loguniform" if self.logarithmic else "uniform", (self.low, self.high))
        name, *shape = _SCIPY[family](*arguments)
        return getattr(stats, name)(*shape)

    def log_prior(self, value: float) -> float:
        prior = self.distribution()
        inside = self.low <= value <= self.high
        return (
            float(prior.logpdf(value) - math.log(prior.cdf(self.high) - prior.cdf(self.low))) if inside else -math.inf
        )

    def range(self) -> tuple[float, float] | None:
        """None if neither the bounds nor the prior make it finite."""
        if math.isfinite(self.high - self.low):
            return self.low, self.high
        if self.prior is None:
            return None
        low, high = self.distribution().ppf([_TAIL, 1 - _TAIL]).tolist()
        return self.low if math.isfinite(self.low) else low, self.high if math.isfinite(self.high) else high


def read_parameter(row: Row, version: int) -> Parameter:
    flag = row.required("estimate").lower()
    if flag not in ("true", "false") and as_number(flag) not in (0, 1):
        raise InputError(f"{row.place}: estimate is {flag!r}; write true or false, or 1 or 0.")
    if flag == "false" or as_number(flag) == 0:
        return Parameter(row.number("nominalValue"), estimated=False)
    scale = (row["parameterScale"] if version == 1 else "") or "lin"
    if scale not in LOG_OF_BASE:
        raise unsupported(f"{row.place}: the parameterScale {scale}")
    low, high = row.number("lowerBound", -math.inf), row.number("upperBound", math.inf)
    if low > high:
        raise InputError(f"{row.place}: lowerBound is above upperBound; swap them.")
    logarithmic = scale != "lin" and low > 0
    return Parameter(row.number("nominalValue", math.nan), True, low, high, logarithmic, _prior(row, version, scale))


def _prior(row: Row, version: int, scale: str) -> tuple[str, tuple[float, ...]] | None:
    kind, column = (
        ("objectivePriorType", "objectivePriorParameters") if version == 1 else ("priorDistribution", "priorParameters")
    )
    family, texts = row[kind].lower().replace("-", ""), row.listed(column)
    if not texts and family in ("", "uniform", "parameterscaleuniform"):
        return None
    family = family or ("parameterscaleuniform" if version == 1 else "uniform")
    arguments = [number for number in map(as_number, texts) if number is not None]
    if family.startswith("parameterscale"):
        family = family.removeprefix("parameterscale")
        if factor := LOG_OF_BASE[scale]:
            arguments = [math.exp(factor * x) if family == "uniform" else factor * x for x in arguments]
            family = f"log{family}"
    if family not in _SCIPY:
        raise unsupported(f"{row.place}: the prior {row[kind]}")
    if not len(texts) == len(arguments) == _SCIPY[family].__code__.co_argcount:
        raise InputError(f"{row.place}: {column} does not hold the numbers that {row[kind]} takes, separated by ;.")
    return family, tuple(arguments)
