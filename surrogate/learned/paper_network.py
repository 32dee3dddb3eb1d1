"""The paper's network: one hidden layer of SiLU units that reads x0, the parameters and the time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.polynomial import Polynomial


class Weights(NamedTuple):
    """Arrays of JAX, or of NumPy. `nets` is 1 where the states share their units, and else one for each state."""

    inputs: Any  # (inputs, nets, units)
    time: Any  # (nets, units)
    bias: Any  # (nets, units)
    output: Any  # (states, units)
    offset: Any  # (states,)


def horner(coefficients: Sequence[Any], s: Any) -> Any:
    value = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        value = value * s + coefficient
    return value


def timeless_sums(weights: Weights, inputs: Any) -> Any:
    """What each unit receives at time 0."""
    sums = inputs @ weights.inputs.reshape(len(weights.inputs), -1)
    return sums.reshape(*inputs.shape[:-1], *weights.bias.shape) + weights.bias


def network_series(weights: Weights, sums: Any, s: Any, order: int, tanh: Callable[[Any], Any]) -> list[Any]:
    """The output at the time `s`, and its k-th time derivative over k! for k <= order.

    The sigmoid's derivatives are polynomials in tanh, so the cost grows gently with the order. Nested
    automatic differentiation would double it each time.
    """
    z = sums + weights.time * s
    bend = tanh(z * 0.5)
    sigmoid, lower, gain, series = Polynomial([0.5, 0.5]), 0.0, weights.output, []
    for k in range(order + 1):
        term = horner(sigmoid.coef.tolist(), bend)
        series.append(((z * term + lower) * gain).sum(axis=-1))
        sigmoid = sigmoid.deriv() * Polynomial([0.5, 0, -0.5]) / (k + 1)
        lower, gain = term, gain * weights.time
    return [series[0] + weights.offset, *series[1:]]
