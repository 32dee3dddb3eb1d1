"""A module: the routines that its entries reach, verified, and the memory on which they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, Workspace
from .calls import array_parameter, real_parameter, returned
from .index import static
from .statements import Call, Routine, walk
from .tracing import ProcedureError, tracing
from .verify import verify

_CACHE_LINE = 8
_FLOAT64 = np.dtype(np.float64)


class Entry:
    """A function that callers outside may run. Each keyword is an argument: `float`, or the shape of an array.

    The first size of a shape may be None, and is then the caller's. It may return a node or a tuple of them.
    """

    def __init__(self, function: Callable[..., Any], /, **arguments: type[float] | Sequence[int | None]) -> None:
        self.function, self.arguments = function, arguments
        self.signature = Signature([_Form.of(name, shape) for name, shape in arguments.items()])


class Signature:
    """The arguments of an entry. `forms` survives JSON."""

    def __init__(self, forms: Sequence[Sequence[Any]]) -> None:
        self.forms = [_Form(name, None if shape is None else tuple(shape), is_free) for name, shape, is_free in forms]

    def flatten(self, values: Sequence[Any], part: slice = slice(None)) -> list[Any]:
        """The routine's parameters for this part of the arguments. An array is followed by its length, if free."""
        flat: list[Any] = []
        for (name, static_shape, is_free), value in zip(self.forms[part], values, strict=True):
            if static_shape is None:
                flat.append(float(value))
            elif value.shape[is_free:] == static_shape and value.dtype == _FLOAT64 and value.flags.c_contiguous:
                flat += (value, len(value)) if is_free else (value,)
            else:
                raise ProcedureError(f"{name} must be a packed float64 array of {static_shape}, not {value.shape}.")
        return flat


class _Form(NamedTuple):
    """Of an argument. `static_shape` leaves out a first axis that `is_free`, and is None for a number."""

    name: str
    static_shape: tuple[int | None, ...] | None
    is_free: bool

    @classmethod
    def of(cls, name: str, shape: type[float] | Sequence[int | None]) -> _Form:
        if isinstance(shape, type):
            return cls(name, None, False)
        is_free = bool(shape) and shape[0] is None
        return cls(name, tuple(shape[is_free:]), is_free)


class Module:
    """`routines` lists callees before their callers. `size` is that of a `Memory`, in values."""

    def __init__(self, workspace: Workspace, /, **entries: Entry) -> None:
        self.entries, self.entry_routines = entries, dict[str, Routine]()
        traced: dict[Any, Any] = {}
        for name, entry in entries.items():
            with tracing(name, traced) as trace:
                arguments = {
                    key: real_parameter(trace) if isinstance(shape, type) else array_parameter(trace, shape)
                    for key, shape in entry.arguments.items()
                }
                returned(trace, entry.function(**arguments))
            self.entry_routines[name] = trace.routine
        reached: dict[Routine, None] = {}

        def reach(routine: Routine) -> None:
            if routine not in reached:
                for callee in _callees(routine):
                    reach(callee)
                reached[routine] = None

        for routine in self.entry_routines.values():
            reach(routine)
        self.routines = list(reached)
        # Nothing recurses, so a routine's scratch can lie just past that of its deepest caller.
        self.scratch_offsets = dict.fromkeys(self.routines, -(-workspace.size // _CACHE_LINE) * _CACHE_LINE)
        for routine in reversed(self.routines):
            verify(routine)
            end = self.scratch_offsets[routine] + routine.scratch_size
            for callee in _callees(routine):
                self.scratch_offsets[callee] = max(self.scratch_offsets[callee], end)
        self.size = max(offset + routine.scratch_size for routine, offset in self.scratch_offsets.items())


def _callees(routine: Routine) -> list[Routine]:
    return [statement.routine for statement in walk(routine.body) if isinstance(statement, Call)]


class Memory:
    """All the state of one user of a module. A copy or a pickle of it is independent, and complete.

    `memory[array]` is a NumPy view of a workspace array. Ask for it each time, since a kept view is not copied along.
    """

    def __init__(self, size: int) -> None:
        padded = np.zeros(size + _CACHE_LINE)
        start = -padded.ctypes.data // padded.itemsize % _CACHE_LINE
        self.values = padded[start : start + size]
        self._views: dict[tuple[Any, ...], np.ndarray] = {}

    def __getitem__(self, array: Array) -> np.ndarray:
        key = array.buffer.offset + array.offset.offset, array.shape, array.strides
        if key not in self._views:
            if array.buffer.kind != "workspace":
                raise ProcedureError(f"{array.buffer.name} is not in the workspace.")
            item, shape = self.values.itemsize, static(array.shape)
            strides = [stride * item for stride in array.strides]
            self._views[key] = np.ndarray(shape, float, self.values, key[0] * item, strides)
        return self._views[key]

    def __setitem__(self, array: Array, value: Any) -> None:
        self[array][...] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (len(self.values),), self.values

    def __setstate__(self, values: np.ndarray) -> None:
        self.values[:] = values
