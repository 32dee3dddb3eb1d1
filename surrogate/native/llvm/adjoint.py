"""An `Adjoint` as a kernel. The way forward pushes records onto a tape, and the way back pops them.

A record is the saved values, and then the number of the reversal that reads them.
"""

import math
from collections.abc import Sequence

from ...symbolic.adjoint import COTANGENT, Adjoint, Reversal
from .builder import Value
from .codegen import Generator

# Gives the place for `bytes` more on the tape {data, used, capacity}, or null if memory has run out.
_PUSH = """
declare ptr @realloc(ptr, i64)
define internal ptr @push(ptr %tape, i64 %bytes) nounwind {
entry:
  %state = load {ptr, i64, i64}, ptr %tape
  %data = extractvalue {ptr, i64, i64} %state, 0
  %used = extractvalue {ptr, i64, i64} %state, 1
  %capacity = extractvalue {ptr, i64, i64} %state, 2
  %needed = add i64 %used, %bytes
  %fits = icmp ule i64 %needed, %capacity
  br i1 %fits, label %take, label %grow
grow:
  %doubled = shl i64 %needed, 1
  %larger = add i64 %doubled, 16384
  %moved = call ptr @realloc(ptr %data, i64 %larger)
  %failed = icmp eq ptr %moved, null
  br i1 %failed, label %refuse, label %keep
refuse:
  ret ptr null
keep:
  store ptr %moved, ptr %tape
  %capacity.at = getelementptr i64, ptr %tape, i64 2
  store i64 %larger, ptr %capacity.at
  br label %take
take:
  %base = phi ptr [%data, %entry], [%moved, %keep]
  %used.at = getelementptr i64, ptr %tape, i64 1
  store i64 %needed, ptr %used.at
  %place = getelementptr i8, ptr %base, i64 %used
  ret ptr %place
}"""


class AdjointGenerator(Generator):
    timed_groups = ("t", COTANGENT)
    program: Adjoint

    def __init__(self, program: Adjoint, stored_bits: int, bits: int, lanes: int) -> None:
        super().__init__(program, stored_bits, bits, lanes)
        b = self.b
        b.definitions |= dict.fromkeys([_PUSH, "declare void @free(ptr)"])
        self.tape = b.emit("alloca {ptr, i64, i64}")
        b.do(f"store {{ptr, i64, i64}} zeroinitializer, ptr {self.tape}")
        self.used_bytes = b.emit(f"getelementptr i64, ptr {self.tape}, i64 1")
        self.adjoints = b.emit(f"alloca {b.real}, i64 {len(program.adjoints)}, align 64")
        self.places = {node: i for i, node in enumerate(program.adjoints)}
        self.reversals = [program.of_start, program.of_pass, program.of_output]
        self.item_bytes = b.lanes * b.bits // 8

    def writes_paths(self) -> bool:
        return False

    def close(self) -> None:
        super().close()
        self.b.do(f"call void @free(ptr {self.b.emit(f'load ptr, ptr {self.tape}')})")

    def block_of_rows(self) -> None:
        self.fill_adjoints(0.0)
        super().block_of_rows()
        self.sweep_back()
        self.graph.known.update({node: self.load(self.adjoints, i) for node, i in self.places.items()})
        self.write_outputs("0")

    def start(self) -> list[Value]:
        self.record(self.program.of_start)
        return super().start()

    def update(self, going: str) -> list[Value]:
        reversal = self.program.of_pass
        self.graph.prepare([*self.program.update, *reversal.saved.values()])
        self.record(reversal, [self.b.select(going, 1.0, 0.0)])
        return super().update(going)

    def arrive(self, time: str) -> None:
        self.record(self.program.of_output)

    def record(self, reversal: Reversal, extra: Sequence[Value] = ()) -> None:
        b, number = self.b, next(i for i, other in enumerate(self.reversals) if other is reversal)
        values = [*self.graph.compute(reversal.saved.values()), *extra, float(number)]
        place = b.emit(f"call ptr @push(ptr {self.tape}, i64 {len(values) * self.item_bytes})")
        lost, kept, done = b.name(), b.name(), b.name()
        b.do(f"br i1 {b.emit(f'icmp eq ptr {place}, null')}, label {lost}, label {kept}")
        b.begin(lost)
        self.fill_adjoints(math.nan)
        b.do(f"br label {done}")
        b.begin(kept)
        for i, value in enumerate(values):
            self.store(place, i, value)
        b.fall_into(done)

    def sweep_back(self) -> None:
        b = self.b
        head, pop, done = b.name(), b.name(), b.name()
        b.fall_into(head)
        used = b.emit(f"load i64, ptr {self.used_bytes}")
        b.do(f"br i1 {b.emit(f'icmp eq i64 {used}, 0')}, label {done}, label {pop}")
        b.begin(pop)
        top = b.emit(f"getelementptr i8, ptr {b.emit(f'load ptr, ptr {self.tape}')}, i64 {used}")
        number = b.emit(f"load {b.scalar}, ptr {b.emit(f'getelementptr i8, ptr {top}, i64 -{self.item_bytes}')}")
        labels = [b.name() for _ in self.reversals]
        cases = " ".join(f"i32 {i}, label {label}" for i, label in enumerate(labels))
        b.do(f"switch i32 {b.emit(f'fptosi {b.scalar} {number} to i32')}, label {done} [{cases}]")
        for label, reversal in zip(labels, self.reversals, strict=True):
            b.begin(label)
            has_mask = reversal is self.program.of_pass
            size = (len(reversal.saved) + has_mask + 1) * self.item_bytes
            b.do(f"store i64 {b.emit(f'sub i64 {used}, {size}')}, ptr {self.used_bytes}")
            self.reverse(reversal, b.emit(f"getelementptr i8, ptr {top}, i64 -{size}"), has_mask)
            b.do(f"br label {head}")
        b.begin(done)

    def reverse(self, reversal: Reversal, record: str, has_mask: bool) -> None:
        b, graph = self.b, self.graph
        outside = dict(graph.known)
        graph.known.update({node: self.load(record, i) for i, node in enumerate(reversal.saved)})
        graph.known.update({node: self.load(self.adjoints, i) for node, i in self.places.items()})
        graph.prepare(list(reversal.updated.values()))
        going = b.compare("ogt", self.load(record, len(reversal.saved)), 0.0) if has_mask and b.lanes > 1 else None
        for node, formula in reversal.updated.items():
            new, old = graph.compute([formula, node])
            self.store(self.adjoints, self.places[node], b.select(going, new, old) if going else new)
        graph.known = outside

    def fill_adjoints(self, value: float) -> None:
        with self.counting(str(len(self.places)), 1, []) as (i, _):
            self.store(self.adjoints, i, value)

    def load(self, base: str, index: int) -> str:
        b = self.b
        return b.emit(f"load {b.real}, ptr {b.emit(f'getelementptr {b.real}, ptr {base}, i64 {index}')}, align 4")

    def store(self, base: str, index: int | str, value: Value) -> None:
        b = self.b
        b.do(
            f"store {b.real} {b.text(value)}, ptr {b.emit(f'getelementptr {b.real}, ptr {base}, i64 {index}')}, align 4"
        )
