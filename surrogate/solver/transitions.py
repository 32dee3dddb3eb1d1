"""What happens between steps, in no time: a mode changes, or an event fires.

A pass of the solver's loop makes one such transition if any is pending, and else tries a step. Modes come first,
the inner ones before those that read them, so that events see conditions that are consistent. A mode that only
events read is passive: it needs no pass of its own, and changes together with the next event or step.

Derivatives. When the arguments change, a transition comes earlier or later. To first order, by the implicit function
theorem, the delay is -dg/g' for a guard g. So before a transition the state advances by that infinitesimal time, and
`LAG` adds it up. The next step first takes the lag back, at the new rates. Together this gives the saltation matrix,
in forward and in reverse mode.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ..model.schedule import after_event, is_opening
from ..model.scope import CLOCK
from ..model.surfaces import NEVER, Surface, nearest_integer
from ..symbolic.conditions import sign
from ..symbolic.graph import (
    ONE,
    ZERO,
    Condition,
    Node,
    absolute,
    apply,
    condition,
    constant,
    dot,
    free_variables,
    if_less,
    maximum,
    minimum,
    substitute,
    variable,
)
from .crossings import Distance, is_linear
from .dynamics import infinitesimal
from .sliding import Slide
from .sparse import sparse_jacobian
from .step_control import NOW, START, StepControl

LAG = variable("@lag")
Values = dict[Node, Node]

# A guard's rounding error is taken as this many times its bound to first order.
_NOISE = 8
# A kink has just been crossed if it is within so many windows of zero. The window shrinks tenfold in the last step.
_WINDOWS = 50
# A `floor` turns to the next integer when its argument is this far from the present one.
_CELL_EDGE = 0.55
# A kink is crossed clearly if a step moves its guard by this share of its typical size.
_CLEAR_CROSSING = 1e-6


class _Cause(NamedTuple):
    """If `applies`, the time of a transition is that at which `guard` is zero."""

    applies: Condition
    guard: Node


class _Change(NamedTuple):
    """A change of modes: whether it is `pending`, and the new `values` of the carry."""

    pending: Condition
    values: Values
    cause: _Cause


class Transitions:
    """The part of the solver's carry that switches need, as graphs of `system.x` and of that carry.

    `start` holds its first values, as graphs of the call's arguments. `after` holds what a pending transition
    changes, the state included. `floors` stand for those of `control`.
    `window` is the time within which the solver has located the last crossing.
    """

    def __init__(self, control: StepControl, floors: Sequence[Node], window: Node, at_end: Condition) -> None:
        self._control, self._dynamics, self._floors, self._window = control, control.dynamics, floors, window
        frozen = self._dynamics.frozen
        self._slack = control.look_ahead(NOW)
        (self._first_clock,) = substitute([control.clock(ZERO)], {START: CLOCK})
        self.start: Values = frozen.modes_at(self._first_clock)
        self.distances: list[Distance] = []
        # The time from `control.clock` to the next switch or event that is known in advance.
        self.wait = reduce(minimum, [switch.wait for switch in frozen.time_switches], constant(NEVER))
        # Whether the condition of each event holds now, by the carry that remembers it.
        self.held: Values = {}
        changes = {switch.mode: self._time_change(switch.mode, switch.guard) for switch in frozen.time_switches}
        changes |= {surface.side: self._surface_change(surface) for surface in frozen.surfaces}
        self._changes = {mode: changes[mode] for mode in frozen.rules if mode in changes}
        read = set(free_variables([*self._dynamics.rates, *frozen.rules.values()]))
        self._passive = {s.side: changes[s.side] for s in frozen.surfaces if s.side not in read and not s.cell}
        # The carry of the passive modes, brought up to date.
        self._fresh = {
            old: change.pending.choose(new, old)
            for change in self._passive.values()
            for old, new in change.values.items()
        }
        self.after: Values = {}
        self.pending = self._choose(at_end)

    def after_step(self, new: Sequence[Node]) -> Values:
        """What an accepted step to the state `new` changes, to be passed through `from_step_start`."""
        values = {LAG: ZERO} | {node: node for node in self._fresh}
        for surface in self._dynamics.frozen.surfaces:
            if not surface.is_kink:
                guard, noise = self._dynamics.at(new, [surface.guard, self._noise(surface.guard)])
                margin = _margin(surface)
                is_clear = (surface.side * guard > margin) & ~self._is_sliding(surface)
                values[margin] = is_clear.choose(0, maximum(margin, absolute(guard) + noise))
        return values

    def from_step_start(self, formulas: Sequence[Node]) -> list[Node]:
        """A step begins with the lag taken back, on the surfaces of its slides, and with passive modes up to date."""
        dynamics = self._dynamics
        begin = dynamics.at(dynamics.advanced(-infinitesimal(LAG)), dynamics.sliding.projected)
        return substitute(formulas, dict(zip(dynamics.x, begin, strict=True)) | self._fresh)

    def _time_change(self, mode: Node, guard: Node) -> _Change:
        wanted = self._dynamics.frozen.rules[mode]
        (speed,) = self._dynamics.speeds([guard])
        is_close = absolute(guard) < 4 * self._slack * absolute(speed) + self._noise(guard)
        return _Change(_differ(wanted, mode), {mode: wanted}, _Cause(is_close, guard))

    def _surface_change(self, surface: Surface) -> _Change:
        """Within its margin, the state counts as on the surface, and belongs to the side that it is heading for.

        Beyond the margin and on the wrong side, another transition has moved it there, and has set the time.
        """
        dynamics, side, guard = self._dynamics, surface.side, surface.guard
        # A kink is not worth landing on once the state has died down below its tolerance.
        (speed,), noise = dynamics.speeds([guard]), self._noise(guard, surface.is_kink * self._control.rtol)
        margin = ZERO if surface.is_kink else _margin(surface)
        is_on = _kept(~(margin < absolute(guard)))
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
        return _Change(_kept(pending), values, _Cause(_kept(crosses & (absolute(side) > 0)), guard))

    def _slide_change(self, surface: Surface, slide: Slide, is_on: Condition, side: Node, distance: Distance) -> Values:
        """For a surface that can hold the state. `side` and `distance` are those of one that cannot."""
        sliding, above, below = condition(slide.active), slide.above, slide.below
        noise_above, noise_below = self._noise(above), self._noise(below)
        enters = ~(above > 0) & ~(below < 0) & (above < below)
        stays = ~(above > noise_above / 2) & ~(below < -noise_below / 2)
        slides = _kept(is_on & condition(sliding.choose(stays.choose(1, 0), enters.choose(1, 0))))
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

    def _choose(self, at_end: Condition) -> Condition:
        """Sets `after` to the effect of the first transition that is pending, and returns whether there is one."""
        dynamics, events = self._dynamics, self._dynamics.system.events
        # An event whose condition has turned true waits in a queue, whatever the events before it do to the state.
        queued = {i: variable(f"@queued{i}") for i, event in enumerate(events) if event.condition}
        taken = has_queue = _kept(reduce(or_, map(condition, queued.values()), condition(False)))
        causes = []
        for change in (change for mode, change in self._changes.items() if mode not in self._passive):
            chosen, taken = _kept(change.pending & ~taken), _kept(taken | change.pending)
            self.after |= {old: chosen.choose(new, old) for old, new in change.values.items()}
            causes.append(_Cause(chosen & change.cause.applies, change.cause.guard))
        is_settled, taken = ~taken, _kept(taken & ~has_queue)
        self.after |= {old: is_settled.choose(new, old) for old, new in self._fresh.items()}
        firing = []
        for i, holds in enumerate(substitute(dynamics.conditions, self._sides_for_events(at_end))):
            fires = condition(False)
            if i in queued:
                wants = _kept(condition(queued[i]) | (is_settled & self._turns_true(i, holds, is_settled)))
                fires, taken = _kept(wants & ~taken), _kept(taken | wants)
                self.start[queued[i]], self.after[queued[i]] = ZERO, (wants & ~fires).choose(1, 0)
                read = [self._changes[mode].cause for mode in free_variables([holds]) if mode in self._changes]
                causes += [_Cause(fires & cause.applies, cause.guard) for cause in read]
            for j in range(len(dynamics.timers[i])):
                count, time = self._timer(i, j)
                is_due = ~(self._control.for_timers(CLOCK) < time)
                chosen, taken = _kept(is_due & ~taken), _kept(taken | is_due)
                self.after[count], fires = chosen.choose(count + 1, count), _kept(fires | chosen)
                causes.append(_Cause(chosen, CLOCK - time))
            firing.append(fires)
        self._move_state(causes, firing)
        return taken

    def _sides_for_events(self, at_end: Condition) -> Values:
        """A sliding state is on its surface. So is one that ends a call there, since the next call will find it so."""
        return {
            s.side: (self._is_sliding(s) | (at_end & ~(absolute(s.guard) > 0))).choose(
                0, self._fresh.get(s.side, s.side)
            )
            for s in self._dynamics.frozen.surfaces
        }

    def _turns_true(self, i: int, holds: Node, is_settled: Condition) -> Condition:
        system, held = self._dynamics.system, variable(f"@held{i}")
        (first,) = substitute([self._dynamics.conditions[i]], self.start)
        if system.uses_time:
            # A call from t0 sees `t > t0` turn true.
            first = if_less(0, is_opening(system, CLOCK), system.events[i].condition or ZERO, first)
        self.start[held], self.after[held], self.held[held] = first, is_settled.choose(holds, held), holds
        return held < holds

    def _timer(self, i: int, j: int) -> tuple[Node, Node]:
        """The carry that counts the times that are past, and the next time."""
        control, system = self._control, self._dynamics.system
        timer, count = self._dynamics.timers[i][j], variable(f"@count{i}/{j}")
        at_opening = timer.count_before(system, CLOCK, control.epsilon)
        later = timer.count(control.for_timers(self._first_clock))
        self.start[count] = if_less(0, is_opening(system, CLOCK), at_opening, later)
        self.wait = minimum(self.wait, timer.time(count) - CLOCK)
        return count, timer.time(count)

    def _move_state(self, causes: Sequence[_Cause], firing: Sequence[Condition]) -> None:
        """Advances the state to the time of the transition, and applies the event that fires, if any."""
        dynamics, system = self._dynamics, self._dynamics.system
        guards = [cause.guard for cause in causes]
        speeds = dynamics.speeds(guards)
        motion = [ZERO, ONE, ZERO]
        for cause, *own in reversed(list(zip(causes, guards, speeds, dynamics.speeds(speeds), strict=True))):
            motion = list(map(cause.applies.choose, own, motion))
        guard, speed, acceleration = motion
        # Solves g + g' delay + g'' delay^2 / 2 = 0 to second order.
        delay = -infinitesimal(guard) * apply("inv0", speed)
        delay = delay - acceleration / 2 * delay * delay * apply("inv0", speed)
        values = before = dynamics.advanced(delay)
        for event, fires in zip(system.events, firing, strict=True):
            new = dynamics.at(before, after_event(system, event, CLOCK - self._slack, self._slack))
            values = [
                fires.choose(new[i], value) if x.label in event.assignments else value
                for i, (x, value) in enumerate(zip(dynamics.x, values, strict=True))
            ]
        self.start[LAG] = ZERO
        self.after |= {LAG: LAG + delay, **dict(zip(dynamics.x, values, strict=True))}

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


def _kept(test: Condition) -> Condition:
    """The same condition, worked out once however often it is used."""
    return condition(test.choose(1, 0))
