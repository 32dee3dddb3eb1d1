"""An integrator with step-size control, as a `Program`."""

import functools
import math
from collections.abc import Sequence

from ..model.arguments import ELAPSED, argument_nodes
from ..model.scope import CLOCK
from ..model.system import System
from ..symbolic.calculus import push_forward, taylor_coefficients
from ..symbolic.graph import ZERO, Node, absolute, if_less, maximum, minimum, substitute, variables
from ..symbolic.program import Program, if_differentiated, stop_gradient
from .step_control import SENSITIVITY_SLACK, STIFF_STEPS, StepControl, larger
from .tableaux import dopri5_step, rodas4_step

_NOW, _PROPOSED, _LENGTH, LIMITED_STEPS = variables("timing", 4)


@functools.lru_cache(maxsize=16)
def adaptive_program(control: StepControl) -> Program:
    """Steps end exactly at `t`. The output is NaN if they shrink to nothing or run out before.

    At an equilibrium every step is exact for the state but not for its derivatives. So a program with
    Jacobians also follows a probe, a perturbation of all arguments, and controls its error as well.
    """
    system = control.system
    x, probe = variables("state", len(system.x)), variables("probe", len(system.x))
    at_carry = dict(zip(system.x, x, strict=True))
    # Unequal weights, so that no symmetry of the system hides a mode from the probe.
    weights = [ZERO if v is CLOCK else 0.5 + 0.618 * i % 1 for i, v in enumerate(system.field.inputs)]
    direction = [stop_gradient(size * weight) for size, weight in zip(control.sizes(), weights, strict=True)]
    t = stop_gradient(ELAPSED)
    h = minimum(minimum(_PROPOSED, control.longest_step(t)), t - _NOW)

    floors, sizes = variables("floor", len(system.states)), variables("size", len(x))
    of_start = dict(zip([*floors, *sizes], [*control.floors(), *direction], strict=False))
    tried = _tried_step(control, probe, direction[len(x) :], floors, sizes)
    excess, limited, *stepped = substitute(tried, at_carry | of_start | {_LENGTH: h})

    def if_accepted(then: Node, otherwise: Node) -> Node:
        return if_less(excess, 1, then, otherwise)

    resized = h * control.growth(excess)
    # A step that was cut short to land on `t` says nothing against a longer one.
    following = if_accepted(if_less(h, _PROPOSED, maximum(_PROPOSED, resized), resized), resized)
    arrival = if_accepted(if_less(h, t - _NOW, _NOW + h, t), _NOW)
    again = if_less(_NOW, t, _PROPOSED - (control.epsilon * _NOW + 1e-200), 0)
    arrived = if_less(absolute(t - _NOW), 1e-300, 1, math.nan)
    return Program(
        argument_nodes(system),
        {"x": [value * arrived for value in _with_time_derivatives(system, at_carry)]},
        carry=[*x, *probe, _NOW, _PROPOSED, LIMITED_STEPS],
        start=[*system.x, *direction[: len(x)], ZERO, stop_gradient(control.first_step()), ZERO],
        update=[*map(if_accepted, stepped, [*x, *probe]), arrival, following, LIMITED_STEPS + limited],
        again=if_less(LIMITED_STEPS, STIFF_STEPS, again, 0) if control.wary else again,
        passes=control.max_steps,
        resumable=True,
        needs_float64=True,
    )


def _tried_step(
    control: StepControl, probe: list[Node], push: list[Node], floors: list[Node], sizes: list[Node]
) -> list[Node]:
    """From `system.x`: the squared ratio of error to allowance, `is_limited`, the new state and the new probe."""
    system = control.system
    new, error, *_ = (rodas4_step if control.stiff else dopri5_step)(system.x, system.rates, _LENGTH)
    (moved,) = push_forward([*new, *error], [dict(zip(system.field.inputs, [*probe, *push], strict=True))])
    allowed, least = control.allowed(new, _NOW, _LENGTH, floors, sizes)
    share = SENSITIVITY_SLACK * control.rtol
    probe_allowed = [share * larger(a, b) + floor for a, b, floor in zip(probe, moved, least, strict=False)]
    plain = _squared_norm(error, allowed)
    excess = if_differentiated(plain + _squared_norm(moved[len(new) :], probe_allowed), plain)
    return [stop_gradient(excess), control.is_limited(_LENGTH), *new, *map(stop_gradient, moved[: len(new)])]


def _squared_norm(errors: Sequence[Node], allowed: Sequence[Node]) -> Node:
    return sum(((error / limit) ** 2 for error, limit in zip(errors, allowed, strict=False)), ZERO)


def _with_time_derivatives(system: System, at_carry: dict[Node, Node]) -> list[Node]:
    """The states, plus terms that are zero but give the exact first and second derivatives in `t`."""
    offset = ELAPSED - stop_gradient(ELAPSED)
    terms = [substitute(row, at_carry) for row in taylor_coefficients(system.x, system.rates, 2)]
    rows = list(zip(*terms, strict=True))[: len(system.states)]
    return [if_differentiated(x + offset * (slope + offset * bend), x) for x, slope, bend in rows]
