"""Finds the steps that keep the promise at every time, at the least cost per call.

It is a branch-and-bound search. Each family of steps proposes a resolution, from its own trials or from the cost to
beat. The cheapest proposal is trained and then judged on whole trajectories.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..learned.scheme import MAX_STEPS, PolynomialScheme
from ..learned.stepping import Stepper
from ..measure.accuracy import deviations, quantile, trajectory_errors
from ..measure.diagnosis import suspects
from ..measure.validation import kernel_of
from ..support.errors import TrainingError
from .designs import Family, families
from .pilot import Pilot, Predict
from .settings import SETTINGS
from .sizing import next_size
from .trainer import Trainer

# Weights that scored worse than this are a poorer start for the next mesh than classical ones.
_WARM_START = 30
# A family is not tried if it is forecast to score worse than this.
_OUT_OF_REACH = 2
# With as many stages in all, the error falls as about this power of the stages in a step.
_PER_STAGE = 1.5


class Design(NamedTuple):
    family: Family
    resolution: int

    @property
    def cost(self) -> float:
        return self.family.cost(self.resolution)

    @property
    def stages(self) -> int:
        return self.family.stages * self.resolution


class Trial(NamedTuple):
    """`score` is the error over what is allowed."""

    design: Design
    scheme: PolynomialScheme
    score: float


class Search:
    """A trial passes if its score is within `margin`. `tick` is called after each."""

    def __init__(self, pilot: Pilot, trainer: Trainer, margin: float, tick: Callable[[], object]) -> None:
        self.pilot, self.trainer, self.margin, self.tick = pilot, trainer, margin, tick
        self.families = families(pilot)
        self.trials: list[Trial] = []

    def run(self) -> Trial:
        while (best := self._best()) is None:
            proposals = [proposal for family in self.families if family.lead for proposal in self._opening(family)]
            if not proposals or len(self.trials) >= SETTINGS.most_failures:
                raise self._failure()
            self._try(min(proposals, key=lambda design: design.cost))
        work = 0.0
        for done in range(SETTINGS.most_improvements):
            # The first two are always made: the trial that passed may have overshot by far.
            if (done > 1 and work > SETTINGS.improvement_work) or (design := self._improvement(best)) is None:
                break
            self._try(design)
            best, work = self._best() or best, work + design.cost
        return best

    def _best(self) -> Trial | None:
        passed = [trial for trial in self.trials if trial.score <= self.margin]
        return min(passed, key=lambda trial: trial.design.cost, default=None)

    def _scores(self, family: Family) -> dict[int, float]:
        return {trial.design.resolution: trial.score for trial in self.trials if trial.design.family is family}

    def _opening(self, family: Family) -> list[Design]:
        """What a family would try next while nothing has passed, if anything."""
        finest, scores = family.finest_within(math.inf), self._scores(family)
        wanted = (next_size(scores, self.margin, family.slope) or finest) if scores else family.first_guess
        # Before it gives up, a family tries the most steps that there can be.
        exhausted = finest < family.coarsest or finest < 1.2 * max(scores, default=0)
        return [] if exhausted else [Design(family, min(wanted, finest))]

    def _improvement(self, best: Trial) -> Design | None:
        """The cheapest design that should pass, or else the likeliest of those that might."""
        forecasts: dict[Design, float] = {}
        for family in self.families:
            finest = family.finest_within((1 - SETTINGS.least_saving) * best.design.cost)
            if scores := self._scores(family):
                if 0 < (resolution := next_size(scores, self.margin, family.slope) or 0) <= finest:
                    return Design(family, resolution)
            elif finest >= family.coarsest:
                forecasts[Design(family, finest)] = self._forecast(Design(family, finest), best) / self.margin
        if likely := [design for design, score in forecasts.items() if score <= SETTINGS.aim]:
            return min(likely, key=lambda design: design.cost)
        hopeful = [design for design, score in forecasts.items() if score < _OUT_OF_REACH]
        return min(hopeful, key=forecasts.__getitem__, default=None)

    def _forecast(self, design: Design, best: Trial) -> float:
        """The score of a family that has not been tried, from its kin. Where none can tell, it is worth one trial."""
        family, leader = design.family, best.design.family
        if family.base != leader.base:
            return self.margin if family.lead else math.inf
        if family.grading != leader.grading:
            return self.margin if family.lead or (family.grading and leader.grading) else math.inf
        if not family.stages:
            return self.margin
        # Steps of fewer stages have a lower order. They pay only where there are one or two, or across kinks.
        if family.stages < leader.stages and design.resolution > 2 and self.pilot.is_smooth:
            return math.inf
        kin = [trial for trial in self.trials if trial.design.family.stages and not trial.design.family.grading]
        nearest = min(kin, key=lambda trial: abs(math.log(trial.design.stages / design.stages)), default=best)
        forecast = nearest.score * (nearest.design.stages / design.stages) ** family.slope
        return forecast * (nearest.design.family.stages / family.stages) ** _PER_STAGE

    def _try(self, design: Design) -> None:
        family, resolution = design
        earlier = [t.scheme for t in self.trials if t.design.family is family and t.score < _WARM_START]
        scheme = self.trainer.steps(family.scheme(resolution), earlier[-1] if earlier else None)
        self.trials.append(Trial(design, scheme, self.pilot.judge(self._predict(scheme), self.margin)))
        self.tick()

    def _predict(self, scheme: PolynomialScheme) -> Predict:
        kernel = kernel_of(Stepper(self.pilot.system, scheme, self.pilot.horizon))
        return lambda rows: kernel.at_times(self.pilot.times, **rows)["x"]

    def _failure(self) -> TrainingError:
        pilot = self.pilot
        remedy = "Loosen tol, shorten the horizon"
        if not self.trials:
            return TrainingError(
                f"No surrogate meets tol = {pilot.tol:g} in {MAX_STEPS:,} steps: rates reach {pilot.peak_rate:.3g} "
                f"over a horizon of {pilot.horizon:g}. {remedy}, or use Solver."
            )
        states = self._predict(min(self.trials, key=lambda trial: trial.score).scheme)(pilot.rows)
        errors = trajectory_errors(states, pilot.states, pilot.spans)
        usual = quantile(errors[pilot.styles == "uniform"], SETTINGS.share)
        if usual > SETTINGS.share_limit * self.margin * pilot.tol:
            bad, reached = errors >= usual, f"an error of {usual:.2g}, not tol = {pilot.tol:g}"
        else:
            bad, reached = errors >= errors.max() / 3, f"{errors.max():.2g} at its worst point, beyond 10 tol"
        beyond = deviations(states[bad], pilot.states[bad]) / pilot.spans > 0.5 * min(pilot.tol, errors[bad].min())
        when = np.median(pilot.times[beyond.any(axis=2).argmax(axis=1)])
        name = pilot.system.states[int(beyond.sum(axis=(0, 1)).argmax())]
        return TrainingError(
            f"The best surrogate reached {reached}: {name} goes wrong from about t = {when:.3g}. "
            f"{remedy}, or {suspects(pilot.domain, pilot.rows, bad)}."
        )
