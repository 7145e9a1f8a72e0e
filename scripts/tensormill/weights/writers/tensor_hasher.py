"""Each tensor's SHA-256, computed beside the writing."""

import hashlib
import struct
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from tensormill.weights.tensor import STRING, Array, Tensor, raw_bytes

_BLOCKS_IN_FLIGHT = 16


class TensorHasher:
    """Takes the same calls as a Writer."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._tasks: deque[Future[None]] = deque()
        self._digests: dict[str, str] = {}

    def begin(self, tensor: Tensor) -> None:
        self._tensor, self._digest = tensor, hashlib.sha256()

    def write(self, block: Array) -> None:
        self._queue(self._digest.update, self._hashed_form(block))

    def end(self) -> None:
        name, digest = self._tensor.name, self._digest
        self._queue(lambda: self._digests.update({name: digest.hexdigest()}))

    def digests(self) -> dict[str, str]:
        for task in self._tasks:
            task.result()
        return self._digests

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _queue(self, function: Callable[..., None], *arguments: object) -> None:
        self._tasks.append(self._thread.submit(function, *arguments))
        if len(self._tasks) > _BLOCKS_IN_FLIGHT:
            self._tasks.popleft().result()

    def _hashed_form(self, block: Array) -> bytes | memoryview:
        if self._tensor.dtype != STRING:
            return raw_bytes(block)
        if not self._tensor.shape:
            return bytes(block[0])
        return b"".join(struct.pack("<Q", len(text)) + text for text in block)
