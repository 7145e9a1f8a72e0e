"""Pairing someone else's files with our samples, by the names that scripts tend to give them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.exports.result import Sample
from tensormill.scoring.export import ScoredExport
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import require_existing
from tensormill.sources.walk import is_folder, walk

_TENSOR = re.compile(r"(?is)(.+)\.(bin|raw|npy)")
_MOST_TIMES_OUR_SIZE = 1000
_NAMINGS: tuple[Callable[[Sample], str], ...] = (
    lambda one: one.stem,
    lambda one: posixpath.splitext(one.source)[0],
    lambda one: posixpath.splitext(one.source)[0].replace("/", "_"),
    lambda one: posixpath.basename(one.source),
    lambda one: posixpath.splitext(posixpath.basename(one.source))[0],
    lambda one: posixpath.basename(one.source).split(".")[0],
)


@dataclass(frozen=True)
class Pairing:
    pairs: dict[Sample, Path]
    missing: list[Sample]
    extra: list[str]
    shared: list[str]  # names that several of our samples would have had in their scheme


def _in_order(ours: ScoredExport, folder: Path, names: list[str]) -> Pairing:
    """Scripts number their texts, under any name."""
    pairs = {one: folder / name for one, name in zip(ours.samples, names, strict=False)}
    return Pairing(pairs, ours.samples[len(pairs) :], names[len(pairs) :], [])


def pair_files(ours: ScoredExport, theirs: Path) -> Pairing:
    require_existing(theirs)
    if not theirs.is_dir():
        raise UserError(f"{theirs} is a file. Name the folder that holds their .bin files.")
    folder = theirs / "bin" if (theirs / "bin").is_dir() else theirs
    found = [
        tensor
        for name, entry in walk(folder, SourceLimits.entries)
        if (tensor := _TENSOR.fullmatch(name)) and not (is_folder(entry) or is_junk(name))
    ]
    # Beside raw files, a .npy file is more likely the labels.
    raw = [tensor for tensor in found if tensor[2].lower() != "npy"]
    files = {tensor[1]: tensor[0] for tensor in raw or found}
    if ours.manifest.stage == "texts":
        return _in_order(ours, folder, sorted(files.values(), key=natural_key))
    unused, pairs, shared = dict(files), {}, set()
    for naming in _NAMINGS:
        claims = defaultdict(list)
        for sample in ours.samples:
            claims[naming(sample)].append(sample)
        for name, samples in claims.items():
            if name in unused and len(samples) > 1:
                shared.add(unused[name])
            elif name in unused and samples[0] not in pairs:
                pairs[samples[0]] = folder / unused.pop(name)
    if not pairs and not shared:
        raise UserError(
            f"{theirs} has no .bin file named after a sample, such as {ours.samples[0].stem}.bin; "
            f"it holds {examples(sorted(files.values())) or 'none'}. Check both folders."
        )
    return Pairing(
        {one: pairs[one] for one in ours.samples if one in pairs},
        [one for one in ours.samples if one not in pairs],
        sorted(set(unused.values()) - shared, key=natural_key),
        sorted(shared & set(unused.values()), key=natural_key),
    )


def read_theirs(path: Path, our_bytes: int) -> bytes | NDArray[Any] | None:
    """A raw file's bytes, or a .npy file's array. None if it is unreadable or far too large."""
    if not path.is_file() or path.stat().st_size > _MOST_TIMES_OUR_SIZE * (our_bytes + 128):
        return None
    if path.suffix.lower() != ".npy":
        return path.read_bytes()
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        return None
    return array if isinstance(array, np.ndarray) and array.dtype.kind in "fiub" else None


def their_bytes(path: Path, our_bytes: int) -> bytes:
    """Empty where `read_theirs` gives None."""
    found = read_theirs(path, our_bytes)
    return found.tobytes() if isinstance(found, np.ndarray) else found or b""
