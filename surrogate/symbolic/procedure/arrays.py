"""Arrays: views of buffers, indexed and assigned as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..graph import Node
from .index import Index, Size, is_static, simplified, static
from .statements import Buffer, Declare, Place, Store
from .tensors import Point, Read, Tensor, as_tensor, blocks, broadcast
from .tracing import ProcedureError, as_node, current, emit, load, vector_loop

# Arrays start on multiples of this many values, so that fewer vectors straddle a cache line.
_ALIGNMENT = 4
# Elements of a matrix product that are summed side by side. They fill ten of the sixteen registers of AVX2.
_ACCUMULATED = 40
# The longest loop that becomes a single vector. A longer one runs in vectors of half this.
WIDEST_VECTOR = 16


class Array(Tensor):
    """Indexing with all axes loads a node: the value at that moment. With fewer, or with slices, it gives a view."""

    def __init__(self, buffer: Buffer, shape: Sequence[Size], strides: Sequence[int] | None = None, offset: Size = 0):
        self.buffer, self.shape, self.offset = buffer, tuple(map(simplified, shape)), Index.of(offset)
        self.strides = tuple(_packed_strides(self.shape) if strides is None else strides)

    def place(self, point: Point = ()) -> Place:
        moves = (Index.of(i) * stride for i, stride in zip(point, self.strides, strict=False))
        return Place(self.buffer, sum(moves, self.offset))

    def at(self, points: Sequence[Point]) -> list[Node]:
        return load([self.place(point) for point in points])

    def is_packed(self, axis: int) -> bool:
        return self.strides[axis] in (0, 1)

    def reads(self) -> list[Read]:
        return [Read(self, True, current().writes[self.buffer])]

    def __getitem__(self, key: Any) -> Any:
        view = self.view(key)
        return view if view.shape else view.value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.view(key).assign(value)

    def __len__(self) -> int:
        if not (self.shape and isinstance(self.shape[0], int)):
            raise ProcedureError("This array has no static length; use `.shape[0]`.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __iadd__(self, other: Any) -> Array:  # type: ignore[misc]
        return self.assign(self + other)

    def __isub__(self, other: Any) -> Array:  # type: ignore[misc]
        return self.assign(self - other)

    def __imul__(self, other: Any) -> Array:  # type: ignore[misc]
        return self.assign(self * other)

    def __itruediv__(self, other: Any) -> Array:  # type: ignore[misc]
        return self.assign(self / other)

    @property
    def value(self) -> Node:
        """Of an array with no axes, such as a `local`."""
        if self.shape:
            raise ProcedureError(f"{self.buffer.name} has the shape {self.shape}, and so no single value.")
        return self.at([()])[0]

    @value.setter
    def value(self, value: Any) -> None:
        self.assign(value)

    @property
    def T(self) -> Array:
        return Array(self.buffer, self.shape[::-1], self.strides[::-1], self.offset)

    def diagonal(self) -> Array:
        return Array(self.buffer, self.shape[:1], [sum(self.strides)], self.offset)

    def reshape(self, *shape: Size) -> Array:
        """Of packed elements. With static sizes, one may be -1."""
        if self.strides != _packed_strides(self.shape):
            raise ProcedureError(f"This view of {self.buffer.name} has gaps, and cannot be reshaped.")
        if is_static(*shape, *self.shape):
            shape = np.broadcast_to(0, static(self.shape)).reshape(static(shape)).shape
        return Array(self.buffer, shape, None, self.offset)

    def view(self, key: Any) -> Array:
        """As `self[key]`, but a single element stays an array."""
        parts = list(key) if isinstance(key, tuple) else [key]
        missing = len(self.shape) - sum(part is not None and part is not ... for part in parts)
        if missing < 0:
            raise ProcedureError(f"{self.buffer.name} has only {len(self.shape)} axes here.")
        gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        parts[gap : gap + 1] = [slice(None)] * missing
        axes, offset, old = list[tuple[Size, int]](), self.offset, zip(self.shape, self.strides, strict=True)
        for part in parts:
            size, stride = (1, 0) if part is None else next(old)
            if part is None or isinstance(part, slice):
                start, count, step = _sliced(part or slice(None), size)
                axes.append((count, stride * step))
            else:
                start = _from_start(part, size)
                if isinstance(start, int) and isinstance(size, int) and not 0 <= start < size:
                    raise ProcedureError(f"{self.buffer.name} has no index {part} on an axis of {size}.")
            offset += start * stride
        return Array(self.buffer, [size for size, _ in axes], [stride for _, stride in axes], offset)

    def assign(self, value: Any) -> Array:
        """From an expression, a scalar, numbers, or a list with a node for each element."""
        if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
            values = np.array([*value], object).ravel()
            points = list(np.ndindex(static(self.shape)))
            if len(values) != len(points):
                raise ProcedureError(f"{len(values)} values do not fill the shape {self.shape} of {self.buffer.name}.")
            self._store(points, [as_node(item) for item in values])
        elif not (isinstance(value, Array) and self._is_same(value)) and 0 not in self.shape:
            tensor = as_tensor(value)
            tensor.require_unchanged()
            tensor = broadcast(tensor, self.shape)
            if any(self._is_disturbed_by(read) for read in tensor.reads()):
                tensor = tensor.copy()
            self._fill(tensor)
        return self

    def _store(self, points: Sequence[Point], values: Sequence[Node]) -> None:
        for point, value in zip(points, values, strict=True):
            emit(Store(self.place(point), value))
        current().writes[self.buffer] += 1

    def _fill(self, tensor: Tensor) -> None:
        """The innermost loop is a vector loop along a packed axis. A product sums several rows of it side by side."""
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        packed = [axis for axis in axes if self.strides[axis] == 1 and tensor.is_packed(axis)]
        across = packed[-1] if packed and not current().in_vector_loop else None
        serial = [axis for axis in axes if axis != across]
        width = self.shape[across] if across is not None else None
        side_by_side = 1
        if tensor.has_product and serial and isinstance(rows := self.shape[serial[-1]], int):
            lanes = width if isinstance(width, int) and width <= WIDEST_VECTOR else WIDEST_VECTOR // 2
            most = min(_ACCUMULATED // _aligned(lanes), 6)
            # The fewest runs, as even as they can be.
            side_by_side = math.ceil(rows / math.ceil(rows / most))

        def moved(points: Sequence[Point], axis: int, run: Sequence[Size]) -> list[Point]:
            return [(*point[:axis], i, *point[axis + 1 :]) for point in points for i in run]

        def nest(points: Sequence[Point], left: Sequence[int]) -> None:
            if left:
                for run in blocks(self.shape[left[0]], side_by_side if len(left) == 1 else 1):
                    nest(moved(points, left[0], run), left[1:])
            elif across is None:
                self._store(points, tensor.at(points))
            else:
                with vector_loop(self.shape[across]) as j:
                    points = moved(points, across, [j])
                    self._store(points, tensor.at(points))

        nest([(0,) * len(self.shape)], serial)

    def _is_same(self, other: Array) -> bool:
        return (self.place(), self.shape, self.strides) == (other.place(), other.shape, other.strides)

    def _is_disturbed_by(self, read: Read) -> bool:
        """Whether storing one element may change what another reads."""
        if not self.shape or (read.in_place and self._is_same(read.array)):
            return False
        shared = self.overlaps(read.array)
        if shared is None and not is_static(*self.shape):
            return False  # Nothing can be proved or copied, so parts of run-time size are taken to lie apart.
        return shared is not False

    def overlaps(self, other: Array) -> bool | None:
        """None if that is known only at run time."""
        if other.buffer is not self.buffer:
            return False
        shift = simplified(other.offset - self.offset)
        if not is_static(shift, *self.shape, *other.shape):
            return None
        return bool(np.isin(self._addresses(), other._addresses() + shift).any())

    def _addresses(self) -> np.ndarray:
        steps = (np.arange(size) * stride for size, stride in zip(static(self.shape), self.strides, strict=True))
        return np.asarray(sum(np.ix_(*steps)))


def _packed_strides(shape: Sequence[Size]) -> tuple[int, ...]:
    """Only the first axis may have a size that is known at run time alone."""
    return tuple(math.prod(static(shape[axis + 1 :])) for axis in range(len(shape)))


def _from_start(index: Size, size: Size) -> Size:
    index = simplified(index)
    return simplified(size + index) if isinstance(index, int) and index < 0 else index


def _sliced(part: slice, size: Size) -> tuple[Size, Size, int]:
    """The start, the count and the step. Bounds that are known only at run time are not clipped."""
    start, stop = (None if end is None else simplified(end) for end in (part.start, part.stop))
    if is_static(start, stop, size):
        chosen = range(size)[start : stop : part.step]  # type: ignore[arg-type,index]
        return chosen.start if chosen else 0, len(chosen), chosen.step
    if part.step not in (None, 1):
        raise ProcedureError("A slice with a step needs static bounds.")
    first = _from_start(start or 0, size)
    return first, simplified((size if stop is None else _from_start(stop, size)) - first), 1


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT


class Workspace:
    """The layout of the memory that lasts from call to call. Each `Memory` is one instance of it, first all zeros."""

    def __init__(self) -> None:
        self.size = 0

    def array(self, name: str, *shape: int) -> Array:
        """With no shape it is one number, read and set by `.value`."""
        count = int(math.prod(shape))
        buffer = Buffer(name, "workspace", count, _aligned(self.size) if count >= _ALIGNMENT else self.size)
        self.size = buffer.offset + count
        return Array(buffer, shape)


def scratch(*shape: int) -> Array:
    """Memory of the present routine, which holds garbage at first and is lost on return."""
    trace, count = current(), int(math.prod(shape))
    if trace.in_vector_loop:
        raise ProcedureError("The passes of a vector loop would share this scratch array; use locals.")
    buffer = Buffer(f"scratch of {trace.routine.name}", "scratch", count, trace.routine.scratch_size)
    trace.routine.scratch_size += _aligned(count)
    return Array(buffer, shape)


def local(value: Any = 0.0) -> Array:
    """A number that can change, by `.value`. It lasts to the end of the present block."""
    node = as_node(value)
    buffer = Buffer(current().name(), "local", 1)
    emit(Declare(buffer, node))
    return Array(buffer, ())


def table(values: Any) -> Array:
    """Constant numbers, which become part of the code."""
    numbers = np.array(values, float)
    return Array(Buffer("a table", "table", numbers.size, values=numbers.ravel()), numbers.shape)
