"""The Train and Eval sections: where their data is, and how many batches it makes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.ocr.context import Findings, Locator
from tensormill.ocr.document import (
    Document,
    lookup,
    optional,
    required,
    required_count,
    required_flag,
)

SPLITS = ("Train", "Eval")
SIMPLE = "SimpleDataSet"
MULTI_SCALE = "MultiScaleDataSet"
LMDB = "LMDBDataSet"
DATASETS = {
    SIMPLE: SIMPLE,
    MULTI_SCALE: MULTI_SCALE,
    LMDB: LMDB,
    # PaddleX writes these, and PaddleOCR takes them as other names of its own classes.
    "TextRecDataset": SIMPLE,
    "TextDetDataset": SIMPLE,
    "KieDataset": SIMPLE,
    "MSTextRecDataset": MULTI_SCALE,
}
_DEFAULT_FIRST_BATCH = 128  # MultiScaleSampler's

Transforms = dict[str, dict[str, Any]]  # each one's arguments, by its name


@dataclass(frozen=True, kw_only=True)
class SplitConfig:
    name: str  # Train or Eval
    is_lmdb: bool
    is_multi_scale: bool
    data_dir: Path
    label_files: list[tuple[Path, float]]  # each with its ratio
    delimiter: str
    has_sizes: bool  # with ds_width, each line ends in a width and a height
    transforms: Transforms


@dataclass(frozen=True)
class Batches:
    samples: int
    ranks: int
    sizes: list[int]  # several where a sampler changes the scale
    per_rank: int

    @property
    def largest_size(self) -> int:
        """The largest batch size that still gives every rank a full batch."""
        return ceil_div(self.samples, self.ranks)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def dataset_class(document: Document, split: str) -> str | None:
    """None for one that is not known here."""
    return DATASETS.get(required(document, str, split, "dataset", "name"))


def has_sampler(document: Document, split: str) -> bool:
    """PaddleOCR takes no sampler for Eval."""
    return split == "Train" and "sampler" in document[split]


def transforms_of(document: Document, split: str) -> Transforms:
    """Global's values are passed to every transform, and win over its own."""
    transforms = {}
    for index, step in enumerate(required(document, list, split, "dataset", "transforms")):
        if not _is_transform(step):
            raise UserError(
                f"{split}.dataset.transforms[{index}] must be one name with its arguments "
                "indented below it, such as `- CTCLabelEncode:`. Check the colon and the indent."
            )
        [(name, arguments)] = step.items()
        transforms[str(name)] = (arguments or {}) | document["Global"]
    return transforms


def _is_transform(step: Any) -> bool:
    if not isinstance(step, dict) or len(step) != 1:
        return False
    [arguments] = step.values()
    return isinstance(arguments, dict | None)


def resize_arguments(transforms: Transforms) -> dict[str, Any]:
    """Of the transform that resizes a recogniser's images; empty if there is none."""
    return transforms.get("RecResizeImg") or transforms.get("SVTRRecResizeImg") or {}


def image_shape(transforms: Transforms) -> list[int] | None:
    """Channels, height and width, where the usual resizing gives them."""
    shape = resize_arguments(transforms).get("image_shape")
    if not isinstance(shape, list) or len(shape) != 3:
        return None
    return shape if all(type(side) is int and side > 0 for side in shape) else None


def read_split(document: Document, name: str, locator: Locator, findings: Findings) -> SplitConfig:
    key = f"{name}.dataset.data_dir"
    dataset = required(document, dict, name, "dataset")
    kind = dataset_class(document, name)
    written = required(document, str, name, "dataset", "data_dir")
    files = [] if kind == LMDB else _label_files(document, name, locator, findings)
    delimiter = optional(document, str, name, "dataset", "delimiter") or "\t"
    try:
        data_dir = locator.find("data", key, written, os.path.isdir)
    except UserError as error:
        if kind == LMDB:
            raise
        # Lines with absolute paths do without it, and the others get their own verdicts.
        findings.warn("data", error.message, f"{key} is a folder that exists")
        data_dir = locator.root / written
    return SplitConfig(
        name=name,
        is_lmdb=kind == LMDB,
        is_multi_scale=kind == MULTI_SCALE,
        data_dir=data_dir,
        label_files=files,
        delimiter=delimiter,
        has_sizes=kind == MULTI_SCALE and bool(dataset.get("ds_width")),
        transforms=transforms_of(document, name),
    )


def _label_files(
    document: Document, split: str, locator: Locator, findings: Findings
) -> list[tuple[Path, float]]:
    key = (split, "dataset", "label_file_list")
    shown_key = ".".join(key)
    given = lookup(document, *key)
    ratios = lookup(document, split, "dataset", "ratio_list")
    if isinstance(given, str):
        if isinstance(ratios, list):
            findings.error(
                "config",
                f"{shown_key} is text, so its length is compared with ratio_list's. "
                "Make it a list.",
                f"{shown_key} is a list",
            )
        names = [given]
    else:
        count = len(required(document, list, *key))
        names = [required(document, str, *key, index) for index in range(count)]
    if not names:
        raise UserError(f"{shown_key} is empty. Name a label file.")
    files = [locator.find("data", shown_key, name) for name in names]
    return list(zip(files, _ratios(ratios, len(files), split, findings), strict=True))


def _ratios(given: Any, file_count: int, split: str, findings: Findings) -> list[float]:
    key = f"{split}.dataset.ratio_list"
    if isinstance(given, list):
        ratios = given
    elif given is None:
        ratios = [1.0] * file_count
    else:
        ratios = [given] * file_count
    if not all(isinstance(ratio, int | float) and ratio >= 0 for ratio in ratios):
        raise UserError(f"{key} must hold numbers from 0 to 1, not {given!r:.60}. Correct it.")
    if len(ratios) != file_count:
        message = (
            f"{key} has {counted(len(ratios), 'entry', 'entries')} for "
            f"{counted(file_count, 'label file')}. Give one for each."
        )
        if len(set(ratios)) != 1:
            raise UserError(message)
        findings.error("config", message, f"{key} has an entry for each file")
        ratios = [ratios[0]] * file_count
    if split == "Train" and max(ratios) > 1:
        message = f"{key} goes above 1, where training stops. To repeat a file, list it twice."
        findings.error("config", message, f"{key} stops at 1")
    return [min(float(ratio), 1.0) for ratio in ratios]


def batch_count(samples: int, ranks: int, size: int, drop_last: bool) -> int:
    """Paddle repeats a few samples, so that every rank has equally many."""
    share = ceil_div(samples, ranks)
    return share // size if drop_last else ceil_div(share, size)


def batches_of(document: Document, split: str, samples: int, ranks: int) -> Batches:
    size = required_count(document, split, "loader", "batch_size_per_card")
    drop_last = required_flag(document, split, "loader", "drop_last")
    required_flag(document, split, "loader", "shuffle")
    required(document, int, split, "loader", "num_workers")
    if split != "Train":
        ranks = 1  # one rank evaluates
    if has_sampler(document, split):
        sizes = _sampler_sizes(document)
        # It finishes each round of scales, topping the batches up with repeats.
        rounds = ceil_div(samples // ranks, sum(sizes))
        return Batches(samples, ranks, sizes, per_rank=rounds * len(sizes))
    return Batches(samples, ranks, [size], per_rank=batch_count(samples, ranks, size, drop_last))


def _sampler_sizes(document: Document) -> list[int]:
    sampler: dict[str, Any] = required(document, dict, "Train", "sampler")
    if sampler.get("name") != "MultiScaleSampler":
        raise UserError(f"PaddleOCR has no sampler {sampler.get('name')}. Use MultiScaleSampler.")
    first_size = _DEFAULT_FIRST_BATCH
    if "first_bs" in sampler:
        first_size = required_count(document, "Train", "sampler", "first_bs")
    try:
        scales = [side if isinstance(side, list) else [side, side] for side in sampler["scales"]]
        width_step, height_step = sampler.get("divided_factor", (8, 16))
        first_width, first_height = scales[0]
        pixels = first_size * first_width * first_height
        sizes = []
        for width, height in scales:
            area = (width // width_step * width_step) * (height // height_step * height_step)
            sizes.append(max(1, int(pixels / area)))
    except (LookupError, TypeError, ValueError, ArithmeticError):
        raise UserError(
            "Train.sampler.scales must list widths and heights, such as [[320, 32], [320, 48]]."
        ) from None
    if not sampler.get("is_training", True):
        return [first_size]
    return [first_size] * len(sizes) if sampler.get("fix_bs", True) else sizes


def smaller_batch_repair(split: str) -> str:
    return f"{split}'s batch size is the largest that its samples fill"


def report_batches(document: Document, split: str, batches: Batches, findings: Findings) -> None:
    if batches.samples and not batches.per_rank:
        _report_no_batch(document, split, batches, findings)
    elif split == "Train" and batches.per_rank == 1:
        message = "an epoch has one batch. On Windows, PaddleOCR skips the last and learns nothing."
        findings.warn("batches", message)
    if split == "Train":
        _warn_if_never_evaluated(document, batches, findings)


def _report_no_batch(document: Document, split: str, batches: Batches, findings: Findings) -> None:
    samples = f"{counted(batches.samples, 'sample')} on {counted(batches.ranks, 'rank')}"
    if has_sampler(document, split):
        findings.error("batches", f"Train's sampler makes no batch of {samples}. Use fewer ranks.")
        return
    cause = (
        f"{split} has no batch: drop_last discards {samples}, short of {batches.sizes[0]:,} each."
    )
    remedy = f"Set {split}.loader.batch_size_per_card to {batches.largest_size:,} or less."
    repair = smaller_batch_repair(split)
    if split == "Train":
        findings.error("batches", f"{cause} Training exits 0 without a step. {remedy}", repair)
    else:
        findings.warn("batches", f"{cause} Evaluation is turned off. {remedy}", repair)


def _warn_if_never_evaluated(document: Document, batches: Batches, findings: Findings) -> None:
    if not document["Eval"] or lookup(document, "Global", "eval_batch_epoch"):
        return
    epochs = lookup(document, "Global", "epoch_num")
    schedule = lookup(document, "Global", "eval_batch_step")  # an interval, or a start and one
    if not isinstance(schedule, list):
        schedule = [schedule]
    if not all(isinstance(number, int) for number in [epochs, *schedule]):
        return
    steps = epochs * batches.per_rank
    first_evaluation = sum(schedule)
    if 0 < steps < first_evaluation:
        findings.warn(
            "batches",
            f"training ends after {counted(steps, 'step')}, before its first evaluation at step "
            f"{first_evaluation:,}, so it saves no best_accuracy. Lower Global.eval_batch_step.",
        )
