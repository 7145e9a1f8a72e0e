"""Putting a trial together: a small dataset from the user's, and the configs that read it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.ocr.architectures import crnn_spec
from tensormill.ocr.context import PreflightContext
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.images import decode
from tensormill.ocr.data.label_rules import LabelRule
from tensormill.ocr.data.outcome import KeptLine
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.document import Document, lookup, networks, student
from tensormill.ocr.repairs import with_absolute_paths
from tensormill.ocr.splits import (
    LMDB,
    SIMPLE,
    Transforms,
    image_shape,
    resize_arguments,
    transforms_of,
)
from tensormill.ocr.trial.protocol import FIXED_MODEL, GIVEN_MODEL, ModelVariant, TrialRequest
from tensormill.ocr.weights.files import Arrays, read_params
from tensormill.ocr.weights.inspection import InspectedWeights

MAX_RANKS = 2  # enough to show that the model works under DataParallel
_MAX_WORDS_IN_A_BATCH = 8
_MAX_PAGES_IN_A_BATCH = 2
_MAX_PIXELS = 2_000_000  # of a word; a trial holds about 100 of them


class _LabelledImage(NamedTuple):
    path: Path
    label: str


@dataclass(frozen=True, kw_only=True)
class PreparedTrial:
    request: TrialRequest
    dictionaries: dict[str, Dictionary | None]  # of each variant
    labels: list[str]  # of the request's words
    words_split: str  # whose transforms made them


@dataclass(frozen=True, kw_only=True)
class WordImages:
    """From a word's image to a recogniser's input, as DecodeImage and RecResizeImg do it."""

    height: int
    width: int
    is_rgb: bool
    keeps_ratio: bool

    @classmethod
    def of(cls, transforms: Transforms) -> "WordImages | None":
        shape = image_shape(transforms)
        if shape is None:
            return None
        channels, height, width = shape
        if channels != 3 or height * width > _MAX_PIXELS:
            return None
        mode = lookup(transforms, "DecodeImage", "img_mode") or "RGB"
        keeps_ratio = bool(resize_arguments(transforms).get("padding", True))
        return cls(height=height, width=width, is_rgb=mode == "RGB", keeps_ratio=keeps_ratio)

    def tensor(self, path: Path) -> NDArray[np.float32]:
        pixels = decode(path.read_bytes())
        if pixels is None:
            raise UserError("an image changed during the preflight. Run it again.")
        width = self.width
        if self.keeps_ratio:
            old_height, old_width = pixels.shape[:2]
            width = min(width, math.ceil(self.height * (old_width / old_height)))
        planes = cv2.resize(pixels, (width, self.height)).transpose(2, 0, 1).astype(np.float32)
        if self.is_rgb:
            planes = planes[::-1]
        tensor = np.zeros((3, self.height, self.width), np.float32)
        tensor[:, :, :width] = (planes / 255 - 0.5) / 0.5
        return tensor


def prepare_trial(
    context: PreflightContext, data: DataCheck, weights: list[InspectedWeights], folder: Path
) -> PreparedTrial:
    folder.mkdir()
    document = context.document
    settings = context.settings
    given = data.dictionaries.given if data.dictionaries else None
    dictionaries = {GIVEN_MODEL: given}
    if any(file.repaired for file in weights):
        dictionaries[FIXED_MODEL] = data.dictionaries.fixed if data.dictionaries else None

    samples = {}
    listed = {}
    for split, tally in data.scan.tallies.items():
        samples[split] = _copy_samples(tally.samples, split, folder)
        listed[split] = _write_label_file(samples[split], given, _label_file(folder, split))
    splits = []  # those that the trial can load batches from
    for split, split_data in data.splits.items():
        needed = min(settings.ranks, MAX_RANKS) if split == "Train" else 1
        knows_labels = type(split_data.rule) is not LabelRule
        if len(listed[split]) >= needed and split in data.batches and knows_labels:
            splits.append(split)

    crnn = None if settings.checkout else crnn_spec(document)
    variants = {}
    for name, dictionary in dictionaries.items():
        classes = len(dictionary.classes) if dictionary else 0
        if data.dictionaries and name == GIVEN_MODEL:
            classes = data.dictionaries.classes
        variants[name] = ModelVariant(
            document=_trial_document(context, splits, dictionary, folder / f"{name}-dict.txt"),
            out_channels=classes,
            weights=[_arrays(file, once_fixed=name == FIXED_MODEL) for file in weights],
        )

    has_ctc_head = data.dictionaries is not None and data.dictionaries.has_ctc_head
    words_split = "Eval" if document["Eval"] else "Train"
    words = samples.get("Eval") or samples.get("Train", [])
    if not weights:  # there is nothing to read, but one image still measures the time steps
        words = words[:1]
    trains = "Train" in splits
    request = TrialRequest(
        checkout=str(settings.checkout) if settings.checkout else None,
        crnn=crnn,
        variants=variants,
        student=student(list(networks(document))).removesuffix("."),
        has_ctc_head=has_ctc_head,
        steps=settings.steps if trains else 0,
        evaluates="Eval" in splits,
        words=_tensors(words, document, words_split) if has_ctc_head else None,
        examples=_examples(listed["Train"], given, document) if trains and crnn else [],
    )
    return PreparedTrial(
        request=request,
        dictionaries=dictionaries,
        labels=[word.label for word in words],
        words_split=words_split,
    )


def _copy_samples(lines: list[KeptLine], split: str, folder: Path) -> list[_LabelledImage]:
    samples = []
    for index, line in enumerate(lines):
        path = folder / f"{split}-{index}"
        if line.data:
            path.write_bytes(line.data)
        else:
            path.symlink_to(line.paths[0])
        samples.append(_LabelledImage(path, line.label))
    return samples


def _write_label_file(
    samples: list[_LabelledImage], dictionary: Dictionary | None, path: Path
) -> list[_LabelledImage]:
    """Return those that it lists, with their labels as training would see them."""
    listed = samples
    if dictionary:
        listed = []
        for sample in samples:
            known = "".join(char for char in sample.label if char in dictionary.index)
            if known:
                listed.append(_LabelledImage(sample.path, known))
    path.write_bytes("".join(f"{sample.path.name}\t{sample.label}\n" for sample in listed).encode())
    return listed


def _label_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.txt"


def _trial_document(
    context: PreflightContext,
    splits: list[str],
    dictionary: Dictionary | None,
    dictionary_path: Path,
) -> Document:
    """It names no weights: a checkout would download them, or load them with no allow-list."""
    document = with_absolute_paths(context.document, context.settings.root)
    for network in networks(document).values():
        network.pop("pretrained", None)
        for key in ("pretrained", "checkpoints"):
            if lookup(network, "Backbone", key):
                network["Backbone"][key] = None
    if dictionary:
        dictionary.write(dictionary_path)
        document["Global"]["use_space_char"] = dictionary.space
        document["Global"]["character_dict_path"] = str(dictionary_path)
    class_names = document["Global"].get("label_list")
    if isinstance(class_names, list):
        document["Global"]["label_list"] = list(map(str, class_names))
    for split in splits:
        _use_samples(document, split, dictionary_path.parent)
    return document


def _use_samples(document: Document, split: str, folder: Path) -> None:
    dataset = document[split]["dataset"]
    loader = document[split]["loader"]
    has_pages = any("DetLabelEncode" in step for step in dataset["transforms"])
    max_size = _MAX_PAGES_IN_A_BATCH if has_pages else _MAX_WORDS_IN_A_BATCH
    size = min(loader["batch_size_per_card"], max_size)
    loader |= {"batch_size_per_card": size, "drop_last": False, "num_workers": 0}
    sampler = document[split].get("sampler")
    if isinstance(sampler, dict) and split == "Train":
        sampler["first_bs"] = min(sampler.get("first_bs", size), _MAX_WORDS_IN_A_BATCH)
    if dataset["name"] == LMDB:
        dataset["name"] = SIMPLE
    dataset |= {
        "data_dir": str(folder),
        "label_file_list": [str(_label_file(folder, split))],
        "ratio_list": [1.0],
        "delimiter": "\t",
        "ds_width": False,
    }


def _arrays(weights: InspectedWeights, once_fixed: bool) -> Arrays:
    path = weights.repaired if once_fixed and weights.repaired else weights.source.path
    prefix = weights.source.network
    return {prefix + name: array for name, array in read_params(path).arrays.items()}


def _tensors(samples: list[_LabelledImage], document: Document, split: str) -> NDArray[Any] | None:
    images = WordImages.of(transforms_of(document, split))
    if not images or not samples:
        return None
    return np.stack([images.tensor(sample.path) for sample in samples])


def _examples(
    samples: list[_LabelledImage], dictionary: Dictionary | None, document: Document
) -> list[tuple[Any, list[int]]]:
    tensors = _tensors(samples, document, "Train")
    if tensors is None or dictionary is None:
        raise UserError("Train needs a RecResizeImg, with an image_shape such as [3, 32, 320].")
    labels = [[dictionary.index[char] for char in sample.label] for sample in samples]
    return list(zip(tensors, labels, strict=True))
