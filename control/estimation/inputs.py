"""The inputs as they reach the plant, after their dead times."""

import math
from typing import NamedTuple

from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import ZERO, Condition, Node, Scalar, apply, dot, maximum, minimum, substitute
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    loop,
    table,
    when,
)
from .expansion import Belief
from .linearisation import Linearisation

# Time constants of a first-order lag, in periods.
_LAGS = (0.0, 0.5, 1.0, 1.6, 2.5, 4.0, 6.0, 8.5, 12.0, 17.0, 24.0)


class Actuator(NamedTuple):
    """What may lie between the controls and the model, undeclared. Both are in periods."""

    dead_time: int
    lag: float

    @property
    def look_ahead(self) -> int:
        """The periods that a plan skips. Half a lag damps the loop well, and a whole one would make it sluggish."""
        return self.dead_time + int(self.lag / 2 + 0.5)


ACTUATORS = [
    *(Actuator(dead_time, 0.0) for dead_time in range(20)),
    *(Actuator(0, lag) for lag in _LAGS[1:]),
    *(Actuator(dead_time, lag) for dead_time in (1, 2, 3, 4, 6, 9) for lag in (1.0, 2.5, 6.0)),
]


def actuator_field(name: str, actuator: Scalar) -> Node:
    """Of the actuator at that place in `ACTUATORS`."""
    return table([getattr(item, name) for item in ACTUATORS])[as_index(actuator)]


class InputHistory:
    """`sent[age, 0]` holds the inputs of the period that began `age` periods ago, and `sent[age, i]` them after lag i.

    The present period has its own disturbances, and the controls of the last. A dead time of `k + f` periods gives a
    period the mean input `(1 - f) * sent[age + k] + f * sent[age + k + 1]`.
    """

    def __init__(self, work: Workspace, model: Linearisation, window: int) -> None:
        self._model, self._task = model, model.plant.task
        task = self._task
        longest = math.ceil(task.longest_delays.max() / task.period) + max(item.dead_time for item in ACTUATORS)
        self.sent = work.array("sent", window + longest + 3, len(_LAGS), len(task.inputs))
        self._periods = [delay / task.period for delay in task.delays]
        self._delayed = [j for j, delay in enumerate(task.delays) if delay is not ZERO]
        self._blur = work.array("blur", len(task.inputs))  # the standard deviation of each dead time, in periods

    def record(self, applied: Array, disturbances: Array, is_first: Condition) -> None:
        """A period has ended with `applied`, and the next begins. Before the first, the inputs have always been so."""
        sent, controls = self.sent, len(self._task.controls)
        with loop(len(_LAGS)) as i:
            kept = is_first.choose(0, table([lag / (1 + lag) for lag in _LAGS])[i])
            sent[0, i, :controls] = applied + kept * (sent[0, i, :controls] - applied)
        rows = sent.reshape(len(sent), -1)
        with loop(1, len(sent), reverse=True) as age:
            rows[age] = rows[age - 1]
        sent[0, :, controls:] = disturbances
        with when(is_first):
            rows[1:] = rows[0]

    def set_uncertainty(self, belief: Belief) -> None:
        for j in self._delayed:
            variance = dot(
                [belief.covariance[i, i] for i in self._gradient(j)], [g * g for g in self._gradient(j).values()]
            )
            self._blur[j] = maximum(apply("sqrt", maximum(variance, 0)), 1e-3)

    def arriving(self, j: int, age: Scalar, actuator: Scalar) -> Node:
        """Input j as the plant had it in the period of that age."""
        return self._at(j, *self._locate(j, age, actuator))

    def add_effects(self, k: Index, age: Node, actuator: Node) -> None:
        """Adds to row k its slopes in the dead times, and as noise the error of taking the period's mean input."""
        model, n = self._model, self._model.sizes.states
        for j in self._delayed:
            (past, position), effect = self._locate(j, age, actuator), model.input_slopes[k, :, j].copy()
            # A secant over the uncertain span, since inputs move in steps and so mostly have no slope at a point.
            blur = self._blur[j]
            slope = (self._at(j, past, position + blur) - self._at(j, past, position - blur)) / (2 * blur)
            for i, gradient in self._gradient(j).items():
                model.transition[k, :, i] += slope * gradient * effect
            whole, share = self._split(position)
            unevenness = share * (1 - share) * (past[whole + 1] - past[whole])
            model.process_noise[k, :n] += (unevenness * (model.transition[k, :, :n] @ effect - effect)) ** 2

    def _locate(self, j: int, age: Scalar, actuator: Scalar) -> tuple[Array, Node]:
        """The past of input j, and how far back in it the period of that age reads."""
        longest = float(self._task.longest_delays[j] / self._task.period)
        position = age + minimum(maximum(self._at_point([self._periods[j]])[0], 0), longest)
        if j >= len(self._task.controls):
            return self.sent[:, 0, j], position
        lag = table([_LAGS.index(item.lag) for item in ACTUATORS])[as_index(actuator)]
        return self.sent[:, as_index(lag), j], position + actuator_field("dead_time", actuator)

    def _split(self, position: Node) -> tuple[Index, Node]:
        whole = as_index(position, len(self.sent) - 1)
        return whole, minimum(maximum(position - whole.real, 0), 1)

    def _at(self, j: int, past: Array, position: Node) -> Node:
        whole, share = self._split(position)
        return past[whole] + share * (past[whole + 1] - past[whole]) if j in self._delayed else past[whole]

    def _gradient(self, j: int) -> dict[int, Node]:
        """Of a dead time in periods, by place in z."""
        slopes = self._at_point(jacobian([self._periods[j]], self._task.parameters)[0])
        places = enumerate(slopes, self._model.sizes.states)
        return {i: slope * self._model.value_slopes[i] for i, slope in places if slope is not ZERO}

    def _at_point(self, nodes: list[Node]) -> list[Node]:
        values = self._model.values[self._model.sizes.states : self._model.sizes.modelled]
        return substitute(nodes, dict(zip(self._task.parameters, values, strict=True)))
