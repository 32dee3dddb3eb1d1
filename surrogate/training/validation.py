"""Runs a method, and measures its result on fresh trajectories against the solver."""

from typing import Any

import jax
import numpy as np

from ..learned.scheme import Scheme
from ..learned.surrogate import Surrogate
from ..measure.accuracy import Report, quantile, statistics, trajectory_errors
from ..measure.sampling import as_call, draw, take
from ..model.domain import Domain
from ..model.system import System
from ..solver.solver import Solver
from ..support.errors import TrainingError
from ..support.progress import progress_bar
from .pilot import Pilot, run_once, solve
from .search import Search

TRAJECTORIES = 2_000
# About the number of designs that a search tries.
_STAGES = 10


class Validation:
    """Trajectories that had no part in training or in the choice of a design."""

    def __init__(self, solver: Solver, domain: Domain, times: np.ndarray, count: int, rng: np.random.Generator) -> None:
        self.solver, self.domain, self.times = solver, domain, times
        rows = draw(domain, count, rng)
        _, whole = solve(solver, domain, rows, times[-1:])
        self.rows = take(rows, whole)
        self.exact = solver.compile()(t=times, **as_call(self.rows))

    def states(self, scheme: Scheme, dtype: type = np.float64) -> np.ndarray:
        return run_once(Surrogate(self.solver.system, self.domain, scheme), self.rows, self.times, dtype)

    def report(self, scheme: Scheme, spans: np.ndarray, tol: float | None, seed: int) -> Report:
        measured: dict[str, Any] = statistics(self.states(scheme), self.exact, spans)
        others = {"without_network": self.states(scheme.without_network()), "float32": self.states(scheme, np.float32)}
        measured |= {name: quantile(trajectory_errors(states, self.exact, spans)) for name, states in others.items()}
        return Report(tol=tol, spans=tuple(spans), trajectories=len(self.exact), seed=seed, **measured)


def train_and_validate(
    system: System,
    domain: Domain,
    device: jax.Device,
    progress: bool,
    *,
    tol: float,
    seed: int,
    method: str,
    order: int | None,
) -> Surrogate:
    piloting, searching, validating = np.random.default_rng(seed).spawn(3)
    with progress_bar(f"Training {system.name}", _STAGES, progress) as bar:

        def tick() -> None:
            bar.total = max(bar.total, bar.n + 2)
            bar.update()

        pilot = Pilot(system, domain, tol, piloting)

        def validation(scheme: Scheme) -> Validation:
            count = max(1.5 * len(pilot.times), 3 * len(scheme.mesh(pilot.horizon)))
            return Validation(pilot.solver, domain, pilot.check_times(count, TRAJECTORIES), TRAJECTORIES, validating)

        scheme: Scheme
        if method != "default":
            from ..paper.methods import train_scheme

            scheme = train_scheme(system, domain, method, order=order or 3, seed=seed, device=device, progress=progress)
            return Surrogate(system, domain, scheme, validation(scheme).report(scheme, pilot.spans, None, seed))
        search = Search(pilot, searching, device, tick)
        # The margins of the search make a second round rare.
        for margin in (1.0, 0.4, 0.1):
            scheme = search.run(margin)
            fresh = validation(scheme)
            report = fresh.report(scheme, pilot.spans, tol, seed)
            if report.without_network < report.error:
                scheme = scheme.without_network()
                report = fresh.report(scheme, pilot.spans, tol, seed)
            if max(report.error, report.float32 if pilot.dtype is np.float32 else 0) <= tol:
                return Surrogate(system, domain, scheme, report)
    raise TrainingError(
        f"On fresh trajectories the error reached {report.error:.2g} ({report.float32:.2g} in float32), "
        f"not tol = {tol:g}. Loosen tol, shorten the horizon or narrow the ranges."
    )
