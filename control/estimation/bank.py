"""Multiple-model adaptive estimation: three filters run side by side, and the one that has predicted best is used."""

import math

import numpy as np

from ...surrogate.symbolic.graph import Node, apply, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    is_finite,
    largest,
    loop,
    procedure,
    table,
    total,
    when,
)
from ..plant.plant import Plant
from .actuators import ActuatorSearch
from .filter import NoiseModel
from .hypotheses import Filters, Hypothesis
from .inputs import actuator_field
from .linearisation import Linearisation
from .model_error import ModelError
from .sensors import SensorCheck
from .window import WINDOW, Track, Window

NOMINAL, BIAS, LEARNING = map(Index.of, Hypothesis)
# Scores are log odds against the best filter. These are the first, and those of a filter that starts over.
_FIRST_SCORES, _RESTART_SCORE = (0.0, -5.0, -6.0), -10.0
# The bias filter is never further behind than this, so that it takes over soon after a change.
_FALLBACK_SCORE = -15.0
# Any other that falls this far behind stops running, until it starts over from the bias filter.
_LOST_SCORE = -50.0
# Each period favours the nominal filter by this much, so that it comes back after a passing fault.
_SIMPLICITY = (0.1, 0.0, 0.0)
# The lead that a filter needs to replace the chosen one. It keeps equals from taking turns.
_LEAD = 1.0
# The learning filter explains the error while its noise level is below this, or below this share of the bias filter's.
_EXPLAINED_LEVEL, _EXPLAINED_SHARE = 1e-3, 0.1
# Once its level has been this low, it may fail that test for so many periods, as it does after any kick.
_EXACT_LEVEL, _GRACE = 1e-5, 4
# A sensor with no stated noise is still trusted only to this share of its output's typical size.
_LEAST_NOISE = 1e-5


class FilterBank:
    """After `update`, `estimate` is z by the chosen filter with no logarithms, and `standard_errors` are its own."""

    def __init__(self, work: Workspace, plant: Plant, error: ModelError, rows: int = 0) -> None:
        """The model has at least `rows` rows, for those who borrow it between updates."""
        task = plant.task
        self.model = model = Linearisation(work, plant, error, max(rows, WINDOW + 1))
        self.sizes = sizes = model.sizes
        noise = NoiseModel(
            np.hypot(task.additive_noise, _LEAST_NOISE * plant.scales.outputs),
            task.log_noise,
            np.append(plant.scales.steps, np.zeros(len(model.memories))),
            np.array([prior.wander for prior in error.priors]),
        )
        self.window = window = Window(work, model, noise)
        self.kalman, self.filters = window.kalman, Filters(work, window, error)
        self._is_exact = task.additive_noise + task.log_noise == 0
        self.sensors = SensorCheck(work, self.kalman, self._is_exact, plant.scales.outputs)
        self._search = ActuatorSearch(work, window, self.filters.widths[Hypothesis.BIAS])
        self.scores, self.chosen = work.array("scores", len(Hypothesis)), work.array("chosen")
        self._bias_rests, self._grace = work.array("bias_rests"), work.array("grace")
        self.estimate = work.array("estimate", sizes.estimated)
        self.standard_errors = work.array("standard_errors", sizes.modelled)
        # Of the chosen filter, as in its `Track`.
        self.actuator, self.outside = work.array("actuator"), work.array("outside")

    @property
    def choice(self) -> Index:
        return as_index(self.chosen.value, len(Hypothesis))

    @property
    def track(self) -> Track:
        return self.filters[self.choice]

    @property
    def width(self) -> Index:
        return self.filters.width(self.choice)

    def delay(self, field: str) -> Node:
        """A field of the chosen filter's `Actuator`, in periods."""
        return actuator_field(field, self.actuator.value)

    @procedure
    def reset(self) -> None:
        self.window.row.value = self.window.steps.value = self.chosen.value = self._bias_rests.value = 0
        self.scores[:], self._grace.value = table(_FIRST_SCORES), 0
        self.sensors.reset()
        self._search.reset()
        with loop(len(Hypothesis)) as hypothesis:
            self.filters.start_from_prior(hypothesis)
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
            self.filters.choose_first_linearisation()
        window.preview(self.track, self.width)
        self.sensors.screen(window.newest)
        if self._is_exact.all():
            self._rest_or_wake()
        with loop(len(Hypothesis)) as hypothesis:
            rests = hypothesis.equals(BIAS) & (self._bias_rests.value > 0)
            with when((self.scores[hypothesis] > _LOST_SCORE) & ~rests):
                self._update_track(hypothesis)
        self._choose()
        self._publish()

    def _rest_or_wake(self) -> None:
        """With exact sensors any error shows at once, so the bias filter need not run while there is none."""
        newest, scores = self.window.newest, self.scores
        is_far_ahead = maximum(scores[BIAS], scores[LEARNING]) < _FALLBACK_SCORE + 0.5
        surprise = total(self.kalman.innovations[newest] ** 2 / self.kalman.variances[newest])
        rests = is_far_ahead & (surprise < 1) & (largest(self.sensors.faults) < 0.5)
        with when((self._bias_rests.value > 0) & ~rests):
            self.filters.start_from(NOMINAL, BIAS, newest - 1)
        with when(rests):
            self._search.skip()
        self._bias_rests.value = rests

    def _update_track(self, hypothesis: Index) -> None:
        track, is_previewed = self.filters[hypothesis], hypothesis.equals(NOMINAL) & self.choice.equals(NOMINAL)
        likelihood = self.window.update(track.packed, self.filters.width(hypothesis), is_previewed)
        is_sound = is_finite(likelihood + total(track.point) + total(track.belief.covariance.diagonal()))
        self.scores[hypothesis] += is_sound.choose(likelihood, _LOST_SCORE) + table(_SIMPLICITY)[hypothesis]
        with when(is_sound & hypothesis.equals(BIAS)):
            self._search_actuator()
        with when(~is_sound):
            # The equations fail at this estimate, so nothing can lead on from it.
            self.filters.start_from_prior(hypothesis)
            self._search.reset()

    def _search_actuator(self) -> None:
        track, smoother = self.filters[BIAS], self.window.smoother
        present = as_index(track.actuator.value)
        best = self._search.update(present)
        with when(~best.equals(present)):
            track.actuator.value = best
            self._search.adopt(best, track.belief.mean)
            track.point[:] = each(minimum, each(maximum, track.belief.mean, smoother.low), smoother.high)
            # What was learnt of the parameters rested on the wrong inputs.
            self.filters.reopen_parameters(track)
            self.window.restart(track.packed, self.window.newest)
            with when((best > 0) & (self.choice > NOMINAL)):
                self.scores[NOMINAL] = -math.inf

    def _choose(self) -> None:
        scores, was_nominal = self.scores, self.choice.equals(NOMINAL)
        bias, learning = (self.filters[hypothesis].belief.level.value for hypothesis in (BIAS, LEARNING))
        # Gains that merely predict the next reading better can still make the loop swing. They must explain the error.
        fails = learning > maximum(_EXPLAINED_LEVEL, _EXPLAINED_SHARE * bias)
        self._grace.value = grace = self._grace.value - 1
        with when(fails & (grace < 0)):
            scores[LEARNING] = minimum(scores[LEARNING], scores[BIAS] - 2 * _LEAD)
        with when(self._bias_rests.value):
            scores[BIAS] = scores[NOMINAL] + _FALLBACK_SCORE
        with loop(len(Hypothesis)) as hypothesis, when(scores[hypothesis] > scores[self.choice] + _LEAD):
            self.chosen.value = hypothesis
        scores[:] -= largest(scores)
        scores[BIAS] = maximum(scores[BIAS], _FALLBACK_SCORE)
        scores[:] = each(lambda score: (score > _LOST_SCORE).choose(score, -math.inf), scores)
        # While the learning filter explains the error, a delay that helps the bias filter is only a stand-in for it.
        with when(self.choice.equals(LEARNING) & (scores[BIAS] < _FALLBACK_SCORE + 0.5) & (learning < _EXACT_LEVEL)):
            self._grace.value = _GRACE
            self.filters[BIAS].actuator.value = actuator = self.filters[LEARNING].actuator.value
            self._search.favour(as_index(actuator))
        with when(was_nominal & (self.choice > NOMINAL) & (scores[LEARNING] < _FALLBACK_SCORE)):
            self._start_over(LEARNING)

    def _start_window(self) -> None:
        self.window.row.value = 0
        with loop(len(Hypothesis)) as hypothesis:
            track = self.filters[hypothesis]
            # At rest an actuator's delay does not show, and a filter without it must not win on that account.
            disagrees = self.choice.equals(BIAS) & (abs(track.actuator.value - self.actuator.value) > 0)
            with when((self.choice > NOMINAL) & ((self.scores[hypothesis] < _FALLBACK_SCORE) | disagrees)):
                self._start_over(hypothesis)
            self.window.restart(track.packed, self.window.newest)

    def _start_over(self, hypothesis: Index) -> None:
        self.filters.start_from(BIAS, hypothesis, self.window.newest)
        # A plant with an undeclared delay is not the nominal one.
        is_ruled_out = hypothesis.equals(NOMINAL) & (self.filters[BIAS].actuator.value > 0)
        self.scores[hypothesis] = is_ruled_out.choose(-math.inf, _RESTART_SCORE)

    @procedure
    def _publish(self) -> None:
        """Also leaves the chosen filter loaded."""
        model, track, modelled = self.model, self.track, self.sizes.modelled
        self.window.load(track.packed)
        self.estimate[:] = model.values
        deviations = each(
            lambda variance: apply("sqrt", maximum(variance, 0)), track.belief.covariance.diagonal()[:modelled]
        )
        self.standard_errors[:] = deviations * model.value_slopes[:modelled]
        self.actuator.value, self.outside.value = track.actuator.value, track.outside.value
