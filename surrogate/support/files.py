"""Bounded reads and atomic writes."""

import os
import uuid
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]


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


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """After a kill or a full disk, `path` holds either what it held before or all of `content`."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {os.fspath(path)}: it is not a regular file; give a file name.")
        with open(draft, "xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()
