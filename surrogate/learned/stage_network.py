"""A network whose activation is the model's own f. With k = h / stages, and from d = 0, each layer is a stage:

    d = a d + f(x);                                     x = x + b k d       (explicit)
    d = a d + (I - gamma k J)^-1 (f(x) + c d);          x = x + b k d       (Rosenbrock)

J is df/dx at the stage that last renewed it. A stage costs f and two or three multiply-adds a state. Whatever
the weights, an equilibrium stays fixed and a tiny state keeps its relative accuracy. Linear invariants hold
because the states that take part in one share their weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from ..solver.sparse import Row, factorised
from ..support.document import Record
from ..support.errors import InputError
from ..symbolic.graph import ONE, ZERO, Node, Scalar, dot, if_less, substitute
from .dynamics import Dynamics
from .low_storage import explicit_weights, rosenbrock_weights

MAX_STAGES = 128
MAX_MIXES = 6
# Scales the shapes of the mixes, so that a mix moves the path about as much as any other weight does.
_BUMP = 128
Vector = list[Node]
Table = list[list[list[float]]]


class Carry(NamedTuple):
    """What one stage hands to the next. Rosenbrock stages also keep where J was taken, and gamma k."""

    x: Vector
    d: Vector
    anchor: Vector
    shift: Vector

    @classmethod
    def first(cls, x: Sequence[Node], implicit: bool) -> Carry:
        return cls(list(x), [ZERO] * len(x), list(x) * implicit, [ZERO] * implicit)


def stage(dynamics: Dynamics, carry: Carry, weights: Sequence[Sequence[Scalar]], k: Node, renew: Scalar) -> Carry:
    """One layer. `weights` holds a and b, or a, b, c and gamma, each with a value for every variable."""
    x, d, anchor, shift = carry
    pull = dynamics.at(x)
    if anchor:
        anchor = [if_less(0, renew, new, old) for new, old in zip(x, anchor, strict=True)]
        shift = [if_less(0, renew, weights[3][0] * k, shift[0])]
        solve = factorised(_iteration_matrix(dynamics, anchor, shift[0]))
        pull = solve([f + c * old for f, c, old in zip(pull, weights[2], d, strict=True)])
    d = [f + a * old for f, a, old in zip(pull, weights[0], d, strict=True)]
    return Carry([old + (b * k) * move for old, b, move in zip(x, weights[1], d, strict=True)], d, anchor, shift)


def _iteration_matrix(dynamics: Dynamics, anchor: Vector, shift: Node) -> list[Row]:
    """I - shift J, with J at the anchor."""
    entries = [entry for row in dynamics.slopes for entry in row.values()]
    moved = iter(substitute(entries, dict(zip(dynamics.x, anchor, strict=True))))
    rows = [{j: -shift * next(moved) for j in row} for row in dynamics.slopes]
    return [row | {i: ONE + row.get(i, ZERO)} for i, row in enumerate(rows)]


def dense_shapes(mixes: int) -> np.ndarray:
    """The polynomials in s, from the power 0 up, that multiply x1 - x0, h f(x0), h f(x1) and then each mix.

    The first three are Hermite's. The others, s^(2+j) (1 - s)^2, change neither value nor slope at the ends.
    """
    shapes = np.zeros((3 + mixes, 4 + mixes))
    shapes[:3, :4] = [[0, 0, 3, -2], [0, 1, -2, 1], [0, 0, -1, 1]]
    for j in range(mixes):
        shapes[3 + j, 2 + j : 5 + j] = _BUMP, -2 * _BUMP, _BUMP
    return shapes


class StageNetwork(Record):
    """`weights[stage][role][group]`, where `groups` gives each variable its group.

    `renewal` is the number of Rosenbrock stages that share one J, and 0 for explicit stages. For times within a
    step, `mixes[j][i][group]` weighs the d of stage i; the last i stands for f at the end of the step.
    """

    weights: Table = Field(min_length=1, max_length=MAX_STAGES)
    groups: list[Annotated[int, Field(ge=0)]]
    renewal: int = Field(default=0, ge=0, le=MAX_STAGES)
    mixes: Table = Field(default=[], max_length=MAX_MIXES)

    @classmethod
    def untrained(cls, stages: int, groups: Sequence[int], renewal: int = 0, mixes: int = 0) -> Self:
        """Classical methods in a row, with cubic Hermite interpolation."""
        weights = rosenbrock_weights(stages) if renewal else explicit_weights(stages)
        width = max(groups) + 1
        return cls(
            weights=np.repeat(weights[:, :, None], width, axis=2).tolist(),
            groups=list(groups),
            renewal=renewal,
            mixes=np.zeros((mixes, stages + 1, width)).tolist(),
        )

    def without_training(self) -> Self:
        return self.untrained(len(self.weights), self.groups, self.renewal, len(self.mixes))

    @property
    def size(self) -> int:
        """The number of weights."""
        return np.size(self.weights) + np.size(self.mixes)

    def renews(self, index: int) -> bool:
        return bool(self.renewal) and index % self.renewal == 0

    def end(self, dynamics: Dynamics, h: Node) -> Vector:
        """`dynamics.x` after a step of length `h`."""
        return self._run(dynamics, h)[0]

    def coefficients(self, dynamics: Dynamics, h: Node) -> list[Vector]:
        """The step as a polynomial in its fraction s, from the power 0 up: x + s h f(x), and the remainder."""
        end, moves = self._run(dynamics, h)
        moves.append(dynamics.at(end))
        k, series = h / len(self.weights), []
        for i, (x, group) in enumerate(zip(dynamics.x[: dynamics.size], self.groups, strict=False)):
            slopes = [move[i] for move in moves]
            vectors = [end[i] - x, h * slopes[0], h * slopes[-1]]
            vectors += [k * dot((row[group] for row in mix), slopes) for mix in self.mixes]
            series.append([x, *(dot(column.tolist(), vectors) for column in dense_shapes(len(self.mixes)).T[1:])])
        series += [[clock, h, *[ZERO] * (len(series[0]) - 2)] for clock in dynamics.x[dynamics.size :]]
        return [list(vector) for vector in zip(*series, strict=True)]

    def _run(self, dynamics: Dynamics, h: Node) -> tuple[Vector, list[Vector]]:
        """The end of the step, with the clock exact, and each stage's d."""
        carry, moves = Carry.first(dynamics.x, bool(self.renewal)), []
        for i, roles in enumerate(self.weights):
            weights = [[role[group] for group in self.groups] for role in roles]
            carry = stage(dynamics, carry, weights, h / len(self.weights), self.renews(i))
            moves.append(carry.d)
        return [*carry.x[: dynamics.size], *(clock + h for clock in dynamics.x[dynamics.size :])], moves

    def require_match(self, variables: int) -> None:
        roles, width = 4 if self.renewal else 2, max(self.groups, default=0) + 1
        if not (
            len(self.groups) == variables
            and all(len(rows) == roles for rows in self.weights)
            and all(len(mix) == len(self.weights) + 1 for mix in self.mixes)
            and all(len(row) == width for table in (*self.weights, *self.mixes) for row in table)
        ):
            raise InputError("the stages do not fit the equations.")
