"""AMICI with pyPESTO and fides on the published problems, for `petab_fit.py` to compare with.

It needs an environment with `amici pypesto fides petab swig`, and not tmpinn. Results gather in FOLDER/amici.json.

    python benchmarks/petab_peer.py FOLDER compile|gradient|search|pace [--only NAME ...] [--seconds 60]

`search` counts the evaluations for each start that reaches the best known value. `pace` repeats its first starts to
time an evaluation, so only `gradient` and `pace` need a quiet machine.
"""

import itertools
import logging
import time
import warnings

from common import pin_to_one_core, seconds
from petab_cases import MARGIN, NOMINAL, arguments, problem_file, remember

pin_to_one_core()

import amici.sim.sundials as sundials
import numpy as np
import petab.v1 as petab
from pypesto.optimize import FidesOptimizer, OptimizeOptions, minimize
from pypesto.petab import PetabImporter

# The relative tolerance of our exact solver. AMICI's own absolute one, 1e-16, would only slow it.
RTOL, ATOL = 1e-8, 1e-10
# Its search is faster at these, and still arrives.
SEARCH_RTOL, SEARCH_ATOL = 1e-6, 1e-8


def imported(name, folder, rtol=RTOL, atol=ATOL):
    problem = petab.Problem.from_yaml(problem_file(name))
    if name == "Fiedler":  # AMICI needs an observable for each gel
        petab.flatten_timepoint_specific_output_overrides(problem)
    importer = PetabImporter(problem, output_folder=str(folder / name))
    objective = importer.create_objective_creator().create_objective(verbose=False)
    solver = objective.amici_solver
    solver.set_relative_tolerance(rtol)
    solver.set_absolute_tolerance(atol)
    if name == "Blasi":  # its conservation law makes Newton's method singular
        objective.amici_model.set_steady_state_sensitivity_mode(sundials.SteadyStateSensitivityMode.integrationOnly)
    return importer.create_problem(objective), solver, np.array(importer.petab_problem.x_nominal_free_scaled)


def compile_model(name, options):
    imported(name, options.folder)
    return {}


def gradient(name, options):
    problem, _, nominal = imported(name, options.folder)
    times = {}
    for method in ("forward", "adjoint"):
        problem.objective.amici_solver.set_sensitivity_method(getattr(sundials.SensitivityMethod, method))
        if np.isfinite(problem.objective(nominal, sensi_orders=(0, 1))[1]).all():
            times[method] = seconds(lambda: problem.objective(nominal, sensi_orders=(0, 1)), budget=0.2)
    best = min(times, key=times.get)
    return {"gradient": times[best], "method": best, "nominal": float(problem.objective(nominal))}


def starts(name, options):
    """The value, the evaluations and the seconds of each start, for as long as the budget lasts."""
    problem = imported(name, options.folder, SEARCH_RTOL, SEARCH_ATOL)[0]
    optimizer, began = FidesOptimizer(verbose=logging.ERROR), time.process_time()
    for seed in itertools.takewhile(lambda _: time.process_time() - began < options.seconds, itertools.count()):
        np.random.seed(seed)
        before = time.process_time()
        result = minimize(problem, optimizer, 1, progress_bar=False, options=OptimizeOptions(allow_failed_starts=True))
        run = result.optimize_result[0]
        yield run.fval, run.n_fval or 0, time.process_time() - before


def search(name, options):
    values, evaluations, _ = zip(*starts(name, options), strict=True)
    arrived = int(sum(value <= NOMINAL[name] + MARGIN for value in values))
    return {"starts": len(values), "arrived": arrived, "evaluations": int(sum(evaluations)), "best": float(min(values))}


def pace(name, options):
    _, evaluations, spent = zip(*starts(name, options), strict=True)
    return {"evaluation": sum(spent) / sum(evaluations)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    parts = {"compile": compile_model, "gradient": gradient, "search": search, "pace": pace}
    options = arguments(__doc__, parts)
    for name in options.only:
        remember(options.folder / "amici.json", name, parts[options.part](name, options))
