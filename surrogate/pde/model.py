"""Evolution equations `u_t = f(x, t, u, u_x, u_xx, ..., theta)`, from a model file with a [space] table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from ..model.ranges import from_unit
from ..model.schema import MAX_NAMES, Formula, Name, Number, Positive, Range, Table, at, validated
from ..model.scope import CLOCK, require_known, resolve
from ..support.errors import InputError, shorten
from ..symbolic.calculus import push_forward
from ..symbolic.formula import FUNCTIONS, parse
from ..symbolic.graph import ONE, Node, free_variables, ordered, substitute, variable

MAX_FIELDS = 6
MAX_PARAMETERS = 8
MAX_ORDER = 4
MAX_OPERATIONS = 5_000
ENDS = ("left", "right")
# The network reads a positive parameter on a log scale if its range exceeds this factor.
# Saved weights rely on exactly this rule, so it must not follow `ranges.is_wide`.
_WIDE_RATIO = 3


def _conditions(value: Any) -> Any:
    entries = value.values() if isinstance(value, dict) else [value]
    for entry in entries:
        if entry == "periodic":
            raise ValueError("for periodic ends, write only `periodic = true` under [boundary].")
    if not isinstance(value, dict) or any(isinstance(entry, dict | list) for entry in entries):
        raise ValueError('write a value as `u = "..."`, and a slope as `"diff(u, x)" = "..."`.')
    return value


Conditions = Annotated[dict[str, Formula], BeforeValidator(_conditions)]


class Boundary(Table):
    left: Conditions = Field(default={})
    right: Conditions = Field(default={})
    periodic: bool = False


class EvolutionFile(Table):
    description: str = ""
    horizon: Positive
    t0: Number = 0.0
    space: dict[Name, Range]
    equations: dict[Name, Formula] = Field(min_length=1, max_length=MAX_FIELDS)
    parameters: dict[Name, Range] = Field(default={}, max_length=MAX_PARAMETERS)
    constants: dict[Name, Formula] = Field(default={}, max_length=MAX_NAMES)
    definitions: dict[Name, Formula] = Field(default={}, max_length=MAX_NAMES)
    initial: dict[Name, Formula]
    boundary: Annotated[Boundary, BeforeValidator(lambda v: {v: True} if v == "periodic" else v)] = Boundary()


class Evolution:
    """Fields of one coordinate and time, with uncertain parameters.

    `jets[k][i]` is the variable that stands for the k-th derivative in space of field i.
    `conditions[end][i]` is zero when the condition that fixes field i at that end holds.
    """

    def __init__(self, spec: EvolutionFile, name: str) -> None:
        self.spec, self.name = spec, name
        if len(spec.space) != 1:
            raise InputError("[space] takes one coordinate with its range, such as x = [0, 1].")
        [(self.coordinate, self.interval)] = spec.space.items()
        if self.interval[0] == self.interval[1]:
            raise InputError(f"[space] {self.coordinate}: the range is empty; give its two ends.")
        self.states, self.parameters = tuple(spec.equations), tuple(spec.parameters)
        self.horizon, self.period = spec.horizon, (spec.t0, spec.t0 + spec.horizon)
        self.periodic = spec.boundary.periodic
        self.bounds = np.reshape(list(spec.parameters.values()), (-1, 2))
        self.wide = (self.bounds[:, 0] > 0) & (self.bounds[:, 1] > _WIDE_RATIO * self.bounds[:, 0])
        self.x, self.theta = variable(self.coordinate), [variable(key) for key in self.parameters]
        self.arguments = [self.x, CLOCK, *self.theta]
        self.jets = [[variable(f"@{k}/{s}" if k else s) for s in self.states] for k in range(MAX_ORDER + 1)]
        self._functions = {**FUNCTIONS, "diff": (self._diff, None)}
        self._names = resolve(
            {"space": spec.space, "states": self.states, "parameters": self.parameters},
            {"constants": spec.constants, "definitions": spec.definitions, "equations": spec.equations},
            self._functions,
        )
        if self._names["t"] is not CLOCK:
            raise InputError("t is the time in a model with [space]; give the other t a new name.")
        self.rates = [self._names[f"{state}'"] for state in self.states]
        used = set(free_variables(self.rates))
        self.orders = [max(k for k, u in enumerate(jet) if not k or u in used) for jet in zip(*self.jets, strict=True)]
        require_known("initial", spec.initial, self.states, "field in [equations]")
        self.initial = [self._initial(state) for state in self.states]
        self.conditions = [self._conditions(end) for end in ENDS]
        if self.periodic and any(self.conditions):
            raise InputError("[boundary] periodic ends take no conditions; remove one or the other.")
        if not self.periodic and max(self.orders) > 2:
            raise InputError("[equations] derivatives above the second need `periodic = true` under [boundary].")
        self.order = max(1, *self.orders)
        self.jets = self.jets[: self.order + 1]

    @classmethod
    def from_dict(cls, tables: Mapping[str, Any], name: str = "model") -> Evolution:
        return cls(validated(EvolutionFile, dict(tables)), name)

    def to_dict(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_defaults=True)

    @property
    def unknowns(self) -> list[Node]:
        return [node for jet in self.jets for node in jet]

    def spread_out(self, unit: np.ndarray) -> np.ndarray:
        """Parameters from shares of their ranges, on the last axis. Wide ranges are divided in equal ratios."""
        return from_unit(unit, self.bounds[:, 0], self.bounds[:, 1], self.wide)

    def describe(self, theta: np.ndarray) -> str:
        """Such as " for C = 3", to end a sentence with."""
        values = ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.parameters, theta, strict=True))
        return values and f" for {values}"

    def _diff(self, node: Node, along: Node, order: Node = ONE, *rest: Node) -> Node:
        name = self.coordinate
        if along is not self.x or rest or order.op != "const" or order.label not in range(1, MAX_ORDER + 1):
            raise InputError(
                f"write diff(u, {name}), or diff(u, {name}, n) with n up to {MAX_ORDER}. "
                "For a second derivative in time, add a field for the first."
            )
        following = {u: du for k in range(MAX_ORDER) for u, du in zip(*self.jets[k : k + 2], strict=True)}
        for _ in range(int(order.label)):
            parts = ordered([node])
            if len(parts) > MAX_OPERATIONS or not set(self.jets[-1]).isdisjoint(parts):
                raise InputError(f"diff goes up to order {MAX_ORDER} and {MAX_OPERATIONS:,} operations; simplify it.")
            [[node]] = push_forward([node], [{self.x: ONE, **following}])
        return node

    def _initial(self, state: str) -> Node:
        with at("initial", state):
            if state not in self.spec.initial:
                raise InputError(f"every field needs its start; add it as a formula of {self.coordinate}.")
            node = parse(self.spec.initial[state], self._names, self._functions)
            if not set(self.unknowns).isdisjoint(ordered([node])):
                raise InputError(f"it uses a field; use {self.coordinate}, parameters and constants.")
            return substitute([node], {CLOCK: self.spec.t0})[0]

    def _conditions(self, end: str) -> dict[int, Node]:
        found: dict[int, Node] = {}
        for key, text in getattr(self.spec.boundary, end).items():
            with at(f"boundary.{end}", shorten(key).strip("'")):
                try:
                    left = parse(key, self._names, self._functions)
                except InputError as error:
                    raise InputError(f'{error} Write a slope as "diff({self.states[0]}, {self.coordinate})".') from None
                condition = left - parse(text, self._names, self._functions)
                if not {node for jet in self.jets[2:] for node in jet}.isdisjoint(ordered([condition])):
                    raise InputError("a condition may hold values and first derivatives only.")
                named = [jet.index(node) for node in free_variables([left]) for jet in self.jets if node in jet]
                free = [i for i in named if i not in found]
                if not free:
                    raise InputError("each key must name a field, and a field takes one condition at each end.")
                found[free[0]] = condition
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Evolution.from_dict, (self.to_dict(), self.name)

    def __repr__(self) -> str:
        return f"Evolution({self.name!r}, states={self.states}, parameters={self.parameters})"
