"""Regenerates the paper's Tables 1 to 4, its trajectory plots and its plots of error against time.

    python benchmarks/paper.py [--systems duffing sir] [--seed 0]

Exits with 1 if our tm-pinn is less accurate than the paper's in any cell.
"""

import argparse
import sys
from collections import defaultdict

import numpy as np
from common import geometric_mean, table
from paper_tables import LARGER, SEVEN, TABLES

from tmpinn.cli.output import panels, save_picture
from tmpinn.surrogate import Solver, System, train
from tmpinn.surrogate.measure.sampling import as_call, draw

TRAJECTORIES = 1_000
TIMES_A_SECOND = 10
MEASURES = {"MAE": lambda errors: np.abs(errors).mean(), "RMSE": lambda errors: np.sqrt(np.square(errors).mean())}
BESIDE = ("Taylor polynomial", "default")
COLOURS = {name: f"C{i}" for i, name in enumerate(("pinn", "ho-pinn", "tm-pinn", "tm-pinn-nq", *BESIDE))}


class Experiment:
    """One system's test trajectories, by the solver and by each method that the paper tried on it."""

    def __init__(self, name, seed):
        self.system = system = System.load(name)
        methods = dict.fromkeys(m for printed in TABLES.values() if name in printed.systems for m in printed.printed)
        flows = {method: train(system, method=method, seed=seed) for method in methods}
        flows |= zip(BESIDE, (flows["tm-pinn"].without_network(), train(system, seed=seed)), strict=True)
        self.times = np.arange(round(system.horizon * TIMES_A_SECOND) + 1) / TIMES_A_SECOND
        rows = as_call(draw(flows["default"].domain, TRAJECTORIES, np.random.default_rng([seed, 1])))
        self.exact = Solver(system, rtol=1e-10).compile()(t=self.times, **rows)
        self.states = {method: flow.compile()(t=self.times, **rows) for method, flow in flows.items()}

    def error(self, measure, method, until):
        return MEASURES[measure]((self.states[method] - self.exact)[:, self.times <= until])

    def typical(self):
        """The trajectory on which tm-pinn has its median error."""
        return np.abs(self.states["tm-pinn"] - self.exact).mean(axis=(1, 2)).argsort()[TRAJECTORIES // 2]


def print_tables(experiments):
    """Returns, for each method, the paper's error over ours in each cell."""
    gains = defaultdict(dict)
    for number, (measure, systems, printed) in TABLES.items():
        names, rows = [name for name in systems if name in experiments], []
        for until in range(1, len(printed["tm-pinn"]) + 1):
            for method in (*printed, *BESIDE):
                rows.append([f"{until} s", method])
                for name in names:
                    ours = experiments[name].error(measure, method, until)
                    cell = f"{ours:.2g}"
                    if method in printed:
                        theirs = printed[method][until - 1][systems.index(name)]
                        gains[method][measure, name, until] = theirs / ours
                        cell = f"{cell} ({theirs:g})" if ours <= theirs else f"**{cell}** ({theirs:g})"
                    rows[-1].append(cell)
        if names:
            print(f"Table {number}: {measure}, ours (the paper's); bold where ours is worse\n")
            print(table(["Up to", "Method", *names], rows), end="\n\n")
    return gains


def plot_trajectories(name, experiment):
    figure, axes = panels(len(experiment.states), f"{name}: the solver (lines) and each method (dots)", automatic=True)
    row = experiment.typical()
    exact = experiment.exact[row]
    margin = 0.3 * np.ptp(exact)
    for axis, (method, states) in zip(axes, experiment.states.items(), strict=True):
        for i, state in enumerate(experiment.system.states):
            axis.plot(experiment.times, exact[:, i], color=f"C{i}", label=state)
            axis.plot(experiment.times, states[row, :, i], ".", color=f"C{i}")
        axis.set(title=method, xlabel="t", ylim=(exact.min() - margin, exact.max() + margin))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    save_picture(figure, f"paper-{name}.png", as_json=True)


def plot_errors(experiments):
    figure, axes = panels(len(experiments), "Mean absolute error against time", automatic=True)
    lines = {}
    for axis, (name, experiment) in zip(axes, experiments.items(), strict=True):
        for method, states in experiment.states.items():
            errors = np.abs(states - experiment.exact).mean(axis=(0, 2))
            (lines[method],) = axis.semilogy(experiment.times[1:], errors[1:], color=COLOURS[method])
        axis.yaxis.set_major_formatter("{x:.0e}")
        axis.set(title=name, xlabel="t")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    save_picture(figure, "paper-errors.png", as_json=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", nargs="+", choices=SEVEN + LARGER, default=SEVEN + LARGER)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    experiments = {name: Experiment(name, options.seed) for name in options.systems}
    gains = {method: list(cells.values()) for method, cells in print_tables(experiments).items()}
    rows = [
        [method, f"{sum(gain >= 1 for gain in cells)} of {len(cells)}", min(cells), geometric_mean(cells)]
        for method, cells in gains.items()
    ]
    print(table(["Method", "Cells at least as accurate", "Least gain", "Geometric mean gain"], rows))
    for name, experiment in experiments.items():
        plot_trajectories(name, experiment)
    plot_errors(experiments)
    return int(min(gains["tm-pinn"]) < 1)


if __name__ == "__main__":
    sys.exit(main())
