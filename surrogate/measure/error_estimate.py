"""An estimate of a surrogate's error from its residual alone.

With the residual r = phi' - f(phi), the error obeys e' = J e + r to first order, where J is df/dx along
phi itself. That linear equation is integrated over the surrogate's own steps, and carried through events.
"""

import functools
from typing import Any

import numpy as np

from ..learned.stepping import Stepper
from ..learned.surrogate import Surrogate
from ..learned.taylor_model import TaylorModel
from ..model.arguments import ELAPSED, arrange, batch_shape
from ..native.kernel import Kernel, Listing
from ..solver.tableaux import rk4_step, rodas4_step
from ..support.errors import InputError
from ..symbolic.calculus import push_forward
from ..symbolic.graph import ONE, ZERO, Node, absolute, if_less, maximum, minimum, substitute, variables
from ..symbolic.program import Program

# Covers the second-order terms and the error of the quadrature.
SAFETY = 2.0
_PIECES = 32


def estimate_error(phi: Surrogate, x0: Any, theta: Any, t: Any, u: Any, start: Any) -> np.ndarray:
    arrays = arrange(phi.system, np, np.float64, x0, theta, t, u, start)
    phi.domain.require(arrays)
    if phi.report is None:
        raise InputError("An error estimate is scaled by the spans of a trained surrogate, and this one has none.")
    arrays["t"] = np.array([arrays["t"].max(initial=0)])
    first, over_step = _kernels(phi)
    state, worst = first(**arrays)["state"], np.zeros(batch_shape(arrays))
    for _ in range(phi.stepper.mesh.most_steps):
        state, peak, more = over_step(**arrays, state=state).values()
        worst = np.maximum(worst, (peak / phi.report.spans).max(axis=-1))
        if not more.any():
            break
    return SAFETY * np.where(np.isnan(worst), np.inf, worst)


@functools.lru_cache(maxsize=8)
def _kernels(phi: Surrogate) -> tuple[Kernel, Kernel]:
    programs, key = functools.cache(lambda: _programs(phi)), phi.stepper.content
    first = Kernel.cached(f"first error {key}", lambda: Listing.of(programs()[0]))
    return first, Kernel.cached(f"next error {key}", lambda: Listing.of(programs()[1]))


def _programs(phi: Surrogate) -> tuple[Program, Program]:
    """One gives the first state: the step's start, the mesh's variables and the error. The other takes a step.

    That also gives the largest size of each error in the step up to `t`, and whether `t` lies further on.
    """
    stepper, mesh, count = phi.stepper, phi.stepper.mesh, len(phi.system.x)
    inputs = phi.program().inputs
    error, entering, peak, end = (variables(name, count) for name in ("error", "entering", "peak", "end"))
    fraction, piece = variables("estimate", 2)
    path = stepper.at(stepper.expansion(stepper.x), fraction)
    reach = minimum(maximum((ELAPSED - mesh.begin) / (mesh.length + 1e-300), 0), 1)
    # The pieces grow as squares, to follow a transient at the start of a stiff step.
    equation = (
        [*error, fraction],
        [*_error_rates(stepper, path, fraction, error), ONE],
        reach * (2 * piece + 1) / _PIECES**2,
    )
    stiff = isinstance(phi.scheme, TaylorModel) and phi.scheme.base == "rosenbrock"
    moved = rodas4_step(*equation).new if stiff else rk4_step(*equation)
    landed = stepper.landed(end)
    (carried,) = push_forward(landed, [dict(zip(end, error, strict=True))])
    following = substitute([*landed, *(row.update for row in mesh.loop), *carried], dict(zip(end, path, strict=True)))
    state, more = [*stepper.x, *(row.variable for row in mesh.loop), *entering], mesh.is_passed(mesh.end)
    outputs = {
        "state": [if_less(0, more, new, old) for new, old in zip(following, state, strict=True)],
        "peak": peak[: stepper.dynamics.size],
        "more": [more],
    }
    over_step = Program(
        {**inputs, "state": state},
        outputs,
        carry=[*error, fraction, *peak, piece],
        start=[*entering, ZERO, *[ZERO] * count, ZERO],
        update=[*moved, *(maximum(absolute(e), top) for e, top in zip(moved, peak, strict=False)), piece + 1],
        again=if_less(piece, _PIECES, 1, 0),
        passes=_PIECES,
    )
    first = [*stepper.first, *(row.start for row in mesh.loop), *[ZERO] * count]
    return Program(inputs, {"state": first}), over_step


def _error_rates(stepper: Stepper, path: list[Node], fraction: Node, error: list[Node]) -> list[Node]:
    """J e + r, for each unit of the step's fraction."""
    dynamics = stepper.dynamics.centred(stepper.scheme.centres)
    (slopes,) = push_forward(path, [{fraction: ONE}])
    (carried,) = push_forward(dynamics.rates, [dict(zip(dynamics.x, error, strict=True))])
    pulls = stepper.from_point([a - b for a, b in zip(carried, dynamics.rates, strict=True)], path)
    return [stepper.mesh.length * pull + slope for pull, slope in zip(pulls, slopes, strict=True)]
