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

from ..model.schedule import after_event, is_opening
from ..model.scope import CLOCK
from ..model.surfaces import NEVER
from ..symbolic.graph import (
    ONE,
    ZERO,
    Condition,
    Node,
    apply,
    condition,
    constant,
    free_variables,
    if_less,
    minimum,
    substitute,
    variable,
)
from .dynamics import infinitesimal
from .modes import Cause, Modes, Values, once
from .step_control import NOW, StepControl

LAG = variable("@lag")


class Transitions:
    """The part of the solver's carry that switches need, as graphs of `system.x` and of that carry.

    start: its first values, as graphs of the call's arguments.
    pending, after: whether a transition is due, and what it changes, the state included.
    wait: the time to the next switch or event that is known in advance.
    held: whether the condition of each event holds now, by the carry that remembers it.
    """

    def __init__(self, control: StepControl, floors: Sequence[Node], window: Node, at_end: Condition) -> None:
        self._control, self._dynamics = control, control.dynamics
        self.modes = Modes(control, floors, window)
        self.start = dict(self.modes.start)
        self.wait = reduce(minimum, [switch.wait for switch in self._dynamics.frozen.time_switches], constant(NEVER))
        self.held: Values = {}
        self.after: Values = {}
        self.pending = self._choose(at_end)

    def from_step_start(self, formulas: Sequence[Node]) -> list[Node]:
        """A step begins with the lag taken back, on the surfaces of its slides, and with passive modes up to date."""
        dynamics = self._dynamics
        begin = dynamics.at(dynamics.advanced(-infinitesimal(LAG)), dynamics.sliding.projected)
        return substitute(formulas, dict(zip(dynamics.x, begin, strict=True)) | self.modes.fresh)

    def _choose(self, at_end: Condition) -> Condition:
        """Sets `after` to the effect of the first transition that is pending, and returns whether there is one."""
        dynamics, events = self._dynamics, self._dynamics.system.events
        # An event whose condition has turned true waits in a queue, whatever the events before it do to the state.
        queued = {i: variable(f"@queued{i}") for i, event in enumerate(events) if event.condition}
        # `taken` says that this pass already has its transition.
        taken = has_queue = once(reduce(or_, map(condition, queued.values()), condition(False)))
        causes = []
        for change in (change for mode, change in self.modes.changes.items() if mode not in self.modes.passive):
            chosen, taken = once(change.pending & ~taken), once(taken | change.pending)
            self.after |= {old: chosen.choose(new, old) for old, new in change.values.items()}
            causes.append(Cause(chosen & change.cause.applies, change.cause.guard))
        # Events are looked at once the modes are settled, and those in the queue at once.
        is_settled, taken = ~taken, once(taken & ~has_queue)
        self.after |= {old: is_settled.choose(new, old) for old, new in self.modes.fresh.items()}
        firing = []
        for i, holds in enumerate(substitute(dynamics.conditions, self.modes.sides_for_events(at_end))):
            fires = condition(False)
            if i in queued:
                wants = once(condition(queued[i]) | (is_settled & self._turns_true(i, holds, is_settled)))
                fires, taken = once(wants & ~taken), once(taken | wants)
                self.start[queued[i]], self.after[queued[i]] = ZERO, (wants & ~fires).choose(1, 0)
                read = [
                    self.modes.changes[mode].cause for mode in free_variables([holds]) if mode in self.modes.changes
                ]
                causes += [Cause(fires & cause.applies, cause.guard) for cause in read]
            for j in range(len(dynamics.timers[i])):
                count, time = self._timer(i, j)
                is_due = ~(self._control.for_timers(CLOCK) < time)
                chosen, taken = once(is_due & ~taken), once(taken | is_due)
                self.after[count], fires = chosen.choose(count + 1, count), once(fires | chosen)
                causes.append(Cause(chosen, CLOCK - time))
            firing.append(fires)
        self._move_state(causes, firing)
        return taken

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
        later = timer.count(control.for_timers(control.first_clock()))
        self.start[count] = if_less(0, is_opening(system, CLOCK), at_opening, later)
        self.wait = minimum(self.wait, timer.time(count) - CLOCK)
        return count, timer.time(count)

    def _move_state(self, causes: Sequence[Cause], firing: Sequence[Condition]) -> None:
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
        slack = self._control.look_ahead(NOW)
        values = before = dynamics.advanced(delay)
        for event, fires in zip(system.events, firing, strict=True):
            new = dynamics.at(before, after_event(system, event, CLOCK - slack, slack))
            values = [
                fires.choose(new[i], value) if x.label in event.assignments else value
                for i, (x, value) in enumerate(zip(dynamics.x, values, strict=True))
            ]
        self.start[LAG] = ZERO
        self.after |= {LAG: LAG + delay, **dict(zip(dynamics.x, values, strict=True))}
