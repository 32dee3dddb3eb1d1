"""Records the statements of a routine while its Python runs: loops, branches and jumps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..graph import Condition, Node, Scalar, condition, constant, if_less, minimum, ordered, variable
from .index import Index, ProcedureError, Size
from .statements import (
    Accumulate,
    Buffer,
    For,
    If,
    Jump,
    Load,
    Place,
    Reduction,
    Return,
    Routine,
    Statement,
    ToIndex,
    ToReal,
    operands,
)

if TYPE_CHECKING:
    from .arrays import Array


@dataclass
class Trace:
    """`traced` holds the routines of the whole module so far. `writes` counts the stores to each buffer."""

    routine: Routine
    traced: dict[Any, Any]
    block: list[Statement]
    in_vector_loop: bool = False
    names: int = 0
    writes: Counter[Buffer] = field(default_factory=Counter)

    def name(self) -> str:
        """The same in every process, since compiled code is cached by its text."""
        self.names += 1
        return f"@{self.routine.name}/{self.names}"


_TRACE: ContextVar[Trace] = ContextVar("trace")


def current() -> Trace:
    try:
        return _TRACE.get()
    except LookupError:
        raise ProcedureError("This works only within a procedure. Outside, use `memory[array]`.") from None


def emit(statement: Statement) -> None:
    current().block.append(statement)


@contextmanager
def tracing(name: str, traced: dict[Any, Any]) -> Iterator[Trace]:
    routine = Routine(name)
    token = _TRACE.set(Trace(routine, traced, routine.body))
    try:
        yield current()
    finally:
        _TRACE.reset(token)
    _prune(routine.body, set())


def _prune(block: list[Statement], used: set[Node | str]) -> None:
    """Drops the values that nothing reads, of which a C compiler would warn."""
    kept = []
    for statement in reversed(block):
        if isinstance(statement, Load | ToReal) and statement.target not in used:
            continue
        if isinstance(statement, ToIndex) and statement.counter not in used:
            continue
        if isinstance(statement, If):
            _prune(statement.otherwise, used)
        if isinstance(statement, If | For):
            _prune(statement.body, used)
        for operand in operands(statement):
            if isinstance(operand, Node):
                used.update(ordered([operand], used))
            else:
                used.update((operand.index if isinstance(operand, Place) else operand).counters())
        kept.append(statement)
    block[:] = reversed(kept)


@contextmanager
def _inside(block: list[Statement], vector: bool = False) -> Iterator[None]:
    trace = current()
    outer = trace.block, trace.in_vector_loop
    trace.block, trace.in_vector_loop = block, vector or trace.in_vector_loop
    yield
    trace.block, trace.in_vector_loop = outer


@contextmanager
def counting(start: Size, stop: Size | None, vector: bool) -> Iterator[Index]:
    start, stop = (0, start) if stop is None else (start, stop)
    statement = For(current().name(), Index.of(start), Index.of(stop), vector)
    emit(statement)
    with _inside(statement.body, vector):
        yield Index(((statement.counter, 1),))


@contextmanager
def loop(start: Size, stop: Size | None = None, *, reverse: bool = False) -> Iterator[Index]:
    """`with loop(n) as i` is `for i in range(n)`. With `leave`, it is also the only, and so a bounded, while loop."""
    with counting(start, stop, vector=False) as i:
        yield start + (stop or 0) - 1 - i if reverse else i


@contextmanager
def vector_loop(start: Size, stop: Size | None = None) -> Iterator[Index]:
    """A loop whose passes do not depend on each other, and so run in vector registers.

    It may hold loads, stores, locals, `accumulate` and plain loops, but no branch or call: use `choose`.
    """
    with counting(start, stop, vector=True) as i:
        yield i


@contextmanager
def when(test: Condition | Scalar) -> Iterator[None]:
    statement = If(as_node(condition(test)))
    emit(statement)
    with _inside(statement.body):
        yield


@contextmanager
def otherwise() -> Iterator[None]:
    block = current().block
    if not (block and isinstance(block[-1], If) and not block[-1].otherwise):
        raise ProcedureError("`otherwise` must directly follow a `when`.")
    with _inside(block[-1].otherwise):
        yield


def leave() -> None:
    """`break`."""
    emit(Jump("break"))


def next_pass() -> None:
    """`continue`."""
    emit(Jump("continue"))


def finish(*values: Any) -> None:
    """An early `return` from the nearest `@procedure` or entry, with as many numbers as its last one."""
    emit(Return([as_node(value) for value in values]))


def accumulate(target: Array, reduction: Reduction, value: Scalar) -> None:
    """Folds `value` into a `local` by "sum", "max" or "min". This is how a vector loop changes an outer local."""
    emit(Accumulate(target.buffer, reduction, as_node(value)))


def as_node(value: Any) -> Node:
    if isinstance(value, Condition):
        return value.choose(1, 0)
    return value.real if isinstance(value, Index) else constant(value)


def as_real(index: Index) -> Node:
    statement = ToReal(variable(current().name()), index)
    emit(statement)
    return statement.target


def as_index(value: Scalar, count: int | None = None) -> Index:
    """Rounded towards zero. With `count` it is brought into `range(count)`, and NaN becomes 0."""
    if count is not None:
        value = minimum(if_less(0, value, value, 0), count - 1)
    statement = ToIndex(current().name(), constant(value))
    emit(statement)
    return Index(((statement.counter, 1),))


def load(places: Sequence[Place]) -> list[Node]:
    loads = {place: Load(variable(current().name()), place) for place in dict.fromkeys(places)}
    current().block.extend(loads.values())
    return [loads[place].target for place in places]
