"""The tables, label lists and manifest that account for every file of a source."""

import hashlib
import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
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
from tensormill.exports.ledger import (
    Outcome,
    TensorRecord,
    read_tensor,
    rows_of,
    tensor_files,
    window_stem,
)
from tensormill.exports.listing import Listing
from tensormill.exports.lists import (
    BIN,
    CHECKSUMS,
    CLASSES_TABLE,
    FUNCTION_INFO,
    IGNORED_TABLE,
    REJECTS_TABLE,
    SAMPLE_FILES,
    SAMPLES_TABLE,
    TEXTS,
    UNMATCHED_TABLE,
    VAL_LABELS,
    ListPaths,
    write_lines,
)
from tensormill.exports.own_samples import OwnSamples
from tensormill.exports.requests import Forms
from tensormill.exports.result import tensors_in_words
from tensormill.exports.stems import own_stem
from tensormill.sources.tree import SourceTree

_PLAIN_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,8}")
_EXAMPLES = 2
_RENAMED = f"renamed for device runners ({SAMPLES_TABLE} maps back)"
_REJECTED = f"left out as unusable (see {REJECTS_TABLE})"


class Exported(NamedTuple):
    """A sample, or one of its windows."""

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

    def read(self, path: str, tensor: TensorRecord) -> bytes:
        return read_tensor(self.folder, path, tensor)


@dataclass(frozen=True, kw_only=True)
class Draft:
    """An export whose files are being written to `folder`, to be moved to `target.result`."""

    folder: Path
    tree: SourceTree
    listing: Listing
    labelling: Labelling
    target: Target
    forms: Forms
    gathering: Gathering

    @cached_property
    def paths(self) -> ListPaths:
        return ListPaths(self.target.result, self.forms.info_prefix)

    @cached_property
    def first(self) -> Exported:
        """Every sample has the same inputs and types as this one."""
        return next(self.samples())

    def samples(self) -> Iterator[Exported]:
        pairs = zip(self.gathering.outcomes(), self.labelling.labels(), strict=True)
        for (outcome, folder), label in pairs:
            for row in rows_of(outcome):
                yield Exported(row, label, folder)

    def require_in_all_or_none(self, detail: str, meaning: str) -> None:
        """Of what a user's function says in its info."""
        lacking = [
            sample.outcome["source"]
            for sample in self.samples()
            if detail not in sample.outcome["details"]
        ]
        if lacking and any(detail in sample.outcome["details"] for sample in self.samples()):
            raise UserError(
                f"{self.target.function} gives {meaning} for only some samples or views. "
                "Give the same for these:",
                list(dict.fromkeys(lacking)),
            )

    def write_labels(self, name: str, name_of: Callable[[Exported], str]) -> None:
        if self.labelling.method != "none":
            labelled = (sample for sample in self.samples() if sample.label is not None)
            lines = (f"{name_of(sample)} {sample.label}" for sample in labelled)
            write_lines(self.folder / name, lines)


class Describer:
    """What a kind of sample adds to its results. As it stands, it suits any kind."""

    columns: Sequence[str] = ("shapes",)  # of samples.tsv
    notes: ClassVar[Mapping[str, str]] = {}  # each of a converter's notes, to follow "3 images"

    def cells(self, outcome: Outcome) -> Sequence[object]:
        shapes = {name: tensor["shape"] for name, tensor in outcome["tensors"].items()}
        return [json.dumps(shapes)]

    def summary(self, first: Outcome) -> dict[str, Any]:
        """For the manifest, given the first sample's outcome."""
        return {"tensors": dict(_inputs_of(first))}

    def listed_name(self, sample: Exported) -> str:
        """In label lists."""
        return sample.outcome["stem"]

    def write_more(self, draft: Draft) -> None:
        """Lists for device runners, and other forms of the samples."""

    def windows_line(self, draft: Draft, samples: int, windows: int) -> str:
        """For the account, where that many samples have that many windows in all."""
        cut = counted(samples, draft.listing.noun)
        if draft.target.function:
            return f"{cut} in {counted(windows, 'view')}"
        return f"{cut} cut into {counted(windows, 'window')}"

    def advice(self, draft: Draft) -> list[str]:
        """The last lines of the account."""
        return []


def describe(
    draft: Draft, describer: Describer, settings: Mapping[str, Any], fingerprint: str | None
) -> list[str]:
    """Write all of a result but its tensors. Returns the account to show."""
    listing = draft.listing
    describer.write_more(draft)  # first, since it can refuse
    totals = _Totals(draft, describer)
    write_table(draft.folder / SAMPLES_TABLE, totals.header(), totals.rows())
    _write_reasons(draft.folder / REJECTS_TABLE, draft.gathering.rejects)
    ignored = ((file["source"], file["reason"]) for file in listing.ignored())
    _write_reasons(draft.folder / IGNORED_TABLE, ignored)
    draft.write_labels(VAL_LABELS, describer.listed_name)
    _write_label_files(draft, totals.class_sizes)
    _write_infos(draft)
    _write_sample_files(draft)

    names = sorted(files_in(draft.folder), key=lambda name: ("/" in name, natural_key(name)))
    sha256s = {name: file_digest(draft.folder / name) for name in names}
    outputs = sha256s | totals.digests
    if "checksums" in draft.forms.outputs:
        write_lines(draft.folder / CHECKSUMS, _checksum_lines(draft, sha256s))
        outputs[CHECKSUMS] = file_digest(draft.folder / CHECKSUMS)
    other_files = [
        file["source"] for file in listing.ignored() if file["reason"] not in listing.left_out
    ]
    Manifest(
        stage=listing.kind,
        fingerprint=fingerprint,
        settings={**settings, "steps": draft.target.steps},
        versions=draft.target.versions,
        summary=_summary(draft, totals, len(other_files)) | describer.summary(draft.first.outcome),
        inputs={
            "source": {"path": draft.tree.origin, "sha256": draft.tree.sha256},
            listing.kind: {"sha256": totals.sources.hexdigest()},
            **draft.labelling.inputs,
        },
        outputs=outputs,
    ).write(draft.folder, durable=False)  # it is flushed with the rest, before it is moved in
    details = _label_lines(draft) + _sample_lines(draft, describer, totals, other_files)
    return [_headline(draft)] + [f"  {line}" for line in details + describer.advice(draft)]


class _Totals:
    """What is added up over the samples while their table is written."""

    def __init__(self, draft: Draft, describer: Describer) -> None:
        self._draft = draft
        self._describer = describer
        self._several_labels = draft.labelling.several()
        self.digests: dict[str, str] = {}  # by path in the result
        self.sources = hashlib.sha256()  # the same for a folder and for any archive of it
        self.windows = 0
        self.cut_into_windows = 0  # samples
        self.class_sizes: Counter[int | None] = Counter()
        self.noted: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)  # of each note

    def header(self) -> list[str]:
        header = ["index", "bin", "source", "label"]
        header += self._describer.columns
        header += ["notes", "source_sha256"]
        if self._several_labels:
            header.append("labels")
        return header

    def rows(self) -> Iterator[Sequence[object]]:
        inputs = _inputs_of(self._draft.first.outcome)
        for index, sample in enumerate(self._draft.samples()):
            outcome = sample.outcome
            source = outcome["source"]
            if _inputs_of(outcome) != inputs:
                raise UserError(
                    f"{self._draft.target.name} makes {dict(_inputs_of(outcome))} of {source}, but "
                    f"{dict(inputs)} of those before it. Give every sample the same inputs."
                )
            for path, tensor in tensor_files(outcome):
                name = f"{BIN}/{path}"
                if name in self.digests:
                    raise UserError(f"{source} is named like another's window. Rename it.")
                self.digests[name] = tensor["xxh128"]
            if "window" in outcome:
                self.windows += 1
            if outcome.get("window", 0) == 0:
                self._count_source(sample)
            row: list[object] = [index, sample.bin, path_cell(source), sample.label]
            row += self._describer.cells(outcome)
            row += [",".join(outcome["notes"]), outcome["source_sha256"]]
            if self._several_labels:
                labels = self._several_labels.get(source, [sample.label])
                row.append(" ".join(str(label) for label in labels if label is not None))
            yield row

    def meanings(self) -> dict[str, str]:
        """Of every note that the kind knows or that a sample has."""
        meanings = {**self._describer.notes, "renamed": _RENAMED}
        for note in self.noted:
            meanings.setdefault(note, f"noted as {note}")
        return meanings

    def _count_source(self, sample: Exported) -> None:
        outcome = sample.outcome
        source = outcome["source"]
        self.sources.update(json.dumps([source, outcome["source_sha256"]]).encode())
        self.class_sizes[sample.label] += 1
        plain_stem = own_stem(source)
        if "window" in outcome:
            self.cut_into_windows += 1
            plain_stem = window_stem(plain_stem, 0)
        notes = outcome["notes"]
        if outcome["stem"] != plain_stem:
            notes = [*notes, "renamed"]
        for note in notes:
            self.noted[note] += 1
            if self.noted[note] <= _EXAMPLES:
                self.examples[note].append(source)


def _inputs_of(outcome: Outcome) -> list[tuple[str, str]]:
    return [(name, tensor["dtype"]) for name, tensor in outcome["tensors"].items()]


def _checksum_lines(draft: Draft, other_files: Mapping[str, str]) -> Iterator[str]:
    for name, sha256 in other_files.items():
        yield f"{sha256}  {name}"
    for sample in draft.samples():
        for path, tensor in tensor_files(sample.outcome):
            yield f"{tensor['sha256']}  {BIN}/{path}"


def _write_reasons(path: Path, reasons: Iterable[tuple[str, str]]) -> None:
    rows = ((path_cell(source), reason) for source, reason in reasons)
    write_table(path, ("source", "reason"), rows)


def _write_infos(draft: Draft) -> None:
    """What a user's function has returned beside its tensors."""
    if not draft.target.function:
        return
    if any("info" in sample.outcome["details"] for sample in draft.samples()):
        infos = (
            {"bin": sample.bin, "info": sample.outcome["details"].get("info", {})}
            for sample in draft.samples()
        )
        write_records(draft.folder / FUNCTION_INFO, infos, durable=False)


def _write_sample_files(draft: Draft) -> None:
    """The files and the label of each sample that a user's function has listed."""
    tree = draft.tree
    if isinstance(tree, OwnSamples):
        exported = (outcome for outcome, _ in draft.gathering.outcomes() if rows_of(outcome))
        sources = (outcome["source"] for outcome in exported)
        records = (
            {"source": source, "files": tree.files_of(source), "label": tree.label_of(source)}
            for source in sources
        )
        write_records(draft.folder / SAMPLE_FILES, records, durable=False)


def _write_label_files(draft: Draft, class_sizes: Counter[int | None]) -> None:
    labelling = draft.labelling
    if next(labelling.texts(), None) is not None:
        pairs = zip(draft.gathering.outcomes(), labelling.texts(), strict=True)
        texts = (
            {"source": outcome["source"], **text}
            for (outcome, _), text in pairs
            if rows_of(outcome)
        )
        write_records(draft.folder / TEXTS, texts, durable=False)
    if labelling.method != "none":
        if labelling.classes:
            names = dict(enumerate(labelling.classes))
        else:
            names = dict.fromkeys(sorted(label for label in class_sizes if label is not None), "")
        classes = ((label, name, class_sizes[label]) for label, name in names.items())
        write_table(draft.folder / CLASSES_TABLE, ("label", "name", "samples"), classes)
    if labelling.unmatched_count:
        header = ("line", draft.listing.noun, "label")
        unmatched = ((row["line"], row["image"], row["label"]) for row in labelling.unmatched())
        write_table(draft.folder / UNMATCHED_TABLE, header, unmatched)


def _summary(draft: Draft, totals: _Totals, other_files: int) -> dict[str, Any]:
    listing = draft.listing
    rejected = len(draft.gathering.rejects)
    summary: dict[str, Any] = {
        listing.kind: listing.count,
        "exported": listing.count - rejected,
        "rejected": rejected,
        "ignored_files": other_files,
    }
    if listing.left_out:
        summary["left_out"] = sum(listing.left_out.values())
    if draft.labelling.missing:
        summary["missing"] = draft.labelling.missing
    summary["classes"] = draft.labelling.class_count
    if totals.windows:
        summary["windows"] = totals.windows
    summary["notes"] = {note: totals.noted[note] for note in totals.meanings()}
    return summary


def _headline(draft: Draft) -> str:
    tensors = draft.target.tensor_summary
    if not tensors:
        tensors = tensors_in_words(dict(_inputs_of(draft.first.outcome)), draft.gathering.shapes)
    exported = draft.listing.count - len(draft.gathering.rejects)
    total = counted(draft.listing.count, draft.listing.noun)
    return f"{draft.target.result}: exported {exported:,} of {total} as {tensors}"


def _label_lines(draft: Draft) -> list[str]:
    labelling = draft.labelling
    if labelling.method == "none":
        return [] if labelling.has_answers else ["no labels"]
    classes = counted(labelling.class_count, "class", "classes")
    if labelling.classes:
        classes += f" ({examples([name[:30] for name in labelling.classes], 5)})"
    return [f"labels from {labelling.method}: {classes}"]


def _sample_lines(
    draft: Draft, describer: Describer, totals: _Totals, other_files: list[str]
) -> list[str]:
    noun = draft.listing.noun

    def with_examples(count: int, meaning: str, sources: list[str]) -> str:
        more = ", ..." if count > len(sources) else ""
        return f"{counted(count, noun)} {meaning}: {', '.join(sources)}{more}"

    lines = draft.listing.notes + draft.labelling.notes
    for reason, count in draft.listing.left_out.items():
        lines.append(f"{counted(count, noun)} {reason}")
    for note, meaning in totals.meanings().items():
        if totals.noted[note]:
            lines.append(with_examples(totals.noted[note], meaning, totals.examples[note]))
    rejects = draft.gathering.rejects
    if rejects:
        sources = [source for source, _ in rejects[:_EXAMPLES]]
        lines.append(with_examples(len(rejects), _REJECTED, sources))
    if other_files:
        others = counted(len(other_files), "other file")
        lines.append(f"{others} ignored (see {IGNORED_TABLE}): {examples(other_files)}")
    if draft.target.function and "float64" in dict(_inputs_of(draft.first.outcome)).values():
        lines.append('float64, which few models take: the function may lack `.astype("float32")`')
    if totals.windows:
        lines.append(describer.windows_line(draft, totals.cut_into_windows, totals.windows))
    return lines
