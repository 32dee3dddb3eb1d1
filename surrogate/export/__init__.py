"""Surrogates in the formats of other tools: C, CasADi, ONNX and StableHLO."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..support.errors import InputError, shorten, suggest
from ..support.files import PathLike
from .c import c_files, to_c
from .casadi import casadi_file, to_casadi
from .files import write_exports
from .interface import describe
from .onnx import to_onnx
from .stablehlo import stablehlo_file, to_stablehlo

if TYPE_CHECKING:
    from ..learned.surrogate import Surrogate

__all__ = ["FORMATS", "describe", "export", "format_named", "to_c", "to_casadi", "to_onnx", "to_stablehlo"]

FORMATS = ("c", "casadi", "onnx", "stablehlo")


def format_named(name: str, *others: str) -> str:
    """One of `FORMATS`, or of any `others` that the caller knows."""
    if name.lower() not in (*FORMATS, *others):
        raise InputError(f"Unknown format {shorten(name)}. {suggest(name, (*FORMATS, *others))}")
    return name.lower()


def export(phi: Surrogate, format: str, path: PathLike, *, clock: bool = False, dtype: Any = None) -> list[Path]:
    """Writes the surrogate to `path`, and returns the files written: for C, a source and a header.

    `clock` makes `start` a last argument where the equations use `t`; otherwise every call starts at `t0`.
    `dtype` is float64 for C and CasADi and float32 for ONNX and StableHLO unless given. A surrogate whose
    accuracy float32 cannot hold is exported in float64. A file that is not an earlier export is never replaced.
    """
    format, target = format_named(format), Path(path)
    options: dict[str, Any] = {"clock": clock, "dtype": dtype}
    files: dict[Path, Any]
    if format == "c":
        files = c_files(phi, target, **options)
    elif format == "casadi":
        files = {target: casadi_file(phi, **options)}
    elif format == "onnx":
        files = {target: to_onnx(phi, **options).SerializeToString()}
    else:
        files = {target: stablehlo_file(phi, **options)}
    return write_exports(files)
