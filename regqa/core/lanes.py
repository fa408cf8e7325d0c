"""Short float32 vectors for Numba kernels.

A point (4 lanes) or a voxel's descriptor (16 lanes) is one machine register, so interpolating it costs what
interpolating one number does. Numba does not vectorise across such short axes by itself. LLVM lowers these
operations to whatever the CPU has.

Arrays are C-contiguous with the lanes as their last axis, and `row` counts whole vectors from the array's start.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Vector = Any  # a `Lanes` value inside a kernel
_INDEX = ir.IntType(32)
_FLAGS = ("contract", "reassoc", "nsz")


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Lanes{width}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _floats(lanes.width))


def _floats(width: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), width)


def _address(context: Any, builder: Any, array_type: Any, array: Any, row: Any, width: int) -> tuple[Any, Any]:
    vector = ir.VectorType(context.get_data_type(array_type.dtype), width)
    start = builder.gep(
        context.make_array(array_type)(context, builder, array).data, [builder.mul(row, row.type(width))]
    )
    return builder.bitcast(start, vector.as_pointer()), vector


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=flags)


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, width: int) -> Any:
    if isinstance(value_type, Lanes):
        return value
    number = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(_floats(width)(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, width)([0] * width))


def _loader(width: int) -> Any:
    def load(_: Any, array: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            address, vector = _address(context, builder, array, values[0], values[1], width)
            loaded = builder.load(address, align=1, typ=vector)
            return builder.uitofp(loaded, _floats(width)) if array.dtype == types.uint8 else loaded

        return Lanes(width)(array, types.intp), generate

    return intrinsic(load)


load4, load16 = _loader(4), _loader(16)


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write a vector to a float32 array, or to a uint8 array if it lies in [0, 256)."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        address, vector = _address(context, builder, array, values[0], values[1], value.width)
        stored = values[2]
        if array.dtype == types.uint8:
            stored = builder.trunc(builder.fptosi(stored, ir.VectorType(_INDEX, value.width)), vector)
        builder.store(stored, address, align=1)

    return types.void(array, types.intp, value), generate


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float32(value, types.intp), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{value.width}f32"
        return _call(builder, name, ir.FloatType(), ir.FloatType()(0), values[0], flags=_FLAGS)

    return types.float32(value), generate


@intrinsic
def byte_distance(_: Any, first: Any, first_row: Any, second: Any, second_row: Any) -> Any:
    """The sum of absolute differences between two rows of 16 bytes: one instruction on x86 and Arm."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        wide = ir.VectorType(_INDEX, 16)
        rows = []
        for array_type, array, row in ((first, *values[:2]), (second, *values[2:])):
            address, vector = _address(context, builder, array_type, array, row, 16)
            rows.append(builder.zext(builder.load(address, align=1, typ=vector), wide))
        distances = _call(builder, "llvm.abs.v16i32", wide, builder.sub(*rows), ir.IntType(1)(0))
        return _call(builder, "llvm.vector.reduce.add.v16i32", _INDEX, distances)

    return types.int32(first, types.intp, second, types.intp), generate


def _elementwise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A binary operation on two vectors, or on a vector and a number."""

    def apply(_: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Lanes) else right

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_broadcast(context, builder, value, kind, result.width) for value, kind in pairs))

        return result(left, right), generate

    return intrinsic(apply)


def _define_operator(instruction: str, *symbols: Any) -> None:
    apply = _elementwise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FLAGS))

    def resolve(left, right):  # type: ignore[no-untyped-def]  # Numba wants the same signature as the lambda's
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True, "no_cfunc_wrapper": True, "_nrt": False})(resolve)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
lower = _elementwise(lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))
higher = _elementwise(lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
