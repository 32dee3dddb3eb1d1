"""Runs a module one statement at a time in NumPy: the reference for the renderers, and the way to debug.

It checks every index, and fills scratch with NaN so that reading it too early shows.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..graph import Node, ordered
from ..operations import NUMPY
from .calls import row_routine
from .index import Index
from .module import Memory, Module
from .statements import (
    Accumulate,
    Buffer,
    Call,
    Declare,
    For,
    If,
    Jump,
    Load,
    Place,
    Return,
    Routine,
    Run,
    Statement,
    Store,
    ToIndex,
    ToReal,
)

_REDUCTIONS = {"sum": np.add, "max": np.fmax, "min": np.fmin}


class _Pointer(NamedTuple):
    name: str
    values: np.ndarray
    offset: int

    def moved(self, distance: int) -> _Pointer:
        return self._replace(offset=self.offset + distance)

    def checked(self) -> int:
        if not 0 <= self.offset < len(self.values):
            raise IndexError(f"{self.name} has {len(self.values)} elements, and none at {self.offset}.")
        return self.offset


class Interpreter:
    """Stands in for an `Executable`."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.row_routine = functools.cache(row_routine)

    def memory(self) -> Memory:
        return Memory(self.module.size)

    def call(self, entry: str, memory: Memory, *arguments: Any) -> tuple[float, ...]:
        flat = self.module.entries[entry].signature.flatten(arguments)
        flat = [_Pointer("an argument", a.reshape(-1), 0) if isinstance(a, np.ndarray) else a for a in flat]
        with np.errstate(all="ignore"):
            return tuple(map(float, _Frame(self, memory, self.module.entry_routines[entry], flat).results()))


class _Frame:
    def __init__(self, interpreter: Interpreter, memory: Memory, routine: Routine, arguments: Sequence[Any]) -> None:
        self.interpreter, self.memory, self.routine = interpreter, memory, routine
        self.known: dict[Any, Any] = dict(zip(routine.parameters, arguments, strict=True))

    def results(self) -> list[Any]:
        ending = self.execute(self.routine.body)
        assert isinstance(ending, Return)
        return [self.real(value) for value in ending.values]

    def execute(self, block: Sequence[Statement]) -> Jump | Return | None:
        for statement in block:
            if ending := self.statement(statement):
                return ending
        return None

    def statement(self, statement: Statement) -> Jump | Return | None:
        match statement:
            case Load(target, place):
                pointer = self.pointer(place)
                self.known[target] = pointer.values[pointer.checked()]
            case Store(place, value):
                pointer = self.pointer(place)
                pointer.values[pointer.checked()] = self.real(value)
            case Declare(local, value):
                self.known[local] = _Pointer(local.name, np.array([self.real(value)]), 0)
            case Accumulate(local, reduction, value):
                kept = self.known[local].values
                kept[0] = _REDUCTIONS[reduction](kept[0], self.real(value))
            case ToReal(target, index):
                self.known[target] = self.whole(index)
            case ToIndex(counter, value):
                self.known[counter] = int(self.real(value))
            case For(counter, start, stop, vector, body):
                passes = range(self.whole(start), self.whole(stop))
                # Backwards, so that passes which wrongly depend on each other give a wrong result here too.
                for self.known[counter] in reversed(passes) if vector else passes:
                    ending = self.execute(body)
                    if isinstance(ending, Return):
                        return ending
                    if ending and ending.kind == "break":
                        break
            case If(condition, body, alternative):
                return self.execute(body if self.real(condition) > 0 else alternative)
            case Jump() | Return():
                return statement
            case Call(routine, arguments, targets):
                results = self.call(routine, [self.operand(argument) for argument in arguments])
                self.known.update(zip(targets, results, strict=True))
            case Run(program, count, groups):
                for row in range(self.whole(count)):
                    pairs = [(self.pointer(g.place).moved(row * g.row_stride), g.column_stride) for g in groups]
                    self.call(self.interpreter.row_routine(program), [item for pair in pairs for item in pair])
        return None

    def call(self, routine: Routine, arguments: Sequence[Any]) -> list[Any]:
        return _Frame(self.interpreter, self.memory, routine, arguments).results()

    def operand(self, operand: Place | Index | Node) -> Any:
        if isinstance(operand, Place):
            return self.pointer(operand)
        return self.whole(operand) if isinstance(operand, Index) else self.real(operand)

    def whole(self, index: Index) -> int:
        return index.offset + sum(factor * self.known[counter] for counter, factor in index.terms)

    def real(self, root: Node) -> np.float64:
        values: dict[Node, Any] = {}
        for node in ordered([root]):
            if node.args:
                values[node] = NUMPY[node.op](*(values[arg] for arg in node.args))
            else:
                values[node] = np.float64(node.label if node.op == "const" else self.known[node])
        return np.float64(values[root])

    def pointer(self, place: Place) -> _Pointer:
        if place.buffer not in self.known:
            self.known[place.buffer] = _Pointer(place.buffer.name, self.contents(place.buffer), 0)
        return self.known[place.buffer].moved(self.whole(place.index))

    def contents(self, buffer: Buffer) -> np.ndarray:
        assert buffer.size is not None
        if buffer.kind == "workspace":
            return self.memory.values[buffer.offset : buffer.offset + buffer.size]
        return np.full(buffer.size, np.nan) if buffer.values is None else buffer.values
