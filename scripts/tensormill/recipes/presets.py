"""The recipes that come with tensormill."""

import struct
from dataclasses import dataclass

from tensormill.recipes.steps import (
    Aipp,
    Arithmetic,
    Cast,
    Crop,
    Decode,
    Layout,
    Pad,
    Recipe,
    Resize,
    Values,
)
from tensormill.recipes.steps.tensor import IMAGENET_MEAN, IMAGENET_STD

DEFAULT_PRESET = "tresnet"
# Dividing, because multiplying by 1/255 changes 126 of the 256 values.
TO_UNIT = (Cast("float32"), Arithmetic("divide", (255,)))


@dataclass(frozen=True)
class Preset:
    purpose: str
    recipe: Recipe


def normalise(mean: Values, std: Values) -> Recipe:
    return Arithmetic("subtract", mean), Arithmetic("divide", std)


def reciprocals(values: Values) -> Values:
    """As mmcv takes them: of the float32 value, in float64."""
    return tuple(1 / struct.unpack("f", struct.pack("f", value))[0] for value in values)


_CHW = Layout("chw")
_SHORT_256 = (Decode(), Resize("short-side", (256, 256)))
_OPENCV = Decode("opencv", exif=True)

PRESETS = {
    "tresnet": Preset(
        "TResNet, as timm evaluates it", (*_SHORT_256, Crop((224, 224)), *TO_UNIT, _CHW)
    ),
    "torchvision": Preset(
        "torchvision's ImageNet classifiers with their V1 weights",
        (*_SHORT_256, Crop((224, 224)), *TO_UNIT, *normalise(IMAGENET_MEAN, IMAGENET_STD), _CHW),
    ),
    "inception": Preset(
        "Inception, as the Ascend model zoo evaluates it",
        (
            *(Decode(), Resize("short-side", (342, 342)), Crop((299, 299), "floor")),
            *(*TO_UNIT, *normalise((0.5,), (0.5,)), _CHW),
        ),
    ),
    "aipp": Preset(
        "raw pixels for an Ascend model compiled with the aipp.cfg beside them",
        (*_SHORT_256, Crop((256, 256)), Layout("hwc"), Aipp((224, 224))),
    ),
    "mlperf-resnet50": Preset(
        "MLPerf Inference's ResNet-50",
        (
            *(_OPENCV, Resize("short-side", (256, 256), "area", "opencv")),
            *(Crop((224, 224), "floor"), Cast("float32")),
            *(Arithmetic("subtract", (123.68, 116.78, 103.94)), _CHW),
        ),
    ),
    "yolo": Preset(
        "YOLO's letterbox",
        (
            *(_OPENCV, Resize("fit", (640, 640), "bilinear", "opencv", "half-even")),
            *(Pad((640, 640), value=(114,)), *TO_UNIT, _CHW),
        ),
    ),
    "mmdet": Preset(
        "MMDetection models, as the Ascend model zoo evaluates them",
        (
            *(_OPENCV, Resize("fit", (1216, 1216), "bilinear", "opencv", "half-up")),
            *(Cast("float32"), Arithmetic("subtract", (123.675, 116.28, 103.53))),
            *(
                Arithmetic("multiply", reciprocals((58.395, 57.12, 57.375))),
                Pad((1216, 1216)),
                _CHW,
            ),
        ),
    ),
    "ppocr-rec": Preset(
        "PP-OCR text recognition, v3 and later",
        (
            Decode("opencv", "bgr", exif=True),
            Resize("height", (48, 320), "bilinear", "opencv", "ceil"),
            *(*TO_UNIT, *normalise((0.5,), (0.5,)), Pad((48, 320), anchor="top-left"), _CHW),
        ),
    ),
}
