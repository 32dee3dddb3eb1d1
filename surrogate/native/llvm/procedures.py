"""A `Module` of procedures as LLVM IR.

Every routine takes the memory and a table of the addresses of its kernels. Each entry is wrapped in the form of a
kernel, whose operands are the memory, that table, an array of its scalars and results, and then its arrays.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...symbolic.graph import Node, ordered
from ...symbolic.procedure.arrays import WIDEST_VECTOR
from ...symbolic.procedure.index import Index, simplified
from ...symbolic.procedure.module import Module
from ...symbolic.procedure.statements import (
    IDENTITIES,
    Accumulate,
    Buffer,
    Call,
    Declare,
    For,
    If,
    Jump,
    Load,
    Place,
    Reduction,
    Return,
    Routine,
    Run,
    Statement,
    Store,
    ToIndex,
    ToReal,
    invariants,
    walk,
)
from ...symbolic.program import Program
from .builder import ATTRIBUTES, Builder, Value
from .elementary import operation
from .transfer import OPERAND_WORDS

# A loop whose length is known only at run time is often short, so its vectors are.
_RUN_TIME_VECTOR = 4
_ITEM_BYTES = 8


class KernelChoice(NamedTuple):
    program: Program
    lanes: int | None
    quick: bool


def generate(module: Module) -> tuple[str, list[KernelChoice]]:
    """The IR, with a function `entry.NAME` for each entry, and the kernels in the order of their table."""
    unit = _Unit(module)
    functions = [_Function(unit, routine).text() for routine in module.routines]
    functions += [_entry(unit, name, routine) for name, routine in module.entry_routines.items()]
    return "\n".join([*functions, *unit.definitions]), list(unit.kernels)


@dataclass
class _Unit:
    module: Module
    definitions: dict[str, None] = field(default_factory=dict)
    kernels: dict[KernelChoice, int] = field(default_factory=dict)
    tables: dict[bytes, str] = field(default_factory=dict)

    def signature(self, routine: Routine, arguments: Sequence[str]) -> str:
        kinds = [
            "ptr" if isinstance(p, Buffer) else "i64" if isinstance(p, str) else "double" for p in routine.parameters
        ]
        listed = ", ".join(["ptr %memory", "ptr %kernels", *map("{} {}".format, kinds, arguments)])
        return f"{_result_type(routine)} @routine.{self.module.routines.index(routine)}({listed})"

    def table(self, buffer: Buffer) -> str:
        assert buffer.values is not None
        key = buffer.values.tobytes()
        if key not in self.tables:
            self.tables[key] = name = f"@table.{len(self.tables)}"
            numbers = ", ".join(f"double {Builder(64, 1).text(value)}" for value in buffer.values.tolist())
            self.definitions[f"{name} = private constant [{buffer.size} x double] [{numbers}]"] = None
        return self.tables[key]


def _result_type(routine: Routine) -> str:
    return f"[{routine.results} x double]"


def _entry(unit: _Unit, name: str, routine: Routine) -> str:
    b = Builder(64, 1)

    def data(i: int) -> str:
        return b.emit(f"load ptr, ptr {b.emit(f'getelementptr i64, ptr %operands, i64 {OPERAND_WORDS * i}')}")

    b.do(f"%memory = getelementptr i8, ptr {data(0)}, i64 0")
    b.do(f"%kernels = getelementptr i8, ptr {data(1)}, i64 0")
    scalars, arguments, arrays = data(2), list[str](), 0

    def slot(i: int) -> str:
        return b.emit(f"getelementptr double, ptr {scalars}, i64 {i}")

    for i, parameter in enumerate(routine.parameters):
        if isinstance(parameter, Buffer):
            arguments.append(data(3 + arrays))
            arrays += 1
        else:
            value = b.emit(f"load double, ptr {slot(i - arrays)}")
            arguments.append(b.emit(f"fptosi double {value} to i64") if isinstance(parameter, str) else value)
    results = b.emit(f"call {unit.signature(routine, arguments)}")
    b.do(f"store {_result_type(routine)} {results}, ptr {scalars}")
    head = f"define void @entry.{name}(i64 %rows, i64 %times, ptr %operands) nounwind {{"
    return "\n".join([head, *b.lines, "ret void", "}"])


class _Loop(NamedTuple):
    following: str
    done: str


class _Function:
    """`known` holds scalars: nodes, counters and the addresses of buffers.

    Within a vector loop, `lane` is its counter, and `wide` holds the nodes and locals that differ between lanes.
    """

    def __init__(self, unit: _Unit, routine: Routine) -> None:
        self.unit, self.routine = unit, routine
        self.b = Builder(64, 1)
        self.b.definitions = unit.definitions
        self.known: dict[Any, Any] = {parameter: f"%a{i}" for i, parameter in enumerate(routine.parameters)}
        self.wide: dict[Any, Any] = {}
        self.lane: str | None = None
        self.loops: list[_Loop] = []
        self.stack: list[str] = []

    def text(self) -> str:
        head = self.unit.signature(self.routine, list(self.known.values()))
        self.block(self.routine.body)
        entry, *lines = self.b.lines
        return "\n".join([f"define internal {head} {ATTRIBUTES} {{", entry, *self.stack, *lines, "unreachable", "}"])

    def allocate(self, kind: str) -> str:
        self.stack.append(f"{(name := self.b.name())} = alloca {kind}")
        return name

    def block(self, statements: Sequence[Statement]) -> None:
        outer = self.known, self.wide
        self.known, self.wide = dict(self.known), dict(self.wide)
        for statement in statements:
            self.statement(statement)
        self.known, self.wide = outer

    def statement(self, statement: Statement) -> None:
        b = self.b
        match statement:
            case Load(target, place):
                self.load(target, place)
            case Store(place, value):
                self.store(place, b.text(self.value(value)))
            case Declare(local, value):
                (self.wide if self.lane else self.known)[local] = self.allocate(b.real)
                self.store(Place(local, Index()), b.text(self.value(value)))
            case Accumulate(local, reduction, value):
                slot = self.wide.get((local, reduction)) or self.wide.get(local) or self.known[local]
                self.fold(slot, reduction, self.value(value))
            case ToReal(target, index):
                self.known[target] = b.emit(f"sitofp i64 {self.whole(index)} to double")
                if b.lanes > 1 and (stride := index.factor(self.lane)):
                    steps = ", ".join(f"double {i * stride}.0" for i in range(b.lanes))
                    self.wide[target] = b.add(b.spread(self.known.pop(target)), f"<{steps}>")
            case ToIndex(counter, value):
                self.known[counter] = b.emit(f"fptosi double {b.text(self.value(value))} to i64")
            case For():
                self.loop(statement)
            case If(condition, body, alternative):
                then, otherwise, done = b.name(), b.name(), b.name()
                b.do(f"br i1 {self.truth(condition)}, label {then}, label {otherwise}")
                for label, statements in (then, body), (otherwise, alternative):
                    b.begin(label)
                    self.block(statements)
                    b.do(f"br label {done}")
                b.begin(done)
            case Jump(kind):
                b.do(f"br label {self.loops[-1].done if kind == 'break' else self.loops[-1].following}")
                b.begin(b.name())
            case Return(values):
                result_type, results = _result_type(self.routine), "zeroinitializer"
                for i, value in enumerate(values):
                    results = b.emit(f"insertvalue {result_type} {results}, double {b.text(self.value(value))}, {i}")
                b.do(f"ret {result_type} {results}")
                b.begin(b.name())
            case Call(routine, arguments, targets):
                results = b.emit(f"call {self.unit.signature(routine, [self.operand(a) for a in arguments])}")
                for i, target in enumerate(targets):
                    self.known[target] = b.emit(f"extractvalue {_result_type(routine)} {results}, {i}")
            case Run():
                self.run(statement)

    def run(self, statement: Run) -> None:
        b, kernels = self.b, self.unit.kernels
        place = kernels.setdefault(KernelChoice(statement.program, statement.lanes, statement.quick), len(kernels))
        words = self.allocate(f"[{OPERAND_WORDS * len(statement.operands)} x i64]")
        for i, rows in enumerate(statement.operands):
            strides = (f"i64 {stride * _ITEM_BYTES}" for stride in (rows.row_stride, 0, rows.column_stride))
            for j, word in enumerate([f"ptr {self.address(rows.place)}", *strides]):
                b.do(f"store {word}, ptr {b.emit(f'getelementptr i64, ptr {words}, i64 {OPERAND_WORDS * i + j}')}")
        kernel = b.emit(f"load ptr, ptr {b.emit(f'getelementptr ptr, ptr %kernels, i64 {place}')}")
        b.do(f"call void {kernel}(i64 {self.whole(statement.count)}, i64 1, ptr {words})")

    def loop(self, statement: For) -> None:
        for node in invariants(statement, self.known):
            self.scalar(node)
        b, count = self.b, simplified(statement.stop - statement.start)
        start, stop = self.whole(statement.start), self.whole(statement.stop)
        if not statement.vector:
            self.repeat(statement, start, stop, 1)
        elif isinstance(count, Index):
            whole_vectors = b.emit(f"sdiv i64 {self.whole(count)}, {_RUN_TIME_VECTOR}")
            middle = b.emit(f"add i64 {start}, {b.emit(f'mul i64 {whole_vectors}, {_RUN_TIME_VECTOR}')}")
            self.vectors(statement, start, middle, _RUN_TIME_VECTOR)
            self.repeat(
                statement,
                b.emit(f"select i1 {b.emit(f'icmp slt i64 {middle}, {start}')}, i64 {stop}, i64 {middle}"),
                stop,
                1,
            )
        elif count > 0:
            width = WIDEST_VECTOR // 2
            rest = count if count <= WIDEST_VECTOR else count % width
            middle = self.whole(statement.stop - rest)
            if rest < count:
                self.vectors(statement, start, middle, width)
            if rest:
                self.vectors(statement, middle, None, rest)

    def repeat(self, statement: For, start: str, stop: str | None, stride: int) -> None:
        """With no `stop`, a single pass."""
        b = self.b
        if stop is None:
            self.known[statement.counter] = start
            self.block(statement.body)
            return
        body, counter, after, labels = b.name(), b.name(), b.name(), _Loop(b.name(), b.name())
        before = b.block
        b.do(f"br i1 {b.emit(f'icmp slt i64 {start}, {stop}')}, label {body}, label {labels.done}")
        b.begin(body)
        b.do(f"{counter} = phi i64 [{start}, {before}], [{after}, {labels.following}]")
        self.known[statement.counter] = counter
        self.loops.append(labels)
        self.block(statement.body)
        self.loops.pop()
        b.fall_into(labels.following)
        b.do(f"{after} = add nsw i64 {counter}, {stride}")
        b.do(f"br i1 {b.emit(f'icmp slt i64 {after}, {stop}')}, label {body}, label {labels.done}")
        b.begin(labels.done)

    def vectors(self, statement: For, start: str, stop: str | None, width: int) -> None:
        """Each lane folds into an accumulator of its own, and those are folded into their local at the end."""
        b = self.b
        if width == 1:
            self.repeat(statement, start, stop, 1)
            return
        folds = [(s.local, s.reduction) for s in walk(statement.body) if isinstance(s, Accumulate)]
        with b.widened(width):
            self.wide = {fold: self.allocate(b.real) for fold in dict.fromkeys(folds) if fold[0] in self.known}
            for (_, reduction), slot in self.wide.items():
                b.do(f"store {b.real} {b.text(IDENTITIES[reduction])}, ptr {slot}")
            self.lane = statement.counter
            self.repeat(statement, start, stop, width)
            totals = {fold: b.reduce(fold[1], b.emit(f"load {b.real}, ptr {slot}")) for fold, slot in self.wide.items()}
        self.lane, self.wide = None, {}
        for (local, reduction), value in totals.items():
            self.fold(self.known[local], reduction, value)

    def fold(self, slot: str, reduction: Reduction, value: Value) -> None:
        b = self.b
        old = b.emit(f"load {b.real}, ptr {slot}")
        if reduction == "sum":
            new = b.arithmetic("add", old, value, "contract")
        else:
            new = b.select(b.compare("olt" if reduction == "max" else "ogt", old, value), value, old)
        b.do(f"store {b.real} {new}, ptr {slot}")

    def load(self, target: Node, place: Place) -> None:
        b, stride = self.b, place.index.factor(self.lane)
        if place.buffer in self.wide or stride == 1:
            self.wide[target] = b.emit(f"load {b.real}, ptr {self.address(place)}, align 8")
        elif stride == 0:
            self.known[target] = b.emit(f"load double, ptr {self.address(place)}")
        else:
            vector = "poison"
            for i, address in enumerate(self.lane_addresses(place, stride)):
                vector = b.emit(
                    f"insertelement {b.real} {vector}, double {b.emit(f'load double, ptr {address}')}, i64 {i}"
                )
            self.wide[target] = vector

    def store(self, place: Place, value: str) -> None:
        b, stride = self.b, place.index.factor(self.lane)
        if stride in (0, 1):
            b.do(f"store {b.real} {value}, ptr {self.address(place)}, align 8")
            return
        for i, address in enumerate(self.lane_addresses(place, stride)):
            b.do(f"store double {b.emit(f'extractelement {b.real} {value}, i64 {i}')}, ptr {address}")

    def lane_addresses(self, place: Place, stride: int) -> list[str]:
        return [self.address(Place(place.buffer, place.index + i * stride)) for i in range(self.b.lanes)]

    def address(self, place: Place) -> str:
        buffer, index = place.buffer, place.index
        if buffer.kind == "local":
            return self.wide.get(buffer) or self.known[buffer]
        if buffer.kind in ("workspace", "scratch"):
            start = self.unit.module.scratch_offsets[self.routine] if buffer.kind == "scratch" else 0
            base, index = "%memory", index + start + buffer.offset
        else:
            base = self.unit.table(buffer) if buffer.kind == "table" else self.known[buffer]
        # Neighbours share the part that varies, and differ by a constant that the instruction can hold.
        if index.terms:
            if (key := (base, index.terms)) not in self.known:
                self.known[key] = self.b.emit(f"getelementptr double, ptr {base}, i64 {self.whole(Index(index.terms))}")
            base = self.known[key]
        return self.b.emit(f"getelementptr double, ptr {base}, i64 {index.offset}") if index.offset else base

    def whole(self, index: Index) -> str:
        b, result = self.b, str(index.offset)
        for counter, factor in index.terms:
            term = self.known[counter] if factor == 1 else b.emit(f"mul nsw i64 {self.known[counter]}, {factor}")
            result = term if result == "0" else b.emit(f"add nsw i64 {term}, {result}")
        return result

    def operand(self, operand: Place | Index | Node) -> str:
        if isinstance(operand, Place):
            return self.address(operand)
        return self.whole(operand) if isinstance(operand, Index) else self.b.text(self.value(operand))

    def scalar(self, root: Node) -> Value:
        with self.b.widened(1):
            for node in ordered([root], self.known):
                args = [self.known[arg] for arg in node.args]
                self.known[node] = operation(self.b, node.op, args) if args else node.label
        return self.known[root]

    def value(self, root: Node) -> Value:
        """At the present width. What all lanes share is computed once, and then spread."""
        if not self.lane:
            return self.scalar(root)

        def spread(node: Node) -> Value:
            return self.wide[node] if node in self.wide else self.b.spread(self.scalar(node))

        for node in ordered([root], self.known.keys() | self.wide.keys()):
            if any(arg in self.wide for arg in node.args):
                self.wide[node] = operation(self.b, node.op, [spread(arg) for arg in node.args])
        return spread(root)

    def truth(self, node: Node) -> str:
        """Whether it is positive. A plain comparison needs no detour through 1 and 0."""
        b = self.b
        if node.op == "less" and all(arg.op == "const" for arg in node.args[2:]):
            test = b.compare("olt", *map(self.scalar, node.args[:2]))
            then, otherwise = (str(arg.label > 0).lower() for arg in node.args[2:])
            return b.emit(f"select i1 {test}, i1 {then}, i1 {otherwise}")
        return b.compare("ogt", self.scalar(node), 0.0)
