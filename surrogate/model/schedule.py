"""What happens at times that are known in advance: time switches, and events with `at`."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from ..symbolic.algebra import without_false_poles
from ..symbolic.conditions import both, negation, where
from ..symbolic.graph import (
    ONE,
    ZERO,
    Node,
    Scalar,
    absolute,
    apply,
    constant,
    free_variables,
    if_less,
    maximum,
    minimum,
    substitute,
)
from ..symbolic.program import stop_gradient
from .events import Event
from .scope import CLOCK
from .surfaces import NEVER, freeze
from .system import System

DOUBLE_EPSILON, SINGLE_EPSILON = 2.0**-52, 2.0**-23


def clock_slack(system: System, clocks: Sequence[Node], epsilon: Scalar) -> Node:
    """How near a time must be to count as reached.

    0.7 + 0.1 falls short of 0.8. Yet a call from 0.7 that lasts 0.1 must fire an event at 0.8, since the next
    call will not. Float64 can spare room for the rounding of many such sums, and float32 for that of a few.
    """
    size = reduce(maximum, map(absolute, clocks), constant(abs(system.t0)))
    return stop_gradient(if_less(epsilon, SINGLE_EPSILON, 64, 4) * epsilon * size + 1e-30)


def is_opening(system: System, start: Node) -> Node:
    """1 for a call that starts at `t0`, which also fires the events at its start."""
    return if_less(0, absolute(start - system.t0), 0, 1)


@dataclass(frozen=True)
class Timer:
    """Some of an event's times, in rising order: numbers, or one formula that may repeat with a `period`."""

    times: tuple[Node, ...]
    period: Node | None = None
    until: Node | None = None

    def count(self, clock: Node) -> Node:
        """How many of the times have come by `clock`."""
        if self.period is None:
            return sum((if_less(clock, time, 0, 1) for time in self.times), ZERO)
        return minimum(maximum(apply("floor", (clock - self.times[0]) / self.period) + 1, 0), self._repeats())

    def count_before(self, system: System, clock: Node, epsilon: Scalar) -> Node:
        """How many came before `clock` by more than rounding."""
        return self.count(clock - clock_slack(system, [clock, *self.times[: self.period is not None]], epsilon))

    def time(self, count: Node) -> Node:
        """The next time after `count` of them."""
        if self.period is not None:
            return if_less(count, self._repeats(), self.times[0] + count * self.period, NEVER)
        following = constant(NEVER)
        for i in reversed(range(len(self.times))):
            following = if_less(count, i + 0.5, self.times[i], following)
        return following

    def _repeats(self) -> Node:
        if self.period is None or self.until is None:
            return constant(NEVER)
        # The margin keeps the last time in `at = 0.1, every = 0.1, until = 0.3`, also in float32.
        return maximum(apply("floor", (self.until - self.times[0]) / self.period * (1 + 1e-6)) + 1, 0)


def timers_of(event: Event) -> list[Timer]:
    """A time that is listed twice is in two timers, and so fires twice."""
    if event.period is not None:
        return [Timer((time,), event.period, event.until) for time in event.times]
    numbers = Counter(sorted((time for time in event.times if time.op == "const"), key=lambda time: time.label))
    layers = range(max(numbers.values(), default=0))
    timers = [Timer(tuple(time for time, count in numbers.items() if count > layer)) for layer in layers]
    return timers + [Timer((time,)) for time in event.times if time.op != "const"]


def after_event(system: System, event: Event, clock: Node, slack: Node) -> list[Node]:
    """The states after the event, as graphs of those before it. A test of the time sees `clock` as reached."""
    states = system.x[: len(system.states)]
    frozen = freeze([event.assignments.get(state.label, state) for state in states], states, time_only=True)
    return substitute(frozen.formulas, frozen.modes_at(clock + slack) | {CLOCK: clock})


class Schedule:
    """A model as a sequence of smooth stretches, for flow maps that take no adaptive steps.

    `rates` are `system.rates` with each time switch frozen by one of the variables `modes`. Switches on the state,
    and those whose times are not known, stay as written. `has_state_events` says whether an event
    depends on one of those.
    """

    def __init__(self, system: System, epsilon: Scalar = DOUBLE_EPSILON) -> None:
        self.system, self.epsilon = system, epsilon
        self._states = states = system.x[: len(system.states)]
        conditions = [event.condition or ZERO for event in system.events]
        self._frozen = frozen = freeze([*system.written_rates, *conditions], states, time_only=True)
        self._conditions = frozen.formulas[len(states) :]
        self.modes = list(frozen.rules)
        self.rates = without_false_poles(states, frozen.formulas[: len(states)]) + [ONE] * system.uses_time
        self.has_state_events = not set(free_variables(self._conditions)).isdisjoint([*states, CLOCK])
        self.is_empty = not self.modes and not any(event.times for event in system.events)

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def of(system: System, epsilon: Scalar = DOUBLE_EPSILON) -> Schedule:
        return Schedule(system, epsilon)

    def modes_after(self, clock: Node) -> list[Node]:
        """The values of `modes` on the stretch that begins at `clock`."""
        return list(self._frozen.modes_at(clock + self.slack(clock)).values())

    def next_time(self, clock: Node) -> Node:
        """The first switch or event after `clock`, or `NEVER`."""
        ahead = clock + self.slack(clock)
        waits = [switch.wait for switch in self._frozen.time_switches]
        times = [ahead + wait for wait in substitute(waits, self._frozen.modes_at(ahead) | {CLOCK: ahead})]
        times += [timer.time(timer.count(ahead)) for event in self.system.events for timer in timers_of(event)]
        return reduce(minimum, times, constant(NEVER))

    def jump(self, x: Sequence[Node], clock: Node) -> list[Node]:
        """The states after the events that are due at `clock`. A clock at the end of `x` is passed on."""
        return self._fired(x, clock, clock - self.slack(clock), ONE)

    def opening(self, x: Sequence[Node], start: Node) -> list[Node]:
        """The states after the events at the start of a call, which fire only if that is `t0`."""
        return self._fired(x, start, start, is_opening(self.system, start))

    def _fired(self, x: Sequence[Node], clock: Node, before: Node, enabled: Node) -> list[Node]:
        slack = self.slack(clock)
        values: Mapping[Node, Node] = dict(zip(self._states, x, strict=False))
        for event, condition in zip(self.system.events, self._conditions, strict=True):
            triggers = [
                if_less(timer.count_before(self.system, clock, self.epsilon), timer.count(clock + slack), 1, 0)
                for timer in timers_of(event)
            ]
            if event.condition is not None and set(free_variables([condition])).isdisjoint(self.system.x):
                (holds,) = substitute([condition], self._frozen.modes_at(clock + slack))
                (held,) = substitute([event.condition], {CLOCK: before})
                triggers.append(both(holds, negation(held)))
            for trigger in triggers:
                # The clock goes in last, since the caller's may be a graph of the states.
                new = substitute(after_event(self.system, event, CLOCK, self.slack(CLOCK)), {**values, CLOCK: clock})
                fires = both(enabled, trigger)
                values = {state: where(fires, value, values[state]) for state, value in zip(values, new, strict=True)}
        return [*values.values(), *x[len(values) :]]

    def slack(self, clock: Node) -> Node:
        """See `clock_slack`."""
        return clock_slack(self.system, [clock], self.epsilon)
