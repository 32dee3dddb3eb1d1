"""The surrogate file: one JSON object with a format version, a kind, a checksum and the content."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import pydantic

from .errors import InputError, shorten
from .files import PathLike, read_bytes

FORMAT = "tmpinn"
VERSION = 1
MAX_BYTES = 32 * 2**20
# How every such file begins.
SIGNATURE = b'{"format": "tmpinn"'


class Record(pydantic.BaseModel):
    """A part of a document's content."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Document:
    kind: str
    content: dict[str, Any]

    def to_bytes(self) -> bytes:
        head = {"format": FORMAT, "version": VERSION, "kind": self.kind, "sha256": _checksum(self.content)}
        return json.dumps(head | {"content": self.content}, allow_nan=False).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "The surrogate") -> "Document":
        try:
            stored = json.loads(data)
            if not isinstance(stored, dict) or stored.get("format") != FORMAT:
                raise ValueError
            version, kind, content = stored.get("version"), stored.get("kind"), stored.get("content")
            whole = isinstance(kind, str) and isinstance(content, dict) and stored.get("sha256") == _checksum(content)
        except (ValueError, RecursionError):
            raise InputError(f"{source} is cut short or is not a surrogate file; copy or train it again.") from None
        if isinstance(version, int) and version > VERSION:
            raise InputError(f"{source} has the newer format version {shorten(version)}; upgrade tmpinn to open it.")
        if version != VERSION or not whole:
            raise InputError(f"{source} is damaged: its checksum does not match. Copy or train it again.")
        return cls(stored["kind"], stored["content"])

    @classmethod
    def read(cls, path: PathLike) -> "Document":
        return cls.from_bytes(read_bytes(path, MAX_BYTES, "surrogate file"), str(path))


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
