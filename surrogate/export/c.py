"""A surrogate as a C99 source and header that need only math.h and use no heap."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..symbolic.graph import variables
from ..symbolic.procedure import Array, Entry, Module, Workspace, evaluate
from ..symbolic.procedure.render_c import Dialect, braced, comment, render_c, string
from ..symbolic.program import Program
from ..symbolic.stages import flat
from .files import SIGNATURE, c_paths, require_includable
from .interface import describe, exported_program, float_type, identifier, operation_count

if TYPE_CHECKING:
    from ..learned.surrogate import Surrogate

# Past this many operations compilers take minutes, so the Jacobians are computed a column at a time.
MAX_JACOBIAN_OPERATIONS = 20_000
_SCALARS = ("t", "start")


def to_c(phi: Surrogate, name: str | None = None, *, clock: bool = False, dtype: Any = None) -> tuple[str, str]:
    """The text of `name`.c and of `name`.h. Every symbol starts with `name`, reduced to letters, digits and _."""
    name = name or identifier(phi.system.name)
    require_includable(name)
    library = _Library(phi, identifier(name), clock, Dialect(float_type(phi, dtype, np.float64)))
    return library.source(f"{name}.h"), library.header()


def c_files(phi: Surrogate, path: Path, **options: Any) -> dict[Path, str]:
    name, *paths = c_paths(path, identifier(phi.system.name))
    return dict(zip(paths, to_c(phi, name, **options), strict=True))


class _Library:
    def __init__(self, phi: Surrogate, name: str, clock: bool, dialect: Dialect) -> None:
        self.name, self.dialect, self.real = name, dialect, dialect.real
        self.about = describe(phi, clock=clock)
        self.program = exported_program(phi, clock)
        # Most calls go to the horizon, for which a surrogate may have a cheaper body.
        self.end = phi.fastest_time
        self.to_end = None if self.end is None else exported_program(phi, clock, self.end)
        self.sizes = {group: len(nodes) for group, nodes in self.program.inputs.items()}
        self.n, self.count = self.sizes["x0"], sum(self.sizes.values())
        low, high = np.concatenate([phi.domain.limits[group] for group in self.sizes], axis=1)
        self.limits = {"low": low, "high": high}

    def prototypes(self) -> dict[str, str]:
        given = [f"{self.real} {g}" if g in _SCALARS else f"const {self.real} *{g}" for g in self.sizes]
        value = [*given, f"{self.real} *x"]
        slopes = [*value, *(f"{self.real} *dx_d{group}" for group in self.sizes)]
        table = [
            ("int", "check", given),
            ("int", "step", value),
            ("int", "jacobians", slopes),
            ("void", "step_unchecked", value),
            ("void", "jacobians_unchecked", slopes),
        ]
        return {key: f"{kind} {self.name}_{key}({', '.join(arguments)})" for kind, key, arguments in table}

    def header(self) -> str:
        about, name, macro, prototypes = self.about, self.name, self.name.upper(), self.prototypes()
        rows = [
            f"{group if group in _SCALARS else f'{group}[{i}]':10} {label:12} "
            + (f"any, period {about['periods'][label]:g}" if label in about["periods"] else f"[{low:g}, {high:g}]")
            for group, labels in about["arguments"].items()
            for i, (label, (low, high)) in enumerate(zip(labels, about["ranges"][group], strict=True))
        ]
        error = [f"  {key}: {json.dumps(value)}" for key, value in (about["error"] or {}).items()]
        sizes = {"STATES": self.n, "PARAMETERS": self.sizes["theta"], "INPUTS": self.sizes.get("u", 0)}
        title = [f"{SIGNATURE} x is the state of {about['name']} at time t after starting in x0."]
        measured = ["Measured error:", *(error or ["  none"])]
        return "\n".join([
            comment("\n".join([*title, about["description"], "", *rows, "", *measured])),
            f"#ifndef TMPINN_{macro}_H\n#define TMPINN_{macro}_H\n",
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            *(f"#define {macro}_{key} {size}" for key, size in (sizes | {"ARGUMENTS": self.count}).items()),
            "\n/* The name (UTF-8) and the limits of each scalar argument, in the order above. */",
            f"extern const char *const {name}_names[{macro}_ARGUMENTS];",
            *(f"extern const {self.real} {name}_{edge}[{macro}_ARGUMENTS];" for edge in self.limits),
            f"\n/* The status: 0, or i + 1 if {name}_names[i] is the first to be out of range or NaN. */",
            f"{prototypes['check']};",
            "\n/* These return the status, and write NaN unless it is 0. x may be x0. Jacobians are row-major,",
            "   one row a state; pass NULL for any that is not wanted. */",
            f"{prototypes['step']};\n{prototypes['jacobians']};",
            "\n/* The same with no check, for optimisers. The measured error holds only within the limits. */",
            f"{prototypes['step_unchecked']};\n{prototypes['jacobians_unchecked']};",
            "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
        ])  # fmt: skip

    def source(self, header: str) -> str:
        name, real, n, count = self.name, self.real, self.n, self.count
        given = ", ".join(self.sizes)
        slopes = {f"dx_d{group}": n * size for group, size in self.sizes.items()}
        scalars = [g if g in _SCALARS else f"{g}[{i}]" for g, size in self.sizes.items() for i in range(size)]
        packed = [
            f"const {real} in[{count}] = {{{', '.join(scalars)}}};",
            *["(void)theta;"] * (not self.sizes["theta"]),
        ]

        def checked(key: str, outputs: dict[str, int]) -> list[str]:
            blanks = [f"blank({output}, {size});" for output, size in outputs.items()]
            call = f"{name}_{key}_unchecked({given}, {', '.join(outputs)});"
            refusal = braced("if (status)", [*blanks, "return status;"])
            return [f"const int status = {name}_check({given});", refusal, call, "return 0;"]

        programs, value, jacobians = self._bodies("", self.program)
        if self.to_end is not None:
            shortcuts, end_value, end_jacobians = self._bodies("end_", self.to_end)
            at_end, programs = f"t == {self.dialect.literal(self.end)}", programs | shortcuts
            value = [braced(f"if ({at_end})", [*end_value, "return;"]), *value]
            jacobians = [braced(f"if ({at_end} && !dx_dt)", [*end_jacobians, "return;"]), *jacobians]
        module = Module(Workspace(), **{key: _entry(program) for key, program in programs.items()})
        assert not module.size, "the entries are called with a null pointer for their memory"
        outside = f"if (!(in[i] >= {name}_low[i] && in[i] <= {name}_high[i])) return i + 1;"
        bodies = {
            "check": [*packed, braced(f"for (int i = 0; i < {count}; ++i)", [outside]), "return 0;"],
            "step": checked("step", {"x": n}),
            "jacobians": checked("jacobians", {"x": n} | slopes),
            "step_unchecked": [*packed, *value],
            "jacobians_unchecked": [*packed, *jacobians],
        }
        names = ", ".join(string(label) for labels in self.about["arguments"].values() for label in labels)
        limits = {edge: ", ".join(map(self.dialect.literal, values)) for edge, values in self.limits.items()}
        return "\n\n".join([
            f'/* {SIGNATURE} The header lists the arguments, their ranges and the measured error. */',
            f'#include "{header}"\n\n#include <math.h>',
            f"const char *const {name}_names[{count}] = {{{names}}};",
            *(f"const {real} {name}_{edge}[{count}] = {{{values}}};" for edge, values in limits.items()),
            render_c(module, name, self.dialect.dtype).rstrip(),
            braced(f"static void blank({real} *to, long size)", ["for (long i = 0; to && i < size; ++i) to[i] = NAN;"]),
            *(braced(prototype, bodies[key]) for key, prototype in self.prototypes().items()),
        ]) + "\n"  # fmt: skip

    def _bodies(self, prefix: str, program: Program) -> tuple[dict[str, Program], list[str], list[str]]:
        """Programs by name, the statements that give x, and those that give x and the Jacobians."""
        value = f"{self.name}_{prefix}value(0, in, x);"
        tangents, jacobians = self._jacobians(program, value, f"{self.name}_{prefix}tangents")
        return {f"{prefix}value": program, f"{prefix}tangents": tangents}, [value], jacobians

    def _jacobians(self, program: Program, value_call: str, tangents: str) -> tuple[Program, list[str]]:
        """The program of the function `tangents`, and the statements that turn its calls into x and the Jacobians."""
        real, n, count = self.real, self.n, self.count
        value = f"for (int i = 0; i < {n}; ++i) x[i] = out[i];"
        starts = dict(zip(self.sizes, np.cumsum([0, *self.sizes.values()]), strict=False))
        unused = ["(void)dx_dtheta;"] * (not self.sizes["theta"])
        sizes = {group: size for group, size in self.sizes.items() if size}
        if operation_count(program) * count <= MAX_JACOBIAN_OPERATIONS:
            copies = [
                f"for (int i = 0; dx_d{g} && i < {n * size}; ++i) dx_d{g}[i] = out[{n * (1 + starts[g])} + i];"
                for g, size in sizes.items()
            ]
            lines = [f"{real} out[{n * (1 + count)}];", f"{tangents}(0, in, out);", value, *copies, *unused]
            return program.with_jacobians("x", program.inputs), lines
        lines = [
            f"{real} along[{2 * count}] = {{0}}, out[{2 * n}];",
            f"for (int i = 0; i < {count}; ++i) along[i] = in[i];",
        ]
        for group, size in sizes.items():
            seed = f"along[{count + starts[group]} + j]"
            copy = f"for (int i = 0; i < {n}; ++i) dx_d{group}[i * {size} + j] = out[{n} + i];"
            column = [f"{seed} = 1;", f"{tangents}(0, along, out);", f"{seed} = 0;", copy]
            lines.append(braced(f"for (int j = 0; dx_d{group} && j < {size}; ++j)", column))
        return _directional(program), [*lines, value_call, *unused]


def _entry(program: Program) -> Entry:
    """The program with its inputs end to end in one array, and its outputs in another."""

    def call(given: Array, results: Array) -> None:
        values = iter(given.nodes())
        inputs = {group: [next(values) for _ in nodes] for group, nodes in program.inputs.items()}
        results[:] = flat(evaluate(program, inputs))

    return Entry(call, given=(len(flat(program.inputs)),), results=(len(flat(program.outputs)),))


def _directional(program: Program) -> Program:
    """Takes a direction after the inputs, and gives the derivative along it after x."""
    inputs = flat(program.inputs)
    direction = variables("direction", len(inputs))
    program, (slope,) = program.with_tangents("x", [dict(zip(inputs, direction, strict=True))])
    return replace(program, inputs={**program.inputs, "direction": direction}, outputs={**program.outputs, "d": slope})
