"""Loading and training. This is the only module that chooses between ODEs, fields and the paper's methods.

Whatever is slow to import is imported by the branch that needs it, so a result from the cache costs no JAX.
"""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from .model.domain import Domain
from .model.system import System, model_path, read_model_file
from .sbml.reading import is_sbml, read_sbml
from .support.cache import cached
from .support.devices import may_have_accelerator, training_device
from .support.document import Document
from .support.errors import DeviceError, InputError, TrainingError, shorten, suggest
from .support.files import PathLike
from .support.threads import sparing_blas

if TYPE_CHECKING:
    import numpy as np

    from .learned.surrogate import Surrogate
    from .pde.field import Field
    from .pde.model import Evolution

METHODS = ("default", "pinn", "ho-pinn", "tm-pinn", "tm-pinn-nq")
DEFAULT_TOL = 1e-4
TOL_RANGE = (1e-10, 0.1)
LEAST_FIELD_TOL = 1e-8
_PAPER_ORDER = 3
# These keys of a model leave its flow map as it is, so a change to them trains nothing anew.
_NOT_DYNAMICS = {"description", "time_unit", "control", "outputs", "initial", "noise", "priors"}


def load_model(model: PathLike) -> System | Evolution:
    """A built-in model by name, a model file or SBML. One with a [space] table gives an `Evolution`."""
    path = model_path(model)
    if is_sbml(path):
        return read_sbml(path)
    tables = read_model_file(path)
    if "space" in map(str.lower, tables):
        from .pde.model import Evolution

        return Evolution.from_dict(tables, path.stem)
    return System.from_dict(tables, path.stem)


def load_surrogate(path: PathLike) -> Surrogate | Field:
    """What `save` wrote."""
    document = Document.read(path)
    try:
        if document.kind == "field":
            from .pde.field import Field

            return Field.from_document(document)
        from .learned.surrogate import Surrogate

        return Surrogate.from_document(document)
    except InputError as error:
        raise InputError(f"{path} is not a valid surrogate; train it again. {error}") from None


@overload
def train(
    system: System,
    tol: float | None = None,
    seed: int = 0,
    *,
    method: str | None = None,
    order: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Surrogate: ...


@overload
def train(
    system: Evolution,
    tol: float | None = None,
    seed: int = 0,
    *,
    method: str | None = None,
    order: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Field: ...


def train(
    system: System | Evolution,
    tol: float | None = None,
    seed: int = 0,
    *,
    method: str | None = None,
    order: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Surrogate | Field:
    """A `Surrogate` whose error is within `tol`, 1e-4 by default, on 99% of the declared trajectories.

    No point of the domain that training can find is worse than 10 `tol`. Raises `TrainingError` if there is no such
    surrogate. The paper's methods, "pinn", "ho-pinn", "tm-pinn" and "tm-pinn-nq", take an `order` and promise nothing;
    `phi.report` holds what was measured. `device` is by default Metal or a GPU where there is one.
    A model with a [space] table gives a `Field`.

        phi = train(System.load("duffing"), tol=1e-5)
    """
    from .learned.scheme import MAX_ORDER

    if tol is not None and not (isinstance(tol, numbers.Real) and TOL_RANGE[0] <= tol <= TOL_RANGE[1]):
        raise InputError(f"tol must lie between {TOL_RANGE[0]:g} and {TOL_RANGE[1]:g}, not {shorten(tol)}.")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {shorten(seed)}.")
    method = "default" if method is None else str(method).lower().replace("_", "-")
    if method not in METHODS:
        raise InputError(f"There is no method {shorten(method)}. {suggest(method, METHODS)}")
    if order is not None and (method == "default" or order not in range(1, MAX_ORDER + 1)):
        raise InputError(f"order, from 1 to {MAX_ORDER}, is for the paper's methods; the default chooses its own.")
    if isinstance(system, System):
        options = {"tol": float(tol or DEFAULT_TOL), "seed": int(seed), "method": method, "order": order}
        return _train_flow(system, options, device, progress)
    return _train_field(system, tol, int(seed), method, device, progress)


def _train_flow(system: System, options: dict[str, Any], device: str | None, progress: bool) -> Surrogate:
    from .learned.surrogate import Surrogate

    domain = Domain.declared(system)

    method, order = options["method"], options["order"] or _PAPER_ORDER
    accuracy = {"tol": options["tol"], "seed": options["seed"]}

    def run() -> Document:
        from .training.run import train_and_validate, validated

        if method == "default":
            # On the CPU this method needs no JAX, which is slow to import.
            processor = training_device(device) if device or may_have_accelerator() else None
            return train_and_validate(system, domain, processor, progress, **accuracy).to_document()
        from .paper.methods import train_scheme

        scheme = train_scheme(
            system, domain, method, order=order, seed=options["seed"], device=training_device(device), progress=progress
        )
        return validated(system, domain, scheme, **accuracy).to_document()

    dynamics = {key: table for key, table in system.to_dict().items() if key not in _NOT_DYNAMICS}
    return Surrogate.from_document(_trained([dynamics, domain.ranges, options], device, run), system)


def _train_field(
    model: Evolution, tol: float | None, seed: int, method: str, device: str | None, progress: bool
) -> Field:
    from .pde import validation
    from .pde.field import Field
    from .pde.model import Evolution

    if not isinstance(model, Evolution):
        raise InputError(f"train takes a System, not {shorten(model)}; make one with System.load(...).")
    if method not in ("default", "pinn"):
        raise InputError(f"The method {method} is for ODEs. With a [space] table, use pinn or the default.")
    if tol is not None and tol < LEAST_FIELD_TOL:
        raise InputError(f"With a [space] table, tol must be at least {LEAST_FIELD_TOL:g}, not {tol:g}.")
    promised = float(tol or validation.DEFAULT_TOL) if method == "default" else None

    def run() -> Document:
        from .pde.training import train_and_validate

        return train_and_validate(model, training_device(device), progress, promised, seed).to_document()

    return Field.from_document(_trained([model.to_dict() | {"description": ""}, promised, seed], device, run), model)


def _trained(key: list[Any], device: str | None, run: Callable[[], Document]) -> Document:
    """The result of `run`, through the cache. A model that cannot be trained is remembered too, and tried only once."""
    # Finding a device starts JAX. Only one that is asked for by name must be there when the result already is.
    platform = None if device is None else training_device(device).platform

    def build() -> bytes:
        try:
            with sparing_blas():
                return run().to_bytes()
        except DeviceError:
            raise
        except TrainingError as error:
            return Document("refusal", {"message": str(error)}).to_bytes()

    document = Document.from_bytes(cached("surrogates", json.dumps([*key, platform]), build))
    if document.kind == "refusal":
        raise TrainingError(document.content["message"])
    return document


# The methods of `Surrogate` that need the layers above it call these.


def check(phi: Surrogate, trajectories: int, seed: int) -> dict[str, Any]:
    from .measure.check import check

    return check(phi, trajectories, seed)


def estimate_error(phi: Surrogate, *arguments: Any) -> np.ndarray:
    from .measure.error_estimate import estimate_error

    return estimate_error(phi, *arguments)


def export(phi: Surrogate, format: str, path: PathLike, **options: Any) -> list[Path]:
    from .export import export

    return export(phi, format, path, **options)
