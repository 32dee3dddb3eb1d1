"""Multiple-model adaptive estimation: three filters run side by side, and the one that has predicted best is used."""

import enum
import math

import numpy as np

from ...surrogate.symbolic.graph import Node, apply, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Memory,
    Workspace,
    as_index,
    each,
    is_finite,
    largest,
    loop,
    otherwise,
    procedure,
    table,
    total,
    when,
)
from ..plant.plant import Plant
from .actuators import ActuatorSearch
from .belief import FirstBelief
from .filter import KalmanFilter, NoiseModel
from .inputs import actuator_field
from .linearisation import Linearisation
from .model_error import ModelError
from .sensors import SensorCheck
from .window import WINDOW, Track, Window


class Hypothesis(enum.IntEnum):
    NOMINAL = 0  # the equations are right
    BIAS = 1  # each state has a bias besides, and the controls may have a dead time or a lag
    LEARNING = 2  # gains, paces and the scheme of a simulation may differ too


# Scores are log odds against the best filter. These are the first, and those of a filter that starts over.
_FIRST_SCORES, _RESTART_SCORE = (0.0, -5.0, -6.0), -10.0
# The bias filter is never further behind than this, so that it takes over soon after a change.
_FALLBACK_SCORE = -15.0
# Any other that falls this far behind stops running, until it starts over from the bias filter.
_LOST_SCORE = -50.0
# Each period favours the simpler filters by this much, so that the nominal one comes back after a passing fault.
_SIMPLICITY = (0.1, 0.0, 0.0)
# The lead that a filter needs to replace the chosen one. It keeps equals from taking turns.
_LEAD = 1.0
# The learning filter explains the error while its noise level is below this, or below this share of the bias filter's.
_EXPLAINED_LEVEL, _EXPLAINED_SHARE = 1e-3, 0.1
# Of the filters that allow for model error: a hundredth of a typical step.
_FIRST_LEVEL = 1e-4
# A sensor with no stated noise is still trusted only to this share of its output's typical size.
_LEAST_NOISE = 1e-5
# A parameter may move by this share of its prior standard deviation before the window is linearised again.
_STALE = 0.1


class FilterBank:
    """After `update`, `estimate` is z by the chosen filter with no logarithms, and `standard_errors` are its own."""

    def __init__(self, work: Workspace, plant: Plant, error: ModelError, rows: int = 0) -> None:
        """The model has at least `rows` rows, for those who borrow it between updates."""
        task, self.error = plant.task, error
        self.model = model = Linearisation(work, plant, self.error, max(rows, WINDOW + 1))
        self.sizes = sizes = model.sizes
        noise = NoiseModel(
            np.hypot(task.additive_noise, _LEAST_NOISE * plant.scales.outputs),
            task.log_noise,
            np.append(plant.scales.steps, np.zeros(len(model.memories))),
            np.array([prior.wander for prior in self.error.priors]),
        )
        self.window = window = Window(work, model, noise)
        self.kalman: KalmanFilter = window.kalman
        self.sensors = SensorCheck(work, self.kalman, task.additive_noise + task.log_noise == 0, plant.scales.outputs)
        self._widths = sizes.modelled, sizes.modelled + len(self.error.biases), sizes.estimated
        self._search = ActuatorSearch(work, window, self._widths[Hypothesis.BIAS])
        self._tracks = work.array("tracks", len(Hypothesis), sum(Track.lengths(sizes)))
        self.tracks = [self.track(hypothesis) for hypothesis in Hypothesis]
        self.scores, self.chosen = work.array("scores", len(Hypothesis)), work.array("chosen")
        self.estimate = work.array("estimate", sizes.estimated)
        self.standard_errors = work.array("standard_errors", sizes.modelled)
        self._prior_mean = work.array("prior_mean", sizes.modelled)
        self._prior_covariance = work.array("prior_covariance", sizes.modelled, sizes.modelled)
        self._starts = work.array("starts", WINDOW, sizes.states)
        self._doubt = work.array("doubt", sizes.estimated)  # the variances that allowing for model error adds

    def configure(self, memory: Memory, first: FirstBelief) -> None:
        """Writes the prior into a memory, once. The compiled code does not depend on it."""
        n, modelled, priors = self.sizes.states, self.sizes.modelled, self.error.priors
        memory[self._prior_mean], memory[self._prior_covariance] = first.mean, first.covariance
        memory[self._starts] = [first.mean[:n], *first.starts[1:WINDOW]]
        memory[self.model.logarithmic[:modelled]] = first.logarithmic
        memory[self.window.smoother.low] = [*first.low, *(prior.low for prior in priors)]
        memory[self.window.smoother.high] = [*first.high, *(prior.high for prior in priors)]
        # A parameter that drifts has no one value for the whole window.
        spreads = np.sqrt(first.covariance.diagonal())
        memory[self.window.tolerances] = np.where((spreads > 0) & (self.model.drift == 0), _STALE * spreads, math.inf)
        steps = np.where(
            first.low[:n] == 0, np.minimum(self.kalman.noise.steps, first.mean[:n]), self.kalman.noise.steps
        )
        memory[self._doubt] = np.square([*steps, *np.zeros(modelled - n), *(prior.deviation for prior in priors)])

    def track(self, hypothesis: Index | int) -> Track:
        return Track(self._tracks[hypothesis], self.sizes)

    def width(self, hypothesis: Index) -> Index:
        return as_index(table(self._widths)[hypothesis])

    @property
    def choice(self) -> Index:
        return as_index(self.chosen.value, len(Hypothesis))

    def actuator(self, field: str) -> Node:
        """A field of the chosen filter's `Actuator`."""
        return actuator_field(field, self.track(self.choice).actuator.value)

    @procedure
    def reset(self) -> None:
        self.window.row.value = self.window.steps.value = self.chosen.value = 0
        self.scores[:] = table(_FIRST_SCORES)
        self.sensors.reset()
        self._search.reset()
        with loop(len(Hypothesis)) as hypothesis:
            self._from_prior(hypothesis)
        self._publish()

    @procedure
    def update(self, observation: Array, applied: Array, disturbances: Array) -> None:
        """`applied` was held since the last observation, and `disturbances` hold from now on."""
        window = self.window
        window.history.record(applied, disturbances, window.steps.value < 1)
        with when(window.row.value > WINDOW - 0.5):
            self._start_window()
        window.row.value += 1
        window.steps.value += 1
        self.kalman.observations[window.newest] = observation
        with when(window.steps.value < 1.5):
            self._choose_linearisation()
        window.preview(self.track(self.choice), self.width(self.choice))
        self.sensors.screen(window.newest)
        with loop(len(Hypothesis)) as hypothesis, when(self.scores[hypothesis] > _LOST_SCORE):
            self._update_track(hypothesis)
        self._choose()
        self._publish()

    def _choose_linearisation(self) -> None:
        """Gauss-Newton from the prior's mean may end on the wrong side of an output such as a cosine."""
        self.window.load(self._tracks[Hypothesis.NOMINAL])
        start = self._starts[self.window.nearest_start(self._starts)]
        with loop(len(Hypothesis)) as hypothesis:
            self.track(hypothesis).path[0] = start

    def _update_track(self, hypothesis: Index) -> None:
        track = self.track(hypothesis)
        likelihood = self.window.update(track.packed, self.width(hypothesis))
        is_sound = is_finite(likelihood + total(track.point) + total(track.belief.covariance.diagonal()))
        self.scores[hypothesis] += is_sound.choose(likelihood, _LOST_SCORE) + table(_SIMPLICITY)[hypothesis]
        with when(is_sound & hypothesis.equals(Hypothesis.BIAS)):
            self._search_actuator()
        with when(~is_sound):
            # The equations fail at this estimate, so nothing can lead on from it.
            self._from_prior(hypothesis)
            self._search.reset()

    def _search_actuator(self) -> None:
        track, n, modelled = self.track(Hypothesis.BIAS), self.sizes.states, self.sizes.modelled
        present = as_index(track.actuator.value)
        best = self._search.update(present)
        with when(~best.equals(present)):
            track.actuator.value = best
            self._search.adopt(best, track.belief.mean)
            smoother = self.window.smoother
            track.point[:] = each(minimum, each(maximum, track.belief.mean, smoother.low), smoother.high)
            # What was learnt of the parameters rested on the wrong inputs.
            track.belief.covariance[n:modelled, n:modelled] += self._prior_covariance[n:, n:]
            self.window.restart(track.packed)
            with when((best > 0) & (self.chosen.value > 0)):
                self.scores[Hypothesis.NOMINAL] = -math.inf

    def _choose(self) -> None:
        scores, before = self.scores, self.chosen.value
        bias, learning = (self.tracks[h].belief.level.value for h in (Hypothesis.BIAS, Hypothesis.LEARNING))
        # Gains that merely predict the next reading better can still make the loop swing. They must explain the error.
        with when(learning > maximum(_EXPLAINED_LEVEL, _EXPLAINED_SHARE * bias)):
            scores[Hypothesis.LEARNING] = minimum(scores[Hypothesis.LEARNING], scores[Hypothesis.BIAS] - 2 * _LEAD)
        with loop(len(Hypothesis)) as hypothesis, when(scores[hypothesis] > scores[self.choice] + _LEAD):
            self.chosen.value = hypothesis
        scores[:] -= largest(scores)
        scores[Hypothesis.BIAS] = maximum(scores[Hypothesis.BIAS], _FALLBACK_SCORE)
        scores[:] = each(lambda score: (score > _LOST_SCORE).choose(score, -math.inf), scores)
        with when((before < 0.5) & (self.chosen.value > 0.5) & (scores[Hypothesis.LEARNING] < _FALLBACK_SCORE)):
            self._start_over(Index.of(Hypothesis.LEARNING))

    def _start_window(self) -> None:
        self.window.row.value = 0
        actuator = self.track(Hypothesis.BIAS).actuator.value
        with loop(len(Hypothesis)) as hypothesis:
            # At rest an actuator's delay does not show, and a filter without it must not win on that account.
            disagrees = abs(self.track(hypothesis).actuator.value - actuator) > 0
            is_outdated = (self.scores[hypothesis] < _FALLBACK_SCORE) | (
                disagrees & self.choice.equals(Hypothesis.BIAS)
            )
            with when((self.chosen.value > 0.5) & is_outdated):
                self._start_over(hypothesis)
            self.window.restart(self._tracks[hypothesis])

    @procedure
    def _from_prior(self, hypothesis: Index) -> None:
        track, modelled, width = self.track(hypothesis), self.sizes.modelled, self.width(hypothesis)
        track.packed[:] = 0
        track.belief.mean[:modelled] = self._prior_mean
        track.belief.covariance[:modelled, :modelled] = self._prior_covariance
        with when(hypothesis > Hypothesis.NOMINAL):
            track.belief.covariance.diagonal()[:width] += self._doubt[:width]
            track.belief.level.value = _FIRST_LEVEL
        track.point[:] = track.belief.mean
        self.window.restart(track.packed)

    @procedure
    def _start_over(self, hypothesis: Index) -> None:
        """From the bias filter's belief: less the biases for the nominal filter, with more weights for the other."""
        track, modelled, biased = self.track(hypothesis), self.sizes.modelled, self._widths[Hypothesis.BIAS]
        with loop(len(track.packed)) as i:
            track.packed[i] = self._tracks[Hypothesis.BIAS, i]
        belief = track.belief
        with when(hypothesis.equals(Hypothesis.NOMINAL)):
            belief.covariance[modelled:], belief.covariance[:, modelled:] = 0, 0
            belief.mean[modelled:], track.point[modelled:] = 0, 0
            belief.level.value = 0
            # A plant with an undeclared delay is not the nominal one.
            self.scores[hypothesis] = (track.actuator.value > 0).choose(-math.inf, _RESTART_SCORE)
        with otherwise():
            # The biases have stood in for the other weights, and must be free to hand over to them.
            belief.covariance.diagonal()[modelled:] += self._doubt[modelled:]
            belief.covariance.diagonal()[modelled:biased] += belief.mean[modelled:biased] ** 2
            self.scores[hypothesis] = _RESTART_SCORE
        self.window.restart(track.packed)

    @procedure
    def _publish(self) -> None:
        """Also leaves the chosen filter loaded."""
        model, modelled = self.model, self.sizes.modelled
        self.window.load(self._tracks[self.choice])
        self.estimate[:] = model.values
        variances = self.kalman.belief.covariance.diagonal()[:modelled]
        self.standard_errors[:] = each(_root, variances) * model.value_slopes[:modelled]


def _root(variance: Node) -> Node:
    return apply("sqrt", maximum(variance, 0))
