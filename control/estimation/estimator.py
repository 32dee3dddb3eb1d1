"""States, parameters and the model's own error, from one observation at a time."""

import functools
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.task import named_numbers
from ...surrogate.native.executable import Executable
from ...surrogate.symbolic.procedure import Array, Entry, Memory, Module, Workspace
from ..plant.checks import vector
from ..plant.plant import Plant, plant_of
from ..stored import stored
from .bank import FilterBank
from .belief import first_belief
from .hypotheses import Hypothesis
from .inputs import ACTUATORS
from .model_error import ModelError
from .sensors import Fault


class Estimation:
    """The estimator's part of a module: the filters, what callers write for them, and the entries that run them."""

    def __init__(self, work: Workspace, plant: Plant, error: ModelError, rows: int = 0) -> None:
        self.bank, task = FilterBank(work, plant, error, rows), plant.task
        self.observation: Array = work.array("observation", len(plant.system.outputs))
        self.applied: Array = work.array("applied", len(task.controls))
        self.disturbances: Array = work.array("disturbances", len(task.disturbances))
        self.entries = {"forget": Entry(self.bank.reset), "update": Entry(self.update)}

    def update(self) -> None:
        self.bank.update(self.observation, self.applied, self.disturbances)


class Compiled(Protocol):
    estimation: Estimation

    @property
    def code(self) -> Executable: ...


@functools.lru_cache(maxsize=8)
class _Alone:
    def __init__(self, plant: Plant) -> None:
        work = Workspace()
        self.estimation = Estimation(work, plant, ModelError(plant))
        content = plant.flow.content
        self.code = stored(content and f"estimator {content}", lambda: Module(work, **self.estimation.entries))


class Estimator:
    """Follows a plant's states and parameters, and learns how its model errs.

    `known` fixes parameters, and `prior` is the result of a fit or of `sample`, or its JSON file.

        estimator = Estimator(phi)
        estimator.update(y0)
        estimator.update(y1, u0)
    """

    def __init__(self, flow: FlowMap, known: Mapping[str, float] | None = None, prior: Any = None) -> None:
        self._plant = plant_of(flow)
        first = first_belief(self._plant, known, prior)
        self.flow, self.system = flow, flow.system
        self._compiled = self._compile()
        self.memory: Memory = self._compiled.code.memory()
        self._bank.filters.configure(self.memory, first)
        self.memory[self._compiled.estimation.disturbances] = self._plant.task.disturbance_rest
        self.reset()

    def _compile(self) -> Compiled:
        return _Alone(self._plant)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not travel; the copy finds or makes its own."""
        return {name: value for name, value in vars(self).items() if name not in ("_plant", "_compiled")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._plant = plant_of(self.flow)
        self._compiled = self._compile()

    def reset(self) -> None:
        """Returns to the prior, for a new episode on a new plant."""
        self._compiled.code.call("forget", self.memory)

    def update(
        self, observation: Any, applied: Any = None, *, disturbances: Mapping[str, float] | None = None
    ) -> np.ndarray:
        """Takes the outputs, NaN where missing, and the input held since the last call. Returns the state.

        `disturbances` are the measured ones from now on. They hold until changed.
        """
        system, memory, estimation = self.system, self.memory, self._compiled.estimation
        observation = vector("observation", observation, system.outputs, finite=False)
        is_first = not memory[self._bank.window.steps]
        rest = self._plant.task.rest
        applied = rest if is_first and applied is None else vector("applied", applied, system.controls)
        for i, (value,) in named_numbers("disturbances", disturbances, system.disturbances, "disturbance").items():
            memory[estimation.disturbances][i] = value
        memory[estimation.observation], memory[estimation.applied] = observation, applied
        self._compiled.code.call("update", memory)
        return self.state

    @property
    def state(self) -> np.ndarray:
        return self.memory[self._bank.estimate][: len(self.system.states)].copy()

    @property
    def parameters(self) -> dict[str, float]:
        return dict(zip(self.system.parameters, self.moments()[0][len(self.system.states) :].tolist(), strict=True))

    @property
    def standard_errors(self) -> dict[str, float]:
        return dict(zip((*self.system.states, *self.system.parameters), self.moments()[1].tolist(), strict=True))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimates of the states and then the parameters, and their standard errors."""
        return self.memory[self._bank.estimate][self._shown], self.memory[self._bank.standard_errors][self._shown]

    @property
    def covariance(self) -> np.ndarray:
        """Of the states and then the parameters."""
        memory, shown = self.memory, self._shown
        slopes = np.where(memory[self._bank.model.logarithmic], memory[self._bank.estimate], 1.0)[shown]
        track = self._bank.filters[int(memory[self._bank.chosen])]
        return memory[track.belief.covariance][np.ix_(shown, shown)] * slopes * slopes[:, None]

    @property
    def model_fits(self) -> bool:
        """False while the observations are explained better with a learnt error than by the equations alone."""
        return bool(self.memory[self._bank.chosen] == Hypothesis.NOMINAL)

    @property
    def dead_time(self) -> float:
        """The dead time of the controls that the observations show, beyond any that the model declares."""
        return ACTUATORS[int(self.memory[self._bank.actuator])].dead_time * self._plant.task.period

    @property
    def lag(self) -> float:
        """The time constant of a first-order lag of the controls that the observations show and the model lacks."""
        return ACTUATORS[int(self.memory[self._bank.actuator])].lag * self._plant.task.period

    @property
    def left_domain(self) -> bool:
        """Whether the last update needed the solver, outside the flow map's ranges."""
        return bool(self.memory[self._bank.outside])

    @property
    def faults(self) -> dict[str, str]:
        """The outputs whose last reading was left out, each with "missing", "frozen" or "wild"."""
        codes = zip(self.system.outputs, self.memory[self._bank.sensors.faults].tolist(), strict=True)
        return {name: Fault(int(code)).name.lower() for name, code in codes if code}

    @property
    def _bank(self) -> FilterBank:
        return self._compiled.estimation.bank

    @functools.cached_property
    def _shown(self) -> np.ndarray:
        """The places in z of the model's own states and parameters."""
        return np.r_[: len(self.system.states), self._bank.sizes.states : self._bank.sizes.modelled]
