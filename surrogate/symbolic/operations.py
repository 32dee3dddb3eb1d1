"""The operations of the scalar graph, and their meaning in NumPy."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Operations = Mapping[str, Callable[..., Any]]

ARITHMETIC: Operations = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
}

# Named alike in C, CasADi and the array API.
ELEMENTARY = (
    *("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh", "floor", "pow", "atan2"),
)

NUMPY: Operations = {
    **ARITHMETIC,
    **{name: getattr(np, name) for name in ELEMENTARY},
    "erf": np.vectorize(math.erf, otypes=[float]),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    # 1/x, but 0 at 0: the slope of a root at 0 must not turn a whole trajectory into NaN.
    "inv0": lambda x: (x != 0) / np.where(x == 0, 1, x),
    # Two markers for `Program.with_jacobians`: see `stop_gradient` and `if_differentiated`.
    "stop": lambda x: x,
    "switch": lambda differentiated, plain: plain,
    "less": lambda a, b, then, otherwise: np.where(a < b, then, otherwise),
}
