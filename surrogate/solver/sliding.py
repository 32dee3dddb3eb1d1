"""Sliding along switching surfaces, by Filippov's rule.

Where the rates on both sides of a surface g = 0 push towards it, the state stays on it, and follows the mix

    f = f_below + share * (f_above - f_below),      with the share that makes dg/dt = 0.

Dry friction at rest is such a motion. On several surfaces at once, the shares solve a linear system.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.surfaces import Frozen, Surface
from ..symbolic.graph import ZERO, Node, absolute, dot, if_less, substitute, variable
from .sparse import Row, factorised, sparse_jacobian

# Redundant surfaces, such as the contacts of three blocks that all stick to each other, make the system singular.
_REGULARISATION = 1e-13


class Slide(NamedTuple):
    """A surface on which the state may slide, which it does while the mode `active` is 1. Its `side` is -1 then.

    `above` and `below` are dg/dt under the rates of each side, so sliding lasts while above <= 0 <= below.
    """

    active: Node
    above: Node
    below: Node


class _Contact(NamedTuple):
    surface: Surface
    active: Node
    gradient: Row
    above: list[Node]
    below: list[Node]

    def jump(self, i: int) -> Node:
        """The jump in the rate of state i while sliding, and else 0. The other side's rate may be NaN then."""
        return if_less(0, self.active, self.above[i] - self.below[i], 0)


class Sliding:
    """`rates` are the given ones with the mix of every active slide. `projected` is `x` put back on those surfaces.

    `jump_sizes` bound the terms that cancel in each rate.
    """

    def __init__(self, x: Sequence[Node], rates: Sequence[Node], frozen: Frozen) -> None:
        self._contacts = contacts = _contacts(x, rates, frozen)
        # coupling[j][k] is how much the share of surface k adds to dg/dt of surface j.
        coupling = [
            {k: effect for k, other in enumerate(contacts) if (effect := _effect(other, contact.gradient)) is not ZERO}
            for contact in contacts
        ]
        solve = factorised([self._equation(j, row) for j, row in enumerate(coupling)])
        shares = solve([if_less(0, c.active, -_along(c.gradient, c.below), 0) for c in contacts])
        returns = solve([if_less(0, c.active, -c.surface.guard, 0) for c in contacts])
        jumps = [[contact.jump(i) for contact in contacts] for i in range(len(x))]
        self.rates = [dot(shares, row, rate) for row, rate in zip(jumps, rates, strict=True)]
        self.projected = [dot(returns, row, value) for row, value in zip(jumps, x, strict=True)]
        self.jump_sizes = [sum(map(absolute, row), ZERO) for row in jumps]
        self.slides: dict[Surface, Slide] = {}
        for j, (surface, active, gradient, above, below) in enumerate(contacts):
            others = sum((shares[k] * effect for k, effect in coupling[j].items() if k != j), ZERO)
            self.slides[surface] = Slide(active, _along(gradient, above) + others, _along(gradient, below) + others)
            if len(gradient) == 1:
                # The surface is a level of one state, which can then rest on it with no rounding error.
                ((i, slope),) = gradient.items()
                self.rates[i] = if_less(0, active, 0, self.rates[i])
                self.projected[i] = if_less(0, active, x[i] - surface.guard / slope, self.projected[i])

    def _equation(self, j: int, coupling: Row) -> Row:
        """For a surface that does not slide, this row of the system says that its share is 0."""
        active = self._contacts[j].active
        own = coupling[j] * (1 + _REGULARISATION * (len(coupling) > 1))
        return {k: if_less(0, active, effect, 0) for k, effect in coupling.items()} | {j: if_less(own, 0, own, 1)}


def _contacts(x: Sequence[Node], rates: Sequence[Node], frozen: Frozen) -> list[_Contact]:
    """The surfaces at which dg/dt jumps. The state crosses every other."""
    surfaces = [surface for surface in frozen.surfaces if not surface.is_kink]
    contacts = []
    for surface, gradient in zip(surfaces, sparse_jacobian([s.guard for s in surfaces], x), strict=True):
        above, below = (substitute(rates, frozen.modes_given(surface.side, side)) for side in (1, -1))
        contact = _Contact(surface, variable(f"{surface.side.label}/sliding"), gradient, above, below)
        if _effect(contact, gradient) is not ZERO:
            contacts.append(contact)
    return contacts


def _along(gradient: Row, rates: Sequence[Node]) -> Node:
    return dot(gradient.values(), [rates[i] for i in gradient])


def _effect(contact: _Contact, gradient: Row) -> Node:
    return dot(gradient.values(), map(contact.jump, gradient))
