"""Plans and closed loops, against exact solutions of linear plants and SciPy's optimisers."""

import copy
import pickle

import numpy as np
import pytest
from scipy import linalg, optimize

from tmpinn.control import MPC
from tmpinn.surrogate import InputError, Solver, System

STAGES, PERIOD, TAU, GAIN = 8, 10, 150, 0.4
DECAY = np.exp(-PERIOD / TAU)


def room(tables=(), rate="(20 - T)/150 + 0.4*u", **control):
    model = {"horizon": PERIOD, "states": {"T": (10, 90)}, "inputs": {"u": (0, 1)}} | dict(tables)
    return MPC(Solver(System({"T": rate}, **model, control={"lookahead": STAGES} | control), rtol=1e-8))


def heated(T, u, outside=20, time=PERIOD):
    rest = outside + TAU * GAIN * u
    return rest + (T - rest) * np.exp(-time / TAU)


def path(T, inputs):
    temperatures = [T]
    for u in inputs:
        temperatures.append(heated(temperatures[-1], u))
    return np.array(temperatures)


def least(cost, count=STAGES, **options):
    settings = {"method": "SLSQP", "bounds": [(0, 1)] * count, "options": {"ftol": 1e-12, "maxiter": 500}}
    return optimize.minimize(cost, np.full(count, 0.5), **settings | options)


@pytest.fixture(scope="module")
def tracking():
    return room(cost="(T - r)^2 + 20*change(u)^2", terminal_cost="5*u^2", setpoints={"r": 45})


def test_a_penalty_on_moves_and_a_preview_of_the_set_point(tracking):
    targets = np.array([40, 40, 40, 46, 46, 46, 46, 46.0])
    tracking.reset()
    tracking.solve([40], applied=[0.3], setpoints={"r": targets[:4]})

    def cost(u):
        return np.sum((path(40, u)[:-1] - targets) ** 2 + 20 * np.diff(u, prepend=0.3) ** 2) + 5 * u[-1] ** 2

    best = least(cost)
    np.testing.assert_allclose(tracking.plan[1][:, 0], best.x, atol=2e-3)
    assert tracking.status.ok and tracking.status.cost == pytest.approx(best.fun, rel=1e-4)


def test_a_preview_longer_than_the_horizon_plays_on_and_survives_copies(tracking):
    tracking.reset()
    tracking.set(r=np.arange(30.0, 50))
    seen = []
    for _ in range(5):
        tracking.solve([40])
    twins = [tracking, copy.deepcopy(tracking), pickle.loads(pickle.dumps(tracking))]
    for mpc in twins:
        seen.append([(mpc.setpoints["r"], mpc.solve([40])[0]) for _ in range(20)])
    assert seen[0] == seen[1] == seen[2] and [r for r, _ in seen[0]] == [*range(35, 50), *[49] * 5]
    with pytest.raises(InputError, match="finite number"):
        tracking.set(r=[45, np.nan])


def test_a_forecast_of_prices_gives_the_linear_programs_plan():
    mpc = room({"disturbances": {"price": (0, 20)}}, cost="price*u", constraints="40 <= T <= 44")
    with pytest.raises(InputError, match="price is a measured disturbance"):
        mpc.solve([41])
    prices = np.array([1, 1, 9, 9, 9, 2, 9, 9.0])
    mpc.solve([41], disturbances={"price": prices})
    idle = path(41, np.zeros(STAGES))[1:]
    effects = np.array([path(41, u)[1:] - idle for u in np.eye(STAGES)]).T
    best = optimize.linprog(prices, np.vstack([effects, -effects]), np.r_[44 - idle, idle - 40], bounds=(0, 1))
    assert prices @ mpc.plan[1][:, 0] == pytest.approx(best.fun, rel=2e-3) and mpc.status.ok


def test_soft_and_terminal_constraints():
    limits = {"soft": {"T <= 43": 3}, "terminal_constraints": "abs(T - 41) <= 0.5"}
    mpc = room(cost="(T - 47)^2 + u^2", **limits)
    mpc.solve([40])

    def cost(v):
        return np.sum((path(40, v[:STAGES])[:-1] - 47) ** 2 + v[:STAGES] ** 2) + 3 * v[STAGES:].sum()

    def slack(v):
        T = path(40, v[:STAGES])[1:]
        return np.r_[43 + v[STAGES:] - T, T[-1] - 40.5, 41.5 - T[-1]]

    bounds = [(0, 1)] * STAGES + [(0, None)] * STAGES
    best = least(cost, 2 * STAGES, bounds=bounds, constraints={"type": "ineq", "fun": slack})
    assert best.x[STAGES:].max() > 1 and mpc.status.ok and mpc.status.cost == pytest.approx(best.fun, rel=1e-3)
    mpc.solve([80])
    assert mpc.status.unmet == ("abs(T - 41) <= 0.5",) and not mpc.status.ok


def test_dead_times_that_differ_and_are_a_parameter():
    tables = {"parameters": {"lag": (0, 50)}, "disturbances": {"air": (0, 30)}, "delays": {"u": "lag", "air": 20}}
    mpc = room(tables, "(air - T)/150 + 0.4*u", cost="(T - 45)^2 + change(u)^2", constraints="T <= 45.5")
    for whole, share in (3, 0), (2, 0.4), (0, 0):
        mpc.reset()
        T, sent, air, errors = 35.0, [0.0] * 5, [20.0] * 3, []
        for k in range(50):
            air.append(20 if k < 30 else 10)
            sent.append(mpc.solve([T], [PERIOD * (whole + share)], disturbances={"air": air[-1]})[0])
            T = heated(T, sent[-2 - whole], air[-3], share * PERIOD)
            T = heated(T, sent[-1 - whole], air[-3], (1 - share) * PERIOD)
            errors.append(T - mpc.plan[0][1, 0])
            assert T <= 45.5
        assert abs(T - 45) < 0.01 and np.abs(errors).max() < (0.04 if share else 1e-5)


def test_an_input_that_is_on_or_off_does_about_as_well_as_dynamic_programming():
    mpc, grid = room(cost="(T - 45)^2", levels={"u": [0, 1]}, constraints="T <= 46.5"), np.linspace(20, 60, 8001)
    value, T, cost = np.zeros_like(grid), 40.0, 0.0
    for _ in range(60):
        ends = heated(grid, np.array([[0], [1]]))
        value = (grid - 45) ** 2 + np.min(np.interp(ends, grid, value) + 1e6 * (ends > 46.5), axis=0)
        (u,) = mpc.solve([T])
        cost, T = cost + (T - 45) ** 2, heated(T, u)
        assert u in (0, 1) and T <= 46.5
    assert cost <= 1.05 * np.interp(40, grid, value)


def test_a_limit_on_a_change_of_the_state_and_an_event():
    tables = {"outputs": {"rise": "change(T)"}, "events": [{"at": 35, "set": {"T": "T - 5"}}]}
    mpc = room(tables, cost="(T - 60)^2", constraints="rise <= 1.5")
    mpc.solve([30])
    states, inputs = mpc.plan
    np.testing.assert_allclose(np.diff(states[:4, 0]), 1.5, atol=2e-3)
    assert inputs[3] == pytest.approx(1, abs=1e-3)
    assert states[4, 0] == pytest.approx(heated(heated(states[3, 0], 1, time=5) - 5, 1, time=5), abs=1e-2)


def car(distance, **control):
    """Its samples lie 3 m apart, and step right over the obstacle."""
    task = {"cost": "y^2 + 10*steer^2", "constraints": f"(x - {distance})^2 + y^2 >= 1", "lookahead": 12} | control
    equations = {"x": "10*cos(psi)", "y": "10*sin(psi)", "psi": "3*steer"}
    tables = {"inputs": {"steer": (-0.5, 0.5)}, "initial": dict.fromkeys(equations, 0), "horizon": 0.3}
    return Solver(System(equations, **tables, control=task))


@pytest.mark.parametrize("control", [{}, {"iterations": 1}], ids=["default", "one iteration"])
def test_a_far_obstacle_straight_ahead_is_passed_between_samples_too(control):
    flow = car(301.5, **control)
    mpc, native, x, nearest = MPC(flow), flow.compile(), np.zeros(3), np.inf
    for _ in range(115):
        fine = native(x, None, np.linspace(0, 0.3, 50), mpc.solve(x))
        x, nearest = fine[-1], min(nearest, np.hypot(fine[:, 0] - 301.5, fine[:, 1]).min())
        assert mpc.status.iterations <= control.get("iterations", 25)
    assert 0.999 < nearest < 1.05 and abs(x[1]) < 0.1


def test_an_unstable_plant_over_a_long_horizon_gets_the_regulators_gain():
    task = {"cost": "x^2 + u^2", "lookahead": 200}
    tables = {"states": {"x": (-1, 1), "v": (-1, 1)}, "inputs": {"u": (-50, 50)}, "horizon": 0.1}
    mpc = MPC(Solver(System({"x": "v", "v": "25*x + u"}, **tables, control=task)))
    step = linalg.expm(0.1 * np.array([[0, 1, 0], [25, 0, 1], [0, 0, 0]]))[:2]
    a, b = step[:, :2], step[:, 2:]
    to_go = linalg.solve_discrete_are(a, b, np.diag([1, 0]), 1)
    gain = linalg.solve(1 + b.T @ to_go @ b, b.T @ to_go @ a)
    np.testing.assert_allclose(mpc.solve([0.3, -0.2]), -gain @ [0.3, -0.2], rtol=1e-3)


def test_a_plant_that_cannot_be_simulated_still_gets_an_action_and_recovers():
    mpc = room(rate="log(T - 5) - 4 + u", cost="(T - 45)^2")
    assert 0 <= mpc.solve([0])[0] <= 1 and mpc.status.stalled and not mpc.status.ok
    assert mpc.solve([30])[0] == pytest.approx(1) and mpc.status.ok
