"""Where descents begin."""

from __future__ import annotations

import numpy as np

from .minima import Minima
from .plan import Plan

# A start near a minimum is moved by between these powers of ten of each range.
_NEAREST, _FARTHEST = -2, -0.5


def new_starts(
    plan: Plan, groups: np.ndarray, count: int, random: np.random.Generator, found: Minima | None
) -> tuple[np.ndarray, np.ndarray]:
    """`count` starts for each group, and the group of each. All groups get the same random numbers.

    Good minima lie near each other, a cycle more or less apart, so once some are `found`, half the starts go there.
    """
    problem, unknowns, owners = plan.exact, plan.exact.unknowns, groups.repeat(count)
    if not count:
        return np.empty((0, len(unknowns.names))), owners
    index = np.arange(len(owners)) % count
    starts = unknowns.starts(count, random)[index]
    for i, output in enumerate(problem.outputs):
        node = problem.system.output_nodes[output]
        if node.op == "var" and f"{node.label}(0)" in unknowns.names:
            # Three in four start a measured state at its first measurement.
            column = unknowns.names.index(f"{node.label}(0)")
            first = problem.records.measured[problem.records.offsets[owners * problem.members], i]
            starts[:, column] = np.where(np.isnan(first) | (index % 4 == 2), starts[:, column], first)
    if found is not None:
        first, last = (np.searchsorted(found.groups, owners, side) for side in ("left", "right"))
        near = np.flatnonzero((index % 2 == 1) & (last > first))
        # The square favours the best minima.
        centres = first[near] + (random.uniform(size=count)[index] ** 2 * (last - first))[near].astype(int)
        moves = random.normal(size=(count, starts.shape[1])) * 10 ** random.uniform(_NEAREST, _FARTHEST, (count, 1))
        starts[near] = unknowns.from_unit(unknowns.to_unit(found.solution.values[centres]) + moves[index[near]])
    return unknowns.clip(plan.holding(starts)), owners
