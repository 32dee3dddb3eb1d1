"""A surrogate as an ONNX model with a batch axis."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.errors import optional_import
from ..symbolic.graph import Function, if_less
from ..symbolic.operations import ARITHMETIC, ELEMENTARY, Operations
from ..symbolic.stages import Stages, flat
from .interface import describe, exported_program, float_type, identifier, unrolled_if_small
from .onnx_float64 import replacements

if TYPE_CHECKING:
    from ..learned.surrogate import Surrogate

# A longer program keeps its loop. Shorter ones avoid the Loop operator, which some consumers lack.
MAX_UNROLLED_OPERATIONS = 5_000
# Newer versions of the format are written by onnx before onnxruntime reads them.
_IR_VERSION, _OPSET = 8, 17


class _Builder:
    """Collects the operators of a graph in which each scalar of the program is a `(batch, 1)` tensor."""

    def __init__(self, dtype: np.dtype) -> None:
        self.onnx = optional_import("onnx", "onnx")
        self.dtype, self.element = dtype, self.onnx.helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.serial = itertools.count()

    def constant(self, value: Any, dtype: Any = None) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype or self.dtype)
        name = f"{array.dtype}:{array.tolist()}"
        if name not in self.constants:
            self.constants[name] = self.onnx.numpy_helper.from_array(array, name)
        return name

    def several(self, operator: str, operands: Sequence[Any], count: int, **attributes: Any) -> list[str]:
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        outputs = [f"v{next(self.serial)}" for _ in range(count)]
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def emit(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.several(operator, operands, 1, **attributes)[0]

    @functools.cached_property
    def operations(self) -> Operations:
        emit = self.emit

        def less(a: Any, b: Any, then: Any, otherwise: Any) -> str:
            return emit("Where", emit("Less", a, b), then, otherwise)

        def atan2(y: Any, x: Any) -> str:
            turn = less(x, 0, less(y, 0, -np.pi, np.pi), 0)
            upright = less(y, 0, -np.pi / 2, less(0, y, np.pi / 2, 0))
            # onnxruntime has Atan in float32 only.
            single = emit("Atan", emit("Cast", emit("Div", y, x), to=self.onnx.TensorProto.FLOAT))
            return emit("Where", emit("Equal", x, 0), upright, emit("Add", emit("Cast", single, to=self.element), turn))

        direct: dict[str, Any] = {
            **{name: functools.partial(emit, name.capitalize()) for name in (*ARITHMETIC, *ELEMENTARY, "erf")},
            "rsqrt": lambda x: emit("Div", 1, emit("Sqrt", x)),
            "inv0": lambda x: emit("Where", emit("Equal", x, 0), 0, emit("Div", 1, x)),
            "less": less,
            "atan2": atan2,
        }

        def replaced(function: Function, *operands: Any) -> str:
            return function(operands, direct)[0]

        functions = replacements() if self.dtype == np.float64 else {}
        return direct | {name: functools.partial(replaced, function) for name, function in functions.items()}

    def tensor(self, name: str, *shape: Any, element: int | None = None) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, element or self.element, shape)

    def loop(self, stages: Stages, carry: Sequence[str], fixed: Sequence[Any], passes: int) -> list[str]:
        """A row that has finished keeps its carry, and the loop ends once all have."""
        outer, self.nodes = self.nodes, []
        kinds = self.onnx.TensorProto
        old = [f"carry{i}" for i in range(len(carry))]
        (again,) = stages.again([*old, *fixed], self.operations)
        active = self.emit("Greater", again, 0)
        updated = stages.update([*old, *fixed], self.operations)
        new = [self.emit("Where", active, *pair) for pair in zip(updated, old, strict=True)]
        (again,) = stages.again([*new, *fixed], self.operations)
        flags = self.emit("Cast", self.emit("Greater", again, 0), to=self.element)
        going = self.emit("Greater", self.emit("ReduceSum", flags, keepdims=0), 0)
        counters = [self.tensor("pass", element=kinds.INT64), self.tensor("going", element=kinds.BOOL)]
        body = self.onnx.helper.make_graph(
            self.nodes,
            "step",
            [*counters, *(self.tensor(name, "batch", 1) for name in old)],
            [self.tensor(going, element=kinds.BOOL), *(self.tensor(name, "batch", 1) for name in new)],
        )
        self.nodes = outer
        limits = [self.constant(passes, np.int64), self.constant(True, bool)]
        return self.several("Loop", [*limits, *carry], len(carry), body=body)


def to_onnx(phi: Surrogate, *, clock: bool = False, dtype: Any = None) -> Any:
    """The `onnx.ModelProto` from `x0 (batch, n)`, `theta (batch, p)`, `t (batch,)` and `u (batch, m)` to `x`.

    A row outside the domain gives NaN.
    """
    builder = _Builder(float_type(phi, dtype, np.float32))
    helper, emit = builder.onnx.helper, builder.emit
    program = unrolled_if_small(exported_program(phi, clock), MAX_UNROLLED_OPERATIONS)
    stages, count = Stages.of(program), len(program.carry)

    inputs, columns = [], []
    for group, nodes in program.inputs.items():
        if group in ("t", "start"):
            inputs.append(builder.tensor(group, "batch"))
            columns.append(emit("Unsqueeze", group, builder.constant([1], np.int64)))
        else:
            inputs.append(builder.tensor(group, "batch", len(nodes)))
            columns += [emit("Gather", group, builder.constant([i], np.int64), axis=1) for i in range(len(nodes))]
    shape = emit("Shape", columns[0])

    known = stages.head(columns, builder.operations)
    if count:
        carry = [emit("Expand", value, shape) for value in known[:count]]
        known[:count] = builder.loop(stages, carry, known[count:], program.passes)
    states = [emit("Expand", value, shape) for value in stages.tail(known, builder.operations)]
    inside = Function(flat(program.inputs), [if_less(0, phi.domain.indicator(program.inputs), 1, np.nan)])
    factors = [emit("Concat", *states, axis=1), *inside(columns, builder.operations)]
    builder.nodes.append(helper.make_node("Mul", factors, ["x"]))

    outputs = [builder.tensor("x", "batch", len(states))]
    graph = helper.make_graph(builder.nodes, identifier(phi.system.name), inputs, outputs, builder.constants.values())
    model = helper.make_model(
        graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)], producer_name="tmpinn"
    )
    model.doc_string = phi.system.spec.description
    helper.set_model_props(model, {"tmpinn": json.dumps(describe(phi, clock=clock))})
    return model
