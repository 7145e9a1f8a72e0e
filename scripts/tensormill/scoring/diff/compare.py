"""Comparing an export with someone else's folder, and wording the verdict."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tensormill.core.digests import file_digest
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.exports.result import Sample, seeded
from tensormill.recipes.steps import Aipp, Windows, find, flow_yaml, step_lines, uses
from tensormill.scoring.diff.explain import Explanation, explain
from tensormill.scoring.diff.pairing import Pairing, pair_files
from tensormill.scoring.diff.probes import Probe
from tensormill.scoring.diff.suspects import HAS_OPENCV
from tensormill.scoring.image_export import ImageExport

_DIFFERENT_PROBES, _ROTATED_PROBES, _EQUAL_PROBES = 12, 4, 4
_MOST_CHECKED = 256
_LEVELS_OF_A_PICTURE = 8
_MOST_TIMES_OUR_SIZE = 64
FindOriginals = Callable[[list[Sample]], dict[Sample, Path] | None]


def has_causes(ours: ImageExport) -> bool:
    """Whether we can vary its steps here, to look for them."""
    return bool(ours.recipe) and ours.kind.order != "nv12" and not uses(ours.recipe, "tensorflow")


def compare(ours: ImageExport, theirs: Path, originals: FindOriginals) -> tuple[bool, list[str]]:
    """Whether they are equal, and the lines to show."""
    pairing = pair_files(ours, theirs)
    progress = Progress(f"diff {theirs}", "files", len(pairing.pairs))
    equal: list[Sample] = []
    different: list[Sample] = []
    for sample, path in pairing.pairs.items():
        ours.tensor(sample)  # ours must be what the manifest says, too
        same = path.is_file() and file_digest(path) == ours.digest(sample)
        (equal if same else different).append(sample)
        progress.advance()
    unpaired = _unpaired_lines(pairing)
    if not different and not unpaired:
        return True, [f"equal: all {counted(len(equal), 'file')} have the same bytes"]
    if not different:
        return False, [f"the {len(equal):,} paired files have the same bytes, but", *unpaired]
    lines = [
        f"{len(different):,} of {counted(len(pairing.pairs), 'paired file')} differ",
        *unpaired,
    ]
    if find(ours.recipe, Windows):
        return False, [*lines, "unexplained: causes are not looked for in a recipe with windows"]
    return False, lines + _diagnosis(ours, pairing, different, equal, originals)


def _unpaired_lines(pairing: Pairing) -> list[str]:
    kinds = {
        "missing from theirs": [one.source for one in pairing.missing],
        "only in theirs": pairing.extra,
        "that several images would have overwritten in theirs": pairing.shared,
    }
    return [
        f"  {counted(len(names), 'file')} {kind}: {examples(names)}"
        for kind, names in kinds.items()
        if names
    ]


def _diagnosis(
    ours: ImageExport,
    pairing: Pairing,
    different: list[Sample],
    equal: list[Sample],
    find_originals: FindOriginals,
) -> list[str]:
    rotated = [one for one in different if "exif" in one.notes or "rotated" in one.notes]
    # Scripts clip 16-bit grey where we scale it, which no recipe reproduces.
    usual = [one for one in different if "16-bit" not in one.notes] or different
    chosen = seeded(usual, _DIFFERENT_PROBES) + seeded(rotated, _ROTATED_PROBES)
    chosen = sorted(dict.fromkeys(chosen), key=lambda one: _trial_order(ours, one))
    chosen += seeded(equal, _EQUAL_PROBES)
    checked = list(dict.fromkeys([*chosen, *seeded(usual + equal, _MOST_CHECKED)]))
    largest = _MOST_TIMES_OUR_SIZE * ours.kind.bytes(ours.size(chosen[0]))
    paths = [pairing.pairs[one] for one in checked]
    originals = find_originals(checked)
    if all(path.is_file() and path.stat().st_size <= largest for path in paths):
        probes = [
            Probe(ours, one, path, originals[one] if originals else None)
            for one, path in zip(checked, paths, strict=True)
        ]
        first, rest = probes[: len(chosen)], probes[len(chosen) :]
        if found := explain(ours.recipe, first, rest, originals is not None):
            skipped = len(different) - len(usual)
            note = [f"left out: {counted(skipped, '16-bit image')}"] if skipped else []
            return note + _explained_lines(ours, found, len(probes))
    lines = [
        f"unexplained: no known cause reproduces {examples([one.source for one in different])}"
    ]
    our_size = ours.kind.bytes(ours.size(chosen[0]))
    if paths[0].is_file() and (size := paths[0].stat().st_size) != our_size:
        lines.append(f"  {paths[0]} has {size:,} bytes, ours {our_size:,}")
    if originals is None:
        lines.append("  resizing, cropping and EXIF were not tried: name the images with --source")
    elif not HAS_OPENCV:
        lines.append("  OpenCV's resizing was not tried: pip install opencv-python-headless")
    return lines


def _trial_order(ours: ImageExport, sample: Sample) -> tuple[bool, bool, int]:
    """A small image first, as it is resized often; but a plain or square one tells little."""
    planes = ours.channels_last(sample)[::3, ::3].transpose(2, 0, 1)
    plain = min(len(np.unique(plane)) for plane in planes) < _LEVELS_OF_A_PICTURE
    height, width = ours.source_sizes[sample.stem]
    return plain, height == width, height * width


def _explained_lines(ours: ImageExport, found: Explanation, probes: int) -> list[str]:
    causes = found.causes or ["the order or the precision of the arithmetic"]
    exactly = f"to within {found.gap:.2g}, which is rounding" if found.gap else "byte for byte"
    lines = [f"cause: {cause}" for cause in causes]
    lines.append(
        f"this recipe reproduces theirs {exactly}, on the {counted(probes, 'file')} tried:"
    )
    if find(ours.recipe, Aipp):  # the chip's step would not take these changes
        return [*lines, "  steps:", *(f"    - {line}" for line in step_lines(found.recipe))]
    start = ours.manifest.settings["recipe"]
    return [*lines, f"  {flow_yaml({'extends': start, **found.changes})}"]
