"""Reviews a trial step for switching surfaces that it has crossed, or may have.

Each surface gives a distance that is positive while the modes are right. Along the step, it is taken as the cubic
that has its values and slopes at both ends. A step that goes too far is tried again, shorter, until one ends
just past the surface. That is Newton's method on the true trajectory, so it takes two or three trials.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.surfaces import slopes_along
from ..symbolic.graph import (
    ONE,
    ZERO,
    Node,
    absolute,
    apply,
    constant,
    dependents,
    if_less,
    maximum,
    minimum,
    ordered,
    substitute,
    variables,
)
from .dynamics import Dynamics
from .step_control import larger
from .tableaux import Step

# Where a cubic is checked against its distance. It is irrational, so that no whole number of periods fits.
_CHECKED_FRACTION = 2**0.5 - 1
# How far the cubic may be off there, as a share of its own variation.
_CUBIC_ERROR = 0.01
# A cubic that comes within this share of its bend of zero may hide a crossing. It is 3 times the error on a sine's
# longest step.
_NEAR = 0.04
# The argument of a `floor` may move this far in a step, so that only the nearest integer can be crossed.
_CELL_SHARE = 0.4
_NEWTON_STEPS = 2


class Distance(NamedTuple):
    """`value` is positive while the modes are right. Within `noise` of zero, its sign means nothing."""

    value: Node
    noise: Node
    is_linear: bool


class Review(NamedTuple):
    """`fraction` is below 1 if only that much of the step may be taken.

    `roughness` is above 1 if the step is too long to tell. It scales like a squared ratio of error to allowance.
    """

    fraction: Node
    roughness: Node


class _Cubic(NamedTuple):
    """A polynomial in the fraction s of the step."""

    c0: Node
    c1: Node
    c2: Node
    c3: Node

    @classmethod
    def through(cls, first: Node, last: Node, first_slope: Node, last_slope: Node) -> "_Cubic":
        change = last - first
        return cls(first, first_slope, 3 * change - 2 * first_slope - last_slope, first_slope + last_slope - 2 * change)

    def at(self, s: Node | float) -> Node:
        return self.c0 + s * (self.c1 + s * (self.c2 + s * self.c3))

    def slope_at(self, s: Node | float) -> Node:
        return self.c1 + s * (2 * self.c2 + s * (3 * self.c3))

    @property
    def bend(self) -> Node:
        return absolute(self.c2) + absolute(self.c3)

    def lowest_point(self) -> Node:
        """Where it has its local minimum, or NaN. Each form is free of cancellation on its side."""
        root = apply("sqrt", self.c2 * self.c2 - 3 * self.c3 * self.c1)
        return if_less(0, self.c2, -self.c1, root - self.c2) / if_less(0, self.c2, root + self.c2, 3 * self.c3)

    def zero(self) -> Node:
        """For a cubic that falls through zero once in the step. A parabola gives the first guess."""
        bend = self.c2 + self.c3
        root = apply("sqrt", absolute(self.c1 * self.c1 - 4 * bend * self.c0))
        s = if_less(self.c1, 0, 2 * self.c0, root + self.c1) / if_less(self.c1, 0, root - self.c1, -2 * bend)
        for _ in range(_NEWTON_STEPS):
            better = s - self.at(s) / self.slope_at(s)
            s = if_less(absolute(better - 0.5), 0.5, better, s)
        return if_less(0, s, s, 0)


def review(dynamics: Dynamics, distances: Sequence[Distance], step: Step, reach: Node, tiny: float) -> Review:
    """A step may end past a surface by at most the fraction `reach` of its length."""
    values, noises = [d.value for d in distances], [d.noise for d in distances]
    paths = map(_Cubic.through, dynamics.x, step.new, step.first_slope, step.last_slope)
    inside = dynamics.at([path.at(_CHECKED_FRACTION) for path in paths], values)
    # The crossing that seems to come first, and the first near miss.
    first_guess, first_cubic, near_miss, roughness = constant(2), _Cubic(ONE, -ONE, ZERO, ZERO), ONE, ZERO
    rows = zip(distances, _ends(dynamics, values, step), dynamics.at(step.new, noises), inside, strict=True)
    for distance, (first, last, first_slope, last_slope), last_noise, checked in rows:
        noise = maximum(distance.noise, last_noise)
        cubic = _Cubic.through(first, last, first_slope, last_slope)._replace(c0=first + noise)
        overshoots = (last + noise < 0) & (last + noise < last_slope * reach)
        guess = overshoots.choose(cubic.c0 / (first - last), 2)
        first_cubic = _Cubic(*map((guess < first_guess).choose, cubic, first_cubic))
        first_guess = minimum(first_guess, guess)
        mismatch = ZERO
        if not distance.is_linear:
            mismatch = absolute(checked + noise - cubic.at(_CHECKED_FRACTION))
            # Far from the surface, a rough idea of the distance will do.
            clearance = minimum(absolute(first), absolute(last))
            allowed = _CUBIC_ERROR * (cubic.bend + absolute(last - first) + 5 * clearance) + 4 * noise + tiny
            roughness = maximum(roughness, (mismatch / allowed) ** 2)
        near_miss = minimum(near_miss, _near_miss(cubic, _NEAR * cubic.bend + 2 * mismatch, reach))
    cells = [surface.guard for surface in dynamics.frozen.surfaces if surface.cell]
    for first, last, first_slope, last_slope in _ends(dynamics, cells, step):
        roughness = maximum(roughness, (larger(last - first, larger(first_slope, last_slope)) / _CELL_SHARE) ** 8)
    landing = minimum(first_cubic.zero() + reach / 2, 1 - reach / 2)
    return Review(if_less(first_guess, 2, minimum(landing, near_miss), near_miss), roughness)


def is_linear(dynamics: Dynamics, formula: Node) -> bool:
    """Such a distance is as smooth as the state, so error control already keeps it near its cubic."""
    (slope,) = slopes_along([formula], dict(zip(dynamics.x, variables("slope", len(dynamics.x)), strict=True)))
    return slope not in dependents(ordered([slope]), dynamics.x)


def _ends(dynamics: Dynamics, formulas: Sequence[Node], step: Step) -> list[tuple[Node, Node, Node, Node]]:
    """For each formula, its values at the two ends of the step, and then its slopes there."""
    direction = variables("slope", len(dynamics.x))
    slopes = slopes_along(formulas, dict(zip(dynamics.x, direction, strict=True)))
    first_slopes = substitute(slopes, dict(zip(direction, step.first_slope, strict=True)))
    last_slopes = substitute(slopes, dict(zip([*dynamics.x, *direction], [*step.new, *step.last_slope], strict=True)))
    return list(zip(formulas, dynamics.at(step.new, formulas), first_slopes, last_slopes, strict=True))


def _near_miss(cubic: _Cubic, error: Node, reach: Node) -> Node:
    """Where the cubic dips to within its `error` of zero, or else 1. A step that ends there settles the matter."""
    s = cubic.lowest_point()
    # The error of such a cubic is largest in the middle, and falls off as this square towards both ends.
    local_error = error * (4 * s * (1 - s)) ** 2
    return ((reach / 2 < s) & (s < 1 - reach) & (cubic.at(s) < local_error)).choose(s, 1)
