"""The Train and Eval sections: where their data is, and how it is read."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.ocr.configs.document import Document, lookup, optional, required
from tensormill.ocr.findings import Findings
from tensormill.ocr.paths import Locator

SIMPLE, MULTI_SCALE, LMDB = "SimpleDataSet", "MultiScaleDataSet", "LMDBDataSet"
DATASETS = {
    **{name: name for name in (SIMPLE, MULTI_SCALE, LMDB)},
    # PaddleX writes these, and PaddleOCR takes them as other names of its own classes.
    **dict.fromkeys(("TextRecDataset", "TextDetDataset", "KieDataset"), SIMPLE),
    "MSTextRecDataset": MULTI_SCALE,
}


@dataclass(frozen=True)
class Split:
    name: str  # Train or Eval
    is_lmdb: bool
    is_multi_scale: bool
    data_dir: Path
    label_files: list[tuple[Path, float]]  # each with its ratio
    delimiter: str
    has_sizes: bool  # with ds_width, each line ends in a width and a height
    transforms: dict[str, dict[str, Any]]


def dataset_class(document: Document, split: str) -> str | None:
    """None for one that is not known here."""
    return DATASETS.get(required(document, str, split, "dataset", "name"))


def transforms_of(document: Document, split: str) -> dict[str, dict[str, Any]]:
    """Each one's arguments, by its name. Global's values are passed to all, and win."""
    transforms = {}
    for place, step in enumerate(required(document, list, split, "dataset", "transforms")):
        pairs = list(step.items()) if isinstance(step, dict) else []
        if len(pairs) != 1 or not isinstance(pairs[0][1], dict | None):
            raise UserError(
                f"{split}.dataset.transforms[{place}] must be one name with its arguments "
                "indented below it, such as `- CTCLabelEncode:`. Check the colon and the indent."
            )
        transforms[str(pairs[0][0])] = (pairs[0][1] or {}) | document["Global"]
    return transforms


def read_split(document: Document, name: str, locator: Locator, findings: Findings) -> Split:
    key = f"{name}.dataset"
    dataset = required(document, dict, name, "dataset")
    is_lmdb, is_multi_scale = (dataset_class(document, name) == one for one in (LMDB, MULTI_SCALE))
    written = required(document, str, name, "dataset", "data_dir")
    files = [] if is_lmdb else _label_files(document, name, locator, findings)
    delimiter = optional(document, str, name, "dataset", "delimiter") or "\t"
    try:
        data_dir = locator.find("data", f"{key}.data_dir", written, os.path.isdir)
    except UserError as error:
        if is_lmdb:
            raise
        # Lines with absolute paths do without it, and the others get their own verdicts.
        findings.warn("data", error.message, f"{key}.data_dir is a folder that exists")
        data_dir = locator.root / written
    has_sizes = is_multi_scale and bool(dataset.get("ds_width"))
    transforms = transforms_of(document, name)
    return Split(name, is_lmdb, is_multi_scale, data_dir, files, delimiter, has_sizes, transforms)


def _label_files(
    document: Document, name: str, locator: Locator, findings: Findings
) -> list[tuple[Path, float]]:
    place, key = (name, "dataset", "label_file_list"), f"{name}.dataset.label_file_list"
    ratios = lookup(document, name, "dataset", "ratio_list")
    if isinstance(names := lookup(document, *place), str):
        if isinstance(ratios, list):
            message = f"{key} is text, so its length is compared with ratio_list's. Make it a list."
            findings.error("config", message, f"{key} is a list")
        names = [names]
    else:
        count = len(required(document, list, *place))
        names = [required(document, str, *place, index) for index in range(count)]
    if not names:
        raise UserError(f"{key} is empty. Name a label file.")
    files = [locator.find("data", key, one) for one in names]
    return list(zip(files, _ratios(ratios, len(files), name, findings), strict=True))


def _ratios(given: Any, files: int, name: str, findings: Findings) -> list[float]:
    key = f"{name}.dataset.ratio_list"
    ratios = given if isinstance(given, list) else [1.0 if given is None else given] * files
    if not all(isinstance(ratio, int | float) and ratio >= 0 for ratio in ratios):
        raise UserError(f"{key} must hold numbers from 0 to 1, not {given!r:.60}. Correct it.")
    if len(ratios) != files:
        message = (
            f"{key} has {counted(len(ratios), 'entry', 'entries')} for "
            f"{counted(files, 'label file')}. Give one for each."
        )
        if len(set(ratios)) != 1:
            raise UserError(message)
        findings.error("config", message, f"{key} has an entry for each file")
        ratios = ratios[:1] * files
    if name == "Train" and max(ratios) > 1:
        message = f"{key} goes above 1, where training stops. To repeat a file, list it twice."
        findings.error("config", message, f"{key} stops at 1")
    return [min(float(ratio), 1.0) for ratio in ratios]
