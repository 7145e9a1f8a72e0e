"""`tensormill.prepare`."""

import json
import os
import tempfile
import threading
import warnings
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from tensormill.api.samples import Kind, Sample, data_of, function_argument, kind_of, name_of
from tensormill.api.tensors import Tensors, one_or_all
from tensormill.cli.providers import ask_provider, require_packages, watched_digest
from tensormill.config.load import check_config, load_config
from tensormill.config.recipes import recipe_spec, why_unfit
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.errors import UnusableSampleError, UserError
from tensormill.core.file_states import state_of
from tensormill.exports.kind import Converted, Converter
from tensormill.image_io.limits import DEFAULT_MAX_PIXELS
from tensormill.recipes.steps import RecipeError

Recipe = str | Mapping[str, Any]
ConfigFile = str | os.PathLike[str] | None
_NAME = "custom"  # of a recipe that is written out, as in `tensormill bin`
_RECIPES_KEPT = 32
_WARNINGS = {
    "truncated": "the text was truncated to fit `length`",
    "shortened": "the question, or first text, was truncated to leave room in its windows",
}


@overload
def prepare(
    recipe: Recipe,
    sample: Sample,
    *,
    windows: Literal[False] = False,
    config: ConfigFile = None,
    kind: Kind | None = None,
) -> Tensors: ...
@overload
def prepare(
    recipe: Recipe,
    sample: Sample,
    *,
    windows: Literal[True],
    config: ConfigFile = None,
    kind: Kind | None = None,
) -> list[Tensors]: ...
def prepare(
    recipe: Recipe,
    sample: Sample,
    *,
    windows: bool = False,
    config: ConfigFile = None,
    kind: Kind | None = None,
) -> Tensors | list[Tensors]:
    """One sample's tensor, as an export would write it, with no batch axis.

    >>> tensormill.prepare({"extends": "tresnet", "size": 448}, "cat.jpg").shape
    (3, 448, 448)

    Args:
        recipe: A preset's name, or a recipe as in config.yaml, as a dict or as YAML text.
        sample: An image is a path, a file's bytes, a Pillow image or a uint8 RGB array. A clip is
            a path or bytes. A text is a string, a pair of strings, a dict with `question` and
            `context`, or a dict with `words`.
        windows: Return a list, with an entry for each window that the recipe cuts.
        config: A config file, whose recipes can then be named and extended.
        kind: What the sample is, for a `huggingface` recipe, if it looks like something else.

    Returns:
        An array, or a dict of arrays by name if the recipe has several inputs.

    Raises:
        UserError: The recipe is wrong, or the sample cannot be used.
    """
    looks_like = kind or kind_of(sample)
    path = Path(config).expanduser() if config else None
    if not isinstance(recipe, str):  # JSON is YAML too
        recipe = json.dumps(recipe, default=_plain, ensure_ascii=False)
    spec, kind, max_pixels = _resolved(recipe, looks_like, path, path and state_of(path.stat()))
    # A tokenizer or a function's process cannot be shared with other threads or after a fork.
    owner = os.getpid(), threading.get_ident(), os.getcwd()
    converter = _converter(spec, kind, max_pixels, watched_digest(json.loads(spec)), owner)
    name = name_of(sample, kind)
    try:
        if "python" in json.loads(spec):
            decoded = function_argument(sample)
        else:
            decoded = converter.decode(name, data_of(sample, kind, converter), [_NAME])
        made = converter.convert(decoded, _NAME)
    except UnusableSampleError as error:
        raise UserError(f"{name} cannot be prepared: {error}.") from None
    parts = made if isinstance(made, list) else [made]
    for note in _WARNINGS.keys() & set(parts[0].notes):
        warnings.warn(_WARNINGS[note], stacklevel=2)
    if len(parts) > 1 and not windows:
        raise UserError(
            f"the recipe cuts {name} into {len(parts):,} windows. Pass windows=True for a list."
        )
    return list(map(_tensors, parts)) if windows else _tensors(parts[0])


def _plain(value: Any) -> Any:
    """For JSON: what a program may put in a recipe that YAML has no form for."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _tensors(made: Converted) -> Tensors:
    return one_or_all({name: np.array(one, order="C") for name, one in made.tensors.items()})


@lru_cache(_RECIPES_KEPT)
def _resolved(recipe: str, kind: Kind, config: Path | None, _: object) -> tuple[str, Kind, int]:
    """The spec as JSON, the kind of sample and the most pixels. `_` keys the cache."""
    loaded = load_config([config]) if config else None
    recipes, name = dict(loaded.recipes) if loaded else {}, recipe
    if ":" in recipe or recipe.startswith("{"):
        name = _NAME + "_" * (_NAME in recipes)
        known = {key: one.model_dump(exclude_none=True) for key, one in recipes.items()}
        written = parse_yaml(recipe, "the recipe")
        recipes = check_config({"recipes": known | {name: written}}, "tensormill.prepare").recipes
    try:
        spec = recipe_spec(name, recipes, kind)
    except RecipeError as error:
        raise UserError(str(error) + "." * (not str(error).endswith("?"))) from None
    if "huggingface" not in spec:  # a function is called alike for every kind
        kind = "audio" if "audio" in spec else "images"
    elif spec["huggingface"]["name"].endswith(".txt"):  # a vocabulary
        spec = recipe_spec(name, recipes, kind := "texts")
    if cause := why_unfit(spec, kind):
        raise UserError(f"the recipe {cause}.")
    return json.dumps(spec), kind, loaded.limits.image_pixels if loaded else DEFAULT_MAX_PIXELS


@lru_cache(_RECIPES_KEPT)
def _converter(spec_json: str, kind: Kind, max_pixels: int, *_: object) -> Converter:
    """The one that an export's shards would use. It reads all of its files as it is made."""
    spec = json.loads(spec_json)
    require_packages(spec)
    module = import_module(f"tensormill.{kind}.convert")
    with tempfile.TemporaryDirectory() as scratch:
        answer = ask_provider(spec, Path(scratch, "provider"))
        record = {"name": _NAME, "spec": spec, "answer": answer, "outputs": ()}
        target = module.planned_target(record | {"result": "", "program": ""})
        converter: Converter = module.make_converter(None, {"max_pixels": max_pixels}, [target])
    return converter
