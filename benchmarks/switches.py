"""`Solver` across events, beside diffrax and CVODES, at equal error on one core.

doses   1,000 patients take twenty oral doses of a drug with saturating elimination.
ball    1,000 balls bounce with drag. The result is the last height and its gradient in three parameters.

CVODES needs a C compiler and SUNDIALS 7. Set SUNDIALS_PREFIX if the compiler does not find it by itself.
"""

import common

common.pin_to_one_core()

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from scipy.integrate import solve_ivp

from tmpinn.surrogate import Solver, System

jax.config.update("jax_enable_x64", True)

ROWS, TARGET = 1000, 10
# Every method gets the loosest of these tolerances at which no result is off by more than ERROR of its column's size.
ERROR = 1e-6
TOLERANCES = 10 ** -np.arange(2, 12, 0.5)

DOSED = System(
    {"gut": "-ka*gut", "A": "ka*gut - vmax*A/(km + A)"},
    parameters={"ka": (0.3, 1.5), "vmax": (10, 20), "km": (50, 150)},
    events=[{"at": 0, "every": 12, "until": 228, "set": {"gut": "gut + 100"}}],
)
BALL = System(
    {"h": "v", "v": "-g - c*v"},
    parameters={"g": (9, 11), "c": (0.05, 0.2), "e": (0.85, 0.95)},
    events=[{"when": "h <= 0", "set": {"v": "-e*v"}}],
)


def drawn(system):
    low, high = np.array(list(system.ranges.values())).T
    return np.random.default_rng(0).uniform(low, high, (ROWS, len(low)))


def dosed_rates(t, x, theta, xp=jnp):
    ka, vmax, km = theta
    return xp.stack([-ka * x[0], ka * x[0] - vmax * x[1] / (km + x[1])])


def true_doses(theta):
    def rates(t, x):
        return dosed_rates(t, x.reshape(2, -1), theta.T, np).ravel()

    x = np.zeros(2 * len(theta))
    for _ in range(20):
        x[: len(theta)] += 100
        x = solve_ivp(rates, (0, 12), x, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
    return x[len(theta) :, None]


def true_ball(theta):
    """From the closed form of one flight, and with derivatives by the complex step."""
    g, c, e = np.moveaxis(theta[:, None] + 1e-20j * np.eye(3), -1, 0)
    h, v, left = 1 + 0 * g, 0 * g, 3 + 0 * g

    def flight(t):
        return h + (v + g / c) * (1 - np.exp(-c * t)) / c - g / c * t, (v + g / c) * np.exp(-c * t) - g / c

    while True:
        landing = 2 + 0 * g
        for _ in range(20):
            landing = landing - np.divide(*flight(landing))
        if not (lands := landing.real < left.real).any():
            height = flight(left)[0]
            return np.column_stack([height[:, 0].real, height.imag * 1e20])
        h, v, left = np.where(lands, [0 * h, -e * flight(landing)[1], left - landing], [h, v, left])


def our_doses(theta, rtol):
    return Solver(DOSED, rtol, atol=100 * rtol).compile()([0, 0], theta, 240.0)[:, 1:]


def our_ball(theta, rtol):
    found = Solver(BALL, rtol, atol=rtol).compile().jacobians([1, 0], theta, 3.0, wrt="theta")
    return np.column_stack([found["x"][:, 0], found["theta"][:, 0]])


def diffrax_doses(method):
    """Times that are known need no event: a scan restarts the solver at each, with a first step that suits."""

    def patient(theta, rtol):
        def interval(x, _):
            steps = diffrax.PIDController(rtol, 100 * rtol)
            term, start = diffrax.ODETerm(dosed_rates), x.at[0].add(100)
            options = {"stepsize_controller": steps, "adjoint": diffrax.ForwardMode(), "throw": False}
            return diffrax.diffeqsolve(term, method, 0.0, 12.0, 0.3, start, theta, **options).ys[0], None

        return jax.lax.scan(interval, jnp.zeros(2), length=20)[0][1:]

    return jax.jit(jax.vmap(patient, (0, None)))


def diffrax_ball(method):
    def height(theta, rtol):
        g, c, e = theta
        term = diffrax.ODETerm(lambda t, x, _: jnp.stack([x[1], -g - c * x[1]]))
        event = diffrax.Event(lambda t, y, args, **_: y[0], optimistix.Newton(rtol, rtol), direction=False)
        steps = diffrax.PIDController(rtol, rtol)
        options = {"stepsize_controller": steps, "event": event, "adjoint": diffrax.ForwardMode(), "throw": False}

        def flight(state):
            solution = diffrax.diffeqsolve(term, method, state[0], 3.0, 0.1, state[1], **options)
            return solution.ts[0], solution.ys[0] * jnp.array([1, -e])

        last = jax.lax.while_loop(lambda state: state[0] < 3, flight, (jnp.zeros(()), jnp.array([1.0, 0])))[1][0]
        return last, last

    def row(theta, rtol):
        gradient, value = jax.jacfwd(height, has_aux=True)(theta, rtol)
        return jnp.append(value, gradient)

    return jax.jit(jax.vmap(row, (0, None)))


@functools.cache
def cvodes_library():
    prefix = os.environ.get("SUNDIALS_PREFIX")
    places = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"] if prefix else []
    source = Path(__file__).with_name("switches_cvodes.c")
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", f"{folder}/jobs.so", *places]
        subprocess.run([*command, "-lsundials_cvodes", "-lsundials_core"], check=True)
        return ctypes.CDLL(f"{folder}/jobs.so")


def cvodes(job, columns, scale, newton, theta, rtol):
    result = np.empty((len(theta), columns))
    tolerances = ctypes.c_double(rtol), ctypes.c_double(scale * rtol)
    getattr(cvodes_library(), job)(len(theta), theta.ctypes, *tolerances, newton, result.ctypes)
    return result


def measured(method, theta, exact):
    """The tolerance, the error and the microseconds for each row."""
    for rtol in TOLERANCES:
        error = np.max(np.abs(np.asarray(method(theta, rtol)) - exact) / np.abs(exact).max(axis=0))
        if error <= ERROR:
            break
    return f"{rtol:.0e}", error, 1e6 * common.seconds(lambda: np.asarray(method(theta, rtol)), 0.5) / len(theta)


def compare(job, system, truth, ours, in_diffrax, scale):
    theta = drawn(system)
    exact = truth(theta)
    methods = {
        "tmpinn": ours,
        "diffrax, Tsit5": in_diffrax(diffrax.Tsit5()),
        "diffrax, Dopri8": in_diffrax(diffrax.Dopri8()),
        "CVODES, Adams, fixed point": functools.partial(cvodes, job, exact.shape[1], scale, 0),
        "CVODES, Adams, Newton": functools.partial(cvodes, job, exact.shape[1], scale, 1),
    }
    rows = [[name, *measured(method, theta, exact)] for name, method in methods.items()]
    common.show(job, ["Method", "rtol", "Error", "Microseconds a row"], rows)
    return [f"{job}: the fastest peer to tmpinn", min(row[3] for row in rows[1:]) / rows[0][3], TARGET]


PARTS = {
    "doses": lambda: compare("doses", DOSED, true_doses, our_doses, diffrax_doses, 100),
    "ball": lambda: compare("ball", BALL, true_ball, our_ball, diffrax_ball, 1),
}

if __name__ == "__main__":
    common.show_targets([part() for part in common.chosen_parts(PARTS, __doc__)])
