"""What the filter, the smoother and the risk margins share: a belief, and a model that is linear about a path.

The estimated vector is `z = (states, parameters, error weights)`. A filter that learns less uses only its first `width`
entries, and the rest of its belief is zero.
"""

from typing import NamedTuple

from ...surrogate.symbolic.procedure import Array, Workspace


class Sizes(NamedTuple):
    states: int  # with the memories of change(...)
    modelled: int  # the states and the parameters: all that an output can read
    estimated: int  # with the error weights
    inputs: int
    outputs: int


class Belief:
    """A Gaussian over z, and the state of the adaptive process noise. All lie in `packed`, to be copied as one."""

    def __init__(self, packed: Array, sizes: Sizes) -> None:
        d = sizes.estimated
        self.packed = packed
        self.covariance = packed[: d * d].reshape(d, d)
        self.mean = packed[d * d : d * d + d]
        self.trends = packed[d * d + d : -1]  # of each output, the running mean of its normalised innovations
        self.level = packed.view(-1)  # the variance of the model's error over a period, in squared typical steps

    @staticmethod
    def length(sizes: Sizes) -> int:
        return sizes.estimated * (sizes.estimated + 1) + sizes.outputs + 1


class Expansion:
    """Row k is the period that leads from `path[k - 1]` to `path[k]`, and the outputs at its end:

        x[k] = following[k] + transition[k] @ (z[k - 1] - point at k - 1) + noise
        y[k] = outputs[k] + output_slopes[k] @ (z[k] - point at k) + noise

    The point at k is `path[k]` for the states, and `point` for the rest of z.
    """

    def __init__(self, work: Workspace, sizes: Sizes, rows: int) -> None:
        n, d = sizes.states, sizes.estimated
        self.sizes, self.rows = sizes, rows
        self.path, self.point = work.array("path", rows, n), work.array("point", d)
        self.following, self.step_sizes = work.array("following", rows, n), work.array("step_sizes", rows, n)
        self.slopes = work.array("slopes", rows, n, d + sizes.inputs)
        self.transition, self.input_slopes = self.slopes[:, :, :d], self.slopes[:, :, d:]
        self.process_noise = work.array("process_noise", rows, sizes.modelled)  # variances, without the adaptive part
        self.outputs = work.array("outputs", rows, sizes.outputs)
        self.output_slopes = work.array("output_slopes", rows, sizes.outputs, sizes.modelled)
