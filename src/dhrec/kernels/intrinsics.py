"""What Numba lacks: vector registers, prefetch, bit casts, and a log and exp that vectorise.

The vectors are LLVM's own, so they become AVX-512, AVX2 or NEON as the CPU allows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from dhrec.kernels.compile import inlined

_INT = ir.IntType(32)
f32 = np.float32
# The rows of a table of codes that `code_products` takes at once.
CODE_BLOCK = 32
MASK_LANES = 32


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"dhrec.vector{width}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


def _address(context: Any, builder: Any, table_type: Any, place: Any, target: Any) -> Any:
    table, offset = place
    data = context.make_array(table_type)(context, builder, table).data
    return builder.bitcast(builder.gep(data, [offset]), target.as_pointer())


def _spread(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, vector.count), None))


def _load(context: Any, builder: Any, table_type: Any, place: Any, vector: Any) -> Any:
    """Floats from a table of float32, or of uint16 that holds bfloat16: the upper half of a float32."""
    if table_type.dtype == types.float32:
        return builder.load(_address(context, builder, table_type, place, vector), align=4)
    halves, words = ir.VectorType(ir.IntType(16), vector.count), ir.VectorType(_INT, vector.count)
    bits = builder.zext(builder.load(_address(context, builder, table_type, place, halves), align=2), words)
    return builder.bitcast(builder.shl(bits, ir.Constant(words, 16)), vector)


def _bfloat16(builder: Any, values: Any) -> Any:
    """The bits of the nearest ones."""
    halves, words = ir.VectorType(ir.IntType(16), values.type.count), ir.VectorType(_INT, values.type.count)
    bits = builder.add(builder.bitcast(values, words), ir.Constant(words, 0x8000))
    return builder.trunc(builder.lshr(bits, ir.Constant(words, 16)), halves)


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    """A vector of zeros, of a literal width."""
    vector = _Vector(width.literal_value)
    return vector(width), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def add_scaled(_: Any, total: Any, weight: Any, table: Any, offset: Any) -> Any:
    """total + weight * table.flat[offset : offset + width]"""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        values = _load(context, builder, table, arguments[2:], vector)
        scaled = builder.fmul(_spread(builder, vector, arguments[1]), values, flags=["contract"])
        return builder.fadd(arguments[0], scaled, flags=["contract"])

    return total(total, types.float32, table, types.intp), build


@intrinsic
def times(_: Any, values: Any, weight: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.fmul(arguments[0], _spread(builder, arguments[0].type, arguments[1]))

    return values(values, types.float32), build


@intrinsic
def add_product(_: Any, total: Any, a: Any, a_offset: Any, b: Any, b_offset: Any) -> Any:
    """total + a.flat[a_offset:] * b.flat[b_offset:], over the vector's width."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = builder.load(_address(context, builder, a, arguments[1:3], arguments[0].type), align=4)
        second = builder.load(_address(context, builder, b, arguments[3:], arguments[0].type), align=4)
        return builder.fadd(arguments[0], builder.fmul(first, second, flags=["contract"]), flags=["contract"])

    return total(total, a, types.intp, b, types.intp), build


@intrinsic
def lane_sum(_: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector, width = arguments[0], values.width
        while (width := width // 2) >= 1:
            masks = (ir.Constant(ir.VectorType(_INT, width), list(range(at, at + width))) for at in (0, width))
            vector = builder.fadd(*[builder.shuffle_vector(vector, vector, mask) for mask in masks])
        return builder.extract_element(vector, _INT(0))

    return types.float32(values), build


@intrinsic
def store(_: Any, values: Any, table: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        cells = arguments[0] if table.dtype == types.float32 else _bfloat16(builder, arguments[0])
        builder.store(cells, _address(context, builder, table, arguments[1:], cells.type), align=2)

    return types.void(values, table, types.intp), build


@intrinsic
def code_products(_: Any, codes: Any, offset: Any, query: Any, out: Any) -> Any:
    """out[:CODE_BLOCK] = the products of an int16 query with the block of rows at codes.flat[offset:].

    A block holds two int16 words for each row's first four columns, then two for each row's next four, and so on. The
    words themselves are the codes of two columns, and shifted up by a byte they are those of the other two. A shift
    costs less than widening bytes, and multiplying neighbours and adding the two products is one instruction on x86.
    """
    sums, wide = ir.VectorType(_INT, CODE_BLOCK), ir.VectorType(_INT, 2 * CODE_BLOCK)
    words = ir.VectorType(ir.IntType(16), 2 * CODE_BLOCK)

    def picked(builder: Any, values: Any, places: Any) -> Any:
        return builder.shuffle_vector(values, values, ir.Constant(ir.VectorType(_INT, len(places)), list(places)))

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        rows, zero = _address(context, builder, codes, arguments[:2], words), context.get_constant(types.intp, 0)
        quads = _address(
            context, builder, query, (arguments[2], zero), ir.ArrayType(ir.VectorType(words.element, 2), 2)
        )
        count = builder.lshr(context.make_array(query)(context, builder, arguments[2]).nitems, zero.type(2))
        total = cgutils.alloca_once_value(builder, ir.Constant(sums, None))
        with cgutils.for_range(builder, count) as loop:
            stored = builder.load(builder.gep(rows, [loop.index]), align=2)
            for half, values in enumerate((stored, builder.shl(stored, ir.Constant(words, 8)))):
                pair = builder.load(builder.gep(quads, [loop.index, _INT(half)]), align=2)
                factors = picked(builder, pair, [0, 1] * CODE_BLOCK)
                products = builder.mul(builder.sext(values, wide), builder.sext(factors, wide))
                sides = [picked(builder, products, range(first, 2 * CODE_BLOCK, 2)) for first in (0, 1)]
                builder.store(builder.add(builder.load(total), builder.add(*sides)), total)
        builder.store(builder.load(total), _address(context, builder, out, (arguments[3], zero), sums), align=4)

    return types.void(codes, types.intp, query, out), build


@intrinsic
def lanes_above(_: Any, line: Any, offset: Any, bar: Any) -> Any:
    """A bit for each of the MASK_LANES cells from line[offset] on, set where the cell is above the bar."""
    if line.layout != "C" or line.dtype != types.float32:
        return None
    vector = ir.VectorType(ir.FloatType(), MASK_LANES)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, line, arguments[:2], vector), align=4)
        above = builder.fcmp_ordered(">", values, _spread(builder, vector, arguments[2]))
        return builder.zext(builder.bitcast(above, ir.IntType(MASK_LANES)), ir.IntType(64))

    return types.int64(line, types.intp, types.float32), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def prefetch(_: Any, table: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = _address(context, builder, table, arguments, ir.IntType(8))
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(table, types.intp), build


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda _, builder, __, arguments: builder.bitcast(arguments[0], _INT)


@intrinsic
def bits_float(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda _, builder, __, args: builder.bitcast(args[0], ir.FloatType())


@inlined
def vector_log(x: Any) -> Any:
    """log of a positive float32, to about 1e-6, by the atanh series around 1."""
    bits = float_bits(x)
    power = np.int32(np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23))  # 0x3F3504F3 is sqrt(1/2)
    mantissa = bits_float(np.int32(bits - np.int32(power << np.int32(23))))
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return f32(power) * f32(0.6931471805599453) + ratio * series


@inlined
def vector_exp(x: Any) -> Any:
    """exp of a float32 within +-80, to about 1e-5, by the Taylor series around a power of 2."""
    power = np.floor(x * f32(1.4426950408889634) + f32(0.5))
    rest = x - power * f32(0.6931471805599453)
    tail = f32(1 / 6) + rest * (f32(1 / 24) + rest * f32(1 / 120))
    series = f32(1) + rest * (f32(1) + rest * (f32(1 / 2) + rest * tail))
    return series * bits_float(np.int32(np.int32(np.int32(power) + np.int32(127)) << np.int32(23)))


@inlined
def at_least(x: Any, floor: Any) -> Any:
    """max that keeps NaN and compiles to one instruction."""
    return floor if x < floor else x


@inlined
def at_most(x: Any, cap: Any) -> Any:
    return cap if x > cap else x


@inlined
def prefetch_row(table: np.ndarray, row: int) -> None:
    for column in range(0, table.shape[1], 16):
        prefetch(table, row * table.shape[1] + column)


@inlined
def dot(a: np.ndarray, row_a: int, b: np.ndarray, row_b: int) -> Any:
    """a[row_a] . b[row_b], for tables padded to 16 floats."""
    width, total = a.shape[1], zeros(16)
    if width == 64:
        return lane_sum(add_product(zeros(64), a, row_a * 64, b, row_b * 64))
    for column in range(0, width, 16):
        total = add_product(total, a, row_a * width + column, b, row_b * width + column)
    return lane_sum(total)


@inlined
def exact_dot(a: np.ndarray, row_a: int, b: np.ndarray, row_b: int) -> float:
    total = 0.0
    for column in range(a.shape[1]):
        total += np.float64(a[row_a, column]) * np.float64(b[row_b, column])
    return total


@inlined
def add_row(out: np.ndarray, row: int, weight: float, table: np.ndarray, source: int) -> None:
    """out[row] += weight * table[source], for tables padded to 16 floats."""
    width = out.shape[1]
    if width == 64:
        whole = add_scaled(zeros(64), f32(1), out, row * 64)
        store(add_scaled(whole, f32(weight), table, source * 64), out, row * 64)
        return
    for column in range(0, width, 16):
        total = add_scaled(zeros(16), f32(1), out, row * width + column)
        store(add_scaled(total, f32(weight), table, source * width + column), out, row * width + column)


@inlined
def set_row(out: np.ndarray, row: int, weight: float, table: np.ndarray, source: int) -> None:
    """out[row] = weight * table[source], for tables padded to 16 floats."""
    width = out.shape[1]
    for column in range(0, width, 16):
        store(add_scaled(zeros(16), f32(weight), table, source * width + column), out, row * width + column)
