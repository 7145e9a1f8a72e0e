"""From a file's bytes to its samples: all of them, or the reason why that cannot be."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.audio import mp3
from tensormill.core.errors import UnusableSampleError
from tensormill.core.guest import owns_process
from tensormill.sources.clip_formats import FORMATS_IN_WORDS, format_of_bytes

MAX_VALUES = 250_000_000  # in one clip, which is over four hours of mono at 16 kHz
# libsndfile reads a file as far as it goes, and at most logs that something is missing.
_SHORT_DATA = re.compile(r"(?m)^data : (\d+) \(should be \d+\)")
_UNKNOWN_SIZE = 0x7FFF0000  # from here up, as programs write it when they stream
_OGG_HOLE = re.compile(r"reports a hole|Corrupted bitstream")
_SPHERE_COUNT = re.compile(rb"\nsample_count -i (\d+)")
_HEAD_BYTES = 1024
_UNREADABLE = {
    rb"(?s)....ftyp": "M4A or MP4",
    rb"\xff[\xf0\xf1\xf8\xf9]": "AAC",
    rb"\x1a\x45\xdf\xa3": "WebM",
    rb"\x30\x26\xb2\x75": "WMA",
    rb"#!AMR": "AMR",
    rb"(?s)NIST_1A.*embedded-shorten": "SPHERE compressed with shorten",
}
_OGG_PAGE_HEADER = 27
_OGG_FIRST_PAGE = 2  # flags of a page
_OGG_LAST_PAGE = 4


class Sound(NamedTuple):
    samples: NDArray[np.float32]  # a column for each channel
    rate: int


def decode_sound(data: bytes) -> Sound:
    if not data:
        raise UnusableSampleError("empty")
    kind = format_of_bytes(data)
    if kind == "ogg":
        _check_ogg_pages(data)
    stream = mp3.checked_stream(data) if kind == "mp3" else None
    with (
        _without_stderr() if kind == "mp3" else nullcontext(),
        open_sound(io.BytesIO(stream.data if stream else data)) as file,
    ):
        frames = stream.max_samples if stream else file.frames
        require_within(frames * file.channels)
        sound = Sound(file.read(frames, dtype="float32", always_2d=True), file.samplerate)
        log = file.extra_info
    promised = stream.min_samples if stream else frames
    if kind == "sph" and (count := _SPHERE_COUNT.search(data, 0, _HEAD_BYTES)):
        promised = int(count[1]) // sound.samples.shape[1]  # some count every channel's
    if _OGG_HOLE.search(log):
        raise UnusableSampleError("damaged")
    short_data = _SHORT_DATA.search(log)
    if len(sound.samples) < promised or (short_data and int(short_data[1]) < _UNKNOWN_SIZE):
        raise UnusableSampleError("truncated")
    if not len(sound.samples):
        raise UnusableSampleError("empty")
    if not np.isfinite(sound.samples).all():
        raise UnusableSampleError("has NaN or infinite values")
    return sound


@contextmanager
def open_sound(file: BinaryIO) -> Iterator[Any]:
    """A `soundfile.SoundFile`, whose failures make the sample unusable."""
    import soundfile  # only now, as a user's function needs none

    head = file.read(_HEAD_BYTES)
    file.seek(0)
    for start, name in _UNREADABLE.items():
        if re.match(start, head):
            raise UnusableSampleError(f"is {name}, which cannot be read; convert it to FLAC")
    try:
        with soundfile.SoundFile(file) as opened:
            yield opened
    except soundfile.SoundFileError as error:
        cause = str(error).rpartition(": ")[2].rstrip(".")
        raise UnusableSampleError(f"damaged, or not {FORMATS_IN_WORDS} ({cause})") from None


def require_within(values: int) -> None:
    if values > MAX_VALUES:
        raise UnusableSampleError(f"has over {MAX_VALUES:,} values; cut it into shorter files")


def _check_ogg_pages(data: bytes) -> None:
    """libsndfile takes a file's length from its last whole page, and reads only one stream."""
    offset = 0
    flags = 0
    while data.startswith(b"OggS", offset) and offset + _OGG_PAGE_HEADER <= len(data):
        if flags & _OGG_LAST_PAGE and data[offset + 5] & _OGG_FIRST_PAGE:
            raise UnusableSampleError(mp3.JOINED)
        flags = data[offset + 5]
        sizes_start = offset + _OGG_PAGE_HEADER
        sizes_stop = sizes_start + data[sizes_start - 1]
        offset = sizes_stop + sum(data[sizes_start:sizes_stop])
    if offset > len(data) or not flags & _OGG_LAST_PAGE:
        is_cut = offset + _OGG_PAGE_HEADER > len(data)
        raise UnusableSampleError("truncated" if is_cut else "damaged")


@contextmanager
def _without_stderr() -> Iterator[None]:
    """libmpg123 prints remarks that name no file, and has no setting that soundfile can reach."""
    if not owns_process():
        yield
        return
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
