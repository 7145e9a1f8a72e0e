"""Writing every format in one pass over the tensors."""

import hashlib
import struct
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.weights.options import Format
from tensormill.weights.tensor import DTYPES, STRING, Array, Tensor, raw_bytes
from tensormill.weights.writers.npz import NpzWriter
from tensormill.weights.writers.output_file import OutputFile
from tensormill.weights.writers.pickles import PaddleWriter, Protocol2Writer, Protocol4Writer
from tensormill.weights.writers.safetensors_file import SafetensorsWriter
from tensormill.weights.writers.writer import Writer

_BLOCKS_IN_FLIGHT = 8
_WRITERS: dict[Format, type[Writer]] = {
    "pickle": Protocol4Writer,
    "safetensors": SafetensorsWriter,
    "npz": NpzWriter,
    "pdparams": PaddleWriter,
}


@dataclass(frozen=True)
class Digests:
    tensors: dict[str, str]
    files: dict[str, str]


def stored_type(dtype: str, form: Format) -> str | None:
    return _WRITERS[form].stored_type(dtype)


@contextmanager
def writing(
    tensors: Sequence[Tensor], files: Mapping[Format, Path], protocol: int = 2
) -> Iterator[Digests]:
    """Write the files whole, run the block, and only then give them their names."""
    held = {form: _held(tensors, form) for form in files}
    folder = next(iter(files.values())).parent
    folder.mkdir(parents=True, exist_ok=True)
    least = sum(tensor.nbytes for form in files for tensor in held[form])
    require_room(folder, least, f"Writing {folder}")
    with ExitStack() as stack:
        outputs, writers = [], []
        for form, path in files.items():
            outputs.append(stack.enter_context(closing(OutputFile(path))))
            kind = Protocol2Writer if (form, protocol) == ("pickle", 2) else _WRITERS[form]
            writers.append(stack.enter_context(closing(kind(outputs[-1], held[form]))))
        tensor_digests = _pour(tensors, writers, f"write {folder}")
        yield Digests(tensor_digests, {output.path.name: output.finish() for output in outputs})
        for output in outputs:
            output.publish()


def _held(tensors: Sequence[Tensor], form: Format) -> list[Tensor]:
    """Text may be left out, as every TF2 checkpoint has some. Numbers never are."""
    held = [tensor for tensor in tensors if stored_type(tensor.dtype, form)]
    if refused := [t for t in tensors if t.dtype != STRING and not stored_type(t.dtype, form)]:
        raise UserError(
            f"{form} has no type for these tensors. `exclude` them, or choose another format:",
            [f"{tensor.name}: {tensor.dtype}" for tensor in refused],
        )
    if not held:
        raise UserError(f"{form} cannot hold strings, and there is nothing else. Choose pickle.")
    return held


def _pour(tensors: Sequence[Tensor], writers: list[Writer], task: str) -> dict[str, str]:
    progress = Progress(task, "MiB", sum(tensor.nbytes for tensor in tensors) >> 20)
    digests, poured = {}, 0
    hashing: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for tensor in tensors:
            takers = [writer for writer in writers if writer.stored_type(tensor.dtype)]
            digest = digests[tensor.name] = hashlib.sha256()
            for writer in takers:
                writer.begin(tensor)
            for block in tensor.blocks():
                hashing.append(thread.submit(digest.update, _digested(tensor, block)))
                if len(hashing) > _BLOCKS_IN_FLIGHT:
                    hashing.popleft().result()
                for writer in takers:
                    writer.write(block)
                before, poured = poured, poured + len(block) * DTYPES[tensor.dtype].itemsize
                progress.advance((poured >> 20) - (before >> 20))
            for writer in takers:
                writer.end()
    for writer in writers:
        writer.finish()
    return {name: digest.hexdigest() for name, digest in digests.items()}


def _digested(tensor: Tensor, block: Array) -> bytes | memoryview:
    if tensor.dtype != STRING:
        return raw_bytes(block)
    if not tensor.shape:
        return bytes(block[0])
    return b"".join(struct.pack("<Q", len(text)) + text for text in block)
