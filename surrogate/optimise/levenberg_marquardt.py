"""Levenberg-Marquardt on the host in float64, for residuals and Jacobians that come from anywhere."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from .damping import Damping

# From a vector of weights, the residuals, or their Jacobian as (residual, weight).
Evaluate = Callable[[np.ndarray], np.ndarray]


class LeastSquares:
    """Minimises `loss`, the sum of the squared residuals, one `step` at a time.

    Up to `corrections` second-order terms follow each step. Each cancels what the residuals gained beyond their
    linear prediction, for one more evaluation. The first is the geodesic acceleration of Transtrum and Sethna.
    """

    def __init__(
        self, residuals: Evaluate, jacobian: Evaluate, weights: np.ndarray, damping: float, corrections: int = 1
    ) -> None:
        self._residuals, self._jacobian, self._corrections = residuals, jacobian, corrections
        self.weights, self.damping = weights, Damping(damping)
        self._values, self.loss = self._evaluate(weights)
        self._linearised: tuple[np.ndarray, np.ndarray] | None = None

    def step(self) -> None:
        """Moves the weights if that lowers the loss, and adjusts the damping either way."""
        with np.errstate(all="ignore"):
            self.damping = self.damping.after(self._attempt())

    def _evaluate(self, weights: np.ndarray) -> tuple[np.ndarray, float]:
        values = self._residuals(weights)
        return values, float(np.vdot(values, values))

    def _attempt(self) -> float:
        """The gain ratio of one damped step."""
        if self._linearised is None:
            slopes = self._jacobian(self.weights)
            self._linearised = slopes, slopes.T @ slopes
        slopes, curvature = self._linearised
        damped = curvature.copy()
        damped.flat[:: len(damped) + 1] += self.damping.value * np.trace(curvature) / len(damped) + 1e-300
        factor, indefinite = dpotrf(damped.T, overwrite_a=True, clean=False)
        if indefinite:
            return 0.0

        def cancelling(values: np.ndarray) -> np.ndarray:
            return -np.asarray(dpotrs(factor, values @ slopes)[0])

        move = cancelling(self._values)
        predicted = self._values + slopes @ move
        weights = self.weights + move
        values, loss = self._evaluate(weights)
        promised = self.loss - predicted @ predicted
        for _ in range(self._corrections):
            corrected = weights + cancelling(values - predicted)
            new_values, new_loss = self._evaluate(corrected)
            if not new_loss < loss:
                break
            weights, values, loss = corrected, new_values, new_loss
        if not loss < self.loss:
            return 0.0
        gain = (self.loss - loss) / max(promised, 1e-300)
        self.weights, self._values, self.loss, self._linearised = weights, values, loss, None
        return float(gain)
