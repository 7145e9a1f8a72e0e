"""Writing every format in one pass over the tensors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.weights.options import Format
from tensormill.weights.tensor import STRING, Tensor
from tensormill.weights.writers.npz import NpzWriter
from tensormill.weights.writers.output_file import OutputFile
from tensormill.weights.writers.pickles import PaddleWriter, Protocol2Writer, Protocol4Writer
from tensormill.weights.writers.safetensors_file import SafetensorsWriter
from tensormill.weights.writers.tensor_hasher import TensorHasher
from tensormill.weights.writers.torch_file import TorchWriter
from tensormill.weights.writers.writer import Writer

_WRITERS: dict[Format, type[Writer]] = {
    "pickle": Protocol4Writer,
    "safetensors": SafetensorsWriter,
    "npz": NpzWriter,
    "pdparams": PaddleWriter,
    "pt": TorchWriter,
}
_LARGE_BLOCK = 30 << 20  # glibc's bar rises no higher than 32 MiB


@dataclass(frozen=True)
class Digests:
    tensors: dict[str, str]
    files: dict[str, str]


def stored_type(dtype: str, form: Format) -> str | None:
    return _WRITERS[form].stored_type(dtype)


@contextmanager
def writing(
    tensors: Sequence[Tensor], files: Mapping[Format, Path], protocol: int, *, hashed: bool
) -> Iterator[Digests]:
    """Write the files whole, run the block, and only then give them their names.

    Hashing is most of the work, so the digests are left blank unless they are asked for.
    """
    held = {form: _held(tensors, form) for form in files}
    folder = next(iter(files.values())).parent
    folder.mkdir(parents=True, exist_ok=True)
    least = sum(tensor.nbytes for form in files for tensor in held[form])
    require_room(folder, least, f"Writing {folder}")
    with ExitStack() as stack:
        outputs, writers = [], []
        for form, path in files.items():
            outputs.append(stack.enter_context(closing(OutputFile(path, hashed))))
            kind = Protocol2Writer if (form, protocol) == ("pickle", 2) else _WRITERS[form]
            writers.append(stack.enter_context(closing(kind(outputs[-1], held[form]))))
        hasher = stack.enter_context(closing(TensorHasher()))
        _pour(tensors, writers, hasher if hashed else None, f"write {folder}")
        yield Digests(hasher.digests(), {output.path.name: output.finish() for output in outputs})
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


def _pour(
    tensors: Sequence[Tensor], writers: list[Writer], hasher: TensorHasher | None, task: str
) -> None:
    progress = Progress(task, "MB", sum(tensor.nbytes for tensor in tensors) // 10**6)
    poured = 0
    _keep_freed_memory()
    for tensor in tensors:
        takers: list[Writer | TensorHasher] = [w for w in writers if w.stored_type(tensor.dtype)]
        takers = [hasher, *takers] if hasher else takers
        for taker in takers:
            taker.begin(tensor)
        for block in tensor.blocks():
            for taker in takers:
                taker.write(block)
            progress.advance((poured + block.nbytes) // 10**6 - poured // 10**6)
            poured += block.nbytes
        for taker in takers:
            taker.end()
    for writer in writers:
        writer.finish()


def _keep_freed_memory() -> None:
    """glibc gives large blocks back to the system as they are freed, and faults them in again for
    the next tensor. Freeing one larger block, which is never touched, raises its bar."""
    bytes(_LARGE_BLOCK)
