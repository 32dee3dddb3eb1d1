"""PEtab problems, versions 1 and 2, translated into a `System` and a `Dataset`."""

import os
from typing import Any


def is_petab(model: Any) -> bool:
    """Whether this is the path of a PEtab problem, or what `load_petab` gave."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model).lower().endswith((".yaml", ".yml"))
    return hasattr(model, "petab")
