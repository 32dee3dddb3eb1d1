"""The Riccati recursion and the interior-point method, against the same problems as dense matrices."""

import numpy as np
import pytest
from scipy import linalg, optimize

from tmpinn.control.planning.generator import Generator
from tmpinn.control.planning.interior_point import solve_interior_point
from tmpinn.control.planning.riccati import Quadratic
from tmpinn.surrogate.native.executable import Executable
from tmpinn.surrogate.symbolic.procedure import Entry, Module, Workspace, loop
from tmpinn.surrogate.symbolic.procedure.interpreter import Interpreter

STAGES = 5


class Case:
    """A random problem, in the workspace and as `u @ hessian @ u / 2 + gradient @ u` for all the inputs `u`."""

    def __init__(self, n, m, general, backend=Executable):
        work = Workspace()
        self.model = model = Quadratic(work, STAGES, n, m, general)
        self.gains = gains = work.array("gains", STAGES, m, model.width)
        entries = {"sweep": Entry(lambda barrier: model.solve(gains, barrier), barrier=float)}
        entries["cost"] = Entry(model.cost_of_step)
        if general:
            entries["solve"] = Entry(lambda warm: solve_interior_point(model, gains, warm, 1e-9, 99.0), warm=float)
        self.code = backend(Module(work, **entries))

    def draw(self, seed, room=np.inf, price=1e4):
        model, rng = self.model, np.random.default_rng(seed)
        n, m, size = model.states, model.inputs, model.size
        self.memory = memory = self.code.memory()
        jacobians, hessians = memory[model.jacobians], memory[model.hessians]
        jacobians[..., 1 : 1 + size] = 0.6 * rng.normal(size=(STAGES, n + model.general, size))
        roots = rng.normal(size=(STAGES + 1, size, size))
        hessians[..., 1 : 1 + size] = roots @ roots.transpose(0, 2, 1) / size + 0.1 * np.eye(size)
        hessians[..., 0] = rng.normal(size=(STAGES + 1, size))
        memory[model.room] = np.array([-room, room])[:, None]
        # Each stage's variables as a linear map of all the inputs.
        maps, state = [], np.zeros((n, STAGES * m))
        for k in range(STAGES + 1):
            maps.append(np.vstack([state, np.eye(m, STAGES * m, k * m)]))
            state = jacobians[min(k, STAGES - 1), :n, 1 : 1 + size] @ maps[-1]
        self.hessian = sum(v.T @ h[:, 1 : 1 + size] @ v for v, h in zip(maps, hessians, strict=True))
        self.gradient = sum(v.T @ h[:, 0] for v, h in zip(maps, hessians, strict=True))
        if model.general:
            counts = rng.integers(0, model.general + 1, STAGES)
            memory[model.first] = model.bounds + np.r_[0, np.cumsum(counts)]
            bounds = np.kron(np.eye(STAGES), np.vstack([-np.eye(m), np.eye(m)]))
            general = [jacobians[k, n : n + count, 1 : 1 + size] @ maps[k] for k, count in enumerate(counts)]
            self.slopes = np.vstack([bounds, *general])
            self.values = np.r_[np.full(model.bounds, -room), rng.normal(-0.1, 0.3, counts.sum())]
            self.prices = np.r_[np.full(model.bounds, 1e6), np.full(counts.sum(), price)]
            memory[model.bound_slopes] = 1
            self.fill(values=self.values, prices=self.prices)
        return self

    def fill(self, **rows):
        for name, values in rows.items():
            self.memory[getattr(self.model.rows, name)][: len(values)] = values

    def run(self, entry, *arguments):
        self.results = self.code.call(entry, self.memory, *arguments)
        return self.memory[self.model.step][:-1, 1 + self.model.states : 1 + self.model.size].ravel()

    def cost(self, u):
        return u @ self.hessian @ u / 2 + self.gradient @ u


@pytest.mark.parametrize(("n", "m", "backend"), [(1, 1, Executable), (3, 2, Interpreter), (13, 4, Executable)])
def test_a_sweep_minimises_the_model(n, m, backend):
    case = Case(n, m, 0, backend).draw(0)
    best = linalg.solve(case.hessian, -case.gradient)
    np.testing.assert_allclose(case.run("sweep", 0), best, rtol=1e-7, atol=1e-9)
    assert case.code.call("cost", case.memory)[0] == pytest.approx(case.cost(best))


@pytest.fixture(scope="module")
def constrained():
    return Case(3, 2, 3)


@pytest.mark.parametrize("seed", range(3))
def test_a_barrier_sweep_is_the_dense_newton_step_and_keeps_pinned_inputs(constrained, seed):
    case, rng = constrained.draw(seed, room=1), np.random.default_rng(seed)
    weights, forces = rng.lognormal(0, 3, len(case.values)), rng.normal(size=len(case.values))
    case.fill(weights=weights, forces=forces)
    case.memory[case.model.room][1, :, 0] = 0
    free, best = np.arange(2 * STAGES) != 2, np.zeros(2 * STAGES)
    hessian, gradient = case.hessian + case.slopes.T * weights @ case.slopes, case.gradient + case.slopes.T @ forces
    best[free] = linalg.solve(hessian[np.ix_(free, free)], -gradient[free])
    np.testing.assert_allclose(case.run("sweep", 1), best, rtol=1e-7, atol=1e-9)
    reached = case.memory[case.model.rows.reached][: len(weights)]
    np.testing.assert_allclose(reached, case.values + case.slopes @ best, atol=1e-8)


@pytest.mark.parametrize("price", [0.3, 30])
@pytest.mark.parametrize("seed", range(6))
def test_the_interior_point_method_finds_the_optimum_of_the_dual(constrained, seed, price):
    case = constrained.draw(seed, room=0.4, price=price)
    # The dual is a least-squares problem in the multipliers, each between zero and its price.
    root = linalg.cholesky(case.hessian, lower=True)
    matrix, shift = linalg.solve(root, case.slopes.T), linalg.solve(root, case.gradient)

    def dual(y):
        residual = matrix @ y + shift
        return residual @ residual / 2 - case.values @ y, matrix.T @ residual - case.values

    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 5000}
    best = optimize.minimize(dual, 0 * case.prices, jac=True, bounds=[(0, p) for p in case.prices], options=options)
    steps = []
    for warm in 0, 1:
        u = case.run("solve", warm)
        primal = case.cost(u) + case.prices @ np.maximum(case.values + case.slopes @ u, 0)
        assert primal == pytest.approx(-best.fun, rel=1e-5, abs=1e-6)
        steps += case.results
    assert steps[1] <= steps[0] < 30


def test_the_generator_is_uniform_and_its_draws_and_seeds_are_unrelated():
    work = Workspace()
    generator = Generator(work)

    def draw(seed, out):
        generator.reset(seed)
        with loop(out.shape[0]) as i:
            out[i] = generator.uniform()

    code, draws = Executable(Module(work, draw=Entry(draw, seed=float, out=(None,)))), np.zeros((4, 20_000))
    for seed, row in zip([0, 1, 2, 0], draws, strict=True):
        code.call("draw", code.memory(), seed, row)
    np.testing.assert_array_equal(draws[0], draws[3])
    np.testing.assert_allclose(np.histogram(draws[:3], 20, (0, 1))[0], 3000, rtol=0.07)
    np.testing.assert_allclose(np.corrcoef([*draws[:3], np.roll(draws[0], 1)]), np.eye(4), atol=0.025)
