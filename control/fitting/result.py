"""What `fit` returns, and the JSON in which it is saved."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...surrogate.support.errors import InputError
from ..saved_fit import FORMAT, VERSION
from ..uncertainty.linear import Estimate

if TYPE_CHECKING:
    import pandas as pd


class Source(Protocol):
    """Where a result came from, so that it can give its curves."""

    def residuals(self, result: FitResult) -> pd.DataFrame: ...

    def curves(self, result: FitResult) -> pd.DataFrame: ...

    def saved(self, result: FitResult) -> dict[str, Any] | None:
        """What a forecast needs from this fit besides the report."""


@dataclass
class FitResult(Estimate):
    """With groups, `groups` holds a result for each, `sse` their total, and `estimates` what they share.

    The data last for `duration` from the clock `t0`. With dates, `start_date` is the day from which that counts.
    `data` says what was read. `rejected` lists the assumptions about the noise that the residuals did not bear out.
    `wild` lists the measurements that were left out. `search` says what the search ran on.
    `model` and `options` repeat the fit on the saved tables.
    """

    log_likelihood: float = np.nan
    aic: float = np.nan
    bic: float = np.nan
    initial_state: dict[str, float] = field(default_factory=dict)
    t0: float = 0.0
    duration: float = 0.0
    start_date: str | None = None
    noise: str = "additive"
    rejected: list[str] = field(default_factory=list)
    wild: list[dict[str, Any]] = field(default_factory=list)
    objective: float | None = None
    data: dict[str, Any] | None = field(default=None, repr=False)
    search: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, FitResult] = field(default_factory=dict, repr=False)
    model: dict[str, Any] | None = field(default=None, repr=False)
    options: dict[str, Any] | None = field(default=None, repr=False)
    source: Source | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The saved form, which `load_prior` reads."""
        return {"format": FORMAT, "version": VERSION} | self._report()

    def _report(self, inherited: tuple[str, ...] = ()) -> dict[str, Any]:
        left_out = ("source", "groups", *inherited)
        report = {key: value for key, value in super().to_dict().items() if key not in left_out and value is not None}
        report |= (self.source and self.source.saved(self)) or {}
        groups = {label: fit._report(("data", "model", "options")) for label, fit in self.groups.items()}
        return report | ({"groups": groups} if groups else {})

    def residuals(self) -> pd.DataFrame:
        """A row for each measurement: `t`, `output`, `measured`, `fitted`, and two residuals.

        `residual` is on the noise's scale, and `standardised` is in units of the noise as it was estimated.
        """
        if self.groups:
            import pandas as pd

            frames = {label: fit.residuals() for label, fit in self.groups.items() if fit.source}
            return pd.concat(frames, names=["group", None]).reset_index("group").reset_index(drop=True)
        return self._source().residuals(self)

    def curves(self) -> pd.DataFrame:
        """Each measured output on a fine grid: `t`, `output`, `fitted`, and two linearised 95% bands.

        `low` and `high` bound the true curve. `new_low` and `new_high` bound a new measurement.
        """
        return self._source().curves(self)

    def _source(self) -> Source:
        if self.source is None:
            raise InputError("Only a fit of one group that has estimates has curves; take one from result.groups.")
        return self.source
