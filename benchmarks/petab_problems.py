"""Evaluates PEtab's test suite, or published problems, at their nominal values.

    python benchmarks/petab_problems.py suite [FOLDER]
    python benchmarks/petab_problems.py published [FOLDER] [--only NAME ...]

The suite's cases state their answers. A published problem is compared with the simulation table that comes with it.
"""

import argparse
import time
from pathlib import Path

from common import SHARED, pin_to_one_core, show

pin_to_one_core()

import numpy as np
import pandas as pd
import yaml

from tmpinn.control import load_petab
from tmpinn.surrogate import InputError, SolverError


def check_case(path):
    problem, right = load_petab(path), yaml.safe_load(path.with_name(f"{path.stem}_solution.yaml").read_text())
    expected = pd.concat(pd.read_csv(path.with_name(name), sep="\t") for name in right["simulation_files"])
    errors = {
        "simulation": np.abs(problem.simulate().simulation.to_numpy() - expected.simulation.to_numpy()).max(),
        "log-likelihood": abs(problem.log_likelihood() - right["llh"]),
    }
    if "log_prior" in right:
        errors["prior"] = max(abs(problem.log_prior()[name] - value) for name, value in right["log_prior"].items())
    wrong = [f"{name} off by {error:.3g}" for name, error in errors.items() if not error <= right["tol_llh"]]
    return "; ".join(wrong) or "passed"


def suite(folder, only):
    outcomes = {}
    for path in sorted((folder or SHARED / "petab" / "suite").glob("**/_????.yaml")):
        name = "/".join(path.parts[-3:-1])
        if not only or name in only:
            try:
                outcomes[name] = check_case(path)
            except (InputError, SolverError) as error:
                outcomes[name] = str(error)
    failed = [row for row in outcomes.items() if row[1] != "passed"]
    show(f"{len(outcomes) - len(failed)} of {len(outcomes)} cases passed", ["Case", "Fault"], failed)


def deviation(folder, simulated):
    """The largest difference from the published simulation, as a share of each observable's largest value."""
    tables = [pd.read_csv(path, sep="\t") for path in folder.glob("simulat*.tsv")]
    if not tables or len(tables[0]) != len(simulated):
        return None
    column = "simulation" if "simulation" in tables[0] else "measurement"
    keys = [key for key in ("observableId", "simulationConditionId", "time") if key in tables[0]]
    ours, theirs = (table.sort_values([*keys, c]) for table, c in ((simulated, "simulation"), (tables[0], column)))
    scale = theirs[column].abs().groupby(theirs.observableId).transform("max").to_numpy()
    return float(np.nanmax(np.abs(ours.simulation.to_numpy() - theirs[column].to_numpy()) / np.maximum(scale, 1e-300)))


def published(folder, only):
    rows = []
    for home in sorted(path for path in (folder or SHARED / "petab" / "problems").iterdir() if path.is_dir()):
        if only and not home.name.startswith(tuple(only)):
            continue
        began, path = time.process_time(), home / f"{home.name}.yaml"
        try:
            problem = load_petab(path if path.exists() else home / "problem.yaml")
            sizes = [len(problem.system.states), len(problem.estimated)]
            found = [f"{-problem.log_likelihood():.3f}", deviation(home, problem.simulate())]
        except (InputError, SolverError) as error:
            sizes, found = [None, None], [str(error), None]
        rows.append([home.name, *sizes, *found, time.process_time() - began])
        print(*rows[-1], flush=True)
    show("Problems", ["Problem", "States", "Unknowns", "-log L", "Deviation", "CPU s"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["suite", "published"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+", default=[])
    arguments = parser.parse_args()
    {"suite": suite, "published": published}[arguments.part](arguments.folder, arguments.only)
