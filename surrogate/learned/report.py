"""What a surrogate promises, and the errors that were measured and are stored with it."""

from typing import Annotated

from pydantic import Field

from ..support.document import Record

# This share of the trajectories is within tol, and no point that can be found is worse than this multiple of it.
PROMISED_SHARE = 0.99
WORST_MULTIPLE = 10


class Report(Record):
    """A trajectory's error is its worst over time and states, each state's divided by its entry in `spans`.

    `error`, `without_network` and `float32` are what 99% of the fresh trajectories stay within.
    `worst` and `worst_float32` are the largest errors that a search of the whole domain found. Where `worst_float32`
    is None there was no search, and `worst` is that of the fresh trajectories.
    `rounding` is `error`, or a tenth of `worst` if that is more, when only arguments and results are float32.
    `mae` and `rmse` are in the states' own units. `tol` is None where nothing was promised.
    """

    tol: float | None
    error: float
    median: float
    worst: float
    mae: float
    rmse: float
    without_network: float
    float32: float
    worst_float32: float | None = None
    rounding: float | None = None
    spans: tuple[Annotated[float, Field(gt=0)], ...]
    trajectories: int
    seed: int

    @property
    def needs_float64(self) -> bool:
        """Whether float32 rounding breaks the promise."""
        if self.tol is None:
            return False
        return self.float32 > self.tol or (self.worst_float32 or 0) > WORST_MULTIPLE * self.tol

    @property
    def fits_float32(self) -> bool:
        """Whether the promise survives float32 arguments and results, whatever the arithmetic between them."""
        return not self.needs_float64 or (self.rounding is not None and self.rounding <= (self.tol or 0))
