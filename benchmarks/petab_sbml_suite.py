"""Runs the time courses of the SBML test suite. Each must match, or be refused by name.

python benchmarks/petab_sbml_suite.py sbml-test-suite/cases/semantic [CASE ...]
"""

import argparse
import collections
import re
from pathlib import Path

from common import pin_to_one_core, show

pin_to_one_core()

import libsbml
import numpy as np
import pandas as pd

from tmpinn.surrogate import InputError, Solver, SolverError, System
from tmpinn.surrogate.model.scope import CLOCK
from tmpinn.surrogate.symbolic.graph import Function, variable


def settings_of(folder):
    lines = (folder / f"{folder.name}-settings.txt").read_text().splitlines()
    return {key: re.findall(r"[^\s,]+", value) for key, _, value in (line.partition(":") for line in lines)}


def states_at(system, start, times):
    flow = Solver(system, rtol=1e-10, atol=1e-14 * min(np.abs(start).max(), 1) or 1e-16).compile()
    return flow(start, np.empty(0), times)


def simulated(path, settings, times):
    """The suite asks for some species as amounts and others as concentrations, whatever their names stand for."""
    system = System.load(path)
    start = Function([], list(system.initial.values())).on_arrays()
    states = np.asarray(states_at(system, start, times))
    document = libsbml.readSBML(str(path))
    if document.isPackageEnabled("comp"):
        options = libsbml.ConversionProperties()
        options.addOption("flatten comp", True)
        options.addOption("performValidation", False)
        document.convert(options)

    def node(name):
        found = system.names.get(f"{name}_") if name == "t" else system.names.get(name)
        if found is None:
            raise InputError("A value that is infinite or undefined is not supported")
        return found

    columns = []
    for name in settings["variables"]:
        value, species = node(name), document.getModel().getSpecies(name)
        if species is not None and species.getHasOnlySubstanceUnits() != (name not in settings["concentration"]):
            size = node(species.getCompartment())
            value = value / size if species.getHasOnlySubstanceUnits() else value * size
        columns.append(value)
    return Function([*map(variable, system.states), CLOCK], columns).on_arrays(states.T, [times]).T


def outcome(folder):
    settings = settings_of(folder)
    if not settings["duration"]:
        return "not a time course", ""
    expected = pd.read_csv(folder / f"{folder.name}-results.csv").to_numpy(float)[:, 1:]
    start, duration, steps = (float(settings[key][0]) for key in ("start", "duration", "steps"))
    times = start + duration * np.arange(steps + 1) / steps
    try:
        found = simulated(max(folder.glob("*-sbml-l*.xml")), settings, times)
    except InputError as error:
        return "refused", str(error).partition(".xml: ")[2] or str(error)
    except SolverError as error:
        return "failed with an error", str(error)
    relative, absolute = float(settings["relative"][0]), float(settings["absolute"][0])
    close = np.isclose(found, expected, relative, absolute, equal_nan=True)
    if close.all():
        return "matched", ""
    row, column = np.argwhere(~close)[0]
    where = f"{settings['variables'][column]}({times[row]:g}) = {found[row, column]:g}, not {expected[row, column]:g}"
    return "WRONG", f"{where}; {(~close).sum()} of {close.size} values"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("cases", nargs="*", help="by default all")
    arguments = parser.parse_args()
    counts, reasons = collections.Counter(), collections.Counter()
    for folder in [arguments.suite / case for case in arguments.cases] or sorted(arguments.suite.glob("0*")):
        kind, detail = outcome(folder)
        counts[kind] += 1
        if kind == "refused":
            reasons[re.sub(r"(events?|reaction) \S+( and \S+)?", r"\1", detail.partition(" is not supported")[0])] += 1
        elif detail:
            print(folder.name, kind, detail, flush=True)
    show("Time courses", ["Outcome", "Cases"], counts.most_common())
    show("Refusals", ["Reason", "Cases"], reasons.most_common())


if __name__ == "__main__":
    main()
