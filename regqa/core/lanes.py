"""Short vectors for Numba kernels.

A point (4 lanes) or a voxel's descriptor (16 lanes) is one or two machine registers, so interpolating it costs what
interpolating one number does. Numba does not vectorise across such short axes by itself. LLVM lowers these
operations to whatever the CPU has.

Arrays are C-contiguous with the lanes as their last axis, and `row` counts whole vectors from the array's start.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Vector = Any  # a `Lanes` value inside a kernel
RUN = 16
_INDEX = ir.IntType(32)
_SHORTS, _INTEGERS = ir.VectorType(ir.IntType(16), 16), ir.VectorType(_INDEX, 16)
_FLAGS = ("contract", "reassoc", "nsz")


class Lanes(types.Type):
    """Of float32, or of int16 if `is_whole`, which fit twice as many into a register."""

    def __init__(self, width: int, is_whole: bool = False) -> None:
        self.width, self.is_whole = width, is_whole
        super().__init__(name=f"{'Whole' * is_whole}Lanes{width}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _SHORTS if lanes.is_whole else _floats(lanes.width))


def _floats(width: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), width)


def _pick(builder: Any, first: Any, second: Any, places: Iterable[int]) -> Any:
    chosen = list(places)
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(chosen))(chosen))


def _address(
    context: Any, builder: Any, array_type: Any, array: Any, row: Any, width: int, stride: int
) -> tuple[Any, Any]:
    vector = ir.VectorType(context.get_data_type(array_type.dtype), width)
    start = builder.gep(
        context.make_array(array_type)(context, builder, array).data, [builder.mul(row, row.type(stride))]
    )
    return builder.bitcast(start, vector.as_pointer()), vector


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=flags)


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, lanes: Lanes) -> Any:
    if isinstance(value_type, Lanes):
        return value
    number = context.cast(builder, value, value_type, types.int16 if lanes.is_whole else types.float32)
    first = builder.insert_element(context.get_value_type(lanes)(ir.Undefined), number, _INDEX(0))
    return _pick(builder, first, first, [0] * lanes.width)


def _bytes_at(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    address, vector = _address(context, builder, array_type, array, row, 16, 16)
    return builder.load(address, align=1, typ=vector)


def _loader(width: int, stride: int) -> Any:
    def load(_: Any, array: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            address, vector = _address(context, builder, array, values[0], values[1], width, stride)
            loaded = builder.load(address, align=1, typ=vector)
            return builder.uitofp(loaded, _floats(width)) if array.dtype == types.uint8 else loaded

        return Lanes(width)(array, types.intp), generate

    return intrinsic(load)


load4, load16 = _loader(4, 4), _loader(16, 16)
load_run = _loader(RUN, 1)  # of neighbouring numbers, from any place in an array


def _storer(in_rows: bool) -> Any:
    def store(_: Any, array: Any, row: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
            address, vector = _address(
                context, builder, array, values[0], values[1], value.width, value.width if in_rows else 1
            )
            stored = values[2]
            if array.dtype == types.uint8:
                stored = builder.trunc(builder.fptosi(stored, ir.VectorType(_INDEX, value.width)), vector)
            builder.store(stored, address, align=1)

        return types.void(array, types.intp, value), generate

    return intrinsic(store)


store, store_run = _storer(True), _storer(False)  # to its own type, or to uint8 if it lies in [0, 256)


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float32(value, types.intp), generate


@intrinsic
def point_at(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Four lanes, of which the last is zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        point = _floats(4)([0] * 4)
        for place, (value, kind) in enumerate(zip(values, signature.args, strict=True)):
            point = builder.insert_element(point, context.cast(builder, value, kind, types.float32), _INDEX(place))
        return point

    return Lanes(4)(x, y, z), generate


@intrinsic
def truncated(_: Any, value: Any) -> Any:
    """Without fractions, for numbers that fit 32 bits."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.sitofp(builder.fptosi(values[0], ir.VectorType(_INDEX, value.width)), _floats(value.width))

    return value(value), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{value.width}f32"
        return _call(builder, name, ir.FloatType(), ir.FloatType()(0), values[0], flags=_FLAGS)

    return types.float32(value), generate


@intrinsic
def load_whole(_: Any, array: Any, row: Any) -> Any:
    """A row of 16 bytes, or of 16 int16."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.zext(_bytes_at(context, builder, array, *values), _SHORTS)

    return Lanes(16, is_whole=True)(array, types.intp), generate


@intrinsic
def products(_: Any, first: Any, second: Any) -> Any:
    """Of two vectors of whole numbers, added in pairs and as floats: one instruction and a conversion on x86."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        wide = builder.mul(*(builder.sext(value, _INTEGERS) for value in values))
        return builder.sitofp(builder.add(*(_pick(builder, wide, wide, range(at, 16, 2)) for at in (0, 1))), _floats(8))

    return Lanes(8)(first, second), generate


@intrinsic
def byte_distance(_: Any, first: Any, first_rows: Any, second: Any, second_rows: Any) -> Any:
    """The sum of absolute differences between four rows of 16 bytes and four others: a few instructions."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        wide, joined = ir.VectorType(_INDEX, 64), []
        for array_type, array, rows in ((first, *values[:2]), (second, *values[2:])):
            a, b, c, d = (
                _bytes_at(context, builder, array_type, array, row) for row in cgutils.unpack_tuple(builder, rows)
            )
            halves = _pick(builder, a, b, range(32)), _pick(builder, c, d, range(32))
            joined.append(builder.zext(_pick(builder, *halves, range(64)), wide))
        distances = _call(builder, "llvm.abs.v64i32", wide, builder.sub(*joined), ir.IntType(1)(0))
        return _call(builder, "llvm.vector.reduce.add.v64i32", _INDEX, distances)

    rows = types.UniTuple(types.intp, 4)
    return types.int32(first, rows, second, rows), generate


def _elementwise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A binary operation on two vectors, or on a vector and a number."""

    def apply(_: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Lanes) else right

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_broadcast(context, builder, value, kind, result) for value, kind in pairs))

        return result(left, right), generate

    return intrinsic(apply)


def _define_operator(instruction: str, *symbols: Any) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        if left.type == _SHORTS:
            return getattr(builder, instruction)(left, right)
        return getattr(builder, f"f{instruction}")(left, right, flags=_FLAGS)

    apply = _elementwise(emit)

    def resolve(left, right):  # type: ignore[no-untyped-def]  # Numba wants the same signature as the lambda's
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True, "no_cfunc_wrapper": True, "_nrt": False})(resolve)


def _high_half(builder: Any, left: Any, right: Any) -> Any:
    wide = builder.mul(builder.sext(left, _INTEGERS), builder.sext(right, _INTEGERS))
    return builder.trunc(builder.ashr(wide, _INTEGERS([16] * 16)), _SHORTS)


high_product = _elementwise(_high_half)  # of whole numbers, divided by 65,536
_define_operator("add", operator.add, operator.iadd)
_define_operator("sub", operator.sub, operator.isub)
_define_operator("mul", operator.mul, operator.imul)
_define_operator("div", operator.truediv)
lower = _elementwise(lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))
higher = _elementwise(lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
