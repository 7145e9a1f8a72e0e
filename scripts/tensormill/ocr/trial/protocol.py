"""What passes between the preflight and a trial's processes.

The preflight pickles the request, from values that it has checked itself. Each rank answers in
JSON, since it has run the user's code.
"""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REQUEST_FILE = "request.pickle"
GIVEN_MODEL = "given"  # the variant of the user's config, which is trained
FIXED_MODEL = "fixed"  # the variant of fixed/, which is built only if its weights differ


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
class ModelVariant:
    document: dict[str, Any]  # a config that reads the trial's samples, in small batches
    out_channels: int
    weights: list[dict[str, Any]]  # each file's arrays, under the model's names


@dataclass(frozen=True)
class TrialRequest:
    checkout: str | None
    crnn: CrnnSpec | None  # what to build where there is no checkout
    variants: dict[str, ModelVariant]
    student: str  # the network whose results count, if there are several
    has_ctc_head: bool
    steps: int  # 0 if there is nothing to train on
    evaluates: bool  # one batch, with the checkout's own loader, decoder and metric
    words: Any  # an array of images to read, or None
    examples: list[tuple[Any, list[int]]]  # for `crnn` to train on: an image, and its classes


@dataclass(frozen=True)
class ModelTensor:
    shape: tuple[int, ...]
    identity: int  # an LSTM has each tensor under two names


@dataclass(frozen=True)
class BestPath:
    """For each time step of a word, the best class and its probability."""

    classes: list[int]
    probabilities: list[float]


@dataclass(frozen=True)
class TrainingSteps:
    losses: list[float]
    has_gradient: bool
    batch_shape: list[int]
    time_steps: int | None
    digest: str  # of the weights afterwards


@dataclass
class TrialAnswer:
    """All that a rank learnt. After a failure, `phase` is the one in which it came."""

    phase: str = "start"  # then import, build, run, train and evaluate
    failure: str | None = None
    paddle_version: str | None = None
    module_files: list[str] = field(default_factory=list)  # of all that it imported
    parameters: int | None = None
    tensors: dict[str, dict[str, ModelTensor]] = field(default_factory=dict)  # by variant
    paths: dict[str, list[BestPath]] = field(default_factory=dict)  # by variant
    training: TrainingSteps | None = None


class TrialError(Exception):
    """Its message needs no more explaining."""


def answer_path(folder: Path, rank: int) -> Path:
    return folder / f"answer-{rank}.json"


def explained(error: BaseException) -> str:
    """A failure in one line."""
    if isinstance(error, (TrialError, ModuleNotFoundError)):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    # The checkout's last line says more than one deep inside Paddle.
    in_checkout = [frame for frame in frames if "ppocr" in Path(frame.filename).parts]
    frame = in_checkout[-1] if in_checkout else frames[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    text = " ".join(str(error).split())[:300] or frame.line
    return f"{type(error).__name__} at {where}: {text}"
