"""A state dict as `torch.save` writes it, which `torch.load` opens with `weights_only`."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from tensormill.torchfile import values
from tensormill.torchfile.writer import Archive
from tensormill.weights.tensor import STRING, Array, Tensor, numpy_type, raw_bytes
from tensormill.weights.writers.output_file import OutputFile
from tensormill.weights.writers.writer import Writer


class TorchWriter(Writer):
    def __init__(self, output: OutputFile, tensors: Sequence[Tensor]) -> None:
        super().__init__(output, tensors)
        self._state = {
            one.name: values.Tensor.lazy(one.shape, numpy_type(one.dtype), one.whole)
            for one in tensors
        }
        self._archive = Archive(self._file, self._state)
        self._open_entry = ExitStack()

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        return None if dtype == STRING else dtype

    def begin(self, tensor: Tensor) -> None:
        entry = self._archive.open(self._state[tensor.name].storage)
        self._entry = self._open_entry.enter_context(entry)

    def write(self, block: Array) -> None:
        self._entry.write(raw_bytes(block))

    def end(self) -> None:
        self._open_entry.close()
        self._output.settle()

    def finish(self) -> None:
        self._archive.finish()

    def close(self) -> None:
        with suppress(OSError):  # the error that brought us here is the one to report
            self._open_entry.close()
        self._archive.close()
