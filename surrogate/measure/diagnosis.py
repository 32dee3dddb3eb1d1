"""Says early why no surrogate can exist: a blow-up, a singular formula or chaos."""

import numpy as np

from ..flow.interface import FlowMap
from ..model.domain import Domain
from ..model.system import System
from ..support.errors import TrainingError
from ..symbolic.graph import Function, Node, apply, ordered
from .accuracy import deviations, quantile
from .sampling import Rows, as_call, points_along, take, variables_of

# Past this growth, the rounding of a float32 start alone is ten times the default tolerance.
_MAX_GROWTH = 3e4
_NUDGE = 1e-7


def suspects(domain: Domain, rows: Rows, bad: np.ndarray) -> str:
    """Advice on the ranges whose values best tell the bad trajectories from the others."""
    found = []
    for group, values in rows.items():
        for (name, (low, high)), column in zip(domain.ranges[group].items(), values.T, strict=True):
            if low < high and bad.any() and not bad.all():
                shift = (column[bad].mean() - column[~bad].mean()) / column.std()
                narrowing = 1 - column[bad].std() / column.std() if bad.sum() > 2 else 0
                place = f"{name} (near {np.median(column[bad]):.3g})"
                found.append((max(abs(shift), 2 * narrowing), place))
    named = [place for score, place in sorted(found, reverse=True)[:2] if score >= 0.6 * max(found)[0]]
    return f"narrow the range of {' or '.join(named)}" if named else "narrow the ranges"


def _poles(system: System, before: np.ndarray, after: np.ndarray) -> tuple[str, np.ndarray, np.ndarray] | None:
    """Looks between pairs of points for a divisor that changes sign, and where a rate grows without bound.

    Gives the state whose rate does, which pairs it lies between, and a point on it. sin(x)/x is no pole.
    """
    nodes = ordered(system.rates)
    divisors = [n.args[1] for n in nodes if n.op == "div"] + [apply("cos", n.args[0]) for n in nodes if n.op == "tan"]
    for divisor in dict.fromkeys(factor for product in divisors for factor in _factors(product)):
        value = Function(system.field.inputs, [divisor]).on_arrays
        crossing = np.sign(value(before)[0]) * np.sign(value(after)[0]) < 0
        if not crossing.any():
            continue
        low, high, sizes = before[:, crossing], after[:, crossing], []
        for _ in range(28):
            middle = (low + high) / 2
            same = value(middle)[0] * value(low)[0] > 0
            low, high = np.where(same, middle, low), np.where(same, high, middle)
            sizes.append(np.abs(system.field.on_arrays((low + high) / 2)))
        unbounded = sizes[-1] > 1e3 * np.median(sizes[:10], axis=0)
        if unbounded.any(axis=0).mean() > 0.5:
            return system.states[int(unbounded.sum(axis=1).argmax())], crossing, low[:, 0]
    return None


def _factors(node: Node) -> list[Node]:
    found, pending = {node: None}, [node]
    while pending:
        if (product := pending.pop()).op in ("mul", "neg"):
            pending += [arg for arg in product.args if arg not in found]
            found |= dict.fromkeys(product.args)
    return [factor for factor in found if factor.op not in ("mul", "neg", "const")]


def require_regular_ranges(system: System, domain: Domain, rows: Rows) -> None:
    points = np.vstack(variables_of(rows))
    names = [name for group in ("x0", "start", "theta", "u") for name in domain.ranges[group]]
    if not _poles(system, points, np.roll(points, 1, axis=1)):
        return
    for i, name in enumerate(names):
        moved = points.copy()
        moved[i] = np.roll(points[i], 1)
        if pole := _poles(system, points, moved):
            where = round(pole[2][i] / np.ptp(points[i]), 6) * np.ptp(points[i]) + 0.0
            raise TrainingError(
                f"The equation of {pole[0]} is singular at t = 0: it divides by zero near {name} = {where:.3g}. "
                f"Narrow the range of {name} to one side of that."
            )


def require_regular_paths(system: System, domain: Domain, rows: Rows, times: np.ndarray, states: np.ndarray) -> None:
    """A solver can step across a pole without noticing."""
    points = points_along(rows, times, states)
    before, after = points[..., :-1].reshape(len(points), -1), points[..., 1:].reshape(len(points), -1)
    if (pole := _poles(system, before, after)) and (crossing := pole[1].reshape(len(states), -1)).any(1).mean() > 0.01:
        when = times[1 + crossing.any(axis=0).argmax()]
        raise TrainingError(
            f"The equation of {pole[0]} becomes singular: it divides by zero before t = {when:.3g}. "
            f"Shorten the horizon, or {suspects(domain, rows, crossing.sum(axis=1) > 0)}."
        )


def explain_failure(solver: FlowMap, domain: Domain, rows: Rows, states: np.ndarray) -> TrainingError:
    """For trajectories that the solver could not follow to the horizon."""
    system, solve = solver.system, solver.compile()
    finite = np.isfinite(states).all(axis=2)
    bad = ~finite.all(axis=1)
    row = take(rows, finite.sum(axis=1).argmin(keepdims=True))
    advice = suspects(domain, rows, bad)
    first = system.field.on_arrays(*variables_of(row))[:, 0]
    if not np.isfinite(first).all():
        name = system.states[int(np.isfinite(first).argmin())]
        return TrainingError(f"The equation of {name} is undefined at t = 0 for some values in the ranges; {advice}.")
    low, high = 0.0, domain.ranges["t"]["t"][1]
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if np.isfinite(solve(t=middle, **as_call(row))).all() else (low, middle)
    name, fault = _fault(system, row, solve(t=np.array([0, 0.9 * low, low]), **as_call(row))[0])
    return TrainingError(
        f"{name} {fault} near t = {high:.3g}, and {bad.mean():.1%} of trajectories do not reach the horizon. "
        f"Shorten the horizon, or {advice}."
    )


def _fault(system: System, row: Rows, states: np.ndarray) -> tuple[str, str]:
    """From the states at the start, shortly before the failure and at it."""
    growth = np.abs(states[2]) / (np.abs(states[:2]).max(axis=0) + 1e-300)
    if growth.max() > 3:
        return system.states[int(growth.argmax())], "blows up"
    x, p = variables_of(row)
    beyond = np.vstack([(states[2] + 1e-3 * (states[2] - states[1]))[:, None], x[len(system.states) :]])
    x = np.vstack([states[1][:, None], x[len(system.states) :]])
    change = np.abs(system.field.on_arrays(beyond, p)) / (np.abs(system.field.on_arrays(x, p)) + 1e-300)
    name = system.states[int(change[: len(system.states)].argmax())]
    if change[: len(system.states)].max() < 3:
        return f"The equation of {name}", "is singular, jumps or changes too fast to follow"
    return f"The equation of {name}", "becomes singular or undefined"


def require_predictable(
    solver: FlowMap, domain: Domain, rows: Rows, times: np.ndarray, spans: np.ndarray, tol: float
) -> None:
    """Measures how much a relative change of the start grows, on the scale of the spans."""
    solve = solver.compile()
    low, high = np.array(list(domain.ranges["x0"].values())).T
    # Each start moves by a share of itself, as in rounding, so that a tiny state which grows is no chaos.
    sizes = np.minimum(np.abs(rows["x0"]), np.maximum(high - low, spans))
    nudged = rows | {"x0": rows["x0"] + _NUDGE * sizes * np.cos(np.arange(len(spans)))}
    growth = deviations(solve(t=times, **as_call(nudged)), solve(t=times, **as_call(rows))) / spans / _NUDGE
    worst = np.maximum.accumulate(growth.max(axis=2), axis=1)
    limit = _MAX_GROWTH * max(1, tol / 1e-4)
    if quantile(worst[:, -1], 0.98) > limit:
        when = int((np.quantile(worst, 0.98, axis=0, method="higher") > limit).argmax())
        name = solver.system.states[int(growth[:, when].max(axis=0).argmax())]
        raise TrainingError(
            f"{name} is chaotic: by t = {times[when]:.3g} a change in the start has grown {limit:,.0f} times, "
            f"so that rounding alone breaks tol. Shorten the horizon to about {times[when] / 2:.2g} and chain calls, "
            f"or {suspects(domain, rows, worst[:, -1] > limit)}."
        )
