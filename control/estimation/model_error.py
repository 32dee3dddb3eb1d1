"""The few shapes that a model's error may take, each with a weight to be learnt.

None of them can turn an input's effect round or stop a state from moving, whatever the data say. That is what keeps
the controller safe on a plant whose true error has none of these shapes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.symbolic.calculus import jacobian, taylor_coefficients
from ...surrogate.symbolic.graph import Node, Scalar, absolute, free_variables, if_less, substitute, variables
from ..plant.plant import Plant


class WeightPrior(NamedTuple):
    """A weight starts at 0. Its variance grows by `wander` each period, for each unit of the process noise level."""

    deviation: float
    low: float
    high: float
    wander: float


# In typical steps of the state. It wanders fastest, so that a new disturbance is not mistaken for anything else.
BIAS = WeightPrior(0.1, -100.0, 100.0, 0.1)
# From a quarter to four times the model's gain, and from half to twice its pace.
GAIN = WeightPrior(0.3, -0.75, 3.0, 0.02)
PACE = WeightPrior(0.1, -0.5, 1.0, 0.002)
# 0 is the true flow and 1 the discrete scheme. Either should lie inside the bounds, and neither changes with time.
SCHEME = WeightPrior(0.7, -0.1, 1.1, 0.0)


def step_size(state: Node, step: Scalar, is_positive: Scalar) -> Node:
    """A state's typical step, where it is now. A compartment that is nearly empty moves little, and so errs little."""
    return if_less(0, is_positive, step * absolute(state) / (absolute(state) + step), step)


class ModelError:
    """`weights` are the biases, the gains, the paces and the schemes. With all of them 0 the model is as written."""

    def __init__(self, plant: Plant) -> None:
        self._plant, task = plant, plant.task
        # A Taylor series over one period says nothing once the period is longer than the fastest time constant.
        self._has_series = plant.scales.pace < 1
        self.biases, self.gains = variables("bias", len(task.states)), variables("gain", len(task.controls))
        self.paces, self.schemes = variables("pace", len(task.states)), variables("scheme", 2 * self._has_series)
        groups = (self.biases, BIAS), (self.gains, GAIN), (self.paces, PACE), (self.schemes, SCHEME)
        self.weights = [weight for weights, _ in groups for weight in weights]
        self.priors = [prior for weights, prior in groups for _ in weights]

    def corrected(self, end: Sequence[Node]) -> list[Node]:
        """The state after `ELAPSED`, given the one that the equations reach."""
        task = self._plant.task
        moves = self._with_gains_and_schemes([x - start for x, start in zip(end, task.states, strict=True)])
        scales = self._plant.scales
        sizes = map(step_size, task.states, scales.steps.tolist(), scales.positive.tolist())
        return [
            start + (1 + pace) * move + bias * size * (ELAPSED / task.period)
            for start, pace, move, bias, size in zip(task.states, self.paces, moves, self.biases, sizes, strict=True)
        ]

    def _with_gains_and_schemes(self, moves: list[Node]) -> list[Node]:
        """A gain acts through the Taylor series, since a scaled input might leave the flow map's domain."""
        system, task, n = self._plant.system, self._plant.task, len(moves)
        scaled = {
            u: u + gain * (u - float(rest)) for u, gain, rest in zip(task.controls, self.gains, task.rest, strict=True)
        }
        if not self._has_series:
            # One linearly implicit Euler step for each state by itself, which stays bounded however stiff it is.
            rates = system.rates[:n]
            decays = [absolute(jacobian([rate], [x])[0][0]) for rate, x in zip(rates, task.states, strict=True)]
            changes = zip(moves, substitute(rates, scaled), rates, decays, strict=True)
            return [move + ELAPSED * (new - old) / (1 + ELAPSED * decay) for move, new, old, decay in changes]
        _, first, second = (terms[:n] for terms in taylor_coefficients(system.x, system.rates, 2, ELAPSED))
        new_first, new_second = substitute(first, scaled), substitute(second, scaled)
        explicit, semi_implicit = self.schemes
        result = []
        for i, modelled in enumerate(moves):
            move = modelled + (new_first[i] + new_second[i]) - (first[i] + second[i])
            # A plant that is itself a simulation often takes one Euler step a period. The semi-implicit kind moves
            # the positions, on which no input acts directly, with the new velocities.
            is_position = set(task.inputs).isdisjoint(free_variables([first[i]]))
            result.append(move + explicit * (new_first[i] - move) + 2 * is_position * semi_implicit * new_second[i])
        return result
