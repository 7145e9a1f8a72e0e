"""Parquet files with a column of audio, as Hugging Face publishes datasets."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensormill.packed.parquet import ParquetRows, holds_bytes
from tensormill.sources.clip_formats import format_of_bytes, is_clip_name


class ParquetClips(ParquetRows):
    """A cell has a file's `bytes`, or an `array` of samples with their `sampling_rate`."""

    content = "audio"
    noun = "clip"
    usual_columns = ("audio", "speech", "wav", "flac", "mp3")
    rows_at_once = 8

    def holds_samples(self, kind: Any) -> bool:
        from pyarrow import types

        fields = {field.name for field in kind} if types.is_struct(kind) else set()
        return holds_bytes(kind) or {"array", "sampling_rate"} <= fields

    def file_bytes(self, cell: Mapping[str, Any]) -> bytes:
        if cell.get("bytes") or not (cell.get("array") and cell.get("sampling_rate")):
            return super().file_bytes(cell)
        from scipy.io import wavfile

        try:
            samples = np.array(cell["array"])
            rate = int(cell["sampling_rate"])
            is_pcm = samples.dtype.kind == "i" and np.array_equal(samples.astype("i2"), samples)
            if samples.ndim > 2 or rate < 1 or not (is_pcm or samples.dtype.kind == "f"):
                raise ValueError
        except (TypeError, ValueError):
            raise self.malformed("an `array` has neither floats nor 16-bit samples") from None
        if samples.ndim == 2 and len(samples) < samples.shape[1]:  # `datasets` has channels first
            samples = samples.T
        file = io.BytesIO()
        wavfile.write(file, rate, samples.astype(np.int16 if is_pcm else np.float32))
        return file.getvalue()

    def file_name(self, given: str, row: int, data: bytes) -> str:
        """What is in no known format gets a clip's name too, so that it is rejected aloud."""
        if is_clip_name(given):
            return given
        return f"{given or f'{row:06}'}.{format_of_bytes(data) or 'wav'}"
