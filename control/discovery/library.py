"""The candidate terms, and the model that holds them all."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, shorten
from ...surrogate.symbolic.formula import parse, tokenize
from ...surrogate.symbolic.graph import Node

MAX_TERMS = 2_000


class Term(NamedTuple):
    """`formula` times a coefficient, in the equation of `state`. A formula of the user's counts as of degree 1."""

    state: str
    formula: str
    node: Node
    degree: int


def candidate_terms(system: System, degree: int, formulas: Iterable[str]) -> list[Term]:
    """For every equation, the monomials of the states and inputs up to `degree`, and the user's formulas."""
    variables = [*system.states, *system.inputs]
    if (count := len(system.states) * math.comb(len(variables) + degree, degree)) > MAX_TERMS:
        raise InputError(
            f"Degree {degree} in {len(variables)} variables gives {count:,} candidate terms, and the limit is "
            f"{MAX_TERMS:,}. Lower the degree, or name fewer states."
        )
    degrees = {
        _monomial(factors): max(order, 1)
        for order in range(degree + 1)
        for factors in itertools.combinations_with_replacement(variables, order)
    } | {str(formula).strip().replace("^", "**"): 1 for formula in formulas}
    distinct: dict[Node, tuple[str, int]] = {}
    for formula, order in degrees.items():
        try:
            if any(token.endswith("'") for token in tokenize(formula)):
                raise InputError("a term may not hold a derivative.")
            distinct.setdefault(parse(formula, system.names), (formula, order))
        except InputError as error:
            raise InputError(f"The term {shorten(formula)}: {error}") from None
    if len(system.states) * len(distinct) > MAX_TERMS:
        raise InputError(f"There may be {MAX_TERMS:,} candidate terms in all equations together; give fewer.")
    return [Term(state, text, node, order) for state in system.states for node, (text, order) in distinct.items()]


def _monomial(factors: Sequence[str]) -> str:
    return "*".join(name if power == 1 else f"{name}**{power}" for name, power in Counter(factors).items()) or "1"


def penalties(terms: Sequence[Term], observations: int) -> np.ndarray:
    """What each term must gain in -2 log likelihood: the extended Bayesian information criterion.

    Beyond log(observations), a term pays for having been picked from all those of its degree and below.
    """
    degrees = np.array([term.degree for term in terms])
    return math.log(observations) + 2 * np.log((degrees <= degrees[:, None]).sum(axis=1))


def coefficient_names(system: System, count: int) -> list[str]:
    taken = {*system.names, *system.outputs, *system.spec.columns}
    return list(itertools.islice((f"c{i}" for i in itertools.count(1) if f"c{i}" not in taken), count))


def with_terms(known: Mapping[str, str], terms: Sequence[Term], coefficients: Sequence[str]) -> dict[str, str]:
    """The `known` equations plus each term times its coefficient, which is a name or a number with its sign."""
    equations = {state: "" if text.strip() in ("0", "0.0") else _as_summand(text) for state, text in known.items()}
    for term, coefficient in zip(terms, coefficients, strict=True):
        product = coefficient if term.formula == "1" else f"{coefficient}*{_as_factor(term.formula)}"
        signed = f" - {product[1:]}" if product.startswith("-") else f" + {product}"
        equations[term.state] += signed if equations[term.state] else product
    return {state: text or "0" for state, text in equations.items()}


def _as_summand(formula: str) -> str:
    return f"({formula})" if _outside_brackets(formula) - {"+", "-", "*", "/", "**", "^"} else formula


def _as_factor(formula: str) -> str:
    return f"({formula})" if _outside_brackets(formula) - {"*", "/", "**", "^"} else formula


def _outside_brackets(formula: str) -> set[str]:
    """The operators that no bracket encloses."""
    depth, found = 0, set()
    for token in tokenize(formula):
        depth += (token == "(") - (token == ")")
        if not depth and token[0] in "+-*/^<>=!":
            found.add(token)
    return found
