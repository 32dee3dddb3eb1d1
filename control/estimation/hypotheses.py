"""The three accounts of a plant that the estimator weighs, and where the filter of each starts from."""

import enum
import math

import numpy as np

from ...surrogate.symbolic.graph import maximum
from ...surrogate.symbolic.procedure import Index, Memory, Workspace, as_index, loop, procedure, table, when
from .belief import FirstBelief
from .model_error import ModelError
from .window import WINDOW, Track, Window

# The first noise level of a filter that allows for model error: a hundredth of a typical step, squared.
_FIRST_LEVEL = 1e-4
# A parameter may move by this share of its prior standard deviation before the window is linearised again.
_STALE = 0.1


class Hypothesis(enum.IntEnum):
    NOMINAL = 0  # the equations are right
    BIAS = 1  # each state has a bias besides, and the controls may have a dead time or a lag
    LEARNING = 2  # gains, paces and the scheme of a simulation may differ too


class Filters:
    """A `Track` for each `Hypothesis`. They share their code, and differ in how much of z they estimate."""

    def __init__(self, work: Workspace, window: Window, error: ModelError) -> None:
        self._window, self._priors, self._sizes = window, error.priors, window.sizes
        sizes = window.sizes
        self.widths = sizes.modelled, sizes.modelled + len(error.biases), sizes.estimated
        self._tracks = work.array("tracks", len(Hypothesis), sum(Track.lengths(sizes)))
        self._prior_mean = work.array("prior_mean", sizes.modelled)
        self._prior_covariance = work.array("prior_covariance", sizes.modelled, sizes.modelled)
        self._starts = work.array("starts", WINDOW, sizes.states)
        self.settled = work.array("settled", sizes.estimated)  # below this variance a parameter counts as known
        self._doubt = work.array("doubt", sizes.estimated)  # the variances that allowing for model error adds

    def __getitem__(self, hypothesis: Index | int) -> Track:
        return Track(self._tracks[hypothesis], self._sizes)

    def width(self, hypothesis: Index) -> Index:
        return as_index(table(self.widths)[hypothesis])

    def configure(self, memory: Memory, first: FirstBelief) -> None:
        """Writes the prior into a memory, once. The compiled code does not depend on it."""
        window, priors, n, modelled = self._window, self._priors, self._sizes.states, self._sizes.modelled
        memory[self._prior_mean], memory[self._prior_covariance] = first.mean, first.covariance
        memory[self._starts] = [first.mean[:n], *first.starts[1:WINDOW]]
        memory[window.model.logarithmic[:modelled]] = first.logarithmic
        memory[window.smoother.low] = [*first.low, *(prior.low for prior in priors)]
        memory[window.smoother.high] = [*first.high, *(prior.high for prior in priors)]
        # A parameter that drifts has no one value for the whole window.
        spreads = np.sqrt(first.covariance.diagonal())
        memory[window.tolerances] = np.where((spreads > 0) & (window.model.drift == 0), _STALE * spreads, math.inf)
        memory[self.settled] = math.inf
        memory[self.settled[n:modelled]] = (_STALE * spreads[n:]) ** 2
        steps = np.minimum(window.kalman.noise.steps, np.where(first.low[:n] == 0, first.mean[:n], math.inf))
        memory[self._doubt] = np.square([*steps, *np.zeros(modelled - n), *(prior.deviation for prior in priors)])

    @procedure
    def start_from_prior(self, hypothesis: Index) -> None:
        track, modelled, width = self[hypothesis], self._sizes.modelled, self.width(hypothesis)
        track.packed[:] = 0
        track.belief.mean[:modelled] = self._prior_mean
        track.belief.covariance[:modelled, :modelled] = self._prior_covariance
        with when(hypothesis > Hypothesis.NOMINAL):
            track.belief.covariance.diagonal()[:width] += self._doubt[:width]
            track.belief.level.value = _FIRST_LEVEL
        track.point[:] = track.belief.mean
        self._window.restart(track.packed, self._window.newest)

    @procedure
    def start_from(self, source: Index, hypothesis: Index, row: Index) -> None:
        """From the belief of another filter at that row, less the weights that this one lacks."""
        track, modelled, width = self[hypothesis], self._sizes.modelled, self.width(hypothesis)
        with loop(len(track.packed)) as i:
            track.packed[i] = self._tracks[source, i]
        belief = track.belief
        belief.covariance[width:], belief.covariance[:, width:], belief.mean[width:], track.point[width:] = 0, 0, 0, 0
        # The weights so far have stood in for the new ones, and must be free to hand over to them.
        belief.covariance.diagonal()[modelled:width] += self._doubt[modelled:width] + belief.mean[modelled:width] ** 2
        belief.level.value = (width > modelled).choose(maximum(belief.level.value, _FIRST_LEVEL), 0)
        self._window.restart(track.packed, row)

    def choose_first_linearisation(self) -> None:
        """Gauss-Newton from the prior's mean may end on the wrong side of an output such as a cosine."""
        self._window.load(self[Hypothesis.NOMINAL].packed)
        start = self._starts[self._window.nearest_start(self._starts)]
        with loop(len(Hypothesis)) as hypothesis:
            self[hypothesis].path[0] = start

    def reopen_parameters(self, track: Track) -> None:
        n, modelled = self._sizes.states, self._sizes.modelled
        track.belief.covariance[n:modelled, n:modelled] += self._prior_covariance[n:, n:]
