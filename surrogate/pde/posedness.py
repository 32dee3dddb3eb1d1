"""Whether the start and the boundary conditions determine one solution."""

import numpy as np

from ..support.errors import InputError
from ..symbolic.calculus import jacobian
from ..symbolic.graph import Function, Node
from .model import ENDS, Evolution

_SLACK = 1e-9


def slopes(model: Evolution, nodes: list[Node], points: list, jets: np.ndarray) -> np.ndarray:
    """`result[j, k, i, ...]` is the derivative of node j in the k-th derivative of field i."""
    flat = [slope for row in jacobian(nodes, model.unknowns) for slope in row]
    values = Function([*model.arguments, *model.unknowns], flat).on_arrays(points, jets.reshape(-1, *jets.shape[2:]))
    return values.reshape(len(nodes), *jets.shape[:2], *values.shape[1:])


def require_posed(model: Evolution, theta: np.ndarray, x: np.ndarray, t: np.ndarray, jets: np.ndarray) -> None:
    """Checks the equations along `jets`, which is order by field by time by place."""
    for state, values in zip(model.states, jets[0], strict=True):
        for place in x[~np.isfinite(values[0])][:1]:
            raise InputError(
                f"[initial] {state}: it is undefined at {model.coordinate} = {place:g}{model.describe(theta)}."
            )
    terms = np.nan_to_num(slopes(model, model.rates, [x, t[:, None], *theta], jets), posinf=0, neginf=0)
    for i, (state, order) in enumerate(zip(model.states, model.orders, strict=True)):
        # A field's own highest even derivative must damp short waves.
        damping = terms[i, order, i] * (1 if order == 2 else -1)
        if order in (2, 4) and damping[0].min() < -1e-6 * np.abs(damping[0]).max():
            raise InputError(
                f"[equations] {state}: it diffuses backwards{model.describe(theta)}, which has no stable solution. "
                f"Check the sign of diff({state}, {model.coordinate}, {order}) and the ranges."
            )
    if model.periodic:
        return
    waves = [i for i, order in enumerate(model.orders) if order == 1 and not terms[i, 2:].any()]
    for end, node, conditions in zip(ENDS, (0, -1), model.conditions, strict=True):
        remedy = f"Add one under [boundary.{end}], or set `periodic = true` under [boundary]."
        for i, state in enumerate(model.states):
            diffusion = np.abs(terms[:, 2:, i])
            if i not in conditions and diffusion[..., node].max(initial=0) > _SLACK * diffusion.max(initial=0):
                raise InputError(
                    f"{state} diffuses, so it needs a condition at the {end} end. {remedy} "
                    f'An open end is "diff({state}, {model.coordinate})" = 0.'
                )
        flux = terms[:, 1][np.ix_(waves, waves)]
        inward = np.linalg.eigvals(np.moveaxis(flux[..., node], -1, 0)).real * (1 if node else -1)
        if (inward > 1e-3 * np.abs(flux).max(initial=0)).sum(axis=1).max() > len(conditions.keys() & waves):
            names = " or ".join(model.states[i] for i in waves if i not in conditions)
            raise InputError(
                f"A wave enters at the {end} end{model.describe(theta)}, so {names} needs a condition. {remedy}"
            )


def binding_conditions(
    model: Evolution, theta: np.ndarray, x: np.ndarray, t: np.ndarray, jets: np.ndarray
) -> list[dict[int, Node]]:
    """The conditions at each end, less those on a field that only flows out there, which the inside decides."""
    terms = slopes(model, model.rates, [x, t[:, None], *theta], jets)

    def flows_out(i: int, node: int) -> bool:
        others = np.delete(terms[i, 1, ..., node], i, axis=0)
        outward = terms[i, 1, i, :, node] * (-1 if node else 1)
        return not terms[i, 2:].any() and not others.any() and outward.min() > 0

    ends = zip((0, -1), model.conditions, strict=True)
    return [{i: formula for i, formula in found.items() if not flows_out(i, node)} for node, found in ends]


def require_compatible(
    model: Evolution, theta: np.ndarray, x: np.ndarray, t: np.ndarray, jets: np.ndarray, spread: np.ndarray
) -> None:
    """A condition at an outflow end is welcome only if the solution meets it anyway."""
    for end, node, conditions in zip(ENDS, (0, -1), model.conditions, strict=True):
        points, values = [x[node], t[1:], *theta], jets[..., 1:, node]
        for i, condition in conditions.items():
            miss = Function([*model.arguments, *model.unknowns], [condition]).on_arrays(points, np.concatenate(values))
            if np.abs(miss).max() > 1e-2 * condition_size(model, condition, points, values, spread):
                raise InputError(
                    f"[boundary.{end}] {model.states[i]}: the field flows out here{model.describe(theta)}, with other "
                    "values than the condition gives. Remove the condition."
                )


def condition_size(model: Evolution, condition: Node, points: list, jets: np.ndarray, scale: np.ndarray) -> float:
    """How far a condition moves when each field is off by its `scale`, within a third of the interval."""
    units = np.outer((3 / np.ptp(model.interval)) ** np.arange(model.order + 1), scale)
    return float(np.sum(units * np.abs(slopes(model, [condition], points, jets)[0]).mean(axis=-1))) or 1.0
