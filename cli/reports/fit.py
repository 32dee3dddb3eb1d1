"""The result of a fit as text."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ...control.data.times import Reading
from ..output import print_table

if TYPE_CHECKING:
    from ...control.fitting.result import FitResult

_MOST_CORRELATIONS = 12
# With more groups than this and nothing of their own to show, only the troubled ones are listed.
_MOST_BARE_GROUPS = 20
_REJECTED = {
    "level": "outputs weighted",
    "spread": "weighted by its scatter",
    "poisson": "overdispersed",
    "independence": "correlated residuals",
    "sigma": "residuals exceed sigma",
}


def print_reading(result: FitResult) -> None:
    if result.data:
        print(Reading(**result.data), end="\n\n")


def print_fit(result: FitResult) -> None:
    print_reading(result)
    if result.groups:
        _print_groups(result)
    else:
        print_estimate(result)
    if result.search.get("flow") == "surrogate":
        moved, left = result.search["finish_moved"], result.search["left_domain"]
        distance = f"{moved:.2g}" if moved >= 0.01 else "under 0.01"
        print(f"Searched on the surrogate; the true equations then moved the estimates {distance} standard errors.")
        if left:
            print(f"{left:.1%} of the trial trajectories left its domain and ran on Solver.")


def print_estimate(estimate: FitResult) -> None:
    _print_unknowns(estimate)
    names = [name for name in estimate.estimates if name not in estimate.unidentified]
    if 1 < len(names) <= _MOST_CORRELATIONS and estimate.status != "failed" and estimate.residual_scale > 0:
        table = estimate.by_names(estimate.correlations)
        rows = [
            [a, *(f"{table[a][b]:5.2f}" if j < i else "" for j, b in enumerate(names[:-1]))]
            for i, a in enumerate(names)
        ]
        print_table([["correlation", *names[:-1]], *rows[1:]])
        print()
    _print_totals(estimate)


def _print_unknowns(estimate: FitResult) -> None:
    methods = {method: intervals for method, intervals in estimate.intervals.items() if intervals}
    rows: list[list[Any]] = [["", "estimate", "std. error", *(f"95% {method}" for method in methods), ""]]
    for name, value in estimate.estimates.items():
        intervals = [format_interval(intervals.get(name)) for intervals in methods.values()]
        rows.append([name, value, _number(estimate.standard_errors[name]), *intervals, _remark(estimate, name)])
    rows += [[name, value, "", *[""] * len(methods), "fixed"] for name, value in estimate.fixed.items()]
    if len(rows) > 1:
        print_table(rows)
        print()


def _print_totals(estimate: FitResult) -> None:
    counts = f"{estimate.observations} measurements, {estimate.degrees_of_freedom} degrees of freedom"
    if estimate.noise == "declared":
        print(f"Log-likelihood {estimate.log_likelihood:.6g} from {counts}.", *_criteria(estimate))
    else:
        print(f"{_cost_name(estimate)} {estimate.sse:.6g} from {counts}.")
        if math.isfinite(estimate.log_likelihood):
            print(f"Log-likelihood {estimate.log_likelihood:.6g}.", *_criteria(estimate))
    if estimate.status == "not converged":
        print("The fit did not converge: these are the best values that it reached.")
    elif estimate.status == "failed":
        print("The fit failed: these values are where it ended, and are no estimates.")
    for other in estimate.other_minima:
        values = ", ".join(f"{name} = {value:.4g}" for name, value in other["estimates"].items())
        print(f"Another minimum, {_height(estimate, other)}: {values}")
    for note in estimate.notes:
        print(note)


def _criteria(result: FitResult) -> list[str]:
    return [f"AIC {result.aic:.6g}, BIC {result.bic:.6g}."] if math.isfinite(result.aic) else []


def _cost_name(result: FitResult) -> str:
    return {"poisson": "Deviance", "declared": "log-likelihood"}.get(result.noise, "SSE")


def _height(result: FitResult, other: dict[str, Any]) -> str:
    """Under weights or priors, a minimum with a lower sum of squares may still be the less likely."""
    if result.noise == "declared" or other["sse"] < result.sse * (1 - 1e-4):
        return f"lower by {other['above'] / 2:.4g} in log probability"
    return f"{_cost_name(result)} {other['sse']:.6g}"


def _print_groups(result: FitResult) -> None:
    fitted = next(fit for fit in result.groups.values() if fit.estimates)
    names = [name for name in fitted.estimates if name not in result.estimates]
    methods = [method for method in fitted.intervals if method != "linear"]
    headings = [heading for name in names for heading in (name, "std. error", *(f"95% {m}" for m in methods))]
    rows: list[list[Any]] = [["group", *headings, _cost_name(result), ""]]
    for label, fit in result.groups.items():
        if fit.status == "failed":
            rows.append([label, *["-"] * (len(headings) + 1), f"failed: {fit.notes[0]}"])
            continue
        cells: list[Any] = []
        for name in names:
            cells += [fit.estimates[name], _number(fit.standard_errors[name])]
            cells += [format_interval(fit.intervals.get(method, {}).get(name)) for method in methods]
        remarks = [f"{name} {remark}" for name in names if (remark := _remark(fit, name))]
        remarks += [fit.status] * (fit.status != "converged")
        if not result.estimates:
            remarks += [f"another minimum, {_height(fit, other)}" for other in fit.other_minima[:1]]
            remarks += [_REJECTED[assumption] for assumption in fit.rejected] or fit.notes
        if names or remarks or len(result.groups) <= _MOST_BARE_GROUPS:
            rows.append([label, *cells, fit.log_likelihood if fit.noise == "declared" else fit.sse, "; ".join(remarks)])
    if len(rows) > 1:
        print_table(rows)
        print()
    _print_unknowns(result)
    _print_totals(result)


def _remark(estimate: FitResult, name: str) -> str:
    remarks = ["not identified by the data"] * (name in estimate.unidentified)
    if name in estimate.on_bound:
        remarks.append(f"on its {estimate.on_bound[name]} bound")
    return ", ".join(remarks)


def _number(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "-"


def format_interval(edges: tuple[float, float] | None) -> str:
    if edges is None or math.isnan(edges[0]):
        return "-"
    low, high = edges
    size, width = max(abs(low), abs(high)), high - low
    if not (0 < width < math.inf):
        return f"{low:.6g} to {high:.6g}"
    # An interval over decades needs its ends to three figures. Any other needs its width to two or three.
    decimals = min(2 - math.floor(math.log10(width)), 11 - math.floor(math.log10(size)))
    if 0 < 10 * low < high or not 1e-3 <= size < 1e6:
        digits = 3 + min(max(0, math.floor(math.log10(size / width))), 9)
        return f"{low:.{digits}g} to {high:.{digits}g}"
    return f"{low:.{max(decimals, 0)}f} to {high:.{max(decimals, 0)}f}"
