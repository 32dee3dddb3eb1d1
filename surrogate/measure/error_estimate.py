"""An estimate of a surrogate's error from its residual alone.

With the residual r = phi' - f(phi), the error obeys e' = J e + r to first order, where J is df/dx along
phi itself. That linear equation is integrated over the surrogate's own steps.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..learned.stepping import FRACTION, LENGTH, Stepper
from ..learned.taylor_model import TaylorModel
from ..model.arguments import arrange, joined
from ..native.kernel import Kernel
from ..solver.tableaux import rk4_step, rodas4_step
from ..support.errors import InputError
from ..symbolic.calculus import push_forward
from ..symbolic.graph import ONE, ZERO, absolute, if_less, maximum, substitute, variables
from ..symbolic.program import Program

if TYPE_CHECKING:
    from ..learned.surrogate import Surrogate

# Covers the second-order terms and the error of the quadrature.
SAFETY = 2.0
_PIECES = 32


@functools.lru_cache(maxsize=8)
def _kernel(stepper: Stepper) -> Kernel:
    """Over one step, up to the fraction `end`: the state, the error, and the largest size of each error."""
    system, count = stepper.system, len(stepper.system.x)
    error, first, peak = (variables(name, count) for name in ("error", "first", "peak"))
    end, piece = variables("estimate", 2)
    path = stepper.at(stepper.expansion, FRACTION)
    (slope,) = push_forward(path, [{FRACTION: ONE}])
    (carried,) = push_forward(system.rates, [dict(zip(system.x, error, strict=True))])
    along = {x: value + centre for x, value, centre in zip(system.x, path, stepper.centres.tolist(), strict=True)}
    pulls = substitute([a - b for a, b in zip(carried, system.rates, strict=True)], along)
    rates = [LENGTH * pull + d for pull, d in zip(pulls, slope, strict=True)]
    # The pieces grow as squares, to follow a transient at the start of a stiff step.
    equation = [*error, FRACTION], [*rates, ONE], end * (2 * piece + 1) / _PIECES**2
    stiff = isinstance(stepper.scheme, TaylorModel) and stepper.scheme.base == "rosenbrock"
    moved = rodas4_step(*equation).new if stiff else rk4_step(*equation)
    return Kernel(
        Program(
            {"x": system.x, "p": system.p, "error": first, "step": [LENGTH, end]},
            {"x": path, "error": error, "peak": peak},
            [*error, FRACTION, *peak, piece],
            [*first, ZERO, *[ZERO] * count, ZERO],
            [*moved, *(maximum(absolute(e), top) for e, top in zip(moved, peak, strict=False)), piece + 1],
            if_less(piece, _PIECES, 1, 0),
            _PIECES,
        )
    )


def estimate_error(phi: Surrogate, x0: Any, theta: Any, t: Any, u: Any, start: Any) -> np.ndarray:
    arrays, stepper = arrange(phi.system, np, np.float64, x0, theta, t, u, start), phi.stepper
    phi.domain.require(arrays)
    if phi.report is None:
        raise InputError("An error estimate is scaled by the spans of a trained surrogate, and this one has none.")
    x, p, times = joined(np, arrays)
    x, last = x - stepper.centres, times.max(initial=0)
    error, worst, spans = np.zeros_like(x), np.zeros(x.shape[:-1]), np.array(phi.report.spans)
    for begin, h in zip(stepper.starts[stepper.starts < last], stepper.mesh, strict=False):
        x, error, peak = _kernel(stepper)(x=x, p=p, error=error, step=[h, min((last - begin) / h, 1)]).values()
        worst = np.maximum(worst, (peak[..., : len(spans)] / spans).max(axis=-1))
    return SAFETY * np.where(np.isnan(worst), np.inf, worst)
