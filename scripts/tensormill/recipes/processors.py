"""Loading transformers' processors from a folder, with no network and no remote code.

A `recipe` here has the model's `name` and the options from the config.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.guest import owns_process
from tensormill.core.phrases import did_you_mean
from tensormill.core.text import read_text
from tensormill.recipes import sentencepiece_files
from tensormill.recipes.hub import SYNONYMS, has_own_settings, model_facts
from tensormill.recipes.positions import first_position, takes_positions
from tensormill.recipes.probing import picture_facts
from tensormill.recipes.sentence_models import SentenceModel, read_sentence_model

if owns_process():
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it is read at the import
    # Marian's tokenizer asks for this package, and never uses it to tokenise.
    warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")

import transformers
from tokenizers import normalizers

Json = Mapping[str, Any]
OFFLINE = {"local_files_only": True, "trust_remote_code": False}
_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", *SYNONYMS)
_USUAL_LENGTH = 512
_NO_LIMIT = 10**6  # a tokenizer that has none gives a huge number
_USUAL_OVERLAP = 128  # of a question's windows
_MAX_VOCABULARY_BYTES = 50 * 10**6
_PACKAGES = {  # whose versions may change the bytes, by the kind of sample
    "images": ("transformers", "torch", "torchvision", "pillow"),
    "texts": ("transformers", "tokenizers"),
    "audio": ("transformers", "torch"),
}


def settle(kind: str, folder: Path, recipe: Json) -> dict[str, Any]:
    """The recipe with its defaults filled in, once it has been tried on a made-up sample."""
    settle_kind = {"images": _for_images, "texts": _for_texts}[kind]
    return settle_kind(folder, recipe)


def versions(kind: str) -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES[kind]}


@contextmanager
def loading(name: str, what: str) -> Iterator[None]:
    """Turns a failure to load the model `name` into a message."""
    if owns_process():
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # it raises all kinds
        cause = " ".join(str(error).split()).partition(". ")[0][:200]
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which is never run"
        raise UserError(
            f"{name} has no {what} that transformers {transformers.__version__} can use ({cause}). "
            "Check that it is a model for this kind of data, or use `python` or `onnx` instead."
        ) from None


def image_processor(folder: Path, recipe: Json) -> Callable[[Image.Image], dict[str, Any]]:
    """From an RGB image to arrays with no batch axis."""
    keys = {"backend": recipe["backend"]} if "backend" in recipe else {}
    if "size" in recipe:
        keys["size"] = dict(zip(("height", "width"), recipe["size"], strict=True))
    with loading(recipe["name"], "image processor"):
        processor = transformers.AutoImageProcessor.from_pretrained(folder, **keys, **OFFLINE)
    return lambda image: unbatched(processor(image, return_tensors="np"))


def tokenizer(folder: Path, recipe: Json) -> Any:
    keys = {"do_lower_case": recipe["lower_case"]} if "lower_case" in recipe else {}
    with loading(recipe["name"], "tokenizer"):
        pieces = sentencepiece_files.bare_file(folder)
        vocabulary = _bare_vocabulary(folder)
        if pieces:
            loaded = sentencepiece_files.tokenizer(pieces, recipe["special_tokens"])
        elif vocabulary:
            indexes = {token: index for index, token in enumerate(vocabulary)}
            loaded = transformers.BertTokenizer(vocab=indexes, **keys)
        else:
            loaded = transformers.AutoTokenizer.from_pretrained(folder, **keys, **OFFLINE)
    if len(loaded) <= len(loaded.all_special_ids) + 1:  # it makes one up from config.json alone
        raise UserError(f"{recipe['name']} has no vocabulary. Save the tokenizer there too.")
    if recipe.get("pad_token"):
        loaded.pad_token = recipe["pad_token"]
    loaded.padding_side = recipe.get("pad_side", loaded.padding_side)
    if recipe.get("adds_lower_case"):
        backend = loaded.backend_tokenizer
        own = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return loaded


def longest_of(recipe: Json) -> int:
    """The most tokens in one tensor."""
    return int(max(recipe.get("length", [recipe["longest"]])))


def overlap_of(recipe: Json, form: str) -> int | None:
    """Of a text's windows. None truncates it instead."""
    usual = {"questions": min(_USUAL_OVERLAP, longest_of(recipe) // 3), "words": 0}
    overlap: int | None = recipe.get("overlap", usual.get(form))
    return overlap


def is_separate(recipe: Json, form: str, parts: Sequence[str]) -> bool:
    """Whether these are a pair whose two texts each get tensors of their own."""
    return recipe.get("pairs") == "separate" and form != "words" and len(parts) == 2


def prefixed(recipe: Json, form: str, parts: list[str]) -> list[str]:
    """A single prefix starts every tensor, so a pair that stays together gets it once."""
    prefixes = list(recipe.get("prefix", ()))
    if not any(prefixes):
        return parts
    if form == "words":
        raise UserError(f"{recipe['name']}: tagged words take no `prefix`. Remove it.")
    if len(prefixes) > len(parts):
        raise UserError(
            f"{recipe['name']} has two prefixes, but the texts are no pairs. Give one `prefix`."
        )
    if len(prefixes) < len(parts):
        prefixes.append(prefixes[0] if is_separate(recipe, form, parts) else "")
    return [prefix + part for prefix, part in zip(prefixes, parts, strict=True)]


def unbatched(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Some processors give a sample several rows, as patches, and those are kept."""
    arrays = {}
    for name, value in batch.items():
        rows = np.asarray(value)
        if rows.ndim:
            arrays[name] = rows[0] if len(rows) == 1 else rows
    return arrays


def chosen(arrays: Mapping[str, Any], recipe: Json) -> dict[str, Any]:
    """The recipe's `inputs`, in its order. Its `dtype` applies to floats."""
    dtype = recipe.get("dtype")
    kept = {}
    for name in recipe["inputs"]:
        array = arrays[name]
        kept[name] = array.astype(dtype) if dtype and array.dtype.kind == "f" else array
    return kept


def _for_images(folder: Path, recipe: Json) -> dict[str, Any]:
    process = image_processor(folder, recipe)
    what = "image processor for that `size`" if "size" in recipe else "image processor"
    with loading(recipe["name"], what):
        made = process(Image.new("RGB", (500, 375)))
    settled = {"backend": "torchvision", **recipe}
    settled["inputs"] = checked_inputs(recipe, possible=list(made), usual=["pixel_values"])
    picture = picture_facts(process) if "pixel_values" in settled["inputs"] else None
    if "size" in recipe and (not picture or picture["size"] != list(recipe["size"])):
        raise UserError(
            f"the processor of {recipe['name']} crops or pads, so `size` cannot be set. "
            "Save it to a folder with the settings that you want, and name that folder."
        )
    if picture:
        picture["dtype"] = recipe.get("dtype", made["pixel_values"].dtype.name)
    return settled | {"picture": picture}


def _for_texts(folder: Path, recipe: Json) -> dict[str, Any]:
    name = recipe["name"]
    sentence_model = read_sentence_model(folder) or SentenceModel()
    settled = {"dtype": "int64", **recipe, **_for_bare_files(folder, recipe)}
    loaded = tokenizer(folder, settled)
    if loaded.pad_token is None and loaded.eos_token:
        settled["pad_token"] = loaded.eos_token
        say(f"{name} has no padding token, so {loaded.eos_token} is used.")
    if _needs_lower_case(loaded, recipe, sentence_model):
        settled["adds_lower_case"] = True
    settled["longest"] = _length_limit(loaded, recipe, sentence_model)
    room = longest_of(settled) - loaded.num_special_tokens_to_add(pair=True)
    if room < recipe.get("overlap", 0) + 2:
        raise UserError(f"{name}: that `length` leaves no room for text, beside any `overlap`.")
    settled["inputs"] = checked_inputs(recipe, _TOKEN_INPUTS, _usual_inputs(loaded, folder, recipe))
    if "position_ids" in settled["inputs"]:
        settled["first_position"] = first_position(name, folder, loaded.pad_token_id)
    settled.setdefault("pad_side", loaded.padding_side)
    # An embedder was trained on one text at a time.
    settled.setdefault("pairs", "separate" if sentence_model.pooling else "together")
    prompt = sentence_model.default_prompt
    settled.setdefault("prefix", [prompt] if prompt else [])
    if sentence_model.prompts and not settled["prefix"]:
        prompts = ", ".join(f"{key} {text!r}" for key, text in sentence_model.prompts.items())
        say(f"{name} has prompts, of which none is used unless `prefix` gives it: {prompts}.")
    return settled


def _for_bare_files(folder: Path, recipe: Json) -> dict[str, Any]:
    """What a vocabulary with no settings leaves open."""
    name = recipe["name"]
    pieces = sentencepiece_files.bare_file(folder)
    if "special_tokens" in recipe and not pieces:
        raise UserError(f"{name} says which special tokens it takes. Remove `special_tokens`.")
    if pieces and "special_tokens" not in recipe:
        usual = sentencepiece_files.usual_special_tokens(pieces)
        say(f"{name}: each text gets the {usual} token. `special_tokens` overrides that.")
        return {"special_tokens": usual}
    vocabulary = _bare_vocabulary(folder)
    if vocabulary and "lower_case" not in recipe:
        has_capitals = any(token[:1].isupper() and token.isascii() for token in vocabulary)
        case = "capitals" if has_capitals else "no capitals, so texts are lower-cased"
        say(f"{name} has {case}. `lower_case` overrides that.")
        return {"lower_case": not has_capitals}
    return {}


def _needs_lower_case(loaded: Any, recipe: Json, sentence_model: SentenceModel) -> bool:
    """Whether we must add that step, as most tokenizers but BERT's ignore the setting."""
    if not recipe.get("lower_case", sentence_model.lower_case):
        return False
    if not loaded.is_fast:
        raise UserError(f"the tokenizer of {recipe['name']} cannot take `lower_case`. Remove it.")
    normalizer = loaded.backend_tokenizer.normalizer
    return normalizer is None or "A" in normalizer.normalize_str("A")


def _length_limit(loaded: Any, recipe: Json, sentence_model: SentenceModel) -> int:
    """Where a text is cut if the recipe has no `length`."""
    limit = int(loaded.model_max_length) if loaded.model_max_length < _NO_LIMIT else None
    published = sentence_model.max_length
    length = max(recipe.get("length", [0]))
    if limit and length > max(limit, published or 0):
        raise UserError(f"{recipe['name']} takes at most {limit:,} tokens. Lower `length`.")
    if published and length > published:
        say(f"{recipe['name']} is published with a limit of {published:,} tokens, below `length`.")
    return published or limit or _USUAL_LENGTH


def _usual_inputs(loaded: Any, folder: Path, recipe: Json) -> list[str]:
    usual = [key for key in _TOKEN_INPUTS if key in loaded.model_input_names]  # in models' order
    if (model_facts(folder)["architecture"] or "").startswith("DistilBert"):
        # It shares BERT's tokenizer, but takes no token types.
        usual = [key for key in usual if key != "token_type_ids"]
    if recipe.get("pad_side") == "left" and takes_positions(folder):
        usual.append("position_ids")  # or the model would count the padding's positions too
    return usual


def checked_inputs(recipe: Json, possible: Sequence[str], usual: Sequence[str]) -> list[str]:
    inputs = list(recipe.get("inputs", usual))
    for name in inputs:
        if name not in possible:
            remedy = did_you_mean(name, possible) or f" Choose `inputs` from {', '.join(possible)}."
            raise UserError(f"{recipe['name']} has no input '{name}'.{remedy}")
    return inputs


def _bare_vocabulary(folder: Path) -> list[str]:
    """Google's BERT comes with a vocab.txt, and with none of transformers' settings."""
    path = folder if folder.is_file() else folder / "vocab.txt"
    if not path.is_file() or has_own_settings(folder) or sentencepiece_files.bare_file(folder):
        return []
    text = read_text(path, _MAX_VOCABULARY_BYTES)
    tokens = [line.strip(" \t") for line in text.rstrip("\n").split("\n")]
    missing = {"[PAD]", "[UNK]", "[CLS]", "[SEP]"} - set(tokens)
    if missing:
        raise UserError(f"{path} lacks {min(missing)}. Name BERT's vocab.txt, with a token a line.")
    if not tokens[0] or tokens.count("") > 1:
        raise UserError(
            f"{path} is blank on line {tokens.index('') + 1}, which would shift the tokens after "
            "it. Use the file as it came with the model."
        )
    return tokens
