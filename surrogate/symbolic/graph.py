"""The scalar graph from which every evaluator and exporter is derived.

Equal expressions are one object, so shared work is done once and a formula never grows by
being substituted into another.
"""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from .operations import NUMPY, Operations


class Node:
    """One scalar: a constant, a variable, or an operation of `operations.NUMPY` on others."""

    __slots__ = ("__weakref__", "args", "label", "op", "rank")
    op: str
    args: tuple[Node, ...]
    label: Any
    rank: int

    def __add__(self, other: Scalar) -> Node:
        return _binary("add", self, other) if isinstance(other, _SCALARS) else NotImplemented

    def __sub__(self, other: Scalar) -> Node:
        return _binary("sub", self, other) if isinstance(other, _SCALARS) else NotImplemented

    def __mul__(self, other: Scalar) -> Node:
        return _binary("mul", self, other) if isinstance(other, _SCALARS) else NotImplemented

    def __truediv__(self, other: Scalar) -> Node:
        return _binary("div", self, other) if isinstance(other, _SCALARS) else NotImplemented

    def __pow__(self, other: Scalar) -> Node:
        return _binary("pow", self, other)

    def __rsub__(self, other: Scalar) -> Node:
        return apply("sub", other, self)

    def __rtruediv__(self, other: Scalar) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __abs__(self) -> Node:
        return absolute(self)

    def __lt__(self, other: Scalar) -> Condition:
        return less(self, other)

    def __gt__(self, other: Scalar) -> Condition:
        return less(other, self)

    def __le__(self, other: Scalar) -> Condition:
        return at_most(self, other)

    def __ge__(self, other: Scalar) -> Condition:
        return at_most(other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        """As a flat list, since graphs are deeper than Python's stack. Loading finds the equal node again."""
        places = {node: i for i, node in enumerate(ordered([self]))}
        return _rebuilt, ([(node.op, node.label, [places[arg] for arg in node.args]) for node in places],)

    def __deepcopy__(self, memo: Any) -> Node:
        return self

    def __repr__(self) -> str:
        return f"<{self.op} {'' if self.args else self.label}>"

    __radd__ = __add__
    __rmul__ = __mul__


@dataclass(frozen=True)
class Condition:
    """A comparison of nodes. `&`, `|` and `~` combine them, and `choose(then, otherwise)` gives a node."""

    choose: Callable[[Scalar, Scalar], Node]

    def __and__(self, other: Condition | bool) -> Condition:
        return Condition(lambda then, otherwise: self.choose(condition(other).choose(then, otherwise), otherwise))

    def __or__(self, other: Condition | bool) -> Condition:
        return Condition(lambda then, otherwise: self.choose(then, condition(other).choose(then, otherwise)))

    def __invert__(self) -> Condition:
        return Condition(lambda then, otherwise: self.choose(otherwise, then))

    def __bool__(self) -> bool:
        raise TypeError("A condition on nodes has no truth value yet; use `when`, `choose`, `&`, `|` or `~`.")

    __rand__ = __and__
    __ror__ = __or__


Scalar = Node | float
# Anything else, such as an array, gets to define the operation itself.
_SCALARS = (Node, float, int, np.number, np.bool_)
_LEAVES: weakref.WeakValueDictionary[str | float, Node] = weakref.WeakValueDictionary()
# Keyed by the identity of the operands, which a living node keeps alive. Dead entries are swept in bulk.
_NODES: dict[tuple[Any, ...], weakref.ref[Node]] = {}
_sweep_at = 100_000


@lru_cache(maxsize=4096)
def _leaf(label: str | float) -> Node:
    node = Node()
    node.op, node.args, node.label = "var" if isinstance(label, str) else "const", (), label
    node.rank = hash((_code(f"{node.op}{label}"),))
    return _LEAVES.setdefault(label, node)


@lru_cache(maxsize=256)
def _code(text: str) -> int:
    return zlib.crc32(text.encode())


def _intern(op: str, args: tuple[Node, ...]) -> Node:
    global _sweep_at
    pair = len(args) == 2
    key = (op, id(args[0]), id(args[1])) if pair else (op, *map(id, args))
    known = _NODES.get(key)
    if node := known and known():
        return node
    node = Node()
    node.op, node.args, node.label = op, args, None
    # Orders the operands of + and * alike in every process, so rounding is repeatable.
    node.rank = hash((_code(op), args[0].rank, args[1].rank) if pair else (_code(op), *[arg.rank for arg in args]))
    _NODES[key] = weakref.ref(node)
    if len(_NODES) > _sweep_at:
        for dead in [key for key, entry in _NODES.copy().items() if entry() is None]:
            _NODES.pop(dead, None)
        _sweep_at = 100_000 + 2 * len(_NODES)
    return node


def _rebuilt(rows: Sequence[tuple[str, Any, Sequence[int]]]) -> Node:
    nodes: list[Node] = []
    for op, label, places in rows:
        nodes.append(_intern(op, tuple(nodes[i] for i in places)) if places else _leaf(label))
    return nodes[-1]


def constant(value: Scalar) -> Node:
    return value if isinstance(value, Node) else _leaf(float(value) + 0.0)


def variable(name: str) -> Node:
    return _leaf(name)


def variables(prefix: str, count: int) -> list[Node]:
    """Internal variables. No formula can spell a name with "@", so they never collide."""
    return [variable(f"@{prefix}{i}") for i in range(count)]


ZERO, ONE, MINUS_ONE = constant(0), constant(1), constant(-1)
_COMMUTATIVE = frozenset(("add", "mul"))


def apply(op: str, *operands: Scalar) -> Node:
    if len(operands) == 2:
        return _binary(op, *operands)
    args = tuple(map(constant, operands))
    if args[0].op == "const" and all(arg.op == "const" for arg in args):
        return _folded(op, args)
    simplify = _SIMPLIFY.get(op)
    return (simplify and simplify(*args)) or _intern(op, args)


def _binary(op: str, first: Scalar, second: Scalar) -> Node:
    """Nearly every node is made here, so it is written for speed."""
    a = first if type(first) is Node else constant(first)
    b = second if type(second) is Node else constant(second)
    if b.op == "const":
        if a.op == "const":
            return _folded(op, (a, b))
        if op in _COMMUTATIVE:
            a, b = b, a
    elif b.rank < a.rank and a.op != "const" and op in _COMMUTATIVE:
        a, b = b, a
    simplify = _SIMPLIFY.get(op)
    return (simplify and simplify(a, b)) or _intern(op, (a, b))


@lru_cache(maxsize=1024)
def _folded(op: str, args: tuple[Node, ...]) -> Node:
    with np.errstate(all="ignore"):
        return constant(NUMPY[op](*(np.float64(arg.label) for arg in args)))


def _add(a: Node, b: Node) -> Node | None:
    if a is ZERO:
        return b
    if b.op == "neg":
        return a - b.args[0]
    return b - a.args[0] if a.op == "neg" else None


def _sub(a: Node, b: Node) -> Node | None:
    if b is ZERO:
        return a
    if a is ZERO:
        return -b
    if a is b:
        return ZERO
    return a + b.args[0] if b.op == "neg" else None


def _mul(a: Node, b: Node) -> Node | None:
    if a is ZERO:
        return ZERO
    if a is ONE:
        return b
    if a is MINUS_ONE:
        return -b
    if a.op == "neg":
        return -(a.args[0] * b)
    if b.op == "neg":
        return -a * b.args[0] if a.op == "const" else -(a * b.args[0])
    if a.op == "const" and b.op == "mul" and b.args[0].op == "const":
        return a * b.args[0] * b.args[1]
    return None


def _div(a: Node, b: Node) -> Node | None:
    if b.op == "const":
        return a * (1 / b)
    return ZERO if a is ZERO else None


def _pow(base: Node, exponent: Node) -> Node | None:
    if base.op == "const" and base.label > 0:
        return apply("exp", exponent * math.log(base.label))
    if exponent.op != "const":
        return None
    power = exponent.label
    if not (abs(power) <= 64 and (2 * power).is_integer()):
        return None
    if power < 0:
        return 1 / base**-power
    if power % 1:
        return apply("sqrt", base) * base ** (power - 0.5)
    if power <= 1:
        return base if power else ONE
    half = base ** (power // 2)
    return half * half * base if power % 2 else half * half


def _less(a: Node, b: Node, then: Node, otherwise: Node) -> Node | None:
    if a.op == b.op == "const":
        return then if a.label < b.label else otherwise
    return then if then is otherwise else None


_SIMPLIFY: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "pow": _pow,
    "less": _less,
    "neg": lambda a: a.args[0] if a.op == "neg" else None,
}


def if_less(a: Scalar, b: Scalar, then: Scalar, otherwise: Scalar) -> Node:
    return apply("less", a, b, then, otherwise)


def less(a: Scalar, b: Scalar) -> Condition:
    return Condition(partial(if_less, a, b))


def at_most(a: Scalar, b: Scalar) -> Condition:
    """False for NaN, as in floating point."""
    return ~less(b, a) & ~is_nan(a) & ~is_nan(b)


def is_nan(a: Scalar) -> Condition:
    return ~(less(a, math.inf) | less(-math.inf, a))


def is_finite(a: Scalar) -> Condition:
    return less(absolute(constant(a)), math.inf)


def condition(value: Condition | Scalar) -> Condition:
    """A number or a node counts as true if it is positive."""
    return value if isinstance(value, Condition) else less(0, value)


def maximum(a: Scalar, b: Scalar) -> Node:
    """A NaN in `a` passes through, as in `minimum`."""
    return if_less(a, b, b, a)


def minimum(a: Scalar, b: Scalar) -> Node:
    return if_less(b, a, b, a)


def absolute(a: Node) -> Node:
    return if_less(a, 0, -a, a)


def dot(weights: Iterable[Scalar], terms: Iterable[Scalar], start: Scalar = 0) -> Node:
    total = constant(start)
    for weight, term in zip(weights, terms, strict=True):
        if term is not ZERO and weight is not ZERO:
            total = _binary("add", total, _binary("mul", weight, term))
    return total


def ordered(roots: Iterable[Node], known: Container[Any] = ()) -> list[Node]:
    """Every node that the roots need, each after its operands. The search ends at `known` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen and node not in known:
                seen.add(node)
                path.append(node)
                pending.append(iter(node.args))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def free_variables(roots: Iterable[Node]) -> list[Node]:
    return [node for node in ordered(roots) if node.op == "var"]


def dependents(order: Sequence[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and the nodes of `order` that change with them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def substitute(roots: Sequence[Node], values: Mapping[Node, Scalar]) -> list[Node]:
    new = {old: constant(value) for old, value in values.items()}
    for node in ordered(roots, new):
        args = tuple(map(new.__getitem__, node.args))
        new[node] = node if args == node.args else apply(node.op, *args)
    return [new[root] for root in roots]


class Function:
    """Graph outputs as a function of chosen variables, on any table of operations."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)

    @cached_property
    def _schedule(self) -> list[tuple[Node, list[Node]]]:
        """Each node, with the operands whose memory can go once it is known."""
        needed = set(self.outputs)
        schedule = []
        for node in reversed(ordered(self.outputs)):
            schedule.append((node, [arg for arg in set(node.args) if arg not in needed]))
            needed.update(node.args)
        return schedule[::-1]

    def __call__(self, values: Iterable[Any], operations: Operations = NUMPY) -> list[Any]:
        known = dict(zip(self.inputs, values, strict=True))
        for node, finished in self._schedule:
            if node.op == "const":
                known[node] = node.label
            elif node.args:
                known[node] = operations[node.op](*[known[arg] for arg in node.args])
            for arg in finished:
                del known[arg]
        return [known[node] for node in self.outputs]

    def on_arrays(self, *groups: Any) -> np.ndarray:
        """NumPy evaluation. The variables, and the outputs, lie along the first axis."""
        values = [np.asarray(value, float) for group in groups for value in group]
        result = np.empty((len(self.outputs), *np.broadcast_shapes(*{v.shape for v in values})))
        with np.errstate(all="ignore"):
            for row, output in enumerate(self(values)):
                result[row] = output
        return result
