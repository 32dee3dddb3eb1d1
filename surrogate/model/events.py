"""The `[[events]]` of a model file, parsed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..support.errors import InputError
from ..symbolic.conditions import is_condition
from ..symbolic.formula import parse, tokenize
from ..symbolic.graph import Node, free_variables
from .model_file import EventTable
from .schema import at
from .scope import require_known, require_only


@dataclass(frozen=True)
class Event:
    """Sets states to new values, as `condition` turns true or at each of `times`.

    With a `period`, each time repeats up to and including `until`. All new values are computed from the
    state before the event.
    """

    assignments: Mapping[str, Node]
    condition: Node | None = None
    times: tuple[Node, ...] = ()
    period: Node | None = None
    until: Node | None = None

    def formulas(self) -> list[Node]:
        optional = [node for node in (self.condition, self.period, self.until) if node is not None]
        return [*self.assignments.values(), *self.times, *optional]


def parse_events(
    tables: Sequence[EventTable], names: Mapping[str, Node], states: Sequence[str], parameters: Sequence[Node]
) -> list[Event]:
    return [_event(table, f"events.{i}", names, states, parameters) for i, table in enumerate(tables)]


def _event(
    table: EventTable, place: str, names: Mapping[str, Node], states: Sequence[str], parameters: Sequence[Node]
) -> Event:
    def time(key: str, text: str) -> Node:
        with at(place, key):
            node = require_only(parse(text, names), parameters, "give a number or a formula of parameters")
            if key == "every" and node.op == "const" and node.label <= 0:
                raise InputError("the period must be positive.")
            return node

    require_known(f"{place}.set", table.set, states, "state in [equations]")
    assignments = {}
    for state, text in table.set.items():
        with at(f"{place}.set", state):
            assignments[state] = parse(text, names)
    if table.when is not None:
        with at(place, "when"):
            return Event(assignments, condition=_condition(table.when, names, parameters))
    return Event(
        assignments,
        times=tuple(time("at", text) for text in table.at),
        period=None if table.every is None else time("every", table.every),
        until=None if table.until is None else time("until", table.until),
    )


def _condition(text: str, names: Mapping[str, Node], parameters: Sequence[Node]) -> Node:
    condition = parse(text, names)
    if not is_condition(condition):
        raise InputError('expected a condition, such as "h <= 0".')
    tokens = set(tokenize(text))
    only_equality = "==" in tokens and tokens.isdisjoint(("<", ">", "<=", ">="))
    if only_equality and not set(parameters).issuperset(free_variables([condition])):
        raise InputError("== holds for an instant only. Write <= or >= for the way it is crossed, or `at` a time.")
    return condition
