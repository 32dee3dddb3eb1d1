"""Gives each name of a model file its node in the scalar graph."""

import graphlib
from collections.abc import Container, Iterable, Mapping

from ..support.errors import InputError, suggest
from ..symbolic.formula import FUNCTIONS, Functions, names_in, parse
from ..symbolic.graph import Node, free_variables, variable
from .schema import at

CLOCK = variable("@t")


class Changes:
    """Gives `change(x)` its meaning: x less a variable that stands for the previous value of x.

    Parse with `functions`. Then `previous` maps each such variable to the formula whose earlier value it holds.
    """

    def __init__(self, prefix: str = "previous") -> None:
        self.previous: dict[Node, Node] = {}
        self._prefix = prefix

    @property
    def functions(self) -> Functions:
        return {**FUNCTIONS, "change": (self._change, 1)}

    def _change(self, value: Node) -> Node:
        if not self.previous.keys().isdisjoint(free_variables([value])):
            raise InputError("change(...) cannot hold another change(...).")
        known = (before for before, formula in self.previous.items() if formula is value)
        before = next(known, variable(f"@{self._prefix}{len(self.previous)}"))
        self.previous[before] = value
        return value - before


def resolve(
    variables: Mapping[str, Iterable[str]],
    formulas: Mapping[str, Mapping[str, str]],
    functions: Functions = FUNCTIONS,
) -> dict[str, Node]:
    """Both arguments are keyed by table. Formulas may use each other in any order.

    The formula of `x` in the table "equations" is known as `x'`.
    """
    tables: dict[str, str] = {}
    for table, declared in [*variables.items(), *formulas.items()]:
        for name in declared:
            key = f"{name}'" if table == "equations" else name
            if key in tables:
                raise InputError(f"[{table}] {name}: already declared in {tables[key]}; rename one.")
            tables[key] = "[equations]" if table == "states" else f"[{table}]"
    names = {name: variable(name) for declared in variables.values() for name in declared}
    if "t" not in tables:
        names["t"] = CLOCK
    pending = {
        (f"{name}'" if table == "equations" else name): (table, name, text)
        for table, entries in formulas.items()
        for name, text in entries.items()
    }
    needs = {}
    for key, (table, name, text) in pending.items():
        with at(table, name):
            needs[key] = [used for used in names_in(text) if used in pending]
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        table, name, _ = pending[cycle[0]]
        path = " -> ".join(cycle[:10])
        raise InputError(f"[{table}] {name}: circular definition {path}; break the cycle.") from None
    # Placeholders let a typo be matched against names that are not parsed yet.
    names |= {key: variable(key) for key in pending}
    for key in order:
        table, name, text = pending[key]
        with at(table, name):
            names[key] = parse(text, names, functions)
            if table == "constants" and names[key].op != "const":
                raise InputError("a constant cannot vary; move it to [definitions].")
    return names


def require_only(node: Node, allowed: Container[Node], remedy: str) -> Node:
    """`node`, if it reads no variable but the allowed ones."""
    for used in free_variables([node]):
        if used not in allowed:
            raise InputError(f"it cannot use {used.label.lstrip('@')}; {remedy}.")
    return node


def require_known(table: str, keys: Iterable[str], valid: Iterable[str], kind: str) -> None:
    names = list(valid)
    for key in keys:
        if key not in names:
            raise InputError(f"[{table}] {key}: there is no such {kind}. {suggest(key, names)}")
