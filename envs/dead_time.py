"""Inputs on their way to the plant."""

import numpy as np

# A dead time this near to a whole number of periods is that number: 0.3 / 0.1 is not quite 3.
_WHOLE = 1e-9


class DelayLine:
    """The recent inputs of a batch of plants. One that is `k + f` periods late changes at the share `f` of a period."""

    def __init__(self, count: int, inputs: int, longest: float) -> None:
        self._past = np.zeros((count, int(np.ceil(longest)) + 2, inputs))  # the newest first
        self._whole, self.shares = np.zeros((count, inputs), int), np.zeros((count, inputs))

    def fill(self, row: int, inputs: np.ndarray, periods: np.ndarray) -> None:
        """Starts a plant that has long had `inputs`, with dead times of so many periods."""
        self._past[row] = inputs
        self._whole[row] = whole = np.floor(periods + _WHOLE)
        self.shares[row] = np.where(periods - whole > _WHOLE, periods - whole, 0.0)
        if (missing := int(whole.max()) + 2 - self._past.shape[1]) > 0:
            self._past = np.pad(self._past, [(0, 0), (0, missing), (0, 0)], "edge")

    def send(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What reaches the plants in the coming period, before and after `shares` of it."""
        self._past[:, 1:] = self._past[:, :-1]
        self._past[:, 0] = inputs
        rows, columns = np.indices(self._whole.shape, sparse=True)
        return self._past[rows, self._whole + 1, columns], self._past[rows, self._whole, columns]
