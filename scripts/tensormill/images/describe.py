"""Writing everything in a result folder but the tensors. None of it needs an image decoded."""

import hashlib
import json
import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.atomic import remove
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.manifest import Manifest
from tensormill.core.records import read_json
from tensormill.core.tables import path_cell, write_table
from tensormill.images import result_files as files
from tensormill.images.labelling import Labelling
from tensormill.images.listing import Listing
from tensormill.images.outcomes import VERSIONS, Tensor, read_outcomes
from tensormill.images.recipe import Recipe
from tensormill.images.runner_lists import info_folder, write_info, write_val_labels
from tensormill.images.summary import Summary
from tensormill.sources.staged import Staged


@dataclass(frozen=True)
class Exported:
    source: str
    stem: str
    label: int | None
    tensor: Tensor

    @property
    def bin(self) -> str:
        return f"{self.stem}.bin"


@dataclass(frozen=True)
class Export:
    """The finished steps that a result folder is described from."""

    staged: Staged
    listing: Listing
    labelling: Labelling
    gathered: Path

    def samples(self) -> Iterator[Exported]:
        pairs = zip(read_outcomes(self.gathered), self.labelling.labels(), strict=True)
        for outcome, label in pairs:
            if "tensor" in outcome:
                yield Exported(outcome["source"], outcome["stem"], label, outcome["tensor"])


def describe(
    export: Export, result: Path, settings: Mapping[str, Any], fingerprint: str | None = None
) -> None:
    """`settings` are recorded in the manifest; `recipe` and `info_prefix` are also used here."""
    recipe = Recipe(**settings["recipe"])
    remove(*(result / name for name in files.DESCRIPTIONS))
    _write_runner_lists(export, result, recipe, settings["info_prefix"])
    _write_tables(export, result)

    summary = Summary(export.listing, export.labelling, read_outcomes(export.gathered))
    written = [name for name in files.DESCRIPTIONS if (result / name).exists()]
    Manifest(
        stage="images",
        fingerprint=fingerprint,
        settings=settings,
        versions=read_json(export.gathered / VERSIONS),
        summary=summary.counts(),
        inputs=_input_digests(export),
        outputs={name: file_digest(result / name) for name in written}
        | {f"{files.BIN}/{one.bin}": one.tensor["sha256"] for one in export.samples()},
    ).write(result)
    say(*summary.lines(result, f"float32 3x{recipe.crop}x{recipe.crop}"))


def _write_runner_lists(export: Export, result: Path, recipe: Recipe, prefix: str | None) -> None:
    folder = info_folder(result, prefix)
    if folder is None:
        folder = files.BIN
        say(
            f"{result}: {files.INFO} cannot hold a path with spaces, so its paths start from "
            "this folder. Start the runner there, or give an `info_prefix`."
        )
    write_info(
        result / files.INFO,
        ((posixpath.join(folder, one.bin), recipe.crop, recipe.crop) for one in export.samples()),
    )
    if export.labelling.method != "none":
        write_val_labels(
            result / files.VAL_LABELS,
            ((o.source, o.stem, o.label) for o in export.samples() if o.label is not None),
        )


def _write_tables(export: Export, result: Path) -> None:
    write_table(
        result / files.SAMPLES_TABLE,
        ("index", "bin", "source", "label", "width", "height", "notes", "source_sha256"),
        (
            (
                *(index, one.bin, path_cell(one.source), one.label, *one.tensor["source_size"]),
                *(",".join(one.tensor["notes"]), one.tensor["source_sha256"]),
            )
            for index, one in enumerate(export.samples())
        ),
    )
    rejects = (one for one in read_outcomes(export.gathered) if "rejected" in one)
    write_table(
        result / files.REJECTS_TABLE,
        ("source", "reason"),
        ((path_cell(one["source"]), one["rejected"]) for one in rejects),
    )
    write_table(
        result / files.IGNORED_TABLE,
        ("source", "reason"),
        ((path_cell(one["source"]), one["reason"]) for one in export.listing.ignored()),
    )
    if export.labelling.classes:
        sizes = Counter(one.label for one in export.samples())
        write_table(
            result / files.CLASSES_TABLE,
            ("label", "name", "samples"),
            ((label, name, sizes[label]) for label, name in enumerate(export.labelling.classes)),
        )


def _input_digests(export: Export) -> dict[str, Any]:
    """`images` is the same for a folder and for any archive of it."""
    images = hashlib.sha256()
    for one in export.samples():
        images.update(json.dumps([one.source, one.tensor["source_sha256"]]).encode())
    return {
        "source": {"path": export.staged.origin, "sha256": export.staged.sha256},
        "images": {"sha256": images.hexdigest()},
    }
