"""Classic polynomial systems, and noisy data from them by SciPy. Each is its equations, two starts and a duration."""

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp

ROWS = 150

# Discovery was developed on these.
CLASSIC = {
    "logistic": ({"x": "x - 0.2*x**2"}, [[0.2], [9]], 8),
    "bistable": ({"x": "x - x**3"}, [[0.05], [-2.2]], 6),
    "damped oscillator": ({"x": "-0.1*x + 2*y", "y": "-2*x - 0.1*y"}, [[2, 0], [-1, 1]], 15),
    "cubic oscillator": ({"x": "-0.1*x**3 + 2*y**3", "y": "-2*x**3 - 0.1*y**3"}, [[1.5, 0], [0.5, -1]], 8),
    "Lotka-Volterra": ({"x": "x - 0.5*x*y", "y": "0.25*x*y - y"}, [[8, 2], [3, 1]], 18),
    "van der Pol": ({"x": "y", "y": "y - x - x**2*y"}, [[0.3, 0], [-3, 2]], 16),
    "Duffing": ({"x": "y", "y": "x - x**3 - 0.25*y"}, [[2, 0], [-0.5, 1.5]], 18),
    "Brusselator": ({"x": "1 - 4*x + x**2*y", "y": "3*x - x**2*y"}, [[1, 1], [2.5, 2]], 16),
    "Hopf": ({"x": "0.5*x - y - x**3 - x*y**2", "y": "x + 0.5*y - x**2*y - y**3"}, [[0.1, 0], [1.5, 1]], 12),
    "SIR": ({"x": "-0.5*x*y", "y": "0.5*x*y - 0.1*y", "z": "0.1*y"}, [[0.99, 0.01, 0], [0.6, 0.1, 0.05]], 50),
    "Lorenz": ({"x": "10*y - 10*x", "y": "28*x - y - x*z", "z": "x*y - 8/3*z"}, [[-8, 7, 27], [5, 5, 12]], 3),
    "Rossler": ({"x": "-y - z", "y": "x + 0.2*y", "z": "0.2 + x*z - 5.7*z"}, [[3, 5, 0], [-8, -3, 0.1]], 15),
}

# These were kept aside until the method was fixed.
UNSEEN = {
    "Allee": ({"x": "-0.5*x + 0.6*x**2 - 0.1*x**3"}, [[1.2], [7]], 10),
    "falling body": ({"x": "9.8 - 0.2*x**2"}, [[0], [14]], 2.5),
    "Selkov": ({"x": "-x + 0.1*y + x**2*y", "y": "0.6 - 0.1*y - x**2*y"}, [[0.2, 0.3], [1.5, 2]], 25),
    "FitzHugh-Nagumo": ({"x": "3*x - x**3 + 3*y", "y": "0.2 - x/3 - 0.2*y"}, [[-1, 1], [2, -1.5]], 20),
    "Rayleigh": ({"x": "y", "y": "y - x - y**3/3"}, [[0.2, 0], [3.5, -2]], 16),
    "competition": ({"x": "3*x - x**2 - 2*x*y", "y": "2*y - x*y - y**2"}, [[0.1, 0.3], [2.5, 2]], 7),
    "Helmholtz": ({"x": "y", "y": "-x + 0.3*x**2 - 0.1*y"}, [[2.5, 0], [-1, 0.8]], 25),
    "Schnakenberg": ({"x": "0.2 - x + x**2*y", "y": "0.7 - x**2*y"}, [[0.3, 0.5], [2, 2]], 20),
    "chain of decays": ({"x": "-x", "y": "x - 0.4*y", "z": "0.4*y - 0.15*z"}, [[5, 0, 0], [1, 4, 3]], 12),
    "rigid body": ({"x": "y*z", "y": "-x*z", "z": "-0.5*x*y"}, [[0, 1, 1], [1.5, 0.3, -0.6]], 18),
    "Sprott B": ({"x": "y*z", "y": "x - y", "z": "1 - x*y"}, [[1, 0.5, -1], [-2, 1, 1.5]], 15),
    "Rikitake": ({"x": "-x + y*z", "y": "-y + x*z - 2*x", "z": "1 - x*y"}, [[2, 1, 1], [-0.5, -2, 4]], 10),
}


def monomials(equations):
    """Each equation's terms, as tuples of exponents."""
    symbols = sympy.symbols(list(equations))
    polynomials = (sympy.Poly(sympy.sympify(text), *symbols) for text in equations.values())
    return [set() if polynomial.is_zero else set(polynomial.monoms()) for polynomial in polynomials]


def simulate(equations, starts, duration, noise, seed=0, rows=ROWS):
    """A run from each start. The noise of a state is that share of its standard deviation."""
    rates = sympy.lambdify([sympy.symbols(list(equations))], [sympy.sympify(text) for text in equations.values()])
    t = np.linspace(0, duration, rows)
    runs = [solve_ivp(lambda _, x: rates(x), (0, duration), x0, "DOP853", t, rtol=1e-10, atol=1e-12) for x0 in starts]
    exact = np.vstack([run.y.T for run in runs])
    measured = exact + noise * exact.std(axis=0) * np.random.default_rng(seed).normal(size=exact.shape)
    columns = {"run": np.arange(len(starts)).repeat(rows), "t": np.tile(t, len(starts))}
    return pd.DataFrame(columns | dict(zip(equations, measured.T, strict=True)))
