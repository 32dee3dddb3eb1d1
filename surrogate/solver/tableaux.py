"""One step of an integrator for `x' = rates(x)`, as a scalar graph of the variables `x` and the step `h`."""

from collections.abc import Sequence
from typing import NamedTuple

from ..symbolic.graph import ZERO, Node, Scalar, constant, dot, substitute
from .sparse import factorised, sparse_jacobian

Vector = Sequence[Node]

_DOPRI_A = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DOPRI_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)

# Hairer and Wanner's RODAS, in the form that needs no product with the Jacobian.
RODAS_GAMMA = 0.25
_RODAS_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
RODAS_A = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _RODAS_LAST,
    (*_RODAS_LAST, 1.0),
)
RODAS_C = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
_RODAS_DENSE = (
    (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662),
    (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872),
)


class Step(NamedTuple):
    """`first_slope` and `last_slope` are those of the state at the two ends, times the length of the step."""

    new: list[Node]
    error: list[Node]
    first_slope: list[Node]
    last_slope: list[Node]


class DenseStep(NamedTuple):
    """At the fraction s of the step, the state is `(1 - s) x + s (new + (1 - s) (dense[0] + s dense[1]))`."""

    new: list[Node]
    error: list[Node]
    dense: tuple[list[Node], list[Node]]


def _rates_at(x: Vector, rates: Vector, point: Vector) -> list[Node]:
    return substitute(rates, dict(zip(x, point, strict=True)))


def _combined(weights: Sequence[Scalar], stages: Sequence[Vector], base: Vector | None = None) -> list[Node]:
    first = base or [ZERO] * len(stages[0])
    return [dot(weights, [stage[i] for stage in stages[: len(weights)]], start) for i, start in enumerate(first)]


def rk4_step(x: Vector, rates: Vector, h: Scalar) -> list[Node]:
    h = constant(h)
    stages = [rates]
    for length in (h / 2, h / 2, h):
        stages.append(_rates_at(x, rates, _combined([length], stages[-1:], x)))
    return _combined([h / 6, h / 3, h / 3, h / 6], stages, x)


def dopri5_step(x: Vector, rates: Vector, h: Scalar) -> Step:
    """Dormand and Prince's explicit method of order 5, with an error estimate of order 4."""
    h = constant(h)
    stages = [rates]
    for row in _DOPRI_A:
        point = _combined([h], [_combined(row, stages)], x)
        stages.append(_rates_at(x, rates, point))
    return Step(point, *(_combined([h], [slope]) for slope in (_combined(_DOPRI_ERROR, stages), rates, stages[-1])))


def rodas4_step(x: Vector, rates: Vector, h: Scalar) -> DenseStep:
    """An L-stable Rosenbrock method of order 4, with an error estimate and dense output of order 3."""
    inverse = 1 / constant(h)
    rows = enumerate(sparse_jacobian(rates, x))
    solve = factorised(
        [{j: -d for j, d in row.items()} | {i: inverse / RODAS_GAMMA - row.get(i, 0)} for i, row in rows]
    )
    stages = [solve(rates)]
    for a, c in zip(RODAS_A[1:], RODAS_C[1:], strict=True):
        point = _combined(a, stages, x)
        stages.append(solve(_combined([inverse], [_combined(c, stages)], _rates_at(x, rates, point))))
    dense = _combined(_RODAS_DENSE[0], stages), _combined(_RODAS_DENSE[1], stages)
    return DenseStep(_combined([1], stages[-1:], point), stages[-1], dense)


def implicit_step(x: Vector, rates: Vector, h: Scalar) -> Step:
    """Slopes come from the dense output, since the rates of a stiff system magnify the error in the state."""
    new, error, dense = rodas4_step(x, rates, h)
    change = _combined([1, -1], [new, x])
    return Step(new, error, _combined([1], dense, change), _combined([-1] * len(dense), dense, change))
