"""Calls a flow map from a procedure. Rows outside a surrogate's ranges are done again by the solver."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.arguments import ELAPSED
from ...surrogate.symbolic.graph import ZERO, Node, if_less, ordered, variables
from ...surrogate.symbolic.procedure import Array, Index, is_nan, local, loop, run, scratch, table, when
from ...surrogate.symbolic.program import Groups, Program

# Above this many operations times columns, a whole Jacobian takes LLVM longer than an episode would gain by it.
_LARGEST_JACOBIAN = 100_000
# A program that may take this many passes is an adaptive solver, which takes few within one control period.
_ADAPTIVE, _TYPICAL_PASSES = 1_000, 4
# The measured time of an operation on one of many rows in vectors, beside that on a single row.
_VECTOR_SHARE = 0.4


def flow_programs(
    flows: Sequence[FlowMap],
    groups: Groups,
    outputs: Callable[[list[Node]], Sequence[Node]],
    bound: Mapping[Node, Node],
    period: float | None,
) -> list[Program]:
    """From `groups` to "values". Outside its domain, each flow map but the last gives NaN as its first value."""
    programs = []
    for flow in flows:
        program = flow.program() if period is None else flow.program_at(period)
        values = list(outputs(list(program.outputs["x"])))
        if flow is not flows[-1]:
            values[0] += if_less(0, flow.domain.indicator(program.inputs), 0, math.nan)
        program = replace(program, inputs=groups, outputs={"values": values}, resumable=False).substituted(bound)
        programs.append(program if period is None else program.substituted({ELAPSED: period}))
    return programs


class FlowCall:
    """`call(rows, values)`, or with slopes `call(rows, values, slopes)`, returns how many rows the solver did again.

    `rows` is an array, or one for each group. `values` is `(rows, outputs)` and `slopes` is `(rows, outputs, wrt)`.
    For a single row, leave out the first axis of both.
    """

    def __init__(self, programs: Sequence[Program], wrt: Sequence[Node], lanes: int | None, by_columns: bool) -> None:
        first, *others = programs
        by_columns = by_columns or len(ordered(first.roots())) * len(wrt) > _LARGEST_JACOBIAN
        self._first = _Evaluator(first, wrt, lanes, by_columns)
        # The solver's part is seldom run, so it is compiled as little code.
        self._fallback = _Evaluator(others[0], wrt, 1, by_columns=True) if others else None

    @property
    def work(self) -> float:
        """An estimate for one row, in scalar operations."""
        return self._first.work

    def work_done(self, rows: int, outside: Node) -> Node:
        return rows * self.work + outside * (self._fallback.work if self._fallback else 0.0)

    def __call__(self, rows: Array | Mapping[str, Array], values: Array, slopes: Array | None = None) -> Node:
        groups = rows if isinstance(rows, Mapping) else {"row": rows}
        if len(values.shape) == 1:
            values, slopes = values[None], None if slopes is None else slopes[None]
        self._first(groups, values, slopes)
        if self._fallback is None:
            return ZERO
        outside = local()
        with loop(values.shape[0]) as r, when(is_nan(values[r, 0])):
            self._fallback(_row(groups, r), values[r][None], None if slopes is None else slopes[r][None])
            outside.value += 1
        return outside.value


class _Evaluator:
    def __init__(self, program: Program, wrt: Sequence[Node], lanes: int | None, by_columns: bool) -> None:
        self._columns, self._lanes = len(wrt) if by_columns else 0, lanes
        if self._columns:
            # One directional derivative, run on a row for each column of the Jacobian.
            direction = variables("direction", len(wrt))
            program, (slopes,) = program.with_tangents("values", [dict(zip(wrt, direction, strict=True))])
            inputs, outputs = {**program.inputs, "direction": direction}, {**program.outputs, "slopes": slopes}
            program = replace(program, inputs=inputs, outputs=outputs)
        elif wrt:
            program = program.with_jacobians("values", {"slopes": wrt})
        self._program = program
        passes = program.passes if program.passes < _ADAPTIVE else _TYPICAL_PASSES
        operations = len(ordered(program.for_evaluation().roots())) * max(passes, 1) * max(self._columns, 1)
        self.work = operations * (1.0 if lanes == 1 and not self._columns else _VECTOR_SHARE)

    def __call__(self, groups: Mapping[str, Array], values: Array, slopes: Array | None) -> None:
        if slopes is None or not self._columns:
            outputs = {"values": values} if slopes is None else {"values": values, "slopes": slopes}
            run(self._program, groups, outputs, lanes=self._lanes)
            return
        repeated, directions = scratch(self._columns, len(self._program.outputs["values"])), np.eye(self._columns)
        with loop(values.shape[0]) as r:
            inputs = {**_row(groups, r), "direction": table(directions)}
            run(self._program, inputs, {"values": repeated, "slopes": slopes[r].T})
            values[r] = repeated[0]


def _row(groups: Mapping[str, Array], r: Index) -> dict[str, Array]:
    """Groups with one axis are shared by all rows."""
    return {name: array[r] if len(array.shape) == 2 else array for name, array in groups.items()}
