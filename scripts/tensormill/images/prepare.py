"""What must be settled before an export writes anything: its steps, and room on the disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.records import read_json, write_json
from tensormill.images.listing import Listing
from tensormill.recipes.check import check
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import Recipe, RecipeError, from_json, to_json
from tensormill.recipes.timm_steps import TIMM_DEFAULTS

RECIPE, TIMM_SETTINGS = "recipe.json", "timm.json"


def prepare_export(
    listing: Listing,
    out: Path,
    name: str,
    spec: Mapping[str, Any],
    timm: Mapping[str, Any] | None,
    with_npy: bool,
) -> None:
    try:
        recipe = resolve(spec, timm or TIMM_DEFAULTS)
    except RecipeError as error:
        raise UserError(f"{name}: {error}.") from None
    kind = check(recipe)
    out.mkdir(parents=True, exist_ok=True)
    if kind.size:
        task = f"{name}: exporting {listing.count:,} images as {kind}"
        require_room(out, listing.count * kind.bytes(kind.size) * (1 + with_npy), task)
    versions = {"timm": timm["timm"]} if timm else {}
    write_json(out / RECIPE, {"steps": to_json(recipe), "versions": versions})


def read_recipe(folder: Path) -> Recipe:
    return from_json(read_json(folder / RECIPE)["steps"])
