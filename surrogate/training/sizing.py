"""Chooses the next size to try, in steps or in stages, from the scores of the sizes tried so far."""

import math
from collections.abc import Mapping

import numpy as np

from .settings import SETTINGS


def next_size(scores: Mapping[int, float], margin: float, slope: float) -> int | None:
    """The least size that should pass, if one lies between those that failed and those that passed.

    A score falls as the power `slope` of the size, or more slowly if the trials say so.
    """
    aim = SETTINGS.aim * margin
    failed = max((size for size, score in scores.items() if score > margin), default=0)
    passed = min((size for size, score in scores.items() if score <= margin), default=math.inf)
    nearest, *others = sorted(scores, key=lambda size: abs(math.log(scores[size] / aim + 1e-30)))
    if others and scores[others[0]] < SETTINGS.unstable:
        fall = math.log((scores[others[0]] + 1e-30) / (scores[nearest] + 1e-30)) / math.log(nearest / others[0])
        slope = float(np.clip(fall, slope / 2, slope))
    wanted = nearest * float(np.clip((scores[nearest] / aim) ** (1 / slope), 0.4, 4))
    if failed and scores[failed] > SETTINGS.unstable:
        wanted = max(wanted, math.sqrt(failed * passed)) if passed < math.inf else 2 * failed
    size = max(round(wanted + 0.2), math.ceil(1.05 * failed), 1)
    return size if size < passed else None
