"""What `sample` returns."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..fitting.result import FitResult
from .diagnostics import Diagnostics


@dataclass(eq=False)
class Posterior:
    """`chains` is `(chain, draw, unknown)`, for the unknowns in `names`. Its first `count` draws are `draws`.

    `fit` is the optimum that the sampler started from. With groups, each group's own unknowns are named like `k[7]`,
    and `groups` holds a result for each, under the plain names.
    """

    names: list[str]
    chains: np.ndarray = field(repr=False)
    count: int
    diagnostics: Diagnostics = field(repr=False)
    fit: FitResult = field(repr=False)
    groups: dict[str, Posterior] = field(default_factory=dict, repr=False)

    @cached_property
    def draws(self) -> pd.DataFrame:
        """Equally weighted and nearly independent, with a column for each unknown."""
        return pd.DataFrame(self.chains.swapaxes(0, 1).reshape(-1, len(self.names))[: self.count], columns=self.names)

    def summary(self) -> pd.DataFrame:
        """A row for each unknown: mean, standard deviation, median, central 95% interval and diagnostics."""
        values = self.chains.reshape(-1, len(self.names))
        low, median, high = np.quantile(values, [0.025, 0.5, 0.975], axis=0)
        columns = {"mean": values.mean(axis=0), "sd": values.std(axis=0, ddof=1), "low": low, "median": median}
        return pd.DataFrame(columns | {"high": high} | self.diagnostics._asdict(), index=self.names)

    def to_arviz(self) -> Any:
        """An `InferenceData` with the chains as its posterior."""
        # It announces its next major version as it loads.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            import arviz

        return arviz.from_dict(posterior=dict(zip(self.names, np.moveaxis(self.chains, 2, 0), strict=True)))

    def to_dict(self) -> dict[str, Any]:
        """The saved form of the fit, with `draws` and their summary as `posterior`."""
        report = self.fit.to_dict() | {"posterior": self.summary().to_dict("index")}
        for label, own in self.groups.items():
            report["groups"][label]["draws"] = own.draws.to_dict("list")
        return report if self.groups else report | {"draws": self.draws.to_dict("list")}
