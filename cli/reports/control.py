"""What `tmpinn control` prints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...control.episodes import Episode
from ...surrogate.model.system import System
from ...surrogate.model.task import task_of
from ..output import print_table

# For each count of an `Episode`: its label, and what the agent did about it.
_TROUBLES = {
    "unconverged": ("Not converged", "the best plan so far was used"),
    "infeasible": ("No feasible plan", "the constraints were broken as little as possible"),
    "left_domain": ("Outside the ranges", "that part was computed by the solver"),
    "sensor_faults": ("Faulty readings", "they were missing, frozen or wild, and left out"),
}
_SEEDS_SHOWN = 5


def summarise(system: System, episodes: Sequence[Episode]) -> dict[str, Any]:
    task, n = task_of(system), len(system.states)
    milliseconds = 1e3 * np.concatenate([episode.seconds for episode in episodes])
    returns = [episode.total_reward for episode in episodes]
    excess = np.max([episode.excess for episode in episodes], axis=0)

    def by_name(values: np.ndarray) -> dict[str, float]:
        return dict(zip(system.parameters, values.tolist(), strict=True))

    return {
        "model": system.name,
        "seeds": [episode.seed for episode in episodes],
        "returns": returns,
        "mean_return": float(np.mean(returns)),
        "final_observations": [episode.observations[-1] for episode in episodes],
        "successes": sum(episode.success for episode in episodes) if task.goal else None,
        "breaches": None if np.isnan(excess).any() else sum(episode.breached for episode in episodes),
        "breached_seeds": [episode.seed for episode in episodes if episode.breached],
        "worst_excess": {
            name: float(excess[np.array(task.constraint_names) == name].max()) for name in task.constraint_names
        },
        "step_ms": {
            "mean": milliseconds.mean(),
            "median": np.median(milliseconds),
            "p99": np.percentile(milliseconds, 99),
            "worst": milliseconds.max(),
            "worst_after_first": 1e3 * max(episode.seconds[1:].max(initial=0) for episode in episodes),
        },
        "period": task.period,
        "steps": {
            "total": len(milliseconds),
            **{key: sum(getattr(episode, key) for episode in episodes) for key in ("not_ok", *_TROUBLES)},
        },
        "model_mismatches": sum(not episode.model_fits for episode in episodes),
        "dead_times": [episode.dead_time for episode in episodes],
        "lags": [episode.lag for episode in episodes],
        "estimates": [by_name(episode.estimates[-1, n:]) for episode in episodes],
        "standard_errors": [by_name(episode.standard_errors[-1, n:]) for episode in episodes],
        "parameters": [by_name(episode.parameters) for episode in episodes],
    }


def print_summary(system: System, report: dict[str, Any]) -> None:
    task, returns, times, steps = task_of(system), report["returns"], report["step_ms"], report["steps"]
    count = len(returns)

    def share(number: int) -> str:
        return f"{number} of {count} episodes" if count > 1 else "yes" if number else "no"

    spread = f" on average (from {min(returns):.5g} to {max(returns):.5g})" if count > 1 else ""
    rows = [("Return", f"{report['mean_return']:.5g}{spread}")]
    if task.goal:
        rows.append(("Goal reached", f"{share(report['successes'])} ({', '.join(task.spec.goal)})"))
    if not task.constraints:
        rows.append(("Breaches", "none (the task has no constraints)"))
    elif report["breaches"] is None:
        rows.append(("Breaches", "not known (the environment does not show its state)"))
    else:
        seeds = report["breached_seeds"]
        listed = ", ".join(map(str, seeds[:_SEEDS_SHOWN])) + ", ..." * (len(seeds) > _SEEDS_SHOWN)
        rows.append(("Breaches", share(len(seeds)) + f" (seed {listed})" * (count > 1) if seeds else "none"))
        for name, excess in report["worst_excess"].items():
            rows.append((f"  {name}", f"broken by up to {excess:.3g}" if excess > 0 else f"kept by {abs(excess):.3g}"))
    rows.append(("Step time", f"median {times['median']:.3g} ms, 99th percentile {times['p99']:.3g} ms"))
    worst = f"{times['worst']:.3g} ms ({times['worst_after_first']:.3g} ms after the first)"
    rows.append(("Worst step", f"{worst}; the period is {task.period:.4g} in the model's unit of time"))
    for key, (label, remedy) in _TROUBLES.items():
        if steps[key]:
            rows.append((label, f"{steps[key]} of {steps['total']} steps; {remedy}"))
    for label, key in ("Extra dead time", "dead_times"), ("Extra lag", "lags"):
        if found := [time for time in report[key] if time]:
            rows.append((label, f"{share(len(found))}; about {np.median(found):.3g}, which the model lacks"))
    if report["model_mismatches"]:
        rows.append(("Model error", f"{share(report['model_mismatches'])}; the agent learnt it and planned with it"))
    if count == 1:
        final = zip(system.outputs, report["final_observations"][0], strict=True)
        rows.append(("Last observation", ", ".join(f"{name} = {value:.4g}" for name, value in final)))
    print_table(rows)
    if count == 1 and system.parameters:
        columns = [report[key][0] for key in ("estimates", "standard_errors", "parameters")]
        cells = [[name, *("-" if np.isnan(c[name]) else f"{c[name]:.4g}" for c in columns)] for name in columns[0]]
        print()
        print_table([["parameter", "estimate", "std error", "plant"], *cells])
