"""The line in which a fit says what its residuals rejected, and what it did about that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .assessment import Finding
from .scatter import Scatter

_MOST_NAMES, _MOST_WILD_VALUES = 6, 5


def remarks(findings: Sequence[Finding], outputs: Sequence[str], scatter: Scatter, widening: float) -> list[str]:
    """`scatter` has an entry for each output, and `widening` is the largest factor on a standard error."""

    def rejecting(assumption: str) -> list[int]:
        return [finding.output for finding in findings if finding.assumption == assumption]

    def listed(chosen: Sequence[int]) -> str:
        return ", ".join(outputs[i] for i in chosen[:_MOST_NAMES]) + ", ..." * (len(chosen) > _MOST_NAMES)

    clauses, shaped = [], rejecting("spread")
    if rejecting("level") and len(shaped) < len(rejecting("level")):
        clauses.append("the outputs differ in noise, so each is weighted by its own level")
    for trend in dict.fromkeys(_trend(scatter.take(i)) for i in shaped):
        chosen = [i for i in shaped if _trend(scatter.take(i)) == trend]
        clauses.append(f"the scatter of {listed(chosen)} {trend}, so the measurements are weighted by it")
    if chosen := rejecting("poisson"):
        clauses.append(
            f"the counts of {listed(chosen)} scatter more than Poisson's, so they are weighted by their own variance"
        )
    if chosen := rejecting("independence"):
        clauses.append(
            f"those of {listed(chosen)} are correlated in time, so the errors are up to {widening:.2g} times wider"
        )
    lines = [f"Residuals: {'; '.join(clauses)}."] if clauses else []
    if chosen := rejecting("sigma"):
        lines.append(f"The residuals of {listed(chosen)} are far larger than its sigma, so the errors are too small.")
    return lines


def wild_remarks(values: Sequence[Mapping[str, Any]]) -> list[str]:
    if not values:
        return []
    listed = "; ".join(
        "{place}, {output} = {measured:.6g} where the fit has {fitted:.3g}".format(**value)
        for value in values[:_MOST_WILD_VALUES]
    )
    more = f"; and {len(values) - _MOST_WILD_VALUES:,} more" * (len(values) > _MOST_WILD_VALUES)
    return [f"Left out as wild: {listed}{more}. Check the table; --classical keeps every value."]


def _trend(scatter: Scatter) -> str:
    direction = "grows" if scatter.power + scatter.rate > 0 else "shrinks"
    return f"{direction} with {'time' if scatter.rate else 'the value'}"
