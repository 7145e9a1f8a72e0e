"""NumPy's `.npz`: an uncompressed zip with a `.npy` for each tensor."""

import zipfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from numpy.lib.format import write_array_header_1_0

from tensormill.core.errors import UserError
from tensormill.weights.tensor import STRING, Array, Tensor, numpy_type, raw_bytes
from tensormill.weights.writers.output_file import OutputFile
from tensormill.weights.writers.writer import Writer, in_type


class NpzWriter(Writer):
    def __init__(self, output: OutputFile, tensors: Sequence[Tensor]) -> None:
        super().__init__(output, tensors)
        names = {tensor.name for tensor in tensors}
        for name in sorted(names):
            # A zip ends a name at a NUL, and np.load answers `a.npy` with the tensor `a`.
            if "\0" in name or (name.endswith(".npy") and name.removesuffix(".npy") in names):
                raise UserError(f"npz cannot hold a tensor called {name}. Rename it.")
        self._archive = zipfile.ZipFile(self._file, "w")
        self._open_entry = ExitStack()

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        # Strings would need a pickle inside, which np.load refuses.
        return None if dtype == STRING else Writer.stored_type(dtype)

    def begin(self, tensor: Tensor) -> None:
        self._stored = numpy_type(self.stored_type(tensor.dtype) or tensor.dtype)
        undated = zipfile.ZipInfo(f"{tensor.name}.npy")
        entry = self._archive.open(undated, "w", force_zip64=True)
        self._entry = self._open_entry.enter_context(entry)
        header = {"descr": self._stored.str, "fortran_order": False, "shape": tensor.shape}
        write_array_header_1_0(self._entry, header)

    def write(self, block: Array) -> None:
        self._entry.write(raw_bytes(in_type(block, self._stored)))

    def end(self) -> None:
        self._open_entry.close()
        self._output.settle()

    def finish(self) -> None:
        self._archive.close()

    def close(self) -> None:
        for part in (self._open_entry, self._archive):
            with suppress(OSError):  # the error that brought us here is the one to report
                part.close()
