"""Writes small SBML models for tests."""

import pytest

libsbml = pytest.importorskip("libsbml")


def write_sbml(path, species=None, parameters=None, size=1, reactions=(), rules=None, events=(), edit=None, **more):
    """`reactions` are (reactants, products, law). A rule's key is x' for a rate, x for an assignment, x(0) for a start.

    `events` are (trigger, assignments). `amounts` names the species that stand for amounts. `edit(model)` comes last.
    """
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()

    def made(element, formula=None, **attributes):
        if formula is not None:
            element.setMath(libsbml.parseL3FormulaWithModel(formula, model))
        for name, value in attributes.items():
            getattr(element, f"set{name}")(value)
        return element

    made(model.createCompartment(), Id="cell", Size=size, Constant=False)
    for name, value in (species or {}).items():
        flags = {
            "HasOnlySubstanceUnits": name in more.get("amounts", ()),
            "BoundaryCondition": False,
            "Constant": False,
        }
        made(model.createSpecies(), Id=name, Compartment="cell", InitialConcentration=value, **flags)
    for name, value in (parameters or {}).items():
        made(model.createParameter(), Id=name, Value=value, Constant=False)
    for name, formula in more.get("functions", {}).items():
        made(model.createFunctionDefinition(), formula, Id=name)
    for number, (reactants, products, law) in enumerate(reactions):
        reaction = made(model.createReaction(), Id=f"r{number}", Reversible=False)
        for create, names in (reaction.createReactant, reactants), (reaction.createProduct, products):
            for name in names.split():
                made(create(), Species=name, Stoichiometry=1, Constant=True)
        made(reaction.createKineticLaw(), law)
    for key, formula in (rules or {}).items():
        if key.endswith("(0)"):
            made(model.createInitialAssignment(), formula, Symbol=key[:-3])
        else:
            made(
                model.createRateRule() if "'" in key else model.createAssignmentRule(), formula, Variable=key.strip("'")
            )
    for number, (trigger, assignments) in enumerate(events):
        event = made(model.createEvent(), Id=f"e{number}", UseValuesFromTriggerTime=True)
        made(event.createTrigger(), trigger, InitialValue=False, Persistent=True)
        for name, formula in assignments.items():
            made(event.createEventAssignment(), formula, Variable=name)
    if edit:
        edit(model)
    path.write_text(libsbml.writeSBMLToString(document))
    return path
