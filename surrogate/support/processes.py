"""Independent pieces of work, shared among the processes of a `jax.distributed` job."""

import io
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .errors import InputError, SolverError, TrainingError

Record = Mapping[str, Any]
_ERRORS = (InputError, SolverError, TrainingError, RuntimeError)


def process_count() -> int:
    # Whoever has not imported JAX has not joined a job, and need not wait for the import.
    return sys.modules["jax"].process_count() if "jax" in sys.modules else 1


def across_processes(compute: Callable[[range], Sequence[Record]], count: int) -> list[Record]:
    """`compute(range(count))`, of which each process does a slice and every process gets the whole.

    A record maps names to numbers, strings or arrays of any shape. All processes must make this call,
    and an error in one is raised in all.
    """
    total = process_count()
    if total == 1:
        return list(compute(range(count)))
    index = sys.modules["jax"].process_index()
    rows = range(count * index // total, count * (index + 1) // total)
    try:
        packed = _pack(compute(rows) if rows else [])
    except Exception as error:
        kind = next((i for i, known in enumerate(_ERRORS) if isinstance(error, known)), -1)
        _gather(_pack([{"@error": kind, "message": f"Process {index}: {error}"}]))
        raise
    records = [record for part in _gather(packed) for record in _unpack(part)]
    for record in records:
        if "@error" in record:
            raise _ERRORS[record["@error"]](record["message"])
    return records


def _pack(records: Sequence[Record]) -> bytes:
    stream = io.BytesIO()
    for record in records:
        for array in (np.array(list(record), str), *record.values()):
            np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def _unpack(content: bytes) -> list[Record]:
    stream = io.BytesIO(content)
    records: list[Record] = []
    while stream.tell() < len(content):
        arrays = {name: np.load(stream) for name in np.load(stream).tolist()}
        records.append({name: array if array.ndim else array.item() for name, array in arrays.items()})
    return records


def _gather(content: bytes) -> list[bytes]:
    """Bytes travel exactly, whether or not JAX has float64 enabled."""
    from jax.experimental.multihost_utils import process_allgather

    sizes = process_allgather(np.array(len(content), np.int32))
    parts = process_allgather(np.frombuffer(content.ljust(int(sizes.max()) + 1), np.uint8))
    return [part[:size].tobytes() for part, size in zip(parts, sizes, strict=True)]
