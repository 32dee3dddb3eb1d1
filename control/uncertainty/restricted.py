"""The restricted likelihood (REML) of a noise model, for a fit that is linear near its optimum.

Residuals differ from the noise by whatever the unknowns absorbed. This likelihood ignores those directions, so it is
the same whichever weights the fit had, and judges a noise model fairly without a refit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .cells import Cells, gram, times_own

# An eigenvalue of the slopes' correlation matrix below which they do not span that direction.
_UNSPANNED = 1e-9
# Models are tried a few at a time, in arrays of about this many entries, which stay in the processor's cache.
_BATCH_ENTRIES = 100_000


class Contrasts(NamedTuple):
    """`columns` has an orthonormal basis of each series' slopes, padded with columns of 0, and then the residuals.

    `spanned` marks, for each series, the columns of the basis that are not padding.
    """

    columns: np.ndarray
    spanned: np.ndarray

    @classmethod
    def of(cls, cells: Cells, absorbed: np.ndarray) -> Contrasts:
        """`absorbed` marks the unknowns that can bend each series by itself."""
        slopes = cells.slopes[:, absorbed] if absorbed.any() else np.zeros((len(cells.slopes), 1))
        slopes = slopes / (np.sqrt(np.add.reduceat(slopes**2, cells.series_starts)) + 1e-140)[cells.series]
        levels, directions = np.linalg.eigh(gram(slopes, slopes, cells.series_starts))
        spanned = levels > _UNSPANNED
        basis = times_own(slopes, directions / np.sqrt(np.where(spanned, levels, np.inf))[:, None], cells.series)
        used = spanned.any(axis=0)
        return cls(np.asfortranarray(np.column_stack([basis[:, used], cells.residual])), spanned[:, used])

    def batches(self, models: int) -> list[np.ndarray]:
        return np.array_split(np.arange(models), min(models, 1 + models * self.columns.size // _BATCH_ENTRIES))

    def solve(self, cells: Cells, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log determinant of the slopes' information, and the sum of squares that a refit would leave.

        `weighted` is `(model, column, cell)`: each model's inverse covariance times `columns`. Both results are
        `(model, pool)`.
        """
        size = self.columns.shape[1]
        matrices = np.zeros((size, size, len(weighted), len(cells.series_starts)))
        for i, column in enumerate(self.columns.T):
            matrices[i, i:] = np.add.reduceat(column * weighted[:, i:], cells.series_starts, axis=2).swapaxes(0, 1)
        volumes, total = np.zeros(matrices.shape[2:]), matrices[-1, -1].copy()
        # Gaussian elimination on the upper triangles, all at once: LAPACK is slow on a million tiny matrices.
        for i in range(size - 1):
            pivot = np.where(self.spanned[:, i], np.maximum(matrices[i, i], 1e-300), 1)
            matrices[i + 1 :, i + 1 :] -= (matrices[i, i + 1 :] / pivot)[:, None] * matrices[i, i + 1 :]
            volumes += np.log(pivot)
        squares = np.maximum(matrices[-1, -1], 1e-12 * total + 1e-300)
        return cells.series_by_pool(volumes), cells.series_by_pool(squares)

    def freedom(self, cells: Cells) -> np.ndarray:
        return cells.series_by_pool(np.bincount(cells.series) - self.spanned.sum(axis=1))
