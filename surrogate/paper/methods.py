"""Trains the paper's methods with Adam."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..learned.paper_network import Weights, network_series, timeless_sums
from ..learned.paper_scheme import TAYLOR_METHODS, PaperNetwork, PaperScheme
from ..measure.accuracy import spans_of
from ..measure.sampling import draw, variables_of
from ..measure.validation import solve
from ..model.domain import Domain
from ..model.system import System
from ..optimise.adam import Adam
from ..optimise.trainer import optimise
from ..solver.solver import Solver
from ..support.errors import TrainingError
from .losses import Losses, Point

UNITS = 64
ITERATIONS = 8_000
BATCH = 128
_POINTS = 16_384
_PILOTS = 1_000
# A norm has a kink at 0; below this share of a state's span it is rounded off.
_ROUNDED_BELOW = 1e-3
# Unless the start outweighs all derivatives, a PINN settles on an equilibrium, where these have no residual.
_START_WEIGHT, _ORDER_WEIGHT = 3.0, 0.1


class Problem:
    """One method on one system, for the trainer: a `residual`, the first `weights` and the `samples`."""

    def __init__(self, system: System, domain: Domain, method: str, order: int, rng: np.random.Generator) -> None:
        self.method, self.order, self.taylor = method, order, method in TAYLOR_METHODS
        self.horizon, n = domain.ranges["t"]["t"][1], len(system.states)
        low, high = _reach(system, domain, rng)
        self.span = spans_of(np.array([[low, high]]))
        self.losses = Losses(system, self.horizon, order, *_widened(low, high))

        x, p = (values.T for values in variables_of(draw(domain, _POINTS, rng)))
        # Early errors are passed on to all later times, so early times are drawn more often.
        points = self.losses.points(x, p, rng.random(_POINTS) ** 2)
        if not (np.abs(points.terms) < 1e30).all():
            raise TrainingError(f"Derivatives up to order {order + 1} overflow; lower the order, or narrow the ranges.")

        # The network works on numbers near 1. These maps are folded into its weights afterwards.
        inputs = np.hstack([x, p])
        self.centre, self.width = inputs.mean(axis=0), np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)
        remainder = np.maximum(np.abs(points.terms[:, -1, :n]).mean(axis=0), 1e-3 * self.span)
        self.shift = np.zeros(n) if self.taylor else (low + high) / 2
        self.gain = remainder if self.taylor else self.span / 2
        self.samples = (inputs - self.centre) / self.width, points
        self.weights = _first_weights(rng, inputs.shape[1], n, n if self.taylor else 1)

    def residual(self, weights: Weights, sample: tuple[Array, Point]) -> Array:
        features, point = sample
        weights = self._in_units(weights)
        sums = timeless_sums(weights, features)
        parts = self.losses.of(self.method)(lambda s, order: network_series(weights, sums, s, order, jnp.tanh), point)
        if not self.taylor:
            parts = [parts[0] * _START_WEIGHT, *(part * _ORDER_WEIGHT**k for k, part in enumerate(parts[1:]))]
        return jnp.concatenate([_norm_as_square(part / self.span.astype(part.dtype)) for part in parts])

    def scheme(self, trained: Weights) -> PaperScheme:
        weights = self._in_units(Weights(*(array.astype(float) for array in trained)))
        weights = weights._replace(inputs=weights.inputs / self.width[:, None, None])
        weights = weights._replace(bias=timeless_sums(weights, -self.centre))
        network = PaperNetwork(**{name: array.tolist() for name, array in weights._asdict().items()})
        fields = {"method": self.method, "order": self.order, "step": self.horizon, "network": network}
        return PaperScheme.model_validate(fields)

    def _in_units(self, weights: Weights) -> Weights:
        gain, shift = self.gain.astype(weights.output.dtype), self.shift.astype(weights.output.dtype)
        return weights._replace(output=weights.output * gain[:, None], offset=weights.offset * gain + shift)


def train_scheme(
    system: System, domain: Domain, method: str, *, order: int, seed: int, device: jax.Device, progress: bool
) -> PaperScheme:
    """Over the domain's whole horizon. It promises no accuracy: the caller measures it."""
    problem = Problem(system, domain, method, order, np.random.default_rng(seed))
    adam = Adam(ITERATIONS, rate=0.06 if problem.taylor else 0.02, batch=BATCH, seed=seed)
    label = method if progress else None
    trained, _ = optimise(problem.residual, problem.weights, problem.samples, adam, device, label)
    return problem.scheme(trained)


def _norm_as_square(part: Array) -> Array:
    """The paper's losses are means of norms, and the trainer's is a mean of squares."""
    return part * jax.lax.rsqrt(jnp.sqrt(jnp.sum(part * part) + _ROUNDED_BELOW**2))


def _first_weights(rng: np.random.Generator, inputs: int, states: int, nets: int) -> Weights:
    """The output starts at zero, so a Taylor model starts as its polynomial."""
    time = 2 * rng.normal(size=(nets, UNITS))
    return Weights(
        inputs=rng.normal(size=(inputs, nets, UNITS)) / np.sqrt(inputs),
        time=time,
        bias=-time * rng.random((nets, UNITS)),
        output=np.zeros((states, UNITS)),
        offset=np.zeros(states),
    )


def _reach(system: System, domain: Domain, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each state on pilot trajectories, which enter no loss."""
    times = np.linspace(*domain.ranges["t"]["t"], 64)
    states, whole = solve(Solver(system, rtol=1e-6), domain, draw(domain, _PILOTS, rng), times)
    return states[whole].min(axis=(0, 1)), states[whole].max(axis=(0, 1))


def _widened(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Room for trajectories that the pilots missed. A state that kept its sign keeps it."""
    margin = (high - low) / 4
    below = np.where(low >= 0, np.maximum(low - margin, low / 2), low - margin)
    return below, np.where(high <= 0, np.minimum(high + margin, high / 2), high + margin)
