"""The residuals at collocation points: of the equations inside, and of the conditions on the edges."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..model.scope import CLOCK
from ..symbolic.calculus import jacobian
from ..symbolic.graph import ZERO, Function, dependents, ordered, substitute, variables
from ..symbolic.metal_operations import PORTABLE
from .model import Evolution
from .network import Layers, Network, scaled_fields
from .posedness import condition_size
from .reference import Solution

INSIDE, LEFT, RIGHT, START = range(4)
_EDGE, _LATE = 10.0, 0.5
# The share of the growth rate that counts, since it seldom lasts, and the largest weight that it may give.
_GROWTH, _MOST_GROWTH = 0.8, 100


class Loss:
    """A sample is a point and its kind, with one residual for each field. Calling it gives those residuals.

    Whatever does not depend on the network is computed beforehand, on the host and in float64.
    """

    def __init__(self, model: Evolution, network: Network, solutions: Sequence[Solution]) -> None:
        self.model, self.network = model, network
        self._streams = network.streams(model, model.order, [CLOCK])
        count, length = len(model.states), float(np.ptp(model.interval))
        inputs = variables("stream", count * (model.order + 2))
        physical = {
            jet: inputs[k * count + i] * (network.scale[i] * math.factorial(k) / length**k)
            + network.centre[i] * (k == 0)
            for k, row in enumerate(model.jets)
            for i, jet in enumerate(row)
        }
        sides = zip(inputs[-count:], model.rates, network.scale, strict=True)
        kinds = [[(change - rate / scale) * model.horizon for change, rate, scale in sides]]
        for end, conditions in zip((0, -1), model.conditions, strict=True):
            edges = [([s.x[end], s.t, *s.theta], s.jets[..., end], network.scale) for s in solutions]
            sizes = {i: max(condition_size(model, node, *edge) for edge in edges) for i, node in conditions.items()}
            kinds.append([conditions[i] / sizes[i] if i in sizes else ZERO for i in range(count)])
        starts = zip(model.jets[0], model.initial, network.scale, strict=True)
        kinds.append([ZERO if network.exact_start else (u - u0) / scale for u, u0, scale in starts])
        self.kinds = [kind for kind, nodes in enumerate(kinds) if any(node is not ZERO for node in nodes) or not kind]
        roots = substitute([node for kind in self.kinds for node in kinds[kind]], physical)
        order = ordered(roots)
        moving = dependents(order, inputs)
        needed = dict.fromkeys([*roots, *(arg for node in order if node in moving for arg in node.args)])
        known = [node for node in needed if node not in moving and node.op != "const"]
        stand_ins = variables("known", len(known))
        self._known = Function(model.arguments, [*known, ZERO])
        self._residuals = Function([*inputs, *stand_ins], substitute(roots, dict(zip(known, stand_ins, strict=True))))
        slopes = [row[i] for i, row in enumerate(jacobian(model.rates, model.jets[0]))]
        flat = substitute(slopes, {node: 0 for jet in model.jets[1:] for node in jet})
        self._growth = Function([*model.arguments, *model.jets[0]], flat)

    def draw(self, count: int, rng: np.random.Generator, guess: Network | None = None) -> dict[str, np.ndarray]:
        """Random samples, denser at early times and at the edges of every range."""
        model, early = self.model, self.network.onset / self.model.horizon
        unit = rng.random((2 + len(model.parameters), count))
        crowded = rng.random(unit.shape) < 0.5
        rim = np.sin(unit * np.pi / 2) ** 2
        rim[1] = early * np.expm1(unit[1] * math.log1p(1 / early))
        unit = np.where(crowded, rim, unit)
        kinds = np.array([*self.kinds, *[INSIDE] * (12 - len(self.kinds))])[np.arange(count) % 12]
        if START in self.kinds:
            kinds[11::12] = START
        unit[0, kinds == LEFT], unit[0, kinds == RIGHT], unit[1, kinds == START] = 0, 1, 0
        x, t = model.interval[0] + np.ptp(model.interval) * unit[0], model.period[0] + model.horizon * unit[1]
        points = np.vstack([x, t, model.spread_out(unit[2:].T).T])
        # An early residual is large, but acts for a short time.
        weights = np.where(kinds == INSIDE, ((unit[1] + early) / (1 + early)) ** _LATE, _EDGE)
        if guess is not None:
            weights = weights * self._amplification(guess, points)
        return {name: values.swapaxes(0, 1) for name, values in self._streams(points).items()} | {
            # A term such as 1/x may be undefined at an end, where the equation is not used.
            "known": np.nan_to_num(self._known.on_arrays(points).T, nan=0, posinf=0, neginf=0),
            "weights": (kinds[:, None] == self.kinds) * weights[:, None],
        }

    def _amplification(self, guess: Network, points: np.ndarray) -> np.ndarray:
        """Where a reaction is unstable, as ahead of a front, a residual grows for the time that is left."""
        model = self.model
        growth = self._growth.on_arrays(points, guess.evaluate(model, points)[0].T)
        exponent = _GROWTH * np.nan_to_num(growth).max(axis=0) * (model.period[1] - points[1])
        return np.exp(np.clip(exponent, 0, math.log(_MOST_GROWTH)))

    def __call__(self, layers: Layers, sample: dict[str, Any]) -> Any:
        fields = scaled_fields(jnp, layers, sample, self.model.order)
        residuals = self._residuals([*fields.ravel(), *sample["known"][:-1]], PORTABLE)
        return jnp.sum(sample["weights"][:, None] * jnp.stack(residuals).reshape(len(self.kinds), -1), axis=0)
