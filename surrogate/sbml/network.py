"""What an SBML model declares: its quantities, and what sets and changes each."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..support.errors import InputError
from .document import unsupported
from .formulas import names_read


class Role(NamedTuple):
    """A species' part in a reaction. `sign` is -1 for a reactant, and `reference` has the stoichiometry."""

    reaction: str
    sign: int
    reference: Any


class Network:
    """A quantity is a compartment, a species, a parameter or a named stoichiometry. Tables are by identifier."""

    def __init__(self, document: Any) -> None:
        self._document = document  # libSBML frees the parts with their document
        self.model = model = document.getModel()
        self.species = _by_identifier(model.getListOfSpecies())
        self.compartments = _by_identifier(model.getListOfCompartments())
        self.parameters = _by_identifier(model.getListOfParameters())
        self.reactions = _by_identifier(model.getListOfReactions())
        self.quantities = self.species | self.compartments | self.parameters
        self.roles: dict[str, list[Role]] = defaultdict(list)
        for identifier, reaction in self.reactions.items():
            self._add_reaction(identifier, reaction)
        self.assignments: dict[str, Any] = {}
        self.rate_rules: dict[str, Any] = {}
        for rule in _with_math(model.getListOfRules()):
            if rule.isAlgebraic():
                raise unsupported("An algebraic rule", "solve it for one quantity, as an assignment rule")
            (self.rate_rules if rule.isRate() else self.assignments)[rule.getVariable()] = rule.getMath()
        self.initial = {item.getSymbol(): item.getMath() for item in _with_math(model.getListOfInitialAssignments())}
        self.events = [
            event for event in model.getListOfEvents() if _with_math([event.getTrigger()]) and settings(event)
        ]
        self.set_by_events = {target for event in self.events for target in settings(event)}
        for target in {*self.assignments, *self.rate_rules, *self.initial, *self.set_by_events} - set(self.quantities):
            raise InputError(f"The model sets {target}, which it does not declare.")

    def _add_reaction(self, identifier: str, reaction: Any) -> None:
        if reaction.getFast():
            raise unsupported(f"The fast reaction {identifier}", "give it a large rate instead")
        for sign, references in ((-1, reaction.getListOfReactants()), (1, reaction.getListOfProducts())):
            for reference in references:
                if (species := self.species.get(reference.getSpecies())) is None:
                    raise InputError(f"The reaction {identifier} has the undeclared species {reference.getSpecies()}.")
                if reference.isSetId():
                    self.quantities[reference.getId()] = reference
                if not species.getBoundaryCondition() and not species.getConstant():
                    self.roles[species.getId()].append(Role(identifier, sign, reference))

    def changes(self, identifier: str) -> bool:
        """Whether reactions, a rate rule or events change this quantity."""
        changed = identifier in self.roles or identifier in self.rate_rules or identifier in self.set_by_events
        return changed and identifier not in self.assignments

    def volume_of(self, identifier: str) -> str | None:
        """The compartment of a species whose identifier stands for its concentration."""
        species = self.species.get(identifier)
        if species is None or species.getHasOnlySubstanceUnits():
            return None
        return None if self.is_point(species.getCompartment()) else species.getCompartment()

    def is_point(self, compartment: str) -> bool:
        if compartment not in self.compartments:
            raise InputError(f"A species is in the undeclared compartment {compartment}.")
        element = self.compartments[compartment]
        sized = element.isSetSize() or compartment in self.initial or compartment in self.assignments
        return element.getSpatialDimensionsAsDouble() == 0 and not sized

    def starts_from(self, identifier: str) -> set[str]:
        """All the quantities that go into this one's value at the start."""
        found: set[str] = set()
        pending = [identifier]
        while pending:
            name = pending.pop()
            law = self.reactions[name].getKineticLaw() if name in self.reactions else None
            tree = law.getMath() if law else self.assignments.get(name) or self.initial.get(name)
            new = names_read(tree) - found if tree else set()
            found |= new
            pending += new
        return found


def settings(event: Any) -> dict[str, Any]:
    return {item.getVariable(): item.getMath() for item in _with_math(event.getListOfEventAssignments())}


def _with_math(elements: Iterable[Any]) -> list[Any]:
    """SBML lets an element lack its formula, and it then has no effect."""
    return [element for element in elements if element is not None and element.isSetMath()]


def _by_identifier(elements: Iterable[Any]) -> dict[str, Any]:
    return {element.getId(): element for element in elements}
