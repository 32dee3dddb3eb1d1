"""Nielsen's rule for the damping of Levenberg-Marquardt steps (IMM-REP-1999-05)."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..symbolic.operations import NUMPY

# Nielsen has 1/3. Our models of the loss are good near a solution, so the damping may fall faster.
_FASTEST_FALL = 0.1
# Below this, the damping is lost in the rounding of float64 normal equations.
LEAST = 1e-16


class Damping(NamedTuple):
    """`value` is relative to the diagonal of the normal equations. A rejected step multiplies it by `growth`."""

    value: Any
    growth: Any = 2.0

    def after(self, gain: Any, if_less: Callable[..., Any] = NUMPY["less"]) -> "Damping":
        """`gain` is the fall of the loss over the predicted fall. A step whose gain is not positive was rejected.

        The fields and `gain` are numbers or arrays; with the graph's `if_less`, they may be nodes.
        """
        excess = 2 * if_less(0, gain, if_less(gain, 1, gain, 1), 0) - 1
        factor = 1 - excess * excess * excess
        relaxed = self.value * if_less(factor, _FASTEST_FALL, _FASTEST_FALL, factor)
        value = if_less(0, gain, if_less(relaxed, LEAST, LEAST, relaxed), self.value * self.growth)
        return Damping(value, if_less(0, gain, 2.0, 2 * self.growth))
