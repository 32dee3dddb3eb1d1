"""What every export shares: its arguments, its description, its type and its program."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.errors import InputError, shorten
from ..symbolic.graph import Scalar, if_less, ordered
from ..symbolic.program import Program

if TYPE_CHECKING:
    from ..learned.surrogate import Surrogate

_LONGEST = 1e38


def argument_groups(phi: Surrogate, clock: bool) -> list[str]:
    system = phi.system
    if system.uses_time and not clock and not phi.domain.contains("start", np.array([system.t0])):
        raise InputError(f"t0 = {system.t0:g} is outside the trained clock; export with --clock, or clock=True.")
    return ["x0", "theta", "t", *["u"] * bool(system.inputs), *["start"] * (clock and system.uses_time)]


def describe(phi: Surrogate, *, clock: bool = False) -> dict[str, Any]:
    """The names, order, ranges and measured error that every export carries, as plain JSON data."""
    groups = argument_groups(phi, clock)
    ranges = phi.domain.ranges
    return {
        "name": phi.system.name,
        "description": phi.system.spec.description,
        "arguments": {group: list(ranges[group]) for group in groups},
        "ranges": {group: [list(map(float, edges)) for edges in ranges[group].values()] for group in groups},
        "periods": dict(phi.domain.periods),
        "t0": phi.system.t0,
        "error": phi.report and phi.report.model_dump(mode="json"),
    }


def identifier(name: str) -> str:
    """A name that C and CasADi accept."""
    return re.sub(r"^(?![A-Za-z])", "model_", "_".join(re.findall(r"[A-Za-z0-9]+", name))).rstrip("_")[:40]


def float_type(phi: Surrogate, dtype: Any, usual: Any) -> np.dtype:
    """The type that was asked for, or else the format's `usual` one, unless that would break the promise."""
    needs_float64 = phi.program().needs_float64
    if dtype is None:
        return np.dtype(np.float64 if needs_float64 else usual)
    if needs_float64 and named_type(dtype) != np.float64:
        raise InputError(
            f"float32 cannot hold the accuracy of {phi.system.name}. Export it in float64, "
            "or rescale the model or raise tol and train again."
        )
    return named_type(dtype)


def named_type(dtype: Any) -> np.dtype:
    for known in (np.dtype(np.float32), np.dtype(np.float64)):
        if known == dtype if not isinstance(dtype, str) else known.name == dtype:
            return known
    raise InputError(f"The type must be float32 or float64, not {shorten(dtype)}.")


def exported_program(phi: Surrogate, clock: bool, t: float | None = None) -> Program:
    """The unchecked map, with the exported arguments as its only inputs. With `t`, it holds only at that time."""
    program = phi.program() if t is None else phi.program_at(t)
    groups = argument_groups(phi, clock)
    if "start" not in groups:
        start: Scalar = phi.system.t0
        if phi.scheme.stretches:
            # Switches compare clocks within the rounding of the exported type. A constant clock would fold those
            # comparisons here, in float64, and a float32 export would then miss its events.
            start = if_less(program.inputs["t"][0], _LONGEST, start, math.nan)
        program = program.substituted(dict.fromkeys(program.inputs["start"], start))
    return replace(program, inputs={group: program.inputs[group] for group in groups})


def operation_count(program: Program) -> int:
    """With the loop counted once."""
    return len(ordered(program.roots()))


def unrolled_if_small(program: Program, limit: int) -> Program:
    program = program.for_evaluation()
    return program.unrolled() if program.passes * len(ordered(program.update)) <= limit else program
