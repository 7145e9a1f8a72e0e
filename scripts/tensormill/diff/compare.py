"""Comparing every picture of an export with someone else's file for it."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.diff.arrays import digest_owners
from tensormill.diff.pairing import Pairing, pair_files, their_bytes
from tensormill.diff.probes import dtype_of
from tensormill.diff.size import Difference
from tensormill.exports.result import Sample
from tensormill.recipes.check import PIXEL_VALUES
from tensormill.scoring.image_export import ImageExport


@dataclass(frozen=True)
class Comparison:
    pairing: Pairing
    size: Difference
    equal: list[Sample] = field(default_factory=list)
    different: list[Sample] = field(default_factory=list)
    # For a file that has the very bytes of another sample, that sample.
    misplaced: dict[Sample, Sample] = field(default_factory=dict)

    def lines(self) -> list[str]:
        """Empty if the folders are equal."""
        pairing = self.pairing
        kinds = {
            "missing from theirs": [one.source for one in pairing.missing],
            "only in theirs": pairing.extra,
            "that several images would have overwritten in theirs": pairing.shared,
        }
        unpaired = [
            f"  {counted(len(names), 'file')} {kind}: {examples(names)}"
            for kind, names in kinds.items()
            if names
        ]
        if self.different:
            count = f"{len(self.different):,} of {counted(len(pairing.pairs), 'paired file')}"
            return [f"{count} differ", *self.size.lines(), *unpaired]
        same = f"the {len(self.equal):,} paired files have the same bytes, but"
        return [same, *unpaired] if unpaired else []


def compare(ours: ImageExport, theirs: Path) -> Comparison:
    found = Comparison(pair_files(ours, theirs), Difference(in_levels=True))
    pairs, owners = found.pairing.pairs, digest_owners(ours, PIXEL_VALUES)
    gains = {"chw": ours.values.gain.reshape(-1, 1, 1), "hwc": ours.values.gain}
    for sample, path in Progress(f"diff {theirs}", "files", len(pairs)).counting(pairs.items()):
        own = ours.tensor(sample)
        if (data := their_bytes(path, own.nbytes)) == own.tobytes():
            found.equal.append(sample)
            continue
        found.different.append(sample)
        found.size.add(sample, path, own, as_ours(own, data), gains.get(ours.kind.order, 1))
        if owner := owners.get(hashlib.sha256(data).hexdigest()):
            found.misplaced[sample] = owner
    return found


def as_ours(own: NDArray[Any], data: bytes) -> NDArray[Any] | None:
    """Their values in the shape of our tensor. None if there are more or fewer."""
    dtype = dtype_of(data, own.size)
    return None if dtype is None else np.frombuffer(data, dtype).reshape(own.shape)
