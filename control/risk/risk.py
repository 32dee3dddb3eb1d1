"""Turns the estimator's uncertainty into caution in the planner."""

from statistics import NormalDist

import numpy as np

from ...surrogate.symbolic.graph import free_variables
from ..compiled import entry
from ..estimation.estimator import Estimator
from ..planning.plan import Plan, Problem
from .margins import Outlook, tighten
from .recovery import find_caution


class Guard:
    """An episode's risk is shared evenly among its steps."""

    def __init__(self, estimator: Estimator, problem: Problem, plan: Plan, risk: float) -> None:
        self._estimator, self._problem = estimator, problem
        task, stages = estimator.model.task, len(plan.gains)
        window = estimator.window(stages + 2)
        window.inputs[2:, window.held - 2] = task.period
        deviations = -NormalDist().inv_cdf(risk / task.spec.steps)
        shared = np.zeros((stages, 2, len(task.constraints))), np.zeros(problem.margins.shape[1]), deviations
        sizes = [len(state.covariances[0]) for state in estimator.filters]
        self._outlooks = [Outlook(window, np.zeros((stages + 2, d)), np.zeros((d, d)), *shared) for d in sizes]
        # An input that appears in a constraint can save it at the last moment.
        self._watched = np.array([set(task.inputs).isdisjoint(free_variables([node])) for node in task.excesses])
        self._escape = np.zeros((stages, len(task.inputs)))
        setup, state, outlook = estimator.setup, estimator.chosen, self._outlooks[0]
        self._tighten = entry(tighten, setup, state, 0, outlook, problem, plan, True)
        self._find_caution = entry(find_caution, setup, state, outlook, problem, plan, self._watched, self._escape)

    def tighten(self, plan: Plan, first: bool) -> bool:
        """Fills the margins of the constraints. True if they have changed enough to plan again."""
        estimator = self._estimator
        outlook = self._outlooks[not estimator.model_fits]
        return self._tighten(estimator.setup, estimator.chosen, estimator.row, outlook, self._problem, plan, first)

    def safer_input(self, plan: Plan) -> np.ndarray | None:
        """A first input that keeps a way out, if that of the plan last given to `tighten` does not."""
        estimator, escape = self._estimator, self._escape
        outlook = self._outlooks[not estimator.model_fits]
        share = self._find_caution(
            estimator.setup, estimator.chosen, outlook, self._problem, plan, self._watched, escape
        )
        if not share:
            return None
        planned = plan.points[0, -escape.shape[1] :]
        return planned + share * (escape[0] - planned)
