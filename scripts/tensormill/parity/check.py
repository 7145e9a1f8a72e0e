"""Comparing an export's .bin files with what a framework makes of the same samples."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensormill.audio.samples import clips_of_export
from tensormill.core.console import say
from tensormill.core.digests import file_digest, has_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.ownership import OwnedFolder, result_folder
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.core.records import write_json
from tensormill.exports.result import Export, seeded
from tensormill.images.pixel_view import PixelView
from tensormill.parity.counterpart import counterpart, reference, versions
from tensormill.parity.requests import ParityRequest
from tensormill.recipes.steps import Recipe
from tensormill.reports.checks import PARITY
from tensormill.reports.page import save_report
from tensormill.sources.tree import open_tree

Windows = Sequence[Mapping[str, Any]]  # the tensors of each window of an original, by name

_STAGE = "parity"
_ON_PURPOSE = {  # by the note that the sample has
    "16-bit": "16-bit grey is scaled, where they clip it to white",
    "shortened": "a question that leaves no room is truncated, where they fail",
}
_EDITED = "; the file was edited after the export"


@dataclass
class _Verdict:
    library: str | None
    compared: int
    different: dict[str, str] = field(default_factory=dict)  # how, by source
    on_purpose: dict[str, str] = field(default_factory=dict)  # why, by source

    @property
    def equal(self) -> int:
        return self.compared - len(self.different) - len(self.on_purpose)


def check_parity(request: ParityRequest) -> None:
    """The job. parity.json is written whatever the verdict, and the manifest only if it passes."""
    OwnedFolder(request.out, _STAGE).clear()  # first, so that no earlier pass outlives a crash
    export = Export(request.export)
    try:
        verdict = _compare(export, request)
        _write_verdict(export, verdict, request)
    finally:  # a failure belongs in the report most of all
        save_report(export, request.checks)
    if verdict.different:
        raise UserError(
            f"{export.folder}: {len(verdict.different):,} of {counted(verdict.compared, 'tensor')} "
            f"differ from {verdict.library}'s. Delete any that were edited and run again; else "
            "please report it:",
            [f"{source}: {how}" for source, how in verdict.different.items()],
        )
    share = f"{verdict.equal:,} of {verdict.compared:,}"
    lines = [f"{export.folder}: {share} compared equal {verdict.library}'s bytes"]
    if verdict.on_purpose:
        [reason] = set(verdict.on_purpose.values())
        sources = list(verdict.on_purpose)
        lines.append(f"  {len(sources):,} differ on purpose ({reason}): {examples(sources)}")
    say(*lines)


def _compare(export: Export, request: ParityRequest) -> _Verdict:
    view = PixelView.of(export)
    recipe = view.recipe if view else ()
    their_windows = _reference(export, recipe, request)
    indexes = {  # of the originals, by their first windows
        export.samples[original.rows[0]]: index for index, original in enumerate(export.originals)
    }
    samples = seeded(list(indexes), request.samples, request.seed)
    verdict = _Verdict(counterpart(request.spec, recipe), compared=len(samples))
    progress = Progress(f"parity of {export.folder}", f"{export.noun}s", len(samples))
    for sample in progress.counting(samples):
        with warnings.catch_warnings(action="ignore"):
            expected = [] if "shortened" in sample.notes else their_windows(indexes[sample])
        how = _difference(export, indexes[sample], expected)
        reasons = [reason for note, reason in _ON_PURPOSE.items() if note in sample.notes]
        if how and reasons and _EDITED not in how:
            verdict.on_purpose[sample.source] = reasons[0]
        elif how:
            verdict.different[sample.source] = how
    return verdict


def _write_verdict(export: Export, verdict: _Verdict, request: ParityRequest) -> None:
    summary = {
        "passed": not verdict.different,
        "compared": verdict.compared,
        "equal": verdict.equal,
    }
    record = {
        "export": export.identity,
        "library": verdict.library,
        "of": len(export.originals),
        **summary,
        "different": verdict.different,
        "on_purpose": verdict.on_purpose,
    }
    with result_folder(request.out, _STAGE) as built:
        write_json(built / PARITY, record)
        if not verdict.different:
            Manifest(
                stage=_STAGE,
                fingerprint=request.fingerprint,
                settings=request.settings(),
                versions=export.manifest.versions if export.provided else versions(),
                summary=summary,
                inputs={"export": {"path": str(export.folder), "sha256": export.identity}},
                outputs={PARITY: file_digest(built / PARITY)},
            ).write(built)


def _reference(export: Export, recipe: Recipe, request: ParityRequest) -> Callable[[int], Windows]:
    """A function from the index of an original to what the framework makes of it."""
    inside = None  # an export of texts holds them itself
    if export.manifest.stage != "texts":
        inside = export.manifest.settings["source"]["inside"]
    tree = open_tree(request.source, inside)
    if export.manifest.stage == "audio":
        tree = clips_of_export(request.source, export.manifest.settings)
    if request.resolved_recipe and not recipe:
        from tensormill.parity import processor_counterpart

        return processor_counterpart.reference(export, tree, request.resolved_recipe)
    transform = reference(request.spec, recipe)

    def windows(index: int) -> Windows:
        with tree.open(export.originals[index].source) as file:
            return [{"input": transform(file)}]

    return windows


def _difference(export: Export, index: int, expected: Windows) -> str:
    """How one of the originals differs. Empty if it does not."""
    rows = export.originals[index].rows
    if len(rows) != len(expected):
        return f"{counted(len(rows), 'window')}, not {len(expected):,}"
    for row, tensors in zip(rows, expected, strict=True):
        for name, tensor in tensors.items():
            file = export.file(export.samples[row], name)
            data = (export.folder / file).read_bytes()
            if data == tensor.tobytes():
                continue
            how = _difference_in_words(data, tensor)
            if not has_digest(export.folder / file, export.manifest.outputs[file]):
                how += _EDITED
            return f"{name}: {how}" if len(tensors) > 1 else how
    return ""


def _difference_in_words(data: bytes, expected: Any) -> str:
    if len(data) != expected.nbytes:
        return f"{len(data):,} bytes, not {expected.nbytes:,}"
    gaps = np.abs(np.frombuffer(data, expected.dtype).astype(np.float64) - expected.ravel())
    values = counted(int(np.count_nonzero(gaps)), "value")
    return f"differs in {values}, by up to {gaps.max():.3g}"
