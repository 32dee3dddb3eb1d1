"""An SBML file as a `System`."""

import os
from pathlib import Path

from ..model.system import System
from ..support.errors import InputError
from ..support.files import PathLike
from .document import read_document


def is_sbml(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".xml", ".sbml")


def read_sbml(path: PathLike) -> System:
    """The model with its own starting values. Its parameters are constants, until `replace` gives them a range.

    The outputs are the species, and whatever else changes in time.
    """
    document = read_document(path)
    # These import libSBML, whose absence `read_document` has explained.
    from .events import with_events, write_events
    from .network import Network
    from .translation import Translation

    try:
        network = Network(document)
        translation = Translation(network)
        names = {name: translation.now.value(name) for name in network.quantities if translation.has_value(name)}
        shown = {*network.species, *network.assignments, *translation.states}
        outputs = {name: name for identifier, name in names.items() if identifier in shown}
        tables = {"description": network.model.getName(), "t0": 0, "outputs": outputs, **translation.dynamics()}
        events = write_events(translation)
        return System.from_dict(with_events(tables | translation.named_formulas(), events), Path(path).stem)
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None
