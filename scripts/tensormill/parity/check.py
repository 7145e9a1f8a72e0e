"""Comparing an export's .bin files with what a framework makes of the same samples."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.ownership import OwnedFolder, result_folder
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.core.records import write_json
from tensormill.exports.result import seeded
from tensormill.parity.counterpart import counterpart, reference, versions
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import PARITY
from tensormill.sources.tree import SourceTree

_ON_PURPOSE = {  # by the note that the sample has
    "16-bit": "16-bit grey is scaled, where they clip it to white",
    "shortened": "a question that leaves no room is truncated, where they fail",
}
_EDITED = "; the file was edited after the export"


def check_parity(
    export: ScoredExport,
    tree: SourceTree,
    answer: Path | None,
    out: Path,
    settings: Mapping[str, Any],
    fingerprint: str,
) -> None:
    """parity.json is written whatever the verdict; the manifest only when it passes."""
    OwnedFolder(out, "parity").clear()  # so that no earlier verdict outlives a crash
    library, theirs = _reference(export, tree, answer, settings["spec"])
    places = {export.samples[one.rows[0]]: place for place, one in enumerate(export.originals)}
    samples = seeded(list(places), settings["samples"], settings["seed"])
    progress = Progress(f"parity of {export.folder}", f"{export.noun}s", len(samples))
    different, on_purpose = {}, {}
    for sample in progress.counting(samples):
        with warnings.catch_warnings(action="ignore"):
            expected = [] if "shortened" in sample.notes else theirs(places[sample])
        if how := _difference(export, places[sample], expected):
            reasons = [why for note, why in _ON_PURPOSE.items() if note in sample.notes]
            if reasons and _EDITED not in how:
                on_purpose[sample.source] = reasons[0]
            else:
                different[sample.source] = how

    equal = len(samples) - len(different) - len(on_purpose)
    summary = {"passed": not different, "compared": len(samples), "equal": equal}
    record: dict[str, Any] = {
        "export": export.identity,
        "library": library,
        "of": len(export.originals),
        **summary,
    }
    record |= {"different": different, "on_purpose": on_purpose}
    with result_folder(out, "parity") as built:
        write_json(built / PARITY, record)
        if not different:
            Manifest(
                stage="parity",
                fingerprint=fingerprint,
                settings=settings,
                versions=versions() if not export.provided else export.manifest.versions,
                summary=summary,
                inputs={"export": {"path": str(export.folder), "sha256": export.identity}},
                outputs={PARITY: file_digest(built / PARITY)},
            ).write(built)
    if different:
        raise UserError(
            f"{export.folder}: {len(different):,} of {counted(len(samples), 'tensor')} differ from "
            f"{library}'s. Delete any that were edited and run again; else please report it:",
            [f"{source}: {how}" for source, how in different.items()],
        )
    lines = [f"{export.folder}: {equal:,} of {len(samples):,} compared equal {library}'s bytes"]
    if on_purpose:
        [reason] = set(on_purpose.values())
        lines.append(
            f"  {len(on_purpose):,} differ on purpose ({reason}): {examples([*on_purpose])}"
        )
    say(*lines)


def _reference(
    export: ScoredExport, tree: SourceTree, answer: Path | None, spec: Mapping[str, Any]
) -> tuple[str | None, Callable[[int], Sequence[Mapping[str, Any]]]]:
    """The framework's name, and the tensors that it makes of each window of an original."""
    recipe = export.recipe if isinstance(export, ImageExport) else ()
    if answer and not recipe:
        from tensormill.parity import processor_counterpart

        return counterpart(spec, recipe), processor_counterpart.reference(export, tree, answer)
    transform = reference(spec, recipe)

    def tensors(place: int) -> list[dict[str, Any]]:
        with tree.open(export.originals[place].source) as file:
            return [{"input": transform(file)}]

    return counterpart(spec, recipe), tensors


def _difference(export: ScoredExport, place: int, expected: Sequence[Mapping[str, Any]]) -> str:
    """Empty if there is none."""
    if len(rows := export.originals[place].rows) != len(expected):
        return f"{counted(len(rows), 'window')}, not {len(expected):,}"
    for row, tensors in zip(rows, expected, strict=True):
        for name, tensor in tensors.items():
            file = export.file(export.samples[row], name)
            if (data := (export.folder / file).read_bytes()) != tensor.tobytes():
                intact = file_digest(export.folder / file) == export.manifest.outputs[file]
                return f"{name}: " * (len(tensors) > 1) + _how(data, tensor, intact)
    return ""


def _how(data: bytes, expected: Any, intact: bool) -> str:
    edited = "" if intact else _EDITED
    if len(data) != expected.nbytes:
        return f"{len(data):,} bytes, not {expected.nbytes:,}{edited}"
    gaps = np.abs(np.frombuffer(data, expected.dtype).astype(np.float64) - expected.ravel())
    values = counted(int(np.count_nonzero(gaps)), "value")
    return f"differs in {values}, by up to {gaps.max():.3g}{edited}"
