"""Outputs that hold the samples again in another form: .npy files, and the source JPEGs."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from tensormill.core.atomic import atomic_folder, plain_file_opener
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.images.outputs.exported import Export, Exported
from tensormill.images.result_files import BIN, JPG, NPY

_JPEG_FORMATS = ("JPEG", "MPO")


def read_tensor(export: Export, sample: Exported) -> bytes:
    remedy = "Delete it and run again."
    return _read_unchanged(export.result / BIN / sample.bin, sample.tensor["sha256"], remedy)


def write_file(path: Path, parts: Iterable[bytes]) -> None:
    path.parent.mkdir(0o755, exist_ok=True)
    with open(path, "xb", opener=plain_file_opener) as file:
        file.writelines(parts)


def write_npy(export: Export) -> None:
    """Named as in MLPerf's cache of preprocessed images, with no batch axis."""
    import numpy as np  # nothing else that describes an export needs it

    size = sum(export.kind.bytes(sample.tensor["size"]) for sample in export.samples())
    require_room(export.result, size, f"{export.home / NPY}")
    progress = Progress(f"{export.home / NPY}", "files", export.listing.count)
    with atomic_folder(export.result / NPY) as folder:
        for sample in export.samples():
            tensor = np.frombuffer(read_tensor(export, sample), export.kind.dtype)
            with open(folder / f"{sample.listed_name}.npy", "xb", opener=plain_file_opener) as file:
                np.save(file, tensor.reshape(export.kind.shape(sample.tensor["size"])))
            progress.advance()


def write_jpgs(export: Export, root: Path) -> None:
    """Copies under plain names, since a list cannot name most files where they lie."""
    samples = export.samples
    if others := [s.source for s in samples() if s.tensor["source_format"] not in _JPEG_FORMATS]:
        raise UserError(
            f"{export.listing.origin}: the jpg output is for runners that decode JPEG, and these "
            "are in other formats. Convert them, or remove jpg from `outputs`:",
            others,
        )
    size = sum((root / sample.source).stat().st_size for sample in samples())
    require_room(export.result, size, f"{export.home / JPG}")
    with atomic_folder(export.result / JPG) as folder:
        for one in samples():
            data = _read_unchanged(root / one.source, one.tensor["source_sha256"], "Run again.")
            write_file(folder / f"{one.stem}.jpg", [data])


def _read_unchanged(path: Path, digest: str, remedy: str) -> bytes:
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != digest:
        raise UserError(f"{path} has changed since the export. {remedy}")
    return data
