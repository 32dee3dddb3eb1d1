"""AMICI with pyPESTO and fides on the published problems, for `petab_fit.py` to compare with.

It needs an environment with `amici pypesto fides petab swig`, and not tmpinn. Results gather in FOLDER/amici.json.

    python benchmarks/petab_peer.py FOLDER compile|gradient|search [--only NAME ...] [--seconds 60]
"""

import logging
import time
import warnings

from common import pin_to_one_core, seconds
from petab_cases import BEST, MARGIN, arguments, problem_file, remember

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


def search(name, options):
    """Random starts, one after another, for as long as the budget lasts."""
    problem, values = imported(name, options.folder, SEARCH_RTOL, SEARCH_ATOL)[0], []
    optimizer, began = FidesOptimizer(verbose=logging.ERROR), time.process_time()
    while time.process_time() - began < options.seconds:
        np.random.seed(len(values))
        result = minimize(problem, optimizer, 1, progress_bar=False, options=OptimizeOptions(allow_failed_starts=True))
        values.append(float(result.optimize_result[0].fval))
    arrived = sum(value <= BEST[name] + MARGIN for value in values)
    return {"starts": len(values), "arrived": arrived, "seconds": time.process_time() - began, "best": min(values)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    parts = {"compile": compile_model, "gradient": gradient, "search": search}
    options = arguments(__doc__, parts)
    for name in options.only:
        remember(options.folder / "amici.json", name, parts[options.part](name, options))
