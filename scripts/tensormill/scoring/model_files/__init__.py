"""What a model's file declares: its inputs, its outputs and its metadata.

No runtime is used, so any job can read it, also where only a device has the model's operators.
"""

import mmap
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.protobuf import WireError
from tensormill.scoring.model_files.declared import DeclaredTensor, ModelFile
from tensormill.scoring.model_files.onnx import read_onnx
from tensormill.scoring.model_files.tflite import is_tflite, read_tflite

__all__ = ["MODEL_SUFFIXES", "DeclaredTensor", "ModelFile", "read_model_file"]

MODEL_SUFFIXES = (".onnx", ".tflite")
_LFS_POINTER = b"version https://git-lfs"


def read_model_file(path: Path, origin: str) -> ModelFile:
    """Its content tells its format. `origin` is the user's name for it."""
    if not path.stat().st_size:
        raise UserError(f"{origin} is empty. Copy or export the model again.")
    with path.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    if data[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise UserError(f"{origin} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    try:
        return read_tflite(data, path, origin) if is_tflite(data) else read_onnx(data, origin)
    except WireError as error:
        raise UserError(
            f"{origin} is not an ONNX or TFLite model, or it is damaged ({error}). "
            "Copy or export it again."
        ) from None
