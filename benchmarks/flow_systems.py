"""The systems of the flow benchmarks."""

from pathlib import Path

from common import SHARED
from paper_tables import LARGER, SEVEN

from tmpinn.surrogate import System

NINE = SEVEN + LARGER
TASKS = ("bioreactor", "car", "chain", "cstr", "double_pendulum", "kite", "polymer", "quadrotor")
STIFF = ("enzyme", "stiff_oscillator", "reactor", "robertson")
# None of these, nor Robertson's reaction, was trained before the method and its settings were fixed.
HELD_OUT = ("brusselator", "fitzhugh_nagumo", "rigid_body", "kepler", "repressilator")

_MODELS = {
    "brusselator": {
        "equations": {"x": "a + x^2*y - (b + 1)*x", "y": "b*x - x^2*y"},
        "states": {"x": (0.5, 1.5), "y": (1, 2.5)},
        "parameters": {"a": (0.8, 1.2), "b": (1.5, 2.5)},
        "horizon": 2,
    },
    "fitzhugh_nagumo": {
        "equations": {"v": "v - v^3/3 - w + I", "w": "e*(v + 0.7 - 0.8*w)"},
        "states": {"v": (-2, 2), "w": (-0.5, 1)},
        "parameters": {"I": (0.2, 0.8), "e": (0.05, 0.1)},
        "horizon": 3,
    },
    "rigid_body": {
        "equations": {"p": "a*q*r", "q": "-b*p*r", "r": "c*p*q"},
        "states": {"p": (-1, 1), "q": (-1, 1), "r": (-1, 1)},
        "parameters": {"a": (0.8, 1.2), "b": (0.8, 1.2), "c": (0.3, 0.7)},
        "horizon": 4,
    },
    "kepler": {
        "equations": {"x": "u", "y": "v", "u": "-m*x/(x^2 + y^2)^1.5", "v": "-m*y/(x^2 + y^2)^1.5"},
        "states": {"x": (0.9, 1.1), "y": (-0.1, 0.1), "u": (-0.1, 0.1), "v": (0.9, 1.1)},
        "parameters": {"m": (0.9, 1.1)},
        "horizon": 3,
    },
    "repressilator": {
        "equations": {"x": "a/(1 + z^3) - d*x", "y": "a/(1 + x^3) - d*y", "z": "a/(1 + y^3) - d*z"},
        "states": {"x": (0.5, 2), "y": (0.5, 2), "z": (0.5, 2)},
        "parameters": {"a": (2, 4), "d": (0.8, 1.2)},
        "horizon": 2,
    },
    "robertson": {
        "equations": {"a": "k3*b*c - k1*a", "b": "k1*a - k3*b*c - k2*b^2", "c": "k2*b^2"},
        "states": {"a": (0.5, 1), "b": (0, 1e-5), "c": (0, 0.2)},
        "parameters": {"k1": (0.03, 0.05), "k2": (2e7, 4e7), "k3": (8e3, 1.2e4)},
        "horizon": 40,
    },
}


def load(name):
    if name in _MODELS:
        return System(name=name, **_MODELS[name])
    folders = Path(__file__).resolve().parents[1] / "examples", SHARED / "cases" / "tasks"
    return System.load(next((path for folder in folders if (path := folder / f"{name}.toml").exists()), name))
