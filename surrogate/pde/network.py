"""The network N(x, t, theta), and the field that it stands for:

    u = centre + scale * (N(x, t) + fade(t) * ((u0(x) - centre) / scale - N(x, t0)))

With fade(t0) = 1 the start is exact whatever the weights are. A plain PINN has fade = 0.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ..model.scope import CLOCK
from ..support.document import Record
from ..support.errors import InputError
from ..symbolic.calculus import push_forward
from ..symbolic.graph import ONE, Function, Node, apply, substitute
from .model import Evolution

Layers = Sequence[tuple[Any, Any]]
Matrix = Annotated[list[Annotated[list[float], Field(max_length=256)]], Field(min_length=2, max_length=257)]
# Points at a time, so that the layers stay in the processor's cache.
_CHUNK = 2048
# The start fades over this many times the onset.
_FADE = 5


def propagate(xp: Any, layers: Layers, streams: Any, order: int) -> Any:
    """The network's outputs and their derivatives, in NumPy or JAX.

    Along the first axis, `streams` holds Taylor coefficients in space up to `order`, then any first derivatives.
    """
    for depth, (weights, bias) in enumerate(layers):
        if streams.ndim == 2:
            # The gradient of a joint product would sum over samples and streams at once, which Metal cannot.
            z = [stream @ weights for stream in streams]
        else:
            z = list((streams.reshape(-1, len(weights)) @ weights).reshape(*streams.shape[:-1], -1))
        z[0] = z[0] + bias
        if depth == len(layers) - 1:
            break
        y = [xp.tanh(z[0])]
        slope = [1 - y[0] * y[0]]
        for k in range(1, order + 1):
            y.append(sum(j / k * z[j] * slope[k - j] for j in range(1, k + 1)))
            slope.append(-sum(y[j] * y[k - j] for j in range(k + 1)))
        streams = xp.stack(y + [slope[0] * change for change in z[order + 1 :]])
    return xp.stack(z)


class Network(Record):
    """Each layer is its rows of weights, then its biases. `onset` is the time scale of the earliest changes."""

    method: Literal["default", "pinn"]
    onset: float = Field(gt=0)
    centre: list[float]
    spread: list[Annotated[float, Field(gt=0)]]
    layers: list[Matrix] = Field(default=[], max_length=16)

    @property
    def exact_start(self) -> bool:
        return self.method != "pinn"

    @property
    def scale(self) -> np.ndarray:
        return 3 * np.array(self.spread)

    def features(self, model: Evolution) -> list[Node]:
        """What the network reads, each within [-1, 1]."""
        low, high = model.interval
        place, time = (model.x - low) / (high - low), (CLOCK - model.period[0]) / model.horizon
        space = [apply(op, math.tau * place) for op in ("cos", "sin")] if model.periodic else [2 * place - 1]
        early = self.onset / model.horizon
        shares = [time]
        if self.exact_start:
            shares.append(apply("log", 1 + time / early) / math.log1p(1 / early))
        for node, (least, most), wide in zip(model.theta, model.bounds, model.wide, strict=True):
            if least < most:
                shares.append(
                    apply("log", node / least) / math.log(most / least) if wide else (node - least) / (most - least)
                )
                # Most parameters are rates, and a solution feels a rate through its product with time.
                if self.exact_start:
                    shares.append(node / max(abs(least), abs(most)) * time)
        return space + [2 * share - 1 for share in shares]

    def streams(
        self, model: Evolution, order: int, along: Sequence[Node]
    ) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """All that does not depend on the weights, as a function of points whose rows are x, t and the parameters."""
        nodes = features = self.features(model)
        if self.exact_start:
            fade = apply("exp", (model.period[0] - CLOCK) / (_FADE * self.onset))
            start = [fade * (u - c) / s for u, c, s in zip(model.initial, self.centre, self.scale, strict=True)]
            nodes = [*features, *substitute(features, {CLOCK: model.period[0]}), *start, fade]
        rows = [nodes]
        for k in range(1, order + 1):
            rows += push_forward(rows[-1], [{model.x: np.ptp(model.interval) / k}])
        rows += push_forward(nodes, [{node: ONE} for node in along])
        function = Function(model.arguments, [node for row in rows for node in row])

        def at(points: np.ndarray) -> dict[str, np.ndarray]:
            values = function.on_arrays(points).reshape(len(rows), len(nodes), -1).swapaxes(1, 2)
            if not self.exact_start:
                return {"features": values}
            both, start, fade = np.split(values, [2 * len(features), -1], axis=2)
            return {"features": both.reshape(len(rows), -1, 2, len(features)), "start": start, "fade": fade}

        return at

    def with_weights(self, layers: Layers) -> "Network":
        return self.model_copy(update={"layers": [np.vstack(layer).tolist() for layer in layers]})

    def weights(self) -> Layers:
        return [(np.array(layer[:-1]), np.array(layer[-1])) for layer in self.layers]

    def evaluate(self, model: Evolution, points: np.ndarray, along: Sequence[Node] = ()) -> np.ndarray:
        """The fields, and then their derivatives `along` some arguments: stream by point by field."""
        streams, layers = self.streams(model, 0, along), self.weights()
        parts = np.array_split(points, 1 + points.shape[1] // _CHUNK, axis=1)
        values = self.scale * np.concatenate([scaled_fields(np, layers, streams(part), 0) for part in parts], axis=1)
        values[0] += self.centre
        return values

    def require_match(self, model: Evolution) -> None:
        sizes = [len(self.features(model)), *(len(layer[0]) for layer in self.layers)]
        if not (
            self.layers
            and sizes[-1] == len(self.centre) == len(self.spread) == len(model.states)
            and all(len(layer) == size + 1 for layer, size in zip(self.layers, sizes, strict=False))
            and all(len(row) == len(layer[0]) for layer in self.layers for row in layer)
        ):
            raise InputError("the network does not fit the equations.")


def scaled_fields(xp: Any, layers: Layers, streams: dict[str, Any], order: int) -> Any:
    """The streams of (u - centre) / scale."""
    outputs = propagate(xp, layers, streams["features"], order)
    if "fade" not in streams:
        return outputs
    now, then, fade = outputs[..., 0, :], outputs[..., 1, :], streams["fade"]
    # The product rule. The derivatives of `fade` in space are zero.
    return now + streams["start"] - fade[:1] * then - xp.concatenate([0 * fade[:1], fade[1:]]) * then[:1]
