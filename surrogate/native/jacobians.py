"""The output "x" of a program together with its Jacobians, at a bounded cost in compilation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..symbolic.graph import Node, if_less, ordered, variables
from ..symbolic.program import Program
from .kernel import Kernel

# Operations times columns. Beyond this, one kernel computes a few columns and runs several times.
_BUDGET = 8000


class JacobianKernel:
    def __init__(self, program: Program, wrt: Sequence[str], dtype: np.dtype) -> None:
        self._widths = [len(program.inputs[group]) for group in wrt]
        columns = [node for group in wrt for node in program.inputs[group]]
        passes = min(len(columns), math.ceil(len(columns) * len(ordered(program.for_evaluation().roots())) / _BUDGET))
        self._seeds = None
        if passes <= 1:
            program = program.with_jacobians("x", {group: program.inputs[group] for group in wrt})
        else:
            width = math.ceil(len(columns) / passes)
            seeds = [variables(f"seed{i}/", len(columns)) for i in range(width)]
            program, derivatives = program.with_tangents("x", [dict(zip(columns, s, strict=True)) for s in seeds])
            inputs = {**program.inputs, "seeds": [node for seed in seeds for node in seed]}
            outputs = {**program.outputs, **{f"column{i}": nodes for i, nodes in enumerate(derivatives)}}
            program = replace(program, inputs=inputs, outputs=outputs)
            count = math.ceil(len(columns) / width)
            self._seeds = np.eye(count * width, len(columns), dtype=dtype).reshape(count, -1)
        first = program.outputs["x"][0]
        outputs = {name: [_nan_with(first, node) for node in nodes] for name, nodes in program.outputs.items()}
        self._kernel = Kernel(replace(program, outputs=outputs), dtype)

    def results(self, inputs: Sequence[np.ndarray], rows: int, times: tuple[int, ...]) -> list[np.ndarray]:
        """As `Kernel.results`: the state, then each Jacobian with its rows joined."""
        if self._seeds is None:
            return self._kernel.results(inputs, rows, times)
        size, width = self._kernel.outputs["x"], len(self._kernel.outputs) - 1
        x = np.empty((rows, *times, size), self._kernel.dtype)
        columns = np.empty((len(self._seeds), width, *x.shape), x.dtype)
        for seeds, block in zip(self._seeds, columns, strict=True):
            self._kernel.run((*inputs, seeds, x, *block), rows, *times)
        joined = np.moveaxis(columns.reshape(len(self._seeds) * width, *x.shape), 0, -1)
        blocks = np.split(joined, np.cumsum(self._widths), axis=-1)[:-1]
        return [x, *(block.reshape(rows, *times, size * block.shape[-1]) for block in blocks)]


def _nan_with(value: Node, node: Node) -> Node:
    """A derivative that is zero by its structure must still be NaN in a row that is."""
    return if_less(value, math.inf, node, math.nan) if node.op == "const" else node
