"""A module as C99 that needs only math.h: no heap, no recursion, and all its memory in one array."""

from __future__ import annotations

import functools
import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..graph import Node, ordered
from ..operations import ELEMENTARY
from ..program import Program
from .calls import row_routine
from .index import Index
from .module import Module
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
    invariants,
)

# {f} is the suffix of math.h's float32 functions.
_EXPRESSIONS = {
    **{name: name + "{f}({0})" for name in (*ELEMENTARY, "erf")},
    "pow": "pow{f}({0}, {1})",
    "atan2": "atan2{f}({0}, {1})",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "rsqrt": "1 / sqrt{f}({0})",
    "inv0": "{0} == 0 ? 0 : 1 / {0}",
    "less": "{0} < {1} ? {2} : {3}",
    "stop": "{0}",
    "switch": "{1}",
}
_ACCUMULATIONS = {"sum": "{0} += {1};", "max": "if ({1} > {0}) {0} = {1};", "min": "if ({1} < {0}) {0} = {1};"}


class Dialect:
    """C for one floating type."""

    def __init__(self, dtype: Any = np.float64) -> None:
        self.dtype = np.dtype(dtype)
        self.real, self.suffix = ("float", "f") if self.dtype == np.float32 else ("double", "")

    def literal(self, value: Any) -> str:
        """Numbers as they round to the type; text is C already."""
        if isinstance(value, str):
            return value
        with np.errstate(over="ignore"):
            number = self.dtype.type(value)
        if math.isfinite(number):
            return f"{number!s}{self.suffix}"
        return f"({self.real}){'NAN' if math.isnan(number) else '-INFINITY' if number < 0 else 'INFINITY'}"


def render_c(module: Module, prefix: str, dtype: Any = np.float64) -> str:
    """Each entry becomes `static void PREFIX_NAME(real *memory, ..., real *results)`.

    `memory` holds `module.size` values. An array argument is a pointer, followed by a `long` if its length is free,
    and is `const` where possible. `results` is there only if the entry returns something.
    """
    unit = _Unit(module, prefix, Dialect(dtype))
    for routine in module.routines:
        unit.define(routine)
    return "\n\n".join(unit.definitions) + "\n"


class _Unit:
    def __init__(self, module: Module, prefix: str, dialect: Dialect) -> None:
        self.module, self.prefix, self.dialect = module, prefix, dialect
        self.definitions: list[str] = []
        self.names: dict[Routine | Buffer, str] = {r: f"{prefix}_{name}" for name, r in module.entry_routines.items()}
        self.written: set[Buffer] = set()
        self.row_function = functools.cache(self._row_function)

    def _row_function(self, program: Program) -> Routine:
        self.define(routine := row_routine(program))
        return routine

    def define(self, routine: Routine) -> None:
        words = "_".join(re.findall("[A-Za-z0-9]+", routine.name.rpartition("<locals>")[2]))
        self.names.setdefault(routine, f"{self.prefix}_{words.lower()}_{len(self.names)}")
        text = _Function(self, routine).text()
        self.definitions.append(text)

    def table(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            assert buffer.values is not None
            self.names[buffer] = name = f"{self.prefix}_table_{len(self.names)}"
            numbers = textwrap.wrap(", ".join(map(self.dialect.literal, buffer.values.tolist() or [0])), 116)
            self.definitions.append(braced(f"static const {self.dialect.real} {name}[] =", numbers) + ";")
        return self.names[buffer]


class _Function:
    def __init__(self, unit: _Unit, routine: Routine) -> None:
        self.unit, self.routine, self.real = unit, routine, unit.dialect.real
        self.serial = itertools.count()
        self.lines: list[str] = []
        self.known: dict[Any, str] = {parameter: f"a{i}" for i, parameter in enumerate(routine.parameters)}

    def text(self) -> str:
        routine, body = self.routine, self.block(self.routine.body)
        heads = {"memory": f"{self.real} *"}
        for parameter in routine.parameters:
            if isinstance(parameter, Buffer):
                heads[self.known[parameter]] = f"{'' if parameter in self.unit.written else 'const '}{self.real} *"
            else:
                heads[self.known[parameter]] = "long " if isinstance(parameter, str) else f"{self.real} "
        if routine.results:
            heads["results"] = f"{self.real} *"
        mentioned = set(re.findall(r"\w+", "\n".join(body)))
        unused = [f"(void){name};" for name in heads if name not in mentioned]
        listed = ", ".join(kind + name for name, kind in heads.items())
        return braced(f"static void {self.unit.names[routine]}({listed})", [*unused, *body])

    def block(self, statements: Sequence[Statement]) -> list[str]:
        outer = self.lines, self.known
        self.lines, self.known = [], dict(self.known)
        for statement in statements:
            self.statement(statement)
        lines, (self.lines, self.known) = self.lines, outer
        return lines

    def declare(self, kind: str, expression: str) -> str:
        name = f"v{next(self.serial)}"
        self.lines.append(f"{kind} {name} = {expression};")
        return name

    def statement(self, statement: Statement) -> None:
        write, constant = self.lines.append, f"const {self.real}"
        match statement:
            case Load(target, place):
                self.known[target] = self.declare(constant, self.element(place))
            case Store(place, value):
                self.unit.written.add(place.buffer)
                write(f"{self.element(place)} = {self.value(value)};")
            case Declare(local, value):
                self.known[local] = self.declare(self.real, self.value(value))
                write(f"(void){self.known[local]};")
            case Accumulate(local, reduction, value):
                write(_ACCUMULATIONS[reduction].format(self.known[local], self.value(value)))
            case ToReal(target, index):
                self.known[target] = self.declare(constant, f"({self.real})({self.whole(index)})")
            case ToIndex(counter, value):
                self.known[counter] = self.declare("const long", f"(long){self.value(value)}")
            case For(counter, start, stop, _, body):
                for node in invariants(statement, self.known):
                    self.value(node)
                name = self.known[counter] = f"i{next(self.serial)}"
                write(
                    braced(
                        f"for (long {name} = {self.whole(start)}; {name} < {self.whole(stop)}; ++{name})",
                        self.block(body),
                    )
                )
            case If(condition, body, alternative):
                text = braced(f"if ({self.value(condition)} > 0)", self.block(body))
                write(braced(f"{text} else", self.block(alternative)) if alternative else text)
            case Jump(kind):
                write(f"{kind};")
            case Return(values):
                for i, value in enumerate(values):
                    write(f"results[{i}] = {self.value(value)};")
                write("return;")
            case Call(routine, arguments, targets):
                passed = [self.operand(argument) for argument in arguments]
                if targets:
                    write(f"{self.real} {(results := f'r{next(self.serial)}')}[{len(targets)}];")
                    self.known.update({target: f"{results}[{i}]" for i, target in enumerate(targets)})
                    passed.append(results)
                write(self.call(routine, arguments, passed))
            case Run(program, count, groups):
                routine = self.unit.row_function(program)
                pairs = [(f"{self.operand(g.place)} + {g.row_stride} * row", str(g.column_stride)) for g in groups]
                places = [item for group in groups for item in (group.place, Index())]
                call = self.call(routine, places, [text for pair in pairs for text in pair])
                write(braced(f"for (long row = 0; row < {self.whole(count)}; ++row)", [call]))

    def call(self, routine: Routine, arguments: Sequence[Any], passed: Sequence[str]) -> str:
        pairs = zip(routine.parameters, arguments, strict=True)
        self.unit.written.update([given.buffer for parameter, given in pairs if parameter in self.unit.written])
        return f"{self.unit.names[routine]}({', '.join(['memory', *passed])});"

    def operand(self, operand: Place | Index | Node) -> str:
        if isinstance(operand, Place):
            return "{} + ({})".format(*self.address(operand))
        return self.whole(operand) if isinstance(operand, Index) else self.value(operand)

    def address(self, place: Place) -> tuple[str, str]:
        buffer = place.buffer
        if buffer.kind in ("workspace", "scratch"):
            start = self.unit.module.scratch_offsets[self.routine] if buffer.kind == "scratch" else 0
            return "memory", self.whole(place.index + start + buffer.offset)
        return self.unit.table(buffer) if buffer.kind == "table" else self.known[buffer], self.whole(place.index)

    def element(self, place: Place) -> str:
        return self.known[place.buffer] if place.buffer.kind == "local" else "{}[{}]".format(*self.address(place))

    def whole(self, index: Index) -> str:
        terms = [self.known[name] if k == 1 else f"{k} * {self.known[name]}" for name, k in index.terms]
        return " + ".join([*terms, str(index.offset)] if index.offset or not terms else terms)

    def value(self, root: Node) -> str:
        dialect = self.unit.dialect
        for node in ordered([root], self.known):
            if node.op == "const":
                self.known[node] = dialect.literal(node.label)
            else:
                expression = _EXPRESSIONS[node.op].format(*(self.known[arg] for arg in node.args), f=dialect.suffix)
                # A marker reads only one operand, and the other must not count as unused.
                self.lines += [f"(void){self.known[node.args[0]]};"] * (node.op == "switch")
                self.known[node] = self.declare(f"const {self.real}", expression)
        return self.known[root]


def braced(head: str, lines: Iterable[str]) -> str:
    return f"{head} {{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def string(text: str) -> str:
    """UTF-8, with every byte that C might read as syntax written in octal."""
    plain = re.compile(rb"[\w .,()]")
    return '"' + "".join(chr(b) if plain.match(bytes([b])) else f"\\{b:03o}" for b in text.encode()) + '"'


def comment(text: str) -> str:
    """No text can close the comment, open another, or hide either behind a trigraph or a joined line."""
    lines = ("".join(c if c.isprintable() else " " for c in line).rstrip(" \\") for line in text.splitlines())
    spaced = (re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in lines)
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in spaced) + " */"
