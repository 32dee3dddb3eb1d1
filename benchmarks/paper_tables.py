"""The figures printed in "Taylor-Model Physics-Informed Neural Networks (PINNs) for Ordinary Differential Equations".

NeuS 2025; code at github.com/cuplv/TM-PINNs. For each method: one row for each whole second, one column a system.
"""

from typing import NamedTuple

SEVEN = ("duffing", "pendulum", "lotka_volterra", "rikitake", "sir", "lorenz", "seir")
LARGER = ("michaelis_menten", "coupled_oscillators")


class Table(NamedTuple):
    measure: str
    systems: tuple[str, ...]
    printed: dict[str, list[list[float]]]


_TM_PINN_MAE = [
    [0.003, 0.012, 0.004, 0.016, 0.002, 0.008, 0.784],
    [0.048, 0.185, 0.06, 0.085, 0.023, 0.074, 12.28],
    [0.170, 0.677, 0.453, 0.206, 0.079, 0.220, 55.17],
]
TABLES = {
    1: Table(
        "MAE",
        SEVEN,
        {
            "pinn": [
                [0.130, 0.109, 0.035, 0.038, 0.08, 0.019, 0.069],
                [0.229, 0.143, 0.079, 0.09, 0.146, 0.022, 0.135],
                [0.312, 0.16, 0.169, 0.247, 0.188, 0.025, 0.202],
            ],
            "ho-pinn": [
                [0.141, 0.210, 0.070, 0.042, 0.329, 0.029, 246.2],
                [0.24, 0.215, 0.133, 0.09, 0.334, 0.035, 309.2],
                [0.329, 0.21, 0.251, 0.248, 0.354, 0.038, 376.4],
            ],
            "tm-pinn": _TM_PINN_MAE,
        },
    ),
    2: Table(
        "MAE",
        SEVEN[:3],
        {
            "tm-pinn": [row[:3] for row in _TM_PINN_MAE],
            "tm-pinn-nq": [[0.002, 0.016, 0.002], [0.046, 0.477, 0.077], [0.218, 4.155, 0.665]],
        },
    ),
    3: Table(
        "RMSE",
        SEVEN,
        {
            "pinn": [
                [0.178, 0.154, 0.051, 0.055, 0.120, 0.027, 0.102],
                [0.307, 0.195, 0.136, 0.149, 0.202, 0.033, 0.198],
                [0.411, 0.214, 0.349, 0.469, 0.255, 0.040, 0.299],
            ],
            "ho-pinn": [
                [0.186, 0.264, 0.094, 0.055, 0.399, 0.039, 253.7],
                [0.321, 0.267, 0.210, 0.145, 0.409, 0.050, 321.901],
                [0.433, 0.262, 0.481, 0.468, 0.431, 0.059, 396.9],
            ],
            "tm-pinn": [
                [0.008, 0.046, 0.007, 0.028, 0.004, 0.021, 1.346],
                [0.119, 0.664, 0.123, 0.142, 0.045, 0.167, 20.78],
                [0.337, 2.130, 0.912, 0.371, 0.150, 0.478, 92.44],
            ],
        },
    ),
    4: Table(
        "MAE",
        LARGER,
        {
            "pinn": [[0.020, 0.061], [0.030, 0.112]],
            "ho-pinn": [[0.157, 0.188], [0.171, 0.220]],
            "tm-pinn": [[0.005, 0.005], [0.097, 0.130]],
        },
    ),
}
