"""Following a recipe with no image: what it gives, or why it cannot work."""

from tensormill.recipes.steps import Aipp, Decode, Layout, Recipe, RecipeError, Windows, find
from tensormill.recipes.steps.base import ValueStep
from tensormill.recipes.steps.state import Bounds, TensorKind

__all__ = ["TensorKind", "check"]


def check(recipe: Recipe) -> TensorKind:
    """Raise a RecipeError if no image, or not every image, could go through."""
    kinds = [type(step) for step in recipe if not isinstance(step, Aipp)]
    if not isinstance(recipe[0], Decode) or kinds.count(Decode) > 1:
        raise RecipeError("decode comes once, as the first step")
    if kinds[-1] is not Layout or kinds.count(Layout) > 1:
        raise RecipeError("end the steps with one `layout: chw` or `layout: hwc`")
    after = kinds[kinds.index(Windows) + 1 : -1] if Windows in kinds else []
    if not all(issubclass(kind, ValueStep) for kind in after):
        raise RecipeError("windows comes once, after every resize, crop and pad")
    bounds = Bounds(recipe[0].color, find(recipe, Layout)[0].order)
    for step in recipe:
        try:
            step.check(bounds)
            bounds.checked_range()
        except RecipeError as error:
            raise RecipeError(f"{next(iter(step.to_json()))}: {error}") from None
    if find(recipe[:-1], Aipp):
        raise RecipeError("aipp comes once, after the layout")
    return bounds.kind()
