"""The `[control]` table of a model file, parsed. The controller and the environments share it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..support.errors import InputError, shorten, suggest
from ..symbolic.formula import FUNCTIONS, Functions, parse, tokenize
from ..symbolic.graph import ZERO, Function, Node, dot, free_variables, maximum, substitute, variable
from .schema import at
from .scope import CLOCK, Changes, require_known
from .task_schema import Control, Noise

if TYPE_CHECKING:
    from .system import System


MAX_DELAY_PERIODS = 1_000
_SIGNS = ("<", "<=", ">", ">=")


class Limit(NamedTuple):
    """One comparison of a soft or a terminal constraint. It is met where `excess` is not positive."""

    name: str
    excess: Node
    price: float = np.inf


def parse_inequality(text: str, names: Mapping[str, Node], functions: Functions = FUNCTIONS) -> list[tuple[Node, Node]]:
    """`(smaller, larger)` for each comparison of a chain such as `0 <= x <= 1`, or of several joined by `and`."""
    sides: list[list[str]] = [[]]
    joints, depth = [], 0
    for token in tokenize(text):
        depth += (token == "(") - (token == ")")
        word = token.strip("<>") if token in ("<and>", "<or>", "<not>") else token
        if depth == 0 and token in ("<or>", "<not>"):
            raise InputError(f"an inequality cannot hold `{word}`; for `a <= 0 or b <= 0`, write min(a, b) <= 0.")
        if depth == 0 and token in (*_SIGNS, "<and>"):
            joints.append(word)
            sides.append([])
        else:
            sides[-1].append(word)
    if any(pair == ("and", "and") for pair in pairwise(["and", *joints, "and"])):
        raise InputError('expected an inequality such as "I <= 0.02".')
    nodes = pairwise(parse(" ".join(side), names, functions) for side in sides)
    return [(a, b) if sign[0] == "<" else (b, a) for sign, (a, b) in zip(joints, nodes, strict=True) if sign != "and"]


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
    """Every formula sees an input as it arrives, after its dead time."""

    def __init__(self, system: System, spec: Control) -> None:
        if not system.controls:
            raise InputError("[control] needs something to control; add an [inputs] table.")
        if system.horizon is None:
            raise InputError("[control] needs a control period; set `horizon` above the first table.")
        require_known("control.rate_limits", spec.rate_limits, system.controls, "input")
        require_known("control.levels", spec.levels, system.controls, "input")
        require_known("control.noise", spec.noise, system.outputs, "output")
        require_known("control.start", spec.start, system.states, "state")
        require_known("control.drift", spec.drift, [*system.parameters, *system.states], "parameter or state")
        self.spec, self.period = spec, system.horizon
        self.states, self.parameters, self.controls, self.disturbances, self.setpoints = (
            [variable(name) for name in names]
            for names in (system.states, system.parameters, system.controls, system.disturbances, spec.setpoints)
        )
        self.inputs = self.controls + self.disturbances
        self.parameter_ranges = np.reshape(list(system.spec.parameters.values()), (-1, 2))
        self._read_inputs(system)
        self._read_formulas(system)
        self.delays = [system.delays.get(name, ZERO) for name in system.inputs]
        self.longest_delays = self._longest_delays(system)
        noise = [spec.noise.get(name, Noise()) for name in system.outputs]
        self.additive_noise, self.log_noise = np.array([(n.additive, n.log) for n in noise]).T
        self._ranges, self._start = self._parse_start(system)

    def _read_inputs(self, system: System) -> None:
        self.input_low, self.input_high = np.array(list(system.spec.inputs.values())).T
        self.disturbance_low, self.disturbance_high = np.reshape(list(system.spec.disturbances.values()), (-1, 2)).T
        self.rate_limits = np.array([self.spec.rate_limits.get(name, np.inf) for name in system.controls])
        # What the plant is given before the first action, and what a disturbance is taken to be until it is told.
        self.rest = np.clip(0.0, self.input_low, self.input_high)
        self.disturbance_rest = (self.disturbance_low + self.disturbance_high) / 2
        self.levels: dict[int, np.ndarray] = {}
        for name, values in self.spec.levels.items():
            i, levels = system.controls.index(name), np.unique(values)
            with at("control.levels", name):
                if levels[0] < self.input_low[i] or levels[-1] > self.input_high[i]:
                    raise InputError("a level lies outside the input's range; widen it in [inputs].")
                if (np.diff(levels) > self.rate_limits[i] * (1 + 1e-9)).any():
                    raise InputError("two levels are further apart than the input's rate limit; raise that limit.")
            self.levels[i], self.rest[i] = levels, levels[np.abs(levels).argmin()]

    def _read_formulas(self, system: System) -> None:
        spec, names, changes = self.spec, system.output_nodes | system.names, Changes()
        changes.previous.update(system.previous)

        def limits(text: str, price: float = np.inf) -> list[Limit]:
            return [Limit(text, a - b, price) for a, b in parse_inequality(text, names, changes.functions)]

        with at("control", "cost"):
            self.cost = parse(spec.cost, names, changes.functions)
        with at("control", "terminal_cost"):
            self.terminal_cost = parse(spec.terminal_cost, names, changes.functions)
        with at("control", "constraints"):
            pairs = [(t, pair) for t in spec.constraints for pair in parse_inequality(t, names, changes.functions)]
        self.constraint_names = [text for text, _ in pairs]
        self.constraints = [pair for _, pair in pairs]
        self.excesses = [smaller - larger for smaller, larger in self.constraints]
        with at("control", "soft"):
            self.soft = [limit for text, price in spec.soft.items() for limit in limits(text, price)]
        # Charged at the end of each period, with that period's inputs.
        self.soft_cost = dot((limit.price for limit in self.soft), (maximum(limit.excess, 0) for limit in self.soft))
        with at("control", "terminal_constraints"):
            self.terminal = [limit for text in spec.terminal_constraints for limit in limits(text)]
        with at("control", "goal"):
            self.goal = [limit.excess for text in spec.goal for limit in limits(text)]
        with at("control", "drawing"):
            self.drawing = [parse(text, names) for point in spec.drawing for text in point]
        # For each change(...), the variable that holds its formula's value of one period ago.
        self.previous = changes.previous
        # The argument order of every function of the task.
        self.variables = [*self.states, CLOCK, *self.parameters, *self.inputs, *self.setpoints, *self.previous]
        formulas = [self.cost, self.terminal_cost, self.soft_cost, *self.excesses, *self.goal, *self.drawing]
        formulas += [*(limit.excess for limit in self.terminal), *system.output_nodes.values()]
        for name in system.columns_in(formulas):
            raise InputError(f"[control] has no data to read the column {name} from; declare it in [disturbances].")

    def _longest_delays(self, system: System) -> np.ndarray:
        """The dead time of each input at its longest, among the corners of the parameters' ranges and inside them."""
        shares = np.clip(np.random.default_rng(0).uniform(-1, 2, (len(self.parameters), 256)), 0, 1)
        low, high = self.parameter_ranges.T[..., None]
        delays = Function(self.parameters, self.delays).on_arrays(low + (high - low) * shares)
        longest = delays.reshape(len(self.delays), -1).max(axis=1)
        for name, delay in zip(system.inputs, longest, strict=True):
            if not delay <= MAX_DELAY_PERIODS * self.period:
                raise InputError(
                    f"[delays] {name}: a dead time may last {MAX_DELAY_PERIODS:,} control periods; lengthen `horizon`."
                )
        return longest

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
