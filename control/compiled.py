"""Numba code that knows no system, so it is compiled once and then loaded from disk."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any] | None = None, *, inline: bool = False, fast: bool = False) -> Any:
    """Such a function allocates nothing, and so need not count references, which small loops cannot afford.

    `fast` lets sums and maxima run in vector registers, at the price of undefined results from NaN.
    """
    options: dict[str, Any] = {"cache": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(forceinline=inline, fastmath=fast, **options)(function)
        # Numba would otherwise compile the function again for each constant that it is called with.
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
        return dispatcher

    return decorate(function) if function else decorate


def entry(function: Any, *example: Any) -> Callable[..., Any]:
    """`function` for arguments of exactly the example's types. Finding the type of a tuple of arrays is slow."""
    signature = tuple(map(numba.typeof, example))
    function.compile(signature)
    return function.overloads[signature].entry_point
