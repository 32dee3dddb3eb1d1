"""Writes the nodes of a graph as instructions. A long run of them becomes a row of short functions.

LLVM's time and memory grow much faster than the length of a basic block. Short functions that pass their values
through one frame of memory keep both in proportion, and lose little, since so many values would not fit in registers.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...symbolic.graph import Node, ordered
from .builder import ATTRIBUTES, Builder, Value
from .elementary import operation

# Operations in the longest run that stays in one piece, and in each piece of a longer one.
_LONGEST_RUN = 4000
_PIECE = 500
_CACHE_LINE = 64


class _Slot(NamedTuple):
    place: int


class Evaluator:
    """`known` holds the nodes that are at hand. `order` has every node that may be asked for."""

    def __init__(self, b: Builder, order: Sequence[Node], load_variable: Callable[[Node], Value]) -> None:
        self.b, self._load_variable = b, load_variable
        self.known: dict[Node, Value | _Slot] = {}
        self._uses = Counter(arg for node in order for arg in node.args) if len(order) > _LONGEST_RUN else Counter()
        self._slots, self._free, self._pieces = 0, list[_Slot](), 0
        self._allocation = b.reserve()

    def compute(self, roots: Iterable[Node]) -> list[Value]:
        wanted = list(roots)
        self.prepare(wanted)
        return [self._fetch(self.b, node) for node in wanted]

    def prepare(self, roots: Sequence[Node], only_if_long: bool = False) -> None:
        """Makes the roots known, perhaps in memory."""
        pending = ordered(roots, self.known)
        if len(pending) > _LONGEST_RUN:
            self._in_pieces([node for node in pending if node.args], set(roots))
            pending = ordered(roots, self.known)
        for node in () if only_if_long else pending:
            if node.args:
                self.known[node] = operation(self.b, node.op, [self._fetch(self.b, arg) for arg in node.args])
            else:
                self.known[node] = node.label if node.op == "const" else self._load_variable(node)

    def close(self) -> None:
        """Before the function returns. The frame may be too large for a thread's stack, so it is on the heap."""
        b = self.b
        if self._slots:
            b.definitions |= dict.fromkeys(["declare ptr @malloc(i64)", "declare void @free(ptr)"])
            b.lines[self._allocation] = f"""
%allocated = call ptr @malloc(i64 {self._slots * b.lanes * b.bits // 8 + _CACHE_LINE})
%unaligned = ptrtoint ptr %allocated to i64
%past.line = urem i64 %unaligned, {_CACHE_LINE}
%to.line = sub i64 {_CACHE_LINE}, %past.line
%frame = getelementptr i8, ptr %allocated, i64 %to.line"""
            b.do("call void @free(ptr %allocated)")

    def _fetch(self, b: Builder, node: Node) -> Value:
        value = self.known[node]
        return _load(b, value) if isinstance(value, _Slot) else value

    def _new_slot(self) -> _Slot:
        if self._free:
            return self._free.pop()
        self._slots += 1
        return _Slot(self._slots - 1)

    def _in_pieces(self, operations: Sequence[Node], roots: set[Node]) -> None:
        uses = Counter(arg for node in operations for arg in node.args)
        lasting = roots | {node for node in operations if self._uses[node] > uses[node]}
        inside, slots, borrowed = set(operations), dict[Node, _Slot](), set[Node]()
        for node in uses:
            if node not in inside and node.op != "const":
                value = self.known[node] if node in self.known else self._load_variable(node)
                if not isinstance(value, _Slot):
                    borrowed.add(node)
                    value = _store(self.b, self._new_slot(), value)
                slots[node] = value
        for first in range(0, len(operations), _PIECE):
            piece, values = Builder(self.b.bits, self.b.lanes), dict[Node, Value]()
            piece.definitions = self.b.definitions
            nodes = operations[first : first + _PIECE]
            uses.subtract(arg for node in nodes for arg in node.args)
            for node in nodes:
                for arg in node.args:
                    if arg not in values:
                        values[arg] = arg.label if arg.op == "const" else _load(piece, slots[arg])
                        if not uses[arg] and (arg in borrowed or (arg in inside and arg not in lasting)):
                            self._free.append(slots.pop(arg))
                values[node] = operation(piece, node.op, [values[arg] for arg in node.args])
                if uses[node] or node in lasting:
                    slots[node] = _store(piece, self._new_slot(), values[node])
            self._pieces += 1
            name = f"void @piece.{self._pieces}(ptr %frame)"
            piece.definitions["\n".join([f"define internal {name} {ATTRIBUTES} {{", *piece.lines, "ret void\n}"])] = (
                None
            )
            self.b.do(f"call {name}")
        self.known.update({node: slots[node] for node in operations if node in lasting})


def _address(b: Builder, slot: _Slot) -> str:
    return b.emit(f"getelementptr {b.real}, ptr %frame, i64 {slot.place}")


def _load(b: Builder, slot: _Slot) -> str:
    """Volatile, since LLVM would spend a third of its time on finding other orders, none of them faster."""
    return b.emit(f"load volatile {b.real}, ptr {_address(b, slot)}, align {b.bits // 8}")


def _store(b: Builder, slot: _Slot, value: Value) -> _Slot:
    b.do(f"store volatile {b.real} {b.text(value)}, ptr {_address(b, slot)}, align {b.bits // 8}")
    return slot
