"""The result of the sampler as text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..output import print_table
from .fit import format_interval, print_reading

if TYPE_CHECKING:
    from ...control.sampling.posterior import Posterior

_MOST_NAMES = 8


def print_posterior(result: Posterior) -> None:
    print_reading(result.fit)
    rows: list[list[Any]] = [["", "mean", "std. dev.", "median", "95% interval", "R-hat", "effective draws"]]
    for name, row in result.summary().iterrows():
        interval, checks = format_interval((row["low"], row["high"])), [f"{row['r_hat']:.3f}", f"{row['ess_bulk']:.0f}"]
        rows.append([name, row["mean"], f"{row['sd']:.3g}", row["median"], interval, *checks])
    print_table(rows)
    print(f"\n{result.count:,} draws from {len(result.chains)} chains, which passed their diagnostics.")
    declared = {key.replace(" ", "") for key in (result.fit.model or {}).get("priors", {})}
    if flat := list(dict.fromkeys(name for full in result.names if (name := full.partition("[")[0]) not in declared)):
        listed = ", ".join(flat[:_MOST_NAMES]) + ", ..." * (len(flat) > _MOST_NAMES)
        print(f"The prior is uniform over the range of {listed}.")
    for note in result.fit.notes:
        print(note)
