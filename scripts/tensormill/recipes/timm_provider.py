"""timm as a provider: a model's data config, its evaluation transform as steps, and its weights.

Resolving a recipe builds no model and downloads nothing. Only `load_pretrained` does.
"""

import copy
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.recipes import hub
from tensormill.recipes.presets import TO_UNIT, normalise
from tensormill.recipes.requests import ResolveRequest
from tensormill.recipes.steps import Crop, Decode, Layout, Pad, Recipe, RecipeError, Resize, Step
from tensormill.recipes.steps.base import as_tuples
from tensormill.recipes.steps.tensor import IMAGENET_MEAN, IMAGENET_STD

Json = Mapping[str, Any]
# What timm assumes of a model that says nothing.
_DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "mean": IMAGENET_MEAN,
    "std": IMAGENET_STD,
    "crop_pct": 0.875,
    "crop_mode": "center",
}
# Changes that go into the data config, from which the sizes and the border then follow.
_CONFIG_KEYS = {"filter": "interpolation", "crop_pct": "crop_pct", "crop_mode": "crop_mode"}


class Timm:
    name = "timm"

    def env(self, spec: Json) -> str:
        return "torch"

    def packages(self, spec: Json) -> dict[str, str]:
        return {"timm": "timm"}

    def request(self, spec: Json) -> dict[str, Any]:
        return dict(spec[self.name])

    def watched(self, spec: Json) -> list[Path]:
        return []

    def resolve(self, request: ResolveRequest, folder: Path) -> dict[str, Any]:
        """With the request in it, by which `tensormill recipes` finds it again."""
        return data_config(**request.spec) | {"request": request.spec}

    def versions(self, resolved_recipe: Json) -> dict[str, str]:
        return {self.name: resolved_recipe["timm"]}

    def model(self, spec: Json) -> str:
        return str(self.request(spec)["name"])

    def recipe(
        self, spec: Json, resolved_recipe: Json | None
    ) -> tuple[Recipe, list[dict[str, Any]]]:
        config, left = _with_changes(resolved_recipe or _DEFAULTS, spec)
        if min(config["input_size"][1:]) < config["crop_pct"]:
            raise RecipeError("crop_pct leaves no pixel at that size")
        return timm_recipe(config), left

    def has_transform(self, spec: Json) -> bool:
        known = {"size", "mean", "std", *_CONFIG_KEYS}
        return all(changes.keys() <= known for changes in spec["changes"])

    def transform(self, spec: Json) -> Callable[[Any], Any]:
        config, left = _with_changes(data_config(**self.request(spec)), spec)
        for changes in left:
            config |= changes
        return timm_transform(config)


def data_config(name: str, test_size: bool) -> dict[str, Any]:
    import timm.data

    pretrained = pretrained_config(name)
    config = timm.data.resolve_data_config(pretrained_cfg=pretrained, use_test_size=test_size)
    return {**config, "timm": timm.__version__}


def pretrained_config(name: str) -> dict[str, Any]:
    """The name may end in a revision of the weights, as in `resnet18.a1_in1k@main`."""
    import timm.models

    name = name.partition("@")[0]
    try:
        found = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        found = None
    if found is None:
        remedy = did_you_mean(name, timm.list_pretrained()) or " timm.list_pretrained() lists them."
        raise UserError(f"timm {timm.__version__} has no model '{name}'.{remedy}")
    return dict(found.to_dict())


def timm_transform(config: Json) -> Callable[[Any], Any]:
    from timm.data import create_transform

    settings = {key: config.get(key, default) for key, default in _DEFAULTS.items()}
    transform = create_transform(**settings)
    return lambda image: transform(image.convert("RGB"))


def timm_recipe(config: Json) -> Recipe:
    channels, height, width = config["input_size"]
    size = (height, width)
    mean, std = tuple(config["mean"]), tuple(config["std"])
    box = (math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"]))
    filter_ = config["interpolation"]
    steps: list[Step] = [Decode(color="rgb" if channels == 3 else "grey")]
    if config["crop_mode"] == "border":
        steps.append(Resize("fit", box, filter_, rounding="half-even", divide=True))
        steps.append(Pad(size, value=tuple(round(255 * value) for value in mean)))
    else:
        if config["crop_mode"] == "squash":
            steps.append(Resize("stretch", box, filter_))
        elif box[0] == box[1]:
            steps.append(Resize("short-side", box, filter_))
        else:
            steps.append(Resize("cover", box, filter_, rounding="half-even", divide=True))
        if box[0] < height or box[1] < width:  # torchvision's crop pads with black
            steps.append(Pad(size))
    return (*steps, Crop(size), *TO_UNIT, *normalise(mean, std), Layout("chw"))


def _with_changes(own_config: Json, spec: Json) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The data config after the changes that are its own, and the changes that are left."""
    config = dict(own_config)
    left = [as_tuples(changes) for changes in spec["changes"]]
    for changes in left:
        for key, config_key in _CONFIG_KEYS.items():
            if key in changes:
                config[config_key] = changes.pop(key)
        if "size" in changes:
            config["input_size"] = (config["input_size"][0], *changes.pop("size"))
        if "mean" in changes and 0 <= min(changes["mean"]) <= max(changes["mean"]) <= 1:
            config["mean"] = changes["mean"]  # it is the border's colour too
    return config, left


class PretrainedModel(NamedTuple):
    module: Any
    revision: str | None  # None for the few models that are not on the hub
    sha256: str  # of its weights


def load_pretrained(
    name: str, *, with_classifier: bool, earlier_results: Sequence[Path] = ()
) -> PretrainedModel:
    """`name` may end in a revision. The first of `earlier_results` that used it decides one."""
    import timm

    architecture, _, named_revision = name.partition("@")
    repository = pretrained_config(architecture).get("hf_hub_id")
    if named_revision and not repository:
        raise UserError(f"{architecture} is not on the hub, so it has no revisions. Remove the @.")
    recorded = next(hub.recorded_models(name, earlier_results), None)
    try:
        revision = hub.commit_of(repository, named_revision, recorded) if repository else None
        source = {"hf_hub_id": f"{repository}@{revision}"} if revision else None
        module = timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay=source)
    except Exception as error:  # the hub's errors can hold addresses with tokens, so only the kind
        cause = type(error).__name__
        if recorded and recorded.revision:
            raise hub.unavailable(name, recorded, cause) from None
        raise UserError(
            f"the weights of {name} could not be loaded ({cause}). Check the network, or set "
            "HF_ENDPOINT to a mirror, or export the model and give it as `onnx`."
        ) from None
    if repository and recorded and not recorded.revision:
        _require_recorded_weights(name, module, recorded)
    if not with_classifier:
        module.reset_classifier(0)
    return PretrainedModel(module.eval(), revision, _weights_digest(module))


def _require_recorded_weights(name: str, module: Any, recorded: hub.RecordedModel) -> None:
    """Earlier releases recorded only a digest, which left out the classifier if the task did."""
    if _weights_digest(module) == recorded.sha256:
        return
    headless = copy.deepcopy(module)
    headless.reset_classifier(0)
    if _weights_digest(headless) != recorded.sha256:
        raise UserError(
            f"the weights of {name} on the hub are no longer those that {recorded.result} was made "
            f"with. {hub.how_to_move(name)}"
        )


def _weights_digest(module: Any) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()
