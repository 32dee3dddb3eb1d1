"""A `Module` of procedures in native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..symbolic.procedure.module import Memory, Module, Signature
from .kernel import enter, kernel_ir
from .llvm.machine import cached_listing, load, load_all
from .llvm.procedures import KernelChoice, generate


class _Listing(NamedTuple):
    """A module after tracing, as plain data. `arguments` and `results` are by entry, and a kernel is (IR, quick)."""

    size: int
    arguments: dict[str, Any]
    results: dict[str, int]
    ir: str
    kernels: list[tuple[str, bool]]

    @classmethod
    def of(cls, module: Module) -> _Listing:
        ir, kernels = generate(module)
        arguments = {name: entry.signature.forms for name, entry in module.entries.items()}
        results = {name: routine.results for name, routine in module.entry_routines.items()}
        return cls(module.size, arguments, results, ir, [(_kernel_ir(choice), choice.quick) for choice in kernels])


class Executable:
    """`call(entry, memory, *arguments)` runs an entry without the interpreter lock, and gives what it returns.

    It has no state, so threads may share it if each has a `memory()` of its own. It cannot be pickled: keep the
    `Memory`, and build this again. `quick` compiles several times sooner, to code that is several times slower.
    """

    def __init__(self, module: Module | _Listing, quick: bool = False) -> None:
        listing = _Listing.of(module) if isinstance(module, Module) else module
        self._size, self._results = listing.size, listing.results
        self._signatures = {name: Signature(forms) for name, forms in listing.arguments.items()}
        addresses = load_all(listing.ir, [f"entry.{name}" for name in listing.results], quick, has_locals=True)
        self._addresses = dict(zip(listing.results, addresses, strict=True))
        self._kernels = np.array([load(ir, "kernel", is_quick) for ir, is_quick in listing.kernels] or [0], np.uint64)
        self._enter = enter()

    @classmethod
    def cached(cls, key: str | None, build: Callable[[], Module]) -> Executable:
        """Skips the tracing too, in a later process. `key` must cover all that `build` reads outside `surrogate`."""
        return cls(_Listing(*cached_listing(key, lambda: _Listing.of(build()))))

    def memory(self) -> Memory:
        return Memory(self._size)

    def call(self, entry: str, memory: Memory, *arguments: Any) -> tuple[float, ...]:
        return self.bind(entry, memory)(*arguments)

    def bind(self, entry: str, memory: Memory, *leading: Any) -> Callable[..., tuple[float, ...]]:
        """`call` as a function of the remaining arguments. It checks the leading ones only once."""
        if len(memory.values) != self._size:
            raise ValueError("This memory belongs to another module.")
        signature, count = self._signatures[entry], self._results[entry]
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


@functools.lru_cache(maxsize=16)
def _kernel_ir(choice: KernelChoice) -> str:
    return kernel_ir(choice.program.for_evaluation(), np.dtype(float), choice.lanes, choice.quick)
