"""Opens an SBML file with libSBML, and refuses by name the parts of SBML that have no translation."""

import itertools
import os
import re
from typing import Any

from ..support.errors import InputError, optional_import
from ..support.files import PathLike, read_text

MAX_FILE_BYTES = 100 * 2**20
# libSBML recurses once for each level, and would overflow its stack.
MAX_NESTING = 500
# The other packages change what a model means.
_PACKAGES_READ = ("comp", "layout", "render", "groups", "l3v2extendedmath")


def unsupported(feature: str, remedy: str = "") -> InputError:
    return InputError(f"{feature} is not supported{'; ' * bool(remedy)}{remedy}.")


def read_document(path: PathLike) -> Any:
    """The `SBMLDocument`, with its submodels merged into one model."""
    libsbml = optional_import("libsbml", "petab")
    name, text = os.fspath(path), read_text(path, MAX_FILE_BYTES, "SBML file")
    if "<!DOCTYPE" in text:
        raise InputError(f"{name} has a DOCTYPE, which SBML does not use; remove it.")
    steps = (-1 if tag[1] == "/" else int(tag[-2] != "/") for tag in re.findall(r"<[^!?<>][^<>]*>", text))
    if max(itertools.accumulate(steps), default=0) > MAX_NESTING:
        raise InputError(f"{name} nests more than {MAX_NESTING} deep; split its formulas into assignment rules.")
    document = libsbml.readSBMLFromString(text.lstrip())
    errors = [document.getError(i) for i in range(document.getNumErrors())]
    # Published models break many minor rules. These faults would lose a part of the model.
    for error in errors:
        lost = error.getCategory() in (libsbml.LIBSBML_CAT_XML, libsbml.LIBSBML_CAT_MATHML_CONSISTENCY)
        lost |= error.getErrorId() in (libsbml.UnrecognizedElement, libsbml.RequiredPackagePresent)
        if error.isFatal() or (error.isError() and (lost or document.getModel() is None)):
            raise InputError(f"{name} line {error.getLine()} is not valid SBML: {error.getShortMessage()}.")
    if document.getModel() is None:
        raise InputError(f"{name} holds no SBML model.")
    for package in (document.getPlugin(i).getPackageName() for i in range(document.getNumPlugins())):
        changes_meaning = document.getPackageRequired(package) or package == "fbc"
        if package not in _PACKAGES_READ and changes_meaning:
            raise unsupported(f"{name}: the SBML package {package}")
    if document.isPackageEnabled("comp"):
        _flatten(libsbml, document, name)
    return document


def _flatten(libsbml: Any, document: Any, name: str) -> None:
    if document.getPlugin("comp").getNumExternalModelDefinitions():
        raise unsupported(f"{name}: an external model definition", "flatten the model into one file")
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        raise InputError(f"{name}: libSBML cannot merge its submodels (package comp); flatten the model into one file.")
