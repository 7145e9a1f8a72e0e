"""The `recipes` section."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BeforeValidator, Field, FiniteFloat, create_model, model_validator

from tensormill.config.fields import ANY_CASE, Count, Name, Section
from tensormill.core.phrases import did_you_mean
from tensormill.recipes import steps
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import STEPS, RecipeError, base, pad, resize, state

MAX_SIDE = 16_384
MAX_STEPS = 32
# For models made at run time. Searching for their source would add 0.4 s to every start.
_NO_SOURCE = {"use_attribute_docstrings": False}


def _both_sides(value: Any) -> Any:
    if isinstance(value, str) and "x" in value.lower():
        raise ValueError(f"'{value}' could be either way round; write [HEIGHT, WIDTH]")
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("expected one number, or [HEIGHT, WIDTH]")
    return value if isinstance(value, list | tuple) else (value, value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


def _as_number(value: Any) -> Any:
    return int(value) if value in ("1", "255") else value


Side = Annotated[Count, Field(le=MAX_SIDE)]
Size = Annotated[
    tuple[Side, Side], BeforeValidator(_both_sides, json_schema_input_type=int | tuple[int, int])
]
Values = Annotated[
    tuple[FiniteFloat, ...],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=float | list[float]),
]
Library = Annotated[base.Library, ANY_CASE]
Color = Annotated[state.Color, ANY_CASE]
Filter = Annotated[resize.Filter, ANY_CASE]
Rule = Annotated[resize.Rule, ANY_CASE]
Rounding = Annotated[base.Rounding, ANY_CASE]
Anchor = Annotated[pad.Anchor, ANY_CASE]
Dtype = Annotated[state.Dtype, ANY_CASE]
Order = Annotated[state.Order, ANY_CASE]


def _validated(kind: Any) -> Any:
    """The config's form of a type that a step declares. A step with keys becomes a section."""
    if isinstance(kind, type) and is_dataclass(kind):
        keys: dict[str, Any] = {}
        for key in fields(kind):
            value, default = _validated(key.type), ... if key.default is MISSING else key.default
            if "from_decoder" in key.metadata:
                value, default = value | None, None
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
    """Starts from one of `extends`, `timm` and `steps`. The other keys change it."""

    extends: Name | None = None
    """A preset, or another of these recipes."""
    timm: str | None = None
    """A pretrained timm model, whose evaluation settings are taken."""
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)] | None = None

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
    scale: Annotated[Literal[1, 255], BeforeValidator(_as_number)] | None = None
    """Replaces the arithmetic: values from 0 to this, before any `mean` and `std` given here."""
    mean: Values | None = None
    std: Values | None = None
    dtype: Dtype | None = None
    layout: Order | None = None

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if [self.extends, self.timm, self.steps].count(None) != 2:
            raise ValueError("give exactly one of extends, timm and steps")
        if self.test_size is not None and self.timm is None:
            raise ValueError("test_size goes beside timm")
        return self

    def changes(self) -> dict[str, Any]:
        starts = {"extends", "timm", "steps", "test_size"}
        return self.model_dump(exclude=starts, exclude_none=True)


def recipe_spec(name: str, recipes: Mapping[str, Recipe]) -> dict[str, Any]:
    """The JSON from which `resolve` makes the steps, with every `extends` followed."""
    changes: list[dict[str, Any]] = []
    seen: list[str] = []
    while name in recipes:
        if name in seen:
            raise RecipeError(f"extends goes round in a circle: {' -> '.join([*seen, name])}")
        seen.append(name)
        recipe = recipes[name]
        changes.insert(0, recipe.changes())
        if recipe.timm is not None:
            timm = {"name": recipe.timm, "test_size": bool(recipe.test_size)}
            return {"timm": timm, "changes": changes}
        if recipe.steps is not None:
            return {"steps": _with_defaults(recipe.steps), "changes": changes}
        name = str(recipe.extends)
    if name not in PRESETS:
        raise RecipeError(no_such_recipe(name, recipes).rstrip("."))
    return {"steps": steps.to_json(PRESETS[name].recipe), "changes": changes}


def _with_defaults(given: list[Step]) -> list[dict[str, Any]]:
    """Pillow decodes unless told otherwise, and some defaults follow the decoder's library."""
    if not any(step.decode for step in given):
        given = [Step(decode={}), *given]
    listed = [step.model_dump(exclude_none=True) for step in given]
    library = next(step.decode.library for step in given if step.decode)
    for [(name, keys)] in map(dict.items, listed):
        kind = STEPS[name].syntax()[name]
        for key in fields(kind) if is_dataclass(kind) else ():
            if default := key.metadata.get("from_decoder"):
                keys.setdefault(key.name, default(library))
    return listed


def no_such_recipe(name: str, recipes: Mapping[str, Recipe]) -> str:
    known = [*recipes, *PRESETS]
    return f"there is no recipe '{name}'." + (
        did_you_mean(name, known) or f" There are: {', '.join(known)}."
    )


def recipe_problems(recipes: Mapping[str, Recipe]) -> Iterator[str]:
    for name in recipes:
        try:
            if name in PRESETS:
                raise RecipeError("a preset has this name; choose another, and use `extends`")
            resolve(recipe_spec(name, recipes))
        except RecipeError as error:
            yield f"recipes.{name}: {error}{'' if str(error).endswith('?') else '.'}"
