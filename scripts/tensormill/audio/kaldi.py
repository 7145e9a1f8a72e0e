"""Kaldi's data folder as a source tree, whose clips are its utterances under their ids."""

import io
import os
import posixpath
import shlex
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO

from tensormill.audio.clip_tree import ClipTree
from tensormill.audio.kaldi_paths import Place, RecordingFinder
from tensormill.audio.kaldi_tables import Utterance, read_recordings, read_segments, shown
from tensormill.audio.segments import Recording
from tensormill.core.errors import UnusableSampleError, UserError
from tensormill.core.phrases import counted, examples
from tensormill.sources.clip_formats import WAV_SCP, is_sound_name
from tensormill.sources.staged import Staged, samples_root
from tensormill.sources.tree import EntryType, SourceTree, open_tree

SEGMENTS = "segments"
TEXT = "text"
SPEAKERS = "utt2spk"


class KaldiTree(ClipTree):
    def __init__(
        self, files: SourceTree, staged: Path, inside: str | None, max_entries: int
    ) -> None:
        """`files` are those of the folder `inside`. A recording may be anywhere in the source."""
        super().__init__(files)
        record = Staged.read(staged)
        top, folder = samples_root(staged), samples_root(staged, inside)
        self._is_lone_file = record.kind == "file"
        self._whole = open_tree(staged, None, max_entries)
        self._prefix = os.path.relpath(folder, top)
        is_in_place = record.kind == "folder" and not record.copy
        self._finder = RecordingFinder(self._whole, top, folder, is_in_place)
        self._place = cache(self._find)
        self._segments_of = lru_cache(1)(self._open_recording)

    def has(self, table: str) -> bool:
        return os.path.isfile(self.files.path(table))

    @cached_property
    def _recordings(self) -> dict[str, str]:
        return read_recordings(self.files, WAV_SCP)

    @cached_property
    def _utterances(self) -> dict[str, Utterance]:
        if self.has(SEGMENTS):
            return read_segments(self.files, SEGMENTS, self._recordings)
        return {recording: Utterance(recording) for recording in self._recordings}

    def _find(self, recording: str) -> Place:
        return self._finder.find(self._recordings[recording])

    def why_ignored(self, name: str) -> str | None:
        if name in self._utterances:
            return None
        if name == TEXT:
            return "transcripts"
        return f"not in {WAV_SCP}" if is_sound_name(name) else "no recording"

    @cached_property
    def passed_over(self) -> Sequence[str]:
        return []

    def list(self) -> Iterator[tuple[str, EntryType]]:
        used = dict.fromkeys(utterance.recording for utterance in self._utterances.values())
        places = {self._recordings[recording]: self._place(recording) for recording in used}
        self._require_found(places)
        self.notes = [*self.files.notes, *self._notes(places)]
        yield from ((name, "file") for name in self._utterances)
        read = {place.name for place in places.values()}
        for name, kind in self.files.list():
            is_read = posixpath.normpath(f"{self._prefix}/{name}") in read
            is_table = name in (WAV_SCP, SEGMENTS)
            if kind != "folder" and not (is_read or is_table or name in self._utterances):
                yield name, kind

    def _require_found(self, places: dict[str, Place]) -> None:
        """One file that is missing is only an unusable clip."""
        origin = shown(self.files, WAV_SCP)
        if self._is_lone_file:
            raise UserError(f"{self.origin} is only a list. Name its folder as the source.")
        outside = [place.outside for place in places.values() if place.outside]
        if outside:
            shared = os.path.commonpath([path.parent for path in outside])
            link = shlex.join(["ln", "-s", shared, f"{self._finder.folder}/"])
            if self._finder.folder.is_relative_to(shared):  # that link would lead in a circle
                link = shlex.join(["ln", "-s", str(outside[0].parent), f"{self._finder.folder}/"])
            raise UserError(
                f"{origin} names files outside the source, where a change would go unnoticed. "
                "Name a folder that holds them too as `source`, and this one as `inside`. Or link "
                f"their folders beside {WAV_SCP}, as in `{link}`:",
                list(map(str, outside)),
            )
        if not any(place.name for place in places.values()):
            raise UserError(
                f"{origin} names no file that exists, such as {next(iter(places))}. Correct its "
                "paths. To export the folder's clips without it, set `formats`."
            )
        given_for: dict[str, str] = {}
        for given, place in places.items():
            other = given_for.setdefault(place.name, given) if place.name else given
            if other != given and (place.has_moved or places[other].has_moved):
                raise UserError(
                    f"{origin} names {other} and {given}, and only {place.name} is in the source. "
                    "Correct its paths."
                )

    def _notes(self, places: dict[str, Place]) -> Iterator[str]:
        tables = f"{WAV_SCP} and {SEGMENTS}" if self.has(SEGMENTS) else WAV_SCP
        yield f"clips from {tables}, named by their ids"
        moved = [f"{given} as {place.name}" for given, place in places.items() if place.has_moved]
        if moved:
            yield f"{counted(len(moved), 'file')} found in another folder: {examples(moved, 1)}"

    def _file(self, name: str) -> str:
        recording = self._utterances[name].recording
        file = self._place(recording).name
        if file is None:
            raise UnusableSampleError(f"its file {self._recordings[recording]} is missing")
        return file

    def _open_recording(self, file: str, state: str | None) -> Recording:
        """`state` is only for the cache."""
        return Recording(self._whole, file)

    def open(self, name: str) -> BinaryIO:
        file = self._file(name)
        utterance = self._utterances[name]
        if utterance.is_whole:
            return self._whole.open(file)
        return io.BytesIO(self._segments_of(file, self._whole.state(file)).cut(utterance))

    def state(self, name: str) -> str | None:
        utterance = self._utterances[name]
        file = self._place(utterance.recording).name
        state = self._whole.state(file) if file else None
        return f"{file} {utterance.start} {utterance.end} {utterance.channel} {state}"

    def path(self, name: str) -> str:
        if not self._utterances[name].is_whole:
            raise UnusableSampleError(
                "is a segment, and has no file for a `python` recipe; list it with `samples`"
            )
        return self._whole.path(self._file(name))

    def prefetch(self, name: str) -> None:
        utterance = self._utterances[name]
        file = self._place(utterance.recording).name
        if file and utterance.is_whole:
            self._whole.prefetch(file)
