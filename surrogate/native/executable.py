"""A `Module` of procedures in native code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..symbolic.procedure.module import Memory, Module
from .kernel import Kernel, enter
from .llvm.machine import load_all
from .llvm.procedures import KernelChoice, generate


class Executable:
    """`call(entry, memory, *arguments)` runs an entry without the interpreter lock, and gives what it returns.

    It has no state, so threads may share it if each has a `memory()` of its own. It cannot be pickled: keep the
    `Memory`, and build this again. `quick` compiles several times sooner, to code that is several times slower.
    """

    def __init__(self, module: Module, quick: bool = False) -> None:
        self.module = module
        ir, kernels = generate(module)
        symbols = [f"entry.{name}" for name in module.entries]
        self._addresses = dict(zip(module.entries, load_all(ir, symbols, quick, has_locals=True), strict=True))
        self._kernels = np.array([_address(choice) for choice in kernels] or [0], np.uint64)
        self._enter = enter()

    def memory(self) -> Memory:
        return Memory(self.module.size)

    def call(self, entry: str, memory: Memory, *arguments: Any) -> tuple[float, ...]:
        return self.bind(entry, memory)(*arguments)

    def bind(self, entry: str, memory: Memory, *leading: Any) -> Callable[..., tuple[float, ...]]:
        """`call` as a function of the remaining arguments. It checks the leading ones only once."""
        if len(memory.values) != self.module.size:
            raise ValueError("This memory belongs to another module.")
        signature, count = self.module.entries[entry], self.module.entry_routines[entry].results
        enter, address, kernels = self._enter, self._addresses[entry], self._kernels
        arrays, scalars = _separated(signature.flatten(leading, slice(len(leading))))
        remaining, room = slice(len(leading), None), [0.0] * (count + 1)

        def call(*others: Any) -> tuple[float, ...]:
            more_arrays, more_scalars = _separated(signature.flatten(others, remaining))
            exchanged = np.array(scalars + more_scalars + room, float)
            enter((memory.values, kernels, exchanged, *arrays, *more_arrays), 0, 1, 1, address)
            return tuple(exchanged[:count].tolist())

        return call


def _separated(parameters: Sequence[Any]) -> tuple[list[np.ndarray], list[float]]:
    arrays, scalars = [], []
    for value in parameters:
        if isinstance(value, np.ndarray):
            arrays.append(value if value.ndim else value[None])
        else:
            scalars.append(value)
    return arrays, scalars


@functools.lru_cache(maxsize=64)
def _address(choice: KernelChoice) -> int:
    return Kernel(choice.program, lanes=choice.lanes, quick=choice.quick).address
