"""Finds the switches of formulas, and freezes them.

A switch is a comparison or a `floor` whose argument moves. In a frozen formula, each switch reads a mode variable
in place of that argument. While the modes are held, the formula is smooth, also a little past the switch.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..symbolic.algebra import constant_ratio, linear_form
from ..symbolic.calculus import push_forward
from ..symbolic.conditions import sign
from ..symbolic.graph import (
    ONE,
    Node,
    Scalar,
    absolute,
    apply,
    constant,
    free_variables,
    if_less,
    ordered,
    substitute,
    variable,
)
from .scope import CLOCK

# A time that no call reaches, and that float32 holds.
NEVER = 1e30


@dataclass(frozen=True)
class TimeSwitch:
    """A switch whose times are known in advance: its `guard` is linear in the clock, or in a sine of it.

    The guard is 0 at the switch. `wait` is the time from the clock to the next switch.
    """

    mode: Node
    guard: Node
    wait: Node


@dataclass(frozen=True)
class Surface:
    """Any other switch. It happens where `guard` is 0, and the mode `side` is the sign of the guard.

    A `floor` has a surface at every integer: the mode `cell` is the nearest, and the guard is the distance from it.
    At a kink, such as that of `abs` or `max`, the formulas are continuous.
    """

    side: Node
    guard: Node
    is_kink: bool
    cell: Node | None = None


@dataclass
class Frozen:
    """`rules[mode]` is the value that a mode should have. It may read the modes that come before it."""

    formulas: list[Node] = field(default_factory=list)
    time_switches: list[TimeSwitch] = field(default_factory=list)
    surfaces: list[Surface] = field(default_factory=list)
    rules: dict[Node, Node] = field(default_factory=dict)

    def rewritten(self, rewrite: Callable[[list[Node]], list[Node]]) -> "Frozen":
        """With `rewrite` applied to the formulas, the guards and the rules, which it gets as one list."""
        old = [*self.formulas, *(surface.guard for surface in self.surfaces), *self.rules.values()]
        new = dict(zip(old, rewrite(old), strict=True))
        return replace(
            self,
            formulas=[new[node] for node in self.formulas],
            surfaces=[replace(surface, guard=new[surface.guard]) for surface in self.surfaces],
            rules={mode: new[rule] for mode, rule in self.rules.items()},
        )

    def with_hidden_kinks(self) -> "Frozen":
        """Marks as kinks the surfaces whose jump is multiplied by zero, as in `v^2*sign(v)`."""
        return replace(self, surfaces=[replace(s, is_kink=s.is_kink or self._is_continuous(s)) for s in self.surfaces])

    def _is_continuous(self, surface: Surface) -> bool:
        guard = surface.guard
        mirrored = guard.args[1] - guard.args[0] if guard.op == "sub" else -guard
        readers = [*self.formulas, *(rule for mode, rule in self.rules.items() if mode is not surface.side)]
        below, on, above = (substitute(readers, {surface.side: side, guard: 0, mirrored: 0}) for side in (-1, 0, 1))
        return below == on == above and surface.cell is None

    def modes_at(self, clock: Node) -> dict[Node, Node]:
        """Every mode, as a graph of the state and of this clock."""
        values = {CLOCK: clock}
        for mode, rule in self.rules.items():
            (values[mode],) = substitute([rule], values)
        return {mode: values[mode] for mode in self.rules}

    def modes_given(self, mode: Node, value: Scalar) -> dict[Node, Node]:
        """`mode` at this value, and the modes that would change with it."""
        values = {mode: constant(value)}
        for other, rule in self.rules.items():
            if other is not mode and not values.keys().isdisjoint(free_variables([rule])):
                (values[other],) = substitute([rule], values)
        return values


def freeze(formulas: Sequence[Node], flowing: Collection[Node], time_only: bool = False) -> Frozen:
    """The clock and the `flowing` states are what moves. With `time_only`, only time switches are frozen."""
    finder = _Finder(time_only)
    new: dict[Node, Node] = {}
    on_state, moving = set(flowing), {CLOCK, *flowing}
    for node in ordered(formulas):
        args = [new[arg] for arg in node.args]
        tested = node.args[: {"less": 2, "floor": 1}.get(node.op, 0)]
        frozen = None
        if not moving.isdisjoint(tested):
            frozen = finder.frozen(node.op, args, reads_state=not on_state.isdisjoint(tested))
            if frozen is None:
                # What reads a switch that stays as it is cannot be a time switch either.
                on_state.add(node)
        new[node] = frozen or (apply(node.op, *args) if tuple(args) != node.args else node)
        read = node.args[len(tested) :] if frozen else node.args
        for group in (on_state, moving):
            if not group.isdisjoint(read):
                group.add(node)
    finder.found.formulas = [new[node] for node in formulas]
    finder.found.surfaces = list(finder.surfaces.values())
    return finder.found


class _Finder:
    def __init__(self, time_only: bool) -> None:
        self.found, self.time_only = Frozen(), time_only
        self.surfaces: dict[Node, Surface] = {}
        self._comparisons: dict[frozenset[tuple[Node, float]], tuple[Node, float]] = {}
        self._floors: dict[Node, Node] = {}

    def frozen(self, op: str, args: Sequence[Node], reads_state: bool) -> Node | None:
        """The operation with a mode in place of its test."""
        argument = args[0] - args[1] if op == "less" else args[0]
        if op == "less":
            return self._comparison(argument, reads_state, args[2], args[3])
        if argument not in self._floors:
            slope = None if reads_state else _steady_slope(argument)
            if slope is None and self.time_only:
                return None
            self._floors[argument] = self._state_floor(argument) if slope is None else self._time_floor(argument, slope)
        return self._floors[argument]

    def _comparison(self, guard: Node, reads_state: bool, then: Node, otherwise: Node) -> Node | None:
        """`x < 1`, `1 < x` and `2*x - 2 < 0` share one mode."""
        form = linear_form({guard: 1})
        weight = form[min(form, key=lambda node: node.rank)] if form else 1.0
        key = frozenset((node, float(f"{share / weight:.14e}")) for node, share in form.items())
        if key not in self._comparisons:
            side = None if reads_state else self._linear_side(guard) or self._wave_side(guard)
            if side is None and self.time_only:
                return None
            self._comparisons[key] = side or self._surface_side(guard), weight
        side, first_weight = self._comparisons[key]
        if side in self.surfaces and constant_ratio(then - otherwise, guard) is None:
            self.surfaces[side] = replace(self.surfaces[side], is_kink=False)
        return if_less(side, 0, then, otherwise) if weight * first_weight > 0 else if_less(0, side, then, otherwise)

    def _surface_side(self, guard: Node) -> Node:
        side = self._mode(sign(guard))
        self.surfaces[side] = Surface(side, guard, is_kink=True)
        return side

    def _linear_side(self, guard: Node) -> Node | None:
        if (slope := _steady_slope(guard)) is None:
            return None
        # At the very time of the switch, the mode is the one that follows it.
        side = self._mode(if_less(guard, 0, -1, if_less(0, guard, 1, sign(slope))))
        self.found.time_switches.append(TimeSwitch(side, guard, if_less(side * slope, 0, -guard / slope, NEVER)))
        return side

    def _wave_side(self, guard: Node) -> Node | None:
        """For a square wave: a guard `amplitude*sin(angle) + offset` whose angle is linear in the clock."""
        waves = [node for node in ordered([guard]) if node.op in ("sin", "cos") and CLOCK in free_variables([node])]
        if len(waves) != 1 or (speed := _steady_slope(waves[0].args[0])) is None:
            return None
        height = variable("@height")
        (line,) = substitute([guard], {waves[0]: height})
        (amplitude,), (offset,) = slopes_along([line], {height: ONE}), substitute([line], {height: 0})
        if CLOCK in free_variables([line]) or height in free_variables([amplitude]):
            return None
        angle = waves[0].args[0] + (math.pi / 2 if waves[0].op == "cos" else 0)
        level = -offset / amplitude
        rise = apply("asin", level)
        # Counted from a moment at which the sine rises through the level.
        cycles = (if_less(speed, 0, math.pi - angle, angle) - rise) / math.tau
        whole = apply("floor", cycles)
        fall = whole + (0.5 - rise / math.pi)
        wait = (if_less(cycles, fall, fall, whole + 1) - cycles) * (math.tau / absolute(speed))
        running = if_less(absolute(level), 1, if_less(cycles, fall, sign(amplitude), -sign(amplitude)), sign(offset))
        side = self._mode(if_less(0, absolute(speed), running, sign(guard)))
        self.found.time_switches.append(TimeSwitch(side, guard, if_less(wait, NEVER, wait, NEVER)))
        return side

    def _time_floor(self, argument: Node, slope: Node) -> Node:
        mode = self._mode(if_less(slope, 0, -apply("floor", -argument) - 1, apply("floor", argument)))
        wait = if_less(0, slope, (mode + 1 - argument) / slope, if_less(slope, 0, (mode - argument) / slope, NEVER))
        self.found.time_switches.append(TimeSwitch(mode, argument - nearest_integer(argument), wait))
        return mode

    def _state_floor(self, argument: Node) -> Node:
        cell = self._mode(nearest_integer(argument))
        side = self._mode(sign(argument - cell))
        self.surfaces[side] = Surface(side, argument - cell, is_kink=False, cell=cell)
        return if_less(side, 0, cell - 1, cell)

    def _mode(self, rule: Node) -> Node:
        mode = variable(f"@mode{len(self.found.rules)}")
        self.found.rules[mode] = rule
        return mode


def nearest_integer(x: Node) -> Node:
    return apply("floor", x + 0.5)


def slopes_along(formulas: Sequence[Node], direction: Mapping[Node, Scalar]) -> list[Node]:
    """The rate of change of each formula, while its variables change at the given rates."""
    return push_forward(formulas, [direction])[0]


def _steady_slope(argument: Node) -> Node | None:
    (slope,) = slopes_along([argument], {CLOCK: ONE})
    return None if CLOCK in free_variables([slope]) else slope
