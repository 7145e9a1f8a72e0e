"""The `recipes` section."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    create_model,
    model_validator,
)

from tensormill.core.phrases import did_you_mean
from tensormill.fields import (
    ANY_CASE,
    FUNCTION_PATTERN,
    Count,
    Name,
    Section,
    TypedPath,
    listed,
)
from tensormill.recipes import steps
from tensormill.recipes.presets import AUDIO_PRESETS, PRESETS
from tensormill.recipes.providers import has_steps
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import STEPS, RecipeError, base, pad, resize, state

MAX_SIDE = 16_384
MAX_STEPS = 32
_STARTS = ("extends", "timm", "huggingface", "vocab", "python", "steps")
# What a recipe with no steps takes: for a Hugging Face model by the kind of sample, and by preset.
_OPTIONS = {
    "images": ("backend", "inputs", "size", "dtype"),
    "texts": (
        "length",
        "overlap",
        "inputs",
        "dtype",
        "lower_case",
        "prefix",
        "pairs",
        "pad_side",
        "special_tokens",
    ),
    "audio": ("length", "inputs", "dtype"),
    "waveform": ("length", "rate", "dtype"),
    "log-mel": ("length", "dtype"),
    "fbank": (
        "length",
        "rate",
        "dtype",
        "inputs",
        "bands",
        "window",
        "high_freq",
        "snip_edges",
        "sample_scale",
        "subtract_mean",
    ),
}
_LATER_PRESETS = {
    "ppocr-det",
    "tf-resnet50",
    "tf-inception",
    "yolox",
}  # older configs may use these names
# For models made at run time. Searching for their source would add 0.4 s to every start.
_NO_SOURCE = {"use_attribute_docstrings": False}


def _both_sides(value: Any) -> Any:
    if isinstance(value, str) and "x" in value.lower():
        raise ValueError(f"'{value}' could be either way round; write [HEIGHT, WIDTH]")
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("expected one number, or [HEIGHT, WIDTH]")
    return value if isinstance(value, list | tuple) else (value, value)


def function_address(value: str) -> str:
    if not re.fullmatch(FUNCTION_PATTERN, value):
        raise ValueError('expected a file and a function, such as "prep.py:preprocess"')
    return value


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("a name is listed twice; remove one")
    return names


def _as_number(value: Any) -> Any:
    return int(value) if value in ("1", "255") else value


Side = Annotated[Count, Field(le=MAX_SIDE)]
Size = Annotated[
    tuple[Side, Side], BeforeValidator(_both_sides, json_schema_input_type=int | tuple[int, int])
]
Values = Annotated[
    tuple[FiniteFloat, ...],
    Field(min_length=1),
    BeforeValidator(listed, json_schema_input_type=float | list[float]),
]
Lengths = Annotated[
    list[Annotated[Count, Field(le=10**8)]],
    Field(min_length=1),
    BeforeValidator(listed, json_schema_input_type=int | list[int]),
]
Prefixes = Annotated[
    list[str],
    Field(min_length=1, max_length=2),
    BeforeValidator(listed, json_schema_input_type=str | list[str]),
]
Library = Annotated[base.Library, ANY_CASE]
Color = Annotated[state.Color, ANY_CASE]
Filter = Annotated[resize.Filter, ANY_CASE]
Rule = Annotated[resize.Rule, ANY_CASE]
Rounding = Annotated[base.Rounding, ANY_CASE]
Anchor = Annotated[pad.Anchor, ANY_CASE]
Dtype = Annotated[Literal[state.TensorType, "int64", "int32"], ANY_CASE]
Order = Annotated[state.Order, ANY_CASE]
Window = Annotated[Literal["povey", "hamming", "hanning", "blackman", "rectangular"], ANY_CASE]


def _validated(kind: Any) -> Any:
    """The config's form of a type that a step declares. A step with keys becomes a section."""
    if isinstance(kind, type) and is_dataclass(kind):
        keys: dict[str, Any] = {}
        for key in fields(kind):
            value = _validated(key.type)
            default = ... if key.default is MISSING else key.default
            if "from_decoder" in key.metadata:
                value = value | None
                default = None
            keys[key.name] = value, Field(default, description=key.metadata.get("help"))
        return create_model(kind.__name__, __base__=Section, __cls_kwargs__=_NO_SOURCE, **keys)
    if get_origin(kind) is Literal:
        return Annotated[kind, ANY_CASE]
    if type(None) in get_args(kind):
        return _validated(get_args(kind)[0]) | None
    return {state.Side: Side, state.Size: Size, state.Values: Values}.get(kind, kind)


class _OneOperation(Section):
    @model_validator(mode="after")
    def _one_operation(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("a step is one operation; start each with its own dash")
        return self


Quantize: Any = _validated(steps.Quantize)
_STEP_KEYS: dict[str, Any] = {
    name: (_validated(kind.syntax()[name]) | None, None) for name, kind in STEPS.items()
}
Step: Any = create_model(
    "Step",
    __base__=_OneOperation,
    __cls_kwargs__=_NO_SOURCE,
    __doc__="One operation. Arithmetic is done in the type of the last cast.",
    **_STEP_KEYS,
)


class Recipe(Section):
    """Starts from one of its first six keys. The others change it."""

    extends: Name | None = None
    """A preset, or another of these recipes."""
    timm: str | None = None
    """A pretrained timm model, whose evaluation settings are taken."""
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)] | None = None

    huggingface: TypedPath | None = None
    """A model whose processor makes the tensors: a folder, or NAME or NAME@REVISION on the hub."""
    vocab: TypedPath | None = None
    """For texts: the vocab.txt of Google's BERT, or a SentencePiece .model file."""
    python: Annotated[TypedPath, AfterValidator(function_address)] | None = None
    """Your own function, as FILE.py:FUNCTION."""

    env: TypedPath | None = None
    """With python: a conda .yaml file, or the folder of an env. By default, ours."""
    seed: int | None = None
    """With python: lets it draw random numbers, and makes each sample's repeatable."""
    backend: Annotated[Literal["torchvision", "pil"], ANY_CASE] | None = None
    """With huggingface, for images. By default torchvision, as in transformers."""
    inputs: Annotated[list[Name], Field(min_length=1), AfterValidator(_distinct)] | None = None
    """The tensors to write, in the model's order. For fbank: the features, and their count."""
    length: Lengths | None = None
    """In tokens, or in samples of audio. Of several, the smallest that fits is taken."""
    overlap: Annotated[int, Field(ge=0)] | None = None
    """For texts: cuts a long one into windows, which share this many tokens."""
    lower_case: bool | None = None
    """For texts. By default as the model says, or true if a bare vocabulary has no capitals."""
    prefix: Prefixes | None = None
    """For texts: what to put before each, such as "query: ". For a pair, one or two."""
    pairs: Annotated[Literal["together", "separate"], ANY_CASE] | None = None
    """Whether two texts share a tensor. By default they do, unless the model is an embedder."""
    pad_side: Annotated[Literal["left", "right"], ANY_CASE] | None = None
    """For texts. By default as the tokenizer says, which is usually right."""
    special_tokens: Annotated[Literal["bos", "eos", "both", "none"], ANY_CASE] | None = None
    """With a SentencePiece file as vocab: which of its tokens go around each text."""
    rate: Annotated[int, Field(ge=1000, le=384_000)] | None = None
    """For waveform and fbank: samples a second."""
    bands: Annotated[int, Field(ge=3, le=256)] | None = None
    """For fbank: how many mel bands. By default 80."""
    window: Window | None = None
    """For fbank: the shape of a frame's window. By default povey, as in Kaldi."""
    high_freq: FiniteFloat | None = None
    """For fbank: where the bands end, in Hz. 0 or less counts down from half of the rate."""
    snip_edges: bool | None = None
    """For fbank: whether every frame lies wholly inside the clip. By default true."""
    sample_scale: Annotated[FiniteFloat, Field(gt=0, le=2**31)] | None = None
    """For fbank: what samples from -1 to 1 are multiplied by. By default 32768, as in Kaldi."""
    subtract_mean: bool | None = None
    """For fbank: whether each band's mean over the clip is taken off. By default false."""

    test_size: bool | None = None
    """With timm: the larger size that some models name for testing."""
    crop_pct: Annotated[float, Field(ge=0.1, le=10)] | None = None
    crop_mode: Annotated[Literal["center", "squash", "border"], ANY_CASE] | None = None
    size: Size | None = None
    """Of the tensor: one number or [height, width]. The other sizes keep their proportion."""
    resize: Size | None = None
    """The size before the crop or the padding."""
    rule: Rule | None = None
    filter: Filter | None = None
    library: Library | None = None
    color: Color | None = None
    exif: bool | None = None
    resize_rounding: Rounding | None = None
    crop_rounding: Rounding | None = None
    crop_offset: tuple[int, int] | None = None
    pad_value: Values | None = None
    pad_anchor: Anchor | None = None
    aipp_crop: Size | None = None
    mirror: bool | None = None
    """Whether each image also gives a tensor with left and right swapped."""
    scale: Annotated[Literal[1, 255], BeforeValidator(_as_number)] | None = None
    """Replaces the arithmetic: values from 0 to this, before any `mean` and `std` given here."""
    mean: Values | None = None
    std: Values | None = None
    dtype: Dtype | None = None
    quantize: Quantize | None = None
    """Writes a quantised model's codes, as {dtype: int8, scale: 0.00392157, zero_point: -128}."""
    layout: Order | None = None

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if sum(getattr(self, key) is not None for key in _STARTS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_STARTS[:-1])} and {_STARTS[-1]}")
        if self.env and not self.python:
            raise ValueError("env goes beside python")
        if self.seed is not None and not (self.python or self.extends):
            raise ValueError("seed goes beside python")
        if self.test_size is not None and self.timm is None:
            raise ValueError("test_size goes beside timm")
        return self

    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude={*_STARTS, "test_size", "env"}, exclude_none=True)


def recipe_spec(name: str, recipes: Mapping[str, Recipe], kind: str = "images") -> dict[str, Any]:
    """The recipe as JSON, with every `extends` followed. `kind` is the section that uses it."""
    changes: list[dict[str, Any]] = []
    seen: list[str] = []
    while name in recipes:
        if name in seen:
            raise RecipeError(f"extends goes round in a circle: {' -> '.join([*seen, name])}")
        seen.append(name)
        recipe = recipes[name]
        changes.insert(0, recipe.changes())
        if recipe.timm is not None:
            _require_no_seed(changes)
            timm = {"name": recipe.timm, "test_size": bool(recipe.test_size)}
            return {"timm": timm, "changes": changes}
        if recipe.steps is not None:
            _require_no_seed(changes)
            return {"steps": _with_defaults(recipe.steps), "changes": changes}
        model = recipe.huggingface or recipe.vocab
        if model:
            return {"huggingface": {"name": model, "kind": kind}, "options": _merged(changes)}
        if recipe.python:
            function = {"function": recipe.python, "env": recipe.env}
            return {"python": function, "options": _merged(changes)}
        name = str(recipe.extends)
    if name in AUDIO_PRESETS:
        return {"audio": name, "options": _merged(changes)}
    if name not in PRESETS:
        raise RecipeError(no_such_recipe(name, recipes).rstrip("."))
    _require_no_seed(changes)
    return {"steps": steps.to_json(PRESETS[name].recipe), "changes": changes}


def _merged(changes: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for change in changes for key, value in change.items()}


def _require_no_seed(changes: list[dict[str, Any]]) -> None:
    if "seed" in _merged(changes):
        raise RecipeError("`seed` is for a `python` recipe, and no step is random; remove it")


def why_unfit(spec: Mapping[str, Any], kind: str) -> str | None:
    """Why a dataset of that kind cannot use the recipe."""
    if has_steps(spec):
        return None if kind == "images" else "is for images"
    if "audio" in spec and kind != "audio":
        return "is for audio"
    takes = ("env", "seed") if "python" in spec else _OPTIONS[spec.get("audio", kind)]
    for key in spec["options"]:
        if key not in takes:
            return f"cannot take `{key}`; for {kind} it takes {', '.join(takes)}"
    dtypes = ("int64", "int32") if kind == "texts" else ("float32", "float16", "float64")
    if spec["options"].get("dtype", dtypes[0]) not in dtypes:
        return f"needs a `dtype` for {kind}: {' or '.join(dtypes)}"
    return None


def _with_defaults(given: list[Step]) -> list[dict[str, Any]]:
    """Pillow decodes unless told otherwise, and some defaults follow the decoder's library."""
    if not any(step.decode for step in given):
        given = [Step(decode={}), *given]
    dumped = [step.model_dump(exclude_none=True) for step in given]
    library = next(step.decode.library for step in given if step.decode)
    for [(name, keys)] in map(dict.items, dumped):
        kind = STEPS[name].syntax()[name]
        if not is_dataclass(kind):
            continue
        for key in fields(kind):
            if "from_decoder" in key.metadata:
                keys.setdefault(key.name, key.metadata["from_decoder"](library))
    return dumped


def no_such_recipe(name: str, recipes: Mapping[str, Recipe]) -> str:
    known = [*recipes, *PRESETS, *AUDIO_PRESETS]
    missing = f"there is no recipe '{name}'."
    nearest = did_you_mean(name, known)
    if re.fullmatch(r"[\w.-]+/[\w.@-]+", name) and not name.startswith("timm/"):
        return f"{missing} For a Hugging Face model, the recipe is '{{huggingface: {name}}}'."
    if re.fullmatch(r"(timm/)?[a-z]\w*[_\d]\w*(\.\w+)?", name):  # as timm names its models
        timm = f" For a timm model, the recipe is '{{timm: {name.removeprefix('timm/')}}}'."
        return missing + timm if "." in name else missing + nearest + timm
    return missing + (nearest or f" There are: {', '.join(known)}.")


def recipe_problems(recipes: Mapping[str, Recipe]) -> Iterator[str]:
    for name in recipes:
        try:
            if name in PRESETS.keys() - _LATER_PRESETS:
                raise RecipeError("a preset has this name; choose another, and use `extends`")
            resolve(recipe_spec(name, recipes))
        except RecipeError as error:
            full_stop = "" if str(error).endswith("?") else "."
            yield f"recipes.{name}: {error}{full_stop}"
