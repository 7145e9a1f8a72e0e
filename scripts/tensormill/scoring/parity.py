"""Comparing an export's .bin files with what timm or torchvision make of the same images."""

import warnings
from collections.abc import Mapping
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
from tensormill.scoring.counterpart import counterpart, reference, versions
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import PARITY
from tensormill.sources.tree import SourceTree

_ON_PURPOSE = "16-bit grey is scaled, where they clip it to white"


def check_parity(
    export: ImageExport, tree: SourceTree, out: Path, settings: Mapping[str, Any], fingerprint: str
) -> None:
    """parity.json is written whatever the verdict; the manifest only when it passes."""
    OwnedFolder(out, "parity").clear()  # so that no earlier verdict outlives a crash
    library = counterpart(settings["spec"], export.recipe)
    theirs = reference(settings["spec"], export.recipe)
    samples = seeded(export.samples, settings["samples"], settings["seed"])
    progress = Progress(f"parity of {export.folder}", "images", len(samples))
    different, on_purpose = {}, []
    for sample in samples:
        with warnings.catch_warnings(action="ignore"), tree.open(sample.source) as file:
            expected = theirs(file)
        data = export.path(sample).read_bytes()
        if data != expected.tobytes():
            intact = file_digest(export.path(sample)) == export.digest(sample)
            if "16-bit" in sample.notes and intact:
                on_purpose.append(sample.source)
            else:
                different[sample.source] = _how(data, expected, intact)
        progress.advance()

    equal = len(samples) - len(different) - len(on_purpose)
    summary = {"passed": not different, "compared": len(samples), "equal": equal}
    record: dict[str, Any] = {
        "export": export.identity,
        "library": library,
        "of": len(export.samples),
        **summary,
    }
    record |= {"different": different, "on_purpose": dict.fromkeys(on_purpose, _ON_PURPOSE)}
    with result_folder(out, "parity") as built:
        write_json(built / PARITY, record)
        if not different:
            Manifest(
                stage="parity",
                fingerprint=fingerprint,
                settings=settings,
                versions=versions(),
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
        lines.append(
            f"  {len(on_purpose):,} differ on purpose ({_ON_PURPOSE}): {examples(on_purpose)}"
        )
    say(*lines)


def _how(data: bytes, expected: Any, intact: bool) -> str:
    edited = "" if intact else "; the file was edited after the export"
    if len(data) != expected.nbytes:
        return f"{len(data):,} bytes, not {expected.nbytes:,}{edited}"
    gaps = np.abs(np.frombuffer(data, expected.dtype).astype(np.float64) - expected.ravel())
    values = counted(int(np.count_nonzero(gaps)), "value")
    return f"differs in {values}, by up to {gaps.max():.3g}{edited}"
