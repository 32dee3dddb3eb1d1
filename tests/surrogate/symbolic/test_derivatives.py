"""Both modes of differentiation, on graphs and on programs, against closed forms and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import expm

from tmpinn.surrogate.native.jacobians import JacobianKernel
from tmpinn.surrogate.native.kernel import Kernel
from tmpinn.surrogate.native.llvm import evaluation
from tmpinn.surrogate.solver.tableaux import rk4_step
from tmpinn.surrogate.symbolic.adjoint import adjoint
from tmpinn.surrogate.symbolic.graph import ZERO, Function, apply, if_less, ordered, variables
from tmpinn.surrogate.symbolic.program import Program
from tmpinn.surrogate.symbolic.reverse import pull_back
from tmpinn.surrogate.symbolic.sparsity import colours


@pytest.mark.parametrize("seed", range(20))
def test_reverse_mode_on_random_graphs_with_undefined_branches(seed):
    rng, x = np.random.default_rng(seed), variables("x", 4)
    nodes = list(x)
    for _ in range(40):
        a, b, c = (nodes[i] for i in rng.integers(len(nodes), size=3))
        root = apply("log", a)
        choices = [
            a * b - c,
            a / (2 + b * b),
            apply(rng.choice(["sin", "tanh", "atan", "erf"]), a + b),
            if_less(a, b + 0.01, c, -a),
            if_less(0.1, a, root * b, c) + if_less(0.3, a, if_less(0, c, root, b), 1),
        ]
        nodes.append(choices[rng.integers(len(choices))])
    point, weights, function = rng.normal(size=4), rng.normal(size=10), Function(x, nodes[-10:])
    steps = 1e-6 * np.eye(4)
    wanted = weights @ (function.on_arrays(point[:, None] + steps) - function.on_arrays(point[:, None] - steps)) / 2e-6
    got = Function(x, pull_back(nodes[-10:], list(weights), x)).on_arrays(point)
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


def rings(count, size, step=1 / 64):
    """`count` separate rings, in which each state decays into the next. Gives the program and the rate matrix of k."""
    n = count * size
    x0, k, x, (t, now) = variables("x0", n), variables("k", n), variables("x", n), variables("time", 2)
    before = np.roll(np.arange(n).reshape(count, size), 1, axis=1).ravel()
    rates = [k[j] * x[j] - k[i] * x[i] for i, j in enumerate(before)]
    update = [*rk4_step(x, rates, step), now + step]
    program = Program({"x0": x0, "k": k, "t": [t]}, {"x": x}, [*x, now], [*x0, ZERO], update, t - now, 10_000, True)
    return program, lambda k: (np.eye(n)[before] - np.eye(n)) * k


def exact_jacobians(matrix, x0, k, t):
    steps = 1e-20j * np.eye(len(k))
    return expm(matrix(k) * t), np.column_stack([(expm(matrix(k + step) * t) @ x0).imag / 1e-20 for step in steps])


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("lanes", [1, None])
def test_an_adjoint_sums_over_times_that_differ_between_rows(lanes, resumable, in_pieces, monkeypatch):
    if in_pieces:
        monkeypatch.setattr(evaluation, "_LONGEST_RUN", 10)
        monkeypatch.setattr(evaluation, "_PIECE", 7)
    (program, matrix), rng = rings(1, 3), np.random.default_rng(0)
    wrt = {"by x0": program.inputs["x0"], "by k": program.inputs["k"]}
    kernel = Kernel(adjoint(replace(program, resumable=resumable), "x", wrt, one_time=False), lanes=lanes)
    (x0, k), weights = rng.uniform(0.2, 1, (2, 11, 3)), rng.normal(size=(11, 4, 3))
    times, got = np.sort(rng.integers(0, 200, (11, 4, 1)), axis=1) / 64, np.empty((2, 11, 3))
    kernel.run((x0, k, times, weights, *got), 11, 4)
    for row in range(11):
        blocks = np.array([exact_jacobians(matrix, x0[row], k[row], t) for t in times[row, :, 0]])
        np.testing.assert_allclose(got[:, row], np.einsum("ti,tgij->gj", weights[row], blocks), atol=1e-7)


@pytest.mark.parametrize("size", [5, 100])
def test_a_sweep_back_has_at_most_three_times_the_operations_of_the_pass(size):
    program, _ = rings(1, size)
    gradient = adjoint(program, "x", {group: program.inputs[group] for group in ("x0", "k")})
    assert len(ordered(gradient.of_pass.updated.values())) <= 3.1 * len(ordered(program.update))


@pytest.mark.parametrize("rows", [0, 1, 9])
def test_separate_parts_share_the_columns_of_a_large_jacobian(rows):
    program, matrix = rings(10, 4)
    assert max(colours(program.pattern("x", [*program.inputs["x0"], *program.inputs["k"]]), 80)) == 7
    x0, k = np.random.default_rng(1).uniform(0.2, 1, (2, rows, 40))
    kernel = JacobianKernel(lambda: program, ["x0", "k"], np.dtype(float), key=None)
    _, by_x0, by_k = kernel.results([x0, k, np.array([[[0.5], [1.0]]])], rows, (2,))
    assert by_k.shape == (rows, 2, 1600)
    for row in range(rows)[-1:]:
        wanted = np.reshape(exact_jacobians(matrix, x0[row], k[row], 1.0), (2, -1))
        np.testing.assert_allclose([by_x0[row, 1], by_k[row, 1]], wanted, atol=1e-8)
