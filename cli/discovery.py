"""What `tmpinn discover` prints and draws."""

import math
import re

from ..control.discovery.result import Discovery, RunnerUp
from .output import free_name, panels, print_table, save_picture

_MOST_RUNS, _MOST_OUTPUTS = 6, 6


def print_discovery(result: Discovery) -> None:
    print(f"{result.data}\n")
    for state, formula in result.equations.items():
        print(f"{state}' = {_rounded(formula)}")
    print()
    if not any(result.terms.values()):
        print(
            "The data support no further term." if result.estimates else "The data support no term at all.", end="\n\n"
        )
    if result.estimates:
        terms = [f"{term} in {state}'" for state, own in result.terms.items() for term in own]
        meanings = [""] * (len(result.estimates) - len(terms)) + terms
        errors = [f"{error:.2g}" if math.isfinite(error) else "-" for error in result.standard_errors.values()]
        rows = zip(result.estimates, result.estimates.values(), errors, meanings, strict=True)
        print_table([("", "estimate", "std. error", "term"), *rows])
        print()
    if result.runners_up:
        print_table([("Runners-up", "odds against"), *((_change(r), _odds(r.gap)) for r in result.runners_up)])
        print()
    if result.decided:
        print("The data favour this model over all the others that were tried.")
    else:
        print("The data cannot decide between this model and the first runner-up. Add runs from other starts.")
    for note in result.notes:
        print(note)


def _rounded(formula: str) -> str:
    return re.sub(r"(?<![\w.])\d+\.\d{3,}", lambda number: f"{float(number[0]):.4g}", formula)


def _change(other: RunnerUp) -> str:
    changes = [("with", other.adds), ("without", other.drops)]
    parts = [f"{word} " + ", ".join(f"{term} in {state}'" for state, term in terms) for word, terms in changes if terms]
    return "  " + "; ".join(parts)


def _odds(gap: float) -> str:
    digits = gap / 2 / math.log(10)
    return f"{float(f'{10**digits:.2g}'):,g} to 1" if digits < 5 else f"1e{digits:.0f} to 1"


def draw_discovery(result: Discovery, name: str, as_json: bool) -> str:
    fitted = result.fitted
    runs, outputs = list(fitted["run"].unique())[:_MOST_RUNS], list(fitted["output"].unique())[:_MOST_OUTPUTS]
    figure, axes = panels(len(runs) * len(outputs), f"{name}: the data and the discovered model", len(outputs))
    for axis, (run, output) in zip(axes, ((run, output) for run in runs for output in outputs), strict=True):
        own = fitted[(fitted["run"] == run) & (fitted["output"] == output)]
        axis.plot(own["t"], own["measured"], ".", color="0.4", markersize=5 if len(own) < 100 else 3)
        for _, piece in own.groupby("piece"):
            axis.plot(piece["t"], piece["fitted"], color="C0")
        axis.set(xlabel="t", ylabel=output, title=f"run {run}" if run else "")
    return save_picture(figure, free_name(f"{name}-discovery.png"), as_json)
