"""Trains the weights of each candidate, with what the candidates of one system can share."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from ..learned.scheme import PolynomialScheme
from ..learned.stage_model import StageModel
from ..learned.stage_network import StageNetwork
from ..learned.taylor_model import TaylorModel
from .examples import Examples, single_steps, whole_trajectories
from .gates import fit_gates
from .groups import conserved, weight_groups
from .layers import Layer
from .pilot import Pilot
from .settings import SETTINGS
from .stage_fit import StageFit

if TYPE_CHECKING:
    import jax

# Rosenbrock stages take a new Jacobian this often. With four, training diverged on nonlinear fast transients.
RENEWAL = 2


class Trainer:
    """`device` is None for the host."""

    def __init__(self, pilot: Pilot, rng: np.random.Generator, device: jax.Device | None) -> None:
        self.pilot, self.rng = pilot, rng
        self._layer = functools.cache(lambda implicit: Layer(pilot.dynamics, implicit, device))
        self._tied: np.ndarray | None = None

    def steps(self, scheme: PolynomialScheme, start: PolynomialScheme | None = None) -> PolynomialScheme:
        """The scheme with its step trained. `start` has weights of the same shape, for another mesh."""
        examples = single_steps(self.pilot, np.array(scheme.mesh(self.pilot.horizon)), self.rng)
        if isinstance(scheme, TaylorModel):
            return fit_gates(self.pilot.dynamics, scheme, examples)
        assert isinstance(scheme, StageModel)
        stages, mixes = len(scheme.network.weights), len(scheme.network.mixes)
        if isinstance(start, StageModel):
            network = start.network
        else:
            network = StageNetwork.untrained(
                stages, self._groups(examples, SETTINGS.step_weights // scheme.network.size), mixes=mixes
            )
        fit = StageFit(self._layer(False), network, examples, self.rng)
        return scheme.model_copy(update={"network": fit.train(SETTINGS.step_rounds)})

    def end_fit(self, stages: int, implicit: bool) -> StageFit:
        """An untrained network for the whole horizon."""
        examples = whole_trajectories(self.pilot)
        # Weights for each state would leak a fast state's large rate into the slow ones.
        groups = self._groups(examples, 1 if implicit else SETTINGS.end_weights // (2 * stages))
        network = StageNetwork.untrained(stages, groups, RENEWAL * implicit)
        return StageFit(self._layer(implicit), network, examples, self.rng)

    def _groups(self, examples: Examples, most: int) -> list[int]:
        if self._tied is None:
            self._tied = conserved(self.pilot.dynamics, examples, self.rng)
        return weight_groups(self.pilot.dynamics, self._tied, most)
