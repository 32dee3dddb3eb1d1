"""Noise models: what a misfit costs, from `--noise` or from the model's `[noise]` table."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...surrogate.model.schema import at
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, suggest
from ...surrogate.symbolic.formula import names_in
from ...surrogate.symbolic.graph import ONE, ZERO, Function, Node, free_variables, substitute, variable
from .distributions import DISTRIBUTIONS, Distribution, Terms, parse_call

DECLARED = "declared"
_STAND_IN = "@output/"
# What each value of --noise stands for, at a scale of 1.
_PLAIN = {"additive": "normal", "log": "lognormal", "poisson": "poisson"}
_REQUIREMENTS = {
    "real": "a measurement must be finite",
    "positive": "log noise needs values above 0; write a detection limit as in <0.05, or choose another noise",
    "count": "this noise needs counts, which are whole and not negative; choose another noise",
}


class OutputNoise(NamedTuple):
    """The distribution of one output. In `shape`, each output is the variable `_stand_in(output)`."""

    name: str
    shape: Sequence[Node]

    @property
    def distribution(self) -> Distribution:
        return DISTRIBUTIONS[self.name]


@dataclass(frozen=True)
class Noise:
    """`name` is "additive", "log" or "poisson", for least squares and deviances, or `DECLARED`, for `system`'s table.

    With `fisher`, the terms hold Fisher's information, as error bars need, in place of the weights of a descent.
    """

    name: str
    system: System | None = None
    fisher: bool = False

    @property
    def declared(self) -> bool:
        return self.system is not None

    @property
    def has_free_level(self) -> bool:
        """Whether the cost is a sum of squares, whose level the residuals must give unless `--sigma` does."""
        return self.name in ("additive", "log")

    @property
    def columns(self) -> list[str]:
        """The columns of the data that the noise reads."""
        outputs = self.system.spec.noise if self.system else ()
        return list(dict.fromkeys(name for output in outputs for name in self.columns_of(output)))

    def columns_of(self, output: str) -> list[str]:
        """An output that the table does not measure needs no noise."""
        if self.system is None or output not in self.system.spec.noise:
            return []
        return self.system.columns_in(self.of(output).shape)

    def variables_of(self, output: str) -> list[str]:
        """All that this output's noise reads besides outputs: parameters, columns, inputs, states and the clock."""
        labels = [node.label for node in free_variables(self.of(output).shape)]
        return [label for label in labels if not label.startswith(_STAND_IN)]

    def of(self, output: str) -> OutputNoise:
        if self.system is None:
            return OutputNoise(_PLAIN[self.name], [ONE] * self.has_free_level)
        if output not in (table := _parsed(self.system)):
            raise InputError(
                f'[noise] lacks the measured output {output}; add {output} = "normal(s)", with a number or a '
                "parameter for s."
            )
        return table[output]

    def likelihood(self, output: str, fitted: Mapping[str, Node], measured: Node, censoring: Node = ZERO) -> Terms:
        """`censoring` is -1 where the value is below `measured` and 1 where it is above, or `ZERO` if none is."""
        own = self.of(output)
        if censoring is not ZERO and not self.declared:
            raise InputError(
                f"{output} has values beyond a limit of detection, which only a noise model can use. Leave out the "
                "options classical and objective, or empty those cells."
            )
        terms = own.distribution.terms(fitted[output], measured, censoring, self._shape(output, fitted), self.fisher)
        moving = [i for i, node in enumerate(terms.arguments) if i == 0 or node.op != "const"]
        arguments, scores, information = (
            [nodes[i] for i in moving] for nodes in (terms.arguments, terms.scores, terms.information)
        )
        return Terms(terms.cost if self.declared else terms.misfit, terms.misfit, arguments, scores, information)

    def gaussian(self, output: str, fitted: Mapping[str, Node]) -> tuple[bool, Node] | None:
        """If the noise is normal: whether it is so in logarithms, and its standard deviation."""
        name = self.of(output).name
        return (name == "lognormal", self._shape(output, fitted)[0]) if name in ("normal", "lognormal") else None

    def expected(self) -> Noise:
        table = _parsed(self.system) if self.system else {}
        reweighted = any(own.name in ("laplace", "loglaplace", "student") for own in table.values())
        return replace(self, fisher=True) if reweighted else self

    def allows(self, measured: np.ndarray, outputs: Sequence[str] = (), censoring: Any = 0) -> np.ndarray:
        """Which of the values `(rows, outputs)` the noise can give."""
        supports = np.array([self.of(output).distribution.support for output in outputs or [""]])
        counts = (measured >= 0) & (measured == np.round(measured)) & (np.asarray(censoring) == 0)
        return np.where(supports == "count", counts, np.isfinite(measured) & ((supports == "real") | (measured > 0)))

    def requirement_of(self, output: str) -> str:
        return _REQUIREMENTS[self.of(output).distribution.support]

    def residuals(self, fitted: np.ndarray, measured: np.ndarray, outputs: Sequence[str] = ()) -> np.ndarray:
        """Measured less fitted, `(rows, outputs)`, at a noise level of 1: a difference, a log ratio or a deviance."""
        if not self.declared:
            return self.of("").distribution.residuals(fitted, measured, [np.ones(())])
        distributions = [self.of(output).distribution for output in outputs]
        plain = [DISTRIBUTIONS["poisson"] if each.support == "count" else each for each in distributions]
        columns = [each.residuals(fitted[..., i], measured[..., i], [np.ones(())]) for i, each in enumerate(plain)]
        return np.stack(columns, axis=-1)

    def shape_values(self, output: str, fitted: Mapping[str, Any], values: Mapping[str, Any]) -> list[np.ndarray]:
        """The arguments of the distribution, from the outputs and the `values` of whatever else they read."""
        shape = self.of(output).shape
        known = {_stand_in(name).label: value for name, value in fitted.items()} | dict(values)
        used = free_variables(shape)
        return list(Function(used, shape).on_arrays([known[node.label] for node in used]))

    def _shape(self, output: str, fitted: Mapping[str, Node]) -> list[Node]:
        outputs = {**(self.system.output_nodes if self.system else {}), **fitted}
        return substitute(self.of(output).shape, {_stand_in(name): node for name, node in outputs.items()})


def noise_model(system: System | None, name: str = "additive") -> Noise:
    """The model's `[noise]` table if it has one, and else the plain noise of that name."""
    if system is not None and system.spec.noise:
        _parsed(system)
        return Noise(DECLARED, system)
    plain = str(name).lower().removesuffix("normal").removesuffix("-")
    if plain not in _PLAIN:
        raise InputError(f"--noise {name}: there is no such noise. {suggest(str(name), _PLAIN)}")
    return Noise(plain)


def without_noise(system: System, keep_priors: bool) -> System:
    """The model with no `[noise]`, and without the parameters that nothing else reads."""
    declaring = ("parameters", "priors", "noise", "description")
    read = set(_names_within([value for key, value in system.to_dict().items() if key not in declaring]))
    unread = set(_names_within(system.spec.noise)) - read
    return system.replace(
        noise={},
        parameters={name: bounds for name, bounds in system.spec.parameters.items() if name not in unread},
        priors={name: text for name, text in system.spec.priors.items() if keep_priors and name not in unread},
    )


def _names_within(value: Any) -> list[str]:
    if isinstance(value, str):
        return names_in(value)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for item in items for name in _names_within(item)]


def _stand_in(output: str) -> Node:
    return variable(_STAND_IN + output)


@functools.lru_cache(maxsize=16)
def _parsed(system: System) -> dict[str, OutputNoise]:
    """Undeclared names are columns of the data."""
    signatures = {name: distribution.signature for name, distribution in DISTRIBUTIONS.items()}
    outputs = {name: _stand_in(name) for name in system.outputs if name not in system.parameters}
    table = {}
    for output, text in system.spec.noise.items():
        with at("noise", output):
            columns = {name: variable(name) for name in names_in(text) if name != "pi"}
            name, shape = parse_call(text, signatures, columns | system.names | outputs)
            for label, node in zip(signatures[name], shape, strict=True):
                if node.op == "const" and node.label <= 0:
                    raise InputError(f"{label} must be above 0, not {node.label:g}.")
            table[output] = OutputNoise(name, shape)
    return table
