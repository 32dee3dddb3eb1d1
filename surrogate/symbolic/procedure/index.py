"""Whole numbers that are known only at run time: loop counters, and sums of their multiples."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import Condition, Node, Scalar, constant, less

_WHOLE = (int, np.integer)


class ProcedureError(TypeError):
    """A procedure is written wrongly. This is the developer's fault, never the user's."""


@dataclass(frozen=True)
class Index:
    """`offset + sum(factor * counter)`, with each counter known by its name."""

    terms: tuple[tuple[str, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(value: Size) -> Index:
        if not isinstance(value, (Index, *_WHOLE)):
            raise TypeError(f"Expected a whole number or an Index, not {value!r}; `as_index` converts a node.")
        return value if isinstance(value, Index) else Index((), int(value))

    def factor(self, counter: str | None) -> int:
        return dict(self.terms).get(counter or "", 0)

    def counters(self) -> Iterable[str]:
        return (counter for counter, _ in self.terms)

    @property
    def real(self) -> Node:
        """The same number as a node."""
        from .tracing import as_real

        return as_real(self) if self.terms else constant(self.offset)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, _WHOLE):
            return Index(self.terms, self.offset + int(other))
        if not isinstance(other, Index):
            return self.real + other
        factors = dict(self.terms)
        for counter, factor in other.terms:
            factors[counter] = factors.get(counter, 0) + factor
        return Index(tuple(sorted(term for term in factors.items() if term[1])), self.offset + other.offset)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, _WHOLE):
            return self.real * _real(other)
        scaled = tuple((counter, factor * int(other)) for counter, factor in self.terms if other)
        return Index(scaled, self.offset * int(other))

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Node:
        return self.real / _real(other)

    def __rtruediv__(self, other: Scalar) -> Node:
        return other / self.real

    def __lt__(self, other: Size | Scalar) -> Condition:
        return less(_real(self - other), 0)

    def __gt__(self, other: Size | Scalar) -> Condition:
        return less(0, _real(self - other))

    def __le__(self, other: Size | Scalar) -> Condition:
        return ~(self > other)

    def __ge__(self, other: Size | Scalar) -> Condition:
        return ~(self < other)

    def equals(self, other: Size) -> Condition:
        """At run time; `==` compares the expressions."""
        return less(abs(_real(self - other)), 0.5)

    __radd__ = __add__
    __rmul__ = __mul__
    __array_ufunc__ = None


Size = Index | int


def simplified(size: Size) -> Size:
    """A plain number, where it is one."""
    index = Index.of(size)
    return index if index.terms else index.offset


def is_static(*sizes: Size | None) -> bool:
    return not any(isinstance(size, Index) for size in sizes)


def static(sizes: Iterable[Size]) -> tuple[int, ...]:
    """Sizes that must be known while tracing."""
    indices = [Index.of(size) for size in sizes]
    if any(index.terms for index in indices):
        raise ProcedureError("This needs a static shape; work on a part of a larger array, in a loop.")
    return tuple(index.offset for index in indices)


def _real(value: Any) -> Any:
    return value.real if isinstance(value, Index) else value
