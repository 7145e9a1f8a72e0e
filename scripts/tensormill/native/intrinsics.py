"""What the kernels cannot say in Python, said in LLVM's instructions, which suit any processor."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from tensormill.native import PRECISION_BITS

TILE = 8
LANES = 32

_BYTES = ir.VectorType(ir.IntType(8), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)


class _Sums(types.Type):  # type: ignore[misc]
    """LANES sums in fixed point, which stay in registers."""


_SUMS = _Sums("sums")


@register_model(_Sums)
class _SumsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORDS)


def _pointer(_: Any, address: Any, dtype: Any) -> Any:
    """A bare pointer to values of `dtype`. An array would tie the code to Numba's runtime."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(address, dtype), generate


def _new_sums(_: Any) -> Any:
    """Each starts at a half, so that cutting off its fraction rounds it."""
    return _SUMS(), lambda *_: _WORDS([1 << (PRECISION_BITS - 1)] * LANES)


def _add_bytes(_: Any, sums: Any, address: Any, weight: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        sums, address, weight = arguments
        values = builder.load(builder.inttoptr(address, _BYTES.as_pointer()), align=1)
        first = builder.insert_element(_WORDS(None), weight, weight.type(0))
        weights = builder.shuffle_vector(first, first, _WORDS(None))
        return builder.add(sums, builder.mul(builder.zext(values, _WORDS), weights))

    return _SUMS(_SUMS, types.int64, types.int32), generate


def _store_bytes(_: Any, sums: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        sums, address = arguments
        values = builder.ashr(sums, _WORDS([PRECISION_BITS] * LANES))
        for beyond, bound in (("<", _WORDS([0] * LANES)), (">", _WORDS([255] * LANES))):
            values = builder.select(builder.icmp_signed(beyond, values, bound), bound, values)
        target = builder.inttoptr(address, _BYTES.as_pointer())
        builder.store(builder.trunc(values, _BYTES), target, align=1)
        return context.get_dummy_value()

    return types.void(_SUMS, types.int64), generate


def _transpose_tile(_: Any, source: Any, source_stride: Any, out: Any, stride: Any) -> Any:
    """Transposes a square of 32-bit words in vector registers, which LLVM does not think of."""
    line = ir.VectorType(ir.IntType(32), TILE)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def lines(first: Any, step: Any) -> list[Any]:
            addresses = (builder.add(first, builder.mul(step, step.type(i))) for i in range(TILE))
            return [builder.inttoptr(address, line.as_pointer()) for address in addresses]

        source, source_stride, out, stride = arguments
        rows = [builder.load(start, align=1) for start in lines(source, source_stride)]
        # In squares of 2, then 4, then 8, the top right quarter changes with the bottom left.
        for side in (1 << power for power in range(TILE.bit_length() - 1)):
            upper = [TILE + i - side if i & side else i for i in range(TILE)]
            upper_mask = line(upper)
            lower_mask = line([index + side for index in upper])
            rows = [
                builder.shuffle_vector(
                    rows[y & ~side], rows[y | side], lower_mask if y & side else upper_mask
                )
                for y in range(TILE)
            ]
        for row, start in zip(rows, lines(out, stride), strict=True):
            builder.store(row, start, align=1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


pointer = intrinsic(_pointer)
new_sums = intrinsic(_new_sums)
add_bytes = intrinsic(_add_bytes)
store_bytes = intrinsic(_store_bytes)
transpose_tile = intrinsic(_transpose_tile)
