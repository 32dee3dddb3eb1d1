"""A batch of true plants: what the single and the vector environment share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..surrogate.model.system import System
from ..surrogate.model.task import named_numbers, task_of
from ..surrogate.support.errors import InputError, SolverError, shorten, suggest
from ..surrogate.support.files import PathLike
from ..surrogate.symbolic.graph import Function, Node

# Constraints are watched at this many instants a period, far more than a controller checks.
WATCHED = 64
_UNBOUNDED = float(np.finfo(np.float32).max)


class Plants:
    def __init__(self, model: System | PathLike, count: int) -> None:
        from ..surrogate.solver.solver import Solver  # registering the environments need not import JAX

        self.system = system = model if isinstance(model, System) else System.load(model)
        self.task = task = task_of(system)
        self._flow = Solver(system, rtol=1e-9, atol=1e-12).compile()
        self._times = np.linspace(0, task.period, WATCHED + 1) if task.constraints else np.array([task.period])
        self._outputs, self._cost, self._goal, self._excess = (
            Function(task.variables, nodes)
            for nodes in (list(system.output_nodes.values()), [task.cost], task.goal, task.excesses)
        )
        self._noisy = task.additive_noise.any() or task.log_noise.any()
        self.x, self.theta, self.u, self.setpoints = (
            np.zeros((count, len(nodes))) for nodes in (task.states, task.parameters, task.inputs, task.setpoints)
        )
        self.steps = np.zeros(count, int)
        self.excess = np.zeros((count, len(task.constraints)))
        self.action_space = Box(task.input_low, task.input_high, dtype=np.float64)
        exact = task.additive_noise + task.log_noise == 0
        bound = np.where(exact & [_is_unit(node) for node in system.output_nodes.values()], 1.0, _UNBOUNDED)
        self.observation_space = Box(-bound, bound, dtype=np.float64)

    @property
    def clock(self) -> np.ndarray:
        return self.system.t0 + self.task.period * self.steps

    def reset(self, rows: Sequence[int], rngs: Sequence[np.random.Generator], options: Mapping | None) -> None:
        task, system = self.task, self.system
        tables = {"parameters": system.parameters, "state": system.states, "setpoints": list(task.spec.setpoints)}
        options = dict(options or {})
        # A parameter may be given by its bare name.
        bare = {name: options.pop(name) for name in system.parameters if name in options and name not in tables}
        for key in options.keys() - tables:
            hint = suggest(str(key), [*tables, *system.parameters])
            raise InputError(f"options: unknown key {shorten(key)}. {hint}")
        count = len(self.x)
        parameters, state, setpoints = (
            named_numbers(f"options[{key!r}]", options.get(key), names, key.rstrip("s"), count)
            for key, names in tables.items()
        )
        parameters |= named_numbers("options", bare, system.parameters, "parameter", count)

        def overridden(drawn: Any, given: dict[int, np.ndarray], row: int) -> np.ndarray:
            return np.array([given[i][row] if i in given else value for i, value in enumerate(drawn)])

        for row in rows:
            self.theta[row] = overridden(task.draw_parameters(rngs[row], 1)[0], parameters, row)
            self.x[row] = overridden(task.draw_starts(rngs[row], self.theta[row, None])[0], state, row)
            self.setpoints[row] = overridden(task.spec.setpoints.values(), setpoints, row)
        self.u[rows], self.steps[rows] = task.rest, 0
        self.excess[rows] = self.evaluate(self._excess)[rows]

    def step(self, actions: Any) -> np.ndarray:
        """Holds the actions, clipped to their limits, for one period. Returns the rewards."""
        self.u = np.clip(self._checked(actions), self.task.input_low, self.task.input_high)
        rewards = -self.evaluate(self._cost)[:, 0]
        path = self._flow(self.x, self.theta, self._times, self.u, start=self.clock)
        if not np.isfinite(path).all():
            raise SolverError("The plant's state is no longer finite; check the equations and the input limits.")
        if self.task.constraints:
            held = np.hstack([self.theta, self.u, self.setpoints]).T[..., None]
            clock = self.clock[:, None] + self._times
            self.excess = self._excess.on_arrays(np.moveaxis(path, -1, 0), [clock], held).max(axis=-1).T
        self.x = path[:, -1].copy()
        self.steps += 1
        return rewards

    def observe(self, rngs: Sequence[np.random.Generator], rows: Sequence[int] | None = None) -> np.ndarray:
        """The outputs, with fresh noise in `rows` (default: all)."""
        outputs = self.evaluate(self._outputs)
        if self._noisy:
            for row in range(len(outputs)) if rows is None else rows:
                relative, absolute = rngs[row].standard_normal((2, outputs.shape[1]))
                outputs[row] *= np.exp(self.task.log_noise * relative)
                outputs[row] += self.task.additive_noise * absolute
        return outputs

    def info(self) -> dict[str, Any]:
        """Copies, with one entry a plant."""
        info: dict[str, Any] = {
            "parameters": dict(zip(self.system.parameters, self.theta.T.copy(), strict=True)),
            "state": dict(zip(self.system.states, self.x.T.copy(), strict=True)),
            "excess": self.excess.copy(),
        }
        if self.task.goal:
            info["is_success"] = (self.evaluate(self._goal) <= 0).all(axis=1)
        return info

    def evaluate(self, function: Function) -> np.ndarray:
        """A function of `task.variables` now, with one row a plant."""
        values = function.on_arrays(self.x.T, [self.clock], self.theta.T, self.u.T, self.setpoints.T)
        return np.ascontiguousarray(values.T)

    def _checked(self, actions: Any) -> np.ndarray:
        try:
            values = np.asarray(actions, float)
        except (TypeError, ValueError):
            values = np.empty(0)
        fits = values.shape == self.u.shape or (1 in self.u.shape and values.size == self.u.size)
        if not (fits and np.isfinite(values).all()):
            names = ", ".join(self.system.inputs)
            raise InputError(f"An action is one finite number for each of: {names}. Got {shorten(actions)}.")
        return values.reshape(self.u.shape)


def _is_unit(node: Node) -> bool:
    return node.op in ("sin", "cos", "tanh")
