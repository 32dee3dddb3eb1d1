"""Finds an end network: the fewest stages that keep the promise at the horizon alone.

It is trained on whole trajectories, so the errors of its stages cancel. Nor does it have to follow a fast
transient, which the end does not show.
"""

from collections.abc import Callable

import numpy as np

from ..learned.stage_network import StageNetwork
from ..measure.sampling import Rows, variables_of
from ..symbolic.graph import constant, ordered
from .designs import cost_of
from .examples import whole_trajectories
from .pilot import Pilot
from .search import Design
from .settings import SETTINGS
from .sizing import next_size
from .stage_fit import StageFit
from .trainer import RENEWAL, Trainer

# The error of a trained network falls as about this power of its stages, or the second with kinks or stiffness.
_SLOPE, _ROUGH_SLOPE = 6.0, 4.0
# The largest size allowed is still tried if the forecast asks for up to this many times as much.
_WITHIN_REACH = 1.15
# Over this many time constants, stability and not accuracy sets the number of explicit stages.
_STIFF = 25
# A first guess, as a share of the cost of the whole steps. Those of a stiff system mostly follow its transient, and
# say little: there it is a number of pairs.
_USUAL_SHARE, _USUAL_PAIRS = 0.6, 6
# A network that misses by less than this is trained again on the points that were found.
_NEAR_MISS = 3


def end_network(
    pilot: Pilot, trainer: Trainer, steps: Design, margin: float, tick: Callable[[], object]
) -> StageNetwork | None:
    """None if the `steps` reach the horizon nearly as cheaply."""
    if pilot.stretches:
        return None
    cost = steps.family.horizon_cost(steps.resolution)
    # Rosenbrock stages may also win where the times in between are best served by explicit steps.
    if steps.family.implicit or pilot.mean_rate * pilot.horizon > _STIFF:
        network = _fewest_stages(pilot, trainer, True, cost, margin, tick)
        if network or steps.family.implicit:
            return network
    return _fewest_stages(pilot, trainer, False, cost, margin, tick)


def _fewest_stages(
    pilot: Pilot, trainer: Trainer, implicit: bool, rival_cost: float, margin: float, tick: Callable[[], object]
) -> StageNetwork | None:
    """A size counts explicit stages, or pairs of Rosenbrock stages."""
    unit = RENEWAL if implicit else 1
    cost, operations = _per_size(pilot, implicit)
    largest = min(SETTINGS.end_stages // unit, int(unit * SETTINGS.end_operations / operations))
    most = min(int((1 - SETTINGS.end_saving) * rival_cost / cost), largest)
    size = min(_USUAL_PAIRS, most) if implicit else max(1, round(_USUAL_SHARE * rival_cost / cost))
    if not most or _USUAL_SHARE * size > largest:
        return None
    scores: dict[int, float] = {}
    best = None
    while size and len(scores) < SETTINGS.end_trials and (size := min(size, most)) and size not in scores:
        fit = trainer.end_fit(size * unit, implicit)
        scores[size] = _trained_score(pilot, fit, margin)
        tick()
        if scores[size] <= margin:
            best, most = fit.network, int(size * (1 - SETTINGS.least_saving))
        elif len(scores) > 1 and min(scores.values()) > SETTINGS.unstable:
            break
        slope = min(_SLOPE, size + 1) if pilot.is_smooth and not implicit else _ROUGH_SLOPE
        size = next_size(scores, margin, slope) or 0
        if size > _WITHIN_REACH * most:
            break
    return best


def _per_size(pilot: Pilot, implicit: bool) -> tuple[float, float]:
    """The cost, and the operations, that one more stage or pair adds."""
    size = 4
    network = StageNetwork.untrained(size * (RENEWAL if implicit else 1), [0] * len(pilot.system.x), RENEWAL * implicit)
    # Untrained weights are 0 in places, which would fold work away.
    network = network.model_copy(update={"weights": (np.array(network.weights) + 0.01).tolist()})
    nodes = network.end(pilot.dynamics, constant(1))
    return cost_of(pilot.dynamics, nodes) / size, len(ordered(nodes)) / size


def _trained_score(pilot: Pilot, fit: StageFit, margin: float) -> float:
    def predict(rows: Rows) -> np.ndarray:
        return fit.ends(*variables_of(rows), pilot.horizon).T[:, None]

    fit.train(SETTINGS.end_rounds)
    for _ in range(2):
        known = len(pilot.states)
        score = pilot.judge(predict, margin, slice(-1, None))
        if score <= margin or score > _NEAR_MISS * margin or len(pilot.states) == known:
            return score
        fit.use(whole_trajectories(pilot))
        fit.train(2)
    return pilot.judge(predict, margin, slice(-1, None))
