"""A surrogate as a native CasADi function, which has derivatives of every order."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.errors import InputError, optional_import
from ..symbolic.graph import Function
from ..symbolic.operations import ARITHMETIC, ELEMENTARY, Operations
from ..symbolic.stages import Stages
from .interface import describe, exported_program, identifier, named_type, unrolled_if_small

if TYPE_CHECKING:
    from ..learned.surrogate import Surrogate

# A longer program keeps its loop, as an MX function that folds one SX step.
MAX_UNROLLED_OPERATIONS = 100_000


def _operations(casadi: Any) -> Operations:
    def zero_at_zero(function: Any) -> Any:
        """The inner choice keeps the infinite slope at 0 out of the derivatives."""
        return lambda x: casadi.if_else(x == 0, 0, function(casadi.if_else(x == 0, 1, x)))

    def power(base: Any, exponent: Any) -> Any:
        flat = (base == 0) * (exponent > 0)
        return casadi.if_else(flat, 0, casadi.if_else(flat, 1, base) ** exponent)

    return {
        **ARITHMETIC,
        **{name: getattr(casadi, name) for name in (*ELEMENTARY, "erf") if name != "pow"},
        "sqrt": zero_at_zero(casadi.sqrt),
        "rsqrt": lambda x: 1 / casadi.sqrt(x),
        "inv0": zero_at_zero(lambda x: 1 / x),
        "pow": power,
        "less": lambda a, b, then, otherwise: casadi.if_else(a < b, then, otherwise),
    }


def to_casadi(phi: Surrogate, *, clock: bool = False) -> Any:
    """The `casadi.Function` `f(x0, theta, t)`, or `f(x0, theta, t, u)`.

    It does not check the domain: give the optimiser the bounds in `describe(phi)["ranges"]`.
    """
    casadi = optional_import("casadi", "casadi")
    operations = _operations(casadi)
    program = unrolled_if_small(exported_program(phi, clock), MAX_UNROLLED_OPERATIONS)
    stages, name, groups = Stages.of(program), identifier(f"{phi.system.name}_flow"), list(program.inputs)

    def column(values: Any) -> Any:
        return casadi.vertcat(casadi.SX(0, 1), *values)

    def call(function: Function, *columns: Any) -> Any:
        return column(function(casadi.vertsplit(column(columns)), operations))

    names = describe(phi, clock=clock)["arguments"]
    arguments = [column(map(casadi.SX.sym, names[group])) for group in groups]
    known = call(stages.head, *arguments)
    if not program.carry:
        return casadi.Function(name, arguments, [call(stages.tail, known)], groups, ["x"])

    count = len(program.carry)
    state = casadi.SX.sym("state", known.numel())
    carry = casadi.if_else(call(stages.again, state) > 0, call(stages.update, state), state[:count])
    head = casadi.Function("head", arguments, [known])
    loop = casadi.Function("step", [state], [column([carry, state[count:, 0]])]).fold(program.passes)
    tail = casadi.Function("tail", [state], [call(stages.tail, state)])
    symbols = [casadi.MX.sym(group, len(names[group])) for group in groups]
    return casadi.Function(name, symbols, [tail(loop(head(*symbols)))], groups, ["x"])


def casadi_file(phi: Surrogate, *, clock: bool = False, dtype: Any = None) -> str:
    """The function, which is all that `Function.load` reads, and after it the description as JSON."""
    if dtype is not None and named_type(dtype) != np.float64:
        raise InputError("CasADi computes in float64 only; leave the type out.")
    serializer = optional_import("casadi", "casadi").StringSerializer()
    serializer.pack(to_casadi(phi, clock=clock))
    serializer.pack(json.dumps(describe(phi, clock=clock)))
    return serializer.encode()
