"""Fixed steps of RK4, Dopri5, DOP853 and RODAS4: through tmpinn's own generator, and as loops for gcc."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.polynomial import Polynomial
from scipy.integrate import DOP853, RK45

from tmpinn.surrogate import Surrogate
from tmpinn.surrogate.learned.scheme import PolynomialScheme
from tmpinn.surrogate.learned.taylor_model import TaylorModel
from tmpinn.surrogate.support.cache import cached
from tmpinn.surrogate.symbolic.graph import dependents, dot, ordered, variable, variables
from tmpinn.surrogate.symbolic.stages import Stages

EXPLICIT = ("RK4", "Dopri5", "DOP853")
GCC = ["gcc", "-O3", "-march=native", "-ffast-math", "-fopenmp-simd", "-shared", "-fPIC"]
BLOCK = 128


@functools.cache
def tableau(name):
    """The rows of weights of all stages, the index of the one that is the step's end, and the dense output.

    That is a matrix from the stages to the powers 1, 2, ... of the fraction; RK4 takes Hermite's cubic.
    No error estimate is computed.
    """
    if name == "RK4":
        return [[], [0.5], [0, 0.5], [0, 0, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]], 4, None
    if name == "Dopri5":
        return [*RK45.A, RK45.B], 6, RK45.P.T
    rise, (first, last), s = np.append(DOP853.B, np.zeros(4)), np.eye(16)[[0, 12]], Polynomial([0, 1])
    shape, dense = Polynomial([1]), np.zeros((8, 16))
    for i, row in enumerate([rise, first - rise, 2 * rise - first - last, *DOP853.D]):
        shape *= 1 - s if i % 2 else s
        dense[: len(shape.coef)] += np.outer(shape.coef, row)
    return [*DOP853.A, DOP853.B, *DOP853.A_EXTRA], 12, dense[1:]


class RungeKutta(PolynomialScheme):
    def _points_and_slopes(self, dynamics, h):
        points, slopes = [], []
        for row in tableau(self.method)[0]:
            weights = [float(weight) * h for weight in row[: len(slopes)]]
            points.append([dot(weights, [k[i] for k in slopes], x) for i, x in enumerate(dynamics.x)])
            slopes.append(dynamics.at(points[-1]))
        return points, slopes

    def whole_step(self, dynamics, h):
        return self._points_and_slopes(dynamics, h)[0][tableau(self.method)[1]]

    def expand(self, dynamics, h):
        points, slopes = self._points_and_slopes(dynamics, h)
        if self.method == "RK4":
            ends = zip(dynamics.x, points[-1], slopes[0], slopes[-1], strict=True)
            series = [[a, h * f, 3 * (b - a) - h * (2 * f + g), h * (f + g) - 2 * (b - a)] for a, b, f, g in ends]
            return [node for power in zip(*series, strict=True) for node in power]
        rows = [[float(weight) * h for weight in row] for row in tableau(self.method)[2]]
        return [*dynamics.x, *(dot(row, column) for row in rows for column in zip(*slopes, strict=True))]


def scheme_of(name, step):
    if name == "RODAS4":
        return TaylorModel(base="rosenbrock", order=4, step=step, terms=[])
    return RungeKutta(method=name, order=4, step=step)


def fixed_steps(phi, name, steps):
    """A flow map on phi's domain, with everything but the step shared with it."""
    return Surrogate(phi.system, phi.domain, scheme_of(name, phi.system.horizon / steps))


_SPELLINGS = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}"}
_SPELLINGS |= {"less": "{} < {} ? {} : {}", "rsqrt": "1 / sqrtf({})", "inv0": "{0} == 0 ? 0 : 1 / {0}"}
# gcc would join sinf and cosf into a call that has no vector form.
_SPELLINGS |= {"cos": "sinf({} + 1.57079632679f)", "tan": "sinf({0}) / sinf({0} + 1.57079632679f)"}


def _simd_loop(sources, targets, nodes):
    """Over the rows of a block: `targets = nodes`, where `sources` maps each variable to its place."""
    names, lines = dict(sources), []
    for node in ordered(nodes, sources):
        if node.op == "const":
            names[node] = f"({node.label:.9e}f)"
            continue
        arguments = [names[arg] for arg in node.args]
        names[node] = f"v{len(lines)}"
        text = _SPELLINGS.get(node.op, f"{node.op}f({', '.join(['{}'] * len(arguments))})")
        lines.append(f"float {names[node]} = {text.format(*arguments)};")
    lines += [f"float w{i} = {names[node]};" for i, node in enumerate(nodes)]
    lines += [f"{target} = w{i};" for i, target in enumerate(targets)]
    return f"\n#pragma omp simd\nfor (int r = 0; r < {BLOCK}; r++) {{\n" + "\n".join(lines) + "\n}"


def _places(array, count):
    return [f"{array}[{i}][r]" for i in range(count)]


def _built(inputs, body, shape):
    """A function of float32 arrays with a row for each trajectory, as tmpinn's own. Rows come in whole blocks."""
    arguments = "".join(f"const float *restrict {group}, " for group in inputs)
    source = f"""#include <math.h>
void run({arguments}float *restrict out, long rows) {{
for (long first = 0; first < rows; first += {BLOCK}, out += {BLOCK * int(np.prod(shape))}) {{{body}}}}}"""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "loop.so"

        def build():
            subprocess.run([*GCC, "-x", "c", "-", "-o", library, "-lm"], input=source.encode(), check=True)
            return library.read_bytes()

        library.write_bytes(cached("benchmarks", f"{GCC}{source}", build, by_source=False))
        run = ctypes.CDLL(library).run

    def bound(rows):
        pointers, count = [ctypes.c_void_p(rows[group].ctypes.data) for group in inputs], len(rows["x0"])

        def call():
            out = np.empty((count, *shape), np.float32)
            run(*pointers, ctypes.c_void_p(out.ctypes.data), ctypes.c_long(count))
            return out

        return call

    return bound


def _reading(inputs):
    return {v: f"{g}[(first + r) * {len(nodes)} + {i}]" for g, nodes in inputs.items() for i, v in enumerate(nodes)}


def gcc_ends(flow, wrt=()):
    """The states at the horizon, and after them their derivatives in the groups `wrt`."""
    program = flow.program_at(flow.system.horizon)
    program = program.with_jacobians("x", {group: program.inputs[group] for group in wrt}).for_evaluation()
    inputs, stages = {g: nodes for g, nodes in program.inputs.items() if g != "t"}, Stages.of(program)
    kept, size = _places("kept", len(stages.head.outputs)), len(stages.tail.outputs)
    held, out = dict(zip(stages.tail.inputs, kept, strict=True)), [f"out[r * {size} + {i}]" for i in range(size)]
    # Rows are transposed by loops of their own, so that the arithmetic is vectorised whatever their width.
    reading = _reading(inputs)
    given, results = dict(zip(reading, _places("given", len(reading)), strict=True)), _places("results", size)
    body = f"float given[{len(given)}][{BLOCK}], kept[{len(kept)}][{BLOCK}], results[{size}][{BLOCK}];"
    body += _simd_loop(reading, given.values(), list(reading)) + _simd_loop(given, kept, stages.head.outputs)
    if program.carry:
        step = _simd_loop(held, kept[: len(program.carry)], stages.update.outputs)
        body += f"\nfor (int step = 0; step < {program.passes}; step++) {{{step}}}"
    stand_ins = variables("result", size)
    body += _simd_loop(held, results, stages.tail.outputs)
    return _built(inputs, body + _simd_loop(dict(zip(stand_ins, results, strict=True)), out, stand_ins), (size,))


def gcc_paths(flow, points):
    """The states at `points` even times, the last of which is the horizon."""
    stepper, dynamics, steps = flow.stepper, flow.stepper.dynamics, len(flow.stepper.mesh.lengths)
    inputs = {group: nodes for group, nodes in flow.program().inputs.items() if group != "t"}
    moved, expansion = (f(dynamics, stepper.mesh.length) for f in (flow.scheme.whole_step, flow.scheme.expand))
    order = ordered([*moved, *expansion])
    moving = dependents(order, dynamics.x)
    steady = [arg for node in order if node in moving for arg in node.args if arg not in moving and arg.op != "const"]
    carried = list(dict.fromkeys([*dynamics.x, *steady, *dynamics.p]))
    kept, terms, size = _places("kept", len(carried)), _places("terms", len(expansion)), dynamics.size
    stand_ins, s = variables("term", len(terms)), variable("@s")
    expand = _simd_loop(dict(zip(carried, kept, strict=True)), [*terms, *kept[: len(moved)]], [*expansion, *moved])
    sources = dict(zip(stand_ins, terms, strict=True)) | {s: "s"}
    results = [f"results[point * {size} + {i}][r]" for i in range(size)]
    evaluate = _simd_loop(sources, results, flow.scheme.evaluate(dynamics, stand_ins, s)[:size])
    width = points * size
    body = f"""float kept[{len(kept)}][{BLOCK}], terms[{len(terms)}][{BLOCK}], results[{width}][{BLOCK}];
{_simd_loop(_reading(inputs), kept, carried)}
for (int step = 0, point = 0; step < {steps}; step++) {{{expand}
for (; (point + 1) * {steps} <= (step + 1) * {points}; point++) {{
float s = (point + 1.0f) * {steps} / {points} - step;{evaluate}}}}}
for (int r = 0; r < {BLOCK}; r++) for (int i = 0; i < {width}; i++) out[r * {width} + i] = results[i][r];"""
    return _built(inputs, body, (points, size))
