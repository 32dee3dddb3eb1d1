"""Trains the weights of a `StageNetwork` on sampled steps of the true flow, by Levenberg-Marquardt."""

import numpy as np

from ..learned.stage_network import StageNetwork, dense_shapes
from ..measure.accuracy import DIVERGED
from ..optimise.levenberg_marquardt import LeastSquares
from .examples import Examples
from .layers import Layer
from .settings import SETTINGS

# Classical weights are a good start, so the first steps may be nearly Gauss-Newton's.
_FIRST_DAMPING = 1e-4
# No example counts for more than this many times the 99% quantile, or a few that explode would drown the rest.
_CAP = 30
# Easy examples keep this share of the mean odds, and those that were hard in the last round this share of theirs.
_LEAST_ODDS, _KEPT_ODDS = 0.3, 0.7
# A tape of this many values stays in the processor's cache.
_TAPE_VALUES = 200_000
# Errors at this level of what is allowed will fail, whatever further rounds do.
_HOPELESS = 2.0


class Tape:
    """A network's shape on a set of examples, with the carry of every stage kept for the backward sweep.

    `moves` is each stage's d. `basis` holds `dense_shapes` at each example's fraction, and `members` is the 0-1 matrix
    from groups to variables. `flat` is all the weights and then all the mixes.
    """

    def __init__(self, layer: Layer, network: StageNetwork, examples: Examples) -> None:
        self.layer, self.network, self.examples = layer, network, examples
        self.stages, self.count, self.size = len(network.weights), len(examples.x), len(examples.target)
        self.groups = np.array(network.groups)
        self.members = np.eye(self.groups.max() + 1)[:, self.groups]
        self.dense = bool(network.mixes or (examples.fraction < 1).any())
        # For times within the step, a last stage with a = b = 0 gives f at the end.
        self.rows = np.zeros((self.stages + self.dense, layer.roles * self.count + 1))
        self.rows[:, -1] = [network.renews(i) for i in range(len(self.rows))]
        self.carries = np.zeros((len(self.rows) + 1, layer.width, len(examples.h)))
        self.carries[0, : self.count] = examples.x
        self.moves = self.carries[1:, self.count : self.count + self.size]
        self.fixed = np.vstack([examples.p, examples.h / self.stages])
        if self.dense:
            shapes = dense_shapes(len(network.mixes))
            self.basis = shapes @ examples.fraction ** np.arange(shapes.shape[1])[:, None]
            self.basis[1:3] *= examples.h
            self.basis[3:] *= self.fixed[-1]
        self._current: np.ndarray | None = None

    def misses(self, flat: np.ndarray) -> np.ndarray:
        """The network's states less the true ones, as `(state, example)`."""
        weights, mixes = _split(self.network, flat)
        self.rows[: self.stages, :-1] = weights[:, :, self.groups].reshape(self.stages, -1)
        self.layer.forward(self.rows, self.carries, self.fixed)
        self._current, states = flat, self.carries[self.stages, : self.size]
        if self.dense:
            start, (rise, first, last, *bubbles) = self.examples.x[: self.size], self.basis
            states = start + rise * (states - start) + first * self.moves[0] + last * self.moves[-1]
            self._mixes = mixes[:, :, self.groups[: self.size]]
            for bubble, mix in zip(bubbles, self._mixes, strict=True):
                states += bubble * np.einsum("si,sie->ie", mix, self.moves)
        return np.asarray(states - self.examples.target)

    def jacobian(self, flat: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The derivative of each example's miss along its direction, as `(example, weight)`."""
        if flat is not self._current:
            self.misses(flat)
        blocks = []
        if self.dense:
            rise, first, last = self.basis[:3]
            shares = self._mixes.transpose(1, 2, 0) @ self.basis[3:]
            shares[0] += first
            shares[-1] += last
            pushes = np.zeros_like(self.carries[1:])
            pushes[:, self.count : self.count + self.size] = shares * directions
            pushes[self.stages - 1, : self.size] = rise * directions
            seeds: list[np.ndarray | None] = list(pushes)
            along = self.members[:, : self.size] @ (self.moves * directions)
            blocks = [bubble * along for bubble in self.basis[3:]]
        else:
            push = np.zeros_like(self.carries[0])
            push[: self.size] = directions
            seeds = [*[None] * (self.stages - 1), push]
        slopes = self.layer.backward(self.rows, self.carries, self.fixed, seeds)[: self.stages]
        slopes = slopes.reshape(-1, self.count, slopes.shape[-1])
        if len(self.members) < self.count:
            slopes = self.members @ slopes
        return np.concatenate([block.reshape(-1, slopes.shape[-1]) for block in (slopes, *blocks)]).T


class StageFit:
    """Each round trains on a fresh draw from the examples, in which those that are missed most are likeliest.

    An example gives one residual: its miss along a random direction. One backward sweep then yields the whole
    Jacobian, however many states there are.
    """

    def __init__(self, layer: Layer, network: StageNetwork, examples: Examples, rng: np.random.Generator) -> None:
        self.layer, self.network, self.rng = layer, network, rng
        self._damping = _FIRST_DAMPING
        self.use(examples)

    def use(self, examples: Examples) -> None:
        self.examples, self._odds = examples, np.zeros(len(examples.h))

    def ends(self, x: np.ndarray, p: np.ndarray, h: float) -> np.ndarray:
        """The states after a step from each of these points."""
        ones, zeros = np.ones(x.shape[1]), np.zeros((len(self.examples.target), x.shape[1]))
        return self._misses(_flattened(self.network), Examples(x, p, h * ones, ones, zeros, zeros))

    def train(self, rounds: int) -> StageNetwork:
        """Ends early if a round gains little, or too little to bring the errors near what is allowed."""
        flat = best = _flattened(self.network)
        errors = self._errors(flat)
        level = lowest = _level(errors)
        for done in range(rounds):
            flat = self._round(flat, errors)
            errors = self._errors(flat)
            before, level = lowest, _level(errors)
            if level < lowest:
                best, lowest = flat, level
            # A round that explodes on other examples meets those in the next.
            stalled = (1 - SETTINGS.stall) * before < level < 2 * before
            if done and (stalled or lowest * (lowest / before) ** 2 > _HOPELESS):
                break
        weights, mixes = _split(self.network, best)
        self.network = self.network.model_copy(update={"weights": weights.tolist(), "mixes": mixes.tolist()})
        return self.network

    def _misses(self, flat: np.ndarray, examples: Examples) -> np.ndarray:
        count = len(examples.h)
        size = max(_TAPE_VALUES // self.layer.width // len(self.network.weights), 64)
        pieces = np.split(np.arange(count), range(size, count, size))
        with np.errstate(all="ignore"):
            return np.hstack([Tape(self.layer, self.network, examples.take(rows)).misses(flat) for rows in pieces])

    def _errors(self, flat: np.ndarray) -> np.ndarray:
        misses = np.fmin(np.abs(self._misses(flat, self.examples)), DIVERGED)
        return np.minimum((misses / self.examples.allowed).max(axis=0), DIVERGED)

    def _round(self, flat: np.ndarray, errors: np.ndarray) -> np.ndarray:
        cap = _CAP * np.quantile(errors, 0.99, method="lower") + 1e-30
        odds = np.where(errors < DIVERGED, np.minimum(errors, cap) + 1e-30, 0)
        if not odds.any():
            return flat
        self._odds = np.maximum(_KEPT_ODDS * self._odds, odds / odds.mean() + _LEAST_ODDS) * (odds > 0)
        count = int(np.clip(SETTINGS.residuals_per_weight * len(flat), *SETTINGS.residuals))
        chosen = self.rng.choice(len(odds), count, p=self._odds / self._odds.sum())
        examples = self.examples.take(chosen)
        directions = self.rng.standard_normal(examples.target.shape)
        directions *= np.minimum(cap / (errors[chosen] + 1e-30), 1) / np.linalg.norm(directions, axis=0)
        directions /= examples.allowed
        tape = Tape(self.layer, self.network, examples)
        problem = LeastSquares(
            lambda flat: np.einsum("ie,ie->e", tape.misses(flat), directions),
            lambda flat: tape.jacobian(flat, directions),
            flat,
            self._damping,
        )
        for _ in range(SETTINGS.iterations):
            problem.step()
        self._damping = min(float(problem.damping.value), _FIRST_DAMPING)
        return problem.weights


def _level(errors: np.ndarray) -> float:
    """A mean that follows the tail, as the promise does."""
    return float(np.mean(errors**4) ** 0.25) + 1e-30


def _flattened(network: StageNetwork) -> np.ndarray:
    return np.append(network.weights, network.mixes)


def _split(network: StageNetwork, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the stages, and of the mixes."""
    stages, roles, groups = len(network.weights), len(network.weights[0]), len(network.weights[0][0])
    edge = stages * roles * groups
    return flat[:edge].reshape(stages, roles, groups), flat[edge:].reshape(-1, stages + 1, groups)
