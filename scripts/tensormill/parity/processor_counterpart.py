"""A Hugging Face recipe as a plain script computes it, for parity."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from PIL import Image

from tensormill.audio.decode import decode_sound
from tensormill.exports.result import Export
from tensormill.recipes import hub, processors
from tensormill.recipes.audio_features import FeatureExtractor
from tensormill.recipes.providers import Json, read_resolved
from tensormill.sources.tree import SourceTree

Windows = list[Mapping[str, Any]]
Reference = Callable[[int], Windows]  # from the index of an original to each window's tensors
_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def reference(export: Export, tree: SourceTree, resolved: Path) -> Reference:
    """`resolved` is the provider's folder. The tensors get the export's names and types."""
    model_files = hub.files_of(read_resolved(resolved), resolved)
    reference_for = {"images": _images, "texts": _texts, "audio": _audio}[export.manifest.stage]
    their_windows = reference_for(export, tree, model_files, export.provided["huggingface"])

    def as_exported(window: Mapping[str, Any]) -> Mapping[str, Any]:
        return {
            name: np.asarray(window[hub.usual_name(name)], dtype)
            for name, dtype in export.dtypes.items()
        }

    return lambda index: [as_exported(window) for window in their_windows(index)]


def _images(export: Export, tree: SourceTree, model_files: Path, recipe: Json) -> Reference:
    Image.MAX_IMAGE_PIXELS = None  # the export has applied limits.image_pixels
    process = processors.image_processor(model_files, recipe)

    def windows(index: int) -> Windows:
        with tree.open(export.originals[index].source) as file:
            return [process(Image.open(file).convert("RGB"))]

    return windows


def _texts(export: Export, tree: SourceTree, model_files: Path, recipe: Json) -> Reference:
    tokenizer = processors.tokenizer(model_files, recipe)
    longest = processors.longest_of(recipe)

    def encoded_windows(parts: list[str], form: str) -> Windows:
        overlap = processors.overlap_of(recipe, form)
        # A batch of one text, or one batch for each half of a pair.
        batches = [[parts]] if form == "words" else [[part] for part in parts]
        is_pair = len(batches) == 2
        encoded = tokenizer(
            *batches,
            is_split_into_words=form == "words",
            truncation="only_second" if is_pair and overlap is not None else True,
            max_length=longest,
            stride=overlap or 0,
            return_overflowing_tokens=overlap is not None,
            return_attention_mask=True,
            return_token_type_ids=True,
        )
        rows = range(len(encoded["input_ids"]))
        return [{name: encoded[name][row] for name in _TOKEN_INPUTS} for row in rows]

    def blocks(text: str, count: int) -> Windows:
        encoded = tokenizer(text, return_attention_mask=True, return_token_type_ids=True)
        step = longest - recipe.get("overlap", 0)
        return [
            {name: encoded[name][start : start + longest] for name in _TOKEN_INPUTS}
            for start in range(0, count * step, step)
        ]

    def completed(window: Mapping[str, Any]) -> Mapping[str, Any]:
        if "length" in recipe:
            length = _fitting_length(recipe, len(window["input_ids"]))
            window = tokenizer.pad(window, padding="max_length", max_length=length)
        mask = np.asarray(window["attention_mask"])
        first = recipe.get("first_position", 0)
        positions = np.where(mask, mask.cumsum() - 1 + first, max(first - 1, 0))
        return {**window, "position_ids": positions}

    def windows(index: int) -> Windows:
        form = export.texts[index]["form"]
        parts = processors.prefixed(recipe, form, export.texts[index]["parts"])
        if form == "stream":
            found = blocks(parts[0], len(export.originals[index].rows))
        elif processors.is_separate(recipe, form, parts):
            found = [window for part in parts for window in encoded_windows([part], "plain")]
        else:
            found = encoded_windows(parts, form)
        return [completed(window) for window in found]

    return windows


def _audio(export: Export, tree: SourceTree, model_files: Path, recipe: Json) -> Reference:
    extractor = FeatureExtractor.of_model(model_files, recipe)

    def windows(index: int) -> Windows:
        channels, rate = decode_sound(tree.read(export.originals[index].source))
        wave = channels.mean(axis=1)
        if rate != recipe["rate"]:
            wave = soxr.resample(wave, rate, recipe["rate"])
        longest = max(recipe.get("length", [len(wave)]))
        return [
            extractor(clip, _fitting_length(recipe, len(clip)))
            for clip in np.split(wave, range(longest, len(wave), longest))
        ]

    return windows


def _fitting_length(recipe: Json, count: int) -> int | None:
    return min((length for length in recipe.get("length", ()) if length >= count), default=None)
