"""Float64 versions of the functions that onnxruntime has in float32 only, or in float64 only in its newest releases.

Each is built from sine, exponential, logarithm, tanh and the square root, which every supported release has.
"""

import math

from ..symbolic.graph import Function, Node, absolute, apply, constant, dot, if_less, maximum, minimum, variables

# Past this, erf is 1 in float64.
_ERF_LIMIT = 6.0
# The trapezoid rule for erf is exact in float64 while pi / step exceeds twice that limit.
_ERF_STEP = 0.26


def _cos(x: Node) -> Node:
    # Unlike sin(x + pi/2), this adds no rounding to a large angle.
    return 1 - 2 * apply("sin", x / 2) ** 2


def _cosh(x: Node) -> Node:
    return (apply("exp", x) + apply("exp", -x)) / 2


def _atan2(y: Node, x: Node) -> Node:
    """The angle in float32, plus the angle that is left after turning back by it, which equals its own tangent."""
    rough = apply("atan2", y, x)
    sine, cosine = apply("sin", rough), _cos(rough)
    return rough + (y * cosine - x * sine) * apply("inv0", x * cosine + y * sine)


def _log1p(x: Node) -> Node:
    """Goldberg's formula, in which the rounding of 1 + x cancels."""
    kept = (1 + x) - 1
    return if_less(0, absolute(kept), apply("log", 1 + x) * (x / kept), x)


def _odd(x: Node, of_absolute: Node) -> Node:
    return if_less(x, 0, -of_absolute, of_absolute)


def _erf(x: Node) -> Node:
    """The trapezoid rule on erf(x) = 2/pi * the integral over s > 0 of exp(-s^2) sin(2 s x) / s."""
    x = minimum(maximum(x, -_ERF_LIMIT), _ERF_LIMIT)
    places = range(1, math.ceil(_ERF_LIMIT / _ERF_STEP))
    weights = [math.exp(-((k * _ERF_STEP) ** 2)) / k for k in places]
    return 2 / math.pi * dot(weights, [apply("sin", 2 * k * _ERF_STEP * x) for k in places], _ERF_STEP * x)


def replacements() -> dict[str, Function]:
    """By the name of the operation. Within them, "atan2" may be as rough as float32."""
    x, y = variables("operand", 2)
    leg, size = apply("sqrt", (1 - x) * (1 + x)), absolute(x)
    formulas = {
        "cos": _cos(x),
        "tan": apply("sin", x) / _cos(x),
        "cosh": _cosh(x),
        "sinh": apply("tanh", x) * _cosh(x),
        "asin": _atan2(x, leg),
        "acos": _atan2(leg, x),
        "atan": _atan2(x, constant(1)),
        "asinh": _odd(x, _log1p(size + x * x / (1 + apply("sqrt", 1 + x * x)))),
        "acosh": _log1p(x - 1 + apply("sqrt", (x - 1) * (x + 1))),
        "atanh": _odd(x, _log1p(2 * size / (1 - size)) / 2),
        "erf": _erf(x),
    }
    of_one = {name: Function([x], [formula]) for name, formula in formulas.items()}
    return of_one | {"atan2": Function([y, x], [_atan2(y, x)])}
