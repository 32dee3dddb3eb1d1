"""What a plan consists of, and how it is copied and moved on in time."""

from typing import NamedTuple

from ...surrogate.symbolic.procedure import Array, Workspace, loop, procedure
from .formulation import Formulation
from .riccati import Quadratic


class Trajectory(NamedTuple):
    points: Array  # (stages + 1, state and commands)
    ends: Array  # (stages, inequalities): their values at the end of each stage
    checks: Array  # (stages, checks, watched): their values within each stage, from its start on
    excess: Array  # (stages, rows): both of those, with their margins
    peak_times: Array  # (stages, watched): where each is worst, as a share of the period
    cost: Array  # in typical stage costs; infinite if the simulation failed
    outside: Array  # how many stages lie outside the flow map's ranges


class Plan(NamedTuple):
    path: Trajectory
    gains: Array  # (stages, commands, columns of the quadratic model): the step, and then the feedback
    multipliers: Array  # of the bounds, and then of each entry of `path.excess`
    constrained: Array  # whether the last step met a general inequality, so that the multipliers are a guide
    merit: Array  # the cost that it is likely to have once its constraints are met, by the last iteration
    damping: Array
    converged: Array
    variation: Array  # the stage costs less the lowest of them, summed: large in a transient, and small at rest


def new_trajectory(work: Workspace, name: str, form: Formulation) -> Trajectory:
    stages, count, watched = form.stages, len(form.inequalities), form.watched
    return Trajectory(
        points=work.array(f"{name} points", stages + 1, len(form.point)),
        ends=work.array(f"{name} ends", stages, count),
        checks=work.array(f"{name} checks", stages, form.task.spec.checks, watched),
        excess=work.array(f"{name} excess", stages, len(form.rows)),
        peak_times=work.array(f"{name} peak times", stages, watched),
        cost=work.array(f"{name} cost"),
        outside=work.array(f"{name} outside"),
    )


def new_plan(work: Workspace, name: str, form: Formulation, model: Quadratic) -> Plan:
    return Plan(
        path=new_trajectory(work, name, form),
        gains=work.array(f"{name} gains", model.stages, model.inputs, model.width),
        multipliers=work.array(f"{name} multipliers", model.capacity),
        constrained=work.array(f"{name} constrained"),
        merit=work.array(f"{name} merit"),
        damping=work.array(f"{name} damping"),
        converged=work.array(f"{name} converged"),
        variation=work.array(f"{name} variation"),
    )


@procedure
def copy_trajectory(source: Trajectory, target: Trajectory) -> None:
    _copy_fields(source, target)


@procedure
def copy_plan(source: Plan, target: Plan) -> None:
    copy_trajectory(source.path, target.path)
    _copy_fields(source[1:], target[1:])


def _copy_fields(source: tuple[Array, ...], target: tuple[Array, ...]) -> None:
    for old, new in zip(source, target, strict=True):
        if 0 not in old.shape:
            new.reshape(-1).assign(old.reshape(-1))


@procedure
def shift(plan: Plan, model: Quadratic) -> None:
    """Drops the first stage, and repeats the last commands."""
    points, stages = plan.path.points, model.stages
    points[stages, model.states :] = points[stages - 1, model.states :]
    arrays = [points, plan.gains.reshape(stages, -1)]
    if model.general:
        parts = plan.multipliers[: model.bounds], plan.multipliers[model.bounds :]
        arrays += [part.reshape(stages, -1) for part in parts]
    for array in arrays:
        shift_rows(array)


def shift_rows(array: Array) -> None:
    """Moves each row up by one. The last stays as it is."""
    with loop(len(array) - 1) as k:
        array[k] = array[k + 1]
