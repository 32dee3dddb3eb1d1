"""The formula parser. It knows numbers, names, arithmetic, conditions and the functions below, and no more."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import takewhile

from ..support.errors import InputError, shorten, suggest
from .conditions import COMPARISONS, both, either, negation, sign, where
from .graph import Node, absolute, apply, constant, if_less, maximum, minimum
from .operations import ELEMENTARY

MAX_LENGTH = 20_000
MAX_DEPTH = 60
NAME = r"[^\W\d]\w*"

_TOKEN = re.compile(rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|{NAME}'*|\*\*|[<>=!]=|\S")
_TYPOGRAPHY = str.maketrans(
    dict(zip("\u2212\u2013\u00d7\u00b7\u22c5\u00f7\u2264\u2265\u2260", [*"--***/", "<=", ">=", "!="], strict=True))
)
# Stand-ins for the words of logic, which are ordinary names wherever they cannot be operators.
_AND, _OR, _NOT = "<and>", "<or>", "<not>"
_HINTS = {
    ",": "write decimals with a point",
    "=": "write == to compare",
    "&": "write `and`",
    "|": "write `or`, or abs(...)",
    "if": "write where(condition, a, b)",
    "?": "write where(condition, a, b)",
}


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
    "sign": (sign, 1),
    "min": (lambda *args: reduce(minimum, args), None),
    "max": (lambda *args: reduce(maximum, args), None),
    "wrap": (wrap, 1),
    "ceil": (lambda x: -apply("floor", -x), 1),
    "mod": (lambda x, period: x - period * apply("floor", x / period), 2),
    "step": (lambda x: if_less(x, 0, 0, 1), 1),
    "where": (where, 3),
}


def tokenize(text: str) -> list[str]:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a formula may have {MAX_LENGTH:,} characters; split it into [definitions].")
    tokens = _TOKEN.findall(text.translate(_TYPOGRAPHY))
    for i, token in enumerate(tokens):
        word, following = token.lower(), "".join(tokens[i + 1 : i + 2])
        after_operand = i > 0 and re.search(r"[\w.')]$", tokens[i - 1])
        before_operand = re.match(r"[\w.(]", following) and following.lower() not in ("and", "or")
        if (word in ("and", "or") and after_operand) or (word == "not" and before_operand):
            tokens[i] = f"<{word}>"
    return tokens


def first_order_advice(state: str) -> str:
    rate = f"{state}_rate"
    return (
        f"equations are of first order. Make the first derivative a state of its own: "
        f'{state} = "{rate}", and {rate} = the formula of the second derivative, with {rate} for {state}\'.'
    )


def _delay_advice(name: str) -> str:
    return (
        f"a formula cannot hold a delay. For an input, write {name} and give its dead time in [delays]. For a state, "
        f'use the last of n lags, {name}1 = "n*({name} - {name}1)/tau", {name}2 = "n*({name}1 - {name}2)/tau" and so '
        f"on, which start at its past value. They approach the delay tau as n grows."
    )


def names_in(text: str) -> list[str]:
    """The names that a formula reads, without the functions that it calls."""
    tokens = tokenize(text)
    pairs = zip(tokens, [*tokens[1:], ""], strict=False)
    return [token for token, after in pairs if re.match(NAME, token) and after != "("]


def parse(text: str, names: Mapping[str, Node], functions: Functions = FUNCTIONS) -> Node:
    parser = _Parser(tokenize(text), names, functions)
    result = parser.disjunction()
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
        raise InputError(f"unexpected {shorten(found)}; {_HINTS.get(found, hint)}.")

    def disjunction(self) -> Node:
        terms = [self.conjunction()]
        while self.take(_OR):
            terms.append(self.conjunction())
        return reduce(lambda rest, term: either(term, rest), reversed(terms))

    def conjunction(self) -> Node:
        terms = [self.comparison()]
        while self.take(_AND):
            terms.append(self.comparison())
        return reduce(lambda rest, term: both(term, rest), reversed(terms))

    def comparison(self) -> Node:
        """A sum, or a chain such as `0 < x <= 1`, after any number of `not`."""
        negations = 0
        # In `not -x`, only the names can tell whether `not` is one of them.
        while self.take(_NOT) or ("not" not in self.names and self.take("not")):
            negations += 1
        left, links = self.sum(), []
        while symbol := self.take(*COMPARISONS):
            right = self.sum()
            links.append(COMPARISONS[symbol](left, right))
            left = right
        result = reduce(lambda rest, link: both(link, rest), reversed(links)) if links else left
        for _ in range(negations):
            result = negation(result)
        return result

    def sum(self) -> Node:
        result = self.product()
        while symbol := self.take("+", "-"):
            result = _finite(apply("add" if symbol == "+" else "sub", result, self.product()))
        return result

    def product(self) -> Node:
        result = self.signed_power()
        while symbol := self.take("*", "/"):
            result = _finite(apply("mul" if symbol == "*" else "div", result, self.signed_power()))
        return result

    def signed_power(self) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"a formula may nest {MAX_DEPTH} deep; split it into [definitions].")
        if symbol := self.take("+", "-"):
            result = self.signed_power() if symbol == "+" else -self.signed_power()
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
            result = self.disjunction()
            self.expect(")")
            return result
        if re.match(r"\.?[0-9]", token):
            return constant(float(token))
        if token == _NOT:
            raise InputError("put `not` and its condition in brackets here.")
        if token.endswith("''"):
            raise InputError(first_order_advice(token.rstrip("'")))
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
            argument = list(takewhile(")".__ne__, reversed(self.tokens)))
            if name in self.names and argument == ["t"]:
                raise InputError(f"write {name} for {name}(t), or {name}*t for a product.")
            if name.lower() == "delay" or (name in self.names and "t" in argument and "-" in argument):
                raise InputError(_delay_advice(name if name in self.names else self.tokens[-1]))
            if name.lower() == "change":
                raise InputError("change(...) belongs in [outputs], or in the cost of a control task.")
            if name in self.names:
                raise InputError(f"{name!r} is not a function; write {name}*(...) for a product.")
            raise InputError(f"unknown function {shorten(name)}. {suggest(name, self.functions)}")
        function, count = self.functions[name.lower()]
        args = [self.disjunction()]
        while self.take(","):
            args.append(self.disjunction())
        self.expect(")")
        if len(args) != (count or max(2, len(args))):
            raise InputError(f"{name} takes {count or 'at least 2'} argument(s), not {len(args)}.")
        return function(*args)


def _finite(node: Node) -> Node:
    if any(part.op == "const" and not math.isfinite(part.label) for part in (node, *node.args)):
        raise InputError("a number in it is too large or undefined; check its powers and divisions.")
    return node
