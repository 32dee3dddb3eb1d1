"""Noise models: what a misfit costs, and how to draw new measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...surrogate.support.errors import InputError, suggest
from ...surrogate.symbolic.graph import ONE, Node, apply, if_less, maximum

# Below this share of a measurement, a prediction counts as that share: a logarithm needs a floor.
_LEAST_SHARE = 1e-12


def _additive(fitted: Node, measured: Node) -> tuple[Node, Node, Node]:
    return (fitted - measured) ** 2, fitted - measured, ONE


def _log(fitted: Node, measured: Node) -> tuple[Node, Node, Node]:
    floor = _LEAST_SHARE * measured
    misfit = apply("log", maximum(fitted, floor) / measured)
    slope = if_less(floor, fitted, 1 / fitted, 0)
    return misfit**2, misfit * slope, slope**2


def _poisson(fitted: Node, measured: Node) -> tuple[Node, Node, Node]:
    floor = _LEAST_SHARE * maximum(measured, 1)
    mean = maximum(fitted, floor)
    deviance = 2 * (mean - measured + if_less(0, measured, measured * apply("log", measured / mean), 0))
    return deviance, if_less(floor, fitted, 1 - measured / mean, 0), if_less(floor, fitted, 1 / mean, 0)


def _deviance_residuals(fitted: np.ndarray, measured: np.ndarray) -> np.ndarray:
    surprise = np.where(measured == 0, 0, measured * np.log(measured / fitted))
    return np.sign(measured - fitted) * np.sqrt(np.abs(2 * (fitted - measured + surprise)))


@dataclass(frozen=True)
class Noise:
    """`terms(fitted, measured)` are the cost, half its slope in `fitted`, and half its expected curvature.

    `disturb(fitted, residuals)` undoes `residuals(fitted, measured)`; counts have none, and are drawn instead.
    """

    name: str
    terms: Callable[[Node, Node], tuple[Node, Node, Node]]
    residuals: Callable[[np.ndarray, np.ndarray], np.ndarray]
    disturb: Callable[[np.ndarray, np.ndarray], np.ndarray] | None
    allows: Callable[[np.ndarray], np.ndarray]
    requirement: str = ""

    def band(self, fitted: np.ndarray, doubt: np.ndarray, scatter: Any, quantile: float) -> list[np.ndarray]:
        """The edges around a curve of variance `doubt`, with noise of variance `scatter` on the residuals' scale."""
        if self.name == "log":
            return [fitted * np.exp(side * quantile * np.sqrt(doubt / fitted**2 + scatter)) for side in (-1, 1)]
        reach = quantile * np.sqrt(doubt + scatter * (fitted if self.name == "poisson" else 1))
        return [np.maximum(fitted - reach, 0) if self.name == "poisson" else fitted - reach, fitted + reach]


_MODELS = (
    Noise("additive", _additive, lambda fitted, measured: measured - fitted, np.add, np.isfinite),
    Noise(
        "log",
        _log,
        lambda fitted, measured: np.log(measured / fitted),
        lambda fitted, residuals: fitted * np.exp(residuals),
        lambda measured: measured > 0,
        "log noise needs values above 0; empty that cell, or use --noise additive or poisson",
    ),
    Noise(
        "poisson",
        _poisson,
        _deviance_residuals,
        None,
        lambda measured: (measured >= 0) & (measured == np.round(measured)),
        "Poisson noise needs counts, which are whole and not negative; use --noise additive or log",
    ),
)


def noise_model(name: str) -> Noise:
    for model in _MODELS:
        if model.name == str(name).lower().removesuffix("normal").removesuffix("-"):
            return model
    raise InputError(f"--noise {name}: there is no such noise. {suggest(str(name), [m.name for m in _MODELS])}")
