"""Refuses switches on the state. Fixed steps cannot land on them, and derivatives would miss their jumps."""

import numpy as np

from ..learned.dynamics import Dynamics
from ..model.domain import Domain
from ..model.schedule import Schedule
from ..model.scope import CLOCK
from ..model.system import System
from ..support.errors import TrainingError
from ..symbolic.graph import Function, Node, dependents, free_variables, if_less, ordered
from .diagnosis import suspects
from .sampling import Rows, points_along, take

_REMEDY = "Use Solver, which lands on it"
# Enough to meet any surface that more than a few trajectories in a thousand cross. Training finds the rest.
_MOST_VALUES = 2_000_000
_HALVINGS, _PAIRS = 40, 64


def require_no_state_events(system: System) -> None:
    if system.events and Schedule.of(system).has_state_events:
        raise TrainingError(f"An event fires on the state, and such a switch defeats training. {_REMEDY}.")


def require_no_state_jumps(
    system: System, schedule: Schedule | None, domain: Domain, rows: Rows, times: np.ndarray, states: np.ndarray
) -> None:
    """Bisects between points on the two sides of each switching surface, to tell a jump in the rates from a kink."""
    dynamics = Dynamics.of(system, schedule)
    if not (sides := _sides(dynamics)):
        return
    # The corners, which reach furthest, come last.
    chosen = slice(-max(_MOST_VALUES // states[0].size // len(sides), 200), None)
    rows, states = take(rows, chosen), states[chosen]
    points = points_along(rows, times, states)
    if schedule is not None:
        modes = Function(system.field.inputs, schedule.modes_after(CLOCK)).on_arrays(points)
        points = np.concatenate([points, modes])
    before, after = points[..., :-1].reshape(len(points), -1), points[..., 1:].reshape(len(points), -1).copy()
    after[len(system.x) :] = before[len(system.x) :]
    for side in sides:
        side_of = Function(dynamics.field.inputs, [side]).on_arrays
        crossing = side_of(before)[0] != side_of(after)[0]
        pairs = np.flatnonzero(crossing)[:: crossing.sum() // _PAIRS + 1]
        low, high, gaps = before[:, pairs], after[:, pairs], []
        for _ in range(_HALVINGS if len(pairs) else 0):
            middle = (low + high) / 2
            same = side_of(middle)[0] == side_of(low)[0]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
            gaps.append(np.abs(dynamics.field.on_arrays(high) - dynamics.field.on_arrays(low)))
        if not gaps:
            continue
        # Across a kink or a root the gap goes on closing, until it is lost in rounding.
        sizes = np.abs(dynamics.field.on_arrays(before[:, :: before.shape[1] // 1_000 + 1])).mean(axis=1)
        jumps = (gaps[-1] > 0.5 * gaps[-16]) & (gaps[-1] > 1e-6 * sizes[:, None])
        if jumps.any():
            used = [node.label for node in free_variables([side]) if node in system.x[: dynamics.size]] or ["t"]
            crossed = crossing.reshape(len(states), -1).any(axis=1)
            narrow = "" if crossed.mean() > 0.5 else f", or {suspects(domain, rows, crossed)}"
            raise TrainingError(
                f"The equation of {system.states[int(jumps.sum(axis=1).argmax())]} jumps at a switch on "
                f"{' and '.join(used[:3])}, which defeats training. {_REMEDY}{narrow}."
            )


def _sides(dynamics: Dynamics) -> list[Node]:
    """For each comparison or floor that moves with the state, a whole number that changes across its surface."""
    order = ordered(dynamics.rates)
    moving = dependents(order, dynamics.x)
    sides = [if_less(n.args[0], n.args[1], 1, 0) for n in order if n.op == "less" and not moving.isdisjoint(n.args[:2])]
    sides += [node for node in order if node.op == "floor" and node in moving]
    # An angle from atan2 jumps where its first argument changes sign.
    sides += [if_less(node.args[0], 0, 1, 0) for node in order if node.op == "atan2" and node in moving]
    return list(dict.fromkeys(sides))
