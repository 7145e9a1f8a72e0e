"""Sorting a source's files into samples and ignored files, and reading that list back."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from tensormill.core.errors import UserError
from tensormill.core.junk_files import why_hidden
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.core.records import read_json, read_records, write_json, write_records
from tensormill.exports.kind import SampleKind
from tensormill.exports.stems import assign_stems
from tensormill.sources.sniff import is_archive_name, is_parquet_name
from tensormill.sources.tree import SourceTree

SUMMARY, _SAMPLES, _IGNORED = "listing.json", "samples.jsonl", "ignored.jsonl"


class Sample(TypedDict):
    source: str  # its path in the tree
    stem: str


class Ignored(TypedDict):
    source: str
    reason: str


@dataclass(frozen=True)
class Listing:
    folder: Path
    origin: str  # the location as the user named it
    kind: str
    noun: str
    count: int
    empty_folders: list[str]
    notes: list[str] = field(default_factory=list)
    left_out: Mapping[str, int] = field(
        default_factory=dict
    )  # samples among the ignored, by reason

    def write(self, samples: Iterable[Sample], ignored: Iterable[Ignored]) -> "Listing":
        """Both are in natural order, and may be streams from the files that they replace."""
        if isinstance(ignored, list):
            ignored.sort(key=lambda file: natural_key(file["source"]))
        write_records(self.folder / _IGNORED, ignored)
        count = write_records(self.folder / _SAMPLES, samples)
        summary = {key: value for key, value in vars(self).items() if key != "folder"}
        write_json(self.folder / SUMMARY, summary | {"count": count})
        return Listing.read(self.folder)

    @classmethod
    def read(cls, folder: Path) -> "Listing":
        return cls(folder, **read_json(folder / SUMMARY))

    def samples(self) -> Iterator[Sample]:
        """In natural order."""
        return read_records(self.folder / _SAMPLES)

    def ignored(self) -> Iterator[Ignored]:
        return read_records(self.folder / _IGNORED)


def list_samples(tree: SourceTree, kind: SampleKind, out: Path) -> Listing:
    sources: list[str] = []
    ignored: list[Ignored] = []
    folders: set[str] = set()
    occupied: set[str] = set()
    for path, entry_type in tree.list():
        if entry_type == "folder":
            if why_hidden(f"{path}/") is not None:
                continue
            folders.add(path)
        elif (reason := why_hidden(path)) is not None:
            ignored.append(Ignored(source=path, reason=reason))
            continue
        elif (reason := kind.why_ignored(tree, path)) is None:
            sources.append(path)
        else:
            reason = reason if entry_type == "file" else "broken link or device"
            ignored.append(Ignored(source=path, reason=reason))
        occupied.add(posixpath.dirname(path))
    if not sources:
        raise _no_samples(tree.origin, kind, [one["source"] for one in ignored])

    sources.sort(key=natural_key)
    pairs = zip(sources, assign_stems(sources), strict=True)
    samples = (Sample(source=source, stem=stem) for source, stem in pairs)
    notes = list(tree.notes)
    names = (one["source"] for one in ignored)
    if closed := [name for name in names if is_archive_name(name) or is_parquet_name(name)]:
        notes.append(
            f"{examples(closed)} stayed unopened, as there are {kind.noun}s beside. "
            "If the dataset is in there, name that as the source"
        )
    ignored += [Ignored(source=name, reason="lies beside the archives") for name in tree.beside]
    empty = sorted(folders - occupied)
    return Listing(out, tree.origin, kind.name, kind.noun, 0, empty, notes).write(samples, ignored)


def _no_samples(origin: str, kind: SampleKind, others: list[str]) -> UserError:
    endings = Counter(
        posixpath.splitext(one)[1].lower() or posixpath.basename(one) for one in others
    )
    commonest = examples([ending for ending, _ in endings.most_common()], 5)
    found = f", only {counted(len(others), 'other file')} ({commonest})" if others else ""
    archives = [name for name in others if is_archive_name(name)]
    remedy = (
        f"Name an archive itself, such as {archives[0]}, or unpack it first."
        if archives
        else f"Name a folder or an archive of {kind.formats} files."
    )
    return UserError(f"{origin} holds no {kind.noun}s{found}. {remedy}")
