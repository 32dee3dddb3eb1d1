"""Any `Program` as a function of NumPy arrays, in vectorised native code."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..support.threads import in_threads
from ..symbolic.adjoint import Adjoint
from ..symbolic.graph import ordered
from ..symbolic.program import Program
from .llvm.adjoint import AdjointGenerator
from .llvm.codegen import Generator
from .llvm.machine import cached_listing, load, register_bits
from .llvm.transfer import FROM_ARRAYS

# Below this many operations on bytes, about 0.3 ms, waking a thread costs more than it saves.
_THREADED_WORK = 4e7
_TYPICAL_PASSES = 20


class Listing(NamedTuple):
    """A kernel before it is compiled, as plain data. `work` is a typical row's, in operations on bytes."""

    dtype: str
    inputs: dict[str, int]
    outputs: dict[str, int]
    lanes: int
    work: float
    ir: str
    quick: bool

    @classmethod
    def of(cls, program: Program, dtype: Any = np.float64, lanes: int | None = None, quick: bool = False) -> Self:
        program, dtype = program.for_evaluation(), np.dtype(dtype)
        if dtype not in (np.float32, np.float64):
            raise ValueError(f"A kernel works in float32 or float64, not in {dtype}.")
        bits, size = _arithmetic_bits(program, dtype), len(ordered(program.roots()))
        lanes = lanes or _best_lanes(size, bits, quick)
        inputs = {name: len(nodes) for name, nodes in program.inputs.items()}
        outputs = {name: len(nodes) for name, nodes in program.outputs.items()}
        work = bits / 8 * (size + 10) * min(program.passes + 1, _TYPICAL_PASSES)
        return cls(dtype.name, inputs, outputs, lanes, work, kernel_ir(program, dtype, lanes, quick), quick)


class Kernel:
    """`kernel(**groups)` gives the program's outputs by name.

    Each group is an array `(..., size)`, and leading axes broadcast. Empty groups may be left out.
    `lanes` rows run at once: give 1 to call with one row at a time. `quick` compiles several times
    sooner, to code that is several times slower.

    `address` is that of `void kernel(int64 rows, int64 times, Operand operands[])`, with one operand
    (see `transfer`) for each input and then each output, in the program's order. It stays valid.
    """

    def __init__(
        self, program: Program | Listing, dtype: Any = np.float64, lanes: int | None = None, quick: bool = False
    ) -> None:
        listing = program if isinstance(program, Listing) else Listing.of(program, dtype, lanes, quick)
        self.dtype, self.lanes = np.dtype(listing.dtype), listing.lanes
        self.inputs, self.outputs = listing.inputs, listing.outputs
        self.address = load(listing.ir, "kernel", listing.quick)
        self._enter = enter()
        self._threaded_rows = _THREADED_WORK / listing.work
        self._nothing = np.empty(0, self.dtype)

    @classmethod
    def cached(cls, key: str | None, build: Callable[[], Listing]) -> Self:
        """A later process then builds no graph, which for a large model takes longer than most calls."""
        return cls(Listing(*cached_listing(key, build)))

    def __call__(self, **groups: Any) -> dict[str, np.ndarray]:
        return self._evaluate(groups, ())

    def at_times(self, times: Any, **groups: Any) -> dict[str, np.ndarray]:
        """Outputs `(..., k, size)` for `k` rising values of the input "t", shared by all rows."""
        column = np.asarray(times, self.dtype).reshape(1, -1, 1)
        return self._evaluate(groups | {"t": column[0, 0] if column.size else [0]}, column.shape[1:2], column)

    def _evaluate(self, groups: dict[str, Any], times: tuple[int, ...], column: Any = None) -> dict[str, np.ndarray]:
        dtype = self.dtype
        arrays = [np.asarray(groups.get(name, self._nothing), dtype) for name in self.inputs]
        batch = _batch_shape(tuple(self.inputs.items()), tuple([array.shape for array in arrays]))
        rows = math.prod(batch)
        if len(batch) > 1:
            arrays = [as_rows(array, batch) for array in arrays]
        if times:
            arrays[list(self.inputs).index("t")] = column
        results = self.results(arrays, rows, times)
        if len(batch) != 1:
            results = [result.reshape(batch + result.shape[1:]) for result in results]
        return dict(zip(self.outputs, results, strict=True))

    def results(self, inputs: Sequence[np.ndarray], rows: int, times: tuple[int, ...] = ()) -> list[np.ndarray]:
        """`run` into new arrays `(rows, *times, size)`."""
        results = [np.empty((rows, *times, size), self.dtype) for size in self.outputs.values()]
        self.run((*inputs, *results), rows, *times)
        return results

    def run(self, arrays: tuple[np.ndarray, ...], rows: int, times: int = 1) -> None:
        """The bare call, which checks nothing. `arrays` holds every input and then every output, of `dtype`.

        Each is `(size,)` or `(1, size)` if all rows share it, and else `(rows, size)`. With several
        times, "t" and the outputs have them on a middle axis.
        """
        if rows <= self.lanes or rows * (1 + times // 8) < self._threaded_rows:
            self._enter(arrays, 0, rows, times, self.address)
        else:
            in_threads(lambda first, count: self._enter(arrays, first, count, times, self.address), rows, self.lanes)


def kernel_ir(program: Program, dtype: np.dtype, lanes: int | None, quick: bool) -> str:
    """For a program that is ready for evaluation."""
    bits = _arithmetic_bits(program, dtype)
    form = 8 * dtype.itemsize, bits, lanes or _best_lanes(len(ordered(program.roots())), bits, quick)
    return (AdjointGenerator(program, *form) if isinstance(program, Adjoint) else Generator(program, *form)).text()


def _arithmetic_bits(program: Program, dtype: np.dtype) -> int:
    return 64 if program.needs_float64 else 8 * dtype.itemsize


def _best_lanes(size: int, bits: int, quick: bool) -> int:
    """Several registers for each value hide the latency of a small program, and only swell a large one."""
    return register_bits() // bits * (1 if quick or size > 1000 else 2)


def as_rows(array: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    """A view, unless the array repeats along some of several leading axes but not along all."""
    if array.ndim == 1:
        return array
    return np.broadcast_to(array, (*batch, array.shape[-1])).reshape(math.prod(batch), array.shape[-1])


@functools.lru_cache(maxsize=1024)
def _batch_shape(sizes: Sequence[tuple[str, int]], shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    for (name, size), shape in zip(sizes, shapes, strict=True):
        if shape[-1:] != (size,):
            raise ValueError(f"{name} has the shape {shape}; expected (..., {size}).")
    return np.broadcast_shapes(*(shape[:-1] for shape in shapes))


@functools.cache
def enter() -> Callable[..., None]:
    """Gives `f(arrays, first row, rows, times, address)`, which calls a kernel on a tuple of NumPy arrays."""
    # Pointers convert faster than integers in ctypes, and have the same width.
    return ctypes.CFUNCTYPE(None, ctypes.py_object, *[ctypes.c_void_p] * 4)(load(FROM_ARRAYS, "from_arrays"))
