"""What a trial is asked to do. The preflight pickles it, from values that it has checked itself."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

REQUEST = "request.pickle"


@dataclass(frozen=True)
class CrnnSpec:
    size: str  # small or large
    scale: float
    strides: list[int]
    has_gates: bool
    encoder: str  # rnn, fc or reshape
    hidden: int
    middle: int | None  # of a head with two layers
    channels: int


@dataclass(frozen=True)
class Variant:
    """The model of the user's config, or that of fixed/."""

    document: dict[str, Any]  # reading the samples, in small batches
    out_channels: int
    weights: list[dict[str, Any]]  # each file's arrays, under the model's names


@dataclass(frozen=True)
class Request:
    checkout: str | None
    crnn: CrnnSpec | None  # what to build where there is no checkout
    variants: dict[str, Variant]  # `given`, which is trained, and perhaps `fixed`
    student: str  # the network whose results count, if there are several
    has_ctc_head: bool
    steps: int  # 0 if there is nothing to train on
    evaluates: bool  # one batch, with the checkout's own loader, decoder and metric
    words: Any  # an array of images to read, or None
    examples: list[tuple[Any, list[int]]]  # for `crnn` to train on: an image, and its classes


def answer_path(folder: Path, rank: int) -> Path:
    return folder / f"answer-{rank}.json"
