"""When each mode must change, and to what."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ..model.surfaces import Surface, nearest_integer
from ..symbolic.conditions import sign
from ..symbolic.graph import (
    ZERO,
    Condition,
    Node,
    absolute,
    condition,
    constant,
    dot,
    free_variables,
    if_less,
    maximum,
    variable,
)
from .crossings import Distance, is_linear
from .sliding import Slide
from .sparse import sparse_jacobian
from .step_control import NOW, StepControl

Values = dict[Node, Node]

# A guard's rounding error is taken as this many times its bound to first order.
_NOISE = 8
# A kink has just been crossed if it is within so many windows of zero. The window shrinks tenfold in the last step.
_WINDOWS = 50
# A `floor` turns to the next integer when its argument is this far from the present one.
_CELL_EDGE = 0.55
# A kink is crossed clearly if a step moves its guard by this share of its typical size.
_CLEAR_CROSSING = 1e-6


class Cause(NamedTuple):
    """If `applies`, the time of a transition is that at which `guard` is zero."""

    applies: Condition
    guard: Node


class Change(NamedTuple):
    """A change of modes: whether it is `pending`, and the new `values` of the carry."""

    pending: Condition
    values: Values
    cause: Cause


class Modes:
    """The modes as part of the solver's carry, in graphs of `system.x` and of that carry.

    start: their first values, as graphs of the call's arguments.
    changes: that of each mode, the inner ones before those that read them.
    passive: the modes that only events read. `fresh` is their carry, brought up to date.
    distances: what a step must keep positive.

    `floors` stand for those of `control`. `window` is the time within which the last crossing was located.
    """

    def __init__(self, control: StepControl, floors: Sequence[Node], window: Node) -> None:
        self._control, self._dynamics, self._floors, self._window = control, control.dynamics, floors, window
        frozen = self._dynamics.frozen
        self.start: Values = frozen.modes_at(control.first_clock())
        self.distances: list[Distance] = []
        changes = {switch.mode: self._time_change(switch.mode, switch.guard) for switch in frozen.time_switches}
        changes |= {surface.side: self._surface_change(surface) for surface in frozen.surfaces}
        self.changes = {mode: changes[mode] for mode in frozen.rules if mode in changes}
        read = set(free_variables([*self._dynamics.rates, *frozen.rules.values()]))
        self.passive = [surface.side for surface in frozen.surfaces if surface.side not in read and not surface.cell]
        self.fresh = {
            old: changes[mode].pending.choose(new, old)
            for mode in self.passive
            for old, new in changes[mode].values.items()
        }

    def after_step(self, new: Sequence[Node]) -> Values:
        """What an accepted step to the state `new` changes in their carry."""
        values = {node: node for node in self.fresh}
        for surface in self._dynamics.frozen.surfaces:
            if not surface.is_kink:
                guard, noise = self._dynamics.at(new, [surface.guard, self._noise(surface.guard)])
                margin = _margin(surface)
                is_clear = (surface.side * guard > margin) & ~self._is_sliding(surface)
                values[margin] = is_clear.choose(0, maximum(margin, absolute(guard) + noise))
        return values

    def sides_for_events(self, at_end: Condition) -> Values:
        """A sliding state is on its surface. So is one that ends a call there, since the next call will find it so."""
        sides = {}
        for surface in self._dynamics.frozen.surfaces:
            is_on = self._is_sliding(surface) | (at_end & ~(absolute(surface.guard) > 0))
            sides[surface.side] = is_on.choose(0, self.fresh.get(surface.side, surface.side))
        return sides

    def _time_change(self, mode: Node, guard: Node) -> Change:
        wanted = self._dynamics.frozen.rules[mode]
        (speed,) = self._dynamics.speeds([guard])
        is_close = absolute(guard) < 4 * self._control.look_ahead(NOW) * absolute(speed) + self._noise(guard)
        return Change(_differ(wanted, mode), {mode: wanted}, Cause(is_close, guard))

    def _surface_change(self, surface: Surface) -> Change:
        """Within its margin, the state counts as on the surface, and belongs to the side that it is heading for.

        Beyond the margin and on the wrong side, another transition has moved it there, and has set the time.
        """
        dynamics, side, guard = self._dynamics, surface.side, surface.guard
        # A kink is not worth landing on once the state has died down below its tolerance.
        (speed,), noise = dynamics.speeds([guard]), self._noise(guard, surface.is_kink * self._control.rtol)
        margin = ZERO if surface.is_kink else _margin(surface)
        is_on = once(~(margin < absolute(guard)))
        distance = Distance(
            if_less(0, absolute(side), side * guard, -absolute(guard)) + margin, noise, is_linear(dynamics, guard)
        )
        values = {side: is_on.choose(_sign_or(speed, side), sign(guard))}
        if surface.cell:
            leaves = absolute(guard) > _CELL_EDGE
            values[surface.cell] = leaves.choose(nearest_integer(guard) + surface.cell, surface.cell)
            values[side] = leaves.choose(sign(guard - nearest_integer(guard)), values[side])
        if slide := dynamics.sliding.slides.get(surface):
            values |= self._slide_change(surface, slide, is_on, values[side], distance)
        else:
            self.distances.append(distance)
        pending = reduce(or_, [_differ(new, old) for old, new in values.items()])
        if surface.is_kink:
            crosses = self._crosses_kink(guard, speed, noise)
        else:
            crosses = is_on & ~self._is_sliding(surface)
            values[margin], self.start[margin] = is_on.choose(margin, 0), ZERO
        return Change(once(pending), values, Cause(once(crosses & (absolute(side) > 0)), guard))

    def _slide_change(self, surface: Surface, slide: Slide, is_on: Condition, side: Node, distance: Distance) -> Values:
        """For a surface that can hold the state. `side` and `distance` are those of one that cannot."""
        sliding, above, below = condition(slide.active), slide.above, slide.below
        noise_above, noise_below = self._noise(above), self._noise(below)
        enters = ~(above > 0) & ~(below < 0) & (above < below)
        stays = ~(above > noise_above / 2) & ~(below < -noise_below / 2)
        slides = once(is_on & condition(sliding.choose(stays.choose(1, 0), enters.choose(1, 0))))
        # The very rates that decide on sliding also decide the heading, so that rounding cannot set the two at odds.
        heading = if_less(0, surface.side, above, if_less(surface.side, 0, below, side))
        onward = sliding.choose(if_less(0, above, 1, -1), _sign_or(heading, surface.side))
        linear = distance.is_linear and is_linear(self._dynamics, above) and is_linear(self._dynamics, below)
        self.distances += [
            Distance(sliding.choose(-above, distance.value), sliding.choose(noise_above, distance.noise), linear),
            Distance(sliding.choose(below, 1), sliding.choose(noise_below, 0), linear),
        ]
        self.start[slide.active] = ZERO
        return {surface.side: slides.choose(-1, is_on.choose(onward, side)), slide.active: slides.choose(1, 0)}

    def _crosses_kink(self, guard: Node, speed: Node, noise: Node) -> Condition:
        """Only second derivatives need the time of a kink, which is ill-conditioned where the guard just hovers."""
        dynamics, reach = self._dynamics, self._window * absolute(speed)
        (typical,) = dynamics.at([constant(dynamics.typical_size(x)) for x in dynamics.x], dynamics.noise([guard]))
        is_clear = reach > _CLEAR_CROSSING * self._control.precision * typical
        return is_clear & (absolute(guard) < 2 * noise + _WINDOWS * reach)

    def _is_sliding(self, surface: Surface) -> Condition:
        slide = self._dynamics.sliding.slides.get(surface)
        return condition(slide.active if slide else False)

    def _noise(self, formula: Node, floor_share: float = 0) -> Node:
        """The size below which the sign of a formula means nothing: rounding, and a share of the states' floors."""
        (gradient,) = sparse_jacobian([formula], self._dynamics.states)
        floor = dot(map(absolute, gradient.values()), [self._floors[i] for i in gradient])
        rounding = _NOISE * self._control.epsilon
        return rounding * self._dynamics.noise([formula])[0] + (rounding + floor_share) * floor


def _margin(surface: Surface) -> Node:
    """The carry that holds how far past the surface the last landing was, until a step ends clear of it."""
    return variable(f"{surface.side.label}/margin")


def _sign_or(value: Node, otherwise: Node) -> Node:
    return if_less(value, 0, -1, if_less(0, value, 1, otherwise))


def _differ(a: Node, b: Node) -> Condition:
    return absolute(a - b) > 0


def once(test: Condition) -> Condition:
    """The same condition, worked out once however often it is used."""
    return condition(test.choose(1, 0))
