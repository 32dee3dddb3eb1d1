"""When an implicit integration has reached a steady state.

The steps grow as the state settles, until each is a step of Newton's method. Unlike Newton's method alone, that
finds the steady state which the start leads to, and keeps whatever the equations conserve. Times here are in units
of the fastest time constant.
"""

from collections.abc import Sequence
from functools import reduce

from ..symbolic.graph import ZERO, Condition, Node, absolute, if_less, maximum
from .step_control import NOW, SENSITIVITY_SLACK, StepControl

# Even a start that is steady runs this long, in a few steps of which the first is short, for its derivatives to settle.
_FIRST_STEP, _LEAST_TIME = 1e3, 1e6
# Past this time, rounding errors begin to add up in conserved quantities. A rate then need only be small, not zero.
_LONG_TIME = 1e9
# A rate is zero if it is within so many roundings of the terms that cancel in it.
_ROUNDINGS = 256


def longest_settling_step(control: StepControl) -> Node:
    return maximum(_FIRST_STEP / _fastest_rate(control), 5 * NOW)


def is_steady(control: StepControl, floors: Sequence[Node], sizes: Sequence[Node]) -> Condition:
    """`floors` and `sizes` are those of `StepControl`."""
    dynamics, time = control.dynamics, NOW * _fastest_rate(control)
    patience = if_less(_LONG_TIME, time, control.rtol / NOW, 0)
    tests = [time > _LEAST_TIME]
    for i, x in enumerate(dynamics.states):
        noise = dynamics.rate_noise[i] + absolute(dynamics.jacobian[i].get(i, ZERO)) * floors[i]
        allowed = _ROUNDINGS * control.epsilon * noise + patience * (absolute(x) + sizes[i])
        tests.append(absolute(dynamics.rates[i]) < allowed + control.tiny)
    return _all(tests)


def is_probe_steady(
    control: StepControl, probe: Sequence[Node], rates: Sequence[Node], sizes: Sequence[Node]
) -> Condition:
    """Whether a perturbation of the state, with these `rates`, has settled as well."""
    tests = []
    for i, row in enumerate(control.dynamics.jacobian[: len(control.dynamics.states)]):
        noise = sum((absolute(entry * probe[j]) for j, entry in row.items()), control.dynamics.rate_noise[i])
        drift = SENSITIVITY_SLACK * control.rtol * (absolute(probe[i]) + sizes[i]) / NOW
        tests.append(absolute(rates[i]) < _ROUNDINGS * control.epsilon * noise + drift)
    return _all(tests)


def _fastest_rate(control: StepControl) -> Node:
    """The small term lets a system settle in which nothing moves."""
    return reduce(maximum, [absolute(row.get(i, ZERO)) for i, row in enumerate(control.dynamics.jacobian)]) + 1e-12


def _all(tests: Sequence[Condition]) -> Condition:
    return reduce(lambda rest, test: (test & rest).choose(1, 0) > 0, tests)
