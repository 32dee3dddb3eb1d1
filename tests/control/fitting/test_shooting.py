"""The cost and its derivatives along a table, against closed forms and finite differences."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from tmpinn.control.fitting.options import FitOptions
from tmpinn.control.fitting.solvers import on_solver
from tmpinn.control.fitting.study import prepare
from tmpinn.surrogate import System

FIRST = np.zeros(1, int)


def problem_of(system, data, **options):
    return on_solver(prepare(system, data, FitOptions.from_keywords(**options)).problem, rtol=1e-10)


def require_curve(problem, values, exact, step=1e-6):
    """The outputs are `exact(*values)` wherever they are measured, and so are their slopes in both modes."""
    values, measured = np.array(values, float), np.isfinite(problem.records.measured)
    trace = problem.trace(values[None], FIRST)
    assert trace.fitted[measured] == approx(exact(*values), rel=1e-7, abs=1e-9)
    slopes = [(exact(*values + change) - exact(*values - change)) / (2 * step) for change in step * np.eye(len(values))]
    assert trace.slopes[measured] == approx(np.transpose(slopes), rel=1e-5, abs=1e-7)
    residuals = exact(*values) - problem.records.measured[measured]
    cost, gradient = problem.gradient(values[None], FIRST)
    assert cost[0] == approx(residuals @ residuals, rel=1e-6)
    assert gradient[0] == approx(np.array(slopes) @ residuals, rel=1e-5, abs=1e-6)


def test_normal_equations_are_those_of_the_residuals():
    system = System(
        {"x": "-k*x"}, outputs={"y": "s*x^2"}, parameters={"k": (0.1, 2), "s": (1, 5)}, states={"x": (1, 3)}
    )
    random, lengths = np.random.default_rng(0), [3, 9, 5]
    times = [np.append(0, np.sort(random.uniform(0, 3, length - 1))) for length in lengths]
    table = {"id": np.repeat([0, 1, 2], lengths), "t": np.concatenate(times), "y": random.uniform(size=sum(lengths))}
    problem = problem_of(system, table, group="id")
    values, groups = problem.unknowns.starts(70, 0), random.integers(3, size=70)
    found = problem.measure(values, groups)
    for (k, s, x0), group, cost, gradient, curvature in zip(values, groups, *found[:3], strict=True):
        y = s * (x0 * np.exp(-k * times[group])) ** 2
        residuals, slopes = y - table["y"][table["id"] == group], np.array([-2 * times[group] * y, y / s, 2 * y / x0])
        assert cost == approx(residuals @ residuals, rel=1e-7) and gradient == approx(slopes @ residuals, rel=1e-6)
        assert curvature == approx(slopes @ slopes.T, rel=1e-6)
    for twin in copy.deepcopy(problem), pickle.loads(pickle.dumps(problem)):
        assert twin.cost(values, groups) == approx(found.cost, rel=1e-7)
    each = problem.measure(values[[0, 0, 0]], np.arange(3))
    assert problem.joined().measure(values[:1], FIRST).curvature[0] == approx(each.curvature.sum(axis=0))


def test_a_large_model_spreads_its_sensitivities_over_lanes():
    """A chain of first-order steps, against the matrix exponential."""
    from scipy.linalg import expm

    n, times = 14, np.arange(6.0)
    system = System(
        {f"x{i}": f"k{i - 1}*x{i - 1} - k{i}*x{i}" if i else "-k0*x0" for i in range(n)},
        parameters={f"k{i}": (0.5, 9) for i in range(n)},
        initial={f"x{i}": float(i == 0) for i in range(n)},
        outputs={"y": f"x2 + x{n - 1}"},
    )

    def exact(*rates):
        matrix = np.diag(rates[:-1], -1) - np.diag(rates)
        return np.array([expm(matrix * t)[[2, -1], 0].sum() for t in times])

    require_curve(problem_of(system, {"t": times, "y": times}), np.linspace(2, 6, n), exact)


@pytest.mark.parametrize("kind", ["hold", "linear"])
def test_dead_times_with_several_changes_between_two_rows(kind):
    ranges = {"parameters": {"a": (0, 5), "b": (0, 5)}, "inputs": {"u": (0, 1), "w": (0, 1)}}
    system = System({"x": "u - 2*w"}, **ranges, initial={"x": 0}, delays={"u": "a", "w": "b"})
    t = np.array([0, 0.2, 0.3, 0.7, 3, 3.1, 6, 10])
    u, w = np.random.default_rng(0).uniform(size=(2, len(t)))

    def area(levels, until):
        knots = np.append(t[t < until], until) if until > 0 else np.array([0, until])
        heights = np.interp(knots, t, levels)
        return np.diff(knots) @ (heights[:-1] if kind == "hold" else (heights[:-1] + heights[1:]) / 2)

    def exact(a, b):
        return np.array([area(u, end - a) - area(u, -a) - 2 * (area(w, end - b) - area(w, -b)) for end in t])

    problem = problem_of(system, {"t": t, "u": u, "w": w, "x": t}, inputs=kind)
    for lags in (1.13, 4.4), (0.9, 0.9):
        require_curve(problem, lags, exact)


def test_overlapping_infusions_last_longer_with_more_bioavailability():
    system = System({"A": "-k*A"}, parameters={"k": (0.05, 1), "F": (0.2, 1)}, initial={"A": 0}, doses={"A": "F*AMT"})
    doses, t = [(0, 100, 20), (1, 60, 30), (1.5, 10, 0), (2, 50, 5), (14, 40, 40)], np.array([0.5, 2.2, 3, 7, 13, 20])
    rows = sorted([(*dose, 1, np.nan) for dose in doses] + [(time, 0, 0, 0, 1.0) for time in t])
    table = dict(zip(["TIME", "AMT", "RATE", "EVID", "A"], np.transpose(rows), strict=True))

    def exact(k, share):
        total = 0
        for start, amount, rate in doses:
            since = np.maximum(t - start, 0)
            infused = np.minimum(since, share * amount / rate) if rate else 0
            given = rate / k * (1 - np.exp(-k * infused)) if rate else share * amount * (since > 0)
            total += given * np.exp(-k * (since - infused))
        return total

    require_curve(problem_of(system, table), [0.3, 0.7], exact)


def test_change_counts_from_the_previous_time_of_the_table():
    """Replicates share their interval, an empty row still ends one, and added rows do not."""
    system = System({"C": "r*C"}, parameters={"r": (0.01, 1)}, initial={"C": 10}, outputs={"new": "change(C)"}, t0=0)
    problem = problem_of(system, {"t": [1, 1, 2, 5, 6], "new": [1, 1, np.nan, 1, 1]})

    def exact(r):
        return 10 * (np.exp(r * np.array([1, 1, 5, 6])) - np.exp(r * np.array([0, 0, 2, 5])))

    require_curve(problem, [0.3], exact)
    require_curve(replace(problem, records=problem.records.refined(0.3)), [0.3], exact)
