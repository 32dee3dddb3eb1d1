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
_DOPRI_BULGE = (
    *(-12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072),
    *(701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423),
)


class Rosenbrock(NamedTuple):
    """An L-stable, stiffly accurate method, in the form that needs no product with the Jacobian J. Stage i solves

        (1/(gamma h) - J) k_i = f(x + sum_j a_ij k_j) + sum_j c_ij k_j / h.

    The rows of `a` and `c` begin with the second stage. The last stage is both the last correction and the error.
    """

    gamma: float
    a: Sequence[Sequence[float]]
    c: Sequence[Sequence[float]]
    dense: Sequence[Sequence[float]]


# Hairer and Wanner's RODAS, of order 4. Its error estimate and dense output are of order 3.
_RODAS4_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
RODAS4 = Rosenbrock(
    gamma=0.25,
    a=(
        (1.544,),
        (0.9466785280815826, 0.2557011698983284),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        _RODAS4_LAST,
        (*_RODAS4_LAST, 1.0),
    ),
    c=(
        (-5.6688,),
        (-2.430093356833875, -0.2063599157091915),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    ),
    dense=(
        (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662),
        (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872),
    ),
)

# Steinebach's Rodas5P, of order 5. Its error estimate and dense output are of order 4.
_RODAS5P_LAST = (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256, 0.030198172008377946)
# fmt: off
RODAS5P = Rosenbrock(
    gamma=0.21193756319429014,
    a=(
        (3.0,),
        (2.849394379747939, 0.45842242204463923),
        (-6.954028509809101, 2.489845061869568, -10.358996098473584),
        (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
        _RODAS5P_LAST,
        (*_RODAS5P_LAST, 1.0),
        (*_RODAS5P_LAST, 1.0, 1.0),
    ),
    c=(
        (-14.155112264123755,),
        (-17.97296035885952, -2.859693295451294),
        (147.12150275711716, -1.41221402718213, 71.68940251302358),
        (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
        (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125, -0.6610691825249471),
        (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783, -19.097331116725623,
         -28.087943162872662),
        (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047, -40.06618937091002,
         -54.66780262877968, -9.48861652309627),
    ),
    dense=(
        (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204, 0.524948541321073,
         1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
        (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796, 20.176138334709044,
         15.98066361424651, -6.789040303419874, -6.710236069923372),
        (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643, -52.072871366152654,
         -59.78993625266729, -0.15582684282751913, 4.883087185713722),
    ),
)
# fmt: on


class Step(NamedTuple):
    """`first_slope` and `last_slope` are those of the state at the two ends, times the length of the step.

    At the fraction s of the step, the cubic with those slopes plus `bulge * s^2 (1 - s)^2` is as accurate as the step
    itself. A method whose error control does not vouch for that gives no `bulge`.
    """

    new: list[Node]
    error: list[Node]
    first_slope: list[Node]
    last_slope: list[Node]
    bulge: list[Node] | None = None


class DenseStep(NamedTuple):
    """At the fraction s of the step, the state is `(1 - s) x + s (new + (1 - s) (dense[0] + s dense[1] + ...))`."""

    new: list[Node]
    error: list[Node]
    dense: list[list[Node]]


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
    slopes = _combined(_DOPRI_ERROR, stages), rates, stages[-1], _combined(_DOPRI_BULGE, stages)
    return Step(point, *(_combined([h], [slope]) for slope in slopes))


def rodas4_step(x: Vector, rates: Vector, h: Scalar) -> DenseStep:
    return _rosenbrock_step(RODAS4, x, rates, h)


def rodas5_step(x: Vector, rates: Vector, h: Scalar) -> Step:
    """Slopes come from the dense output, since the rates of a stiff system magnify the error in the state."""
    new, error, dense = _rosenbrock_step(RODAS5P, x, rates, h)
    change = _combined([1, -1], [new, x])
    return Step(new, error, _combined([1], dense, change), _combined([-1] * len(dense), dense, change))


def _rosenbrock_step(method: Rosenbrock, x: Vector, rates: Vector, h: Scalar) -> DenseStep:
    inverse = 1 / constant(h)
    rows = enumerate(sparse_jacobian(rates, x))
    solve = factorised(
        [{j: -d for j, d in row.items()} | {i: inverse / method.gamma - row.get(i, 0)} for i, row in rows]
    )
    stages, point = [solve(rates)], list(x)
    for a, c in zip(method.a, method.c, strict=True):
        point = _combined(a, stages, x)
        stages.append(solve(_combined([inverse], [_combined(c, stages)], _rates_at(x, rates, point))))
    return DenseStep(_combined([1], stages[-1:], point), stages[-1], [_combined(row, stages) for row in method.dense])
