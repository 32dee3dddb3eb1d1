"""A program as one C function, and users' text as C strings and comments."""

import functools
import itertools
import math
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..symbolic.graph import Function
from ..symbolic.operations import ELEMENTARY
from ..symbolic.program import Program
from .interface import Stages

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
}


class Dialect:
    """C for one floating type."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.real, self.suffix = ("float", "f") if dtype == np.float32 else ("double", "")

    def literal(self, value: Any) -> str:
        """Numbers as they round to the type; text is C already."""
        if isinstance(value, str):
            return value
        with np.errstate(over="ignore"):
            number = self.dtype.type(value)
        if math.isfinite(number):
            return f"{number!s}{self.suffix}"
        return "NAN" if math.isnan(number) else "-INFINITY" if number < 0 else "INFINITY"

    def function(self, name: str, program: Program) -> str:
        """`name(in, out)`, with the program's inputs and outputs end to end in two arrays."""
        program = program.for_evaluation()
        stages, serial = Stages.of(program), itertools.count()

        def block(function: Function, values: Iterable[str]) -> tuple[list[str], list[str]]:
            lines: list[str] = []

            def emit(template: str, *operands: Any) -> str:
                result = f"v{next(serial)}"
                expression = template.format(*map(self.literal, operands), f=self.suffix)
                lines.append(f"const {self.real} {result} = {expression};")
                return result

            results = function(values, {op: functools.partial(emit, text) for op, text in _EXPRESSIONS.items()})
            return lines, [self.literal(result) for result in results]

        lines, known = block(stages.head, (f"in[{i}]" for i in range(len(stages.head.inputs))))
        if count := len(program.carry):
            lines.append(f"{self.real} carry[{count}] = {{{', '.join(known[:count])}}};")
            known[:count] = (f"carry[{i}]" for i in range(count))
            test, (again,) = block(stages.again, known)
            update, following = block(stages.update, known)
            update.append(f"const {self.real} next[{count}] = {{{', '.join(following)}}};")
            update.append(f"for (int i = 0; i < {count}; ++i) carry[i] = next[i];")
            loop = [*test, f"if (!({again} > 0)) break;", *update]
            lines.append(braced(f"for (long pass = 0; pass < {program.passes}; ++pass)", loop))
        tail, results = block(stages.tail, known)
        lines += tail + [f"out[{i}] = {result};" for i, result in enumerate(results)]
        return braced(f"static void {name}(const {self.real} *in, {self.real} *out)", lines)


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
