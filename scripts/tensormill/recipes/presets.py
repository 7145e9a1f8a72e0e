"""The recipes that come with tensormill."""

from dataclasses import dataclass

from tensormill.recipes.steps import (
    Aipp,
    Arithmetic,
    Cast,
    CentralCrop,
    Crop,
    Decode,
    Layout,
    Pad,
    Recipe,
    Resize,
    Values,
)
from tensormill.recipes.steps.base import as_float32
from tensormill.recipes.steps.tensor import IMAGENET_MEAN, IMAGENET_STD

DEFAULT_PRESET = "tresnet"
AUDIO_PRESETS = {
    "waveform": "float32 samples from -1 to 1, mono, at 16 kHz",
    "log-mel": "Whisper's 80 log-mel bands, for 30 s at a time",
    "fbank": "Kaldi's 80 log-mel bands, for a frame every 10 ms",
}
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
    return tuple(1 / as_float32(value) for value in values)


_CHW = Layout("chw")
_SHORT_256 = Resize("short-side", (256, 256))
_OPENCV = Decode("opencv", exif=True)
_SUBTRACT_VGG_MEAN = Arithmetic("subtract", (123.68, 116.78, 103.94))

PRESETS = {
    "tresnet": Preset(
        "TResNet, as timm evaluates it", (Decode(), _SHORT_256, Crop((224, 224)), *TO_UNIT, _CHW)
    ),
    "torchvision": Preset(
        "torchvision's ImageNet classifiers with their V1 weights",
        (
            Decode(),
            _SHORT_256,
            Crop((224, 224)),
            *TO_UNIT,
            *normalise(IMAGENET_MEAN, IMAGENET_STD),
            _CHW,
        ),
    ),
    "inception": Preset(
        "Inception V4, as the Ascend model zoo evaluates it",
        (
            Decode(),
            Resize("short-side", (342, 342)),
            Crop((299, 299), "floor"),
            *TO_UNIT,
            *normalise((0.5,), (0.5,)),
            _CHW,
        ),
    ),
    "aipp": Preset(
        "raw pixels for an Ascend model compiled with the aipp.cfg beside them",
        (Decode(), _SHORT_256, Crop((256, 256)), Layout("hwc"), Aipp((224, 224))),
    ),
    "mlperf-resnet50": Preset(
        "MLPerf Inference's ResNet-50",
        (
            _OPENCV,
            Resize("short-side", (256, 256), "area", "opencv"),
            Crop((224, 224), "floor"),
            Cast("float32"),
            _SUBTRACT_VGG_MEAN,
            _CHW,
        ),
    ),
    "tf-resnet50": Preset(
        "the ResNet-50 of TensorFlow's official models",
        (
            Decode("tensorflow"),
            Resize("short-side", (256, 256), "tf1-bilinear", "tensorflow"),
            Crop((224, 224), "floor"),
            Cast("float32"),
            _SUBTRACT_VGG_MEAN,
            Layout("hwc"),
        ),
    ),
    "tf-inception": Preset(
        "TF-Slim's Inception, and with `size: 224` its MobileNet",
        (
            Decode("tensorflow"),
            Cast("float32"),
            Arithmetic("multiply", (1 / 255,)),
            CentralCrop(0.875),
            Resize("stretch", (299, 299), "tf1-bilinear", "tensorflow"),
            Arithmetic("subtract", (0.5,)),
            Arithmetic("multiply", (2,)),
            Layout("hwc"),
        ),
    ),
    "yolo": Preset(
        "YOLO's letterbox",
        (
            _OPENCV,
            Resize("fit", (640, 640), "bilinear", "opencv", "half-even"),
            Pad((640, 640), value=(114,)),
            *TO_UNIT,
            _CHW,
        ),
    ),
    "yolox": Preset(
        "YOLOX; with `size: 416`, its Nano and Tiny",
        (
            Decode("opencv", "bgr", exif=True),
            Resize("fit", (640, 640), "bilinear", "opencv", "floor"),
            Pad((640, 640), anchor="top-left", value=(114,)),
            Cast("float32"),
            _CHW,
        ),
    ),
    "mmdet": Preset(
        "MMDetection models, as the Ascend model zoo evaluates them",
        (
            _OPENCV,
            Resize("fit", (1216, 1216), "bilinear", "opencv", "half-up"),
            Cast("float32"),
            Arithmetic("subtract", (123.675, 116.28, 103.53)),
            Arithmetic("multiply", reciprocals((58.395, 57.12, 57.375))),
            Pad((1216, 1216)),
            _CHW,
        ),
    ),
    "ppocr-det": Preset(
        "PaddleOCR's DB text detectors, as it evaluates them on ICDAR 2015",
        (
            Decode("opencv", "bgr", exif=True),
            Resize("stretch", (736, 1280), "bilinear", "opencv", multiple=32),
            Cast("float32"),
            Arithmetic("multiply", (1 / 255,)),
            *normalise(IMAGENET_MEAN, IMAGENET_STD),  # in RGB's order, though the pixels are BGR
            _CHW,
        ),
    ),
    "ppocr-rec": Preset(
        "PP-OCR text recognition, v3 and later",
        (
            Decode("opencv", "bgr", exif=True),
            Resize("height", (48, 320), "bilinear", "opencv", "ceil"),
            *TO_UNIT,
            *normalise((0.5,), (0.5,)),
            Pad((48, 320), anchor="top-left"),
            _CHW,
        ),
    ),
}
