"""PEtab's formulas, as formulas of a model file."""

import math
import re
from collections.abc import Callable
from typing import Any

from ....surrogate.sbml.formulas import Writer
from ....surrogate.sbml.operators import number
from ....surrogate.support.errors import InputError, optional_import, shorten
from ....surrogate.symbolic.formula import MAX_LENGTH

_TOKEN = re.compile(r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[A-Za-z_]\w*)(?P<call>\s*\()?")
# SymPy's classes, where MathML has another name.
_OPERATORS = {"Add": "plus", "Mul": "times", "Pow": "power", "log": "ln", "Equality": "eq", "Unequality": "neq"}
_OPERATORS |= {"StrictLessThan": "lt", "LessThan": "leq", "StrictGreaterThan": "gt", "GreaterThan": "geq"}


def names_in(formula: str) -> set[str]:
    return {token["name"] for token in _TOKEN.finditer(formula) if token["name"] and not token["call"]}


def translated(formula: str, value: Callable[[str], str], writer: Writer) -> str:
    """`value(identifier)` is what an identifier stands for."""
    tokens = list(_TOKEN.finditer(formula))
    if len(formula) > MAX_LENGTH or any(math.isinf(float(token["number"] or 0)) for token in tokens):
        raise InputError(f"the formula {shorten(formula)} is too long, or has too large a number.")
    # Arithmetic is spelled alike in both, and petab takes seconds to import.
    plain = not any(token["call"] or (token["name"] or "").lower() in ("true", "false", "inf") for token in tokens)
    if plain and re.fullmatch(r"[-+*/^()\s]*", _TOKEN.sub("", formula)) and _is_balanced(formula):
        return f"({_TOKEN.sub(lambda token: value(token[0]) if token['name'] else token[0], formula)})"
    parse = optional_import("petab.v1.math", "petab").sympify_petab  # a grammar, and not SymPy's sympify
    try:
        return _written(parse(formula, evaluate=False), value, writer, 0)
    except InputError:
        raise
    except (ValueError, TypeError, AssertionError, RecursionError) as error:
        raise InputError(
            f"{shorten(formula)} is not a formula of PEtab: {str(error).rpartition(': ')[2][:200]}."
        ) from None


def _is_balanced(formula: str) -> bool:
    depth = 0
    for bracket in re.findall("[()]", formula):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            break
    return depth == 0


def _written(tree: Any, value: Callable[[str], str], writer: Writer, depth: int) -> str:
    """From a SymPy expression."""
    kind = type(tree).__name__
    if tree.is_Symbol:
        return value(tree.name)
    if not tree.args:
        return number(float(bool(tree) if tree.is_Boolean else tree))
    parts = [part for pair in tree.args for part in pair.args] if kind == "Piecewise" else tree.args
    operands = [_written(part, value, writer, depth + 1) for part in parts]
    if kind == "log" and len(operands) == 2:
        return writer.spell("log", operands[::-1], depth)
    if kind == "ITE":
        return writer.spell("piecewise", [operands[1], operands[0], operands[2]], depth)
    return writer.spell(_OPERATORS.get(kind) or re.sub("^a(?=[sct])", "arc", kind.lower()), operands, depth)
