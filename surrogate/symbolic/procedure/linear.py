"""Dense linear algebra for procedures, on symmetric positive definite matrices."""

from collections.abc import Iterator
from typing import Any

from ..graph import Condition, apply, if_less, maximum
from .arrays import Array, local
from .calls import procedure
from .tracing import loop

# Up to this size the loops are written out, which is several times faster and no slower to compile.
_SMALL = 4


def _rows(start: Any, stop: int, size: int, reverse: bool = False) -> Iterator[Any]:
    if size <= _SMALL:
        yield from range(start, stop)[:: -1 if reverse else 1]
    else:
        with loop(start, stop, reverse=reverse) as i:
            yield i


@procedure
def cholesky(matrix: Array, least_pivot: Any = 1e-300) -> Condition:
    """Overwrites the lower triangle by L, with `L @ L.T` the matrix. The rest is neither read nor changed.

    A pivot below `least_pivot` is raised to it. Gives whether none was.
    """
    n, definite = len(matrix), local(1.0)
    for j in _rows(0, n, n):
        row = matrix[j, :j]
        pivot = matrix[j, j] - row @ row
        definite.value = if_less(least_pivot, pivot, definite.value, 0)
        matrix[j, j] = root = apply("sqrt", maximum(pivot, least_pivot))
        for i in _rows(j + 1, n, n):
            matrix[i, j] = (matrix[i, j] - matrix[i, :j] @ row) * (1 / root)
    return definite.value > 0


@procedure
def solve_lower(factor: Array, right: Array) -> None:
    """Overwrites a vector or a matrix by `inv(L) @ right`, with L the lower triangle of `factor`."""
    n = len(factor)
    for i in _rows(0, n, n):
        right[i] = (right[i] - factor[i, :i] @ right[:i]) * (1 / factor[i, i])


@procedure
def solve_lower_transposed(factor: Array, right: Array) -> None:
    """Overwrites a vector or a matrix by `inv(L.T) @ right`."""
    n = len(factor)
    for i in _rows(0, n, n, reverse=True):
        right[i] = (right[i] - factor[i + 1 :, i] @ right[i + 1 :]) * (1 / factor[i, i])


def solve_cholesky(factor: Array, right: Array) -> None:
    """Overwrites `right` by the solution for the matrix that `cholesky` turned into `factor`."""
    solve_lower(factor, right)
    solve_lower_transposed(factor, right)
