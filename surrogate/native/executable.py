"""A `Module` of procedures in native code."""

import functools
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
        module, arrays, scalars = self.module, [], []
        if len(memory.values) != module.size:
            raise ValueError("This memory belongs to another module.")
        for value in module.entries[entry].flatten(arguments):
            if isinstance(value, np.ndarray):
                arrays.append(value.reshape(-1))
            else:
                scalars.append(value)
        count = module.entry_routines[entry].results
        exchanged = np.array(scalars + [0.0] * (count + 1), float)
        self._enter((memory.values, self._kernels, exchanged, *arrays), 0, 1, 1, self._addresses[entry])
        return tuple(exchanged[:count].tolist())


@functools.lru_cache(maxsize=64)
def _address(choice: KernelChoice) -> int:
    return Kernel(choice.program, lanes=choice.lanes, quick=choice.quick).address
