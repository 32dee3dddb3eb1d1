"""A model, its unknowns and its records: the cost of any values, on any flow map."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.scope import require_known
from ...surrogate.model.system import System
from ...surrogate.native.kernel import Kernel
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import Function, variable
from .least_squares import Evaluate, NormalEquations
from .noise import Noise
from .records import Records, given_nodes
from .recursion import shoot
from .row import row_kernel
from .unknowns import Unknowns

MAX_UNKNOWNS = 200

Gain = float | np.ndarray


def declared_unknowns(system: System, fixed: Mapping[str, float]) -> Unknowns:
    """The parameters, and then the starting values that `[initial]` does not give."""
    ranges = dict(system.spec.parameters)
    for state in system.states:
        if state not in system.initial:
            if state not in system.spec.states and f"{state}(0)" not in fixed:
                raise InputError(f"The start of {state} is unknown; give it in [initial], or its range in [states].")
            ranges[f"{state}(0)"] = system.spec.states.get(state, (0, 0))
    require_known("--fix", fixed, ranges, "unknown")
    for name, value in fixed.items():
        if not np.isfinite(value):
            raise InputError(f"--fix {name}: expected a finite number, got {value}.")
        ranges[name] = value, value
    if all(low == high for low, high in ranges.values()):
        raise InputError("There is nothing to estimate; give a range in [parameters] or [states], or fix less.")
    if len(ranges) > MAX_UNKNOWNS:
        raise InputError(
            f"A fit may have {MAX_UNKNOWNS} unknowns for each group; move some to [constants] or [initial]."
        )
    return Unknowns(list(ranges), *np.transpose(list(ranges.values())))


class Trace(NamedTuple):
    """For each row: the outputs, their derivatives in the unknowns, and the states."""

    fitted: np.ndarray
    slopes: np.ndarray
    states: np.ndarray


@dataclass(eq=False)
class Stage:
    """A flow map with its kernels, compiled when first needed."""

    flow: FlowMap
    kernels: dict[tuple[object, ...], Kernel] = field(default_factory=dict)

    def kernel(self, problem: Problem) -> Kernel:
        key = problem.system, problem.outputs, problem.noise
        if key not in self.kernels:
            self.kernels[key] = row_kernel(self.flow, *key)
        return self.kernels[key]


@dataclass(frozen=True, eq=False)
class Problem:
    """A trajectory that one of `stages` cannot follow, or that leaves its domain, goes on to the next.

    `scales` and `positive` steer the pull towards the data. `runs` counts the trajectories given to each stage,
    and `work`, once `metered`, the operations spent on each group.
    """

    system: System
    unknowns: Unknowns
    outputs: tuple[str, ...]
    noise: Noise
    records: Records
    stages: Sequence[Stage] = ()
    scales: np.ndarray | float = 1.0
    positive: np.ndarray | bool = False
    runs: dict[Stage, int] = field(default_factory=dict)
    work: np.ndarray = field(default_factory=lambda: np.empty(0))

    def evaluator(self, groups: np.ndarray, gain: Gain = 0.0, released: float = 0.0) -> Evaluate:
        """For `minimize`, with start i belonging to `groups[i]`."""
        gains = np.full(len(groups), gain)
        return lambda values, rows: self.measure(values, groups[rows], gains[rows], released)

    def measure(
        self, values: np.ndarray, groups: np.ndarray, gain: Gain = 0.0, released: float = 0.0
    ) -> NormalEquations:
        """At each measurement the state moves `gain` of the way to it: 1 restarts from the data, 0 never does.

        The share `released` of each record, from its beginning, is not pulled.
        """
        q = values.shape[1]
        sums = self._shoot(values, groups, gain, released, np.empty((0, 0)))
        return sums[:, 0], sums[:, 1 : 1 + q], sums[:, 1 + q : -1].reshape(-1, q, q)

    def metered(self) -> Problem:
        return replace(self, work=np.zeros(len(self.records)))

    def trace(self, values: np.ndarray, groups: np.ndarray, gain: float = 0.0) -> Trace:
        """Along `records.rows(groups)`. An output is 0 where it is not measured."""
        m, q = len(self.outputs), values.shape[1]
        trace = np.empty((np.diff(self.records.offsets)[groups].sum(), m * (1 + q) + len(self.system.states)))
        self._shoot(values, groups, gain, 0, trace)
        outputs = trace[:, : m * (1 + q)].reshape(-1, m, 1 + q)
        return Trace(outputs[..., 0], outputs[..., 1:], trace[:, m * (1 + q) :])

    def initial(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each starting state, followed by its derivatives in the unknowns."""
        function, constants, varying = _initial_function(self.system, self.unknowns.names)
        initial = np.tile(constants, (len(values), 1))
        initial[:, varying] = function.on_arrays(values.T, self.records.given[groups].T).T
        return initial.reshape(len(values), len(self.system.states), -1)

    @functools.cached_property
    def _pull(self) -> np.ndarray:
        count = len(self.system.states)
        return np.concatenate([np.broadcast_to(self.scales, count), np.broadcast_to(self.positive, count)])

    def _shoot(
        self, values: np.ndarray, groups: np.ndarray, gain: Gain, released: float, trace: np.ndarray
    ) -> np.ndarray:
        values, offsets, q = np.ascontiguousarray(values), self.records.offsets, values.shape[1]
        lengths = offsets[groups + 1] - offsets[groups]
        places = offsets[groups], offsets[groups + 1], np.cumsum(lengths) - lengths, (released * lengths).astype(int)
        spans, gains, initial = np.column_stack(places), np.full(len(groups), gain, float), self.initial(values, groups)
        sizes = len(self.system.parameters), len(self.outputs)

        def run(stage: Stage, chosen: slice | np.ndarray) -> np.ndarray:
            part = values[chosen]
            sums = np.empty((len(part), 2 + q + q * q))
            course = self.records.packed, spans[chosen], gains[chosen], self._pull
            shoot(stage.kernel(self).address, *course, part, initial[chosen], sizes, sums, trace)
            if len(self.work):
                np.add.at(self.work, groups[chosen], sums[:, -1])
            self.runs[stage] = self.runs.get(stage, 0) + len(part)
            return sums

        sums = run(self.stages[0], slice(None))
        for stage in self.stages[1:]:
            failed = np.flatnonzero(~np.isfinite(sums[:, 0]))
            if len(failed):
                sums[failed] = run(stage, failed)
        return sums


@functools.lru_cache(maxsize=16)
def _initial_function(system: System, names: tuple[str, ...]) -> tuple[Function, np.ndarray, np.ndarray]:
    unknowns = [variable(name) for name in names]
    states = [system.initial.get(state, variable(f"{state}(0)")) for state in system.states]
    entries = [node for state, row in zip(states, jacobian(states, unknowns), strict=True) for node in (state, *row)]
    varying = np.flatnonzero([node.op != "const" for node in entries])
    constants = np.array([node.label if node.op == "const" else 0.0 for node in entries])
    return Function([*unknowns, *given_nodes(system)], [entries[i] for i in varying]), constants, varying
