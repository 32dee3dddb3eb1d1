"""The result of a fit, as `predict` and the controller take it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..surrogate.support.errors import InputError, suggest
from ..surrogate.support.files import read_text

MAX_FILE_BYTES = 200 * 2**20


@dataclass(frozen=True)
class Prior:
    """`values` holds every parameter, and each starting value under a name like `hare(0)`.

    `duration` is the time from `t0` to the last row of the data.
    """

    values: dict[str, float]
    t0: float
    duration: float
    _covariance: dict[str, dict[str, float]]

    def covariance(self, names: Sequence[str]) -> np.ndarray:
        """Zero for what was fixed or known, and NaN for what has no standard error."""
        for name in names:
            if name not in self.values:
                raise InputError(
                    f"The fit has no value for {name}; it is of another model. {suggest(name, self.values)}"
                )
        rows = [[self._covariance.get(a, {}).get(b, 0.0) for b in names] for a in names]
        return np.reshape(rows, (len(names), len(names)))


def load_prior(source: Any, group: str | None = None) -> Prior:
    """`source` is a result of `fit`, its `to_dict()`, or the path of the JSON that `tmpinn fit` wrote."""
    if isinstance(source, Prior):
        return source
    is_path = isinstance(source, str | os.PathLike)
    text = read_text(source, MAX_FILE_BYTES, "result of a fit") if is_path else ""
    try:
        report = json.loads(text) if is_path else source if isinstance(source, Mapping) else source.to_dict()
        if groups := report.get("groups"):
            if str(group) not in groups:
                raise InputError(f"The fit has groups; choose one. {suggest(str(group or ''), groups)}")
            report = groups[str(group)]
        if report.get("status") == "failed":
            raise InputError("That fit failed, so it has no estimates; use another.")
        starts = {f"{state}(0)": value for state, value in report.get("initial_state", {}).items()}
        values = {
            name: float(value) for name, value in (starts | report.get("fixed", {}) | report["estimates"]).items()
        }
        covariance = {
            a: {b: np.nan if value is None else float(value) for b, value in row.items()}
            for a, row in report["covariance"].items()
        }
        return Prior(values, float(report.get("t0", 0.0)), float(report.get("duration", 0.0)), covariance)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        name = os.fspath(source) if is_path else "The prior"
        raise InputError(f"{name} is not the result of a fit; write one with `tmpinn fit ... -o FILE`.") from None
