"""Checks a routine before it is rendered, so that a slip is a message and not a wrong number or a crash."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..graph import Node, ordered
from .index import Index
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
    operands,
)
from .tracing import ProcedureError


@dataclass
class _Scope:
    """`ranges` holds the first and last value of the counters that are sure to take both.

    Within a vector loop, `lane` is its counter and `private` holds the locals that each pass has for itself.
    """

    defined: set[Node | str | Buffer]
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    in_loop: bool = False
    lane: str | None = None
    private: set[Buffer] = field(default_factory=set)


def verify(routine: Routine) -> None:
    try:
        _check(routine, routine.body, _Scope(set(routine.parameters)))
    except ProcedureError as error:
        raise ProcedureError(f"In {routine.name}: {error}") from None


def _check(routine: Routine, block: Sequence[Statement], outer: _Scope) -> None:
    scope = replace(outer, defined=set(outer.defined))
    for statement in block:
        for operand in operands(statement):
            _require_defined(operand, scope)
        if scope.lane:
            _require_vectorisable(statement, scope)
        match statement:
            case Load(target, place):
                _require_within(place, scope)
                scope.defined.add(target)
            case Store(place):
                _require_within(place, scope)
                if place.buffer.kind == "table":
                    raise ProcedureError("a table cannot be changed.")
            case Declare(local):
                scope.defined.add(local)
                scope.private.add(local)
            case Accumulate(local) if local.kind != "local":
                raise ProcedureError(f"`accumulate` needs a local, not {local.name}.")
            case ToReal(target):
                scope.defined.add(target)
            case ToIndex(counter):
                scope.defined.add(counter)
            case For(counter, start, stop, vector, body):
                is_sure = not start.terms and not stop.terms and start.offset < stop.offset
                ranges = scope.ranges | {counter: (start.offset, stop.offset - 1)} if is_sure else {}
                inner = replace(scope, defined=scope.defined | {counter}, ranges=ranges, in_loop=True)
                _check(routine, body, replace(inner, lane=counter, private=set()) if vector else inner)
            case If(_, body, alternative):
                # A branch, or a jump within it, may be what keeps an index in bounds.
                scope.ranges = {}
                _check(routine, body, scope)
                _check(routine, alternative, scope)
            case Jump() if not scope.in_loop:
                raise ProcedureError("`leave` and `next_pass` need a loop.")
            case Return(values) if len(values) != routine.results:
                raise ProcedureError(f"`finish` gives {len(values)} numbers, and its return {routine.results}.")
            case Call(targets=targets):
                scope.defined.update(targets)


def _require_defined(operand: Place | Index | Node, scope: _Scope) -> None:
    needed: list[Node | str | Buffer]
    if isinstance(operand, Node):
        nodes = ordered([operand], scope.defined)
        needed = [node for node in nodes if node.op == "var"]
        if not needed:
            scope.defined.update(nodes)
    elif isinstance(operand, Index):
        needed = [*operand.counters()]
    else:
        needed = [*operand.index.counters(), *[operand.buffer] * (operand.buffer.kind in ("local", "parameter"))]
    for item in needed:
        if item not in scope.defined:
            name = item.label if isinstance(item, Node) else getattr(item, "name", item)
            raise ProcedureError(
                f"{name} is used outside the block or procedure that made it. Keep it in a `local`, or pass it."
            )


def _require_within(place: Place, scope: _Scope) -> None:
    index, size = place.index, place.buffer.size
    if size is None or not index.terms or not scope.ranges.keys() >= set(index.counters()):
        return
    for end in (min, max):
        reached = index.offset + sum(end(factor * i for i in scope.ranges[name]) for name, factor in index.terms)
        if not 0 <= reached < size:
            raise ProcedureError(f"a loop reaches element {reached} of {place.buffer.name}, which has {size}.")


def _require_vectorisable(statement: Statement, scope: _Scope) -> None:
    match statement:
        case If() | Jump() | Return() | Call() | Run() | ToIndex() | For(vector=True):
            raise ProcedureError("a vector loop holds no branch, jump, call, `as_index` or other vector loop.")
        case For(start=start, stop=stop) if start.factor(scope.lane) or stop.factor(scope.lane):
            raise ProcedureError("the loops within a vector loop must be equally long in all its passes.")
        case Store(place) if place.buffer not in scope.private and not place.index.factor(scope.lane):
            raise ProcedureError(f"every pass of a vector loop writes one place of {place.buffer.name}; `accumulate`.")
