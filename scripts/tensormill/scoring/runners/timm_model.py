"""A pretrained timm model, as a classifier or as a maker of embeddings."""

import hashlib
from typing import Any

import timm
import torch

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.recipes.timm_provider import data_config, pretrained_config, timm_recipe
from tensormill.recipes.values import ValueMap
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.runners.predict import Model, misfit


def load_timm(name: str, export: ScoredExport, classifies: bool) -> Model:
    config = pretrained_config(name)
    if classifies and not config.get("num_classes"):
        raise UserError(f"{name} has no classifier, so it cannot be scored. Name a fine-tuned one.")
    _require_fit(name, config, export)  # before any download
    try:
        model = timm.create_model(name, pretrained=True).eval()
    except Exception as error:  # the hub's errors can hold addresses with tokens, so only the kind
        raise UserError(
            f"the weights of {name} could not be loaded ({type(error).__name__}). Check the "
            "network, or set HF_ENDPOINT to a mirror, or export the model and give it as `onnx`."
        ) from None
    if not classifies:
        model.reset_classifier(0)
    weights = hashlib.sha256()
    for value in model.state_dict().values():
        weights.update(value.contiguous().numpy().tobytes())

    def run(batch: Any) -> Any:
        with torch.inference_mode():
            return [model(torch.from_numpy(*batch.values())).numpy()]

    versions = {"timm": timm.__version__, "torch": str(torch.__version__)}
    return Model(name, ["output"], run, versions, weights.hexdigest())


def _require_fit(name: str, config: dict[str, Any], export: ScoredExport) -> None:
    own_shapes = {one.shapes for one in export.samples}
    shapes = [tuple(config[key]) for key in ("input_size", "test_input_size") if config.get(key)]
    is_one_input = len(own_shapes) == 1 and [*export.dtypes.values()] == ["float32"]
    if not is_one_input or export.samples[0].shapes[0] not in shapes:
        wanted = " or ".join(dict.fromkeys("x".join(map(str, shape)) for shape in shapes))
        raise misfit(name, f"float32 {wanted}", export)
    own = ValueMap.of(timm_recipe(data_config(name, test_size=False)))
    if not isinstance(export, ImageExport):
        return
    if export.kind.color == "bgr" or not own.is_near(export.values, levels=1):
        say(
            f"{name} expects RGB with mean {list(config['mean'])} and std {list(config['std'])}, "
            f"which {export.folder} does not have. The recipe {{timm: {name}}} does."
        )
