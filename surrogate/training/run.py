"""Runs a method of training, and validates its result on fresh trajectories."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..learned.report import WORST_MULTIPLE, Report
from ..learned.scheme import Scheme
from ..learned.surrogate import Surrogate
from ..measure.sampling import take
from ..measure.validation import Validation
from ..model.domain import Domain
from ..model.system import System
from ..support.errors import TrainingError
from ..support.progress import progress_bar
from .end_search import end_network
from .pilot import Pilot
from .search import Search
from .settings import SETTINGS
from .trainer import Trainer

if TYPE_CHECKING:
    import jax

TRAJECTORIES = 2_000
# About the number of trials in a search.
_TRIALS = 8


def train_and_validate(
    system: System, domain: Domain, device: jax.Device | None, progress: bool, *, tol: float, seed: int
) -> Surrogate:
    """The default method. `device` is None for the host."""
    piloting, searching, validating = np.random.default_rng(seed).spawn(3)
    with progress_bar(f"Training {system.name}", _TRIALS, progress) as bar:

        def tick() -> None:
            bar.total = max(bar.total, bar.n + 2)
            bar.update()

        pilot = Pilot(system, domain, tol, piloting)
        trainer = Trainer(pilot, searching, _accelerator(device))
        for margin in SETTINGS.margins:
            steps = Search(pilot, trainer, margin, tick).run()
            scheme = steps.scheme.model_copy(
                update={"end_network": end_network(pilot, trainer, steps.design, margin, tick)}
            )
            fresh = _validation(pilot, scheme, validating)
            report = fresh.report(scheme, pilot.spans, tol, seed)
            holds = _excess(report.error, report.worst, tol) <= 1
            if holds and (margin == SETTINGS.margins[-1] or not _float32_is_in_reach(report, tol)):
                return Surrogate(system, domain, scheme, report)
            pilot.add(fresh.peaks.rows)
    raise TrainingError(
        f"On fresh trajectories the error reached {report.error:.2g}, and {report.worst:.2g} at worst, with "
        f"tol = {tol:g}. Loosen tol, shorten the horizon or narrow the ranges."
    )


def validated(system: System, domain: Domain, scheme: Scheme, *, tol: float, seed: int) -> Surrogate:
    """A scheme from elsewhere, with its error measured and nothing promised. `tol` sets the reference's accuracy."""
    piloting, _, validating = np.random.default_rng(seed).spawn(3)
    pilot = Pilot(system, domain, tol, piloting)
    report = _validation(pilot, scheme, validating).report(scheme, pilot.spans, None, seed)
    return Surrogate(system, domain, scheme, report)


def _accelerator(device: jax.Device | None) -> jax.Device | None:
    """On the CPU, native kernels do the work and JAX compiles nothing."""
    if device is None:
        return None
    from ..support.devices import cpu

    return None if device == cpu() else device


def _validation(pilot: Pilot, scheme: Scheme, rng: np.random.Generator) -> Validation:
    count = max(1.5 * len(pilot.times), 3 * len(scheme.mesh(pilot.horizon)))
    suspects = take(pilot.rows, pilot.styles == "found")
    return Validation(pilot.solver, pilot.domain, pilot.check_times(count, TRAJECTORIES), TRAJECTORIES, rng, suspects)


def _excess(error: float, worst: float, tol: float) -> float:
    return max(error, worst / WORST_MULTIPLE) / tol


def _float32_is_in_reach(report: Report, tol: float) -> bool:
    """Whether float32 breaks the promise so narrowly that a more accurate surrogate would keep it."""
    single = _excess(report.float32, report.worst_float32 or 0, tol)
    return 1 < single < _excess(report.error, report.worst, tol) + 0.5
