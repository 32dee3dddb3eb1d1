"""The `[control]` table of a model file, parsed. The controller and the environments share it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.errors import InputError, shorten, suggest
from ..symbolic.formula import parse
from ..symbolic.graph import Function, Node, free_variables, substitute, variable
from .schema import at
from .scope import CLOCK, require_known
from .task_schema import Control, Noise

if TYPE_CHECKING:
    from .system import System


def parse_inequality(text: str, names: Mapping[str, Node]) -> list[tuple[Node, Node]]:
    """`(smaller, larger)` for each comparison of a chain such as `0 <= x <= 1`."""
    parts = re.split("(<=?|>=?|\u2264|\u2265)", text)
    if len(parts) < 3:
        raise InputError('expected an inequality such as "I <= 0.02".')
    sides = pairwise(parse(part, names) for part in parts[::2])
    return [(a, b) if sign[0] in "<\u2264" else (b, a) for sign, (a, b) in zip(parts[1::2], sides, strict=True)]


def task_of(system: System) -> Task:
    if system.task is None:
        raise InputError(f'{system.name} has no [control] table; add one with a cost, such as cost = "x^2 + u^2".')
    return system.task


def named_numbers(place: str, given: Any, names: Sequence[str], kind: str, rows: int = 1) -> dict[int, np.ndarray]:
    """A user's `{name: number}`, keyed by position in `names`. Each value has one entry a row."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{place} must map names to numbers, such as {dict.fromkeys(names[:1], 1.0)}.")
    numbers = {}
    for name, value in (given or {}).items():
        if name not in names:
            raise InputError(f"{place}: there is no {kind} {shorten(name)}. {suggest(str(name), names)}")
        try:
            column = np.broadcast_to(np.asarray(value, float), rows)
        except (TypeError, ValueError):
            column = np.array([np.nan])
        if not np.isfinite(column).all():
            several = f" or {rows} of them" if rows > 1 else ""
            raise InputError(f"{place}: {name} must be a finite number{several}, not {shorten(value)}.")
        numbers[names.index(name)] = column
    return numbers


class Task:
    def __init__(self, system: System, spec: Control) -> None:
        if not system.inputs:
            raise InputError("[control] needs something to control; add an [inputs] table.")
        if system.horizon is None:
            raise InputError("[control] needs a control period; set `horizon` above the first table.")
        require_known("control.rate_limits", spec.rate_limits, system.inputs, "input")
        require_known("control.noise", spec.noise, system.outputs, "output")
        require_known("control.start", spec.start, system.states, "state")
        self.spec, self.period = spec, system.horizon
        names = system.output_nodes | system.names
        self.states = [variable(name) for name in system.states]
        self.parameters = [variable(name) for name in system.parameters]
        self.inputs = [variable(name) for name in system.inputs]
        self.setpoints = [variable(name) for name in spec.setpoints]
        # The argument order of every function of the task.
        self.variables = [*self.states, CLOCK, *self.parameters, *self.inputs, *self.setpoints]
        self.input_low, self.input_high = np.array(list(system.spec.inputs.values())).T
        # What the plant is given before the first action.
        self.rest = np.clip(0.0, self.input_low, self.input_high)
        self.parameter_ranges = np.reshape(list(system.spec.parameters.values()), (-1, 2))
        with at("control", "cost"):
            self.cost = parse(spec.cost, names)
        with at("control", "terminal_cost"):
            self.terminal_cost = parse(spec.terminal_cost, names)
        with at("control", "constraints"):
            pairs = [(text, pair) for text in spec.constraints for pair in parse_inequality(text, names)]
        self.constraint_names = [text for text, _ in pairs]
        self.constraints = [pair for _, pair in pairs]
        self.excesses = [smaller - larger for smaller, larger in self.constraints]
        with at("control", "goal"):
            self.goal = [a - b for text in spec.goal for a, b in parse_inequality(text, names)]
        with at("control", "drawing"):
            self.drawing = [parse(text, names) for point in spec.drawing for text in point]
        noise = [spec.noise.get(name, Noise()) for name in system.outputs]
        self.additive_noise, self.log_noise = np.array([(n.additive, n.log) for n in noise]).T
        self._ranges, self._start = self._parse_start(system)

    def _parse_start(self, system: System) -> tuple[np.ndarray, Function]:
        """Formulas may use the parameters and the other states, in any order."""
        given = system.spec.states | system.spec.initial | self.spec.start
        ranges, formulas = [], {}
        for name, node in zip(system.states, self.states, strict=True):
            with at("control.start", name):
                if name not in given:
                    raise InputError("no start is given; add its range here or in [states].")
                value = given[name]
                ranges.append((0, 0) if isinstance(value, str) else value)
                if isinstance(value, str):
                    formulas[node] = parse(value, system.names)
        start = self.states
        for _ in formulas:
            start = substitute(start, formulas)
        start = substitute(start, {CLOCK: system.t0})
        for node in free_variables(start):
            if node in formulas or node not in (*self.states, *self.parameters):
                raise InputError(f"[control.start] cannot use {node.label}: it is circular or not yet known.")
        return np.array(ranges, float), Function([*self.states, *self.parameters], start)

    def reaches_goal(self, values: Sequence[float]) -> bool:
        """`values` are those of `variables`."""
        return bool((Function(self.variables, self.goal).on_arrays(values) <= 0).all())

    def draw_starts(self, rng: np.random.Generator, theta: np.ndarray) -> np.ndarray:
        """One first state for each row of `theta`."""
        drawn = rng.uniform(self._ranges[:, 0], self._ranges[:, 1], (len(theta), len(self.states)))
        starts = self._start.on_arrays(drawn.T, theta.T).T
        if not np.isfinite(starts).all():
            raise InputError("[control.start] gives a state that is not finite; check its formulas.")
        return starts

    def draw_parameters(self, rng: np.random.Generator, count: int) -> np.ndarray:
        low, high = self.parameter_ranges.T
        return rng.uniform(low, high, (count, len(self.parameters)))
