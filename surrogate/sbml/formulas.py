"""Writes libSBML's syntax trees as formulas, and keeps the names and definitions that they need."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import libsbml

from ..support.errors import InputError
from ..symbolic.formula import NAME
from .document import unsupported
from .operators import number, spell

MAX_TERMS = 2_000_000
# A part of a formula gets a name of its own past this length, and at every so many levels.
_LONG, _DEEP = 300, 10
_RESERVED = ("t", "and", "or", "not")
_CONSTANTS = {
    libsbml.AST_CONSTANT_E: math.e,
    libsbml.AST_CONSTANT_PI: math.pi,
    libsbml.AST_CONSTANT_TRUE: 1,
    libsbml.AST_CONSTANT_FALSE: 0,
    libsbml.AST_NAME_AVOGADRO: 6.02214179e23,  # as SBML defines it
}


class Scope(NamedTuple):
    """What an identifier, its rate of change and the time stand for."""

    value: Callable[[str], str]
    rate: Callable[[str], str]
    time: Callable[[], str]


class Writer:
    """`definitions` collects named formulas. `identifiers` are the model's own, which new names must avoid."""

    def __init__(self, model: Any, identifiers: set[str]) -> None:
        self.definitions: dict[str, str] = {}
        self._functions = {function.getId(): function for function in model.getListOfFunctionDefinitions()}
        self._taken, self._terms = {*identifiers, *_RESERVED}, 0
        self._renamed: dict[str, str] = {}
        self._parts: dict[str, str] = {}

    def name(self, identifier: str) -> str:
        """The identifier itself, unless a model file could not use it."""
        if (
            identifier.lower() not in _RESERVED[1:]
            and identifier != "t"
            and re.fullmatch(r"[^\W\d]\w{,99}", identifier)
        ):
            return identifier
        if identifier not in self._renamed:
            self._renamed[identifier] = self.fresh(identifier + "_")
        return self._renamed[identifier]

    def fresh(self, wanted: str) -> str:
        """A name that nothing else has."""
        name = stem = re.sub(r"\W|^(?=\d)", "_", wanted)[:90]
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def named(self, formula: str) -> str:
        if re.fullmatch(rf"{NAME}|[\d.]+", formula):
            return formula
        if formula not in self._parts:
            self._parts[formula] = name = self.fresh(f"term_{len(self._parts) + 1}")
            self.definitions[name] = formula
        return self._parts[formula]

    def spell(self, operator: str, operands: list[str], depth: int = 1) -> str:
        """`depth` counts the operators above this one."""
        formula = spell(operator, [self.named(x) if len(x) > _LONG else x for x in operands], self.named)
        return self.named(formula) if depth % _DEEP == _DEEP - 1 else formula

    def write(self, tree: Any, scope: Scope, bound: Mapping[str, str] | None = None, depth: int = 0) -> str:
        """`bound` holds the formulas of a function's arguments, or of a reaction's own parameters."""
        self._terms += 1
        if self._terms > MAX_TERMS or depth > 200:
            raise InputError("A formula is too large, or a function definition calls itself.")
        kind, bound = tree.getType(), bound or {}
        if kind == libsbml.AST_NAME:
            return bound.get(tree.getName()) or scope.value(tree.getName())
        if kind == libsbml.AST_NAME_TIME:
            return scope.time()
        if kind in _CONSTANTS or tree.isNumber():
            return number(_CONSTANTS[kind] if kind in _CONSTANTS else _value(tree))
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise unsupported("The function delay", "approximate it by a chain of species")
        if kind == libsbml.AST_FUNCTION_RATE_OF:
            target = tree.getChild(0).getName()
            if target in bound and re.match(NAME, bound[target]):
                raise unsupported("rateOf an argument of a function")
            return "0" if target in bound else scope.rate(target)
        operands = [self.write(child, scope, bound, depth + 1) for child in _operands(tree)]
        if kind == libsbml.AST_FUNCTION:
            return self._call(tree.getName(), operands, scope, depth)
        return self.spell(tree.getOperatorName() or tree.getName(), operands, depth)

    def _call(self, name: str, operands: list[str], scope: Scope, depth: int) -> str:
        function = self._functions.get(name)
        if function is None or function.getBody() is None or function.getNumArguments() != len(operands):
            raise InputError(f"There is no definition of a function {name} with {len(operands)} argument(s).")
        bound = {function.getArgument(i).getName(): self.named(operand) for i, operand in enumerate(operands)}
        return self.named(self.write(function.getBody(), scope, bound, depth + 1))


def names_read(tree: Any) -> set[str]:
    names, pending = set(), [tree]
    while pending:
        node = pending.pop()
        if node.getType() == libsbml.AST_NAME:
            names.add(node.getName())
        pending += map(node.getChild, range(node.getNumChildren()))
    return names


def _value(tree: Any) -> float:
    # libSBML multiplies by a power of ten, which is off in the last digit.
    if tree.getType() == libsbml.AST_REAL_E and math.isfinite(tree.getMantissa()):
        return float(f"{tree.getMantissa():.17f}e{tree.getExponent()}")
    return float(tree.getValue())


def _operands(tree: Any) -> list[Any]:
    """libSBML holds a long sum or product as a deep chain of pairs."""
    operands: list[Any] = []
    kind = tree.getType()
    while True:
        children = [tree.getChild(i) for i in range(tree.getNumChildren())]
        if not (kind in (libsbml.AST_PLUS, libsbml.AST_TIMES) and children and children[0].getType() == kind):
            return children + operands[::-1]
        operands += children[:0:-1]
        tree = children[0]
