"""One stage of a `StageNetwork`, forwards and backwards: the training step, for any number of stages.

Both directions are scalar graphs. The host runs them as native kernels in float64. An accelerator runs the
backward one, which gives the Jacobian, in float32 and in operations that Metal has.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ..learned.dynamics import Dynamics
from ..learned.stage_network import Carry, stage
from ..model.system import System, model_path, read_model_file
from ..native.kernel import Kernel
from ..symbolic.graph import Function, variables
from ..symbolic.program import Program
from ..symbolic.reverse import pull_back

if TYPE_CHECKING:
    import jax


class Layer:
    """Arrays have the samples on their last axis. A carry is the fields of `Carry`, joined.

    `fixed` holds p and the length k. A row of `weights` holds each role for each variable, then the flag `renew`.
    `device` is None for the host.
    """

    def __init__(self, dynamics: Dynamics, implicit: bool, device: jax.Device | None = None) -> None:
        count = len(dynamics.x)
        self.roles, self.device = 4 if implicit else 2, device
        carry = Carry(
            *(variables(f"{name}/", len(part)) for name, part in Carry.first(dynamics.x, implicit)._asdict().items())
        )
        roles = [variables(f"weight{i}/", count) for i in range(self.roles)]
        k, renew = variables("layer", 2)
        before, after = [*chain(*carry)], [*chain(*stage(dynamics, carry, roles, k, renew))]
        self.width = len(before)
        inputs = {"weights": [*chain(*roles), renew], "carry": before, "fixed": [*dynamics.p, k]}
        self._forward = Kernel(Program(inputs, {"carry": after}))
        adjoint = variables("adjoint", self.width)
        pulled = pull_back(after, adjoint, [*before, *chain(*roles)])
        outputs = {"adjoint": pulled[: self.width], "slopes": pulled[self.width :]}
        self._backward = Program(inputs | {"adjoint": adjoint}, outputs)
        self._checked = False

    def forward(self, weights: np.ndarray, tape: np.ndarray, fixed: np.ndarray) -> None:
        """Fills `tape[1:]` with the carry after each stage."""
        carries, run, samples, fixed = list(tape.swapaxes(1, 2)), self._forward.run, tape.shape[2], fixed.T
        for row, before, after in zip(weights, carries, carries[1:], strict=False):
            run((row, before, fixed, after), samples)

    def backward(self, weights: np.ndarray, tape: np.ndarray, fixed: np.ndarray, seeds: Sequence[Any]) -> np.ndarray:
        """The derivatives of one residual for each sample, as `(stage, weight, sample)`.

        `seeds[i]` is its direct derivative in the carry after stage i, or None if that is zero.
        """
        if self.device is not None:
            slopes = self._on_device(weights, tape, fixed, seeds)
            if np.isfinite(slopes).all():
                return slopes
            self.device = None  # These equations overflow in float32.
        slopes = np.empty((len(weights), weights.shape[1] - 1, tape.shape[2]))
        adjoint, spare, run = np.zeros_like(tape[0]), np.empty_like(tape[0]), self._native_backward.run
        for i in reversed(range(len(weights))):
            if seeds[i] is not None:
                adjoint += seeds[i]
            run((weights[i], tape[i].T, fixed.T, adjoint.T, spare.T, slopes[i].T), tape.shape[2])
            adjoint, spare = spare, adjoint
        return slopes

    @functools.cached_property
    def _native_backward(self) -> Kernel:
        return Kernel(self._backward)

    @functools.cached_property
    def device_step(self) -> Callable[..., Any]:
        """From a row of weights, the carry, `fixed`, the adjoint and its seed, to the next adjoint and the slopes."""
        import jax
        import jax.numpy as jnp

        from ..symbolic.metal_operations import PORTABLE

        program = self._backward.for_evaluation()
        function = Function([*chain(*program.inputs.values())], [*chain(*program.outputs.values())])

        def backward_step(weights: Any, carry: Any, fixed: Any, adjoint: Any, seed: Any) -> tuple[Any, Any]:
            values = function(chain(*map(jnp.unstack, (weights, carry, fixed, adjoint + seed))), PORTABLE)
            rows = [jnp.broadcast_to(jnp.asarray(value, carry.dtype), carry.shape[1:]) for value in values]
            return jnp.stack(rows[: self.width]), jnp.stack(rows[self.width :])

        return jax.jit(backward_step)

    def _on_device(self, weights: np.ndarray, tape: np.ndarray, fixed: np.ndarray, seeds: Sequence[Any]) -> np.ndarray:
        import jax

        from ..support.devices import float64, require_agreement

        with float64(False), np.errstate(over="ignore"):
            given = list(weights), list(tape[: len(weights)]), fixed, np.zeros_like(tape[0]), list(seeds)
            given = jax.tree.map(lambda array: array.astype(np.float32), given)
            rows, carries, constants, zero, pushes = jax.device_put(given, self.device)
            if not self._checked:
                require_agreement(self.device_step, (rows[-1], carries[-1], constants, zero, pushes[-1]), self.device)
                self._checked = True
            adjoint, slopes = zero, []
            for row, carry, seed in zip(rows[::-1], carries[::-1], pushes[::-1], strict=True):
                adjoint, found = self.device_step(row, carry, constants, adjoint, zero if seed is None else seed)
                slopes.append(found)
            return np.array(jax.device_get(slopes[::-1]), float)


def example_step(samples: int = 1_024) -> tuple[Callable[..., Any], tuple[np.ndarray, ...]]:
    """The device's step for the pendulum, and arguments for it, with which to try a device."""
    dynamics, rng = Dynamics.of(System.from_dict(read_model_file(model_path("pendulum")))), np.random.default_rng(0)
    layer = Layer(dynamics, implicit=False)
    rows = layer.width, len(dynamics.p) + 1, layer.width, layer.width
    shapes = [(layer.roles * len(dynamics.x) + 1,), *((count, samples) for count in rows)]
    return layer.device_step, tuple(rng.uniform(0.5, 1.5, shape).astype(np.float32) for shape in shapes)
