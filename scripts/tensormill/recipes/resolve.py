"""From a recipe as the config gives it to its steps.

A `spec` is JSON: `steps` or a provider to start from, and the `changes` of each `extends` in turn.
"""

from tensormill.recipes.changes import changed
from tensormill.recipes.check import check
from tensormill.recipes.providers import Json, has_steps, provider_of, step_provider_of
from tensormill.recipes.steps import Recipe, RecipeError, from_json, uses
from tensormill.recipes.steps.base import as_tuples


def resolve(spec: Json, resolved_recipe: Json | None = None) -> Recipe:
    """With no `resolved_recipe`, a provider's steps are typical ones, to find mistakes early.

    There are none if the provider's own code makes the tensors.
    """
    if not has_steps(spec):
        return ()
    if provider := step_provider_of(spec):
        recipe, all_changes = provider.recipe(spec, resolved_recipe)
    else:
        recipe, all_changes = from_json(spec["steps"]), spec["changes"]
        if any(changes.keys() & {"crop_pct", "crop_mode"} for changes in all_changes):
            raise RecipeError("crop_pct and crop_mode are for timm recipes; use `resize` or `rule`")
        check(recipe)
    for changes in all_changes:
        recipe = changed(recipe, as_tuples(changes))
    check(recipe)
    return recipe


def required_packages(spec: Json) -> dict[str, str]:
    """Module -> pip package, for what the recipe needs beyond tensormill's own dependencies."""
    recipe = resolve(spec)
    packages = {}
    if uses(recipe, "opencv"):
        packages["cv2"] = "opencv-python-headless"
    if uses(recipe, "tensorflow"):
        packages["tensorflow"] = "tensorflow"
    if "audio" in spec or spec.get("huggingface", {}).get("kind") == "audio":
        packages |= {"soundfile": "soundfile", "soxr": "soxr"}
    if spec.get("audio") == "log-mel":
        packages["transformers"] = "transformers"
    if spec.get("audio") == "fbank":
        packages["kaldi_native_fbank"] = "kaldi-native-fbank"
    if provider := provider_of(spec):
        packages |= provider.packages(spec)
    return packages
