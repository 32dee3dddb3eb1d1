"""Calls a kernel from Numba. The address is an argument, so the caller may be cached on disk."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# Its stubs count the typing context as an argument of the caller.
intrinsic: Any = extending.intrinsic


@intrinsic
def call_kernel(_: Any, address: Any, rows: Any, arrays: Any) -> Any:
    """`call_kernel(kernel.address, rows, (*inputs, *outputs))`, which checks neither shapes nor types.

    An array is `(size,)` if all rows share it, and else `(rows, size)`, with any strides.
    """
    kinds = getattr(arrays, "types", [None])
    if not all(isinstance(kind, types.Array) and kind.ndim in (1, 2) for kind in kinds):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word = ir.IntType(64)
        words = []
        for kind, value in zip(kinds, cgutils.unpack_tuple(builder, values[2]), strict=True):
            array = context.make_array(kind)(context, builder, value)
            strides = cgutils.unpack_tuple(builder, array.strides)
            words += [
                builder.ptrtoint(array.data, word),
                strides[0] if kind.ndim == 2 else word(0),
                word(0),
                strides[-1],
            ]
        operands = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words))
        prototype = ir.FunctionType(ir.VoidType(), [word, word, operands.type])
        builder.call(builder.inttoptr(values[0], prototype.as_pointer()), [values[1], word(1), operands])

    return types.void(types.int64, types.int64, arrays), generate
