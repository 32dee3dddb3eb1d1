"""Procedures mean in all three renderers what the same Python means in NumPy."""

import copy
import ctypes
import pickle
import shutil
import subprocess

import numpy as np
import pytest

from tmpinn.surrogate.native.executable import Executable
from tmpinn.surrogate.symbolic import procedure as p
from tmpinn.surrogate.symbolic.graph import apply, maximum, variable, variables
from tmpinn.surrogate.symbolic.procedure.interpreter import Interpreter
from tmpinn.surrogate.symbolic.procedure.linear import cholesky, solve_cholesky
from tmpinn.surrogate.symbolic.procedure.render_c import render_c
from tmpinn.surrogate.symbolic.program import Program


class CompiledC(Interpreter):
    def __init__(self, module, folder):
        self.module = module
        (folder / "m.c").write_text("#include <math.h>\n" + render_c(module, "m").replace("static void m_", "void m_"))
        flags = "-std=c99 -Wall -Wextra -pedantic -Werror -shared -fPIC"
        subprocess.run(["gcc", *flags.split(), "m.c", "-o", "m.so", "-lm"], cwd=folder, check=True)
        self.library = ctypes.CDLL(folder / "m.so")

    def call(self, entry, memory, *arguments):
        results = np.zeros(self.module.entry_routines[entry].results)
        kinds = {np.ndarray: lambda a: ctypes.c_void_p(a.ctypes.data), int: ctypes.c_long, float: ctypes.c_double}
        flat = [memory.values, *self.module.entries[entry].signature.flatten(arguments), results]
        self.library[f"m_{entry}"](*(kinds[type(value)](value) for value in flat))
        return tuple(results)


@pytest.fixture(params=["numpy", "llvm", "c"])
def build(request, tmp_path):
    if request.param == "c" and not shutil.which("gcc"):
        pytest.skip("there is no C compiler")
    return {"numpy": Interpreter, "llvm": Executable, "c": lambda m: CompiledC(m, tmp_path)}[request.param]


def random_program(seed, size):
    """A function of two matrices and a vector that runs both on NumPy's arrays and, traced, on a procedure's."""

    def program(a, b, v, traced):
        each = p.each if traced else lambda f, *xs: f(*xs)
        bounded = (lambda x: apply("tanh", x)) if traced else np.tanh
        total, largest = (p.total, p.largest) if traced else (np.sum, np.max)

        def block(rng, depth, i):
            for _ in range(rng.integers(2, 5)):
                kind, cut, inner = rng.integers(12 if depth else 10), int(rng.integers(1, size + 1)), rng.integers(1e9)
                if kind == 0:
                    a[:] = each(bounded, a.T @ b + a)
                elif kind == 1:
                    b[:cut] = each(bounded, (a[:cut] * v) @ b.T @ a)
                elif kind == 2:
                    v[:] = each(bounded, a @ v - v @ b + b[i])
                elif kind == 3:
                    a[:, i] = v[::-1] * a[i, cut - 1]
                elif kind == 4:
                    b[i, :i] += 0.5 * a[:i, i]
                elif kind == 5:
                    v[i] = bounded(total(a[i:] * b[i:]) - largest(abs(b[:, :cut])))
                elif kind == 6:
                    a[1:] = a[:-1]
                elif kind == 7:
                    b[:] = each(bounded, v[:, None] * a[i][None, :] - b.T)
                elif kind == 8:
                    v[i:] = each(bounded, v[i:] / (2 + abs(a[i, i:])) + 0.1 * i)
                elif kind == 9:
                    a[i] = a[size - 1 - i] * 0.5 + np.arange(size) / size
                elif kind == 10 and traced:
                    with p.loop(min(cut, 3), reverse=cut % 2) as j:
                        with p.when((v[j] > 0.6) & ~(a[j, 0] <= 0)):
                            p.leave()
                        block(np.random.default_rng(inner), depth - 1, j)
                elif kind == 10:
                    for j in range(min(cut, 3))[:: -1 if cut % 2 else 1]:
                        if v[j] > 0.6 and not a[j, 0] <= 0:
                            break
                        block(np.random.default_rng(inner), depth - 1, j)
                elif traced:
                    with p.when((v[i] < 0) | (b[0, i] >= 0.5)):
                        block(np.random.default_rng(inner), depth - 1, i)
                    with p.otherwise():
                        v[:] = -v
                elif v[i] < 0 or b[0, i] >= 0.5:
                    block(np.random.default_rng(inner), depth - 1, i)
                else:
                    v[:] = -v

        rng = np.random.default_rng(seed)
        for _ in range(3):
            block(rng, 2, p.as_index(abs(v[0]) * size, size) if traced else min(int(abs(v[0]) * size), size - 1))

    return program


def test_random_programs(build):
    sizes = [1, 2, 3, 3, 4, 5, 5, 6, 7, 9, 17]
    programs = {f"p{seed}": random_program(seed, size) for seed, size in enumerate(sizes)}
    entries = {
        name: p.Entry(lambda a, b, v, f=f: f(a, b, v, True), a=(n, n), b=(n, n), v=(n,))
        for (name, f), n in zip(programs.items(), sizes, strict=True)
    }
    code, rng = build(p.Module(p.Workspace(), **entries)), np.random.default_rng(0)
    for (name, program), n in zip(programs.items(), sizes, strict=True):
        got = [rng.uniform(-1, 1, shape) for shape in [(n, n), (n, n), n]]
        wanted = copy.deepcopy(got)
        program(*wanted, False)
        code.call(name, code.memory(), *got)
        for array, right in zip(got, wanted, strict=True):
            np.testing.assert_allclose(array, right, atol=1e-8)


@pytest.mark.parametrize("n", [3, 11])
def test_cholesky_solves(build, n):
    def solve(matrix, columns, vector):
        definite = cholesky(matrix)
        solve_cholesky(matrix, columns)
        solve_cholesky(matrix, vector)
        return definite

    code = build(p.Module(p.Workspace(), solve=p.Entry(solve, matrix=(n, n), columns=(n, 5), vector=(n,))))
    root, columns, vector = (np.random.default_rng(n).normal(size=shape) for shape in [(n, 2 * n), (n, 5), n])
    wanted = np.linalg.solve(root @ root.T, np.c_[columns, vector])
    assert code.call("solve", code.memory(), root @ root.T, columns, vector) == (1,)
    np.testing.assert_allclose(np.c_[columns, vector], wanted, atol=1e-12)
    assert code.call("solve", code.memory(), -np.eye(n), columns, vector) == (0,)


def test_calls_programs_and_lasting_memory(build):
    (x, factor), (power, count) = variables("in", 2), variables("carry", 2)
    powers = Program(
        {"x": [x], "none": [], "factor": [factor]},
        {"out": [power, count]},
        carry=[power, count],
        start=[x, 0 * x],
        update=[power * factor, count + 1],
        again=100 - power,
        passes=50,
    )
    work = p.Workspace()
    calls, factors = work.array("calls"), work.array("factors", 1)

    @p.procedure
    def first_above(values, limit):
        with p.loop(values.shape[0]) as i:
            with p.when(i.equals(0)):
                p.next_pass()
            with p.when(values[i] > limit):
                p.finish(True, i)
        return False, p.Index.of(-1)

    def step(rows, limit):
        calls.value += 1
        p.run(powers, {"x": rows[:, :1], "factor": factors}, {"out": rows[:, 1:]})
        found, place = first_above(rows[:, 1], limit)
        most = p.local(-1)
        with p.vector_loop(rows.shape[0]) as i:
            rows[i, 0] = maximum(rows[i, 2] * i, 5)
            p.accumulate(most, "max", rows[i, 0])
        return found, place + 10, most.value, p.evaluate(powers, {"x": [limit], "factor": [0.5]})["out"][1]

    code = build(p.Module(work, step=p.Entry(step, rows=(None, 3), limit=float)))
    memory, rows = code.memory(), np.zeros((7, 3))
    memory[factors], rows[:, 0] = 2, np.arange(7) + 3
    assert code.call("step", memory, rows, 150) == (1, 12, 24, 0)
    assert rows.T.tolist() == [[5, 5, 10, 15, 16, 20, 24], [192, 128, 160, 192, 112, 128, 144], [6, 5, 5, 5, 4, 4, 4]]
    twin = pickle.loads(pickle.dumps(memory))
    assert code.call("step", twin, rows[:0], 1) == (0, 9, -1, 50)
    assert (memory[calls], twin[calls]) == (1, 2)


def test_a_cached_executable_is_traced_only_once():
    (x,), built = variables("x", 1), []

    def squares(rows):
        p.run(Program({"x": [x]}, {"y": [x * x]}), {"x": rows[:, :1]}, {"y": rows[:, 1:]})
        return p.total(rows[:, 1])

    def build():
        built.append(p.Module(p.Workspace(), squares=p.Entry(squares, rows=(None, 2))))
        return built[-1]

    for _ in range(2):
        code = Executable.cached("the sum of squares", build)
        assert code.call("squares", code.memory(), np.full((5, 2), 3.0)) == (45,)
    assert len(built) <= 1


def escapes_its_loop(a):
    with p.loop(3) as i:
        last = a[i]
    return last


def passes_the_end(a):
    with p.loop(3) as i:
        a[i + 1] = 0


def races(a):
    with p.vector_loop(3) as i:
        a[0] += a[i]


def uses_a_stale_expression(a):
    doubled = 2 * a
    a[0] = 1
    a[:] = doubled


@p.procedure
def recurses(a):
    recurses(a)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (escapes_its_loop, "outside the block"),
        (passes_the_end, "element 3"),
        (races, "accumulate"),
        (uses_a_stale_expression, "copy"),
        (recurses, "itself"),
        (lambda a: variable("x") + a[0], "outside"),
        (lambda a: max(a[0], a[1]), "truth value"),
        (lambda a: p.leave(), "need a loop"),
        (lambda a: a + a[:2], "broadcast"),
    ],
)
def test_a_slip_is_a_message(function, message):
    work = p.Workspace()
    with pytest.raises(TypeError, match=message):
        p.Module(work, entry=p.Entry(lambda: function(work.array("a", 3))))


def test_a_deep_graph_is_itself_after_pickling():
    node = variable("x")
    for i in range(5000):
        node = apply("sin", node) + i
    assert pickle.loads(pickle.dumps(node)) is node
