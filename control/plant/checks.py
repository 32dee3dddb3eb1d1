"""Checks what callers pass at each step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...surrogate.support.errors import InputError, shorten


def vector(what: str, value: Any, names: Sequence[str], finite: bool = True) -> np.ndarray:
    """One number for each name, from a sequence or a dict."""
    try:
        if isinstance(value, dict):
            value = [value[name] for name in names] if len(value) == len(names) else value
        array = np.asarray(() if value is None else value, float).ravel()
        if len(array) == len(names) and (not finite or all(map(math.isfinite, array.tolist()))):
            return array
    except (TypeError, ValueError, KeyError):
        pass
    kind = "finite number" if finite else "number (NaN if missing)"
    raise InputError(f"{what} needs one {kind} for each of [{', '.join(names)}]; got {shorten(value)}.")
