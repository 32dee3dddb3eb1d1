"""A `Program` as an LLVM module with the function `void kernel(i64 rows, i64 times, ptr operands)`.

Three loops nest: over blocks of rows, over times, and the program's own. Each node is computed
outside every loop that it does not depend on.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ...symbolic.graph import Node, dependents, ordered
from ...symbolic.program import Program
from .builder import ATTRIBUTES, Builder, Value
from .elementary import operation
from .transfer import Operand


def generate(program: Program, stored_bits: int, bits: int, lanes: int) -> str:
    """Arrays hold floats of `stored_bits`, and the arithmetic has `bits`."""
    b = Builder(bits, lanes)
    _Generator(b, program, stored_bits).write()
    head = f"define void @kernel(i64 %rows, i64 %times, ptr %operands) {ATTRIBUTES} {{"
    return "\n".join([head, *b.lines, "}", *b.definitions])


class _Generator:
    def __init__(self, b: Builder, program: Program, stored_bits: int) -> None:
        self.b, self.program = b, program
        groups = [*program.inputs.values(), *program.outputs.values()]
        operands = [Operand(b, i, len(nodes), stored_bits) for i, nodes in enumerate(groups)]
        self.inputs = dict(zip(program.inputs, operands, strict=False))
        self.outputs = dict(zip(program.outputs, operands[len(self.inputs) :], strict=True))
        self.sources = {node: (name, i) for name, nodes in program.inputs.items() for i, node in enumerate(nodes)}
        self.known: dict[Node, Value] = {}

    def write(self) -> None:
        b, program = self.b, self.program
        roots = program.roots()
        order = ordered(roots)
        for node in order:
            if node.op == "var" and node not in self.sources and node not in program.carry:
                raise ValueError(f"The program reads {node.label}, which is not among its inputs.")
        used = {self.sources[node][0] for node in order if node in self.sources}
        timed = dependents(order, [*program.inputs.get("t", ()), *program.carry])
        keeps_carry = program.resumable and timed.isdisjoint(program.start)

        with self.counting("%rows", b.lanes, []) as (row, _):
            left = b.emit(f"sub i64 %rows, {row}")
            count = b.emit(f"select i1 {b.emit(f'icmp ult i64 {left}, {b.lanes}')}, i64 {left}, i64 {b.lanes}")
            for name, operand in self.inputs.items():
                if name in used and name != "t":
                    operand.seek(row)
                    operand.move("gather", count)
            # Without a loop, hoisting would only lengthen the lives of values.
            if program.carry:
                self.compute(node for node in order if node.args and node not in timed)
            with self.counting("%times", 1, self.compute(program.start) if keeps_carry else []) as (time, kept):
                if "t" in used:
                    self.inputs["t"].seek(row, time)
                    self.inputs["t"].move("gather", count)
                if program.carry:
                    last = self.iterate(kept if keeps_carry else self.compute(program.start))
                    kept[:] = last[: len(kept)]
                self.write_outputs(row, time, count)
        b.do("ret void")

    @contextmanager
    def counting(self, limit: str, stride: int, first: list[Value]) -> Iterator[tuple[str, list[Value]]]:
        """A loop over an index. Its body replaces the items of the list by their next values."""
        b = self.b
        head, body, done, index = (b.name() for _ in range(4))
        before, line = b.fall_into(head), b.reserve()
        names = [b.name() for _ in first]
        b.do(f"br i1 {b.emit(f'icmp slt i64 {index}, {limit}')}, label {body}, label {done}")
        b.begin(body)
        values: list[Value] = list(names)
        yield index, values
        self.close_loop(line, head, before, index, stride, zip(names, first, values, strict=True))
        b.begin(done)

    def close_loop(
        self, line: int, head: str, before: str, index: str, stride: int, carried: Iterable[tuple[str, Value, Value]]
    ) -> None:
        b = self.b
        phis = [f"{index} = phi i64 [0, {before}], [{b.emit(f'add i64 {index}, {stride}')}, {b.block}]"]
        phis += [f"{name} = phi {b.real} [{b.text(x)}, {before}], [{b.text(y)}, {b.block}]" for name, x, y in carried]
        b.lines[line] = "\n".join(phis)
        b.do(f"br label {head}")

    def iterate(self, first: Sequence[Value]) -> list[Value]:
        """The program's loop, which goes on while any lane does. The others keep their carry."""
        b, program = self.b, self.program
        order = ordered([program.again, *program.update])
        moving = dependents(order, program.carry)
        self.compute(node for node in order if node.args and node not in moving)
        head, body, done, index = (b.name() for _ in range(4))
        before, line = b.fall_into(head), b.reserve()
        names = [b.name() for _ in first]
        self.known.update(zip(program.carry, names, strict=True))
        going = b.compare("ogt", self.compute([program.again])[0], 0.0)
        allowed = b.emit(f"icmp slt i64 {index}, {program.passes}")
        b.do(f"br i1 {b.emit(f'and i1 {b.any(going)}, {allowed}')}, label {body}, label {done}")
        b.begin(body)
        outside = dict(self.known)
        updated = self.compute(program.update)
        if b.lanes > 1:
            updated = [b.select(going, new, old) for new, old in zip(updated, names, strict=True)]
        self.close_loop(line, head, before, index, 1, zip(names, first, updated, strict=True))
        b.begin(done)
        self.known = outside
        return list(names)

    def write_outputs(self, row: str, time: str, count: str) -> None:
        for name, nodes in self.program.outputs.items():
            if nodes:
                operand = self.outputs[name]
                operand.seek(row, time)
                for column, node in enumerate(nodes):
                    operand.store(column, self.b.text(*self.compute([node])))
                operand.move("scatter", count)

    def compute(self, roots: Iterable[Node]) -> list[Value]:
        wanted, known = list(roots), self.known
        for node in ordered(wanted, known):
            if node.op == "const":
                known[node] = node.label
            elif node.op == "var":
                name, column = self.sources[node]
                known[node] = self.inputs[name].load(column)
            else:
                known[node] = operation(self.b, node.op, [known[arg] for arg in node.args])
        return [known[node] for node in wanted]
