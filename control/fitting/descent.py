"""One iteration of Levenberg-Marquardt for many problems, as a procedure.

With H the curvature and g the gradient in the unit cube of the unknowns, the step d solves

    (H + damping * (scaling * diag(H) + misfit)) d = -g.

The misfit is a floor under Marquardt's scaling, so that an unknown of little effect is not flung to a bound. The
damping follows Nielsen's rule. A problem is `blocks` consecutive rows, coupled only through the shared unknowns, so a
Schur complement keeps the work linear in the blocks.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ...surrogate.native.executable import Executable
from ...surrogate.optimise.damping import Damping
from ...surrogate.symbolic.graph import Node, Scalar, apply, if_less, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Entry,
    Index,
    Module,
    Workspace,
    as_index,
    each,
    is_finite,
    largest,
    leave,
    local,
    loop,
    next_pass,
    outer,
    procedure,
    scratch,
    total,
    when,
)
from ..stored import stored

# In a race, a start is trusted to gain this many times what its next step promises, and runs this many iterations.
_TRUSTED_GAIN, _GRACE = 2, 2
# Past this damping no step can change the values. Below the least, the matrix could be singular.
_MOST_DAMPING, _LEAST_DAMPING = 1e12, 1e-13
# A rejected step raises the damping from at least here, since less has no effect, and twice as fast as Nielsen.
_FELT_DAMPING = 1e-7
# Above this damping a step promises little wherever it is, and so does not show a minimum.
_LIGHT_DAMPING = 1e-3
_ROUNDING = 1e-15


class Settings(NamedTuple):
    """`damping` is the first. A `scaling` of 1 is Marquardt's, and 0 is Levenberg's, which suits sloppy problems."""

    tolerance: Any
    damping: Any
    scaling: Any
    blocks: Any


class Ranges(NamedTuple):
    """A row of numbers for each field, by unknown."""

    low: Any
    high: Any
    origin: Any
    span: Any
    logarithmic: Any
    shared: Any


class Status(NamedTuple):
    """Of one problem. The first two are those of `Damping`, and `promise` is the gain that the step foresees."""

    damping: Any
    growth: Any
    promise: Any
    converged: Any
    race: Any


class _Block(NamedTuple):
    """Room for one row of a problem. `matrix` has the right-hand side as its last column."""

    unit: Array
    slope: Array
    step: Array
    stopped: Array
    matrix: Array


def room_shape(q: int) -> tuple[int, int]:
    return q + len(_Block._fields) - 1, q + 1


@functools.cache
def compiled_iteration(q: int) -> Executable:
    entry = Entry(
        lambda **arguments: _Iteration(**arguments).run(),
        settings=(len(Settings._fields),),
        ranges=(len(Ranges._fields), q),
        locked=(None, q),
        room=(None, *room_shape(q)),
        thresholds=(None,),
        status=(None, len(Status._fields)),
        values=(None, q),
        sums=(None, 2 + q + q * q),
        trials=(None, q),
        rows=(None,),
        found=(None, 2 + q + q * q),
        iteration=float,
    )
    return stored(f"descent {q}", lambda: Module(Workspace(), advance=entry))


class _Iteration:
    """Judges the sums `found` at `trials`, then overwrites `trials` and `rows` for the problems that go on.

    `thresholds` holds, for each race, the cost above which a start is given up.
    """

    def __init__(self, settings: Array, ranges: Array, iteration: Node, **arrays: Array) -> None:
        self.settings, self.ranges, self.iteration = Settings(*settings.nodes()), Ranges(*ranges), iteration
        self.locked, self.room, self.thresholds = arrays["locked"], arrays["room"], arrays["thresholds"]
        self.status, self.values, self.sums = arrays["status"], arrays["values"], arrays["sums"]
        self.trials, self.rows, self.found = arrays["trials"], arrays["rows"], arrays["found"]
        self.q, self.blocks = len(self.ranges.low), as_index(self.settings.blocks)

    def run(self) -> Node:
        """Gives the number of new trials."""
        blocks = self.settings.blocks
        problems, count = as_index((self.found.shape[0].real + 0.5) / blocks), local(0.0)
        with loop(problems) as i:
            self._judge(as_index(i.real * blocks))
        with loop(problems) as i:
            first = as_index(self.rows[as_index(i.real * blocks)])
            cost, misfit = self._totals(self.sums, first)
            with when(~is_finite(cost)):
                next_pass()
            self._bounded_step(first, misfit)
            with when(self._goes_on(first, cost, misfit)):
                with loop(self.blocks) as b:
                    self._write_trial(self.trials[as_index(count.value) + b], first + b, self._block(b))
                    self.rows[as_index(count.value) + b] = (first + b).real
                count.value += blocks
        return count.value

    def _status(self, first: Index) -> Status:
        row = self.status[as_index((first.real + 0.5) / self.settings.blocks)]
        return Status(*(row.view(i) for i in range(len(row))))

    def _block(self, b: Index) -> _Block:
        vectors = len(_Block._fields) - 1
        return _Block(*self.room[b, :vectors, : self.q], self.room[b, vectors:])  # type: ignore[call-arg]

    def _equations(self, sums: Array) -> tuple[Array, Array]:
        return sums[2 : 2 + self.q], sums[2 + self.q :].reshape(self.q, self.q)

    def _totals(self, sums: Array, first: Index) -> tuple[Node, Node]:
        cost, misfit = local(0.0), local(0.0)
        with loop(self.blocks) as b:
            cost.value += sums[first + b, 0]
            misfit.value += sums[first + b, 1]
        return cost.value, misfit.value

    def _judge(self, place: Index) -> None:
        """Keeps a trial that lowers the cost, and adapts the damping to how well the gain was foreseen."""
        first, everything = as_index(self.rows[place]), local(0.0)
        status, (cost, misfit) = self._status(first), self._totals(self.found, place)
        with loop(self.blocks) as b:
            everything.value += total(self.found[place + b])
        gain = self._totals(self.sums, first)[0] - cost
        is_better, damping = is_finite(everything.value) & (gain > 0), status.damping.value
        before = Damping(is_better.choose(damping, 2 * maximum(damping, _FELT_DAMPING)), status.growth.value)
        after = before.after(is_better.choose(gain / abs(status.promise.value), 0), if_less)
        status.damping.value = if_less(self.iteration, 1, self.settings.damping, maximum(after.value, _LEAST_DAMPING))
        status.growth.value = after.growth
        with when(is_better):
            with loop(self.blocks) as b:
                self.values[first + b], self.sums[first + b] = self.trials[place + b], self.found[place + b]
            with when(status.race.value > -1):
                race = as_index(status.race.value)
                self.thresholds[race] = minimum(self.thresholds[race], cost + misfit)

    def _bounded_step(self, first: Index, misfit: Node) -> None:
        """Unknowns that press on a bound stay there. Those that would cross one stop at it, and the rest adapt."""
        ranges, pooled = self.ranges, scratch(self.q)
        pooled[:] = 0
        with loop(self.blocks) as b:
            pooled += self._equations(self.sums[first + b])[0]
        with loop(self.blocks) as b:
            block, values = self._block(b), self.values[first + b]
            block.unit[:] = each(_to_unit, values, *ranges[:-1])
            block.slope[:] = each(_chosen, ranges.logarithmic, values, 1) * ranges.span
            gradient = each(_chosen, ranges.shared, pooled, self._equations(self.sums[first + b])[0])
            block.stopped[:] = each(_is_stopped, self.locked[first + b], block.unit, gradient)
            block.step[:] = 0
        with loop(2):
            self._solve(first)
            crossings = local(0.0)
            with loop(self.blocks) as b:
                block = self._block(b)
                bounded = each(lambda unit, step: minimum(maximum(unit + step, 0), 1) - unit, block.unit, block.step)
                crossing = each(lambda change: if_less(_ROUNDING, abs(change), 1, 0), bounded - block.step).copy()
                block.step[:] = each(_chosen, crossing, bounded, block.step)
                block.stopped[:] = block.stopped + crossing
                crossings.value += total(crossing)
            with when(crossings.value < 1):
                leave()

    def _solve(self, first: Index) -> None:
        """The step of the unknowns that are not stopped, given that of those that are."""
        q, shared, damping = self.q, self.ranges.shared, self._status(first).damping.value
        common, pivots, joint = scratch(q, q + 1), scratch(q), scratch(q)
        common[:] = 0
        with loop(self.blocks) as b:
            block, (gradient, curvature) = self._block(b), self._equations(self.sums[first + b])
            square = block.matrix[:, :q]
            square[:] = outer(block.slope, block.slope) * curvature
            floor = damping * self.sums[first + b, 1] + 1e-200
            square.diagonal()[:] = square.diagonal() * (1 + damping * self.settings.scaling) + floor
            joint[:] = each(_chosen, block.stopped, block.step, 0)
            pivots[:] = joint @ square + gradient * block.slope
            block.matrix[:, q] = -pivots
            pivots[:] = each(_chosen, block.stopped + shared, 0, 1)
            _eliminate(block.matrix, pivots)
            common += block.matrix
        pivots[:] = each(_chosen, self._block(Index()).stopped, 0, shared)
        _eliminate(common, pivots)
        joint[:] = each(_chosen, pivots, common[:, q], 0)
        with loop(self.blocks) as b:
            block = self._block(b)
            pivots[:] = block.matrix[:, q]
            with when(self.settings.blocks > 1):
                pivots -= block.matrix[:, :q] @ joint
            block.step[:] = each(_chosen, block.stopped, block.step, each(_chosen, shared, joint, pivots))

    def _goes_on(self, first: Index, cost: Node, misfit: Node) -> Any:
        status, promise, length, change = self._status(first), local(0.0), local(0.0), scratch(self.q)
        with loop(self.blocks) as b:
            block, (gradient, curvature) = self._block(b), self._equations(self.sums[first + b])
            change[:] = block.step * block.slope
            promise.value -= total(change * (2 * gradient + change @ curvature))
            length.value = maximum(length.value, largest(abs(block.step)))
        status.promise.value, damping = promise.value, status.damping.value
        # After a rejected step, heavy damping is known to be needed.
        trust = if_less(Damping(0).growth, status.growth.value, 1, _LIGHT_DAMPING / (_LIGHT_DAMPING + damping))
        small = abs(promise.value) <= self.settings.tolerance * misfit * trust
        converged = small | ((length.value < _ROUNDING) & is_finite(promise.value)) | (damping > _MOST_DAMPING)
        status.converged.value = converged.choose(1, 0)
        threshold = self.thresholds[as_index(maximum(status.race.value, 0))]
        hopeless = (
            (self.iteration > _GRACE - 1)
            & (status.race.value > -1)
            & (cost - _TRUSTED_GAIN * promise.value > threshold)
        )
        return ~(converged | hopeless)

    def _write_trial(self, trial: Array, row: Index, block: _Block) -> None:
        moved = each(_from_unit, block.unit + block.step, *self.ranges[:-1])
        trial[:] = each(_chosen, abs(block.step), moved, self.values[row])


@procedure
def _eliminate(matrix: Array, pivots: Array) -> None:
    """Gauss-Jordan elimination of the marked unknowns. The rows of the others then hold their Schur complement."""
    size, row = len(matrix), scratch(matrix.shape[1])  # type: ignore[arg-type]
    with loop(size) as k, when(pivots[k] > 0):
        row[:] = matrix[k] * (1 / matrix[k, k])
        with loop(size) as i:
            matrix[i] -= matrix[i, k] * row
        matrix[k] = row


def _chosen(flag: Node, then: Scalar, otherwise: Scalar) -> Node:
    return if_less(0, flag, then, otherwise)


def _is_stopped(locked: Node, unit: Node, gradient: Node) -> Node:
    pressing = (~(unit > 0) & (gradient > 0)) | (~(unit < 1) & (gradient < 0))
    return pressing.choose(1, locked)


def _to_unit(value: Node, low: Node, high: Node, origin: Node, span: Node, logarithmic: Node) -> Node:
    warped = _chosen(logarithmic, apply("log", _chosen(logarithmic, value, 1)), value)
    return if_less(low, value, if_less(value, high, (warped - origin) / span, 1), 0)


def _from_unit(unit: Node, low: Node, high: Node, origin: Node, span: Node, logarithmic: Node) -> Node:
    warped = origin + unit * span
    value = _chosen(logarithmic, apply("exp", _chosen(logarithmic, warped, 0)), warped)
    return if_less(_ROUNDING, unit, if_less(unit, 1 - _ROUNDING, minimum(maximum(value, low), high), high), low)
