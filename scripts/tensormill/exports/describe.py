"""The tables, label lists and manifest that account for every file of a source."""

import hashlib
import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.core.records import write_records
from tensormill.core.tables import path_cell, write_table
from tensormill.core.verify import files_in
from tensormill.exports.gather import Gathering
from tensormill.exports.kind import Target
from tensormill.exports.labels import Labelling
from tensormill.exports.ledger import Outcome, Tensor, rows_of, tensor_files, window_stem
from tensormill.exports.listing import Listing
from tensormill.exports.lists import (
    BIN,
    CHECKSUMS,
    CLASSES_TABLE,
    IGNORED_TABLE,
    REJECTS_TABLE,
    SAMPLES_TABLE,
    TEXTS,
    UNMATCHED_TABLE,
    VAL_LABELS,
    write_lines,
)
from tensormill.exports.result import tensors_in_words
from tensormill.exports.stems import own_stem
from tensormill.sources.tree import SourceTree

_PLAIN_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,8}")
_EXAMPLES = 2
_RENAMED = f"renamed for device runners ({SAMPLES_TABLE} maps back)"
_REJECTED = f"left out as unusable (see {REJECTS_TABLE})"


class Exported(NamedTuple):
    outcome: Outcome
    label: int | None
    folder: str  # that holds its tensors for now

    @property
    def bin(self) -> str:
        return f"{self.outcome['stem']}.bin"

    @property
    def files(self) -> dict[str, str]:
        """Each input's path in bin/."""
        paths = (path for path, _ in tensor_files(self.outcome))
        return dict(zip(self.outcome["tensors"], paths, strict=True))

    @property
    def listed_name(self) -> str:
        """As label lists name it. Scorers match on the text before the first dot."""
        suffix = posixpath.splitext(self.outcome["source"])[1]
        return self.outcome["stem"] + (suffix if _PLAIN_SUFFIX.fullmatch(suffix) else ".img")

    @property
    def key(self) -> str:
        """Tells it from the other samples, and from its source's other windows."""
        window = self.outcome.get("window")
        return f"{self.outcome['source']}/{window}" if window else self.outcome["source"]

    def read(self, path: str, tensor: Tensor) -> bytes:
        """Takes one of `tensor_files`."""
        data = Path(self.folder, path).read_bytes()
        if hashlib.sha256(data).hexdigest() != tensor["sha256"]:
            raise UserError(
                f"{self.folder}/{path} has changed since it was made. Delete it and run again."
            )
        return data


@dataclass(frozen=True)
class Draft:
    """An export whose files are being written to `folder`, to be moved to `target.result`."""

    folder: Path
    tree: SourceTree
    listing: Listing
    labelling: Labelling
    target: Target
    gathering: Gathering

    def samples(self) -> Iterator[Exported]:
        pairs = zip(self.gathering.outcomes(), self.labelling.labels(), strict=True)
        return (Exported(row, label, at) for (one, at), label in pairs for row in rows_of(one))

    def write_labels(self, name: str, name_of: Callable[[Exported], str]) -> None:
        if self.labelling.method != "none":
            lines = (f"{name_of(s)} {s.label}" for s in self.samples() if s.label is not None)
            write_lines(self.folder / name, lines)


class Describer:
    """What a kind of sample adds to its results. As it stands, it suits any kind."""

    columns: Sequence[str] = ("shapes",)  # of samples.tsv
    notes: ClassVar[Mapping[str, str]] = {}  # each of a converter's notes, to follow "3 images"

    def cells(self, outcome: Outcome) -> Sequence[object]:
        return [json.dumps({name: one["shape"] for name, one in outcome["tensors"].items()})]

    def summary(self, first: Outcome) -> dict[str, Any]:
        """For the manifest, given the first sample's outcome."""
        return {"tensors": {name: one["dtype"] for name, one in first["tensors"].items()}}

    def listed_name(self, sample: Exported) -> str:
        """In label lists."""
        return sample.outcome["stem"]

    def write_more(self, draft: Draft) -> None:
        """Lists for device runners, and other forms of the samples."""

    def advice(self, draft: Draft) -> list[str]:
        """The last lines of the account."""
        return []


def describe(
    draft: Draft, describer: Describer, settings: Mapping[str, Any], fingerprint: str | None
) -> list[str]:
    """Write all of a result but its tensors. Returns the account to show."""
    listing, labelling, target = draft.listing, draft.labelling, draft.target
    rejects = draft.gathering.rejects
    describer.write_more(draft)  # first, since it can refuse
    totals = _Totals(draft, describer)
    header = ("index", "bin", "source", "label", *describer.columns, "notes", "source_sha256")
    write_table(
        draft.folder / SAMPLES_TABLE, header + ("labels",) * bool(totals.several), totals.rows()
    )
    ignored = ((one["source"], one["reason"]) for one in listing.ignored())
    for name, reasons in ((REJECTS_TABLE, rejects), (IGNORED_TABLE, ignored)):
        rows = ((path_cell(source), reason) for source, reason in reasons)
        write_table(draft.folder / name, ("source", "reason"), rows)
    others = [one["source"] for one in listing.ignored() if one["reason"] not in listing.left_out]
    draft.write_labels(VAL_LABELS, describer.listed_name)
    _write_label_files(draft, totals.class_sizes)

    meanings = {**describer.notes, "renamed": _RENAMED}
    meanings |= {note: f"noted as {note}" for note in totals.noted if note not in meanings}
    names = sorted(files_in(draft.folder), key=lambda name: ("/" in name, natural_key(name)))
    outputs = {name: file_digest(draft.folder / name) for name in names} | totals.digests
    if "checksums" in settings.get("outputs", ()):
        write_lines(draft.folder / CHECKSUMS, (f"{one}  {name}" for name, one in outputs.items()))
        outputs[CHECKSUMS] = file_digest(draft.folder / CHECKSUMS)
    Manifest(
        stage=listing.kind,
        fingerprint=fingerprint,
        settings={**settings, "steps": target.steps},
        versions=target.versions,
        summary={
            listing.kind: listing.count,
            "exported": listing.count - len(rejects),
            "rejected": len(rejects),
            "ignored_files": len(others),
            **({"left_out": sum(listing.left_out.values())} if listing.left_out else {}),
            **({"missing": labelling.missing} if labelling.missing else {}),
            "classes": labelling.class_count,
            **({"windows": totals.windows} if totals.windows else {}),
            "notes": {note: totals.noted[note] for note in meanings},
            **describer.summary(next(draft.samples()).outcome),
        },
        inputs={
            "source": {"path": draft.tree.origin, "sha256": draft.tree.sha256},
            listing.kind: {"sha256": totals.sources.hexdigest()},
            **labelling.inputs,
        },
        outputs=outputs,
    ).write(draft.folder, durable=False)  # or it would wait for all the tensors to reach the disk
    noted = [(meanings[note], totals.noted[note], totals.examples[note]) for note in meanings]
    noted.append((_REJECTED, len(rejects), [source for source, _ in rejects[:_EXAMPLES]]))
    account = _account(draft, noted, others)
    if totals.windows:
        cut = counted(totals.cut, listing.noun)
        account.append(f"  {cut} cut into {counted(totals.windows, 'window')}")
    return account + [f"  {line}" for line in describer.advice(draft)]


def _account(
    draft: Draft, noted: list[tuple[str, int, list[str]]], ignored: list[str]
) -> list[str]:
    """`noted` has each note's meaning, its count and some of its samples."""
    listing, method, target = draft.listing, draft.labelling.method, draft.target
    classes = counted(draft.labelling.class_count, "class", "classes")
    if names := draft.labelling.classes:
        classes += f" ({examples([name[:30] for name in names], 5)})"
    lines = [f"labels from {method}: {classes}"] * (method != "none")
    lines += ["no labels"] * (method == "none" and not draft.labelling.has_answers)
    lines += listing.notes + draft.labelling.notes
    lines += [f"{counted(n, listing.noun)} {reason}" for reason, n in listing.left_out.items()]
    for meaning, count, some in noted:
        if count:
            shown = ", ".join(some) + (", ..." if count > len(some) else "")
            lines.append(f"{counted(count, listing.noun)} {meaning}: {shown}")
    if ignored:
        others = counted(len(ignored), "other file")
        lines.append(f"{others} ignored (see {IGNORED_TABLE}): {examples(ignored)}")
    exported = listing.count - len(draft.gathering.rejects)
    total = f"exported {exported:,} of {counted(listing.count, listing.noun)}"
    first = next(draft.samples()).outcome["tensors"]
    tensors = target.tensor_summary or tensors_in_words(
        {name: one["dtype"] for name, one in first.items()}, draft.gathering.shapes
    )
    return [f"{target.result}: {total} as {tensors}", *(f"  {one}" for one in lines)]


class _Totals:
    """What is added up over the samples while their table is written."""

    def __init__(self, draft: Draft, describer: Describer) -> None:
        self._draft, self._describer = draft, describer
        self.digests: dict[str, str] = {}  # by path in the result
        self.sources = hashlib.sha256()  # the same for a folder and for any archive of it
        self.cut = self.windows = 0
        self.several = draft.labelling.several()
        self.class_sizes: Counter[int | None] = Counter()
        self.noted: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)  # of each note

    def rows(self) -> Iterator[Sequence[object]]:
        inputs = None
        for index, sample in enumerate(self._draft.samples()):
            outcome, source = sample.outcome, sample.outcome["source"]
            own = [(name, one["dtype"]) for name, one in outcome["tensors"].items()]
            if own != (inputs := inputs or own):
                raise UserError(
                    f"{self._draft.target.name} makes {dict(own)} of {source}, but "
                    f"{dict(inputs)} of those before it. Give every sample the same inputs."
                )
            for path, tensor in tensor_files(outcome):
                if f"{BIN}/{path}" in self.digests:
                    raise UserError(f"{source} is named like another's window. Rename it.")
                self.digests[f"{BIN}/{path}"] = tensor["sha256"]
            self.cut += outcome.get("window") == 0
            self.windows += "window" in outcome
            if not outcome.get("window"):
                self._count(sample)
            labels = self.several.get(source) or {sample.label} - {None}
            yield (
                *(index, sample.bin, path_cell(source), sample.label),
                *self._describer.cells(outcome),
                *(",".join(outcome["notes"]), outcome["source_sha256"]),
                *([" ".join(map(str, labels))] if self.several else ()),
            )

    def _count(self, sample: Exported) -> None:
        outcome, source = sample.outcome, sample.outcome["source"]
        self.sources.update(json.dumps([source, outcome["source_sha256"]]).encode())
        self.class_sizes[sample.label] += 1
        plain = window_stem(own_stem(source), 0) if "window" in outcome else own_stem(source)
        for note in outcome["notes"] + ["renamed"] * (outcome["stem"] != plain):
            self.noted[note] += 1
            self.examples[note] += [source] * (self.noted[note] <= _EXAMPLES)


def _write_label_files(draft: Draft, sizes: Counter[int | None]) -> None:
    labelling = draft.labelling
    if next(labelling.texts(), None) is not None:
        pairs = zip(draft.gathering.outcomes(), labelling.texts(), strict=True)
        texts = ({"source": one["source"], **text} for (one, _), text in pairs if rows_of(one))
        write_records(draft.folder / TEXTS, texts, durable=False)
    if labelling.method != "none":
        used = sorted(label for label in sizes if label is not None)
        names = dict(enumerate(labelling.classes)) or dict.fromkeys(used, "")
        classes = ((label, name, sizes[label]) for label, name in names.items())
        write_table(draft.folder / CLASSES_TABLE, ("label", "name", "samples"), classes)
    if labelling.unmatched_count:
        unmatched = ((one["line"], one["image"], one["label"]) for one in labelling.unmatched())
        write_table(
            draft.folder / UNMATCHED_TABLE, ("line", draft.listing.noun, "label"), unmatched
        )
