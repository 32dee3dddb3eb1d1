"""A whole control step as procedures on one workspace: estimate, tighten, plan, check. Python and C both run them."""

import functools

from ..surrogate.native.executable import Executable
from ..surrogate.symbolic.graph import Node
from ..surrogate.symbolic.procedure import Entry, Index, Memory, Module, Workspace, as_index, leave, loop, when
from .estimation.bank import NOMINAL
from .estimation.estimator import Estimation
from .estimation.model_error import ModelError
from .planning.planner import Planner
from .plant.plant import Plant
from .risk.backup import Backup
from .risk.margins import Margins
from .risk.outlook import Outlook
from .stored import stored

# The margins depend on the plan and the plan on the margins, so each is renewed up to this many times in a step.
_ROUNDS = 3


class Controller:
    """Write `estimation.observation`, `estimation.applied` and the planner's forecast, then run the entry "step"."""

    def __init__(self, plant: Plant) -> None:
        work, task = Workspace(), plant.task
        self.plant, error = plant, ModelError(plant)
        self.planner = planner = Planner(plant, work, error)
        self.estimation = Estimation(work, plant, error, planner.stages + 1 if task.constraints else 0)
        self.bank = self.estimation.bank
        self.outlook = Outlook(work, self.bank, planner) if task.constraints else None
        if self.outlook:
            self._margins = Margins(work, self.outlook)
            self._backup = Backup(work, self.outlook, self._margins)
        self.workspace = work
        self.entries = {"reset": Entry(self.reset, seed=float), "step": Entry(self.step)}

    @functools.cached_property
    def code(self) -> Executable:
        content, entries = self.plant.flow.content, self.entries | self.estimation.entries
        return stored(content and f"controller {content}", lambda: Module(self.workspace, **entries))

    def set_risk(self, memory: Memory, risk: float) -> None:
        if self.outlook:
            self.outlook.configure(memory, risk)

    def reset(self, seed: Node | float) -> None:
        self.bank.reset()
        self._tell_planner()
        self.planner.reset(seed)
        if self.outlook:
            self._margins.reset()

    def step(self) -> None:
        planner, estimation = self.planner, self.estimation
        estimation.disturbances[:] = planner.given.forecast[0, : len(self.plant.task.disturbances)]
        estimation.update()
        self._skip_delay()
        self._tell_planner()
        planner.given.applied[:] = estimation.applied
        planner.begin()
        if self.outlook:
            self._plan_with_margins()
        else:
            planner.improve()
            planner.explore()
        planner.finish()

    def _skip_delay(self) -> None:
        """A Smith predictor: the plan starts from where the inputs that are already on their way will lead."""
        bank, model = self.bank, self.bank.model
        periods, width = bank.delay("look_ahead"), bank.width
        start, end = Index.of(0), Index.of(1)
        with loop(as_index(periods)) as k:
            model.path[start] = model.point[: bank.sizes.states]
            bank.window.period_from(end, -k.real, bank.actuator.value)
            model.propagate(start, end)
            bank.kalman.predict_covariance(end, width)
            model.point[: bank.sizes.states] = model.following[end]
        self.planner.given.clock.value = bank.window.time(-periods)

    def _tell_planner(self) -> None:
        given, model, sizes = self.planner.given, self.bank.model, self.bank.sizes
        given.x[:] = model.point[: len(self.plant.task.states)]
        given.parameters[:] = model.values[sizes.states : sizes.modelled]
        given.weights[:] = model.values[sizes.modelled :]

    def _plan_with_margins(self) -> None:
        planner, margins = self.planner, self._margins
        assert self.outlook
        self.outlook.start()
        with when(margins.may_matter()):
            margins.forecast()
            margins.apply()
        planner.improve()
        planner.explore()
        # Only a bound that the user has set may stand in the way of these checks.
        with when(margins.may_matter() & (planner.can_iterate() | (self.plant.task.spec.iterations is None))):
            with loop(_ROUNDS + 1) as rounds:
                margins.forecast()
                # The last forecast only brings the outlook up to date, for the backup.
                with when(~(margins.have_changed() & (rounds < _ROUNDS) & planner.can_iterate())):
                    leave()
                margins.apply()
                planner.improve()
            # The backup looks far ahead with no feedback, which only a model that fits can do.
            with when(self.bank.choice.equals(NOMINAL)), when(self._backup.find_share() > 0):
                planner.try_action(self._backup.action)


controller_of = functools.lru_cache(maxsize=8)(Controller)
