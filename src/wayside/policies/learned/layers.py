"""Dense layers of one fixed width, for kernels.

A layer this small is over before a BLAS call has begun, and Numba would keep its sums in memory.
So each function here is plain NumPy from Python, and in a kernel a few LLVM vector instructions
that hold the whole row in registers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

WIDTH = 32
Rows = NDArray[np.float32]
"""A C-contiguous array of `WIDTH` columns."""

_FLOAT = ir.FloatType()
_ROW = ir.VectorType(_FLOAT, WIDTH)
_FUSED = ("contract",)


def dense(
    inputs: Sequence[float] | Rows, weights: Rows, first: int, bias: Rows, floor: float, out: Rows
) -> None:
    """Multiply `inputs`, a tuple or a row, by the rows of `weights` from `first` on. Add `bias`,
    raise what is below `floor`, and leave the row in `out`."""
    product = np.asarray(inputs, np.float32) @ weights[first : first + len(inputs)]
    np.maximum(bias + product, np.float32(floor), out=out)


def dot(left: Rows, right: Rows) -> float:
    return float(left @ right)


@extending.type_callable(dense)  # type: ignore[untyped-decorator]
def _type_dense(context: Any) -> Any:
    def typer(inputs: Any, weights: Any, first: Any, bias: Any, floor: Any, out: Any) -> Any:
        is_tuple = isinstance(inputs, types.BaseTuple) and set(inputs) == {types.float64}
        arrays = (weights, bias, out) if is_tuple else (inputs, weights, bias, out)
        return types.none if _are_rows(*arrays) and floor == types.float64 else None

    return typer


@extending.type_callable(dot)  # type: ignore[untyped-decorator]
def _type_dot(context: Any) -> Any:
    return lambda left, right: types.float32 if _are_rows(left, right) else None


def _are_rows(*kinds: Any) -> bool:
    return all(
        isinstance(kind, types.Array) and kind.dtype == types.float32 and kind.layout == "C"
        for kind in kinds
    )


def _lower_dense(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    inputs, _, first, _, floor, _ = arguments
    weights, bias, out = (_rows(context, builder, signature, arguments, i) for i in (1, 3, 5))
    if isinstance(signature.args[0], types.BaseTuple):
        values = [builder.fptrunc(value, _FLOAT) for value in cgutils.unpack_tuple(builder, inputs)]
    else:
        row = _rows(context, builder, signature, arguments, 0)
        start = builder.bitcast(row, _FLOAT.as_pointer())
        values = [builder.load(cgutils.gep(builder, start, i)) for i in range(WIDTH)]
    weights, total = builder.gep(weights, [first]), builder.load(bias, align=4)
    for i, value in enumerate(values):
        weight = builder.load(cgutils.gep(builder, weights, i), align=4)
        term = builder.fmul(_repeat(builder, value), weight, flags=_FUSED)
        total = builder.fadd(total, term, flags=_FUSED)
    floor = _repeat(builder, builder.fptrunc(floor, _FLOAT))
    builder.store(builder.select(builder.fcmp_ordered(">", total, floor), total, floor), out, 4)
    return context.get_dummy_value()


def _lower_dot(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    left, right = (_rows(context, builder, signature, arguments, i) for i in (0, 1))
    terms = builder.fmul(builder.load(left, align=4), builder.load(right, align=4))
    for halving in range(1, WIDTH.bit_length()):
        opposite = _lanes([lane ^ WIDTH >> halving for lane in range(WIDTH)])
        terms = builder.fadd(terms, builder.shuffle_vector(terms, terms, opposite))
    return builder.extract_element(terms, ir.IntType(32)(0))


def _rows(context: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    """A pointer to the first row of an array argument."""
    array = context.make_array(signature.args[position])(context, builder, arguments[position])
    return builder.bitcast(array.data, _ROW.as_pointer())


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_ROW(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _lanes([0] * WIDTH))


def _lanes(numbers: list[int]) -> Any:
    return ir.VectorType(ir.IntType(32), WIDTH)(numbers)


extending.lower_builtin(dense, types.VarArg(types.Any))(_lower_dense)
extending.lower_builtin(dot, types.Array, types.Array)(_lower_dot)
