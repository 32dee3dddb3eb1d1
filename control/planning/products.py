"""Products of small matrices in vector registers. As plain loops they take several times as long."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...surrogate.native.from_numba import intrinsic

_LANES = 8


def padded(size: int) -> int:
    """The width to give a matrix with this many columns."""
    return -(-size // _LANES) * _LANES


@intrinsic
def multiply(_: Any, out: Any, start: Any, left: Any, scale: Any, right: Any, rows: Any, inner: Any) -> Any:
    """`out[i] = start[i] + sum(left[i, a] * scale[a] * right[a] for a in range(*inner))` for i in `range(*rows)`.

    `start` and `scale` may be None. All but `left` are contiguous and `padded`. Nothing is checked.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds, vector = signature.args, ir.VectorType(ir.DoubleType(), _LANES)
        word, fused = ir.IntType(64), ("contract",)

        def place(argument: int, *index: Any) -> Any:
            array = context.make_array(kinds[argument])(context, builder, values[argument])
            return cgutils.get_item_pointer(context, builder, kinds[argument], array, index)

        def lanes(argument: int, *index: Any) -> Any:
            return builder.bitcast(place(argument, *index), vector.as_pointer())

        def each(argument: int) -> Any:
            first, last = cgutils.unpack_tuple(builder, values[argument])
            return cgutils.for_range_slice(builder, first, last, word(1))

        width = builder.extract_value(context.make_array(kinds[0])(context, builder, values[0]).shape, 1)
        total = cgutils.alloca_once(builder, vector)
        with cgutils.for_range_slice(builder, word(0), width, word(_LANES)) as (column, _), each(5) as (i, _):
            builder.store(vector(None) if start == types.none else builder.load(lanes(1, i, column), align=8), total)
            with each(6) as (a, _):
                factor = builder.load(place(2, i, a))
                if scale != types.none:
                    factor = builder.fmul(factor, builder.load(place(3, a)))
                single = builder.insert_element(vector(None), factor, word(0))
                repeated = builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), _LANES)(None))
                term = builder.fmul(repeated, builder.load(lanes(4, a, column), align=8), flags=fused)
                builder.store(builder.fadd(builder.load(total), term, flags=fused), total)
            builder.store(builder.load(total), lanes(0, i, column), align=8)

    span = types.UniTuple(types.int64, 2)
    return types.void(out, start, left, scale, right, span, span), generate
