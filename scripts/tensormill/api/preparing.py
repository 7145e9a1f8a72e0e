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
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from tensormill.api.reading import Tensors, one_or_all
from tensormill.api.samples import Kind, Sample, data_of, function_argument, kind_of, name_of
from tensormill.cli.packages import require_packages
from tensormill.cli.providers import resolve_here, watched_digest
from tensormill.config.load import check_config, load_config
from tensormill.config.recipes import recipe_spec, why_unfit
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.errors import UnusableSampleError, UserError
from tensormill.core.file_states import state_of
from tensormill.core.guest import as_guest
from tensormill.exports.function import FunctionConverter
from tensormill.exports.kind import Converted, Converter
from tensormill.exports.requests import PlannedRecipe
from tensormill.image_io.limits import DEFAULT_MAX_PIXELS
from tensormill.recipes import hub
from tensormill.recipes.hub import VOCABULARIES
from tensormill.recipes.resolve import required_packages
from tensormill.recipes.steps import RecipeError

Recipe = str | Mapping[str, Any]
ConfigFile = str | os.PathLike[str] | None
_NAME = "custom"  # of a recipe that is written out, as in `tensormill bin`
_RECIPES_KEPT = 32
_WARNINGS = {
    "truncated": "the text was truncated to fit `length`",
    "shortened": "the question, or first text, was truncated to leave room in its windows",
}


class _CheckedRecipe(NamedTuple):
    spec_json: str  # as text, so that it can be the key of a cache
    kind: Kind
    max_pixels: int
    results: Path | None  # those of the config's project, which record hub models' revisions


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
    with as_guest():
        windows_made, name = _convert(recipe, sample, config, kind or kind_of(sample))
    for note in windows_made[0].notes:
        if note in _WARNINGS:
            warnings.warn(_WARNINGS[note], stacklevel=2)
    if windows:
        return [_tensors(window) for window in windows_made]
    if len(windows_made) > 1:
        raise UserError(
            f"the recipe cuts {name} into {len(windows_made):,} windows. "
            "Pass windows=True for a list."
        )
    return _tensors(windows_made[0])


def _convert(
    recipe: Recipe, sample: Sample, config: ConfigFile, kind: Kind
) -> tuple[list[Converted], str]:
    """The sample's windows, and what messages call it."""
    if not isinstance(recipe, str):  # JSON is YAML too
        recipe = json.dumps(recipe, default=_plain, ensure_ascii=False)
    path = Path(config).expanduser().absolute() if config else None
    checked = _checked_recipe(recipe, kind, path, state_of(path.stat()) if path else None)
    spec = json.loads(checked.spec_json)
    # A tokenizer or a function's process cannot be shared with other threads or after a fork.
    caller = os.getpid(), threading.get_ident(), os.getcwd()
    converter = _converter(checked, watched_digest(spec), caller)
    name = name_of(sample, checked.kind)
    try:
        if isinstance(converter, FunctionConverter):
            converter.follow_edits()
            decoded = function_argument(sample)
        else:
            decoded = converter.decode(name, data_of(sample, checked.kind, converter), [_NAME])
        made = converter.convert(decoded, _NAME)
    except UnusableSampleError as error:
        raise UserError(f"{name} cannot be prepared: {error}.") from None
    return (made if isinstance(made, list) else [made]), name


def _plain(value: Any) -> Any:
    """For JSON: what a program may put in a recipe that YAML has no form for."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _tensors(made: Converted) -> Tensors:
    return one_or_all({name: np.array(array, order="C") for name, array in made.tensors.items()})


@lru_cache(_RECIPES_KEPT)
def _checked_recipe(
    recipe: str, kind: Kind, config_file: Path | None, config_state: str | None
) -> _CheckedRecipe:
    """`recipe` is a name or YAML. `config_state` is only for the cache, to notice an edit."""
    config = load_config([config_file]) if config_file else None
    recipes = config.recipes if config else {}
    name = recipe
    if ":" in recipe or recipe.startswith("{"):
        name = f"{_NAME}_" if _NAME in recipes else _NAME
        section = {key: known.model_dump(exclude_none=True) for key, known in recipes.items()}
        section[name] = parse_yaml(recipe, "the recipe")
        recipes = check_config({"recipes": section}, "tensormill.prepare").recipes
    try:
        spec = recipe_spec(name, recipes, kind)
    except RecipeError as error:
        message = str(error)
        raise UserError(message if message.endswith("?") else f"{message}.") from None
    if "huggingface" not in spec:  # a function is called alike for every kind
        kind = "audio" if "audio" in spec else "images"
    elif spec["huggingface"]["name"].endswith(VOCABULARIES):
        kind = "texts"
        spec = recipe_spec(name, recipes, kind)
    if cause := why_unfit(spec, kind):
        raise UserError(f"the recipe {cause}.")
    return _CheckedRecipe(
        json.dumps(spec),
        kind,
        max_pixels=config.limits.image_pixels if config else DEFAULT_MAX_PIXELS,
        results=config_file.with_name("results") if config_file else None,
    )


@lru_cache(_RECIPES_KEPT)
def _converter(recipe: _CheckedRecipe, watched: str | None, caller: object) -> Converter:
    """The one that an export's shards would use. `watched` and `caller` are only for the cache."""
    spec = json.loads(recipe.spec_json)
    require_packages(required_packages(spec), "this recipe")
    module = import_module(f"tensormill.{recipe.kind}.convert")
    earlier = hub.results_in(recipe.results) if recipe.results else []
    with tempfile.TemporaryDirectory() as scratch:  # a converter reads its files as it is made
        resolved = resolve_here(spec, Path(scratch), earlier)
        planned = PlannedRecipe(
            name=_NAME, spec=spec, resolved=resolved, max_pixels=recipe.max_pixels
        )
        converter: Converter = module.make_converter(None, [module.make_target(planned)])
    return converter
