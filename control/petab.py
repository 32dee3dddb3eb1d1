"""`load_petab`: a PEtab problem to simulate and evaluate. `fit` and `sample` take it, or its path, as their model."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..surrogate.model.scope import require_known
from ..surrogate.model.system import System
from ..surrogate.support.errors import InputError, SolverError, shorten
from ..surrogate.support.files import PathLike
from .data.petab.problem import Petab, read_petab
from .fitting.noise import noise_model
from .fitting.problem import Problem
from .fitting.solvers import on_solver
from .fitting.unknowns import Unknowns

# Published problems have noise levels down to a thousandth of their outputs, and thousands of measurements.
_RTOL = 1e-9


def load_petab(path: PathLike) -> PetabProblem:
    """Reads the YAML file of a PEtab problem, of version 1 or 2, whose model is in SBML.

    problem = load_petab("Boehm_JProteomeRes2014.yaml")
    problem.log_likelihood(), problem.simulate({"k_phos": 1e4})
    """
    return PetabProblem(read_petab(path))


class PetabProblem:
    """`nominal` holds the nominal value of each parameter in the table, and `estimated` names those to estimate.

    `system` is the problem's model as a `System`. Methods take `values` by name and on the linear scale, and
    use the nominal value of any parameter that is left out.
    """

    def __init__(self, petab: Petab) -> None:
        self.petab = petab
        self.system: System = petab.dataset.system
        self.nominal = {name: parameter.nominal for name, parameter in petab.parameters.items()}
        self.estimated = tuple(name for name, parameter in petab.parameters.items() if parameter.estimated)
        self._last: Problem | None = None

    def simulate(self, values: Mapping[str, float] | None = None) -> pd.DataFrame:
        """The measurement table, with the column `simulation` in the place of `measurement`."""
        problem, point, groups = self._evaluation(values)
        simulated = problem.simulate(point, groups).fitted[tuple(self.petab.cells.T)]
        rows = self.petab.measurements
        for row in np.flatnonzero(~np.isfinite(simulated))[:1]:
            raise SolverError(f"{rows[row].place} cannot be simulated at these values: the solution ends before it.")
        table = pd.DataFrame([row.cells for row in rows]).replace("", np.nan)
        table["time"], table["measurement"] = [row.number("time") for row in rows], simulated
        return table.rename(columns={"measurement": "simulation"})

    def log_likelihood(self, values: Mapping[str, float] | None = None) -> float:
        """Of the measurements, without the priors. It is -inf where the model cannot be simulated."""
        problem, point, groups = self._evaluation(values)
        return -float(problem.cost(point, groups).sum()) / 2

    def log_prior(self, values: Mapping[str, float] | None = None) -> dict[str, float]:
        """The log density of each estimated parameter's prior, cut off at its bounds."""
        values = self._completed(values)
        return {name: self.petab.parameters[name].log_prior(values[name]) for name in self.estimated}

    def _completed(self, values: Mapping[str, float] | None) -> dict[str, float]:
        given = dict({} if values is None else values)
        require_known("values", given, self.nominal, "parameter")
        for name, value in (self.nominal | given).items():
            if not isinstance(value, int | float | np.number) or not math.isfinite(value):
                cause = f"is {shorten(value)}" if name in given else "has no nominal value"
                raise InputError(f"{name} {cause}; give a finite number in `values`.")
        return self.nominal | given

    def _evaluation(self, values: Mapping[str, float] | None) -> tuple[Problem, np.ndarray, np.ndarray]:
        """The problem, with a row of its unknowns for each experiment."""
        values, names, dataset = self._completed(values), self.petab.names, self.petab.dataset
        # A fixed parameter is compiled in, so one that is given another value becomes an unknown.
        freed = {names[k]: (v, v) for k, v in values.items() if k not in self.estimated and v != self.nominal[k]}
        if self._last is None or not freed.keys() <= set(self._last.system.parameters):
            system = self.system.replace(parameters=self.system.spec.parameters | freed) if freed else self.system
            unknowns = Unknowns(system.parameters, *np.reshape(list(system.spec.parameters.values()), (-1, 2)).T)
            problem = Problem(system, unknowns, dataset.outputs, noise_model(system), dataset.records)
            self._last = on_solver(problem, rtol=_RTOL)
        by_name = {names[name]: value for name, value in values.items()}
        groups = np.arange(len(dataset.records))
        return (
            self._last,
            np.tile([float(by_name[name]) for name in self._last.unknowns.names], (len(groups), 1)),
            groups,
        )

    def __reduce__(self) -> tuple[type, tuple[Petab]]:
        return PetabProblem, (self.petab,)

    def __repr__(self) -> str:
        counts = len(self.estimated), len(self.petab.dataset.records), len(self.petab.measurements)
        return "PetabProblem({!r}, {} unknowns, {} experiments, {} measurements)".format(self.system.name, *counts)
