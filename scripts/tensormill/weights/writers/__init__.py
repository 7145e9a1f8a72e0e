"""Writing every format in one pass over the tensors, a block at a time."""

import hashlib
import struct
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.weights.requests import Format
from tensormill.weights.tensor import STRING, Array, LazyTensor, raw_bytes
from tensormill.weights.writers.array_files import NpzWriter, SafetensorsWriter, TorchWriter
from tensormill.weights.writers.base import OutputFile, Writer
from tensormill.weights.writers.pickles import PaddleWriter, Protocol2Writer, Protocol4Writer

_WRITERS: dict[Format, type[Writer]] = {
    "pickle": Protocol4Writer,
    "safetensors": SafetensorsWriter,
    "npz": NpzWriter,
    "pdparams": PaddleWriter,
    "pt": TorchWriter,
}
_BLOCKS_IN_FLIGHT = 16
_LARGE_BLOCK = 30 << 20  # glibc's mmap threshold rises no higher than 32 MiB


@dataclass(frozen=True)
class Digests:
    tensors: dict[str, str]
    files: dict[str, str]


class TensorHasher:
    """Computes each tensor's SHA-256 on another thread. It takes the same calls as a Writer."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._tasks: deque[Future[None]] = deque()
        self._digests: dict[str, str] = {}

    def begin(self, tensor: LazyTensor) -> None:
        self._tensor = tensor
        self._digest = hashlib.sha256()

    def write(self, block: Array) -> None:
        self._queue(self._digest.update, self._hashed_form(block))

    def end(self) -> None:
        name = self._tensor.name
        digest = self._digest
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


def stored_type(dtype: str, form: Format) -> str | None:
    return _WRITERS[form].stored_type(dtype)


@contextmanager
def writing(
    tensors: Sequence[LazyTensor], files: Mapping[Format, Path], protocol: int, *, hashed: bool
) -> Iterator[Digests]:
    """Write the files whole, run the block, and only then give them their names.

    Hashing is most of the work, so the digests are left blank unless they are asked for.
    """
    held = {form: _held(tensors, form) for form in files}
    folder = next(iter(files.values())).parent
    folder.mkdir(parents=True, exist_ok=True)
    min_bytes = sum(tensor.nbytes for form in files for tensor in held[form])
    require_room(folder, min_bytes, f"Writing {folder}")
    with ExitStack() as stack:
        outputs = []
        writers = []
        for form, path in files.items():
            output = stack.enter_context(closing(OutputFile(path, hashed)))
            outputs.append(output)
            writer_type = Protocol2Writer if form == "pickle" and protocol == 2 else _WRITERS[form]
            writers.append(stack.enter_context(closing(writer_type(output, held[form]))))
        hasher = stack.enter_context(closing(TensorHasher()))
        _write_all(tensors, writers, hasher if hashed else None, f"write {folder}")
        yield Digests(hasher.digests(), {output.path.name: output.finish() for output in outputs})
        for output in outputs:
            output.publish()


def _held(tensors: Sequence[LazyTensor], form: Format) -> list[LazyTensor]:
    """Text may be left out, as every TF2 checkpoint has some. Numbers never are."""
    held = [tensor for tensor in tensors if stored_type(tensor.dtype, form)]
    numbers = [tensor for tensor in tensors if tensor.dtype != STRING]
    refused = [tensor for tensor in numbers if not stored_type(tensor.dtype, form)]
    if refused:
        raise UserError(
            f"{form} has no type for these tensors. `exclude` them, or choose another format:",
            [f"{tensor.name}: {tensor.dtype}" for tensor in refused],
        )
    if not held:
        raise UserError(f"{form} cannot hold strings, and there is nothing else. Choose pickle.")
    return held


def _write_all(
    tensors: Sequence[LazyTensor], writers: list[Writer], hasher: TensorHasher | None, task: str
) -> None:
    progress = Progress(task, "MB", sum(tensor.nbytes for tensor in tensors) // 10**6)
    written = 0
    _keep_freed_memory()
    for tensor in tensors:
        consumers: list[Writer | TensorHasher] = [hasher] if hasher else []
        consumers += [writer for writer in writers if writer.stored_type(tensor.dtype)]
        for consumer in consumers:
            consumer.begin(tensor)
        for block in tensor.blocks():
            for consumer in consumers:
                consumer.write(block)
            progress.advance((written + block.nbytes) // 10**6 - written // 10**6)
            written += block.nbytes
        for consumer in consumers:
            consumer.end()
    for writer in writers:
        writer.finish()


def _keep_freed_memory() -> None:
    """glibc gives large blocks back to the system as they are freed, and faults them in again for
    the next tensor. Freeing one larger block, which is never touched, prevents that."""
    bytes(_LARGE_BLOCK)
