"""A Hugging Face recipe as a plain script computes it, for parity."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from PIL import Image

from tensormill.recipes import hub, processors
from tensormill.recipes.providers import read_answer
from tensormill.scoring.export import ScoredExport
from tensormill.sources.tree import SourceTree

Windows = list[Mapping[str, Any]]


def reference(export: ScoredExport, tree: SourceTree, asked: Path) -> Callable[[int], Windows]:
    """From the place of an original to the tensors of each of its windows."""
    recipe, folder = export.provided["huggingface"], hub.files_of(read_answer(asked), asked)
    kind = {"images": _images, "texts": _texts, "audio": _audio}[export.manifest.stage]
    make = kind(export, tree, folder, recipe)

    def tensors(place: int) -> Windows:
        return [
            {name: np.asarray(one[hub.usual_name(name)], t) for name, t in export.dtypes.items()}
            for one in make(place)
        ]

    return tensors


def _images(export: ScoredExport, tree: SourceTree, folder: Path, recipe: Any) -> Any:
    process, Image.MAX_IMAGE_PIXELS = processors.image_processor(folder, recipe), None

    def make(place: int) -> Windows:
        with tree.open(export.originals[place].source) as file:
            return [process(Image.open(file).convert("RGB"))]

    return make


def _texts(export: ScoredExport, tree: SourceTree, folder: Path, recipe: Any) -> Any:
    tokenizer = processors.tokenizer(folder, recipe)
    masks = {"return_attention_mask": True, "return_token_type_ids": True}

    def make(place: int) -> Windows:
        record = export.texts[place]
        parts, form = record["parts"], record["form"]
        overlap = processors.overlap_of(recipe, form)
        is_pair = form != "words" and len(parts) == 2
        found = tokenizer(
            *([[parts]] if form == "words" else [[part] for part in parts]),
            is_split_into_words=form == "words",
            truncation="only_second" if is_pair and overlap is not None else True,
            max_length=processors.longest_of(recipe),
            stride=overlap or 0,
            return_overflowing_tokens=overlap is not None,
            **masks,
        )
        names = ("input_ids", "attention_mask", "token_type_ids")
        windows = [
            dict(zip(names, row, strict=True)) for row in zip(*map(found.get, names), strict=True)
        ]
        return [
            tokenizer.pad(
                one, padding="max_length", max_length=_fitting(recipe, len(one["input_ids"]))
            )
            if "length" in recipe
            else one
            for one in windows
        ]

    return make


def _audio(export: ScoredExport, tree: SourceTree, folder: Path, recipe: Any) -> Any:
    extractor = processors.feature_extractor(folder, recipe)

    def make(place: int) -> Windows:
        with tree.open(export.originals[place].source) as file:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        wave = channels.mean(axis=1)
        wave = wave if rate == recipe["rate"] else soxr.resample(wave, rate, recipe["rate"])
        step = max(recipe.get("length", [len(wave)]))
        return [
            processors.features(extractor, one, _fitting(recipe, len(one)), recipe["inputs"])
            for one in np.split(wave, range(step, len(wave), step))
        ]

    return make


def _fitting(recipe: Mapping[str, Any], count: int) -> int | None:
    return min((one for one in recipe.get("length", ()) if one >= count), default=None)
