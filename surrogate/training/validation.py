"""The entry that api.py calls."""

from typing import Any

from . import run


def train_and_validate(system: Any, domain: Any, device: Any, progress: bool, **options: Any) -> Any:
    method, order = options.pop("method"), options.pop("order")
    if method == "default":
        return run.train_and_validate(system, domain, device, progress, **options)
    from ..paper.methods import train_scheme

    seed = options["seed"]
    scheme = train_scheme(system, domain, method, order=order or 3, seed=seed, device=device, progress=progress)
    return run.validated(system, domain, scheme, **options)
