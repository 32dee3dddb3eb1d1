"""The output "x" of a program together with its Jacobians, at a bounded cost in compilation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..symbolic.graph import Node, if_less, ordered, variables
from ..symbolic.program import Program
from ..symbolic.sparsity import bits, colours
from .kernel import Kernel, Listing
from .llvm.machine import cached_listing

# Operations times columns. Beyond this, one kernel computes a few columns and runs several times.
_BUDGET = 8000


class _Plan(NamedTuple):
    """With `colours`, the kernel computes `width` of them at once, and `pattern` lists each row's columns."""

    listing: Sequence[Any]
    widths: list[int]
    colours: list[int] | None = None
    pattern: Sequence[list[int]] = ()
    width: int = 0


def _planned(program: Program, wrt: Sequence[str], dtype: np.dtype) -> _Plan:
    plan = _Plan((), [len(program.inputs[group]) for group in wrt])
    columns = [node for group in wrt for node in program.inputs[group]]
    affordable = max(_BUDGET // len(ordered(program.for_evaluation().roots())), 1)
    if len(columns) <= affordable:
        program = program.with_jacobians("x", {group: program.inputs[group] for group in wrt})
    else:
        pattern = program.pattern("x", columns)
        count = max(coloured := colours(pattern, len(columns))) + 1
        width = math.ceil(count / math.ceil(count / affordable))
        plan = plan._replace(colours=coloured, pattern=list(map(bits, pattern)), width=width)
        seeds = [variables(f"seed{i}/", len(columns)) for i in range(width)]
        program, derivatives = program.with_tangents("x", [dict(zip(columns, s, strict=True)) for s in seeds])
        inputs = {**program.inputs, "seeds": [node for seed in seeds for node in seed]}
        outputs = {"x": program.outputs["x"], "columns": [node for nodes in derivatives for node in nodes]}
        program = replace(program, inputs=inputs, outputs=outputs)
    first = program.outputs["x"][0]
    outputs = {name: [nan_with(first, node) for node in nodes] for name, nodes in program.outputs.items()}
    return plan._replace(listing=Listing.of(replace(program, outputs=outputs), dtype))


class JacobianKernel:
    """A large program loops over its columns. Those that no state has in common are computed as one.

    `key` stands for all three arguments in the cache, as for `Kernel.cached`.
    """

    def __init__(self, build: Callable[[], Program], wrt: Sequence[str], dtype: np.dtype, key: str | None) -> None:
        plan = _Plan(*cached_listing(key, lambda: _planned(build(), wrt, dtype)))
        self._kernel, self._widths, self._seeds = Kernel(Listing(*plan.listing)), plan.widths, None
        if plan.colours is not None:
            self._colours = np.array(plan.colours)
            self._nonzero = np.zeros((len(plan.pattern), len(plan.colours)), dtype)
            for row, columns in zip(self._nonzero, plan.pattern, strict=True):
                row[columns] = 1
            runs = math.ceil((self._colours.max() + 1) / plan.width)
            self._seeds = (np.arange(runs * plan.width)[:, None] == self._colours).astype(dtype).reshape(runs, -1)

    def results(self, inputs: Sequence[np.ndarray], rows: int, times: tuple[int, ...]) -> list[np.ndarray]:
        """As `Kernel.results`: the state, then each Jacobian with its rows joined."""
        kernel = self._kernel
        if self._seeds is None:
            return kernel.results(inputs, rows, times)
        runs, size = len(self._seeds), kernel.outputs["x"]
        x, columns = (np.empty((rows, runs, *times, count), kernel.dtype) for count in kernel.outputs.values())
        # The longer of the two axes fills the lanes.
        if rows < runs:
            for i in range(rows):
                row = [array[i : i + 1] if array.ndim > 1 and len(array) > 1 else array for array in inputs]
                kernel.run((*row, self._seeds, x[i], columns[i]), runs, *times)
        else:
            for i, seeds in enumerate(self._seeds):
                kernel.run((*inputs, seeds, x[:, i], columns[:, i]), rows, *times)
        by_colour = np.moveaxis(columns, 1, -2).reshape(rows, *times, runs * columns.shape[-1] // size, size)
        jacobian = by_colour.swapaxes(-1, -2)[..., self._colours] * self._nonzero
        blocks = np.split(jacobian, np.cumsum(self._widths), axis=-1)[:-1]
        return [x[:, 0].copy(), *(block.reshape(rows, *times, size * block.shape[-1]) for block in blocks)]


def nan_with(value: Node, node: Node) -> Node:
    """A derivative that is zero by its structure must still be NaN in a row that is."""
    return if_less(value, math.inf, node, math.nan) if node.op == "const" else node
