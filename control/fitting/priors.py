"""The `[priors]` table: a distribution for each unknown, cut off at its range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...surrogate.model.schema import at
from ...surrogate.model.scope import require_known
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError
from .distributions import parse_call

Parts = tuple[np.ndarray, np.ndarray, np.ndarray]

# Reweighted least squares gives an absolute value the weight 1 / |z|, which needs a floor.
_LEAST_DISTANCE = 1e-4
# Draws invert the distribution function on a grid that crowds towards the ends and the centre by these shares.
_GRID = np.geomspace(1e-12, 1, 2_000)


def _normal(x: np.ndarray, centre: float, scale: float) -> Parts:
    z = (x - centre) / scale
    return z * z, z / scale, np.zeros_like(x) + scale**-2.0


def _student(x: np.ndarray, freedom: float, centre: float, scale: float) -> Parts:
    z = (x - centre) / scale
    weight = (freedom + 1) / (freedom + z * z)
    return (freedom + 1) * np.log1p(z * z / freedom), weight * z / scale, weight / scale**2


def _laplace(x: np.ndarray, centre: float, scale: float) -> Parts:
    z = (x - centre) / scale
    weight = 1 / np.maximum(np.abs(z), _LEAST_DISTANCE)
    return 2 * np.abs(z), weight * z / scale, weight / scale**2


def _flat(x: np.ndarray, *_: float) -> Parts:
    return np.zeros_like(x), np.zeros_like(x), np.zeros_like(x)


def _of_logarithm(parts: Callable[..., Parts]) -> Callable[..., Parts]:
    """The distribution of x whose logarithm has the given one."""

    def transformed(x: np.ndarray, *arguments: float) -> Parts:
        cost, slope, curvature = parts(np.log(x), *arguments)
        return cost + 2 * np.log(x), (slope + 1) / x, curvature / x**2

    return transformed


def _gamma(x: np.ndarray, shape: float, scale: float) -> Parts:
    return 2 * (x / scale - (shape - 1) * np.log(x)), 1 / scale - (shape - 1) / x, np.maximum(shape - 1, 0) / x**2


def _rayleigh(x: np.ndarray, scale: float) -> Parts:
    return (x / scale) ** 2 - 2 * np.log(x), x / scale**2 - 1 / x, scale**-2 + 1 / x**2


class _Family(NamedTuple):
    """`parts(x, *arguments)` are -2 log density up to a constant, half its slope, and half its curvature or 0."""

    signature: tuple[str, ...]
    parts: Callable[..., Parts]
    positive: bool = False


_FAMILIES = {
    "normal": _Family(("mean", "sd"), _normal),
    "lognormal": _Family(("mean", "sd"), _of_logarithm(_normal), positive=True),
    "cauchy": _Family(("median", "scale"), lambda x, centre, scale: _student(x, 1, centre, scale)),
    "student": _Family(("nu", "median", "scale"), _student),
    "laplace": _Family(("median", "scale"), _laplace),
    "loglaplace": _Family(("median", "scale"), _of_logarithm(_laplace), positive=True),
    "uniform": _Family(("low", "high"), _flat),
    "loguniform": _Family(("low", "high"), _of_logarithm(_flat), positive=True),
    "gamma": _Family(("shape", "scale"), _gamma, positive=True),
    "exponential": _Family(("scale",), lambda x, scale: _gamma(x, 1, scale), positive=True),
    "chisquare": _Family(("k",), lambda x, k: _gamma(x, k / 2, 2), positive=True),
    "rayleigh": _Family(("scale",), _rayleigh, positive=True),
}
# Positive distributions are evaluated no nearer to 0 than this, where their slopes and curvatures are still finite.
_SMALLEST = 1e-100


class Marginal(NamedTuple):
    """The prior of one unknown, or with arrays for `arguments`, of several of one family."""

    family: str
    arguments: tuple[Any, ...]

    @property
    def support(self) -> tuple[float, float]:
        if self.family in ("uniform", "loguniform"):
            return self.arguments[0], self.arguments[1]
        return (0.0 if _FAMILIES[self.family].positive else -math.inf), math.inf

    def parts(self, x: np.ndarray) -> Parts:
        family = _FAMILIES[self.family]
        return family.parts(np.maximum(x, _SMALLEST) if family.positive else x, *self.arguments)

    def quantiles(self, levels: np.ndarray, low: float, high: float) -> np.ndarray:
        """Of the distribution cut off at `low` and `high`."""
        named = dict(zip(_FAMILIES[self.family].signature, self.arguments, strict=True))
        centre = named.get("mean", named.get("median", low))
        centre = np.clip(np.exp(min(centre, 700)) if self.family.startswith("log") else centre, low, high)
        steps = (high - low) * _GRID
        grid = np.unique(np.concatenate([low + steps, high - steps, centre - steps, centre + steps]).clip(low, high))
        cost = self.parts((grid[1:] + grid[:-1]) / 2)[0]
        mass = np.append(0, np.cumsum(np.exp((cost.min() - cost) / 2) * np.diff(grid)))
        return np.interp(levels * mass[-1], mass, grid)


@dataclass(frozen=True)
class Priors:
    """A `Marginal` for each of `names`, or None where the prior is flat over the range."""

    names: tuple[str, ...]
    marginals: tuple[Marginal | None, ...]

    def __call__(self, values: np.ndarray) -> Parts:
        """-2 log density up to a constant, half its slope and half its curvature, each of the shape of `values`."""
        parts = np.zeros((3, *values.shape))
        for columns, marginal in self._by_family:
            for part, own in zip(parts, marginal.parts(values[..., columns]), strict=True):
                part[..., columns] = own
        return parts[0], parts[1], parts[2]

    @cached_property
    def _by_family(self) -> list[tuple[np.ndarray, Marginal]]:
        members: dict[str, dict[int, tuple[float, ...]]] = {}
        for i, marginal in enumerate(self.marginals):
            if marginal is not None:
                members.setdefault(marginal.family, {})[i] = marginal.arguments
        return [
            (np.array(list(own)), Marginal(family, tuple(np.transpose(list(own.values())))))
            for family, own in members.items()
        ]

    def information(self, values: np.ndarray) -> np.ndarray:
        """Half the curvature, for error bars. Laplace's kink has none to speak of, so its variance stands in."""
        information = self(values)[2]
        for i, marginal in enumerate(self.marginals):
            if marginal is not None and marginal.family.endswith("laplace"):
                scale = marginal.arguments[1] * (
                    np.maximum(values[..., i], _SMALLEST) if "log" in marginal.family else 1
                )
                information[..., i] = 0.5 / scale**2
        return information

    def bounds(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ranges, narrowed to where the priors are not 0. A fixed unknown stays as it is."""
        low, high = np.array(low, float), np.array(high, float)
        for i, (name, marginal) in enumerate(zip(self.names, self.marginals, strict=True)):
            if marginal is not None and low[i] < high[i]:
                least, most = marginal.support
                if max(low[i], least) >= min(high[i], most):
                    raise InputError(
                        f"[priors] {name}: it is 0 all over the range [{low[i]:g}, {high[i]:g}]; change one of them."
                    )
                low[i], high[i] = max(low[i], least), min(high[i], most)
        return low, high

    def draw(self, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """`(count, len(names))` independent draws within the ranges."""
        low, high = self.bounds(low, high)
        levels = rng.uniform(size=(count, len(self.names)))
        draws = low + (high - low) * levels
        for i, marginal in enumerate(self.marginals):
            if marginal is not None and low[i] < high[i]:
                draws[:, i] = marginal.quantiles(levels[:, i], low[i], high[i])
        return draws


def priors_of(system: System, names: Sequence[str]) -> Priors | None:
    """The priors of these unknowns, or None if none has one. A name such as `k[wild]` takes the prior of `k`."""
    starts = [f"{state}(0)" for state in system.states if state not in system.initial]
    texts = {key.replace(" ", ""): text for key, text in system.spec.priors.items()}
    require_known("priors", texts, [*system.parameters, *starts], "unknown")
    declared = {key: _marginal(system, key, text) for key, text in texts.items()}
    marginals = tuple(declared.get(name.partition("[")[0]) for name in names)
    return Priors(tuple(names), marginals) if any(marginals) else None


def _marginal(system: System, key: str, text: str) -> Marginal:
    with at("priors", key):
        signatures = {name: family.signature for name, family in _FAMILIES.items()}
        family, nodes = parse_call(text, signatures, system.names)
        if any(node.op != "const" for node in nodes):
            raise InputError("the arguments of a prior are numbers or constants.")
        arguments = dict(zip(signatures[family], (node.label for node in nodes), strict=True))
        for label, value in arguments.items():
            if value <= 0 and (label not in ("mean", "median", "low", "high") or family == "loguniform"):
                raise InputError(f"{label} must be above 0, not {value:g}.")
        if "low" in arguments and arguments["low"] >= arguments["high"]:
            raise InputError("low must be below high.")
        return Marginal(family, tuple(arguments.values()))
