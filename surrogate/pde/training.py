"""`train_field`: from evolution equations to a validated field, through the cache."""

import json
from typing import Any

from ..support.cache import cached
from ..support.devices import training_device
from ..support.document import Document
from ..support.errors import InputError
from .field import Field
from .model import Evolution
from .validation import DEFAULT_TOL

LEAST_TOL = 1e-8


def train_field(
    system: Evolution,
    tol: float | None = None,
    seed: int = 0,
    method: str | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Field:
    """The part of `train` for a model with a [space] table. The method "pinn" promises nothing."""
    if method not in (None, "pinn"):
        raise InputError(f"The method {method} is for ODEs. With a [space] table, use pinn or the default.")
    if tol is not None and tol < LEAST_TOL:
        raise InputError(f"With a [space] table, tol must be at least {LEAST_TOL:g}, not {tol:g}.")
    processor = training_device(device)
    options: dict[str, Any] = {"tol": None if method else float(tol or DEFAULT_TOL), "seed": seed}

    def build() -> bytes:
        from .rounds import train_and_validate

        return train_and_validate(system, processor, progress, **options).to_document().to_bytes()

    key = json.dumps([system.to_dict() | {"description": ""}, options, processor.platform])
    return Field.from_document(Document.from_bytes(cached("fields", key, build)), system)
