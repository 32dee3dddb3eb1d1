"""Moves rows between the caller's arrays and the lanes of vectors.

An operand is four 64-bit words: the address of an array, and its strides in bytes between rows,
between times and between columns.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from .builder import Builder, conversion, float_type
from .machine import register_bits

OPERAND_WORDS = 4
# Up to this many columns, a block of packed rows is transposed in registers.
_MOST_SHUFFLED = 12
# A power of two, and enough to fill a tile from a single column.
_HELD_TIMES = 16
# Wider tiles need shuffles between the halves of a register, which are slow.
_TILE = 4
# More stores than this are volatile. LLVM would try other orders of them, which takes seconds for a large Jacobian.
_MOST_REORDERED = 200


class Operand:
    """One group of inputs or outputs. Whole blocks of rows pass through a buffer on the stack.

    An output that `holds_times` gathers several in its buffer, if they are adjacent in memory, to write them as tiles.
    """

    def __init__(self, b: Builder, index: int, size: int, stored_bits: int, holds_times: bool = False) -> None:
        self.b, self.size, self.stored = b, size, float_type(stored_bits)
        self.data, self.row_stride, self.time_stride, self.column_stride = (
            b.emit(f"load {kind}, ptr {b.emit(f'getelementptr i64, ptr %operands, i64 {OPERAND_WORDS * index + i}')}")
            for i, kind in enumerate(("ptr", "i64", "i64", "i64"))
        )
        self.can_shuffle = b.lanes > 1 and self.stored == b.scalar
        self.depth = _HELD_TIMES if holds_times and self.can_shuffle and size <= _MOST_SHUFFLED else 1
        self.buffer = self.window = b.emit(f"alloca {b.real}, i64 {size * self.depth}, align 64")
        self.address, self.columns, self.is_due = self.data, str(size), "true"

    def seek(self, row: str, time: str = "0") -> None:
        b = self.b
        if self.depth > 1:
            time = self._hold(time)
        offsets = b.emit(f"mul i64 {row}, {self.row_stride}"), b.emit(f"mul i64 {time}, {self.time_stride}")
        self.address = b.emit(f"getelementptr i8, ptr {self.data}, i64 {b.emit(f'add i64 {offsets[0]}, {offsets[1]}')}")

    def _hold(self, time: str) -> str:
        """Gives the first time that the buffer holds."""
        b = self.b
        adjacent = b.emit(f"icmp eq i64 {self.time_stride}, {b.emit(f'mul i64 {self.column_stride}, {self.size}')}")
        last = b.emit(f"select i1 {adjacent}, i64 {self.depth - 1}, i64 0")
        held = b.emit(f"and i64 {time}, {last}")
        before = b.emit(f"mul i64 {held}, {self.size}")
        self.window = b.emit(f"getelementptr {b.real}, ptr {self.buffer}, i64 {before}")
        self.columns = b.emit(f"add i64 {before}, {self.size}")
        is_final = b.emit(f"icmp eq i64 {b.emit(f'add i64 {time}, 1')}, %times")
        self.is_due = b.emit(f"or i1 {b.emit(f'icmp eq i64 {held}, {last}')}, {is_final}")
        return b.emit(f"sub i64 {time}, {held}")

    def load(self, column: int) -> str:
        b = self.b
        if b.lanes > 1:
            return b.emit(f"load {b.real}, ptr {self._slot(column)}")
        return b.emit(conversion(b.emit(f"load {self.stored}, ptr {self._slot(column)}, align 1"), self.stored, b.real))

    def store(self, column: int, value: str) -> None:
        b, store = self.b, "store volatile" if self.size > _MOST_REORDERED else "store"
        if b.lanes > 1:
            b.do(f"{store} {b.real} {value}, ptr {self._slot(column)}")
        else:
            narrow = b.emit(conversion(value, b.real, self.stored))
            b.do(f"{store} {self.stored} {narrow}, ptr {self._slot(column)}, align 1")

    def _slot(self, column: int) -> str:
        b = self.b
        if b.lanes > 1:
            return b.emit(f"getelementptr {b.real}, ptr {self.window}, i64 {column}")
        return b.emit(f"getelementptr i8, ptr {self.address}, i64 {b.emit(f'mul i64 {self.column_stride}, {column}')}")

    def move(self, direction: str, count: str) -> None:
        """Either "gather" fills the buffer from `count` rows, or "scatter" empties it into them."""
        b = self.b
        if b.lanes == 1:
            return
        done, item, width = b.name(), b.bits // 8, min(_register_lanes(b), _TILE)

        @contextmanager
        def if_all(*tests: str) -> Iterator[None]:
            taken, otherwise = b.name(), b.name()
            met = functools.reduce(lambda first, second: b.emit(f"and i1 {first}, {second}"), map(b.emit, tests))
            b.do(f"br i1 {met}, label {taken}, label {otherwise}")
            b.begin(taken)
            yield
            b.do(f"br label {done}")
            b.begin(otherwise)

        full, adjacent = f"icmp eq i64 {count}, {b.lanes}", f"icmp eq i64 {self.column_stride}, {item}"
        if self.depth > 1:
            with if_all(f"xor i1 {self.is_due}, true"):
                pass
        if self.can_shuffle and self.size <= _MOST_SHUFFLED:
            packed = f"icmp eq i64 {self.row_stride}, {item * self.size}", f"icmp eq i64 {self.columns}, {self.size}"
            with if_all(full, *packed, *[adjacent] * (self.size > 1)):
                self._transpose(direction)
        if self.can_shuffle and width > 1 and self.size * self.depth > _MOST_SHUFFLED:
            b.definitions[_tiler(b, width, direction)] = None
            with if_all(full, adjacent, f"icmp uge i64 {self.columns}, {width}"):
                arguments = f"ptr {self.address}, i64 {self.row_stride}, i64 {self.columns}, ptr {self.buffer}"
                b.do(f"call void @{direction}.tiles({arguments})")
        b.definitions[_mover(b, self.stored, direction)] = None
        sizes = f"i64 {self.row_stride}, i64 {self.column_stride}, i64 {count}, i64 {self.columns}"
        b.do(f"call void @{direction}(ptr {self.address}, {sizes}, ptr {self.buffer})")
        b.fall_into(done)

    def _transpose(self, direction: str) -> None:
        """Between `lanes` packed rows and the buffer, one register's worth of rows at a time."""
        b, size = self.b, self.size
        width = _register_lanes(b)
        kind = f"<{width} x {b.scalar}>"

        def place(base: str, index: int) -> str:
            return b.emit(f"getelementptr {b.scalar}, ptr {base}, i64 {index}")

        def shuffled(first: str, second: str, indices: Iterable[int]) -> str:
            mask = ", ".join(f"i32 {index}" for index in indices)
            return b.emit(f"shufflevector {kind} {first}, {kind} {second}, <{width} x i32> <{mask}>")

        for row in range(0, b.lanes, width):
            sources = [place(self.address, row * size + i * width) for i in range(size)]
            targets = [place(self.buffer, row + i * b.lanes) for i in range(size)]
            origins = np.arange(width * size).reshape(width, size).T.ravel()
            if direction == "scatter":
                sources, targets, origins = targets, sources, np.argsort(origins)
            loaded = [b.emit(f"load {kind}, ptr {source}, align 1") for source in sources]
            for target, wanted in zip(targets, origins.reshape(size, width), strict=True):
                (first, *others), lanes = np.unique(wanted // width), np.arange(width)
                value, kept = loaded[first], wanted % width
                for i in others:
                    value = shuffled(value, loaded[i], np.where(wanted // width == i, width + wanted % width, kept))
                    kept = lanes
                b.do(f"store {kind} {value if others else shuffled(value, value, kept)}, ptr {target}, align 1")


def _register_lanes(b: Builder) -> int:
    return math.gcd(b.lanes, register_bits() // b.bits)


def _tiler(b: Builder, width: int, direction: str) -> str:
    """A loop over square tiles of rows with adjacent columns, each transposed in registers. The last may overlap."""
    tile = Builder(b.bits, width)
    for first in range(0, b.lanes, width):
        starts = [tile.emit(f"mul i64 %stride, {first + i}") for i in range(width)]
        rows = [tile.emit(f"getelementptr i8, ptr %corner, i64 {start}") for start in starts]
        columns = [tile.emit(f"getelementptr {b.scalar}, ptr %slot, i64 {first + i * b.lanes}") for i in range(width)]
        sources, targets = (rows, columns) if direction == "gather" else (columns, rows)
        vectors = [tile.emit(f"load {tile.real}, ptr {source}, align 1") for source in sources]
        # Each round interleaves the first half of the vectors with the second.
        halves = [", ".join(f"i32 {half + i // 2 + i % 2 * width}" for i in range(width)) for half in (0, width // 2)]
        for _ in range(width.bit_length() - 1):
            vectors = [
                tile.emit(f"shufflevector {tile.real} {one}, {tile.real} {other}, <{width} x i32> <{mask}>")
                for one, other in zip(vectors, vectors[width // 2 :], strict=False)
                for mask in halves
            ]
        for vector, target in zip(vectors, targets, strict=True):
            tile.do(f"store {tile.real} {vector}, ptr {target}, align 1")
    body = "\n".join(tile.lines[1:])
    return f"""
define internal void @{direction}.tiles(ptr %data, i64 %stride, i64 %size, ptr %buffer) nounwind {{
entry:
  %last = sub i64 %size, {width}
  br label %tile
tile:
  %j = phi i64 [0, %entry], [%j.next, %tile]
  %corner = getelementptr {b.scalar}, ptr %data, i64 %j
  %slot = getelementptr {b.real}, ptr %buffer, i64 %j
  {body}
  %beyond = add i64 %j, {width}
  %fits = icmp ult i64 %beyond, %last
  %j.next = select i1 %fits, i64 %beyond, i64 %last
  %more = icmp ult i64 %j, %last
  br i1 %more, label %tile, label %done
done:
  ret void
}}"""


def _mover(b: Builder, stored: str, direction: str) -> str:
    """A loop over columns. Lanes past the last row repeat the first, so that they end their loops with it."""
    packed = b.vector(stored)
    addresses = "%p0 = getelementptr i8, ptr %first, i64 0\n" + "".join(
        f"%p{i} = getelementptr i8, ptr %p{i - 1}, i64 %stride\n" for i in range(1, b.lanes)
    )

    def filled(name: str, slot: str = "%slot") -> str:
        return f"%{name}.wide = {conversion(f'%{name}', packed, b.real)}\nstore {b.real} %{name}.wide, ptr {slot}"

    if direction == "gather":
        prepare = f"""%head = load {stored}, ptr %first, align 1
%w0 = insertelement {packed} poison, {stored} %head, i64 0
%same = shufflevector {packed} %w0, {packed} poison, <{b.lanes} x i32> zeroinitializer
{filled("same")}
%shared = icmp eq i64 %stride, 0
br i1 %shared, label %moved, label %choose"""
        adjacent = f"%run = load {packed}, ptr %run.at, align 1\n{filled('run', '%run.slot')}"
        spaced = "".join(
            f"%s{i} = load {stored}, ptr %p{i}, align 1\n"
            f"%w{i} = insertelement {packed} %w{i - 1}, {stored} %s{i}, i64 {i}\n"
            for i in range(1, b.lanes)
        ) + filled(f"w{b.lanes - 1}")
        single = f"""%one = load {stored}, ptr %outer, align 1
%cast = {conversion("%one", stored, b.scalar)}
store {b.scalar} %cast, ptr %inner"""
    else:
        prepare = f"%wide = load {b.real}, ptr %slot\n%all = {conversion('%wide', b.real, packed)}\nbr label %choose"
        adjacent = f"""%run = load {b.real}, ptr %run.slot
%run.narrow = {conversion("%run", b.real, packed)}
store {packed} %run.narrow, ptr %run.at, align 1"""
        spaced = "".join(
            f"%s{i} = extractelement {packed} %all, i64 {i}\nstore {stored} %s{i}, ptr %p{i}, align 1\n"
            for i in range(b.lanes)
        )
        single = f"""%one = load {b.scalar}, ptr %inner
%cast = {conversion("%one", b.scalar, stored)}
store {stored} %cast, ptr %outer, align 1"""
    return f"""
define internal void @{direction}(ptr %data, i64 %stride, i64 %step, i64 %count, i64 %size, ptr %buffer) nounwind {{
entry:
  %full = icmp eq i64 %count, {b.lanes}
  %dense = icmp eq i64 %stride, {4 if stored == "float" else 8}
  %whole = and i1 %full, %dense
  br i1 %whole, label %adjacent, label %column
adjacent:
  %k = phi i64 [0, %entry], [%k.next, %adjacent]
  %run.at = phi ptr [%data, %entry], [%run.next, %adjacent]
  %run.slot = getelementptr {b.real}, ptr %buffer, i64 %k
  {adjacent}
  %run.next = getelementptr i8, ptr %run.at, i64 %step
  %k.next = add i64 %k, 1
  %more.runs = icmp ult i64 %k.next, %size
  br i1 %more.runs, label %adjacent, label %done
column:
  %j = phi i64 [0, %entry], [%j.next, %moved]
  %first = phi ptr [%data, %entry], [%first.next, %moved]
  %slot = getelementptr {b.real}, ptr %buffer, i64 %j
  {prepare}
choose:
  br i1 %full, label %spaced, label %tail
spaced:
  {addresses}{spaced}
  br label %moved
tail:
  %lane = phi i64 [0, %choose], [%lane.next, %tail]
  %outer = phi ptr [%first, %choose], [%outer.next, %tail]
  %inner = getelementptr {b.scalar}, ptr %slot, i64 %lane
  {single}
  %outer.next = getelementptr i8, ptr %outer, i64 %stride
  %lane.next = add i64 %lane, 1
  %more.lanes = icmp ult i64 %lane.next, %count
  br i1 %more.lanes, label %tail, label %moved
moved:
  %first.next = getelementptr i8, ptr %first, i64 %step
  %j.next = add i64 %j, 1
  %more = icmp ult i64 %j.next, %size
  br i1 %more, label %column, label %done
done:
  ret void
}}"""


# Reads the operands from a tuple of NumPy arrays, for a fraction of what `ndarray.ctypes` costs. After its
# object header an array holds its data, rank, shape and strides, which NumPy's binary interface fixes.
FROM_ARRAYS = f"""
define void @from_arrays(ptr %tuple, i64 %first, i64 %rows, i64 %times, ptr %kernel) nounwind {{
entry:
  %length = getelementptr i8, ptr %tuple, i64 {object.__basicsize__}
  %count = load i64, ptr %length
  %items = getelementptr i8, ptr %tuple, i64 {tuple.__basicsize__}
  %operands = alloca {{ptr, i64, i64, i64}}, i64 %count
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %item = getelementptr ptr, ptr %items, i64 %i
  %array = load ptr, ptr %item
  %body = getelementptr i8, ptr %array, i64 {object.__basicsize__}
  %fields = load {{ptr, i32, ptr, ptr}}, ptr %body
  %data = extractvalue {{ptr, i32, ptr, ptr}} %fields, 0
  %rank = extractvalue {{ptr, i32, ptr, ptr}} %fields, 1
  %shape = extractvalue {{ptr, i32, ptr, ptr}} %fields, 2
  %strides = extractvalue {{ptr, i32, ptr, ptr}} %fields, 3
  %last = sub i32 %rank, 1
  %middle = lshr i32 %last, 1
  %column.at = getelementptr i64, ptr %strides, i32 %last
  %time.at = getelementptr i64, ptr %strides, i32 %middle
  %column = load i64, ptr %column.at
  %time = load i64, ptr %time.at
  %leading = load i64, ptr %strides
  %height = load i64, ptr %shape
  %flat = icmp eq i32 %rank, 1
  %lone = icmp eq i64 %height, 1
  %shared = or i1 %flat, %lone
  %row = select i1 %shared, i64 0, i64 %leading
  %offset = mul i64 %row, %first
  %start = getelementptr i8, ptr %data, i64 %offset
  %a = insertvalue {{ptr, i64, i64, i64}} poison, ptr %start, 0
  %b = insertvalue {{ptr, i64, i64, i64}} %a, i64 %row, 1
  %c = insertvalue {{ptr, i64, i64, i64}} %b, i64 %time, 2
  %operand = insertvalue {{ptr, i64, i64, i64}} %c, i64 %column, 3
  %slot = getelementptr {{ptr, i64, i64, i64}}, ptr %operands, i64 %i
  store {{ptr, i64, i64, i64}} %operand, ptr %slot
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  call void %kernel(i64 %rows, i64 %times, ptr %operands)
  ret void
}}"""
