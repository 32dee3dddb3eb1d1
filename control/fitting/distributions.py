"""The distributions of a measurement around the model's output: their likelihoods as graphs, and their draws."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from ...surrogate.support.errors import InputError, shorten, suggest
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.formula import FUNCTIONS, NAME, parse
from ...surrogate.symbolic.graph import ONE, ZERO, Node, absolute, if_less, maximum, substitute, variables
from ...surrogate.symbolic.program import stop_gradient
from . import special
from .special import LOG_TAU, exp, log

# Below this share of a measurement, a prediction counts as that share: a logarithm needs a floor.
_LEAST_SHARE = 1e-12
# Reweighted least squares gives an absolute residual the weight 1 / |z|, which needs a floor too.
_LEAST_RESIDUAL = 1e-4


class Terms(NamedTuple):
    """One measurement's part in a fit.

    `cost` is -2 log likelihood, and `misfit` the part of it that is like a squared residual. The cost depends on the
    unknowns through `arguments`. For each, `scores` holds half the cost's slope, and `information` half the
    curvature that a Gauss-Newton step assumes.
    """

    cost: Node
    misfit: Node
    arguments: Sequence[Node]
    scores: Sequence[Node]
    information: Sequence[Node]


def parse_call(text: str, signatures: Mapping[str, Sequence[str]], names: Mapping[str, Node]) -> tuple[str, list[Node]]:
    """The name and the arguments of a text such as `normal(a + b*c)`. `signatures` names the arguments of each."""
    match = re.fullmatch(rf"\s*({NAME}(?:[- ]{NAME})*)\s*(?:\((.*)\))?\s*", text, re.DOTALL)
    spellings = {name.replace("_", ""): name for name in signatures}
    name = spellings.get(re.sub("[-_ ]", "", match[1].lower())) if match else None
    if match is None or name is None:
        hint = suggest(match[1] if match else "", signatures)
        raise InputError(f"{shorten(text)} is not a distribution. {hint}")
    parts, depth = [""], 0
    for letter in match[2] or "":
        depth += (letter == "(") - (letter == ")")
        if letter == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += letter
    parts = parts if "".join(parts).strip() else []
    if len(parts) != len(wanted := signatures[name]):
        form = f"{name}({', '.join(wanted)})" if wanted else name
        raise InputError(f"write {form}, with {len(wanted)} argument(s) and not {len(parts)}.")
    return name, [parse(part, names, FUNCTIONS) for part in parts]


class Distribution(Protocol):
    """`shape` holds the values of the arguments that `signature` names, all of which must be above 0."""

    @property
    def signature(self) -> tuple[str, ...]: ...

    @property
    def support(self) -> str:
        """What a measurement may be: "real", "positive" or "count"."""

    def terms(self, mean: Node, measured: Node, censoring: Node, shape: Sequence[Node], expected: bool) -> Terms:
        """With `expected`, the information is Fisher's. Without, it is whatever makes a descent converge best."""

    def residuals(self, fitted: np.ndarray, measured: np.ndarray, shape: Sequence[np.ndarray]) -> np.ndarray:
        """Measured less fitted, in units of the noise."""

    def draw(self, fitted: np.ndarray, shape: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray: ...

    def quantile(self, fitted: np.ndarray, shape: Sequence[np.ndarray], level: float) -> np.ndarray:
        """For counts it is that of a gamma distribution with the same moments, which draws a smooth band."""


class _Standard(NamedTuple):
    """A distribution of location 0 and scale 1 at the point z, and the information on each of its parameters.

    A fit takes the information as diagonal. It is so for the scale plus `coupling` times the degrees of freedom.
    """

    log_density: Node
    log_tail: Node
    misfit: Node
    information: Sequence[Node]  # the location, the scale, and then the degrees of freedom if it has them
    coupling: Node = ZERO


def _normal(z: Node, expected: bool) -> _Standard:
    # 1 + z^2 has the mean 2, Fisher's information on the scale, and keeps a step short where the scale is far too low.
    return _Standard(-(z * z + LOG_TAU) / 2, special.log_normal_tail(z), z * z, [ONE, 1 + z * z])


def _laplace(z: Node, expected: bool) -> _Standard:
    size = absolute(z)
    information = [ONE, ONE] if expected else [1 / maximum(size, _LEAST_RESIDUAL), (1 + size) / 2]
    return _Standard(-size - log(2), special.log_laplace_tail(z), 2 * size, information)


def _student(z: Node, expected: bool, freedom: Node) -> _Standard:
    location = (freedom + 1) / (freedom + (3 if expected else z * z))
    # Within 6% of the exact expression in trigamma functions, which cancels badly, from 1 degree of freedom upwards.
    on_freedom = 1.5 / (freedom**2 * (freedom + 1) * (freedom + 1.2))
    information = [location, 2 * freedom / (freedom + 3), on_freedom]
    misfit = (freedom + 1) * log(1 + z * z / freedom)
    log_density, log_tail = special.log_student_density(z, freedom), special.log_student_tail(z, freedom)
    return _Standard(log_density, log_tail, misfit, information, -1 / (freedom * (freedom + 1)))


def _laplace_quantile(level: Any) -> Any:
    return -np.sign(level - 0.5) * np.log1p(-2 * np.abs(level - 0.5))


def _student_quantile(level: Any, freedom: Any) -> Any:
    return stdtrit(freedom, level)


@dataclass(frozen=True)
class LocationScale:
    """The output plus the scale times a standard variable, or if `logarithmic`, the same for their logarithms.

    The scale is the last argument.
    """

    signature: tuple[str, ...]
    standard: Callable[..., _Standard]
    standard_quantile: Callable[..., np.ndarray]
    logarithmic: bool = False

    @property
    def support(self) -> str:
        return "positive" if self.logarithmic else "real"

    def terms(self, mean: Node, measured: Node, censoring: Node, shape: Sequence[Node], expected: bool) -> Terms:
        *others, scale = shape
        jacobian_term = ZERO
        if self.logarithmic:
            mean, measured = log(maximum(mean, _LEAST_SHARE * measured)), log(measured)
            jacobian_term = measured
        z = (measured - mean) / scale
        # The standard form is differentiated in stand-ins, which the real arguments then replace.
        point, *extra = stand_ins = variables("standard", 1 + len(others))
        standard = self.standard(point, expected, *extra)
        density_slopes, tail_slopes = jacobian([standard.log_density, standard.log_tail], stand_ins)

        def at(place: Node, nodes: Sequence[Node]) -> list[Node]:
            return substitute(nodes, dict(zip(stand_ins, [place, *others], strict=True)))

        log_density, misfit, coupling = at(z, [standard.log_density, standard.misfit, standard.coupling])
        in_z, *in_others = at(z, density_slopes)
        on_mean, on_scale, *on_others = at(z, standard.information)
        scale_score = (1 + z * in_z) / scale
        exact = Terms(
            2 * (log(scale) + jacobian_term - log_density),
            misfit,
            [mean, sum((stop_gradient(coupling * scale) * other for other in others), scale), *others],
            [in_z / scale, scale_score, *(-slope - coupling * scale * scale_score for slope in in_others)],
            [on_mean / scale**2, on_scale / scale**2, *on_others],
        )
        if censoring is ZERO:
            return exact
        # The distributions are symmetric, so a value below a limit is one above the mirrored limit.
        beyond = censoring * z
        log_tail, log_density, *slopes = at(beyond, [standard.log_tail, standard.log_density, *tail_slopes[1:]])
        hazard = exp(log_density - log_tail)
        (density_slope,) = at(beyond, density_slopes[:1])
        # Heavy tails are not log-concave, so their true curvature may be negative.
        curvature = maximum(hazard * (hazard + density_slope), hazard**2 / (1 - 2 * log_tail) / 2)
        censored = Terms(
            -2 * log_tail,
            -2 * log_tail,
            [beyond, scale, *others],
            [hazard, ZERO, *(-slope for slope in slopes)],
            [curvature, ZERO, *(slope**2 for slope in slopes)],
        )
        return _either(absolute(censoring), censored, exact)

    def residuals(self, fitted: np.ndarray, measured: np.ndarray, shape: Sequence[np.ndarray]) -> np.ndarray:
        return (np.log(measured / fitted) if self.logarithmic else measured - fitted) / shape[-1]

    def draw(self, fitted: np.ndarray, shape: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return self.quantile(fitted, shape, rng.uniform(1e-16, 1, fitted.shape))

    def quantile(self, fitted: np.ndarray, shape: Sequence[np.ndarray], level: Any) -> np.ndarray:
        noise = shape[-1] * self.standard_quantile(level, *shape[:-1])
        return fitted * np.exp(noise) if self.logarithmic else fitted + noise


def _either(condition: Node, then: Terms, otherwise: Terms) -> Terms:
    def choose(first: Sequence[Node], second: Sequence[Node]) -> list[Node]:
        return [if_less(0, condition, a, b) for a, b in zip(first, second, strict=True)]

    return Terms(
        if_less(0, condition, then.cost, otherwise.cost),
        if_less(0, condition, then.misfit, otherwise.misfit),
        choose(then.arguments, otherwise.arguments),
        choose(then.scores, otherwise.scores),
        choose(then.information, otherwise.information),
    )


def _floored(mean: Node, measured: Node) -> Node:
    return maximum(mean, _LEAST_SHARE * maximum(measured, 1))


def _x_log_ratio(x: Node, y: Node) -> Node:
    return if_less(0, x, x * log(x / y), 0)


def _signed_root(deviance: np.ndarray, difference: np.ndarray) -> np.ndarray:
    return np.sign(difference) * np.sqrt(np.abs(deviance))


def _surprise(measured: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return np.where(measured == 0, 0, measured * np.log(measured / np.maximum(fitted, _LEAST_SHARE)))


class Poisson:
    signature: ClassVar[tuple[str, ...]] = ()
    support: ClassVar[str] = "count"

    def terms(self, mean: Node, measured: Node, censoring: Node, shape: Sequence[Node], expected: bool) -> Terms:
        mean = _floored(mean, measured)
        cost = 2 * (mean - measured * log(mean) + special.log_gamma(measured + 1))
        deviance = 2 * (mean - measured + _x_log_ratio(measured, mean))
        return Terms(cost, deviance, [mean], [1 - measured / mean], [1 / mean])

    def residuals(self, fitted: np.ndarray, measured: np.ndarray, shape: Sequence[np.ndarray]) -> np.ndarray:
        return _signed_root(2 * (fitted - measured + _surprise(measured, fitted)), measured - fitted)

    def draw(self, fitted: np.ndarray, shape: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return _draw_counts(fitted, rng)

    def quantile(self, fitted: np.ndarray, shape: Sequence[np.ndarray], level: float) -> np.ndarray:
        return _count_quantile(fitted, 1.0, level)


class NegativeBinomial:
    """Counts of the variance mean + mean^2 / size."""

    signature: ClassVar[tuple[str, ...]] = ("size",)
    support: ClassVar[str] = "count"

    def terms(self, mean: Node, measured: Node, censoring: Node, shape: Sequence[Node], expected: bool) -> Terms:
        (size,), mean = shape, _floored(mean, measured)
        count, centre, k = stand_ins = variables("standard", 3)
        choices = special.log_gamma(count + k) - special.log_gamma(k) - special.log_gamma(count + 1)
        half_cost = k * log(1 + centre / k) + count * log(1 + k / centre) - choices
        (scores,) = jacobian([half_cost], [centre, k])
        half_cost, *scores = substitute([half_cost, *scores], dict(zip(stand_ins, [measured, mean, size], strict=True)))
        deviance = 2 * (_x_log_ratio(measured, mean) - (measured + size) * log((measured + size) / (mean + size)))
        # Fisher's information on the size is an infinite sum. Take the mean of two estimates of it: the squared score,
        # which is unbiased, and the value for nearly normal counts, which is never 0.
        nearly_normal = (mean / (size * (mean + size))) ** 2 / 2
        on_size = (scores[1] ** 2 + nearly_normal) / 2
        return Terms(2 * half_cost, deviance, [mean, size], scores, [size / (mean * (mean + size)), on_size])

    def residuals(self, fitted: np.ndarray, measured: np.ndarray, shape: Sequence[np.ndarray]) -> np.ndarray:
        (size,) = shape
        deviance = 2 * (_surprise(measured, fitted) - (measured + size) * np.log((measured + size) / (fitted + size)))
        return _signed_root(deviance, measured - fitted)

    def draw(self, fitted: np.ndarray, shape: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return _draw_counts(fitted * rng.gamma(shape[0], 1 / shape[0], fitted.shape), rng)

    def quantile(self, fitted: np.ndarray, shape: Sequence[np.ndarray], level: float) -> np.ndarray:
        return _count_quantile(fitted, 1 + np.maximum(fitted, 0) / shape[0], level)


def _count_quantile(mean: np.ndarray, dispersion: Any, level: float) -> np.ndarray:
    return dispersion * gammaincinv(np.maximum(mean, _LEAST_SHARE) / dispersion, level)


def _draw_counts(mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """NumPy refuses a mean that is NaN, or too large for its integers. There the noise is nothing beside the mean."""
    usable = mean < 1e18
    return np.where(usable, rng.poisson(np.where(usable, np.maximum(mean, 0), 0)), mean)


DISTRIBUTIONS: dict[str, Distribution] = {
    "normal": LocationScale(("sd",), _normal, ndtri),
    "lognormal": LocationScale(("sd",), _normal, ndtri, logarithmic=True),
    "laplace": LocationScale(("scale",), _laplace, _laplace_quantile),
    "loglaplace": LocationScale(("scale",), _laplace, _laplace_quantile, logarithmic=True),
    "student": LocationScale(("nu", "scale"), _student, _student_quantile),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
}
