"""Calls from a procedure: of another procedure, and of a `Program`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from ..adjoint import Adjoint
from ..graph import Condition, Node, Scalar, condition, substitute, variable
from ..program import Program
from .arrays import Array, local
from .index import Index, Size
from .statements import Buffer, Call, Place, Return, Routine, Rows, Run, Store
from .tensors import Tensor
from .tracing import ProcedureError, Trace, as_index, as_node, current, emit, leave, load, loop, tracing, when

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])


@dataclass
class Traced:
    """`result` is what the Python returned, and `written` the buffers that a call may change."""

    routine: Routine
    result: Any
    written: set[Buffer]
    # Keeps alive the objects whose identity is the key.
    arguments: Any = None


def procedure(function: AnyFunction) -> AnyFunction:
    """Makes a function or method a routine, which is compiled once however often it is called. Others are inlined.

    Arrays, nodes, floats, conditions and indices, also within tuples and lists, are passed at run time. Any other
    argument, and the shapes, select a routine. It may return nodes, conditions and indices, or a tuple of them.
    An array that it changes must not overlap another that it reads.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*positional: Any, **keywords: Any) -> Any:
        bound = signature.bind(*positional, **keywords)
        bound.apply_defaults()
        given = _mapped(lambda v: v.copy() if isinstance(v, Tensor) and not isinstance(v, Array) else v, bound.args)
        named = list(bound.kwargs.items())
        caller, passed, keys = current(), list[Place | Index | Node](), list[Any]()
        _mapped(lambda value: keys.append(_describe(value, passed)), (given, named))
        key = function, *keys
        if key not in caller.traced:
            caller.traced[key] = None
            with tracing(function.__qualname__, caller.traced) as trace:
                inner, inner_named = _mapped(functools.partial(_parameter, trace), (given, named))
                result = returned(trace, function(*inner, **dict(inner_named)))
            caller.traced[key] = Traced(trace.routine, result, set(trace.writes), (given, named))
        if (callee := caller.traced[key]) is None:
            raise ProcedureError(f"{function.__qualname__} calls itself; write a loop.")
        targets = [variable(caller.name()) for _ in range(callee.routine.results)]
        emit(Call(callee.routine, passed, targets))
        actual = {p: a.buffer for p, a in zip(callee.routine.parameters, passed, strict=True) if isinstance(a, Place)}
        caller.writes.update(actual.get(buffer, buffer) for buffer in callee.written)
        remaining = iter(targets)
        return _mapped(lambda value: None if value is None else _like(value, next(remaining)), callee.result)

    return cast(AnyFunction, call)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return function(value)
    items = [_mapped(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _describe(value: Any, passed: list[Place | Index | Node]) -> Any:
    """Appends what is passed at run time, and gives what selects the routine."""
    if isinstance(value, Array):
        if value.buffer.kind == "local":
            raise ProcedureError("A local cannot be passed; pass its `.value`, and return the new one.")
        passed += [value.place(), *(size for size in value.shape if isinstance(size, Index))]
        return tuple(size if isinstance(size, int) else None for size in value.shape), value.strides
    if isinstance(value, Index):
        passed.append(value)
        return Index
    if isinstance(value, Node | float | Condition):
        passed.append(as_node(value))
        return Condition if isinstance(value, Condition) else Node
    return (type(value), value) if isinstance(value, int | str | None) else id(value)


def _parameter(trace: Trace, value: Any) -> Any:
    """The routine's own stand-in for an argument."""
    if isinstance(value, Array):
        return array_parameter(trace, [size if isinstance(size, int) else None for size in value.shape], value.strides)
    if isinstance(value, Index):
        return index_parameter(trace)
    if isinstance(value, Node | float | Condition):
        return _like(value, real_parameter(trace))
    return value


def array_parameter(trace: Trace, shape: Sequence[int | None], strides: Sequence[int] | None = None) -> Array:
    buffer = Buffer(f"an argument of {trace.routine.name}", "parameter", None)
    trace.routine.parameters.append(buffer)
    return Array(buffer, [index_parameter(trace) if size is None else size for size in shape], strides)


def index_parameter(trace: Trace) -> Index:
    trace.routine.parameters.append(name := trace.name())
    return Index(((name, 1),))


def real_parameter(trace: Trace) -> Node:
    trace.routine.parameters.append(node := variable(trace.name()))
    return node


def _like(original: Any, node: Node) -> Any:
    if isinstance(original, Index):
        return as_index(node)
    return condition(node) if isinstance(original, Condition | bool) else node


def returned(trace: Trace, result: Any) -> Any:
    """Ends the routine with what its Python returned."""
    leaves: list[Any] = []
    _mapped(leaves.append, result)
    values = [as_node(leaf) for leaf in leaves if leaf is not None]
    trace.routine.results = len(values)
    emit(Return(values))
    return result


def evaluate(program: Program, inputs: Mapping[str, Sequence[Scalar] | Array]) -> dict[str, list[Node]]:
    """The outputs of a program for one row, computed in place. Its code stands wherever this is called."""
    if isinstance(program, Adjoint):
        raise ProcedureError("An adjoint needs memory that grows, so only `run` in an `Executable` can call it.")
    program = program.for_evaluation()
    values = {
        node: value
        for group, nodes in program.inputs.items()
        for node, value in zip(nodes, inputs.get(group, ()), strict=True)
    }
    carry = [local(first) for first in substitute(program.start, values)]

    def now(nodes: Sequence[Node]) -> list[Node]:
        return substitute(nodes, values | {node: kept.value for node, kept in zip(program.carry, carry, strict=True)})

    if carry:
        with loop(program.passes):
            again, *updated = now([program.again, *program.update])
            with when(~condition(again)):
                leave()
            for kept, value in zip(carry, updated, strict=True):
                kept.value = value
    results = iter(now([node for nodes in program.outputs.values() for node in nodes]))
    return {group: [next(results) for _ in nodes] for group, nodes in program.outputs.items()}


def run(
    program: Program,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    *,
    lanes: int | None = None,
    quick: bool = False,
) -> None:
    """A program on many rows, as a vectorised `Kernel` that is compiled once for each program object.

    Each group is `(rows, size)` with any strides, or `(size,)` if the rows share it. An output may have more axes after
    its rows, if they are packed. Empty groups may be left out. No output may overlap an input.
    """
    arrays = [
        (_as_rows(given[group], group, len(nodes), by_row) if nodes else None)
        for groups, given, by_row in ((program.inputs, inputs, False), (program.outputs, outputs, True))
        for group, nodes in groups.items()
    ]
    present = [array for array in arrays if array is not None]
    counts: list[Size] = [array.shape[0] for array in present if array.shape[0] != 1]
    if len({count for count in counts if isinstance(count, int)}) > 1:
        raise ProcedureError(f"The groups have different numbers of rows: {counts}.")
    unused = Rows(present[0].place(), 0, 0)
    operands = [
        unused if array is None else Rows(array.place(), array.strides[0] * (array.shape[0] != 1), array.strides[1])
        for array in arrays
    ]
    emit(Run(program, Index.of(counts[-1] if counts else 1), operands, lanes or (None if counts else 1), quick))
    current().writes.update(array.buffer for array in outputs.values())


def _as_rows(array: Array, group: str, size: int, is_output: bool) -> Array:
    if len(array.shape) < 2:
        array = array[None] if array.shape else array[None, None]
    if len(array.shape) > 2 and is_output:
        row = array[0].reshape(-1)
        array = Array(array.buffer, [array.shape[0], *row.shape], [array.strides[0], 1], array.offset)
    if array.shape[1:] != (size,):
        raise ProcedureError(f"The group {group} has {size} values a row, not {array.shape[1:]}.")
    return array


def row_routine(program: Program) -> Routine:
    """One row of a `Run`, for renderers with no vectors. It takes a buffer and a column stride for each group."""
    with tracing("program", {}) as trace:

        def places(groups: Mapping[str, Sequence[Node]]) -> dict[str, list[Place]]:
            found = {group: (array_parameter(trace, []).buffer, index_parameter(trace)) for group in groups}
            return {g: [Place(found[g][0], found[g][1] * i) for i in range(len(groups[g]))] for g in groups}

        sources, targets = places(program.inputs), places(program.outputs)
        results = evaluate(program, {group: load(column) for group, column in sources.items()})
        for group, values in results.items():
            for place, value in zip(targets[group], values, strict=True):
                emit(Store(place, value))
        returned(trace, None)
    return trace.routine
