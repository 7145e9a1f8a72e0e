"""Checking an MP3 file by its frames' headers.

libsndfile stops at the length that a file's header gives, or else at one that it estimates from the
first frame. So it would drop the end of some sound files, and cannot tell others from cut ones.
"""

import re
from typing import NamedTuple

from tensormill.core.errors import UnusableSampleError

JOINED = "is several files joined into one; convert it to FLAC"
_ID3_HEADER = 10
_MAX_ID3_SIZE = 2**28 - 1
_ZEROS = re.compile(rb"\0*")
_CLOSING_TAGS = re.compile(rb"(?s)\0*(APETAGEX.*|LYRICSBEGIN.*|TAG.{125}|TAG\+.{351})?")
# Of layer III, by the header's codes. 0 stands for a code that is reserved or gives no size.
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG1_RATES = (44_100, 48_000, 32_000, 0)
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # MPEG 1, 2 and 2.5
_XING = re.compile(rb"(?s).{6}\0*(?:Xing|Info)\0\0\0(.)(.{4})")


class _Frame(NamedTuple):
    size: int  # in bytes
    samples: int


class Mp3Stream(NamedTuple):
    data: bytes  # of which libsndfile reads every frame
    min_samples: int  # that it must give
    max_samples: int


def checked_stream(data: bytes) -> Mp3Stream | None:
    """None if it has no frames of layer III, as a FLAC file with an ID3 tag has none."""
    start = _after_tags(data)
    first = _frame_at(data, start)
    if first is None:
        return None
    stop = start
    count = 0
    while frame := _frame_at(data, stop):
        stop += frame.size
        count += 1
    if stop > len(data):
        raise UnusableSampleError("truncated")
    frames = data[start:stop]
    promised = _promised_frames(frames[: first.size])
    # Encoders differ on whether the frame that holds the count is counted.
    if promised and count < promised:
        raise UnusableSampleError("truncated" if stop == len(data) else "damaged")
    if promised and count > promised + 1:
        raise UnusableSampleError(JOINED)
    if not _CLOSING_TAGS.fullmatch(data, stop):
        if b"ID3" in (data[stop : stop + 3], data[stop + 128 : stop + 131]):
            raise UnusableSampleError(JOINED)
        if not promised:
            raise UnusableSampleError("damaged")
    if promised:  # the header also says how much to trim, which is up to 4,095 samples at each end
        return Mp3Stream(frames, (count - 2) * first.samples - 2 * 4095, count * first.samples)
    # The estimate is the file's size over its first frame's, so an empty tag makes it large enough.
    tag = _empty_tag(max((count + 1) * (first.size + 1) - len(frames), 0))
    return Mp3Stream(tag + frames, (count - 2) * first.samples, count * first.samples)


def _after_tags(data: bytes) -> int:
    offset = 0
    while data.startswith(b"ID3", offset) and offset + _ID3_HEADER <= len(data):
        size = 0
        for byte in data[offset + 6 : offset + _ID3_HEADER]:
            size = size << 7 | byte
        footer = _ID3_HEADER if data[offset + 5] & 0x10 else 0
        offset += _ID3_HEADER + size + footer
        if zeros := _ZEROS.match(data, offset):
            offset = max(offset, zeros.end())
    return offset


def _empty_tag(size: int) -> bytes:
    size = min(size + _ID3_HEADER, _MAX_ID3_SIZE)
    seven_bits_each = bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))
    return b"ID3\3\0\0" + seven_bits_each + bytes(size)


def _frame_at(data: bytes, offset: int) -> _Frame | None:
    header = data[offset : offset + 3]
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return None
    divisor = _RATE_DIVISORS.get(header[1] >> 3 & 3)
    kbits = (_MPEG1_KBITS if divisor == 1 else _MPEG2_KBITS)[header[2] >> 4]
    rate = _MPEG1_RATES[header[2] >> 2 & 3]
    if not (divisor and kbits and rate):
        return None
    samples = 1152 if divisor == 1 else 576
    padding = header[2] >> 1 & 1
    return _Frame(samples // 8 * kbits * 1000 // (rate // divisor) + padding, samples)


def _promised_frames(first_frame: bytes) -> int | None:
    """From the Xing or Info header that most encoders write in place of the first frame's sound."""
    found = _XING.match(first_frame)
    has_count = found is not None and found[1][0] & 1
    return int.from_bytes(found[2]) if found and has_count else None
