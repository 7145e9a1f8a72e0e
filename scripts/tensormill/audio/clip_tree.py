"""A source's files, and which of them are clips."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import BinaryIO

from tensormill.core.errors import UserError
from tensormill.core.junk_files import why_hidden
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.exports.stems import own_stem
from tensormill.sources.clip_formats import (
    CLIP_FORMATS,
    FORMATS_IN_WORDS,
    UNREADABLE_FORMATS,
    format_of_name,
    is_clip_name,
    is_sound_name,
)
from tensormill.sources.tree import EntryType, SourceTree

TRANSCRIPTS = ".trans.txt"  # as LibriSpeech ends their names
NOISE_FOLDER = "_background_noise_"  # of Speech Commands
_LOSSLESS = ("wav", "flac")


class ClipTree(SourceTree):
    def __init__(
        self, files: SourceTree, formats: Collection[str] | None = None, skips_noise: bool = False
    ) -> None:
        """`formats` are those that the user has chosen."""
        super().__init__(files.origin, files.sha256)
        self.is_opened = files.is_opened
        self.notes = files.notes
        self.beside = files.beside
        self.rows = files.rows
        self.files = files
        self._chosen = formats
        self._skips_noise = skips_noise

    def why_ignored(self, name: str) -> str | None:
        suffix = format_of_name(name)
        if self._is_noise(name):
            return "background noise, which is no class"
        if suffix in self._formats:
            return None
        if suffix in CLIP_FORMATS:
            return "not among `formats`"
        if suffix in UNREADABLE_FORMATS:
            return f"{suffix.upper()} cannot be read"
        return "transcripts" if name.endswith(TRANSCRIPTS) else f"not {FORMATS_IN_WORDS}"

    @cached_property
    def passed_over(self) -> Sequence[str]:
        """The files of sound that are left out with no word from the user, and are no copies."""
        if self._chosen:
            return []
        taken = {
            posixpath.splitext(name)[0]
            for name in self._sounds
            if format_of_name(name) in self._formats
        }
        return [name for name in self._sounds if posixpath.splitext(name)[0] not in taken]

    @property
    def remedy(self) -> str:
        """For those that are passed over."""
        if not all(map(is_clip_name, self.passed_over)):
            return "Convert them to FLAC, or name the formats to export in `formats`"
        present = sorted(set(map(format_of_name, filter(is_clip_name, self._sounds))))
        return f"Name the formats to export, as in `formats: [{', '.join(present)}]`"

    @cached_property
    def _sounds(self) -> Sequence[str]:
        names = (name for name, kind in self.files.list() if kind != "folder")
        sounds = (name for name in names if is_sound_name(name) and not why_hidden(name))
        return sorted((name for name in sounds if not self._is_noise(name)), key=natural_key)

    @cached_property
    def _formats(self) -> Collection[str]:
        """Beside WAV or FLAC files, others are mostly the originals that those were made from."""
        if self._chosen or self.rows:
            return self._chosen or CLIP_FORMATS
        if any(format_of_name(name) in _LOSSLESS for name in self._sounds):
            return _LOSSLESS
        self._require_readable()
        self._require_one_format_a_clip()
        return CLIP_FORMATS

    def _require_readable(self) -> None:
        if self._sounds and not any(map(is_clip_name, self._sounds)):
            name = self._sounds[0]
            raise UserError(
                f"{self.origin} holds {format_of_name(name).upper()} files, such as {name}, and "
                f"only {FORMATS_IN_WORDS} can be read. Convert them to FLAC, as with ffmpeg, or "
                "read them in a `python` recipe and name them in `pattern`."
            )

    def _require_one_format_a_clip(self) -> None:
        by_stem: dict[str, dict[str, str]] = defaultdict(dict)
        for name in filter(is_clip_name, self._sounds):
            by_stem[own_stem(name)][format_of_name(name)] = name
        for names in by_stem.values():
            if len(names) > 1:
                raise UserError(
                    f"{self.origin} has {' and '.join(names.values())}, which may be one clip. "
                    f"Name the formats to export, as in `formats: [{min(names)}]`."
                )

    def _is_noise(self, name: str) -> bool:
        return self._skips_noise and NOISE_FOLDER in name.split("/")[:-1]

    def list(self) -> Iterator[tuple[str, EntryType]]:
        if self.passed_over:
            others = counted(len(self.passed_over), "clip")
            note = f"{others} in other formats left out: {examples(self.passed_over)}"
            self.notes = [*self.files.notes, f"{note}. {self.remedy}"]
        return self.files.list()

    def open(self, name: str) -> BinaryIO:
        return self.files.open(name)

    def state(self, name: str) -> str | None:
        return self.files.state(name)

    def path(self, name: str) -> str:
        return self.files.path(name)

    def prefetch(self, name: str) -> None:
        self.files.prefetch(name)
