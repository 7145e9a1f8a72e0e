"""A pickled `{name: ndarray}`, written opcode by opcode.

It names only `numpy.ndarray` and `numpy.dtype`, where NumPy's own pickles name a private module
that moved in 2.0. It memoizes nothing, so neither writing nor loading keeps a second copy.
"""

import pickle
import struct
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.weights.tensor import STRING, Array, LazyTensor, numpy_type, raw_bytes
from tensormill.weights.writers.base import OutputFile, Writer, in_type

MAX_TEXT_BYTES = 2**32 - 1
_PIECE_BYTES = 1 << 18
_PIECES_IN_FLIGHT = 8


def _text(value: str) -> bytes:
    encoded = value.encode()
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded


def _number(value: int) -> bytes:
    if value < 2**31:
        return pickle.BININT + struct.pack("<i", value)
    return pickle.LONG1 + struct.pack("<Bq", 8, value)


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _call(module: str, name: str, *arguments: bytes) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode() + _tuple(*arguments) + pickle.REDUCE


_EMPTY_ARRAY = _call("numpy", "ndarray", _tuple(_number(0)))
_BEFORE_TEXT = pickle.GLOBAL + b"_codecs\nencode\n" + pickle.BINUNICODE
_AFTER_TEXT = _text("latin1") + pickle.TUPLE2 + pickle.REDUCE


class Protocol4Writer(Writer):
    protocol = 4

    def __init__(self, output: OutputFile, tensors: Sequence[LazyTensor]) -> None:
        super().__init__(output, tensors)
        self._file.write(pickle.PROTO + bytes([self.protocol]) + pickle.EMPTY_DICT)

    def begin(self, tensor: LazyTensor) -> None:
        self._tensor = tensor
        self._stored = numpy_type(self.stored_type(tensor.dtype) or tensor.dtype)
        shape = _tuple(*map(_number, tensor.shape))
        dtype = _call("numpy", "dtype", _text(self._type_code()))
        self._file.write(_text(tensor.name) + _EMPTY_ARRAY)
        self._file.write(pickle.MARK + _number(1) + shape + dtype + pickle.NEWFALSE)
        if tensor.dtype == STRING:
            self._file.write(pickle.EMPTY_LIST)
        else:
            self._begin_bytes(tensor.size * self._stored.itemsize)

    def write(self, block: Array) -> None:
        if self._tensor.dtype != STRING:
            self._write_bytes(raw_bytes(in_type(block, self._stored)))
            return
        self._file.write(pickle.MARK)
        self._file.writelines(map(self._short_bytes, block))
        self._file.write(pickle.APPENDS)

    def end(self) -> None:
        if self._tensor.dtype != STRING:
            self._end_bytes()
        self._file.write(pickle.TUPLE + pickle.BUILD + pickle.SETITEM)
        self._output.settle()

    def finish(self) -> None:
        self._file.write(pickle.STOP)

    def _type_code(self) -> str:
        return self._stored.str

    def _short_bytes(self, data: bytes) -> bytes:
        return pickle.BINBYTES8 + struct.pack("<Q", len(data)) + data

    def _begin_bytes(self, size: int) -> None:
        self._file.write(pickle.BINBYTES8 + struct.pack("<Q", size))

    def _write_bytes(self, data: memoryview) -> None:
        self._file.write(data)
        self._output.settle()

    def _end_bytes(self) -> None:
        pass


class Protocol2Writer(Protocol4Writer):
    """Protocol 2 has no bytes: they go as text, whose length is known only once it is written."""

    protocol = 2

    def __init__(self, output: OutputFile, tensors: Sequence[LazyTensor]) -> None:
        super().__init__(output, tensors)
        for tensor in tensors:
            self._require_fit(tensor, tensor.nbytes)
        self._encoders = ThreadPoolExecutor(2)
        self._encoding: deque[Future[Array]] = deque()

    def close(self) -> None:
        self._encoders.shutdown(cancel_futures=True)

    def _short_bytes(self, data: bytes) -> bytes:
        text = data.decode("latin1").encode()
        self._require_fit(self._tensor, len(text))
        return _BEFORE_TEXT + struct.pack("<I", len(text)) + text + _AFTER_TEXT

    def _begin_bytes(self, size: int) -> None:
        self._file.write(_BEFORE_TEXT + bytes(4))
        self._text_start = self._file.tell()

    def _write_bytes(self, data: memoryview) -> None:
        for start in range(0, len(data), _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            self._encoding.append(self._encoders.submit(latin1_as_utf8, piece))
            self._write_encoded(leaving=_PIECES_IN_FLIGHT)

    def _write_encoded(self, leaving: int) -> None:
        while len(self._encoding) > leaving:
            self._file.write(self._encoding.popleft().result().data)
            self._require_fit(self._tensor, self._file.tell() - self._text_start)

    def _end_bytes(self) -> None:
        self._write_encoded(leaving=0)
        end = self._file.tell()
        self._file.seek(self._text_start - 4)
        self._file.write(struct.pack("<I", end - self._text_start))
        self._file.seek(end)
        self._file.write(_AFTER_TEXT)

    def _require_fit(self, tensor: LazyTensor, text_bytes: int) -> None:
        if text_bytes > MAX_TEXT_BYTES:
            raise UserError(
                f"the tensor {tensor.name}, of {byte_size(tensor.nbytes)}, is too large for pickle "
                "protocol 2. Set `protocol: 4`, or pass --protocol 4."
            )


class PaddleWriter(Protocol4Writer):
    """`.pdparams` is such a pickle. Paddle reads uint16 as bfloat16, so real uint16 is widened."""

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        if dtype == "bfloat16":
            return dtype
        others = {STRING: None, "uint16": "int32", "uint32": "int64", "uint64": None}
        return others.get(dtype, Writer.stored_type(dtype))

    def _type_code(self) -> str:
        return "<u2" if self._tensor.dtype == "bfloat16" else self._stored.str


_ENCODED_AT_ONCE = 1 << 16  # small enough for the work to stay in the processor's cache


def latin1_as_utf8(data: memoryview) -> Array:
    """`str(data, "latin1").encode()`, but quicker on weights, and with the GIL released.

    Python's encoder branches on each byte's top bit, which in floats is a coin toss. This makes
    both bytes of the long form for every byte, and drops the first where it is not needed.
    """
    values = np.frombuffer(data, np.uint8).astype("<u2")
    is_high = values >> 7
    pairs = values & ~(is_high << 6)
    pairs <<= 8
    values >>= 6
    pairs |= values
    pairs |= 0xC0
    is_high |= 0x100
    both = pairs.view(np.uint8)
    wanted = is_high.view(bool)  # two for each byte: whether it is high, then always true
    text = np.empty(len(both), np.uint8)
    size = 0
    for start in range(0, len(both), _ENCODED_AT_ONCE):
        indexes = wanted[start : start + _ENCODED_AT_ONCE].nonzero()[0]
        both[start:].take(indexes, mode="clip", out=text[size : size + len(indexes)])
        size += len(indexes)
    return text[:size]
