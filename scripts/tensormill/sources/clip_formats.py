"""Telling files of sound by their names and their first bytes."""

import posixpath
import re
from typing import Literal, get_args

ClipFormat = Literal["wav", "flac", "mp3", "ogg", "oga", "opus", "sph"]
CLIP_FORMATS: tuple[str, ...] = get_args(ClipFormat)
CLIP_SUFFIX = rf"\.(?:{'|'.join(CLIP_FORMATS)})"
FORMATS_IN_WORDS = "WAV, FLAC, MP3, Ogg, Opus or SPHERE"
UNREADABLE_FORMATS = ("m4a", "aac", "mp4", "webm", "wma", "amr", "wv1", "wv2", "shn")
WAV_SCP = "wav.scp"  # the list of recordings in Kaldi's data folder
_STARTS = {
    "wav": rb"(?s)(RIFF|RF64)....WAVE",
    "flac": rb"fLaC",
    "ogg": rb"OggS",
    "sph": rb"NIST_1A",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}


def format_of_name(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()


def is_clip_name(name: str) -> bool:
    return format_of_name(name) in CLIP_FORMATS


def is_sound_name(name: str) -> bool:
    """Whether or not its format can be read."""
    return format_of_name(name) in CLIP_FORMATS + UNREADABLE_FORMATS


def format_of_bytes(data: bytes) -> str | None:
    return next((name for name, start in _STARTS.items() if re.match(start, data)), None)
