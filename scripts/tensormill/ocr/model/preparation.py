"""Putting a trial's request together from what the other checks found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import Document, networks, student
from tensormill.ocr.configs.splits import transforms_of
from tensormill.ocr.context import Context
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.label_rules import LabelRule
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.model.family import crnn_spec
from tensormill.ocr.model.samples import Samples, copy_samples, trial_document
from tensormill.ocr.model.word_images import WordImages
from tensormill.ocr.repairs.config import rooted
from tensormill.ocr.trial.request import Request, Variant
from tensormill.ocr.weights.files import Arrays, read_params
from tensormill.ocr.weights.inspection import Inspected


@dataclass(frozen=True)
class Prepared:
    request: Request
    dictionaries: dict[str, Dictionary | None]  # of each variant
    labels: list[str]  # of the request's words
    words_split: str  # whose transforms made them


def prepare_trial(
    context: Context, data: DataCheck, weights: list[Inspected], folder: Path
) -> Prepared:
    folder.mkdir()
    characters, settings = data.characters, context.settings
    dictionaries = {"given": characters.given if characters else None}
    if any(one.repaired for one in weights):
        dictionaries["fixed"] = characters.fixed if characters else None
    given, every, listed = dictionaries["given"], {}, {}
    for name, tally in data.scan.tallies.items():
        every[name], listed[name] = copy_samples(tally.samples, given, name, folder)
    splits = [
        name
        for name, dataset in data.datasets.items()
        if len(listed[name]) >= (min(settings.ranks, 2) if name == "Train" else 1)
        and name in data.batches
        and type(dataset.rule) is not LabelRule
    ]

    def variant(name: str, dictionary: Dictionary | None) -> Variant:
        classes = len(dictionary.classes) if dictionary else 0
        return Variant(
            _document(context, folder / f"{name}-dict.txt", dictionary, splits),
            characters.classes if characters and name == "given" else classes,
            [_arrays(one, name == "fixed") for one in weights],
        )

    has_ctc_head = bool(characters and characters.has_ctc_head)
    words_split = "Eval" if context.document["Eval"] else "Train"
    # With no weights there is nothing to read, but one image still measures the time steps.
    words = (every.get("Eval") or every.get("Train", []))[: None if weights else 1]
    trains_crnn = "Train" in splits and not settings.checkout
    request = Request(
        checkout=str(settings.checkout) if settings.checkout else None,
        crnn=None if settings.checkout else crnn_spec(context.document),
        variants={name: variant(name, one) for name, one in dictionaries.items()},
        student=student(list(networks(context.document)))[:-1],
        has_ctc_head=has_ctc_head,
        steps=settings.steps * ("Train" in splits),
        evaluates="Eval" in splits,
        words=_tensors(words, context.document, words_split) if has_ctc_head else None,
        examples=_examples(listed["Train"], given, context.document) if trains_crnn else [],
    )
    return Prepared(request, dictionaries, [label for _, label in words], words_split)


def _document(
    context: Context, path: Path, dictionary: Dictionary | None, splits: list[str]
) -> Document:
    document = rooted(context.document, context.settings.root)
    if dictionary:
        dictionary.write(path)
        document["Global"]["use_space_char"] = dictionary.space
    return trial_document(document, splits, path.parent, path if dictionary else None)


def _arrays(weights: Inspected, once_fixed: bool) -> Arrays:
    arrays = read_params((once_fixed and weights.repaired) or weights.source.path).arrays
    return {weights.source.network + name: array for name, array in arrays.items()}


def _tensors(samples: Samples, document: Document, split: str) -> Any:
    images = WordImages.of(transforms_of(document, split))
    return np.stack([images.tensor(path) for path, _ in samples]) if images and samples else None


def _examples(
    samples: Samples, dictionary: Dictionary | None, document: Document
) -> list[tuple[Any, list[int]]]:
    if (tensors := _tensors(samples, document, "Train")) is None or dictionary is None:
        raise UserError("Train needs a RecResizeImg, with an image_shape such as [3, 32, 320].")
    labels = ([dictionary.index[c] for c in label] for _, label in samples)
    return list(zip(tensors, labels, strict=True))
