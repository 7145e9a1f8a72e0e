"""Compares recipes with timm and torchvision themselves. Answers {case: [ours, theirs]} digests."""

import hashlib
import json
import sys
from pathlib import Path

import timm
import torchvision
from PIL import Image
from timm.data import create_transform, resolve_data_config
from timm.models import get_pretrained_cfg
from torchvision import transforms

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

from tensormill.recipes.apply import apply
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.resolve import resolve
from tensormill.recipes.timm_provider import data_config

question = json.loads(Path(sys.argv[1]).read_text())
TIMM_NAMES = {"filter": "interpolation"}


def digests(recipe, transform):
    ours, theirs = hashlib.sha256(), hashlib.sha256()
    for path in question["images"]:
        with open(path, "rb") as file:
            ours.update(apply(recipe, file, 10**9).tensor.tobytes())
        theirs.update(transform(Image.open(path).convert("RGB")).numpy().tobytes())
    return ours.hexdigest(), theirs.hexdigest()


def timm_case(name, changes, test_size=False):
    config = resolve_data_config(
        pretrained_cfg=get_pretrained_cfg(name).to_dict(), use_test_size=test_size
    )
    config |= {TIMM_NAMES.get(key, key): value for key, value in changes.items() if key != "size"}
    if "size" in changes:
        config["input_size"] = (3, *changes["size"])
    recipe = resolve({"timm": name, "changes": [changes]}, data_config(name, test_size))
    return digests(recipe, create_transform(**config))


by_settings = {}
for name in timm.list_pretrained():
    settings = resolve_data_config(pretrained_cfg=get_pretrained_cfg(name).to_dict())
    by_settings.setdefault(str(settings), name)
models = {name: timm_case(name, {}) for name in by_settings.values()}
others = {str(changes): timm_case("resnet18.a1_in1k", changes) for changes in question["changes"]}
others["test size"] = timm_case("resnet18.a1_in1k", {}, test_size=True)
others["torchvision"] = digests(
    PRESETS["torchvision"].recipe, torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
)
others["aipp"] = digests(
    PRESETS["aipp"].recipe,
    transforms.Compose(
        [
            *(transforms.Resize(256), transforms.CenterCrop(256), transforms.PILToTensor()),
            lambda tensor: tensor.permute(1, 2, 0),
        ]
    ),
)
Path(sys.argv[2]).write_text(json.dumps({"models": models, "others": others}))
