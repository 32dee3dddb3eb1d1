"""Finds the steps, order and network that meet tol at the least cost per call.

Forecasts rank the designs. The most promising one is trained and judged on whole trajectories, and the
outcome corrects the forecasts. The budget counts trials, not seconds, so one seed gives one surrogate.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from ..learned.scheme import MAX_STEPS
from ..learned.surrogate import Surrogate
from ..learned.taylor_model import TaylorModel
from ..measure.accuracy import deviations, quantile, trajectory_errors
from ..measure.diagnosis import suspects
from ..support.errors import TrainingError
from ..symbolic.graph import ordered
from .designs import SIZES, Family, Size, families
from .gates import GateProblem, candidate_features
from .pilot import Pilot

_POOL = 5_000
_MAX_FAILURES = 10
# Errors grow along a trajectory, typically to this multiple of their forecast sum.
_TAIL_FACTOR = 1.5
# A miss this large comes from what forecasts do not see, such as instability, and every order would repeat it.
_UNFORESEEN = 100


@dataclass(frozen=True)
class Design:
    family: Family
    size: Size
    resolution: int

    @property
    def cost(self) -> float:
        return self.family.count(self.resolution) * self.family.step_price(self.size)


@dataclass(frozen=True)
class Trial:
    """`score` is the error over what is allowed. `gain` is how much the network beats constant gates."""

    design: Design
    scheme: TaylorModel
    score: float
    gain: float
    bare_score: float

    @property
    def cost(self) -> float:
        """A network that does not earn its place counts against its design."""
        return self.design.cost * (1.25 if self.bare_score < 5 * self.score else 1)


def try_scheme(pilot: Pilot, scheme: TaylorModel) -> tuple[float, np.ndarray]:
    return pilot.score(Surrogate(pilot.system, pilot.domain, scheme))


class Search:
    def __init__(self, pilot: Pilot, rng: np.random.Generator, device: jax.Device, tick: Callable[[], object]) -> None:
        self.pilot, self.rng, self.device, self.tick = pilot, rng, device, tick
        self.families = families(pilot)
        self.trials: list[Trial] = []
        self.problem = functools.lru_cache(4)(self._problem)

    def run(self, margin: float = 1.0) -> TaylorModel:
        """The cheapest design found whose score is within `margin`."""
        self.margin = margin
        while not self.best:
            # Keep to one design while it improves, since each trial sharpens its forecast.
            design = self._refined() or self._cheapest(math.inf, aim=0.6 * margin)
            if design is not None and len(self.trials) < _MAX_FAILURES / max(margin, 0.3):
                self._try(design)
            elif self.trials and self.pilot.dtype is np.float32:
                # The equations themselves may overflow or cancel in float32.
                self.pilot.dtype, self.trials, self.families = np.float64, [], families(self.pilot)
            else:
                raise self._failure()
        size = len(ordered(self.pilot.system.rates))
        for _ in range(int(np.clip(1_000 / size, 2, 8))):
            if not (design := self._cheapest(0.96 * self.best.cost, aim=1.2 * margin)):
                break
            self._try(design)
        return self.best.scheme

    @property
    def best(self) -> Trial | None:
        passed = [trial for trial in self.trials if trial.score <= self.margin]
        return min(passed, key=lambda trial: trial.cost, default=None)

    def _problem(self, family: Family, resolution: int) -> GateProblem:
        candidates = candidate_features(self.pilot.system, self.pilot.domain.periods, bool(family.grading))
        # More steps need more samples of the hard trajectories, to find where these are hard.
        hard = np.resize(self.pilot.hard, min(resolution * len(self.pilot.hard), _POOL // 4))
        rows = np.append(hard, np.resize(self.rng.permutation(len(self.pilot.states)), _POOL - len(hard)))
        return GateProblem(self.pilot.system, candidates, *family.sample(resolution, rows), self.rng)

    def _try(self, design: Design) -> None:
        problem = self.problem(design.family, design.resolution)
        network, gain = problem.fit(design.size.features, design.size.width, self.rng, self.device)
        scheme = design.family.scheme(design.resolution).model_copy(update={"network": network})
        score, _ = try_scheme(self.pilot, scheme)
        bare_score = try_scheme(self.pilot, scheme.without_network())[0] if score <= self.margin else math.inf
        self.trials.append(Trial(design, scheme, score, gain, bare_score))
        if score > _UNFORESEEN:
            for family in self.families:
                if (family.stiff, family.grading) == (design.family.stiff, design.family.grading):
                    family.coarsest = max(family.coarsest, math.ceil(1.4 * design.resolution))
        self.tick()

    def _history(self, family: Family, size: Size) -> list[Trial]:
        return [trial for trial in self.trials if trial.design.family is family and trial.design.size is size]

    def _refined(self) -> Design | None:
        if not self.trials:
            return None
        last = self.trials[-1].design
        scores = [trial.score for trial in self._history(last.family, last.size)]
        if len(scores) > 2 and 0.5 * scores[-3] < scores[-1] < 1e3:
            self.families.remove(last.family)
            return None
        resolution = self._from_history(last.family, last.size, 0.7 * self.margin)
        return Design(last.family, last.size, resolution) if resolution else None

    def _from_history(self, family: Family, size: Size, aim: float) -> int | None:
        """Extrapolates the design's own trials, within the gap between those that failed and passed."""
        history = sorted(self._history(family, size), key=lambda trial: abs(math.log(trial.score / aim + 1e-30)))
        nearest, slope = history[0], family.slope
        if len(history) > 1 and history[1].score < 1e3:
            fall = math.log((history[1].score + 1e-30) / (nearest.score + 1e-30))
            slope = np.clip(fall / math.log(nearest.design.resolution / history[1].design.resolution), 1, slope)
        wanted = nearest.design.resolution * np.clip((nearest.score / aim) ** (1 / slope), 0.5, 4)
        failed = max((trial.design.resolution for trial in history if trial.score > self.margin), default=0)
        passed = min((trial.design.resolution for trial in history if trial.score <= self.margin), default=math.inf)
        if failed and not any(trial.score < 1e3 for trial in history if trial.design.resolution == failed):
            # A trial that exploded says only that the steps must be shorter.
            wanted = max(wanted, math.sqrt(failed * passed)) if passed < math.inf else 1.6 * failed
        resolution = max(math.ceil(wanted), math.ceil(1.03 * failed), 1)
        return resolution if resolution < passed and family.fits(resolution) else None

    def _gain(self, family: Family, size: Size) -> float:
        """What the network is expected to add to constant gates, judged by its kin."""
        kin = [t for t in self.trials if bool(t.design.family.pattern.probe) == bool(family.pattern.probe)]
        if same := [trial.gain for trial in kin if trial.design.size is size]:
            return same[-1]
        middle = [trial.gain for trial in kin if trial.design.size is SIZES[1]]
        return min(size.hope, middle[-1] ** 1.5) if middle else size.hope

    def _from_forecast(self, family: Family, size: Size, aim: float, most: float, hint: int) -> int | None:
        allowed = aim * self._gain(family, size)
        resolution = family.resolution_for(allowed / _TAIL_FACTOR, hint, most)
        own = [trial for trial in self.trials if trial.design.family is family]
        kin = own or [trial for trial in self.trials if trial.design.family.stiff == family.stiff]
        if not kin:
            return resolution
        guide = min(kin, key=lambda trial: abs(math.log(trial.score + 1e-30)))
        factor = guide.score * guide.gain / guide.design.family.forecast(guide.design.resolution)
        corrected = family.resolution_for(allowed / max(factor, 0.01), hint, most)
        if own or resolution is None or not self.best:
            return corrected
        # Kinks and stability, which forecasts miss, set a step that suits every order alike.
        return min(corrected or MAX_STEPS, max(resolution, self.best.design.resolution))

    def _cheapest(self, limit: float, aim: float) -> Design | None:
        found, hint = None, self.trials[-1].design.resolution if self.trials else 4
        for family in self.families:
            for size in SIZES[: 3 - family.stiff if self.best else 1]:
                if self._history(family, size):
                    resolution = self._from_history(family, size, aim)
                else:
                    resolution = self._from_forecast(family, size, aim, limit / family.step_price(size), hint)
                if resolution and (design := Design(family, size, resolution)).cost < limit:
                    found, limit, hint = design, design.cost, resolution
        return found

    def _failure(self) -> TrainingError:
        pilot = self.pilot
        remedy = "Loosen tol, shorten the horizon"
        if not self.trials:
            return TrainingError(
                f"No surrogate meets tol = {pilot.tol:g} in {MAX_STEPS:,} steps: rates reach {pilot.peak_rate:.3g} "
                f"over a horizon of {pilot.horizon:g}. {remedy}, or use Solver."
            )
        _, states = try_scheme(pilot, min(self.trials, key=lambda trial: trial.score).scheme)
        errors = trajectory_errors(states, pilot.states, pilot.spans)
        bad = errors >= quantile(errors, 0.995)
        beyond = deviations(states[bad], pilot.states[bad]) / pilot.spans > 0.5 * min(pilot.tol, errors[bad].min())
        when = np.median(pilot.times[beyond.any(axis=2).argmax(axis=1)])
        name = pilot.system.states[int(beyond.sum(axis=(0, 1)).argmax())]
        return TrainingError(
            f"The best surrogate reached an error of {quantile(errors, 0.995):.2g}, not tol = {pilot.tol:g}: {name} "
            f"goes wrong from about t = {when:.3g}. {remedy}, or {suspects(pilot.domain, pilot.rows, bad)}."
        )
