"""Other ways to fit the Lotka-Volterra equations to yearly counts.

Each takes `starts (count, 6)` and `counts (count, years, 2)`, and gives the sum of squares that each start reached.
The unknowns are alpha, beta, gamma, delta and the two starting values. The unbounded solvers work on the logit
of each unknown's place in its range, on a log scale.
"""

import functools

import casadi
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from scipy.integrate import odeint
from scipy.optimize import least_squares

LOW, HIGH = np.array([[0.1, 0.005, 0.1, 0.005, 10, 1], [2, 0.1, 2, 0.1, 60, 15]])
YEARS = 21
# The fewest RK4 steps a year that keep the sum of squares within 0.01%.
SUBSTEPS = 3


def rates(x, p):
    return p[0] * x[0] - p[1] * x[0] * x[1], p[3] * x[0] * x[1] - p[2] * x[1]


def one_year(x, p, pack):
    h = 1 / SUBSTEPS
    for _ in range(SUBSTEPS):
        a = pack(rates(x, p))
        b = pack(rates(x + h / 2 * a, p))
        c = pack(rates(x + h / 2 * b, p))
        x = x + h / 6 * (a + 2 * (b + c) + pack(rates(x + h * c, p)))
    return x


def _with_sensitivities(y, _, p):
    """In Python's own floats, which are several times quicker than arrays this small."""
    hare, lynx, *slopes = y.tolist()
    growth, decline, eaten, fed = p[0] - p[1] * lynx, p[3] * hare - p[2], p[1] * hare, p[3] * lynx
    pairs = list(zip(slopes[:6], slopes[6:], strict=True))
    of_hare, of_lynx = [growth * a - eaten * b for a, b in pairs], [fed * a + decline * b for a, b in pairs]
    of_hare[0] += hare
    of_hare[1] -= hare * lynx
    of_lynx[2] -= lynx
    of_lynx[3] += hare * lynx
    return [hare * growth, lynx * decline, *of_hare, *of_lynx]


def with_scipy(starts, counts):
    """`least_squares` with exact sensitivities, by LSODA."""

    @functools.lru_cache(1)
    def solve(*values):
        start = np.concatenate([values[4:], np.eye(2, 6, 4).ravel()])
        return odeint(_with_sensitivities, start, np.arange(YEARS), (tuple(map(float, values)),), rtol=1e-6, atol=1e-6)

    def one(start, measured):
        found = least_squares(
            lambda values: (solve(*values)[:, :2] - measured).ravel(),
            start,
            lambda values: solve(*values)[:, 2:].reshape(-1, 6),
            (LOW, HIGH),
            x_scale="jac",
            ftol=1e-6,
        )
        return 2 * found.cost

    return np.array([one(*pair) for pair in zip(starts, counts, strict=True)])


def _bounded(free):
    return LOW * (HIGH / LOW) ** jax.nn.sigmoid(free)


def _batched(one):
    compiled = jax.jit(jax.vmap(one))

    def run(starts, counts):
        shares = np.log(starts / LOW) / np.log(HIGH / LOW)
        return np.asarray(compiled(np.log(shares / (1 - shares)), counts))

    return run


@_batched
def with_optimistix(start, measured):
    def residuals(free, _):
        values = _bounded(free)
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, x, p: jnp.stack(rates(x, p))),
            diffrax.Tsit5(),
            *(0.0, YEARS - 1.0, 0.1, values[4:], values),
            saveat=diffrax.SaveAt(ts=np.arange(YEARS, dtype=float)),
            stepsize_controller=diffrax.PIDController(1e-5, 1e-5),
            adjoint=diffrax.ForwardMode(),
            max_steps=256,
            throw=False,
        )
        return solution.ys - measured

    found = optimistix.least_squares(
        residuals, optimistix.LevenbergMarquardt(1e-4, 1e-4), start, max_steps=60, throw=False
    )
    return jnp.square(residuals(found.value, None)).sum()


@_batched
def with_jax_rk4(start, measured):
    def residuals(free):
        values = _bounded(free)
        _, states = jax.lax.scan(lambda x, _: (one_year(x, values, jnp.stack), x), values[4:], length=YEARS)
        return ((states - measured).ravel(),) * 2

    def linearised(free):
        slopes, misses = jax.jacfwd(residuals, has_aux=True)(free)
        return misses @ misses, misses @ slopes, slopes.T @ slopes

    def iteration(state):
        free, (cost, gradient, curvature), damping, count, _ = state
        trial = free - jnp.linalg.solve(
            curvature + damping * (jnp.diag(jnp.diag(curvature)) + cost * np.eye(6)), gradient
        )
        new = linearised(trial)
        better = new[0] < cost
        kept = jax.tree.map(lambda a, b: jnp.where(better, a, b), (trial, new), state[:2])
        return *kept, jnp.where(better, damping / 5, damping * 4), count + 1, better & (cost - new[0] < 1e-6 * cost)

    first = start, linearised(start), 1e-2, 0, False
    return jax.lax.while_loop(lambda state: (state[3] < 60) & ~state[4], iteration, first)[1][0]


@functools.cache
def _multiple_shooting():
    p, x, measured = casadi.SX.sym("p", 4), casadi.SX.sym("x", 2, YEARS), casadi.SX.sym("measured", 2, YEARS)
    gaps = [x[:, k + 1] - one_year(x[:, k], p * HIGH[:4], lambda v: casadi.vertcat(*v)) for k in range(YEARS - 1)]
    problem = {"x": casadi.veccat(p, x), "p": casadi.vec(measured), "f": casadi.sumsqr(x - measured)}
    ipopt = {"print_level": 0, "sb": "yes", "tol": 1e-5, "max_iter": 200, "mu_strategy": "adaptive"}
    return casadi.nlpsol(
        "fit",
        "ipopt",
        problem | {"g": casadi.vertcat(*gaps)},
        {"print_time": False, "show_eval_warnings": False, "ipopt": ipopt},
    )


def with_casadi(starts, counts):
    """Multiple shooting with IPOPT. Every state starts at its measurement."""
    later = np.ones(2 * YEARS - 2)
    bounds = {"lbg": 0, "ubg": 0, "lbx": np.r_[LOW[:4] / HIGH[:4], LOW[4:], 0 * later]}
    bounds = {key: casadi.DM(edge) for key, edge in bounds.items()} | {
        "ubx": casadi.DM(np.r_[[1] * 4, HIGH[4:], np.inf * later])
    }
    pairs = zip(starts, counts.reshape(len(counts), -1), strict=True)
    return np.array([float(_multiple_shooting()(x0=np.r_[s[:4] / HIGH[:4], y], p=y, **bounds)["f"]) for s, y in pairs])


PEERS = {
    "SciPy": with_scipy,
    "diffrax + Optimistix": with_optimistix,
    "JAX RK4 + Levenberg-Marquardt": with_jax_rk4,
    "CasADi multiple shooting": with_casadi,
}
