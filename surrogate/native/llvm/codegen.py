"""A `Program` as an LLVM module with the function `void kernel(i64 rows, i64 times, ptr operands)`.

Three loops nest: over blocks of rows, over times, and the program's own. Each node is computed
outside every loop that it does not depend on.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ...symbolic.graph import Node, dependents, ordered
from ...symbolic.program import Program
from .builder import ATTRIBUTES, Builder, Value
from .evaluation import Evaluator
from .transfer import Operand


class Generator:
    """Arrays hold floats of `stored_bits`, and the arithmetic has `bits`. `row` and `count` give the present block."""

    # The inputs that have a row for each time.
    timed_groups: tuple[str, ...] = ("t",)

    def __init__(self, program: Program, stored_bits: int, bits: int, lanes: int) -> None:
        self.b, self.program = Builder(bits, lanes), program
        groups, is_path = [*program.inputs.values(), *program.outputs.values()], self.writes_paths()
        operands = [
            Operand(self.b, i, len(nodes), stored_bits, holds_times=is_path and i >= len(program.inputs))
            for i, nodes in enumerate(groups)
        ]
        self.inputs = dict(zip(program.inputs, operands, strict=False))
        self.outputs = dict(zip(program.outputs, operands[len(self.inputs) :], strict=True))
        self.sources = {node: (name, i) for name, nodes in program.inputs.items() for i, node in enumerate(nodes)}
        self.order = ordered(program.roots())
        self.used = {self.sources[node][0] for node in self.order if node in self.sources}
        self.graph = Evaluator(self.b, self.order, self._load_input)
        self.row = self.count = ""

    def writes_paths(self) -> bool:
        return self.program.resumable

    def text(self) -> str:
        b = self.b
        with self.counting("%rows", b.lanes, []) as (self.row, _):
            left = b.emit(f"sub i64 %rows, {self.row}")
            self.count = b.emit(f"select i1 {b.emit(f'icmp ult i64 {left}, {b.lanes}')}, i64 {left}, i64 {b.lanes}")
            self.gather([name for name in self.inputs if name not in self.timed_groups], "0")
            self.block_of_rows()
        self.close()
        head = f"define void @kernel(i64 %rows, i64 %times, ptr %operands) {ATTRIBUTES} {{"
        return "\n".join([head, *b.lines, "ret void", "}", *b.definitions])

    def close(self) -> None:
        self.graph.close()

    def block_of_rows(self) -> None:
        program = self.program
        steady = [node for name, nodes in program.inputs.items() if name not in self.timed_groups for node in nodes]
        timed = dependents(self.order, {node for node in self.order if node.op == "var"}.difference(steady))
        keeps_carry = program.resumable and timed.isdisjoint(program.start)
        # Without a loop, hoisting would only lengthen the lives of values.
        if program.carry:
            self.hoist(self.order, program.roots(), timed)
        with self.counting("%times", 1, self.start() if keeps_carry else []) as (time, kept):
            self.gather(self.timed_groups, time)
            outside = dict(self.graph.known)
            if program.carry:
                last = self.iterate(kept if keeps_carry else self.start())
                kept[:] = last[: len(kept)]
            self.arrive(time)
            self.graph.known = outside

    def hoist(self, order: Sequence[Node], roots: Sequence[Node], changing: set[Node]) -> None:
        read = dict.fromkeys([*(arg for node in order if node in changing for arg in node.args), *roots])
        self.graph.prepare([node for node in read if node.args and node not in changing])

    def gather(self, groups: Iterable[str], time: str) -> None:
        for name in groups:
            if name in self.used:
                self.inputs[name].seek(self.row, time)
                self.inputs[name].move("gather", self.count)

    def _load_input(self, node: Node) -> Value:
        if node not in self.sources:
            raise ValueError(f"The program reads {node.label}, which is not among its inputs.")
        name, column = self.sources[node]
        return self.inputs[name].load(column)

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

    def start(self) -> list[Value]:
        return self.graph.compute(self.program.start)

    def iterate(self, first: Sequence[Value]) -> list[Value]:
        """The program's loop, which goes on while any lane does. The others keep their carry."""
        b, program, graph = self.b, self.program, self.graph
        roots = [program.again, *program.update]
        order = ordered(roots)
        self.hoist(order, roots, dependents(order, program.carry))
        head, body, done, index = (b.name() for _ in range(4))
        before, line = b.fall_into(head), b.reserve()
        names = [b.name() for _ in first]
        graph.known.update(zip(program.carry, names, strict=True))
        going = b.compare("ogt", graph.compute([program.again])[0], 0.0)
        allowed = b.emit(f"icmp slt i64 {index}, {program.passes}")
        b.do(f"br i1 {b.emit(f'and i1 {b.any(going)}, {allowed}')}, label {body}, label {done}")
        b.begin(body)
        outside = dict(graph.known)
        updated = self.update(going)
        if b.lanes > 1:
            updated = [b.select(going, new, old) for new, old in zip(updated, names, strict=True)]
        self.close_loop(line, head, before, index, 1, zip(names, first, updated, strict=True))
        b.begin(done)
        graph.known = outside
        return list(names)

    def update(self, going: str) -> list[Value]:
        return self.graph.compute(self.program.update)

    def arrive(self, time: str) -> None:
        self.write_outputs(time)

    def write_outputs(self, time: str) -> None:
        self.graph.prepare([node for nodes in self.program.outputs.values() for node in nodes], only_if_long=True)
        for name, nodes in self.program.outputs.items():
            if nodes:
                operand = self.outputs[name]
                operand.seek(self.row, time)
                for column, node in enumerate(nodes):
                    operand.store(column, self.b.text(*self.graph.compute([node])))
                operand.move("scatter", self.count)
