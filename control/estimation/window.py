"""Moving-horizon estimation: one filter's estimate over a window of recent periods, by iterated Kalman smoothing."""

import math
from itertools import pairwise

import numpy as np

from ...surrogate.symbolic.graph import Condition, Node, Scalar, maximum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    is_finite,
    largest,
    leave,
    local,
    loop,
    otherwise,
    procedure,
    total,
    when,
)
from .expansion import Belief, Sizes
from .filter import KalmanFilter, NoiseModel
from .inputs import InputHistory
from .linearisation import Linearisation
from .smoother import Smoother

# The window grows to this many periods, and then starts afresh from the newest belief.
WINDOW = 32
# The work of one filter in one step, in rows: two passes over a full window. With `iterations`, so many for each.
_ROWS, _ROWS_PER_ITERATION = 2 * WINDOW + 2, 4
# The first observation may be far from the prior, and Gauss-Newton may need this many passes to get there.
_FIRST_PASSES = 30
# The passes end once no state moves by this share of a typical step; looser when they cover the whole window.
_SETTLED_ROW, _SETTLED_WINDOW = 0.01, 0.05


class Track:
    """All that one filter keeps from step to step, as parts of `packed`."""

    def __init__(self, packed: Array, sizes: Sizes) -> None:
        self.packed, ends = packed, np.cumsum([0, *self.lengths(sizes)]).tolist()
        anchor, belief, path, self.point, self.linearised_at, numbers = (
            packed[start:stop] for start, stop in pairwise(ends)
        )
        self.anchor, self.belief = Belief(anchor, sizes), Belief(belief, sizes)  # at `anchor_row`, and now
        self.path = path.reshape(WINDOW + 1, sizes.states)
        self.anchor_row, self.actuator = numbers.view(0), numbers.view(1)  # the latter is a place in ACTUATORS
        self.outside = numbers.view(2)  # rows of the last pass that lay outside the flow map's domain

    @staticmethod
    def lengths(sizes: Sizes) -> list[int]:
        belief = Belief.length(sizes)
        return [belief, belief, (WINDOW + 1) * sizes.states, sizes.estimated, sizes.modelled, 3]


class Window:
    """`row` is that of the newest observation. `steps` counts the observations of the episode.

    `tolerances` tells how far each parameter may move before the whole window is linearised again.
    """

    def __init__(self, work: Workspace, model: Linearisation, noise: NoiseModel) -> None:
        self.model, self.sizes, self._task = model, model.sizes, model.plant.task
        self.kalman = KalmanFilter(work, model, noise, WINDOW + 1)
        positive = np.append(model.plant.scales.positive, [False] * len(model.memories))
        self.smoother = Smoother(work, self.kalman, positive)
        self.history = InputHistory(work, model, WINDOW)
        self.row, self.steps = work.array("row"), work.array("steps")
        self.tolerances = work.array("tolerances", self.sizes.modelled)

    @property
    def newest(self) -> Index:
        return as_index(self.row.value, WINDOW + 1)

    def time(self, age: Scalar) -> Node:
        """The clock so many periods before the newest observation."""
        return self.model.plant.system.t0 + self._task.period * (self.steps.value - 1 - age)

    @procedure
    def restart(self, packed: Array, row: Index) -> None:
        """Begins a track's window at that row, from its present belief."""
        track = Track(packed, self.sizes)
        track.anchor.packed[:] = track.belief.packed
        track.path[row] = track.point[: self.sizes.states]
        track.linearised_at[:] = track.point[: self.sizes.modelled]
        track.anchor_row.value = row

    @procedure
    def load(self, packed: Array) -> None:
        """Makes a track the one that the filter and the model work on."""
        track = Track(packed, self.sizes)
        self.kalman.belief.packed[:] = track.belief.packed
        self.model.path[: WINDOW + 1] = track.path
        self.model.point[:] = track.point
        self.model.take_point()
        self.history.set_uncertainty(track.belief)

    def nearest_start(self, starts: Array) -> Index:
        """The one of `WINDOW` states whose outputs are nearest to the first observation. A track must be loaded."""
        model, sizes = self.model, self.model.plant.scales.outputs
        model.path[1 : WINDOW + 1] = starts
        with loop(1, WINDOW + 1) as k:
            self.period_from(k, 1.0, 0.0)
        model.sense(Index.of(0), Index.of(WINDOW))
        best, least, observed = local(), local(math.inf), self.kalman.observations[1]
        with loop(WINDOW) as k:
            misses = each(lambda y, miss: is_finite(y).choose(miss, 0), observed, observed - model.outputs[k + 1])
            distance = total((misses / sizes) ** 2)
            with when(distance < least.value):
                best.value, least.value = k, distance
        return as_index(best.value)

    def preview(self, track: Track, width: Index) -> None:
        """Compares the newest observation with what a track predicts, and leaves its belief as it is."""
        newest = self.newest
        self.load(track.packed)
        track.outside.value = self._linearise(newest - 1, newest, track.actuator.value, 1.0)
        self.kalman.start(newest - 1)
        self.kalman.predict(newest, width)
        self.kalman.compare(newest)

    @procedure
    def update(self, packed: Array, width: Index, is_previewed: Condition) -> Node:
        """Takes the newest row into a track, and gives that row's log-likelihood.

        If `preview` has just run on this track, the first pass uses its linearisation.
        """
        track, model, belief = Track(packed, self.sizes), self.model, self.kalman.belief
        newest, anchor_row, iterations = self.newest, track.anchor_row.value, self._task.spec.iterations
        budget = min(_ROWS_PER_ITERATION * iterations, _ROWS) if iterations else _ROWS
        rows_left, first = local((self.steps.value > 1).choose(budget, _FIRST_PASSES)), local(newest - 1)
        bound_cost = local()
        with when(~is_previewed):
            self.load(packed)
        with loop(_FIRST_PASSES) as passes:
            start = as_index(first.value)
            rows_left.value -= (length := (newest - start).real)
            with when(~(is_previewed & (passes < 1))):
                track.outside.value = self._linearise(start, newest, track.actuator.value, (passes < 1).choose(1, 0))
            with when(first.value > anchor_row):
                belief.packed[:] = track.belief.packed
            with otherwise():
                belief.packed[:] = track.anchor.packed
                track.linearised_at[:] = model.point[: self.sizes.modelled]
            self.kalman.run(start, newest, width)
            moved, bound_cost.value = self.smoother.run(start, newest, width)
            model.take_point()
            is_stale = self._is_stale(track) & (rows_left.value > newest.real - anchor_row - 0.5)
            tolerance = (length > 1).choose(_SETTLED_WINDOW, _SETTLED_ROW)
            is_unsettled = (moved > tolerance) & (rows_left.value > length - 0.5)
            with when(~(is_stale | is_unsettled)):
                leave()
            first.value = is_stale.choose(anchor_row, first.value)
        track.belief.packed[:] = belief.packed
        track.path[...] = model.path[: WINDOW + 1]
        track.point[:] = model.point
        return self.kalman.log_likelihood(newest) - bound_cost.value

    @procedure
    def period_from(self, k: Index, age: Scalar, actuator: Scalar) -> None:
        """Gives row k the inputs and the clock of the period that began `age` periods before the newest observation."""
        self.model.inputs[k] = [self.history.arriving(j, age, actuator) for j in range(self.sizes.inputs)]
        # The period before the first is never used, and must not count as outside the trained times.
        self.model.clock[k] = maximum(self.time(age), self.model.plant.system.t0)

    def _is_stale(self, track: Track) -> Condition:
        n, modelled = self.sizes.states, self.sizes.modelled
        return largest(abs(self.model.point[n:modelled] - track.linearised_at[n:]) - self.tolerances[n:]) > 0

    @procedure
    def _linearise(self, first: Index, last: Index, actuator: Node, is_new: Scalar) -> Node:
        """A row that `is_new` has no estimate yet, and starts from where the model leads."""
        model = self.model
        with loop(first + 1, last + 1) as k:
            self.period_from(k, (last - k + 1).real, actuator)
        outside = model.propagate(first, last)
        with loop(first + 1, last + 1) as k:
            age = (last - k + 1).real
            self.history.add_effects(k, age, actuator)
            with when(age > self.steps.value - 0.5):
                model.stand_still(k)
        with when(is_new):
            model.path[last] = model.following[last]
        model.sense(first, last)
        return outside
