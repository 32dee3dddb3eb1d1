"""Dead time: the inputs as they reach the plant, and the search for a dead time that the model does not declare."""

import math

from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import ZERO, Node, Scalar, apply, dot, maximum, minimum, substitute
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    local,
    loop,
    outer,
    procedure,
    scratch,
    when,
)
from .expansion import Belief
from .filter import GATE, KalmanFilter
from .linearisation import Linearisation

# Undeclared dead times of 0 to 23 periods are tried.
CANDIDATES = 24
# The misfit of each is a sum over about the last fifty periods.
_MEMORY = 0.98
# Another candidate takes over once its misfit is less by this much, in chi-square.
_EVIDENCE = 16.0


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


class DeadTimeSearch:
    """A generalised likelihood ratio test, after Willsky and Jones, for the dead time of all the controls together.

    Each candidate is the same filter with the same gains, but given older inputs. It differs from the real one only
    by an offset of its mean, which obeys a linear recursion.
    """

    def __init__(self, work: Workspace, kalman: KalmanFilter, history: InputHistory, width: int) -> None:
        self._kalman, self._history, self._width = kalman, history, width
        self.offsets = work.array("candidate_offsets", width, CANDIDATES)
        self._misfits = work.array("candidate_misfits", CANDIDATES)

    def reset(self) -> None:
        self.offsets[...] = 0
        self._misfits[:] = 0

    @procedure
    def update(self, model: Linearisation, k: Index, present: Index) -> Index:
        """Follows the filter's last row, k, which it ran with the candidate `present`. Gives the one to go on with."""
        kalman, offsets, misfits, n = self._kalman, self.offsets, self._misfits, model.sizes.states
        carried = (model.transition[k, :, : self._width] @ offsets).copy()
        for j in range(len(model.plant.task.controls)):
            carried += outer(model.input_slopes[k, :, j], self._history.candidates(j) - model.inputs[k, j])
        offsets[:n] = carried
        misfits[:] *= _MEMORY
        differences = scratch(CANDIDATES)
        with loop(model.sizes.outputs) as j:
            differences[:] = model.output_slopes[k, j] @ offsets[: model.sizes.modelled]
            squares = (kalman.innovations[k, j] - differences) ** 2 * (1 / kalman.variances[k, j])
            misfits[:] += each(minimum, squares, GATE)
            offsets[...] -= outer(kalman.gains[k, j, : self._width], differences)
        best, least = local(present), local(misfits[present] - _EVIDENCE)
        with loop(CANDIDATES) as candidate, when(misfits[candidate] < least.value):
            best.value, least.value = candidate, misfits[candidate]
        return as_index(best.value, CANDIDATES)

    def adopt(self, candidate: Index, mean: Array) -> None:
        """Moves the filter's mean to that of the candidate."""
        offset = self.offsets[:, candidate].copy()
        mean[: self._width] += offset
        self.offsets[...] -= offset[:, None]
