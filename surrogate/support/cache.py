"""The content-addressed cache of trained surrogates and compiled kernels.

Entries appear atomically and carry a checksum, so processes can share the folder without locks.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from .errors import InputError
from .files import write_atomically


def cache_folder() -> Path:
    return Path(os.environ.get("TMPINN_CACHE") or platformdirs.user_cache_dir("tmpinn"))


@functools.cache
def _source_digest() -> bytes:
    """Part of a key, so that no entry outlives the code that made it."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def cached(kind: str, key: str, build: Callable[[], bytes], by_source: bool = True) -> bytes:
    """Without `by_source`, the key alone must determine the content."""
    name = hashlib.sha256((_source_digest() if by_source else b"") + key.encode()).hexdigest()
    path = cache_folder() / kind / name
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[32:]).digest() == entry[:32]:
            return entry[32:]
    content = build()
    # A full or read-only cache costs time, and must not cost the result.
    with contextlib.suppress(OSError, InputError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(content).digest() + content)
    return content
