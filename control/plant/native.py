"""Calls the model's kernels from Numba."""

import numpy as np

from ...surrogate.native.from_numba import call_kernel
from ..compiled import compiled


@compiled
def evaluate(kernel: int, inputs: np.ndarray, outputs: np.ndarray, first: int, count: int) -> None:
    call_kernel(kernel, count, (inputs[first:], outputs[first:]))


@compiled
def evaluate_flow(flow: int, solver: int, inputs: np.ndarray, outputs: np.ndarray, first: int, count: int) -> int:
    """Rows outside the flow map's domain (output 0 says so) are done again by the solver. Returns how many."""
    evaluate(flow, inputs, outputs, first, count)
    outside, begin = 0, first
    for row in range(first, first + count + 1):
        if row == first + count or outputs[row, 0] != 0:
            if begin < row:
                evaluate(solver, inputs, outputs, begin, row - begin)
                outside += row - begin
            begin = row + 1
    return outside
