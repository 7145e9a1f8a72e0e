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
from tensormill.sources.clip_formats import is_clip_name
from tensormill.sources.sniff import is_archive_name, is_parquet_name
from tensormill.sources.tree import SourceTree

SUMMARY = "listing.json"
_SAMPLES = "samples.jsonl"
_IGNORED = "ignored.jsonl"


class ListedSample(TypedDict):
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
    # How many of the ignored are samples that were not asked for, by the reason.
    left_out: Mapping[str, int] = field(default_factory=dict)

    def write(self, samples: Iterable[ListedSample], ignored: Iterable[Ignored]) -> "Listing":
        """Both are in natural order, and may be streams from the files that they replace."""
        write_records(self.folder / _IGNORED, ignored)
        count = write_records(self.folder / _SAMPLES, samples)
        summary = {key: value for key, value in vars(self).items() if key != "folder"}
        write_json(self.folder / SUMMARY, summary | {"count": count})
        return Listing.read(self.folder)

    @classmethod
    def read(cls, folder: Path) -> "Listing":
        return cls(folder, **read_json(folder / SUMMARY))

    def samples(self) -> Iterator[ListedSample]:
        """In natural order."""
        return read_records(self.folder / _SAMPLES)

    def ignored(self) -> Iterator[Ignored]:
        return read_records(self.folder / _IGNORED)


def list_samples(tree: SourceTree, kind: SampleKind, out: Path) -> Listing:
    sources: list[str] = []
    ignored: list[Ignored] = []
    folders: set[str] = set()
    occupied: set[str] = set()  # the folders that hold something which is not hidden
    for path, entry_type in tree.list():
        if entry_type == "folder":
            if why_hidden(f"{path}/") is None:
                folders.add(path)
                occupied.add(posixpath.dirname(path))
            continue
        reason = why_hidden(path)
        if reason is None:
            occupied.add(posixpath.dirname(path))
            reason = kind.why_ignored(tree, path)
            if reason is not None and entry_type != "file":
                reason = "broken link or device"
        if reason is None:
            sources.append(path)
        else:
            ignored.append(Ignored(source=path, reason=reason))
    others = [file["source"] for file in ignored]
    if not sources:
        raise _no_samples(tree.origin, kind, others)

    notes = list(tree.notes)
    unopened = [name for name in others if is_archive_name(name) or is_parquet_name(name)]
    if unopened:
        notes.append(
            f"{examples(unopened)} stayed unopened, as there are {kind.noun}s beside. "
            "If the dataset is in there, name that as the source"
        )
    ignored += [Ignored(source=name, reason="lies beside the archives") for name in tree.beside]
    ignored.sort(key=lambda file: natural_key(file["source"]))
    sources.sort(key=natural_key)
    pairs = zip(sources, assign_stems(sources), strict=True)
    samples = (ListedSample(source=source, stem=stem) for source, stem in pairs)
    listing = Listing(
        folder=out,
        origin=tree.origin,
        kind=kind.name,
        noun=kind.noun,
        count=len(sources),
        empty_folders=sorted(folders - occupied),
        notes=notes,
    )
    return listing.write(samples, ignored)


def _no_samples(origin: str, kind: SampleKind, others: list[str]) -> UserError:
    found = ""
    endings = Counter(
        posixpath.splitext(name)[1].lower() or posixpath.basename(name) for name in others
    )
    if others:
        commonest = examples([ending for ending, _ in endings.most_common()], 5)
        found = f", only {counted(len(others), 'other file')} ({commonest})"
    archives = [name for name in others if is_archive_name(name)]
    if archives:
        remedy = f"Name an archive itself, such as {archives[0]}, or unpack it first."
    elif kind.noun == "image" and any(map(is_clip_name, others)):
        remedy = "For clips, use the `audio` section, or `--kind audio`."
    else:
        remedy = f"Name a folder or an archive of {kind.formats} files."
    return UserError(f"{origin} holds no {kind.noun}s{found}. {remedy}")
