"""PEtab problems, versions 1 and 2, translated into a `System` and a `Dataset`."""

import os
from typing import Any


def is_petab(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith((".yaml", ".yml"))
