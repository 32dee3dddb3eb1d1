"""The result of a fit as text."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ...control.fitting.result import FitResult
from ..output import print_table

if TYPE_CHECKING:
    from ...control.uncertainty.linear import Estimate

_MOST_CORRELATIONS = 12


def print_fit(result: Estimate) -> None:
    if isinstance(result, FitResult) and result.groups:
        _print_groups(result)
    else:
        print_estimate(result)
    if isinstance(result, FitResult) and result.search["flow"] == "surrogate":
        moved, left = result.search["finish_moved"], result.search["left_domain"]
        distance = f"{moved:.2g}" if moved >= 0.01 else "under 0.01"
        print(f"Searched on the surrogate; the true equations then moved the estimates {distance} standard errors.")
        if left:
            print(f"{left:.1%} of the trial trajectories left its domain and ran on Solver.")


def print_estimate(estimate: Estimate) -> None:
    _print_unknowns(estimate)
    names = [name for name in estimate.estimates if name not in estimate.unidentified]
    if 1 < len(names) <= _MOST_CORRELATIONS and estimate.residual_scale > 0:
        table = estimate.to_dict()["correlations"]
        rows = [
            [a, *(f"{table[a][b]:5.2f}" if j < i else "" for j, b in enumerate(names[:-1]))]
            for i, a in enumerate(names)
        ]
        print_table([["correlation", *names[:-1]], *rows[1:]])
        print()
    _print_totals(estimate)


def _print_unknowns(estimate: Estimate) -> None:
    methods = {method: intervals for method, intervals in estimate.intervals.items() if intervals}
    rows: list[list[Any]] = [["", "estimate", "std. error", *(f"95% {method}" for method in methods), ""]]
    for name, value in estimate.estimates.items():
        intervals = [_interval(intervals.get(name)) for intervals in methods.values()]
        rows.append([name, value, _number(estimate.standard_errors[name]), *intervals, _remark(estimate, name)])
    rows += [[name, value, "", *[""] * len(methods), "fixed"] for name, value in estimate.fixed.items()]
    if len(rows) > 1:
        print_table(rows)
        print()


def _print_totals(estimate: Estimate) -> None:
    cost = "Deviance" if getattr(estimate, "noise", "") == "poisson" else "SSE"
    counts = f"{estimate.observations} measurements, {estimate.degrees_of_freedom} degrees of freedom"
    print(f"{cost} {estimate.sse:.6g} from {counts}.")
    if estimate.status == "not converged":
        print("The fit did not converge: these are the best values that it reached.")
    for other in estimate.other_minima:
        values = ", ".join(f"{name} = {value:.4g}" for name, value in other["estimates"].items())
        print(f"Another minimum, {cost} {other['sse']:.6g}: {values}")
    for note in estimate.notes:
        print(note)


def _print_groups(result: FitResult) -> None:
    fitted = next(fit for fit in result.groups.values() if fit.estimates)
    names = [name for name in fitted.estimates if name not in result.estimates]
    methods = [method for method in fitted.intervals if method != "linear"]
    headings = [heading for name in names for heading in (name, "std. error", *(f"95% {m}" for m in methods))]
    rows: list[list[Any]] = [["group", *headings, "SSE", ""]]
    for label, fit in result.groups.items():
        if fit.status == "failed":
            rows.append([label, *["-"] * (len(headings) + 1), f"failed: {fit.notes[0]}"])
            continue
        cells: list[Any] = []
        for name in names:
            cells += [fit.estimates[name], _number(fit.standard_errors[name])]
            cells += [_interval(fit.intervals.get(method, {}).get(name)) for method in methods]
        remarks = [f"{name} {remark}" for name in names if (remark := _remark(fit, name))]
        remarks += [fit.status] * (fit.status != "converged")
        if not result.estimates:
            remarks += [f"another minimum at {other['sse']:.6g}" for other in fit.other_minima[:1]]
        rows.append([label, *cells, fit.sse, "; ".join(remarks + fit.notes)])
    print_table(rows)
    print()
    _print_unknowns(result)
    _print_totals(result)


def _remark(estimate: Estimate, name: str) -> str:
    remarks = ["not identified by the data"] * (name in estimate.unidentified)
    if name in estimate.on_bound:
        remarks.append(f"on its {estimate.on_bound[name]} bound")
    return ", ".join(remarks)


def _number(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "-"


def _interval(edges: tuple[float, float] | None) -> str:
    if edges is None or math.isnan(edges[0]):
        return "-"
    # Enough digits to show the width, however narrow.
    digits = 3 + min(max(0, round(math.log10((max(map(abs, edges)) or 1) / (edges[1] - edges[0] or 1)))), 9)
    return f"{edges[0]:.{digits}g} to {edges[1]:.{digits}g}"
