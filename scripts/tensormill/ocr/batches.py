"""How many batches an epoch has, on each rank."""

from dataclasses import dataclass
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.ocr.configs.document import Document, count, flag, lookup, required
from tensormill.ocr.findings import Findings


@dataclass(frozen=True)
class Batches:
    samples: int
    ranks: int
    sizes: list[int]  # several where a sampler changes the scale
    per_rank: int

    @property
    def largest_size(self) -> int:
        """That still gives every rank a full batch."""
        return -(-self.samples // self.ranks)


def batch_count(samples: int, ranks: int, size: int, drop_last: bool) -> int:
    """Paddle repeats a few samples, so that every rank has equally many."""
    share = -(-samples // ranks)
    return share // size if drop_last else -(-share // size)


def batches_of(document: Document, split: str, samples: int, ranks: int) -> Batches:
    size = count(document, split, "loader", "batch_size_per_card")
    drop_last = flag(document, split, "loader", "drop_last")
    flag(document, split, "loader", "shuffle")
    required(document, int, split, "loader", "num_workers")
    ranks = ranks if split == "Train" else 1  # one rank evaluates
    if split == "Train" and "sampler" in document[split]:
        sizes, share = _sampler_sizes(document), samples // ranks
        # It finishes each round of scales, topping the batches up with repeats.
        return Batches(samples, ranks, sizes, -(-share // sum(sizes)) * len(sizes))
    return Batches(samples, ranks, [size], batch_count(samples, ranks, size, drop_last))


def report_batches(document: Document, split: str, batches: Batches, findings: Findings) -> None:
    if batches.samples and not batches.per_rank:
        _report_none(document, split, batches, findings)
    elif split == "Train" and batches.per_rank == 1:
        message = "an epoch has one batch. On Windows, PaddleOCR skips the last and learns nothing."
        findings.warn("batches", message)
    epochs, every = (lookup(document, "Global", key) for key in ("epoch_num", "eval_batch_step"))
    first = every if isinstance(every, list) else [0, every]
    is_by_step = document["Eval"] and not lookup(document, "Global", "eval_batch_epoch")
    is_known = all(isinstance(number, int) for number in (epochs, *first))
    if split == "Train" and is_by_step and is_known and 0 < epochs * batches.per_rank < sum(first):
        findings.warn(
            "batches",
            f"training ends after {counted(epochs * batches.per_rank, 'step')}, before its first "
            f"evaluation at step {sum(first):,}, so it saves no best_accuracy. "
            "Lower Global.eval_batch_step.",
        )


def mend_stacking(document: Document, split: str, difference: str, findings: Findings) -> None:
    """`difference` is how the split's samples differ in shape. Eval's batch size becomes 1."""
    loader = document[split]["loader"]
    if not difference or loader["batch_size_per_card"] == 1 or "collate_fn" in loader:
        return
    message = (
        f"{split}'s samples differ in {difference}, so they do not stack into batches of "
        f"{loader['batch_size_per_card']:,}, and training stops"
    )
    if split == "Train":
        remedy = "Crop or resize the images to one size, and keep only arrays of one shape."
        findings.error("batches", f"{message}. {remedy}")
        return
    message += " at its first evaluation. Set Eval.loader.batch_size_per_card to 1."
    findings.error("batches", message, "Eval's batch size is 1")
    loader["batch_size_per_card"] = 1


def smaller_batches(split: str) -> str:
    return f"{split}'s batch size is the largest that its samples fill"


def _report_none(document: Document, split: str, batches: Batches, findings: Findings) -> None:
    samples = f"{counted(batches.samples, 'sample')} on {counted(batches.ranks, 'rank')}"
    if split == "Train" and "sampler" in document[split]:
        findings.error("batches", f"Train's sampler makes no batch of {samples}. Use fewer ranks.")
        return
    effect = "Training exits 0 without a step" if split == "Train" else "Evaluation is turned off"
    (findings.error if split == "Train" else findings.warn)(
        "batches",
        f"{split} has no batch: drop_last discards {samples}, short of {batches.sizes[0]:,} each. "
        f"{effect}. Set {split}.loader.batch_size_per_card to {batches.largest_size:,} or less.",
        smaller_batches(split),
    )


def _sampler_sizes(document: Document) -> list[int]:
    sampler: dict[str, Any] = required(document, dict, "Train", "sampler")
    if sampler.get("name") != "MultiScaleSampler":
        raise UserError(f"PaddleOCR has no sampler {sampler.get('name')}. Use MultiScaleSampler.")
    first = count(document, "Train", "sampler", "first_bs") if "first_bs" in sampler else 128
    try:
        scales = [one if isinstance(one, list) else [one, one] for one in sampler["scales"]]
        across, down = sampler.get("divided_factor", (8, 16))
        pixels = first * scales[0][0] * scales[0][1]
        areas = [(w // across * across) * (h // down * down) for w, h in scales]
        sizes = [max(1, int(pixels / area)) for area in areas]
    except (LookupError, TypeError, ValueError, ArithmeticError):
        raise UserError(
            "Train.sampler.scales must list widths and heights, such as [[320, 32], [320, 48]]."
        ) from None
    if not sampler.get("is_training", True):
        return [first]
    return [first] * len(sizes) if sampler.get("fix_bs", True) else sizes
