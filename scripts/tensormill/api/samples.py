"""From what a program passes to `prepare` to the bytes that a converter reads."""

import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensormill.exports.kind import Converter
from tensormill.image_io.formats import image_suffix
from tensormill.sources.clip_formats import format_of_bytes, is_clip_name

Kind = Literal["images", "texts", "audio"]
Sample = (
    str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | Sequence[str] | Mapping[str, Any]
)
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def kind_of(sample: Sample) -> Kind:
    """A string is a text unless it ends like an image's or a clip's name. The disk is not asked."""
    if isinstance(sample, bytes):
        return "audio" if format_of_bytes(sample) else "images"
    if isinstance(sample, str | os.PathLike):
        name = os.fspath(sample)
        if is_clip_name(name):
            return "audio"
        return "texts" if isinstance(sample, str) and not image_suffix(name) else "images"
    return "texts" if isinstance(sample, Sequence | Mapping) else "images"


def name_of(sample: Sample, kind: Kind) -> str:
    """For messages."""
    is_path = kind != "texts" and isinstance(sample, str | os.PathLike)
    return str(sample) if is_path else "the sample"


def function_argument(sample: Sample) -> Any:
    """What an export would give the user's function."""
    if isinstance(sample, Mapping):
        return dict(sample)
    if isinstance(sample, str | os.PathLike):
        return str(Path(sample).expanduser().absolute())
    raise _wrong_type(sample, "a `python` recipe takes a path, or a text's row as a dict")


def data_of(sample: Sample, kind: Kind, converter: Converter) -> bytes:
    if kind == "texts":
        return _text_record(sample)
    with _as_file(sample, kind) as file:
        return converter.read(file)


def _as_file(sample: Sample, kind: Kind) -> BinaryIO:
    if isinstance(sample, str | os.PathLike):
        return Path(sample).expanduser().open("rb")
    if isinstance(sample, bytes):
        return io.BytesIO(sample)
    if kind == "audio":
        raise _wrong_type(sample, "a clip is the path or the bytes of a file, such as WAV or FLAC")
    if isinstance(sample, np.ndarray):
        if sample.dtype != np.uint8 or sample.ndim < 2 or sample.shape[2:] not in ((), (3,), (4,)):
            raise TypeError(
                "an array must be uint8 and height x width x RGB, or height x width, not "
                f"{sample.dtype} {sample.shape}"
            )
        sample = Image.fromarray(sample)
    if not isinstance(sample, Image.Image):
        raise _wrong_type(sample, "an image is a path, a file's bytes, a Pillow image or an array")
    # Through a lossless file, so that each decoder converts its mode as it would in an export.
    file = io.BytesIO()
    if sample.mode in ("YCbCr", "HSV", "LAB"):
        sample = sample.convert("RGB")
    if sample.mode in _PNG_MODES:
        sample.save(file, "PNG", compress_level=0, exif=sample.getexif())
    else:
        sample.save(file, "TIFF", compression="raw", exif=sample.getexif())
    file.seek(0)
    return file


def _text_record(sample: Sample) -> bytes:
    """As texts/samples.py gives a row."""
    form: str = "plain"
    parts: Any = [sample] if isinstance(sample, str) else sample
    if isinstance(sample, Mapping) and "words" in sample:
        form, parts = "words", sample["words"]
    elif isinstance(sample, Mapping):
        form, parts = "questions", [sample.get("question"), sample.get("context")]
    is_text = isinstance(parts, list | tuple) and all(isinstance(part, str) for part in parts)
    if not (is_text and (form == "words" or len(parts) in (1, 2))):
        raise _wrong_type(
            sample,
            "a text is a string, a pair of strings, {'question': ..., 'context': ...} or "
            "{'words': [...]}",
        )
    return json.dumps({"form": form, "parts": parts}).encode()


def _wrong_type(sample: object, expected: str) -> TypeError:
    return TypeError(f"{expected}, not this {type(sample).__name__}")
