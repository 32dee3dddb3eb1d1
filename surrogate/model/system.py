"""A system of ODEs with uncertain parameters, from a model file or from Python."""

from __future__ import annotations

import json
import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..support.errors import InputError, shorten, suggest
from ..support.files import PathLike, read_text
from ..symbolic.algebra import without_false_poles
from ..symbolic.calculus import jacobian, taylor_coefficients
from ..symbolic.formula import names_in, parse
from ..symbolic.graph import ONE, Function, Node, free_variables, ordered, variable
from .events import parse_events
from .model_file import ModelFile
from .schema import at, validated
from .scope import CLOCK, Changes, require_known, require_only, resolve
from .task import Task

MAX_FILE_BYTES = 2**20
MAX_OPERATIONS = 200_000
_BUILT_IN = Path(__file__).parents[1] / "models"


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def model_path(model: PathLike) -> Path:
    """The file that a built-in name or a path stands for."""
    text = os.fspath(model)
    if not os.path.isfile(text) and text.lower() in built_in_names():
        return _BUILT_IN / f"{text.lower()}.toml"
    if not os.path.exists(text):
        hint = suggest(Path(text).stem, built_in_names()) if not Path(text).suffix else "Check the path."
        raise InputError(f"{text} is neither a file nor a built-in model. {hint}")
    return Path(text)


def read_model_file(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path} is a table, where a model was expected; give the model first, and then the data.")
    text = read_text(path, MAX_FILE_BYTES, "model file")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place, lines = re.search(r"at line (\d+), column \d+\)$", str(error)), text.split("\n")
        line = f" That line is {shorten(lines[int(place[1]) - 1].strip())}." if place else ""
        raise InputError(
            f'{path} is not valid TOML: {error}.{line} Write dx/dt as in x = "-k*x". Use plain spaces, and straight '
            "quotes around formulas and θ."
        ) from None


class System:
    """The equations `x' = f(x, theta, u, t)`, with the ranges of their variables.

    Keywords are the keys and tables of a model file. Formulas are strings or SymPy expressions.

        System({"x": "-k*x"}, states={"x": (0, 1)}, parameters={"k": (1, 2)}, horizon=1)
    """

    def __init__(self, equations: Mapping[Any, Any], *, name: str = "model", **tables: Any) -> None:
        self.name = name
        self.spec = spec = validated(ModelFile, {"equations": equations, **tables})
        self.states = tuple(spec.equations)
        self.parameters = tuple(spec.parameters)
        # A flow map takes disturbances as further inputs, after those that a controller chooses.
        self.controls, self.disturbances = tuple(spec.inputs), tuple(spec.disturbances)
        self.inputs = self.controls + self.disturbances
        self.input_ranges = spec.inputs | spec.disturbances
        self.ranges = spec.states | spec.parameters | self.input_ranges
        self.horizon = spec.horizon
        for table in ("states", "initial", "doses"):
            require_known(table, getattr(spec, table), self.states, "state in [equations]")
        require_known("delays", spec.delays, self.inputs, "input")
        self.names = resolve(
            {
                "states": self.states,
                "parameters": self.parameters,
                "inputs": self.controls,
                "disturbances": self.disturbances,
                "columns": spec.columns,
                "control.setpoints": spec.control.setpoints if spec.control else {},
            },
            {"constants": spec.constants, "definitions": spec.definitions, "equations": spec.equations},
        )
        self._read_dynamics()
        self._read_measurement()
        self.task = Task(self, spec.control) if spec.control else None

    def _read_dynamics(self) -> None:
        """The tables that define the flow map."""
        states, parameters = ([variable(name) for name in names] for names in (self.states, self.parameters))
        self.written_rates = [self.names[f"{state}'"] for state in self.states]
        if len(ordered(self.written_rates)) > MAX_OPERATIONS:
            raise InputError(f"[equations] may hold {MAX_OPERATIONS:,} operations; reduce the model.")
        rates = without_false_poles(states, self.written_rates)
        self.events = parse_events(self.spec.events, self.names, self.states, parameters)
        used = set(free_variables([*rates, *(node for event in self.events for node in event.formulas())]))
        self._refuse_setpoints(used)
        for name in self.spec.columns:
            if variable(name) in used:
                raise InputError(f"columns: equations and events cannot read {name}; declare it in [inputs] instead.")
        self.uses_time = CLOCK in used or any(event.times for event in self.events)
        # Inside, the clock is one more state, and inputs are more parameters.
        self.x = states + [CLOCK] * self.uses_time
        self.p = parameters + [variable(name) for name in self.inputs]
        self.rates = rates + [ONE] * self.uses_time
        self.field = Function([*self.x, *self.p], self.rates)

    def _read_measurement(self) -> None:
        """The tables that tie the flow map to data."""
        spec, changes = self.spec, Changes()
        self.output_nodes = {} if spec.outputs else {state: self.names[state] for state in self.states}
        for key, text in spec.outputs.items():
            with at("outputs", key):
                self.output_nodes[key] = parse(text, self.names, changes.functions)
        self.outputs, self.previous = tuple(self.output_nodes), changes.previous
        self._refuse_setpoints(set(free_variables(self.output_nodes.values())))
        require_known("noise", spec.noise, self.outputs, "output")
        self.initial = {key: self._initial(key, text) for key, text in spec.initial.items()}
        self.doses = {key: self._dose(key, text) for key, text in spec.doses.items()}
        self.delays = {key: self._delay(key, text) for key, text in spec.delays.items()}

    @classmethod
    def load(cls, model: PathLike) -> System:
        """Reads a built-in model by name, or a model file. One with a [space] table gives an `Evolution`."""
        from ..api import load_model

        return cast(System, load_model(model))

    @classmethod
    def from_dict(cls, tables: Mapping[str, Any], name: str = "model") -> System:
        return cls(name=name, **dict(validated(ModelFile, dict(tables))))

    def to_dict(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_defaults=True)

    def replace(self, **tables: Any) -> System:
        """A copy with whole keys or tables replaced, such as `horizon=10`.

        A constant that the new tables declare as a parameter or an input stops being a constant.
        """
        freed = {str(name) for table in ("parameters", "inputs", "disturbances") for name in tables.get(table) or ()}
        constants = {name: text for name, text in self.spec.constants.items() if name not in freed}
        return System.from_dict(self.to_dict() | {"constants": constants} | tables, self.name)

    def without_task(self) -> System:
        """The same equations with no `[control]` table. Its set-points become constants."""
        if self.spec.control is None:
            return self
        return self.replace(control=None, constants=self.spec.constants | self.spec.control.setpoints)

    def columns_in(self, nodes: Iterable[Node]) -> list[str]:
        """The columns of the data that these formulas read."""
        names = [node.label for node in free_variables(nodes) if not node.label.startswith("@")]
        return [name for name in names if name in self.spec.columns or name not in self.names]

    def _refuse_setpoints(self, used: set[Node]) -> None:
        for key in self.spec.control.setpoints if self.spec.control else ():
            if variable(key) in used:
                raise InputError(f"[control.setpoints] {key}: only costs and constraints may use it.")

    def _with_columns(self, table: str, key: str, text: str) -> Node:
        """Undeclared names here are columns of the data."""
        with at(table, key):
            columns = {n: variable(n) for n in names_in(text) if n not in self.names and n != "pi"}
            return parse(text, self.names | columns)

    def _initial(self, key: str, text: str) -> Node:
        node = self._with_columns("initial", key, text)
        for used in free_variables([node]):
            if used.label in self.states:
                raise InputError(
                    f"[initial] {key}: it uses the state {used.label}; use parameters, constants and columns."
                )
        return node

    def _dose(self, key: str, text: str) -> Node:
        node = self._with_columns("doses", key, text)
        if not self.columns_in([node]):
            raise InputError(
                f'[doses] {key}: it reads no column of the data, as "F*AMT" does. For fixed times, use [[events]].'
            )
        return node

    def _delay(self, key: str, text: str) -> Node:
        with at("delays", key):
            parameters = self.p[: len(self.parameters)]
            node = require_only(parse(text, self.names), parameters, "a dead time is a number or a parameter")
            least = self.ranges[node.label][0] if node.op == "var" else node.label if node.op == "const" else 0
            if least < 0:
                raise InputError(f"a dead time cannot be negative, and this one may be {least:g}.")
            return node

    @property
    def t0(self) -> float:
        """The clock at the start. With a date for `t0`, the clock counts from it."""
        return self.spec.t0 if isinstance(self.spec.t0, float) else 0.0

    @property
    def after_t0(self) -> float:
        """A clock just past `t0`. A call that starts at `t0` fires the events at `t0`, and one from here does not."""
        return max(math.nextafter(self.t0, math.inf), self.t0 + 1e-30)

    @cached_property
    def field_jacobian(self) -> Function:
        """df/dx, row by row."""
        return Function(self.field.inputs, [d for row in jacobian(self.rates, self.x) for d in row])

    @cached_property
    def is_smooth(self) -> bool:
        """False with events, with kinks, and with roots, whose derivatives blow up near zero."""
        return not self.events and not any(node.op in ("less", "floor", "sqrt", "pow") for node in ordered(self.rates))

    def periods(self) -> dict[str, float]:
        """The period of each state that the equations use only periodically."""
        angles = [
            node.args[0] * (math.tau if node.op == "floor" else 1)
            for node in ordered(self.rates)
            if node.op in ("sin", "cos", "tan", "floor")
        ]
        low, high = np.array([self.ranges.get(node.label, (0, 1)) for node in self.field.inputs]).T
        points = np.random.default_rng(0).uniform(low, high, (256, len(low))).T
        rates = self.field.on_arrays(points)
        slopes = jacobian(angles, self.x)
        periods = {}
        in_events = free_variables(node for event in self.events for node in event.formulas())
        for i, state in enumerate(self.states):
            if self.x[i] in in_events or any(state in event.assignments for event in self.events):
                continue
            speeds = {abs(row[i].label) for row in slopes if row[i].op == "const"} - {0.0}
            for period in sorted(k * math.pi / speed for speed in speeds for k in (1, 2)):
                shifted = points + period * np.eye(len(points))[:, i, None]
                change = np.abs(self.field.on_arrays(shifted) - rates)
                if (change <= 1e-10 * np.abs(rates).max(axis=1, keepdims=True)).all():
                    periods[state] = period
                    break
        return periods

    def lie_derivatives(self, order: int) -> list[list[Any]]:
        """`result[k][i]` is the k-th time derivative of state i, as a SymPy expression."""
        from ..symbolic.sympy_bridge import to_sympy

        terms = taylor_coefficients(self.x, self.rates, order)
        count = len(self.states)
        return [to_sympy([math.factorial(k) * c for c in row[:count]]) for k, row in enumerate(terms)]

    @cached_property
    def key(self) -> str:
        """The content of the model, for caches."""
        return json.dumps(self.to_dict())

    def __reduce__(self) -> tuple[Any, ...]:
        return System.from_dict, (self.to_dict(), self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, System) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"System({self.name!r}, states={self.states}, parameters={self.parameters}, inputs={self.inputs})"
