"""The linear-quadratic model of a plan, and the Riccati recursion that minimises it.

Columns stand for `(1, state, inputs)`. The leading one carries gradients and feedforward terms through the same
products as Hessians and feedback gains. The first stage has a fixed state.
"""

from typing import NamedTuple

from ...surrogate.symbolic.graph import Condition, Node, condition, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    leave,
    local,
    loop,
    otherwise,
    outer,
    procedure,
    scratch,
    when,
)

# Passes of coordinate descent. They need only find which inputs saturate: the others are then solved exactly.
_DESCENT_PASSES = 12


class Inequalities(NamedTuple):
    """A number for each inequality of the model: the inputs' bounds, and then the general ones, stage after stage."""

    values: Array  # now; an inequality is met where it is not positive
    reached: Array  # after the step, by the linearisation
    prices: Array  # of a unit of excess
    multipliers: Array
    # A barrier adds `weight * change**2 / 2 + force * change` to the cost, for the change of each inequality.
    weights: Array
    forces: Array


class Quadratic:
    """Minimises the sum over stages of `v @ hessians[k][:, 0] + v @ hessians[k][:, 1:] @ v / 2`, for `v = step[k, 1:]`.

    `jacobians[k] @ step[k]` gives the step of the next state, and then the change of the stage's general
    inequalities. A stage has up to `general` of those, the entries from `first[k]` to `first[k + 1]` of `rows`.
    """

    def __init__(self, work: Workspace, stages: int, states: int, inputs: int, general: int) -> None:
        self.stages, self.states, self.inputs, self.general = stages, states, inputs, general
        self.size = size = states + inputs
        # An even width fills whole vector registers.
        self.width = width = 2 * (size // 2 + 1)
        self.jacobians = work.array("jacobians", stages, states + general, width)
        self.hessians = work.array("hessians", stages + 1, size, width)
        self.step = work.array("step", stages + 1, width)
        # The lowest and the highest step of each input. Where the two are equal, it is pinned.
        self.room = work.array("room", stages, 2, inputs)
        # Bounds count as inequalities only beside general ones.
        self.bounds = 2 * stages * inputs if general else 0
        self.capacity = self.bounds + stages * general
        self.rows = Inequalities(*(work.array(name, self.capacity) for name in Inequalities._fields))
        self.first = work.array("first inequality", stages + 1)
        # What a unit step of each input does to the inequalities of its bounds.
        self.bound_slopes = work.array("bound slopes", inputs)

    def count(self) -> Index:
        return as_index(self.first[self.stages])

    def of_bounds(self, numbers: Array) -> Array:
        """`(stages, lower or upper, inputs)`."""
        return numbers[: self.bounds].reshape(self.stages, 2, self.inputs)

    @property
    def work(self) -> float:
        """Of a sweep with no general inequality, in scalar operations. The constants are from profiles."""
        return self.stages * (250 + 0.5 * self.width * self.states * (self.states + self.size))

    def barrier_work(self) -> Node:
        return self.work + (self.first[self.stages] - self.bounds) * (30 + 0.5 * self.width * self.size)

    def _span(self, k: Index) -> tuple[Index, Index]:
        """Where the general inequalities of stage k begin, and how many they are."""
        return as_index(self.first[k]), as_index(self.first[k + 1] - self.first[k])

    @procedure
    def solve(self, gains: Array, barrier: Condition | float) -> None:
        """Fills `step`, `reached`, and the `gains` with which each input follows the columns before it.

        With `barrier`, this is a Newton step of the interior-point method. Without, the general inequalities are
        ignored and the inputs are kept within their room stage by stage, as in control-limited DDP.
        """
        self._backward(gains, condition(barrier))
        self._forward(gains)

    def _backward(self, gains: Array, barrier: Condition) -> None:
        n, size, general = self.states, self.size, self.general
        # Its first rows are the cost-to-go, once the inputs are eliminated.
        stage = scratch(size, self.width)
        pulled, fixed_steps, free = scratch(n + general, self.width), scratch(self.inputs), scratch(self.inputs)
        stage[:n] = self.hessians[self.stages, :n]
        with loop(self.stages, reverse=True) as k:
            jacobian = self.jacobians[k]
            pulled[:n] = stage[:n, 1 : 1 + n] @ jacobian[:n]
            pulled[:n, 0] += stage[:n, 0]
            counted: Index | int = n
            if general:
                first, count = self._span(k)
                count = as_index(barrier.choose(count.real, 0))
                with loop(count) as r:
                    pulled[n + r] = self.rows.weights[first + r] * jacobian[n + r]
                    pulled[n + r, 0] = self.rows.forces[first + r]
                counted = n + count
            stage[:] = self.hessians[k] + jacobian[:counted, 1 : 1 + size].T @ pulled[:counted]
            if general:
                with when(barrier):
                    self._add_bounds(k, stage, fixed_steps, free)
                with otherwise():
                    self._find_saturated(k, stage, fixed_steps, free)
            else:
                self._find_saturated(k, stage, fixed_steps, free)
            self._eliminate_inputs(stage, gains[k], fixed_steps, free)

    def _add_bounds(self, k: Index, stage: Array, fixed_steps: Array, free: Array) -> None:
        weights, forces = self.of_bounds(self.rows.weights)[k], self.of_bounds(self.rows.forces)[k]
        with loop(self.inputs) as i:
            row, slope = self.states + i, self.bound_slopes[i]
            stage[row, 1 + row] += (weights[0, i] + weights[1, i]) * slope * slope
            stage[row, 0] += (forces[1, i] - forces[0, i]) * slope
            fixed_steps[i], free[i] = 0, self.room[k, 0, i] < self.room[k, 1, i]

    def _find_saturated(self, k: Index, stage: Array, steps: Array, free: Array) -> None:
        """Coordinate descent on the inputs of one stage, with its state where it is."""
        n, m = self.states, self.inputs
        steps[:] = 0
        with loop(_DESCENT_PASSES if m > 1 else 1):
            moved, size = local(), local()
            with loop(m) as i:
                row, before = stage[n + i], steps[i]
                curvature, low, high = row[1 + n + i], self.room[k, 0, i], self.room[k, 1, i]
                wanted = before - (row[0] + row[1 + n : 1 + n + m] @ steps) / curvature
                steps[i] = step = minimum(maximum(wanted, low), high)
                free[i] = (low < wanted) & (wanted < high)
                moved.value += curvature * (step - before) ** 2
                size.value += curvature * step**2
            with when(moved.value < 1e-4 * size.value + 1e-300):
                leave()

    def _eliminate_inputs(self, stage: Array, gains: Array, fixed_steps: Array, free: Array) -> None:
        """Gaussian elimination, from the last input to the first."""
        column = scratch(self.size)
        with loop(self.inputs, reverse=True) as i:
            row = self.states + (i if self.inputs > 1 else 0)
            with when(free[i]):
                gains[i] = stage[row] * (-1 / maximum(stage[row, 1 + row], 1e-300))
            with otherwise():
                gains[i] = 0
                gains[i, 0] = fixed_steps[i]
            # The column, and not the equal row: then rounding errors die out as the closed loop does.
            column[:row] = stage[:row, 1 + row]
            stage[:row] += outer(column[:row], gains[i])

    def _forward(self, gains: Array) -> None:
        n, step, rows = self.states, self.step, self.rows
        step.reshape(-1)[:] = 0
        step[:, 0] = 1
        with loop(self.stages) as k:
            with loop(self.inputs) as i:
                # The entries of this input and of the later ones are still zero.
                step[k, 1 + n + i] = gains[k, i] @ step[k]
            step[k + 1, 1 : 1 + n] = self.jacobians[k, :n] @ step[k]
        if not self.general:
            return
        with loop(self.stages) as k:
            first, count = self._span(k)
            with loop(count) as r:
                rows.reached[first + r] = rows.values[first + r] + self.jacobians[k, n + r] @ step[k]
            values, reached = self.of_bounds(rows.values)[k], self.of_bounds(rows.reached)[k]
            change = self.bound_slopes * step[k, 1 + n : 1 + self.size]
            reached[0], reached[1] = values[0] - change, values[1] + change

    def cost_of_step(self) -> Node:
        total, product = local(), scratch(self.width)
        with loop(self.stages + 1) as k:
            product[:] = self.step[k, 1 : 1 + self.size] @ self.hessians[k]
            total.value += 0.5 * (product @ self.step[k] + product[0])
        return total.value
