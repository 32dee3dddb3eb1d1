"""Keeps compiled procedures and other costly results in the cache, so that a later process builds no graph at all.

Each key must hold all that its result depends on, besides the code of tmpinn.
"""

from collections.abc import Callable
from pathlib import Path

from ..surrogate.native.executable import Executable
from ..surrogate.support.cache import source_digest
from ..surrogate.symbolic.procedure import Module


def versioned(key: str) -> str:
    """The cache itself knows only the code of `surrogate`."""
    return f"{source_digest(Path(__file__).parent).hex()} {key}"


def stored(key: str | None, build: Callable[[], Module]) -> Executable:
    """With no key, the module is traced each time."""
    return Executable.cached(key and versioned(key), build)
