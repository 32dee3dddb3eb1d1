"""The filter and the smoother on random linear models, against the dense least-squares problem that they solve."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from tmpinn.control.estimation.expansion import Expansion, Sizes
from tmpinn.control.estimation.filter import KalmanFilter, NoiseModel
from tmpinn.control.estimation.smoother import Smoother
from tmpinn.surrogate.native.executable import Executable
from tmpinn.surrogate.symbolic.procedure import Entry, Index, Module, Workspace
from tmpinn.surrogate.symbolic.procedure.interpreter import Interpreter

STATES, SIZE, OUTPUTS, PERIODS = 3, 5, 2, 6
NOISE = np.array([0.3, 0.5])
work = Workspace()
model = Expansion(work, Sizes(STATES, SIZE, SIZE + 2, 1, OUTPUTS), PERIODS + 1)
kalman = KalmanFilter(work, model, NoiseModel(NOISE, 0 * NOISE, np.ones(STATES), np.ones(2)), PERIODS + 1)
smoother = Smoother(work, kalman, np.zeros(STATES))


@functools.cache
def compiled(runner):
    def solve():
        span = Index.of(0), Index.of(PERIODS), Index.of(SIZE)
        kalman.run(*span)
        return kalman.log_likelihood(Index.of(PERIODS)), smoother.run(*span)[1]

    return runner(Module(work, solve=Entry(solve)))


class Problem:
    """The unknowns are the states of every row, and then the parameters. Its expansion is about a random point."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.mean, self.root = rng.normal(size=SIZE), np.eye(SIZE) + 0.3 * rng.normal(size=(SIZE, SIZE))
        self.transition = 0.5 * rng.normal(size=(PERIODS + 1, STATES, SIZE))
        self.sensing = rng.normal(size=(PERIODS + 1, OUTPUTS, SIZE))
        self.process = rng.uniform(0.1, 0.5, (PERIODS + 1, STATES))
        self.path, self.point = rng.normal(size=(PERIODS + 1, STATES)), rng.normal(size=SIZE - STATES)
        z, self.observations = self.mean + self.root @ rng.normal(size=SIZE), np.zeros((PERIODS + 1, OUTPUTS))
        for k in range(1, PERIODS + 1):
            z[:STATES] = self.transition[k] @ z + self.process[k] * rng.normal(size=STATES)
            self.observations[k] = self.sensing[k] @ z + NOISE * rng.normal(size=OUTPUTS)
        self.observations[2], self.observations[4, 0] = np.nan, np.nan

    def select(self, k):
        size = (PERIODS + 1) * STATES
        return np.eye(size + SIZE - STATES)[np.r_[k * STATES : (k + 1) * STATES, size : size + SIZE - STATES]]

    def whitened(self, last_observed=PERIODS):
        blocks = [np.linalg.solve(self.root, np.c_[self.select(0), self.mean])]
        for k in range(1, PERIODS + 1):
            motion = self.select(k)[:STATES] - self.transition[k] @ self.select(k - 1)
            blocks.append(np.c_[motion, np.zeros(STATES)] / self.process[k, :, None])
            seen = np.isfinite(self.observations[k]) & (k <= last_observed)
            blocks.append((np.c_[self.sensing[k] @ self.select(k), self.observations[k]] / NOISE[:, None])[seen])
        return np.vstack(blocks)[:, :-1], np.vstack(blocks)[:, -1]

    def run(self, runner, low=-np.inf, high=np.inf):
        code = compiled(runner)
        memory, points = code.memory(), np.c_[self.path, np.tile(self.point, (PERIODS + 1, 1))]
        memory[kalman.belief.mean][:SIZE] = self.mean
        memory[kalman.belief.covariance][:SIZE, :SIZE] = self.root @ self.root.T
        memory[model.path], memory[model.point][STATES:SIZE] = self.path, self.point
        memory[model.transition][..., :SIZE], memory[model.output_slopes] = self.transition, self.sensing
        memory[model.following][1:] = np.einsum("kij,kj->ki", self.transition[1:], points[:-1])
        memory[model.outputs] = np.einsum("kij,kj->ki", self.sensing, points)
        memory[model.process_noise][:, :STATES], memory[kalman.observations] = self.process**2, self.observations
        memory[smoother.low][STATES:SIZE], memory[smoother.high][STATES:SIZE] = low, high
        self.likelihood, self.bound_cost = code.call("solve", memory)
        self.covariance = memory[kalman.belief.covariance][:SIZE, :SIZE]
        return np.append(memory[model.path], memory[model.point][STATES:SIZE])


def check_unbounded(seed, runner):
    problem = Problem(seed)
    (matrix, target), last = problem.whitened(), problem.select(PERIODS)
    np.testing.assert_allclose(problem.run(runner), np.linalg.lstsq(matrix, target, rcond=None)[0], atol=1e-8)
    np.testing.assert_allclose(problem.covariance, last @ np.linalg.inv(matrix.T @ matrix) @ last.T, atol=1e-9)
    (matrix, target), sensing = problem.whitened(PERIODS - 1), problem.sensing[-1] @ last
    spread = sensing @ np.linalg.solve(matrix.T @ matrix, sensing.T) + np.diag(NOISE**2)
    predictive = stats.multivariate_normal(sensing @ np.linalg.lstsq(matrix, target, rcond=None)[0], spread)
    assert problem.likelihood - np.log(2 * np.pi) == pytest.approx(predictive.logpdf(problem.observations[-1]))


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_the_path_the_covariance_and_the_likelihood_are_those_of_least_squares(seed):
    check_unbounded(seed, Executable)


def test_no_index_is_out_of_bounds_and_no_scratch_is_read_unset():
    check_unbounded(0, Interpreter)


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_bounds_on_the_parameters_move_the_whole_path(seed):
    problem = Problem(seed)
    matrix, target = problem.whitened()
    free = np.linalg.lstsq(matrix, target, rcond=None)[0]
    low, high = free[-2:] + np.array([[0.2, -0.1], [1.0, 0.1]])
    bounds = [np.append(np.full(len(free) - 2, side), edge) for side, edge in ((-np.inf, low), (np.inf, high))]
    best = optimize.lsq_linear(matrix, target, bounds, "bvls")
    np.testing.assert_allclose(problem.run(Executable, low, high), best.x, atol=2e-3)
    assert problem.bound_cost == pytest.approx(best.cost - np.sum((matrix @ free - target) ** 2) / 2, rel=1e-2)
