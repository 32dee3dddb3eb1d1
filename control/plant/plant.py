"""A task's plant as the planner and the estimator see it: its flow map, its typical sizes and its constraints."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.task import task_of
from ...surrogate.solver.solver import Solver
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.graph import Node, apply, if_less, maximum
from ...surrogate.symbolic.program import Groups
from .flow_call import FlowCall, flow_programs
from .scales import survey

# A constraint counts as met within this share of its typical size.
TOLERANCE = 1e-4
# Outside a surrogate's ranges, a plan whose period takes the solver more steps than this is given up.
_FALLBACK_STEPS = 1_000


class Plant:
    """`constraints` are the excesses of the hard constraints, each in units of its typical size."""

    def __init__(self, flow: FlowMap) -> None:
        self.flow, self.system = flow, flow.system
        self.task = task = task_of(flow.system)
        self.solver = flow if isinstance(flow, Solver) else Solver(flow.system, rtol=1e-6, max_steps=_FALLBACK_STEPS)
        self.scales = survey(flow.system, self.solver)
        self.periods = {flow.system.states.index(name): period for name, period in flow.system.periods().items()}
        self.logarithmic = np.array([self._is_logarithmic(*pair) for pair in task.constraints], bool)
        self.constraints = [self._normalised(i) for i in range(len(task.constraints))]

    def flow_call(
        self,
        row: Sequence[Node] | Groups,
        outputs: Callable[[list[Node]], Sequence[Node]],
        wrt: Sequence[Node] = (),
        *,
        whole: bool = False,
        lanes: int | None = None,
        bound: Mapping[Node, Node] | None = None,
        by_columns: bool = False,
    ) -> FlowCall:
        """`outputs` of the state after the time ELAPSED, or after a `whole` period, with their slopes in `wrt`.

        `row` lists the variables of an input row, or of each of several groups. `bound` gives formulas for the flow
        map's arguments that are not among them. `by_columns` trades speed for less code.
        """
        groups = row if isinstance(row, Mapping) else {"row": row}
        flows = [self.flow] if self.flow is self.solver else [self.flow, self.solver]
        programs = flow_programs(flows, groups, outputs, bound or {}, self.task.period if whole else None)
        return FlowCall(programs, wrt, lanes, by_columns)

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
        return _log(smaller / larger) if larger.op == "const" else -_log(larger / smaller)


def plant_of(flow: FlowMap) -> Plant:
    """The same object for the same flow map, so that what is compiled for it can be shared."""
    if not isinstance(flow, FlowMap):
        raise InputError("A controller needs a flow map: give train(system) or Solver(system).")
    return _plant_of(_Identity(flow))


class _Identity:
    """Keys a cache by which flow map it is, since comparing weights is slow."""

    def __init__(self, flow: FlowMap) -> None:
        self.flow = flow

    def __hash__(self) -> int:
        return id(self.flow)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.flow is self.flow


@functools.lru_cache(maxsize=8)
def _plant_of(key: _Identity) -> Plant:
    return Plant(key.flow)


def _log(ratio: Node, knee: float = 1e-6) -> Node:
    """Continued as a straight line below the knee, so that it is finite and has a slope everywhere."""
    return if_less(ratio, knee, math.log(knee) + ratio - knee, apply("log", maximum(ratio, knee)))
