"""Two things that the kernels cannot say in Python, said in LLVM's instructions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

TILE = 8


def _at(_: Any, address: Any, dtype: Any) -> Any:
    """A bare pointer to values of `dtype`. An array would tie the code to Numba's runtime."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(address, dtype), generate


def _turn_tile(_: Any, source: Any, source_pitch: Any, out: Any, pitch: Any) -> Any:
    """Transposes a square of 32-bit words in vector registers, which LLVM does not think of."""
    line = ir.VectorType(ir.IntType(32), TILE)
    half = TILE // 2
    halves = [
        ir.Constant(line, [start + i // 2 + i % 2 * TILE for i in range(TILE)])
        for start in (0, half)
    ]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def lines(first: Any, step: Any) -> list[Any]:
            addresses = (builder.add(first, builder.mul(step, step.type(i))) for i in range(TILE))
            return [builder.inttoptr(address, line.as_pointer()) for address in addresses]

        rows = [builder.load(pointer, align=1) for pointer in lines(*arguments[:2])]
        # Interleaving the first half of the rows with the second, log2(TILE) times, transposes.
        for _ in range(TILE.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in halves]
        for row, pointer in zip(rows, lines(*arguments[2:]), strict=True):
            builder.store(row, pointer, align=1)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 4), generate


at, turn_tile = intrinsic(_at), intrinsic(_turn_tile)
