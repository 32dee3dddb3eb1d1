"""The content-addressed cache of trained surrogates and compiled kernels.

Entries appear atomically and carry a checksum, so processes can share the folder without locks.
Past its size limit, the entries that have gone unused the longest are removed.
"""

import contextlib
import functools
import hashlib
import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from .errors import InputError, shorten
from .files import remove_abandoned_drafts, write_atomically

DEFAULT_LIMIT_MB = 256
_ENTRIES = "*/" + "[0-9a-f]" * 64
_CHECKSUM_BYTES = 32
# A sweep lists the whole cache, so it frees this share of the limit, and the next waits until that is used up.
_SLACK = 0.1
# For each cache that this process has swept, the bytes that it may still add before it sweeps again.
_room: dict[Path, float] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("TMPINN_CACHE") or platformdirs.user_cache_dir("tmpinn"))


def cache_limit() -> float:
    """In bytes."""
    text = os.environ.get("TMPINN_CACHE_MB") or DEFAULT_LIMIT_MB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 2**20
    raise InputError(f"TMPINN_CACHE_MB must be a number of megabytes, not {shorten(text)}.")


@functools.cache
def source_digest(folder: Path = Path(__file__).parents[1]) -> bytes:
    """Part of a key, so that no entry outlives the code that made it."""
    sources = sorted(folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def cached(kind: str, key: str, build: Callable[[], bytes], by_source: bool = True) -> bytes:
    """Without `by_source`, the key alone must determine the content."""
    name = hashlib.sha256((source_digest() if by_source else b"") + key.encode()).hexdigest()
    folder, limit = cache_folder(), cache_limit()
    path = folder / kind / name
    if (content := _read(path)) is not None:
        with contextlib.suppress(OSError):
            os.utime(path)
        return content
    content = build()
    # A full or read-only cache costs time, and must not cost the result.
    with contextlib.suppress(OSError, InputError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(content).digest() + content)
        _room[folder] = _room.get(folder, 0) - _CHECKSUM_BYTES - len(content)
        if _room[folder] < 0:
            _sweep(folder, (1 - _SLACK) * limit)
            _room[folder] = _SLACK * limit
    return content


def cached_data(kind: str, key: str | None, build: Callable[[], Any]) -> Any:
    """For what JSON can hold. Listings of code shrink tenfold when compressed. With no key, nothing is kept."""
    if key is None:
        return build()
    return json.loads(zlib.decompress(cached(kind, key, lambda: zlib.compress(json.dumps(build()).encode(), 1))))


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[_CHECKSUM_BYTES:]).digest() == entry[:_CHECKSUM_BYTES]:
            return entry[_CHECKSUM_BYTES:]
    return None


def _sweep(folder: Path, size: float) -> None:
    """Keeps the most recently used entries that fit into `size` bytes."""
    entries = []
    for path in folder.glob(_ENTRIES):
        # Another process may be sweeping too.
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    for _, length, path in sorted(entries, reverse=True):
        size -= length
        # The checksum shows that the file is an entry, should the cache share its folder with other files.
        if size < 0 and _read(path) is not None:
            path.unlink(missing_ok=True)
    for kind in {path.parent for *_, path in entries}:
        remove_abandoned_drafts(kind)
