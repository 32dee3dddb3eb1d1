"""Fits the network to the least-squares problems of sampled steps."""

from collections.abc import Container

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..learned.gate_network import Feature, Network, activation, feature_nodes
from ..learned.stepping import LENGTH
from ..model.system import System
from ..optimise.trainer import LevenbergMarquardt, optimise
from ..symbolic.graph import Function, Node
from .residuals import Steps, step_errors

SAMPLES = 1536
_MAX_CANDIDATES = 300
# The promise leaves out the hardest 1% of trajectories, so the loss need not chase the hardest steps.
_TAIL = 0.997


def capped(triangles: np.ndarray, errors: np.ndarray) -> np.ndarray:
    cap = np.quantile(errors, _TAIL) + 1e-300
    return triangles * (cap / np.maximum(errors, cap))[:, None, None]


def constant_gates(triangles: np.ndarray) -> np.ndarray:
    """The best gates that all samples share."""
    gates = np.zeros(triangles.shape[-1] - 1)
    for _ in range(2):
        rows = capped(triangles, step_errors(triangles, gates)).reshape(-1, len(gates) + 1)
        whiten = _whitening(rows[:, :-1])
        gates = whiten @ ((rows[:, :-1] @ whiten).T @ rows[:, -1])
    return gates


def _whitening(rows: np.ndarray) -> np.ndarray:
    """Makes the columns orthonormal. A slight ridge keeps gates small where the directions are alike."""
    norms = np.linalg.norm(rows, axis=0)
    inverse = (norms > 0) / np.where(norms > 0, norms, 1)
    gram = (rows * inverse).T @ (rows * inverse) + 1e-7 * np.eye(len(norms))
    return inverse[:, None] * np.linalg.inv(np.linalg.cholesky(gram)).T


def candidate_features(system: System, periods: Container[str], graded: bool) -> dict[Node, Feature]:
    """An angle is read only through f and df/dx, so that it has no edge."""
    candidates: dict[Node, Feature] = {}
    for kind, nodes in feature_nodes(system, LENGTH).items():
        for i, node in enumerate(nodes):
            angle = kind == "state" and node.label in periods
            if node.op != "const" and not angle and (graded or kind != "step"):
                candidates.setdefault(
                    node.args[0] if node.op == "neg" and node.args[0] in candidates else node, (kind, i)
                )
    return dict(list(candidates.items())[:_MAX_CANDIDATES]) or {system.rates[0]: ("rate", 0)}


def gate_residual(weights: tuple[Array, Array], sample: tuple[Array, Array, Array]) -> Array:
    (hidden, output), (features, matrix, target) = weights, sample
    units = activation(jnp.sum(hidden * features, axis=1), lax.rsqrt)
    gates = jnp.sum(output * jnp.concatenate([jnp.ones(1, units.dtype), units]), axis=1)
    return jnp.sum(matrix * gates, axis=1) - target


class GateProblem:
    """The samples for one mesh, drawn from a larger pool so that hard steps are well represented."""

    def __init__(
        self,
        system: System,
        candidates: dict[Node, Feature],
        steps: Steps,
        triangles: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        usable = np.flatnonzero(np.isfinite(triangles).all(axis=(1, 2)))
        errors = step_errors(triangles[usable], constant_gates(triangles[usable])) + 1e-300
        odds = np.minimum(errors, np.quantile(errors, _TAIL))
        odds = odds + 0.3 * odds.mean()
        chosen = np.resize(np.argsort(rng.exponential(size=len(odds)) / odds)[:SAMPLES], SAMPLES)
        steps, cap = steps.take(usable[chosen]), np.quantile(errors, _TAIL)
        weights = cap / np.maximum(errors[chosen], cap)
        triangles = triangles[usable[chosen]] * weights[:, None, None]
        self.gates = constant_gates(triangles)
        matrix, target = triangles[:, :-1, :-1], triangles[:, :-1] @ np.append(-self.gates, 1)
        size = np.sqrt(np.square(target).sum(axis=1).mean()) + 1e-300
        self.whiten = _whitening(matrix.reshape(-1, len(self.gates))) * size * SAMPLES**0.5
        self.matrix, self.target = matrix @ self.whiten / size, target / size
        self.floor = min(np.square(triangles[:, -1, -1] / size).mean(), 1e12)
        values = Function([*system.x, *system.p, LENGTH], list(candidates)).on_arrays(steps.x, steps.p, [steps.h])
        values[~(np.abs(values) < 1e30).all(axis=1)] = 0
        self.features = list(candidates.values())
        self.centre, spread = values.mean(axis=1), values.std(axis=1)
        self.gain = (spread > 1e-6 * np.abs(self.centre)) / np.maximum(spread, 1e-300) * (spread > 1e-30)
        self.values = (values.T - self.centre) * self.gain

    def select(self, count: int) -> list[int]:
        """Greedily, the features in which gates that are linear lower the loss most."""
        samples, _, gates = self.matrix.shape
        grams = (self.matrix.swapaxes(1, 2) @ self.matrix).reshape(samples, -1)
        pulls = (self.target[:, None] @ self.matrix)[:, 0]
        mass = np.trace(grams.reshape(-1, gates, gates), axis1=1, axis2=2) + 1e-30
        values, basis, chosen = self.values, [np.ones(samples)], list[int]()
        for _ in range(min(count, values.shape[1])):
            last = basis[-1]
            values = values - np.outer(last, (mass * last) @ values / (mass @ last**2 + 1e-30))
            curvature = ((values**2).T @ grams).reshape(-1, gates, gates) + 1e-6 * samples * np.eye(gates)
            pull = values.T @ pulls
            best = np.linalg.solve(curvature, pull[..., None])[..., 0]
            score = (best * pull).sum(axis=1)
            score[chosen] = -1
            chosen.append(int(score.argmax()))
            basis.append(values[:, chosen[-1]])
            pulls = pulls - basis[-1][:, None] * (grams.reshape(-1, gates, gates) @ best[chosen[-1]])
        return chosen

    def fit(self, features: int, width: int, rng: np.random.Generator, device: jax.Device) -> tuple[Network, float]:
        """The network, and how many times smaller its errors are than those of constant gates."""
        chosen = self.select(features)
        inputs = np.column_stack([np.ones(SAMPLES), self.values[:, chosen]])
        hidden = rng.normal(size=(width, len(chosen) + 1)) * 0.5 / np.sqrt(len(chosen) + 1)
        weights = hidden, np.zeros((len(self.gates), width + 1))
        optimiser = LevenbergMarquardt(60, stall=0.05)
        (hidden, output), loss = optimise(gate_residual, weights, (inputs, self.matrix, self.target), optimiser, device)
        slopes = hidden[:, 1:] * self.gain[chosen]
        hidden = np.column_stack([hidden[:, 0] - slopes @ self.centre[chosen], slopes])
        output = self.whiten @ output
        output[:, 0] += self.gates
        network = Network(features=[self.features[i] for i in chosen], hidden=hidden.tolist(), output=output.tolist())
        return network, ((1 + self.floor) / (loss + self.floor + 1e-12)) ** 0.5
