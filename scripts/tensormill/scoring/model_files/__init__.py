"""What a model's file declares: its inputs, its outputs and its metadata.

The model is not loaded to run, so it may have operators that only a device knows.
"""

from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.scoring.model_files.declared import DeclaredTensor, ModelFile

__all__ = ["MODEL_SUFFIXES", "DeclaredTensor", "ModelFile", "read_model_file", "reader_packages"]

# By a file's suffix: the module that reads it, and what to `pip install`.
_PACKAGES = {".onnx": {"onnx": "onnx"}, ".tflite": {"ai_edge_litert": "ai-edge-litert"}}
MODEL_SUFFIXES = tuple(_PACKAGES)
_LFS_POINTER = b"version https://git-lfs"


def reader_packages(name: str) -> dict[str, str]:
    return _PACKAGES.get(Path(name).suffix.lower(), {})


def read_model_file(path: Path, origin: str) -> ModelFile:
    """`origin` is the user's name for it."""
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if not start:
        raise UserError(f"{origin} is empty. Copy or export the model again.")
    if start == _LFS_POINTER:
        raise UserError(f"{origin} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    suffix = path.suffix.lower()
    is_tflite = start[4:8] == b"TFL3"
    if suffix == ".onnx" and is_tflite:
        raise UserError(f"{origin} is a TFLite model. End its name with .tflite.")
    if suffix == ".tflite" and not is_tflite:
        raise UserError(f"{origin} is not a TFLite model. Copy or export it again.")
    if is_tflite:
        from tensormill.scoring.model_files.tflite import read_tflite

        return read_tflite(path, origin)
    from tensormill.scoring.model_files.onnx import read_onnx

    return read_onnx(path, origin)
