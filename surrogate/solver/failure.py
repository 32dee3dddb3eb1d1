"""Says why a trajectory could not be integrated."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..model.surfaces import NEVER
from ..native.kernel import Kernel
from ..symbolic.graph import ZERO, variable
from .program import MAX_STALLS, STALLS, adaptive_program, state_carry
from .step_control import NOW, StepControl


def failure_message(control: StepControl, row: Mapping[str, np.ndarray]) -> str:
    """`row` holds the arguments of the one trajectory, by group. It is run again, to see where it stops."""
    system, program, passes = control.system, adaptive_program(control), variable("@passes")
    program = replace(
        program,
        outputs={"x": state_carry(control), "counts": [NOW, passes, STALLS if STALLS in program.carry else ZERO]},
        carry=[*program.carry, passes],
        start=[*program.start, ZERO],
        update=[*program.update, passes + 1],
    )
    found = Kernel(program, lanes=1, quick=True)(**row)
    last, (now, steps, stalls) = found["x"], found["counts"]
    first, p = row["x0"], np.concatenate([row["theta"], row["u"]])
    names = [*system.states, *system.parameters, *system.inputs]
    start = ", ".join(f"{name} = {value:.4g}" for name, value in zip(names[:8], [*first, *p], strict=False))
    where = f"The solver stopped at t = {now:.6g} on the trajectory from {start}"
    if stalls >= (MAX_STALLS if steps < control.max_steps else MAX_STALLS / 20):
        return (
            f"{where}: events or switches pile up without end there (Zeno behaviour). Give the model a way to come to "
            "rest, such as a least speed for a bounce or a gap between switching on and off, or shorten t."
        )
    if np.isinf(row["t"]).all() and (steps >= control.max_steps or now >= NEVER / 10):
        return f"{where}: it has not settled after {steps:,.0f} steps. It may oscillate, or grow for ever."
    if steps >= control.max_steps:
        remedy = "raise max_steps or rtol" if control.stiff else "raise max_steps, or leave out stiff=False"
        return f"{where}, after {control.max_steps:,} steps. Shorten t, or {remedy}."
    speeds = np.abs(system.field.on_arrays(last, p))[: len(first)]
    worst = np.argmax(speeds / (np.abs(first) + 1e-12))
    cause = f"{system.states[worst]} = {last[worst]:.4g} blows up or leaves the range where its equation is defined"
    return f"{where}: {cause}. Shorten t, or check the equations."
