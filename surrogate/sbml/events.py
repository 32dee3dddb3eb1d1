"""SBML's events as `[[events]]`, where both mean the same.

Ours fire in their order, each on the state that the one before left, and never at the start. SBML's may have
priorities, take their values from before all events of an instant, be cancelled by another, and fire at the start.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..model.scope import CLOCK
from ..model.system import System
from ..symbolic.formula import parse
from ..symbolic.graph import ZERO, Node, free_variables, ordered, variable
from .document import unsupported
from .formulas import Scope
from .network import settings
from .translation import Translation


@dataclass(frozen=True)
class Event:
    """`when` and `set` are formulas of the state at the time, and the `first_` ones of the state at the start."""

    source: Any
    when: str
    set: dict[str, str]
    priority: str | None
    first_when: str
    first_set: dict[str, str]

    def __str__(self) -> str:
        return self.source.getId() or f"on line {self.source.getLine()}"


def write_events(translation: Translation) -> list[Event]:
    return [_written(translation, event) for event in translation.network.events]


def with_events(whole: dict[str, Any], events: list[Event]) -> dict[str, Any]:
    """The tables of a model, with these events after any that it has."""
    if not events:
        return whole
    names = System.from_dict(whole).names
    events = _by_priority(events, names)
    triggers = {event.when: parse(event.when, names) for event in events}
    watched = [{node.label for node in free_variables([trigger])} for trigger in triggers.values()]
    for earlier, later in itertools.combinations(events, 2):
        if _may_coincide(triggers[earlier.when], triggers[later.when]):
            _require_independent(earlier, later, names, watched)
    initial = dict(whole["initial"])
    starting = [event for event in events if parse(event.first_when, names) is not ZERO]
    for event in starting:
        for other in events:
            reads = [other.when, *(other.set.values() if other in starting else ())] * (other is not event)
            if _reads(reads, event, names):
                raise unsupported(f"The event {event}, which fires at the start and affects the event {other},")
        for state, value in event.first_set.items():
            initial[state] = f"where({event.first_when}, {value}, {initial[state]})"
    translated = [{"when": event.when, "set": event.set} for event in events]
    return whole | {"initial": initial, "events": [*whole.get("events", ()), *translated]}


def _written(translation: Translation, event: Any) -> Event:
    write = translation.writer.write

    def formulas(scope: Scope) -> tuple[str, dict[str, str]]:
        values = {name: write(tree, scope) for name, tree in settings(event).items()}
        return f"where({write(event.getTrigger().getMath(), scope)}, 1, 0)", translation.new_states(values, scope)

    if (
        event.isSetDelay()
        and event.getDelay().isSetMath()
        and write(event.getDelay().getMath(), translation.now) != "0"
    ):
        raise unsupported(f"The delay of the event {event.getId()}", "trigger it at the later time instead")
    ranked = event.isSetPriority() and event.getPriority().isSetMath()
    priority = write(event.getPriority().getMath(), translation.now) if ranked else None
    first = ("0", {}) if event.getTrigger().getInitialValue() else formulas(translation.start)
    return Event(event, *formulas(translation.now), priority, *first)


def _by_priority(events: list[Event], names: Mapping[str, Node]) -> list[Event]:
    ranks = [parse(event.priority or "-1e300", names) for event in events]
    for event, rank in zip(events, ranks, strict=True):
        if rank.op != "const" and len(events) > 1:
            raise unsupported(f"The changing priority of the event {event}")
    return [event for _, event in sorted(zip(ranks, events, strict=True), key=lambda pair: -(pair[0].label or 0))]


def _reads(formulas: list[str], event: Event, names: Mapping[str, Node]) -> bool:
    """Whether these formulas read a state that the event sets."""
    return not set(map(variable, event.set)).isdisjoint(free_variables(parse(text, names) for text in formulas))


def _require_independent(earlier: Event, later: Event, names: Mapping[str, Node], watched: list[set[str]]) -> None:
    """Refuses two events of one instant if SBML's outcome may differ from that of firing them in turn.

    `watched` holds the states that each trigger of the model reads. SBML checks them all between the two.
    """
    both = f"the events {earlier} and {later}"
    changes_values = _reads(list(later.set.values()), earlier, names)
    if changes_values and later.source.getUseValuesFromTriggerTime():
        raise unsupported(f"useValuesFromTriggerTime in {both}, which may fire together,", "merge them")
    interact = changes_values or _reads([later.when], earlier, names) or later.set.keys() & earlier.set.keys()
    if (
        interact
        and earlier.priority
        and later.priority
        and parse(earlier.priority, names) is parse(later.priority, names)
    ):
        raise unsupported(f"The random order of {both}, which have equal priorities,")
    if _reads([later.when], earlier, names) or any(read & {*earlier.set} and read & {*later.set} for read in watched):
        raise unsupported(f"A trigger that changes between {both}, which may fire together,", "merge them")


def _may_coincide(first: Node, second: Node) -> bool:
    """Whether two triggers compare the same things, or both watch the clock and may do so for the same time."""
    comparisons = [
        {frozenset(node.args[:2]) for node in ordered([tree]) if node.op == "less"} for tree in (first, second)
    ]
    if comparisons[0] & comparisons[1]:
        return True
    timed = [[pair for pair in pairs if CLOCK in free_variables(pair)] for pairs in comparisons]
    fixed = all(node is CLOCK or node.op == "const" for pair in (*timed[0], *timed[1]) for node in pair)
    return bool(timed[0] and timed[1]) and not fixed
