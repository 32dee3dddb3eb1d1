"""A task's equations as native kernels, which the planner and the estimator share.

Every kernel reads rows of `(x, previous u if needed, u, elapsed time, clock, parameters, error weights, set-points)`.
One that integrates exists twice, on the flow map and on `Solver`, and first tells whether the row is in the domain.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.arguments import ELAPSED
from ...surrogate.model.scope import CLOCK
from ...surrogate.model.task import task_of
from ...surrogate.native.kernel import Kernel
from ...surrogate.solver.solver import Solver
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.calculus import jacobian, taylor_coefficients
from ...surrogate.symbolic.graph import (
    ONE,
    ZERO,
    Node,
    absolute,
    apply,
    dot,
    free_variables,
    if_less,
    maximum,
    substitute,
    variables,
)
from ...surrogate.symbolic.program import Program
from .cost import expansion
from .scales import survey

# Far above what MPC is used for; the planner's memory grows with this product.
MAX_SLOPES = 20_000_000


class Model:
    def __init__(self, flow: FlowMap) -> None:
        self.flow, self.system = flow, flow.system
        self.task = task = task_of(flow.system)
        self._require_small()
        self.solver = flow if isinstance(flow, Solver) else Solver(flow.system, rtol=1e-6, max_steps=5_000)
        self.scales = survey(flow.system, self.solver)
        self.periods = {flow.system.states.index(name): period for name, period in flow.system.periods().items()}
        self.previous = variables("previous", len(task.inputs) if task.spec.rate_limits else 0)
        self.stage = [*task.states, *self.previous, *task.inputs]
        self.weight_spreads = np.array([s for i in range(len(task.states)) for s, _ in self._features(i, ZERO)])
        self.weights = variables("weight", len(self.weight_spreads))
        self._rest = [ELAPSED, CLOCK, *task.parameters, *self.weights, *task.setpoints]
        self.logarithmic = np.array([self._is_logarithmic(*pair) for pair in task.constraints], bool)
        self.constraints = [self._normalised(i) for i in range(len(task.constraints))]
        # A constraint on the inputs can break the moment they change.
        instant = not set(task.inputs).isdisjoint(free_variables(self.constraints))
        self.times = np.linspace(0, task.period, (task.spec.checks if self.constraints else 1) + 1)[1 - instant :]

    @functools.cached_property
    def planning_kernels(self) -> np.ndarray:
        """Addresses of the motion, its slopes, and the cost with its gradient and a convex Hessian."""
        task = self.task
        cost = if_less(0, ELAPSED, task.terminal_cost, task.cost) / self.scales.cost
        costs = self._address(Program({}, {"out": expansion(cost, self.stage)}), self.stage)

        def motion(x: list[Node]) -> list[Node]:
            return [*x, *task.inputs[: len(self.previous)], *self._later(self.constraints, x)]

        lanes = 1 if len(self.times) == 1 else None
        return np.array(
            [
                self._on_both(self.stage, motion, lambda values, _: values, [], lanes),
                self._on_both(self.stage, motion, lambda _, slopes: slopes, self.stage),
                [costs, costs],
            ]
        )

    @functools.cached_property
    def estimation_kernels(self) -> np.ndarray:
        """Addresses of the transition, and of the outputs and constraints, with their slopes in all that is unknown."""
        task = self.task
        leading, unknown = [*task.states, *task.inputs], [*task.states, *task.parameters, *self.weights]
        sensed = self._later([*self.system.output_nodes.values(), *self.constraints], task.states)
        sensors = self._address(Program({}, {"out": [*sensed, *_flat(jacobian(sensed, unknown))]}), leading)

        def transition(x: list[Node], slopes: list[Node]) -> list[Node]:
            sizes = [self._size(i, end) + 0.3 * absolute(end - task.states[i]) for i, end in enumerate(x)]
            rows = np.array(slopes, object).reshape(len(x), -1)
            return [*x, *sizes, *rows[:, : len(unknown)].flat, *rows[:, len(unknown) :].flat]

        return np.array([self._on_both(leading, lambda x: x, transition, [*unknown, *task.inputs]), [sensors, sensors]])

    def _on_both(
        self,
        leading: list[Node],
        of_state: Callable[[list[Node]], list[Node]],
        arranged: Callable[[list[Node], list[Node]], list[Node]],
        wrt: list[Node],
        lanes: int | None = None,
    ) -> list[int]:
        addresses = []
        for flow in [self.flow] if self.flow is self.solver else [self.flow, self.solver]:
            program = flow.program()
            inside = ONE if flow is self.solver else flow.domain.indicator(program.inputs)
            program = replace(program, outputs={"values": of_state(self._corrected(program.outputs["x"]))})
            if wrt:
                program = program.with_jacobians("values", {"slopes": wrt})
            outputs = arranged(list(program.outputs["values"]), list(program.outputs.get("slopes", ())))
            program = replace(program, outputs={"out": [inside, *outputs]}, resumable=False)
            addresses.append(self._address(program, leading, lanes))
        return [addresses[0], addresses[-1]]

    def _address(self, program: Program, leading: list[Node], lanes: int | None = None) -> int:
        return Kernel(replace(program, inputs={"row": [*leading, *self._rest]}), lanes=lanes).address

    def _later(self, nodes: Sequence[Node], x: Sequence[Node]) -> list[Node]:
        return substitute(nodes, {**dict(zip(self.task.states, x, strict=True)), CLOCK: CLOCK + ELAPSED})

    def _corrected(self, x: Sequence[Node]) -> list[Node]:
        weights = iter(self.weights)
        features = [[feature for _, feature in self._features(i, end)] for i, end in enumerate(x)]
        return [dot([next(weights) for _ in row], row, end) for row, end in zip(features, x, strict=True)]

    @functools.cached_property
    def _taylor(self) -> list[list[Node]]:
        return taylor_coefficients(self.system.x, self.system.rates, 2, ELAPSED)

    def _features(self, i: int, end: Node) -> list[tuple[float, Node]]:
        """The shapes that the model's error in state i may take, each with the prior spread of its weight.

        They are a steady push, a wrong gain of each input, a wrong pace, and the terms beyond the first and the
        second order in time, which a plant that is itself a discrete simulation gets wrong.
        """
        task = self.task
        move = end - task.states[i]
        push = self._size(i, task.states[i]) * (ELAPSED / task.period)
        reach = np.maximum(np.maximum(np.abs(task.input_low), np.abs(task.input_high)), 1e-100)
        features = [(0.1, push), *((0.1, push * u / size) for u, size in zip(task.inputs, reach, strict=True))]
        features.append((0.1, move))
        if self.scales.pace < 1:
            first, second = self._taylor[1][i], self._taylor[2][i]
            features += [(1.0, move - first), (1.0, move - first - second)]
        return features

    def _size(self, i: int, value: Node) -> Node:
        """A typical step of state i. A compartment that is nearly empty moves little, and so errs little."""
        step = float(self.scales.steps[i])
        return step * absolute(value) / (absolute(value) + step) if self.scales.positive[i] else ONE * step

    def _is_logarithmic(self, smaller: Node, larger: Node) -> bool:
        """A limit on an output with log-normal noise is a limit on a ratio."""
        outputs = zip(self.system.output_nodes.values(), self.task.log_noise, strict=True)
        relative = {node for node, noise in outputs if noise}
        sides = (smaller, larger), (larger, smaller)
        return any(output in relative and limit.op == "const" and limit.label > 0 for output, limit in sides)

    def _normalised(self, i: int) -> Node:
        if not self.logarithmic[i]:
            return self.task.excesses[i] / float(self.scales.constraints[i])
        smaller, larger = self.task.constraints[i]
        if larger.op == "const":
            return _log(smaller / larger)
        return -_log(larger / smaller)

    def _require_small(self) -> None:
        task, spec = self.task, self.task.spec
        size = len(task.states) + 2 * len(task.inputs)
        if (
            spec.lookahead * (spec.checks if task.constraints else 1) * (size + len(task.constraints)) * size
            > MAX_SLOPES
        ):
            raise InputError(f"A plan may have {MAX_SLOPES:,} derivatives; lower [control] lookahead or checks.")


def model_of(flow: FlowMap) -> Model:
    if not isinstance(flow, FlowMap):
        raise InputError("A controller needs a flow map: give train(system) or Solver(system).")
    return _model_of(_Identity(flow))


class _Identity:
    """Keys a cache by which flow map it is, since comparing weights is slow."""

    def __init__(self, flow: FlowMap) -> None:
        self.flow = flow

    def __hash__(self) -> int:
        return id(self.flow)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.flow is self.flow


_model_of = functools.lru_cache(maxsize=8)(lambda key: Model(key.flow))


def _flat(rows: Sequence[Sequence[Node]]) -> list[Node]:
    return [node for row in rows for node in row]


def _log(ratio: Node, knee: float = 1e-6) -> Node:
    """Continued as a straight line below the knee, so that it is finite and has a slope everywhere."""
    return if_less(ratio, knee, math.log(knee) + ratio - knee, apply("log", maximum(ratio, knee)))
