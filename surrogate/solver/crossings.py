"""Reviews a trial step for switching surfaces that it has crossed, or may have.

Each surface gives a distance that is positive while the modes are right. Along the step, it is taken as the cubic
that has its values and slopes at both ends. A step that goes too far must end just past the surface instead. If the
method can interpolate and the distance is linear in the state, the step is cut there. Otherwise it is tried again,
shorter. That is Newton's method on the true trajectory, so it takes two or three trials.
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
    dot,
    if_less,
    maximum,
    minimum,
    ordered,
    substitute,
    variables,
)
from ..symbolic.program import stop_gradient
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
_NEWTON_STEPS = 3


class Distance(NamedTuple):
    """`value` is positive while the modes are right. Within `noise` of zero, its sign means nothing."""

    value: Node
    noise: Node
    is_linear: bool


class Review(NamedTuple):
    """If `retry` is below 1, the step must be tried again with that share of its length. Otherwise the share `kept`
    of it stands, and ends in the state `new`.

    `roughness` is above 1 if the step is too long to tell. It scales like a squared ratio of error to allowance.
    """

    retry: Node
    kept: Node
    new: list[Node]
    roughness: Node


class _Path(NamedTuple):
    """A quantity at the fraction s of the step: the cubic with these coefficients, plus `bulge * s^2 (1 - s)^2`."""

    c0: Node
    c1: Node
    c2: Node
    c3: Node
    bulge: Node = ZERO

    @classmethod
    def through(cls, first: Node, last: Node, first_slope: Node, last_slope: Node, bulge: Node = ZERO) -> "_Path":
        change = last - first
        c2, c3 = 3 * change - 2 * first_slope - last_slope, first_slope + last_slope - 2 * change
        return cls(first, first_slope, c2, c3, bulge)

    def at(self, s: Node | float) -> Node:
        c2, c3 = self.c2 + self.bulge, self.c3 - 2 * self.bulge
        return self.c0 + s * (self.c1 + s * (c2 + s * (c3 + s * self.bulge)))

    def slope_at(self, s: Node) -> Node:
        c2, c3 = self.c2 + self.bulge, self.c3 - 2 * self.bulge
        return self.c1 + s * (2 * c2 + s * (3 * c3 + s * (4 * self.bulge)))

    @property
    def bend(self) -> Node:
        return absolute(self.c2) + absolute(self.c3)

    def lowest_point(self) -> Node:
        """Where the cubic has its local minimum, or NaN. Each form is free of cancellation on its side."""
        root = apply("sqrt", self.c2 * self.c2 - 3 * self.c3 * self.c1)
        return if_less(0, self.c2, -self.c1, root - self.c2) / if_less(0, self.c2, root + self.c2, 3 * self.c3)

    def zero(self) -> tuple[Node, Node]:
        """For a path that falls through zero once: where it does, and a bound on the error of that.

        A parabola gives the first guess, and Newton's method the rest.
        """
        bend = self.c2 + self.c3
        root = apply("sqrt", absolute(self.c1 * self.c1 - 4 * bend * self.c0))
        s = if_less(self.c1, 0, 2 * self.c0, root + self.c1) / if_less(self.c1, 0, root - self.c1, -2 * bend)
        for _ in range(_NEWTON_STEPS):
            correction = self.at(s) / self.slope_at(s)
            s = if_less(absolute(s - correction - 0.5), 0.5, s - correction, s)
        return if_less(0, s, s, 0), absolute(correction)


def review(dynamics: Dynamics, distances: Sequence[Distance], step: Step, reach: Node, tiny: float) -> Review:
    """A step may end past a surface by at most the fraction `reach` of its length."""
    values, noises = [d.value for d in distances], [d.noise for d in distances]
    ends = dynamics.x, step.new, step.first_slope, step.last_slope
    inside = dynamics.at([path.at(_CHECKED_FRACTION) for path in map(_Path.through, *ends)], values)
    bulges = _slopes_at(dynamics, values, step.new, step.bulge or [ZERO] * len(step.new))
    # The crossing that seems to come first, and the first near miss.
    first_guess, first_path, near_miss = constant(2), _Path(ONE, -ONE, ZERO, ZERO), ONE
    # Counts the surfaces that are overshot, and those twice that are not linear: at 1, the step can be cut.
    overshot, roughness = ZERO, ZERO
    rows = zip(distances, _ends(dynamics, values, step), dynamics.at(step.new, noises), inside, bulges, strict=True)
    for distance, (first, last, first_slope, last_slope), last_noise, checked, bulge in rows:
        noise = maximum(distance.noise, last_noise)
        cubic = _Path.through(first, last, first_slope, last_slope)._replace(c0=first + noise)
        overshoots = (last + noise < 0) & (last + noise < last_slope * reach)
        overshot += overshoots.choose(1 if distance.is_linear else 2, 0)
        guess = overshoots.choose(cubic.c0 / (first - last) if len(distances) > 1 else 0, 2)
        first_path = _Path(*map((guess < first_guess).choose, cubic._replace(bulge=bulge), first_path))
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

    zero, doubt = first_path.zero()
    landing = if_less(0, overshot, minimum(zero + reach / 2, 1 - reach / 2), 1)
    if step.bulge is None or not any(distance.is_linear for distance in distances):
        return Review(minimum(landing, near_miss), ONE, step.new, roughness)
    # Newton's method converges quadratically, so the square of its last correction bounds what is left.
    can_cut = (overshot < 2) & (16 * doubt * doubt < reach) & ~(near_miss < 1) & (reach < 1)
    kept = stop_gradient(can_cut.choose(landing, 1))
    # The path at `kept`, as a change from the start: a sliver of a long step must not take on the rounding of its end.
    rest = 1 - kept
    weights = [kept * kept * (1 + 2 * rest), kept * rest * rest, -kept * kept * rest, (kept * rest) ** 2]
    shapes = zip(*ends, step.bulge, strict=True)
    new = [if_less(kept, 1, x + dot(weights, [last - x, *shape]), last) for x, last, *shape in shapes]
    return Review(can_cut.choose(1, minimum(landing, near_miss)), kept, new, roughness)


def is_linear(dynamics: Dynamics, formula: Node) -> bool:
    """Such a distance is as smooth as the state, so error control already keeps it near its cubic."""
    (slope,) = slopes_along([formula], dict(zip(dynamics.x, variables("slope", len(dynamics.x)), strict=True)))
    return slope not in dependents(ordered([slope]), dynamics.x)


def _ends(dynamics: Dynamics, formulas: Sequence[Node], step: Step) -> list[tuple[Node, Node, Node, Node]]:
    """For each formula, its values at the two ends of the step, and then its slopes there."""
    first_slopes = _slopes_at(dynamics, formulas, dynamics.x, step.first_slope)
    last_slopes = _slopes_at(dynamics, formulas, step.new, step.last_slope)
    return list(zip(formulas, dynamics.at(step.new, formulas), first_slopes, last_slopes, strict=True))


def _slopes_at(
    dynamics: Dynamics, formulas: Sequence[Node], point: Sequence[Node], along: Sequence[Node]
) -> list[Node]:
    direction = variables("slope", len(dynamics.x))
    slopes = slopes_along(formulas, dict(zip(dynamics.x, direction, strict=True)))
    return substitute(slopes, dict(zip([*dynamics.x, *direction], [*point, *along], strict=True)))


def _near_miss(cubic: _Path, error: Node, reach: Node) -> Node:
    """Where the cubic dips to within its `error` of zero, or else 1. A step that ends there settles the matter."""
    s = cubic.lowest_point()
    # The error of such a cubic is largest in the middle, and falls off as this square towards both ends.
    local_error = error * (4 * s * (1 - s)) ** 2
    return ((reach / 2 < s) & (s < 1 - reach) & (cubic.at(s) < local_error)).choose(s, 1)
