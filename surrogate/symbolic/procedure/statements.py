"""The intermediate form of procedures, which the verifier checks and every renderer reads.

Each `Load` binds a new variable of the scalar graph, so all arithmetic stays pure and shared.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..graph import Node, ordered
from ..program import Program
from .index import Index

Reduction = Literal["sum", "max", "min"]
IDENTITIES: dict[Reduction, float] = {"sum": 0.0, "max": -np.inf, "min": np.inf}


@dataclass(eq=False)
class Buffer:
    """A run of float64 values.

    One of the workspace lasts from call to call. Scratch lies after the workspace, and lasts while its routine runs.
    A local is one number, kept in a register. A table is constant, and a parameter belongs to the caller.
    """

    name: str
    kind: Literal["workspace", "scratch", "local", "table", "parameter"]
    size: int | None
    offset: int = 0
    values: np.ndarray | None = None


@dataclass(frozen=True)
class Place:
    buffer: Buffer
    index: Index


@dataclass
class Load:
    target: Node
    place: Place


@dataclass
class Store:
    place: Place
    value: Node


@dataclass
class Declare:
    """Begins the life of a local. In a vector loop, each pass has one of its own."""

    local: Buffer
    value: Node


@dataclass
class Accumulate:
    """Folds a value into a local in any order, so that a vector loop may do it. "max" and "min" pass over NaN."""

    local: Buffer
    reduction: Reduction
    value: Node


@dataclass
class ToReal:
    target: Node
    index: Index


@dataclass
class ToIndex:
    """Rounds towards zero."""

    counter: str
    value: Node


@dataclass
class For:
    """The counter rises from `start` to below `stop`. The passes of a `vector` loop may run at once."""

    counter: str
    start: Index
    stop: Index
    vector: bool
    body: list[Statement] = field(default_factory=list)


@dataclass
class If:
    """Takes `body` if the condition is positive."""

    condition: Node
    body: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)


@dataclass
class Jump:
    kind: Literal["break", "continue"]


@dataclass
class Return:
    values: Sequence[Node]


@dataclass
class Call:
    routine: Routine
    arguments: Sequence[Place | Index | Node]
    targets: Sequence[Node]


@dataclass(frozen=True)
class Rows:
    """One group of a program's inputs or outputs, for many rows."""

    place: Place
    row_stride: int
    column_stride: int


@dataclass
class Run:
    """A program on `count` rows: its inputs and then its outputs. `lanes` and `quick` are those of `Kernel`."""

    program: Program
    count: Index
    operands: Sequence[Rows]
    lanes: int | None
    quick: bool


Statement = Load | Store | Declare | Accumulate | ToReal | ToIndex | For | If | Jump | Return | Call | Run


@dataclass(eq=False)
class Routine:
    """A parameter is a buffer, the name of a counter, or a variable. `results` is how many numbers it returns."""

    name: str
    parameters: list[Buffer | str | Node] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)
    results: int = 0
    scratch_size: int = 0


def walk(block: Sequence[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, For | If):
            yield from walk(statement.body)
        if isinstance(statement, If):
            yield from walk(statement.otherwise)


def operands(statement: Statement) -> Sequence[Place | Index | Node]:
    """What a statement reads or writes, apart from the blocks within it."""
    match statement:
        case Load(place=place):
            return [place]
        case Store(place, value):
            return [place, value]
        case Declare(value=value) | ToIndex(value=value) | If(condition=value):
            return [value]
        case Accumulate(local, _, value):
            return [Place(local, Index()), value]
        case ToReal(index=index):
            return [index]
        case For(start=start, stop=stop):
            return [start, stop]
        case Return(values) | Call(arguments=values):
            return values
        case Run(count=count, operands=groups):
            return [count, *(rows.place for rows in groups)]
    return []


def invariants(loop: For, known: Container[Any]) -> list[Node]:
    """The operations of a loop, outside its branches, that need only `known` nodes and so can go before it."""

    def roots(block: Sequence[Statement]) -> Iterator[Node]:
        for statement in block:
            yield from (operand for operand in operands(statement) if isinstance(operand, Node))
            if isinstance(statement, For):
                yield from roots(statement.body)

    found: dict[Node, None] = {}
    for node in ordered(roots(loop.body), known):
        if node.op != "var" and all(arg in found or arg in known for arg in node.args):
            found[node] = None
    return [node for node in found if node.args]
