"""Bounded reads and atomic writes."""

import contextlib
import os
import time
import uuid
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

PathLike = str | os.PathLike[str]

_DRAFTS = f".{'[0-9a-f]' * 32}.partial"
# No write takes this long, so an older draft belongs to a process that was killed.
_ABANDONED_AFTER_SECONDS = 300


def read_bytes(path: PathLike, limit: int, kind: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {os.fspath(path)}: {error.strerror}.") from None
    if len(content) > limit:
        raise InputError(f"{os.fspath(path)} is too large: a {kind} may have {limit // 2**20} MB.")
    return content


def read_text(path: PathLike, limit: int, kind: str) -> str:
    try:
        return read_bytes(path, limit, kind).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{os.fspath(path)} is not UTF-8 text; save the {kind} as UTF-8.") from None


def holds_other_work(path: PathLike, *signatures: bytes, within: int | None = None) -> bool:
    """Whether writing to `path` would destroy something: a file that is not empty and has none of `signatures`.

    With `within`, only that many bytes from the start count.
    """
    try:
        content = Path(path).read_bytes() if Path(path).is_file() else b""
    except OSError:
        return True
    return bool(content) and not any(signature in content[:within] for signature in signatures)


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """After a kill or a full disk, `path` holds either what it held before or all of `content`."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    data = content.encode() if isinstance(content, str) else content
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {os.fspath(path)}: it is not a regular file; give a file name.")
        if not _write_unnamed(target, draft, data):
            remove_abandoned_drafts(target.parent)
            with open(draft, "xb") as file:
                _write_to_disk(file, data)
        if draft.exists():
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _write_unnamed(target: Path, draft: Path, data: bytes) -> bool:
    """On Linux a file needs no name until it is whole, so a kill leaves nothing. False where that is not possible.

    The file is then named `target`, or `draft` if the target exists.
    """
    if not hasattr(os, "O_TMPFILE"):
        return False
    try:
        descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except OSError:
        return False
    with open(descriptor, "wb") as file:
        _write_to_disk(file, data)
        for name in (target, draft):
            # Any `src_dir_fd` makes Python call linkat, which follows the link in /proc.
            with contextlib.suppress(OSError):
                os.link(f"/proc/self/fd/{descriptor}", name, src_dir_fd=descriptor)
                return True
    return False


def _write_to_disk(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFTS):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                draft.unlink()
