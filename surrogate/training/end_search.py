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
from .trainer import Trainer

# The error of a trained network falls as about this power of its stages.
_SLOPE = 6.0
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
    implicit = steps.family.implicit
    # Rosenbrock stages come in pairs.
    unit = 2 if implicit else 1
    sample = trainer.end_fit(6 * unit, implicit).network
    # Generic weights, since those that are 0 fold work away.
    sample = sample.model_copy(update={"weights": (np.array(sample.weights) + 0.01).tolist()})
    nodes = sample.end(pilot.dynamics, constant(1))
    affordable = 6 * steps.family.horizon_cost(steps.resolution) / cost_of(pilot.dynamics, nodes)
    largest = min(SETTINGS.end_stages // unit, 6 * SETTINGS.end_operations // len(ordered(nodes)))
    most = min(int((1 - SETTINGS.end_saving) * affordable), largest)
    size: int | None = _USUAL_PAIRS if implicit else max(1, round(affordable * _USUAL_SHARE))
    if not most or 0.6 * (size or 0) > largest:
        return None
    scores: dict[int, float] = {}
    best = None
    while size and len(scores) < SETTINGS.end_trials and (size := min(size, most)) not in scores:
        fit = trainer.end_fit(size * unit, implicit)
        scores[size] = _trained_score(pilot, fit, margin)
        tick()
        if scores[size] <= margin:
            best, most = fit.network, int(size * (1 - SETTINGS.least_saving))
        slope = min(_SLOPE, size + 1) if pilot.is_smooth and not implicit else 4
        size = next_size(scores, margin, slope)
        if size and size > 1.15 * most:
            break
    return best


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
