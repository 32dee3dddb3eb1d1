"""Runs the row kernel down the records, carrying sensitivities and summing the normal equations."""

import numba
import numpy as np

from ...surrogate.native.from_numba import call_kernel

BLOCK = 32


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def shoot(
    kernel: int,
    rows: np.ndarray,
    spans: np.ndarray,
    gains: np.ndarray,
    pull: np.ndarray,
    values: np.ndarray,
    initial: np.ndarray,
    sizes: tuple[int, int],
    sums: np.ndarray,
    trace: np.ndarray,
) -> None:
    """Trajectory `b` has the unknowns `values[b]`, parameters first, and reads `rows[spans[b, 0]:spans[b, 1]]`.

    It is pulled towards the data by `gains[b]`, once it is past its first `spans[b, 3]` rows.
    `initial[b, i]` is state i and then its derivatives. `sums[b]` receives the cost, the gradient, the curvature
    and the operations spent. Unless `trace` is empty, it receives from its row `spans[b, 2]` on the outputs with
    their derivatives, and then the states. Trajectories run in blocks, on the last axis, so that loops vectorise.
    """
    (total, q), n, (p, m) = values.shape, initial.shape[1], sizes
    x, theta, row = np.zeros((n, BLOCK)), np.zeros((p, BLOCK)), np.zeros((rows.shape[1] + 1, BLOCK))
    following, terms = np.zeros((n + m, BLOCK)), np.zeros((2 + 2 * m, BLOCK))
    jacobian, summed = np.zeros(((n + m) * (n + p), BLOCK)), np.zeros((2 + q + q * q, BLOCK))
    before, after = np.zeros(((n + m) * q, BLOCK)), np.zeros(((n + m) * q, BLOCK))
    operands = (x.T, theta.T, row.T, pull, following.T, terms.T, jacobian.T)
    for first in range(0, total, BLOCK):
        lanes, longest = min(BLOCK, total - first), 0
        for b in range(lanes):
            longest = max(longest, spans[first + b, 1] - spans[first + b, 0])
            for j in range(p):
                theta[j, b] = values[first + b, j]
            for i in range(n):
                x[i, b] = initial[first + b, i, 0]
                for j in range(q):
                    before[i * q + j, b] = initial[first + b, i, 1 + j]
            for j in range(len(summed)):
                summed[j, b] = 0
        for k in range(longest):
            alive = False
            for b in range(lanes):
                at = spans[first + b, 0] + k
                # A row of zeros takes no time and measures nothing.
                running = at < spans[first + b, 1] and (len(trace) > 0 or summed[0, b] < np.inf)
                alive |= running
                for j in range(len(row) - 1):
                    row[j, b] = rows[at, j] if running else 0
                row[-1, b] = gains[first + b] if k >= spans[first + b, 3] else 0
            if not alive:
                break
            call_kernel(kernel, lanes, operands)
            for i in range(n + m):
                for j in range(q):
                    for b in range(lanes):
                        after[i * q + j, b] = jacobian[i * (n + p) + n + j, b] if j < p else 0
                    for s in range(n):
                        for b in range(lanes):
                            after[i * q + j, b] += jacobian[i * (n + p) + s, b] * before[s * q + j, b]
            for b in range(lanes):
                summed[0, b] += terms[0, b]
                summed[-1, b] += terms[-1, b]
            for i in range(m):
                slopes = (n + i) * q
                for j in range(q):
                    for b in range(lanes):
                        summed[1 + j, b] += terms[1 + i, b] * after[slopes + j, b]
                    for s in range(j + 1):
                        for b in range(lanes):
                            summed[1 + q + j * q + s, b] += (
                                terms[1 + m + i, b] * after[slopes + j, b] * after[slopes + s, b]
                            )
            for b in range(lanes if len(trace) else 0):
                if spans[first + b, 0] + k < spans[first + b, 1]:
                    at = spans[first + b, 2] + k
                    for i in range(m):
                        trace[at, i * (1 + q)] = following[n + i, b]
                        for j in range(q):
                            trace[at, i * (1 + q) + 1 + j] = after[(n + i) * q + j, b]
                    for i in range(n):
                        trace[at, m * (1 + q) + i] = x[i, b]
            for i in range(n):
                for b in range(lanes):
                    x[i, b] = following[i, b]
            before, after = after, before
        for b in range(lanes):
            sums[first + b, -1] = summed[-1, b]
            for j in range(1 + q):
                sums[first + b, j] = summed[j, b]
            for j in range(q):
                for s in range(q):
                    sums[first + b, 1 + q + j * q + s] = summed[1 + q + max(j, s) * q + min(j, s), b]
