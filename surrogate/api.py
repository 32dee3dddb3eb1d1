"""`train`: from a system to a validated surrogate, through the cache."""

import json
import numbers
import warnings
from typing import Any

from .learned.scheme import MAX_ORDER
from .learned.surrogate import Surrogate
from .model.domain import Domain
from .model.system import System
from .support.cache import cached
from .support.devices import training_device
from .support.document import Document
from .support.errors import InputError, shorten, suggest

METHODS = ("default", "pinn", "ho-pinn", "tm-pinn", "tm-pinn-nq")
DEFAULT_TOL = 1e-4
TOL_RANGE = (1e-10, 0.1)


def train(
    system: System,
    tol: float | None = None,
    seed: int = 0,
    *,
    method: str | None = None,
    order: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Any:
    """A `Surrogate` whose error is within `tol`, 1e-4 by default, on 99% of the declared trajectories.

    Raises `TrainingError` if there is none. The paper's methods, "pinn", "ho-pinn", "tm-pinn" and
    "tm-pinn-nq", take an `order` and promise nothing; `phi.report` holds what was measured.
    `device` is by default Metal or a GPU where there is one. A model with a [space] table gives a `Field`.

        phi = train(System.load("duffing"), tol=1e-5)
    """
    if tol is not None and not (isinstance(tol, numbers.Real) and TOL_RANGE[0] <= tol <= TOL_RANGE[1]):
        raise InputError(f"tol must lie between {TOL_RANGE[0]:g} and {TOL_RANGE[1]:g}, not {shorten(tol)}.")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {shorten(seed)}.")
    method = "default" if method is None else str(method).lower().replace("_", "-")
    if method not in METHODS:
        raise InputError(f"There is no method {shorten(method)}. {suggest(method, METHODS)}")
    if order is not None and (method == "default" or order not in range(1, MAX_ORDER + 1)):
        raise InputError(f"order, from 1 to {MAX_ORDER}, is for the paper's methods; the default chooses its own.")
    if not isinstance(system, System):
        from .pde.model import Evolution
        from .pde.training import train_field

        if not isinstance(system, Evolution):
            raise InputError(f"train takes a System, not {shorten(system)}; make one with System.load(...).")
        chosen = None if method == "default" else method
        return train_field(system, tol=tol, seed=int(seed), method=chosen, device=device, progress=progress)
    domain, processor = Domain.declared(system), training_device(device)
    options: dict[str, Any] = {"tol": float(tol or DEFAULT_TOL), "seed": int(seed), "method": method, "order": order}

    def build() -> bytes:
        from .training.validation import train_and_validate

        return train_and_validate(system, domain, processor, progress, **options).to_document().to_bytes()

    # A new cost, output or description leaves the flow map as it is.
    dynamics = system.spec.model_dump(include={"equations", "constants", "definitions"})
    key = json.dumps([dynamics, domain.ranges, options, processor.platform])
    phi = Surrogate.from_document(Document.from_bytes(cached("surrogates", key, build)), system)
    if (report := phi.report) and report.tol and report.float32 > report.tol:
        warnings.warn(
            f"tol = {report.tol:g} holds only in float64: float32 rounding gives an error of {report.float32:.2g}. "
            "Enable jax_enable_x64, or call phi.compile() on float64 arrays.",
            stacklevel=2,
        )
    return phi
