"""Keeps the compiled procedures of fits in the cache, so that a later process builds no graph at all."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

from ...surrogate.native.executable import Executable
from ...surrogate.symbolic.procedure import Module


def stored(key: str, build: Callable[[], Module]) -> Executable:
    """`key` must hold all that the module depends on, besides the code of this package."""
    return Executable.cached(f"{_source_digest()} {key}", build)


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
