"""An integrator with step-size control, switches and events, as a `Program`.

Each pass of its loop makes a transition if one is pending (see `transitions`), and else tries a step. Steps end
exactly at `t` and at every switch. The output is NaN if they shrink to nothing or run out before.

Derivatives are those of the steps themselves, with their lengths held fixed. At an equilibrium every step is exact for
the state but not for its derivatives. So a program with derivatives also follows a probe, a perturbation of all
arguments, and controls its error as well.
"""

import functools
import math
from typing import NamedTuple

from ..model.arguments import ELAPSED, argument_nodes
from ..model.scope import CLOCK
from ..model.surfaces import NEVER, slopes_along
from ..symbolic.graph import (
    ONE,
    ZERO,
    Condition,
    Node,
    condition,
    if_less,
    is_nan,
    less,
    maximum,
    minimum,
    substitute,
    variable,
    variables,
)
from ..symbolic.program import Program, if_differentiated, stop_gradient
from .crossings import review
from .dynamics import infinitesimal
from .modes import Values, once
from .pulses import longest_step
from .steady import is_probe_steady, is_steady, longest_settling_step
from .step_control import NOW, SENSITIVITY_SLACK, START, STIFF_STEPS, StepControl, larger
from .tableaux import Step, dopri5_step, rodas5_step
from .transitions import LAG, Transitions

# The step that error control proposes, a shorter one that aims at a surface, and the time within which to hit it.
_PROPOSED, _AIMED, _WINDOW = variable("@proposed"), variable("@aimed"), variable("@window")
# Counts of the steps that stability has limited, and of the transitions since time last made headway.
LIMITED_STEPS, STALLS = variable("@limited"), variable("@stalls")
# Events have piled up after so many transitions with no step between them of more than this share of the time so far.
MAX_STALLS, _HEADWAY = 2_000, 1e-6
_LENGTH, _FIRST_STEP = variable("@length"), variable("@first_step")


class _Trial(NamedTuple):
    """A step of `_LENGTH`. It stands if `excess`, the squared ratio of error to allowance, is below 1, and `retry`
    is not. Then the share `kept` of it is taken, which leaves the carry at `values`. See also `crossings.Review`.
    """

    excess: Node
    retry: Node
    kept: Node
    values: Values


def state_carry(control: StepControl) -> list[Node]:
    """The part of the program's carry that holds `system.x`."""
    return variables("state", len(control.system.x))


@functools.lru_cache(maxsize=16)
def adaptive_program(control: StepControl) -> Program:
    if control.settles and not control.stiff:
        raise ValueError("Only the implicit method can settle.")
    return _Integrator(control).program()


class _Integrator:
    """Its formulas use `system.x` for the present state. Only `program` tells that from the starting state."""

    def __init__(self, control: StepControl) -> None:
        self.control, self.dynamics = control, control.dynamics
        self.x, self.t = control.system.x, stop_gradient(ELAPSED)
        count = len(self.x)
        # Unequal weights, so that no symmetry of the system hides a mode from the probe.
        weights = [ZERO if v is CLOCK else 0.5 + 0.618 * i % 1 for i, v in enumerate(control.system.field.inputs)]
        direction = [stop_gradient(size * weight) for size, weight in zip(control.sizes(), weights, strict=True)]
        self.probe, self.push = variables("probe", count), direction[count:]
        self.floors, self.sizes = variables("floor", len(self.dynamics.states)), variables("size", count)
        floors = self.floors if control.resumed else control.floors()
        self.of_start = dict(zip([START, *self.floors, *self.sizes], [CLOCK, *floors, *direction], strict=False))
        self.window = maximum(_WINDOW, 32 * control.epsilon * NOW)
        self.transitions = Transitions(control, self.floors, self.window, at_end=~less(NOW, self.t))

    def program(self) -> Program:
        control, start = self.control, self._start()
        is_done, update = self._is_done(), self._update()
        working = less(control.epsilon * NOW + control.tiny, _PROPOSED) & ~is_done
        if control.wary:
            working &= less(LIMITED_STEPS, STIFF_STEPS)
        if control.settles:
            working &= less(NOW, NEVER / 10)
        if self.dynamics.has_switches:
            working &= STALLS < MAX_STALLS
        arrived = (is_done & ~(self.t < NOW) & ~is_nan(self.t)).choose(1, math.nan)
        overtime = infinitesimal(minimum(ELAPSED, NEVER)) - (infinitesimal(LAG) if self.dynamics.has_switches else ZERO)
        final = [x * arrived for x in self.dynamics.advanced(overtime)[: len(self.dynamics.states)]]

        present = self.of_start | dict(zip(self.x, state_carry(control), strict=True))
        (present[_LENGTH],) = substitute([stop_gradient(self._length())], present)
        again, *rest = substitute([working.choose(1, 0), *(update.get(node, node) for node in start), *final], present)
        steps = ({"step": [_FIRST_STEP], "floor": self.floors}, {"step": [_PROPOSED]}) if control.resumed else ({}, {})
        return Program(
            argument_nodes(control.system) | steps[0],
            {"x": rest[len(start) :]} | steps[1],
            carry=[present.get(node, node) for node in start],
            start=list(start.values()),
            update=rest[: len(start)],
            again=again,
            passes=control.max_steps,
            resumable=True,
            needs_float64=control.epsilon < 1e-10,
        )

    def _start(self) -> Values:
        """The whole carry, with its first values as graphs of the arguments."""
        control = self.control
        state = dict(zip(self.x, self.x, strict=True))
        if control.system.uses_time:
            state[CLOCK] = control.first_clock()
        (first_step,) = substitute(
            [control.first_step([self.of_start[floor] for floor in self.floors])], state | self.transitions.start
        )
        if control.resumed:
            first_step = if_less(0, _FIRST_STEP, _FIRST_STEP, first_step)
        start = state | {NOW: ZERO, _PROPOSED: stop_gradient(first_step), LIMITED_STEPS: ZERO}
        if control.probe:
            start |= {probe: self.of_start[size] for probe, size in zip(self.probe, self.sizes, strict=True)}
        if self.dynamics.has_switches:
            start |= self.transitions.start | {_AIMED: NEVER * ONE, _WINDOW: ZERO, STALLS: ZERO}
        return start

    def _is_done(self) -> Condition:
        control, has_arrived = self.control, ~less(NOW, self.t)
        if control.settles:
            steady = (is_steady(control, self.floors, self.sizes) & less(NEVER / 2, self.transitions.wait)).choose(1, 0)
            if control.probe:
                rates = self._perturbed(self.dynamics.rates)
                both = is_probe_steady(control, self.probe, rates, self.sizes).choose(steady, 0)
                steady = if_differentiated(both, steady)
            has_arrived |= (self.t > NEVER) & condition(steady)
        return once(has_arrived & ~self.transitions.pending)

    def _length(self) -> Node:
        """That of the step to try."""
        control, length = self.control, _PROPOSED
        if (longest := longest_step(self.dynamics, self.t)).op != "const":
            length = minimum(length, maximum(longest, 16 * control.epsilon * NOW + 1e-30))
        if self.dynamics.has_schedule:
            length = minimum(length, self.transitions.wait + control.look_ahead(NOW))
        if self.dynamics.frozen.surfaces:
            length = minimum(length, _AIMED)
        if control.settles:
            length = if_less(NEVER, self.t, minimum(length, longest_settling_step(control)), length)
        return minimum(length, self.t - NOW)

    def _update(self) -> Values:
        """The carry after one pass. What is left out stays as it is."""
        control, h, transitions = self.control, _LENGTH, self.transitions
        excess, retry, kept, stepped = self._trial()
        arrival = if_less(kept * h, self.t - NOW, NOW + kept * h, self.t)
        stepped |= {NOW: arrival, CLOCK: control.clock(arrival), STALLS: if_less(_HEADWAY * NOW, kept * h, 0, STALLS)}
        # The window outlives a step, since the last trials at a surface may be very short.
        stepped |= {_AIMED: NEVER * ONE, _WINDOW: maximum(control.precision * h, _WINDOW / 10)}
        is_accurate = excess < 1
        accepted = condition(stop_gradient((is_accurate & ~(retry < 1) & ~transitions.pending).choose(1, 0)))

        resized = h * control.growth(excess)
        # A step that was cut short, to land on `t` or on a switch, says nothing against a longer one.
        tried = {_PROPOSED: is_accurate.choose(if_less(h, _PROPOSED, maximum(_PROPOSED, resized), resized), resized)}
        tried[LIMITED_STEPS] = LIMITED_STEPS + control.is_limited(h)
        tried[_AIMED] = is_accurate.choose(retry * h, _AIMED)
        # Before the first step there is no window, and a rejected trial gives the only scale for one.
        tried[_WINDOW] = maximum(_WINDOW, control.precision * h * is_accurate.choose(maximum(retry, 1e-3), 1e-3))
        # A transition may excite any mode, so the probe starts afresh.
        jumped = transitions.after | dict(zip(self.probe, self.sizes, strict=True)) | {STALLS: STALLS + 1}

        update = {}
        for node in {**stepped, **tried, **jumped}:
            rejected = tried.get(node, node)
            otherwise = transitions.pending.choose(jumped.get(node, node), rejected)
            update[node] = accepted.choose(stepped[node], otherwise) if node in stepped else otherwise
        return update

    def _trial(self) -> _Trial:
        control, dynamics, h = self.control, self.dynamics, _LENGTH
        step = (rodas5_step if control.stiff else dopri5_step)(self.x, dynamics.rates, h)
        allowed, least = control.allowed(step.new, h, self.floors, self.sizes)
        excess = _squared_norm(step.error, allowed)
        values: Values = {}
        if control.probe:
            probe_excess, values = self._probed(step, least)
            excess = if_differentiated(excess + probe_excess, excess)
        step = step._replace(new=list(map(dynamics.roots.lifted, self.x, step.new)))

        window, retry, kept, new = maximum(self.window, control.precision * h), ONE, ONE, step.new
        if dynamics.frozen.surfaces:
            found = review(dynamics, self.transitions.modes.distances, step, window / h, control.tiny)
            retry, kept, new = if_less(window, h, found.retry, 1), found.kept, found.new
            new = list(map(dynamics.roots.lifted, self.x, new))
            excess = if_less(window, h, maximum(excess, found.roughness), excess)
        if dynamics.may_be_undefined:
            # The steps shrink as they near a switch that is NaN beyond. A last one, by Euler's method, gets across.
            is_blocked = ~(h > window + 2 * control.look_ahead(NOW)) & ~(excess < math.inf)
            euler = [x + h * rate for x, rate in zip(self.x, dynamics.rates, strict=True)]
            new = list(map(is_blocked.choose, euler, new))
            values = {probe: is_blocked.choose(probe, value) for probe, value in values.items()}
            excess, retry, kept = map(is_blocked.choose, (ZERO, ONE, ONE), (excess, retry, kept))
        values |= dict(zip(self.x, new, strict=True))
        results = [stop_gradient(excess), stop_gradient(retry), kept]
        if dynamics.has_switches:
            values |= self.transitions.modes.after_step(new) | {LAG: ZERO}
            results = self.transitions.from_step_start([*results, *values.values()])
            values = dict(zip(values, results[3:], strict=True)) | self.transitions.held
        return _Trial(results[0], results[1], results[2], values)

    def _probed(self, step: Step, least: list[Node]) -> tuple[Node, Values]:
        """The probe's squared ratio of error to allowance, and its new values."""
        moved = self._perturbed([*step.new, *step.error])
        new, error = moved[: len(self.x)], moved[len(self.x) :]
        share = SENSITIVITY_SLACK * self.control.rtol
        allowed = [share * larger(a, b) + floor for a, b, floor in zip(self.probe, new, least, strict=False)]
        excess = _squared_norm(error, allowed)
        held = self.dynamics.roots.held
        if self.dynamics.has_roots:
            # The slope of a root is infinite at zero, so no step there is short enough for the probe.
            excess = if_less(_LENGTH, self.control.epsilon**0.5 * NOW, 0, excess)
        for i, x in enumerate(self.x):
            if x in held:
                new[i] = (condition(held[x]) & less(step.new[i], 0)).choose(0, new[i])
        return excess, dict(zip(self.probe, map(stop_gradient, new), strict=True))

    def _perturbed(self, formulas: list[Node]) -> list[Node]:
        """The derivative of the formulas along the probe."""
        return slopes_along(
            formulas, dict(zip(self.control.system.field.inputs, [*self.probe, *self.push], strict=True))
        )


def _squared_norm(errors: list[Node], allowed: list[Node]) -> Node:
    return sum(((error / limit) ** 2 for error, limit in zip(errors, allowed, strict=False)), ZERO)
