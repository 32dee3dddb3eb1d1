"""`Solver` across switches and events, against exact solutions."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy.special import gamma

from tmpinn.surrogate import Solver, SolverError, System
from tmpinn.surrogate.support.devices import float64

methods = pytest.mark.parametrize("stiff", [False, True])
FRICTION = System({"x": "v", "v": "F - x - mu*sign(v)"}, parameters={"mu": (0.01, 1)}, inputs={"F": (-1, 1)})
BALL = System(
    {"h": "v", "v": "-g", "count": "0"},
    parameters={"e": (0.5, 1), "g": (1, 10), "floor": (0, 1)},
    events=[{"when": "h <= floor", "set": {"v": "-e*v"}}, {"when": "h <= floor", "set": {"count": "count + 1"}}],
)
DOSED = System(
    {"A": "-k*A"},
    parameters={"k": (0.1, 1), "dose": (0, 10), "first": (0, 5), "gap": (0.1, 5)},
    events=[{"at": "first", "every": "gap", "set": {"A": "A + dose"}}],
)


def native(system, stiff=False, **options):
    return Solver(system, stiff=stiff, max_steps=20_000, **options).compile()


def differences(function, point):
    """Central differences of an exact solution."""
    point = np.asarray(point, float)
    columns = [np.subtract(function(*(point + d)), function(*(point - d))) / 2e-6 for d in 1e-6 * np.eye(len(point))]
    return np.stack(columns, axis=-1)


def chained(flow, x, theta, times, u=None):
    for start, end in pairwise(times):
        x = flow(x, theta, end - start, u, start=start)
    return x


# The area of each pulse, for a width w = 1e-3.
PULSES = {
    "(t >= 48 and t < 48 + w)": 1e-3,
    "(sign(t - 48) - sign(t - 48 - w))/2": 1e-3,
    "step(w - abs(t - 48))": 2e-3,
    "max(0, 1 - abs(t - 48)/w)": 1e-3,
    "(t - 24*floor(t/24) < w)": 5e-3,
    "(mod(-t, 24) < w)": 4e-3,
    "(cos(2*pi*t/24 - 1) > cos(2*pi*w/24))": 10e-3,
    "((t - 48)^2 < w^2)": 2e-3,
    "(sin(t/4)^2 < sin(w/4)^2)": 15e-3,
    "(exp(-((t - 48)/w)^2) > exp(-1))": 2e-3,
    "exp(-((t - 48)/w)^2)": 1e-3 * np.pi**0.5,
    "exp(40)*exp(-40 - ((t - 48)/w)^2)": 1e-3 * np.pi**0.5,
    "(tanh((t - 48)/w*20) - tanh((t - 48 - w)/w*20))/2": 1e-3,
    "1/(1 + exp(-(t - 48)/w*50))/(1 + exp((t - 48 - w)/w*50))": 1e-3,
    "1/cosh((t - 48)/w)^2": 2e-3,
    "1/(1 + ((t - 48)/w)^8)": 2e-3 * (np.pi / 8) / np.sin(np.pi / 8),
    "exp(-(sin(pi*(t - 7)/24)*24/pi/w)^2)": 4e-3 * np.pi**0.5,
    "where(t > 48, exp(-log((t - 48)/w)^2)*w/(t - 48), 0)": 1e-3 * np.pi**0.5,
    "sin(pi*t/25)^2000": 100 * np.prod(1 - 1 / np.arange(2, 2001, 2)),
    "step(t - 48)*exp(-abs(t - 48)/w)*(abs(t - 48)/w)^1.5": 1e-3 * gamma(2.5),
}


@pytest.mark.parametrize("pulse", PULSES)
def test_no_pulse_is_lost(pulse):
    assert native(System({"x": pulse}, constants={"w": 1e-3}))([0.0], None, 100.0) == approx([PULSES[pulse]], rel=2e-6)


@methods
def test_a_state_that_only_grazes_a_level(stiff):
    system = System({"s": "c", "c": "-s", "above": "s > level"}, parameters={"level": (0, 1)})
    levels = 1 - np.array([1e-2, 1e-4, 1e-6, -1e-6])
    found = native(system, stiff, rtol=1e-10)([0, 1, 0], levels[:, None], 20.0)[:, 2]
    assert found == approx(6 * np.arccos(np.minimum(levels, 1)), rel=2e-3)


@methods
def test_derivatives_across_a_switch_in_time(stiff):
    def exact(x0, a, T, k, t):
        return [x0 * np.exp(-k * t) + a / k * (1 - np.exp(-k * (t - T))) + (1 - np.exp(-k * (t - 3.3))) / k]

    system = System({"x": "a*step(t - T) + (t > 3.3) - k*x"}, parameters=dict.fromkeys(["a", "T", "k"], (0, 5)))
    for T in (2.0, 3.3):
        found = native(system, stiff).jacobians([0.0], [2, T, 0.5], 6.0)
        joined = np.hstack([found["x0"], found["theta"], found["t"][:, None]])
        assert joined == approx(differences(exact, [0, 2, T, 0.5, 6]), rel=1e-6)


def bounced(h, v, e, g, floor, t):
    speed = np.sqrt(v * v + 2 * g * (h - floor))
    t, count = t - (v + speed) / g, 1
    while t > 2 * speed * e**count / g:
        t, count = t - 2 * speed * e**count / g, count + 1
    return [floor + speed * e**count * t - g * t * t / 2, speed * e**count - g * t, count]


@methods
def test_a_ball_bounces_with_right_derivatives(stiff):
    found = native(BALL, stiff).jacobians([2, 0.5, 0], [0.8, 9.81, 1], 3.9)
    assert found["x"] == approx(bounced(2, 0.5, 0.8, 9.81, 1, 3.9), abs=1e-7) and found["x"][2] > 10
    joined = np.hstack([found["x0"][:, :2], found["theta"], found["t"][:, None]])
    assert joined == approx(differences(bounced, [2, 0.5, 0.8, 9.81, 1, 3.9]), rel=1e-6, abs=1e-6)


def test_both_modes_and_second_derivatives_in_jax():
    def exact(z):
        e, g, t = z
        speed = jnp.sqrt(2 * g)
        return e * speed * (t - speed / g) - g / 2 * (t - speed / g) ** 2

    def height(z):
        return Solver(BALL, stiff=False)(jnp.array([1.0, 0, 0]), jnp.array([z[0], z[1], 0]), z[2])[0]

    with float64():
        z = jnp.array([0.8, 2, 1.5])
        for derivative in (jax.grad, jax.jacfwd, jax.hessian):
            np.testing.assert_allclose(derivative(height)(z), derivative(exact)(z), rtol=1e-6)


def test_events_of_one_instant_keep_their_own_derivatives():
    twins = System({"a": "1 + a", "b": "1 + b"}, events=[{"when": f"{name} >= 1", "set": {name: 0}} for name in "ab"])
    found = native(twins).jacobians([0, 0], None, 1.0, wrt="x0")
    assert found["x0"] == approx(np.eye(2) * np.e / 2, abs=1e-6)


@pytest.mark.parametrize("theta", [[0.8, 9.81, 0], [0.8, 9.81, 1], [0.01, 9.81, 1]])
def test_bounces_that_pile_up_are_an_error(theta):
    with pytest.raises(SolverError, match="pile up"):
        Solver(BALL, stiff=False)(np.array([theta[2] + 1, 0, 0]), theta, 5.0)


def test_a_relay_without_a_gap_is_an_error():
    events = [{"when": "T >= 1", "set": {"on": -1}}, {"when": "T < 1", "set": {"on": 1}}]
    with pytest.raises(SolverError, match=r"t = 1\b.*pile up"):
        Solver(System({"T": "on", "on": "0"}, events=events), stiff=False)([0.0, 1.0], None, 2.0)


def test_repeated_doses_with_right_derivatives():
    def exact(k, dose, first, gap):
        return [sum(dose * np.exp(-k * (9.1 - first - gap * i)) for i in range(5))]

    found = native(DOSED).jacobians([0.0], [0.3, 2, 0.5, 2], 9.1, wrt="theta")
    assert found["x"] == approx(exact(0.3, 2, 0.5, 2)) and found["theta"] == approx(
        differences(exact, [0.3, 2, 0.5, 2])
    )


def test_an_event_at_a_seam_fires_once():
    flow, theta = native(DOSED), [0, 1, 0, 0.1]
    tenths = np.arange(31) / 10
    assert flow([0.0], theta, tenths)[:, 0] == approx(np.arange(1, 32))
    assert flow(np.zeros(1, np.float32), theta, tenths.astype(np.float32))[:, 0] == approx(np.arange(1, 32))
    x = [0.0]
    for i, start in enumerate(tenths):
        x = flow(x, theta, 0.1, start=start)
        assert x == approx([i + 2])
    counter = System(
        {"x": "1", "n": "0"}, events=[{"when": f"x {test} 1", "set": {"n": "n + 1"}} for test in (">", ">=")]
    )
    for times in ([0, 1, 2], [0, 0.5, 1, 1, 2], tenths):
        assert chained(native(counter), [0, 0], None, times)[1] == 2
    assert chained(native(BALL), [1, 0, 0], [0.5, 2, 0], [0, 1, 2, 2.25]) == approx(bounced(1, 0, 0.5, 2, 0, 2.25))


def test_events_fire_in_order_and_set_each_other_off():
    events = [
        {"at": [1, 1, 3], "set": {"a": "a + 1", "b": "a"}},
        {"when": "a >= 2", "set": {"c": "10*c + b"}},
        {"when": "t > 0", "set": {"c": 7}},
        {"when": "t >= 0", "set": {"c": -1}},
        {"at": 2, "every": 1, "until": 4, "set": {"d": "d + where(t >= 3, t, 0)"}},
        {"when": "floor(t/2) == 2 and mod(t, 2) > 1.5", "set": {"d": "-d"}},
    ]
    found = native(System(dict.fromkeys("abcd", "0"), events=events))(np.zeros(4), None, [0.5, 1, 4.5, 9])
    assert found == approx(np.array([[0, 0, 7, 0], [2, 1, 71, 0], [3, 2, 71, 7], [3, 2, 71, -7]]), abs=1e-12)


@methods
def test_dry_friction_sticks_and_its_derivatives_do(stiff):
    """Each half swing loses 2 mu, so after three the mass rests at 6 mu - x0 + 2 F."""
    flow = native(FRICTION, stiff)
    found = flow.jacobians([2.0, 0], [0.3], 15.0, [0])
    assert found["x"] == approx([-0.2, 0], abs=1e-7) and found["x"][1] == 0
    assert np.hstack([found["x0"][:, :1], found["theta"], found["u"]]) == approx(
        np.array([[-1, 6, 2], [0, 0, 0]]), abs=1e-6
    )
    assert chained(flow, [2.0, 0], [0.3], np.arange(16.0), [0]) == approx([-0.2, 0], abs=1e-7)
    assert flow.jacobians([0, 0], [0.3], 2.0, [0])["x0"] == approx(np.diag([1, 0]))
    assert flow([0, 0], [0.3], np.pi / 2, [0.5]) == approx([0.2, 0.2])


@methods
def test_a_thermostat_holds_its_level_while_it_can(stiff):
    """T reaches 1 at log 2, and holds it until the loss t/2 outgrows the heater's spare power at t = 4."""
    system = System({"T": "min(2, 5*(T < level)) - T - max(t - 2, 0)/2"}, parameters={"level": (0, 2)})
    found = native(system, stiff).jacobians([0.0], [1.0], [0.5, 3, 6], wrt="theta")
    assert found["x"][:, 0] == approx([2 - 2 * np.exp(-0.5), 1, 0.5 - 0.5 * np.exp(-2)], rel=1e-6)
    assert found["theta"][:, 0, 0] == approx([0, 1, np.exp(-2)], abs=1e-6)


def test_two_blocks_stick_to_each_other_and_to_the_ground():
    """The upper block drags the lower along. They move as one from t = 2/3, and stop at t = 2."""
    blocks = System({"a": "sign(b - a) - 0.5*sign(a) + push", "b": "-sign(b - a)"}, inputs={"push": (0, 9)})
    flow = native(blocks)
    assert flow([0, 1], None, [0.5, 1, 3], [0]) == approx(np.array([[0.25, 0.5], [0.25, 0.25], [0, 0]]), abs=1e-8)
    assert flow([0, 0], None, 1.0, [[0.4], [1.5], [4]]) == approx(np.array([[0, 0], [0.5, 0.5], [2.5, 1]]), abs=1e-8)
    assert flow.jacobians([0, 1], None, 1.0, [0])["x0"][:, 1] == approx([0.5, 0.5])


def test_a_kick_frees_a_mass_that_is_stuck():
    kicked = System({"x": "v", "v": "-sign(v)"}, events=[{"at": 1, "every": 3, "set": {"v": "v + 2"}}])
    assert native(kicked)([0, 0], None, [0.5, 2, 3.5, 6.5]) == approx(np.array([[0, 0], [1.5, 1], [2, 0], [4, 0]]))


def test_a_floor_of_the_state_is_crossed_and_slid_on():
    flow = native(System({"x": "4.5 - floor(x)"}))
    arrival = sum(1 / (4.5 - level) for level in range(3))
    assert flow([[0.0], [8.5]], None, 9.0)[:, 0] == approx([5, 5])
    assert flow([0.0], None, arrival + 0.1) == approx([3.15])


@methods
@pytest.mark.parametrize(
    ("rate", "level"),
    [
        ("-k*sqrt(h)", lambda k: (2 - k) ** 2),
        ("-k*sqrt(max(h, 0))", lambda k: (2 - k) ** 2),
        ("-k*(8*h)^(2/3)/2", lambda k: (4 ** (1 / 3) - 4 * k / 3) ** 3),
        ("-2*k*(h > 0)", lambda k: 4 - 4 * k),
    ],
)
def test_a_tank_runs_dry_and_stays_so(stiff, rate, level):
    found = native(System({"h": rate}, parameters={"k": (0, 1)}), stiff).jacobians([4.0], [0.5], [2, 30], wrt="theta")
    assert found["x"][:, 0] == approx([level(0.5), 0], abs=1e-7)
    assert found["theta"][:, 0, 0] == approx([differences(level, [0.5])[0], 0], abs=1e-5)


def test_roots_at_the_edge_of_their_range():
    pumped = native(System({"h": "q - sqrt(2*h)"}, inputs={"q": (-1, 1)}))
    assert pumped([[1.0], [0.0]], None, 50.0, [[-1], [1]])[:, 0] == approx([0, 0.5], rel=1e-7)
    joined = native(System({"a": "-sqrt(a - b)", "b": "sqrt(a - b)"}))
    assert chained(joined, [3, 1], None, [0, 5, 9]) == approx([2, 2], abs=1e-6)
    assert np.isnan(native(System({"x": "-1", "y": "sqrt(x)"}))([1, 0], None, 2.0)).all()
    powers = native(System({"x": "-1", "y": "x^n"}, parameters={"n": (1, 3)}))
    assert powers([1, 0], [2], 2.0) == approx([-1, 2 / 3])


def test_a_branch_that_is_undefined_past_its_switch():
    system = System({"x": "-1", "y": "where(x > 0, x*log(x), 0) + where(t < 1.5, (1.5 - t)*log(1.5 - t), 0)"})
    assert native(system)([1, 0], None, 2.0)[1] == approx(-0.25 + 1.125 * np.log(1.5) - 0.5625, rel=1e-6)


def test_a_pulse_on_a_unix_clock():
    system = System({"x": "mod(t, 3600) < 10"}, t0=1_700_000_123, events=[{"at": 1_700_000_124, "set": {"x": 5}}])
    assert jax.jit(Solver(system, stiff=False))(np.zeros(1), None, 7200.0) == approx([25], abs=1e-4)
