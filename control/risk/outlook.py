"""The estimator's model along the plan, with the constraints and their slopes."""

from statistics import NormalDist

from ...surrogate.symbolic.graph import Node, apply, maximum
from ...surrogate.symbolic.procedure import Array, Index, Memory, Workspace, is_finite, loop, procedure, total
from ..estimation.bank import FilterBank
from ..planning.planner import Planner


class Outlook:
    """Borrows the chosen filter's arrays. Row 0 is the plan's start, and row k + 1 the end of stage k.

    `start_covariance` is the belief's at row 0. `quantile` is the z of a margin `z * standard deviation`.
    """

    def __init__(self, work: Workspace, bank: FilterBank, planner: Planner) -> None:
        self.bank, self.planner, self.model, self.stages = bank, planner, bank.model, planner.stages
        sizes, constraints = bank.sizes, bank.model.plant.constraints
        self.count = len(constraints)
        self._program = self.model.at_end_of_period(constraints)
        self.excess = work.array("outlook_excess", self.stages + 1, self.count)  # in typical sizes
        self.excess_slopes = work.array("outlook_slopes", self.stages + 1, self.count, sizes.modelled)
        self.start_covariance = work.array("start_covariance", sizes.estimated, sizes.estimated)
        self.start_state = work.array("start_state", sizes.states)
        self.quantile = work.array("quantile")

    def configure(self, memory: Memory, risk: float) -> None:
        """By Boole's inequality, an episode keeps its risk if each of its steps keeps an even share."""
        memory[self.quantile] = -NormalDist().inv_cdf(risk / self.model.plant.task.spec.steps)

    def start(self) -> None:
        """Keeps the belief that the filter and the model hold now, as that of the plan's start."""
        self.start_covariance[...] = self.bank.kalman.belief.covariance
        self.start_state[:] = self.model.point[: self.bank.sizes.states]

    @procedure
    def follow_plan(self) -> None:
        model, planner, task = self.model, self.planner, self.model.plant.task
        n = len(task.states)
        model.path[0] = self.start_state
        with loop(self.stages) as k:
            model.inputs[k + 1], model.setpoints[k + 1] = planner.inputs(k), planner.setpoints(k)
            model.clock[k + 1] = planner.given.clock.value + task.period * k
            model.path[k + 1, :n] = planner.state(k + 1)
            model.remember(k + 1)
        model.held[0] = model.held[1]
        model.clock[0] -= task.period
        model.propagate(Index.of(0), Index.of(self.stages))
        model.sense(Index.of(0), Index.of(self.stages))
        self.evaluate(Index.of(0), Index.of(self.stages))

    @procedure
    def evaluate(self, first: Index, last: Index) -> None:
        """The constraints on the path, from row `first` to row `last`."""
        self.model.evaluate(self._program, slice(first, last + 1), self.excess, self.excess_slopes)

    def rewind(self) -> None:
        self.bank.kalman.belief.covariance[...] = self.start_covariance

    @procedure
    def variance(self, slopes: Array, width: Index) -> Node:
        """Of `slopes @ z`, under the filter's covariance."""
        covariance = self.bank.kalman.belief.covariance
        return total(slopes[:width] * (covariance[:width, :width] @ slopes[:width]))

    def load_slopes(self, row: Index, c: Index, slopes: Array) -> None:
        slopes[:] = 0
        slopes[: self.bank.sizes.modelled] = self.excess_slopes[row, c]

    def margin(self, variance: Node) -> Node:
        return is_finite(variance).choose(self.quantile.value * apply("sqrt", maximum(variance, 0)), 0)
