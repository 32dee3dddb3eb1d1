"""The inputs as they reach the plant, after their dead times."""

import math

from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import ZERO, Node, Scalar, apply, dot, maximum, minimum, substitute
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    loop,
    when,
)
from .expansion import Belief
from .linearisation import Linearisation

# Undeclared dead times of 0 to 23 periods are tried.
CANDIDATES = 24


class InputHistory:
    """`sent[age]` holds the inputs of the period that began `age` periods ago. Of the present one, the disturbances.

    A dead time of `k + f` periods gives a period the mean input `(1 - f) * sent[age + k] + f * sent[age + k + 1]`.
    """

    def __init__(self, work: Workspace, model: Linearisation, window: int) -> None:
        self._model, self._task = model, model.plant.task
        task = self._task
        longest = math.ceil(task.longest_delays.max() / task.period)
        self.sent = work.array("sent", window + longest + CANDIDATES + 2, len(task.inputs))
        self._periods = [delay / task.period for delay in task.delays]
        self._delayed = [j for j, delay in enumerate(task.delays) if delay is not ZERO]
        self._blur = work.array("blur", len(task.inputs))  # the standard deviation of each dead time, in periods

    def record(self, applied: Array, disturbances: Array, is_first: Node) -> None:
        """A period has ended with `applied`, and the next begins. Before the first, the inputs have always been so."""
        sent, controls = self.sent, len(self._task.controls)
        sent[0, :controls] = applied
        with loop(1, len(sent), reverse=True) as age:
            sent[age] = sent[age - 1]
        sent[0, controls:] = disturbances
        with when(is_first):
            sent[1:] = sent[0]

    def set_uncertainty(self, belief: Belief) -> None:
        for j in self._delayed:
            variance = dot(
                [belief.covariance[i, i] for i in self._gradient(j)], [g * g for g in self._gradient(j).values()]
            )
            self._blur[j] = maximum(apply("sqrt", maximum(variance, 0)), 1e-3)

    def fill(self, k: Index, age: Node, extra: Node) -> None:
        """Gives row k the inputs of the period of that age, with the controls `extra` periods later than declared."""
        self._model.inputs[k] = [self._at(j, self._position(j, age, extra)) for j in range(len(self._periods))]

    def add_effects(self, k: Index, age: Node, extra: Node) -> None:
        """Adds to row k its slopes in the dead times, and as noise the error of taking the period's mean input."""
        model, n = self._model, self._model.sizes.states
        for j in self._delayed:
            position, effect = self._position(j, age, extra), model.input_slopes[k, :, j].copy()
            # A secant over the uncertain span, since inputs move in steps and so mostly have no slope at a point.
            blur = self._blur[j]
            slope = (self._at(j, position + blur) - self._at(j, position - blur)) / (2 * blur)
            for i, gradient in self._gradient(j).items():
                model.transition[k, :, i] += slope * gradient * effect
            whole, share = self._split(position)
            unevenness = share * (1 - share) * (self.sent[whole + 1, j] - self.sent[whole, j])
            model.process_noise[k, :n] += (unevenness * (model.transition[k, :, :n] @ effect - effect)) ** 2

    def candidates(self, j: int) -> Array:
        """Control j of the last period, under each undeclared dead time."""
        whole, share = self._split(self._position(j, 1, 0))
        later, earlier = self.sent[whole : whole + CANDIDATES, j], self.sent[whole + 1 : whole + 1 + CANDIDATES, j]
        return (later + share * (earlier - later)).copy()

    def _position(self, j: int, age: Scalar, extra: Scalar) -> Node:
        longest = float(self._task.longest_delays[j] / self._task.period)
        declared = minimum(maximum(self._at_point([self._periods[j]])[0], 0), longest)
        return declared + age + (extra if j < len(self._task.controls) else 0)

    def _split(self, position: Node) -> tuple[Index, Node]:
        whole = as_index(position, len(self.sent) - 1)
        return whole, minimum(maximum(position - whole.real, 0), 1)

    def _at(self, j: int, position: Node) -> Node:
        whole, share = self._split(position)
        later = self.sent[whole, j]
        return later + share * (self.sent[whole + 1, j] - later) if j in self._delayed else later

    def _gradient(self, j: int) -> dict[int, Node]:
        """Of a dead time in periods, by place in z."""
        slopes = self._at_point(jacobian([self._periods[j]], self._task.parameters)[0])
        places = enumerate(slopes, self._model.sizes.states)
        return {i: slope * self._model.value_slopes[i] for i, slope in places if slope is not ZERO}

    def _at_point(self, nodes: list[Node]) -> list[Node]:
        values = self._model.values[self._model.sizes.states : self._model.sizes.modelled]
        return substitute(nodes, dict(zip(self._task.parameters, values, strict=True)))
