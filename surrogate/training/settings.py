"""The tuned constants of the search. They move its time and the surrogate's cost, never the promise."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchSettings:
    # What the pilot trajectories must meet. Each is stricter than the promise, to cover the chance in a user's own
    # sample and in the times at which it is looked at.
    share: float = 0.997  # of each style of drawing,
    share_limit: float = 0.9  # within this multiple of tol;
    trace_share: float = 0.97  # of the trajectories with tiny states,
    trace_limit: float = 30.0  # within this multiple of tol times their own size;
    worst_limit: float = 7.0  # and every point that is found, within this multiple of tol.
    # If fresh trajectories break the promise all the same, the search starts over with the limits times these.
    margins: tuple[float, ...] = (1.0, 0.4, 0.1)

    # A new trial aims at this score, so that it usually passes.
    aim: float = 0.7
    # A score above this comes from instability, and says only that the steps must be shorter.
    unstable: float = 1e3
    # A trial is made only if it would save this share of the cost.
    least_saving: float = 0.07
    # The budget counts trials and not seconds, so that one seed gives one surrogate.
    most_failures: int = 14
    most_improvements: int = 6
    # A trial takes time in proportion to its cost per call. Improvements end once theirs add up to this.
    improvement_work: float = 60_000
    end_trials: int = 5

    # An end network makes calls at other times dearer, so it must save this share at the horizon.
    end_saving: float = 0.15
    # It is one straight run of code. Beyond this many operations, its derivatives take seconds to compile.
    # Rosenbrock stages save more, and may have twice as many.
    end_operations: int = 3_000
    end_stages: int = 72

    # Levenberg-Marquardt. Most of the gain comes in the first two rounds. A round that gains less than `stall` is
    # the last.
    iterations: int = 20
    step_rounds: int = 3
    end_rounds: int = 8
    stall: float = 0.06
    # Beyond this many weights, states share theirs. More gained little, for a time that grows as their square.
    step_weights: int = 64
    end_weights: int = 130
    # Residuals in a round. With few for each weight, training fits the sample and misses its tail.
    residuals_per_weight: int = 16
    residuals: tuple[int, int] = (400, 1_120)
    # Steps from which those residuals are drawn. Each gives its end and one time within it.
    sampled_steps: int = 2_000


SETTINGS = SearchSettings()
