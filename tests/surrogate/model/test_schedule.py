import numpy as np
import pytest
from pytest import approx

from tmpinn.surrogate import System
from tmpinn.surrogate.model.ranges import from_unit, is_wide, latin_hypercube
from tmpinn.surrogate.model.schedule import DOUBLE_EPSILON, SINGLE_EPSILON, Schedule
from tmpinn.surrogate.symbolic.graph import ZERO, Function, variable


@pytest.mark.parametrize("epsilon", [DOUBLE_EPSILON, SINGLE_EPSILON])
def test_a_schedule_lists_every_time_once_with_its_jump(epsilon):
    events = [
        {"at": 0, "every": 12, "until": 12, "set": {"x": "x + 1"}},
        {"at": [5, 7, 5], "set": {"x": "x + 10"}},
        {"when": "t > 20", "set": {"x": "x + 100"}},
    ]
    rate = "(mod(t, 24) < 1) + sign(t - T) + sign(sin(-pi*t/22)) + abs(x)"
    schedule, clock = Schedule.of(System({"x": rate}, parameters={"T": (0, 9)}, events=events), epsilon), variable("c")
    step = Function([clock, variable("T")], [schedule.next_time(clock), *schedule.jump([ZERO], clock)])
    now, found = 0.0, []
    for _ in range(10):
        following, jump = step.on_arrays([now, 3.3])
        now, found = following, [*found, (now, jump)]
    times, jumps = np.transpose(found)
    assert times == approx([0, 1, 3.3, 5, 7, 12, 20, 22, 24, 25])
    assert jumps == approx([1, 0, 0, 20, 10, 1, 100, 0, 0, 0])
    assert not schedule.has_state_events


def test_points_fill_every_slice_of_a_linear_or_a_logarithmic_range():
    low, high = [0, 1e-2, -100], [4, 1e2, -0.01]
    wide = is_wide(low, high)
    points = from_unit(latin_hypercube(np.random.default_rng(0), 4, 3), low, high, wide)
    assert wide.tolist() == [False, True, True] and sorted(np.floor(points[:, 0])) == [0, 1, 2, 3]
    assert np.sort(np.floor(np.log10(np.abs(points[:, 1:]))), axis=0).T.tolist() == [[-2, -1, 0, 1]] * 2
