"""The formula parser. It knows numbers, names, arithmetic and the functions below, and no more."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce

from ..support.errors import InputError, shorten, suggest
from .graph import Node, absolute, apply, constant, if_less, maximum, minimum
from .operations import ELEMENTARY

MAX_LENGTH = 20_000
MAX_DEPTH = 60
NAME = r"[^\W\d]\w*"

_TOKEN = re.compile(rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|{NAME}'?|\*\*|\S")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00d7\u00b7\u22c5\u00f7", "--***/")


def wrap(angle: Node) -> Node:
    """The angle, brought into [-pi, pi)."""
    return angle - math.tau * apply("floor", angle / math.tau + 0.5)


# Each function with its number of arguments; None means two or more.
Functions = Mapping[str, tuple[Callable[..., Node], int | None]]
FUNCTIONS: Functions = {
    **{op: (partial(apply, op), 2 if op in ("pow", "atan2") else 1) for op in (*ELEMENTARY, "erf")},
    **{f"arc{op[1:]}": (partial(apply, op), 1) for op in ("asin", "acos", "atan")},
    "ln": (partial(apply, "log"), 1),
    "log10": (lambda x: apply("log", x) / math.log(10), 1),
    "log2": (lambda x: apply("log", x) / math.log(2), 1),
    "abs": (absolute, 1),
    "sign": (lambda x: if_less(x, 0, -1, if_less(0, x, 1, 0)), 1),
    "min": (lambda *args: reduce(minimum, args), None),
    "max": (lambda *args: reduce(maximum, args), None),
    "wrap": (wrap, 1),
}


def tokenize(text: str) -> list[str]:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a formula may have {MAX_LENGTH:,} characters; split it into [definitions].")
    return _TOKEN.findall(text.translate(_TYPOGRAPHY))


def names_in(text: str) -> list[str]:
    """The names that a formula reads, without the functions that it calls."""
    tokens = tokenize(text)
    pairs = zip(tokens, [*tokens[1:], ""], strict=False)
    return [token for token, after in pairs if re.match(NAME, token) and after != "("]


def parse(text: str, names: Mapping[str, Node], functions: Functions = FUNCTIONS) -> Node:
    parser = _Parser(tokenize(text), names, functions)
    result = parser.sum()
    parser.expect("")
    return result


class _Parser:
    def __init__(self, tokens: list[str], names: Mapping[str, Node], functions: Functions) -> None:
        self.tokens = ["", *reversed(tokens)]
        self.names, self.functions = names, functions
        self.depth = 0

    def take(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in choices else None

    def expect(self, token: str) -> None:
        found = self.tokens[-1]
        if self.take(token) is not None:
            return
        if not found:
            raise InputError(f"the formula ends too early; add the missing {token!r}.")
        hint = "write * for a product" if re.match(r"[\w(]", found) else "remove it"
        if found == ",":
            hint = "write decimals with a point"
        raise InputError(f"unexpected {shorten(found)}; {hint}.")

    def sum(self) -> Node:
        result = self.product()
        while sign := self.take("+", "-"):
            result = _finite(apply("add" if sign == "+" else "sub", result, self.product()))
        return result

    def product(self) -> Node:
        result = self.signed_power()
        while sign := self.take("*", "/"):
            result = _finite(apply("mul" if sign == "*" else "div", result, self.signed_power()))
        return result

    def signed_power(self) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"a formula may nest {MAX_DEPTH} deep; split it into [definitions].")
        if sign := self.take("+", "-"):
            result = self.signed_power() if sign == "+" else -self.signed_power()
        else:
            result = _finite(self.atom())
            if self.take("**", "^"):
                result = _finite(result ** self.signed_power())
        self.depth -= 1
        return result

    def atom(self) -> Node:
        if not self.tokens[-1]:
            raise InputError("the formula ends too early; add a number or a name.")
        token = self.tokens.pop()
        if token == "(":
            result = self.sum()
            self.expect(")")
            return result
        if re.match(r"\.?[0-9]", token):
            return constant(float(token))
        if not re.match(NAME, token):
            raise InputError(f"unexpected {token!r}; use numbers, names, + - * / ^ and functions.")
        if self.take("("):
            return self.call(token)
        if token in self.names:
            return self.names[token]
        if token == "pi":
            return constant(math.pi)
        raise InputError(f"unknown name {shorten(token)}. {suggest(token, self.names)}")

    def call(self, name: str) -> Node:
        if name.lower() not in self.functions:
            if name in self.names:
                raise InputError(f"{name!r} is not a function; write {name}*(...) for a product.")
            raise InputError(f"unknown function {shorten(name)}. {suggest(name, self.functions)}")
        function, count = self.functions[name.lower()]
        args = [self.sum()]
        while self.take(","):
            args.append(self.sum())
        self.expect(")")
        if len(args) != (count or max(2, len(args))):
            raise InputError(f"{name} takes {count or 'at least 2'} argument(s), not {len(args)}.")
        return function(*args)


def _finite(node: Node) -> Node:
    if any(part.op == "const" and not math.isfinite(part.label) for part in (node, *node.args)):
        raise InputError("a number in it is too large or undefined; check its powers and divisions.")
    return node
