"""Expressions of whole arrays. They record nothing until they are assigned or reduced, and then become one loop."""

from __future__ import annotations

import abc
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..graph import ZERO, Node, absolute, dot, maximum, minimum
from .index import Index, Size, simplified, static
from .statements import IDENTITIES, Reduction
from .tracing import ProcedureError, accumulate, as_node, counting, current, loop

if TYPE_CHECKING:
    from .arrays import Array

Point = tuple[Size, ...]
# A sum of up to this many terms costs less to compile, and to run, than its loop.
UNROLLED = 4


class Read(NamedTuple):
    """`in_place` says that each element of an expression reads only the same element of the array."""

    array: Array
    in_place: bool
    writes_before: int


def _elementwise(function: Callable[..., Any], reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda a, b: each(function, b, a) if reflected else each(function, a, b)


class Tensor(abc.ABC):
    """Arithmetic, `@`, `.T` and `[:, None]` mean what they do in NumPy."""

    shape: tuple[Size, ...]
    has_product = False
    __array_ufunc__ = None

    @abc.abstractmethod
    def at(self, points: Sequence[Point]) -> list[Node]:
        """Several elements at once, so that they can share loads and the loop of a product."""

    @abc.abstractmethod
    def is_packed(self, axis: int) -> bool:
        """Whether neighbours along this axis read neighbours in memory, or the same place."""

    @abc.abstractmethod
    def reads(self) -> list[Read]: ...

    __add__, __radd__ = _elementwise(operator.add), _elementwise(operator.add, True)
    __sub__, __rsub__ = _elementwise(operator.sub), _elementwise(operator.sub, True)
    __mul__, __rmul__ = _elementwise(operator.mul), _elementwise(operator.mul, True)
    __truediv__, __rtruediv__ = _elementwise(operator.truediv), _elementwise(operator.truediv, True)
    __pow__ = _elementwise(operator.pow)

    def __neg__(self) -> Tensor:
        return each(operator.neg, self)

    def __abs__(self) -> Tensor:
        return each(absolute, self)

    def __matmul__(self, other: Any) -> Any:
        left, right = self, as_tensor(other)
        if len(left.shape) == len(right.shape) == 1:
            return total(left * right)
        return _Product(*(side.copy() if side.has_product else side for side in (left, right)))

    def __rmatmul__(self, other: Any) -> Any:
        return as_tensor(other) @ self

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        axes = [i for i, part in enumerate(parts) if part is not None]
        if len(axes) != len(self.shape) or any(parts[i] != slice(None) for i in axes):
            raise ProcedureError("An expression takes only `:` and None; index its arrays, or its `.copy()`.")
        sizes = iter(self.shape)
        return _Rearranged(self, tuple(1 if part is None else next(sizes) for part in parts), axes)

    @property
    def T(self) -> Tensor:
        return _Rearranged(self, self.shape[::-1], range(len(self.shape))[::-1])

    def copy(self) -> Array:
        """Its present value, in scratch memory."""
        from .arrays import scratch

        result = scratch(*static(self.shape))
        result[...] = self
        return result

    def nodes(self) -> list[Node]:
        """Every element, row by row, with no loop."""
        self.require_unchanged()
        return self.at(list(np.ndindex(static(self.shape))))

    def require_unchanged(self) -> None:
        for array, _, writes_before in self.reads():
            if current().writes[array.buffer] != writes_before:
                raise ProcedureError(f"{array.buffer.name} changed after an expression was made of it; use `.copy()`.")


class _Elementwise(Tensor):
    def __init__(self, function: Callable[..., Any], operands: Sequence[Tensor], shape: tuple[Size, ...]) -> None:
        self.function, self.operands, self.shape = function, operands, shape
        self.has_product = any(operand.has_product for operand in operands)
        self._reads = [read for operand in operands for read in operand.reads()]

    def at(self, points: Sequence[Point]) -> list[Node]:
        columns = [operand.at(points) for operand in self.operands]
        return [as_node(self.function(*(column[i] for column in columns))) for i in range(len(points))]

    def is_packed(self, axis: int) -> bool:
        return all(operand.is_packed(axis) for operand in self.operands)

    def reads(self) -> list[Read]:
        return self._reads


class _Rearranged(Tensor):
    """Axis j of the source follows axis `axes[j]` of the result, or stays at 0 if that is None."""

    def __init__(self, source: Tensor, shape: tuple[Size, ...], axes: Sequence[int | None]) -> None:
        self.source, self.shape, self.axes, self.has_product = source, shape, list(axes), source.has_product
        self._reads = [read._replace(in_place=False) for read in source.reads()]

    def at(self, points: Sequence[Point]) -> list[Node]:
        return self.source.at([tuple(0 if axis is None else point[axis] for axis in self.axes) for point in points])

    def is_packed(self, axis: int) -> bool:
        return axis not in self.axes or self.source.is_packed(self.axes.index(axis))

    def reads(self) -> list[Read]:
        return self._reads


class _Product(Tensor):
    has_product = True

    def __init__(self, left: Tensor, right: Tensor) -> None:
        if not {len(left.shape), len(right.shape)} <= {1, 2} or _differ(left.shape[-1], right.shape[0]):
            raise ProcedureError(f"The shapes {left.shape} and {right.shape} have no product.")
        self.left, self.right, self.shape = left, right, (*left.shape[:-1], *right.shape[1:])
        self._rows = len(left.shape) - 1
        self._reads = [read._replace(in_place=False) for read in (*left.reads(), *right.reads())]

    def at(self, points: Sequence[Point]) -> list[Node]:
        def terms(k: Size) -> list[Node]:
            left = self.left.at([(*point[: self._rows], k) for point in points])
            return list(map(operator.mul, left, self.right.at([(k, *point[self._rows :]) for point in points])))

        packed = self.left.is_packed(self._rows) and self.right.is_packed(0)
        return _folded("sum", terms, len(points), self.left.shape[-1], packed)

    def is_packed(self, axis: int) -> bool:
        return self.left.is_packed(0) if axis < self._rows else self.right.is_packed(1)

    def reads(self) -> list[Read]:
        return self._reads


def _folded(
    reduction: Reduction, terms: Callable[[Size], list[Node]], results: int, count: Size, packed: bool
) -> list[Node]:
    """Reduces each of the `results` entries of `terms(k)` over `k in range(count)`."""
    from .arrays import local

    if isinstance(count, int) and count <= UNROLLED:
        values = [ZERO + IDENTITIES[reduction]] * results
        combine = {"sum": lambda a, b: dot([1], [b], a), "max": maximum, "min": minimum}[reduction]
        for place in range(count):
            values = list(map(combine, values, terms(place)))  # type: ignore[arg-type]
        return values
    totals = [local(IDENTITIES[reduction]) for _ in range(results)]
    with counting(count, None, vector=packed and not current().in_vector_loop) as k:
        for target, term in zip(totals, terms(k), strict=True):
            accumulate(target, reduction, term)
    return [target.value for target in totals]


def _differ(a: Size, b: Size) -> bool:
    """Certainly, before the sizes are known."""
    difference = simplified(Index.of(a) - b)
    return isinstance(difference, int) and difference != 0


def as_tensor(value: Any) -> Tensor:
    from .arrays import table

    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray | list | tuple) and np.ndim(value):
        return table(value)
    node = as_node(value)
    return _Elementwise(lambda: node, [], ())


def broadcast(tensor: Tensor, shape: tuple[Size, ...]) -> Tensor:
    if tensor.shape == shape:
        return tensor
    added = len(shape) - len(tensor.shape)
    if added < 0 or any(size != 1 and _differ(size, shape[added + j]) for j, size in enumerate(tensor.shape)):
        raise ProcedureError(f"The shape {tensor.shape} does not broadcast to {shape}.")
    return _Rearranged(tensor, shape, [None if size == 1 else added + j for j, size in enumerate(tensor.shape)])


def each(function: Callable[..., Any], *values: Any) -> Tensor:
    """Any function of nodes, element by element: `each(maximum, x, 0)`."""
    tensors = [as_tensor(value) for value in values]
    rank = max(len(tensor.shape) for tensor in tensors)
    sizes = zip(*((1,) * (rank - len(tensor.shape)) + tensor.shape for tensor in tensors), strict=True)
    shape = tuple(next((size for size in axis if size != 1), 1) for axis in sizes)
    return _Elementwise(function, [broadcast(tensor, shape) for tensor in tensors], shape)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return a[:, None] * b[None, :]


def _reduced(reduction: Reduction, tensor: Tensor) -> Node:
    from .arrays import local

    tensor.require_unchanged()

    def over(leading: Point) -> Node:
        axis = len(leading)
        if axis == len(tensor.shape) - 1:
            packed = tensor.is_packed(axis)
            return _folded(reduction, lambda k: tensor.at([(*leading, k)]), 1, tensor.shape[axis], packed)[0]
        result = local(IDENTITIES[reduction])
        with loop(tensor.shape[axis]) as i:
            accumulate(result, reduction, over((*leading, i)))
        return result.value

    return over(()) if tensor.shape else tensor.at([()])[0]


def total(tensor: Tensor) -> Node:
    return _reduced("sum", tensor)


def largest(tensor: Tensor) -> Node:
    """It passes over NaN, as `smallest` does."""
    return _reduced("max", tensor)


def smallest(tensor: Tensor) -> Node:
    return _reduced("min", tensor)


def blocks(size: Size, length: int) -> Iterator[list[Size]]:
    """Traces a loop over `range(size)` in runs of `length`, and then what is left."""
    if not isinstance(size, int):
        length = 1
    whole = size // length if isinstance(size, int) else size
    if whole == 1:
        yield list(range(length))
    elif whole != 0:
        with loop(whole) as i:
            yield [length * i + j for j in range(length)]
    if isinstance(size, int) and size % length:
        yield list(range(size - size % length, size))
