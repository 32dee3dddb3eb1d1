"""SciPy's solution of a model, evaluated by NumPy. It shares neither integrator nor code generator with `Solver`."""

import numpy as np
from scipy.integrate import solve_ivp

from ..learned.dynamics import Dynamics
from ..model.schedule import Schedule
from ..model.scope import CLOCK
from ..model.system import System
from ..symbolic.graph import Function
from .sampling import Rows, variables_of


def ends_by_scipy(
    system: System, rows: Rows, horizon: float, rtol: float, spans: np.ndarray, stiff: bool
) -> np.ndarray:
    """The states at the horizon, as `(row, state)`.

    All rows are one system of equations, whose time runs from 0 to 1 between each row's own switches.
    """
    schedule, (x, p), size = Schedule.of(system), variables_of(rows), len(system.states)
    dynamics = Dynamics.of(system, schedule)
    clock, x = x[size] if system.uses_time else np.zeros(x.shape[1]), x[:size]
    end, states = clock + horizon, system.x[:size]
    arguments = [*states, CLOCK, *system.p]
    ahead = Function(arguments, [schedule.next_time(CLOCK), *schedule.modes_after(CLOCK)]).on_arrays
    jump = Function(arguments, schedule.jump(states, CLOCK)).on_arrays
    x = Function(arguments, schedule.opening(states, CLOCK)).on_arrays(x, [clock], p)

    def rates(s: float, flat: np.ndarray, clock: np.ndarray, length: np.ndarray, modes: np.ndarray) -> np.ndarray:
        found = dynamics.field.on_arrays(flat.reshape(-1, size).T, [clock + s * length] * system.uses_time, p, modes)
        return np.asarray(found[:size] * length).T.ravel()

    method = {"method": "LSODA", "lband": size - 1, "uband": size - 1} if stiff else {"method": "DOP853"}
    while (moving := clock < end).any():
        following = ahead(x, [clock], p)
        stop = np.minimum(following[0], end)
        stretch = clock, stop - clock, following[1:]
        atol = np.tile(rtol * spans, len(clock))
        solution = solve_ivp(rates, (0, 1), x.T.ravel(), t_eval=[1], args=stretch, rtol=rtol, atol=atol, **method)
        if not solution.success:
            return np.full_like(x.T, np.nan)
        x, clock = solution.y.reshape(-1, size).T, stop
        x = np.where(moving, jump(x, [clock], p), x)
    return x.T
