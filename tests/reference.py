"""SciPy's solutions of a model, as a reference that shares no integrator with tmpinn."""

from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

from tmpinn.surrogate import System

EXAMPLES, MODELS = Path(__file__).parents[1] / "examples", Path(__file__).parent / "models"
NINE = (
    *("duffing", "pendulum", "lotka_volterra", "rikitake", "lorenz", "sir", "seir"),
    *("michaelis_menten", "coupled_oscillators"),
)


def load(name):
    paths = [folder / f"{name}.toml" for folder in (MODELS, EXAMPLES)]
    return System.load(next((path for path in paths if path.exists()), name))


def uniform(system, count, seed=1):
    """x0, theta and u from the declared ranges."""
    rng, spec = np.random.default_rng(seed), system.spec
    groups = [spec.states[name] for name in system.states], list(spec.parameters.values()), list(spec.inputs.values())
    return [rng.uniform(*np.reshape(ranges, (-1, 2)).T, (count, len(ranges))) for ranges in groups]


def by_scipy(system, x0, theta, times, u=None, method="DOP853"):
    """`(row, time, state)`. All rows are integrated as one system."""
    fixed, n = np.hstack([theta] if u is None else [theta, u]).T, len(system.states)

    def rates(t, flat):
        return system.field.on_arrays(flat.reshape(-1, n).T, [system.t0 + t] * system.uses_time, fixed)[:n].T.ravel()

    options = {"lband": n - 1, "uband": n - 1} if method == "LSODA" else {}
    atol = 1e-12 * np.broadcast_to(np.abs(x0).max(axis=0) + 1e-6, x0.shape).ravel()
    solution = solve_ivp(rates, (0, times[-1]), x0.ravel(), method, times, rtol=1e-9, atol=atol, **options)
    return solution.y.reshape(len(x0), n, -1).swapaxes(1, 2)


def errors(states, exact):
    """Each trajectory's worst error, as a share of the span of its state."""
    return (np.abs(np.asarray(states) - exact) / np.ptp(exact, axis=(0, 1))).max(axis=(1, 2))
