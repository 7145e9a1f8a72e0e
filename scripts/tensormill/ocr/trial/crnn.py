"""PaddleOCR's CRNN, with Paddle alone. The layers have its names, so that its weights load."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from tensormill.ocr.trial.protocol import CrnnSpec, ModelVariant, TrialError, TrialRequest

_RELU = functional.relu
_SWISH = functional.hardswish
_DEFAULT_RATE = 0.001


class _Block(NamedTuple):
    kernel: int
    inner_width: int
    outer_width: int
    has_gate: bool  # of squeeze and excitation
    activation: Any


# MobileNetV3's blocks, in stages that each open with a stride.
_STAGES = {
    "small": (
        [
            _Block(3, 16, 16, has_gate=True, activation=_RELU),
        ],
        [
            _Block(3, 72, 24, has_gate=False, activation=_RELU),
            _Block(3, 88, 24, has_gate=False, activation=_RELU),
        ],
        [
            _Block(5, 96, 40, has_gate=True, activation=_SWISH),
            _Block(5, 240, 40, has_gate=True, activation=_SWISH),
            _Block(5, 240, 40, has_gate=True, activation=_SWISH),
            _Block(5, 120, 48, has_gate=True, activation=_SWISH),
            _Block(5, 144, 48, has_gate=True, activation=_SWISH),
        ],
        [
            _Block(5, 288, 96, has_gate=True, activation=_SWISH),
            _Block(5, 576, 96, has_gate=True, activation=_SWISH),
            _Block(5, 576, 96, has_gate=True, activation=_SWISH),
        ],
    ),
    "large": (
        [
            _Block(3, 16, 16, has_gate=False, activation=_RELU),
        ],
        [
            _Block(3, 64, 24, has_gate=False, activation=_RELU),
            _Block(3, 72, 24, has_gate=False, activation=_RELU),
        ],
        [
            _Block(5, 72, 40, has_gate=True, activation=_RELU),
            _Block(5, 120, 40, has_gate=True, activation=_RELU),
            _Block(5, 120, 40, has_gate=True, activation=_RELU),
            _Block(3, 240, 80, has_gate=False, activation=_SWISH),
            _Block(3, 200, 80, has_gate=False, activation=_SWISH),
            _Block(3, 184, 80, has_gate=False, activation=_SWISH),
            _Block(3, 184, 80, has_gate=False, activation=_SWISH),
            _Block(3, 480, 112, has_gate=True, activation=_SWISH),
            _Block(3, 672, 112, has_gate=True, activation=_SWISH),
        ],
        [
            _Block(5, 672, 160, has_gate=True, activation=_SWISH),
            _Block(5, 960, 160, has_gate=True, activation=_SWISH),
            _Block(5, 960, 160, has_gate=True, activation=_SWISH),
        ],
    ),
}


class CrnnTrainer:
    """It leaves out augmentation, and steps with plain Adam at the config's learning rate."""

    def __init__(self, request: TrialRequest, variant: ModelVariant) -> None:
        assert request.crnn
        self._examples = request.examples
        self._document = variant.document
        self.model = Crnn(request.crnn, variant.out_channels)

    def loader(self) -> Any:
        words = _Words(self._examples)
        size = self._document["Train"]["loader"]["batch_size_per_card"]
        sampler = paddle.io.DistributedBatchSampler(words, size, shuffle=True)
        return paddle.io.DataLoader(words, batch_sampler=sampler)

    def optimizer(self, batches: int) -> Any:
        schedule = self._document["Optimizer"].get("lr")
        rate = schedule.get("learning_rate") if isinstance(schedule, dict) else None
        rate = float(rate) if isinstance(rate, (int, float)) else _DEFAULT_RATE
        return paddle.optimizer.Adam(rate, parameters=self.model.parameters())

    def forward(self, model: Any, batch: list[Any]) -> tuple[Any, Any]:
        images, labels, lengths = batch
        logits = model(images)
        steps = paddle.full([len(images)], logits.shape[1], "int64")
        losses = paddle.nn.functional.ctc_loss(
            logits.transpose([1, 0, 2]), labels, steps, lengths, reduction="none"
        )
        return logits, losses.mean()


class _Words(paddle.io.Dataset):  # type: ignore[misc]
    def __init__(self, examples: list[tuple[Any, list[int]]]) -> None:
        self._examples = examples
        self._longest = max(len(label) for _, label in examples)

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> tuple[Any, Any, Any]:
        image, label = self._examples[index]
        classes = np.zeros(self._longest, np.int32)
        classes[: len(label)] = label
        return image, classes, np.array(len(label), np.int64)


class Crnn(nn.Layer):  # type: ignore[misc]
    def __init__(self, spec: CrnnSpec, classes: int) -> None:
        super().__init__()
        self.backbone, width = _backbone(spec)
        self.neck, width = _neck(spec, width)
        if spec.middle is None:
            self.head = _named(fc=nn.Linear(width, classes))
        else:
            self.head = _named(
                fc1=nn.Linear(width, spec.middle), fc2=nn.Linear(spec.middle, classes)
            )

    def forward(self, images: Any) -> Any:
        """Batch x time x classes: logits in training, and else probabilities."""
        features = self.backbone(images)
        if features.shape[2] != 1:
            raise TrialError(
                f"images {images.shape[2]} high leave the backbone {features.shape[2]} high, and "
                "the neck needs 1. A height of 32 goes with strides of [1, 2, 2, 2]."
            )
        logits = self.head(self.neck(features.squeeze(2).transpose([0, 2, 1])))
        return logits if self.training else functional.softmax(logits, axis=2)


class _Convolution(nn.Layer):  # type: ignore[misc]
    def __init__(
        self, before: int, after: int, kernel: int, activation: Any, **options: Any
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2D(
            before, after, kernel, padding=kernel // 2, bias_attr=False, **options
        )
        self.bn = nn.BatchNorm2D(after)
        self._activation = activation

    def forward(self, values: Any) -> Any:
        values = self.bn(self.conv(values))
        return self._activation(values) if self._activation else values


class _Gate(nn.Layer):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2D(width, width // 4, 1)
        self.conv2 = nn.Conv2D(width // 4, width, 1)

    def forward(self, values: Any) -> Any:
        opening = self.conv2(_RELU(self.conv1(values.mean([2, 3], keepdim=True))))
        return values * functional.hardsigmoid(opening, slope=0.2)  # the paper's slope is 1/6


class _Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, values: Any) -> Any:
        return values + super().forward(values)


class _BiLstm(nn.Layer):  # type: ignore[misc]
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, hidden, num_layers=2, direction="bidirectional")

    def forward(self, values: Any) -> Any:
        outputs, _ = self.lstm(values)
        return outputs


def _backbone(spec: CrnnSpec) -> tuple[Any, int]:
    stem = _scaled(16, spec)
    width = stem
    blocks: list[Any] = []
    for stage, stage_stride in zip(_STAGES[spec.size], spec.strides):  # noqa: B905
        for index, block in enumerate(stage):
            stride: int | tuple[int, int]
            if index > 0:
                stride = 1
            elif spec.size == "large" and not blocks:
                stride = stage_stride
            else:  # it shrinks the height alone, and rules out a skip connection even if it is 1
                stride = (stage_stride, 1)
            blocks.append(_inverted_residual(block, width, stride, spec))
            width = _scaled(block.outer_width, spec)
    last = _scaled(block.inner_width, spec)
    backbone = _named(
        conv1=_Convolution(spec.channels, stem, 3, _SWISH, stride=2),
        blocks=nn.Sequential(*blocks),
        conv2=_Convolution(width, last, 1, _SWISH),
        pool=nn.MaxPool2D(2),
    )
    return backbone, last


def _inverted_residual(
    block: _Block, width: int, stride: int | tuple[int, int], spec: CrnnSpec
) -> Any:
    inner = _scaled(block.inner_width, spec)
    outer = _scaled(block.outer_width, spec)
    layers: dict[str, Any] = {
        "expand_conv": _Convolution(width, inner, 1, block.activation),
        "bottleneck_conv": _Convolution(
            inner, inner, block.kernel, block.activation, stride=stride, groups=inner
        ),
    }
    if block.has_gate and spec.has_gates:
        layers["mid_se"] = _Gate(inner)
    layers["linear_conv"] = _Convolution(inner, outer, 1, activation=None)
    if stride == 1 and width == outer:
        return _Residual(*layers.items())
    return _named(**layers)


def _neck(spec: CrnnSpec, width: int) -> tuple[Any, int]:
    if spec.encoder == "rnn":
        return _named(encoder=_BiLstm(width, spec.hidden)), 2 * spec.hidden
    if spec.encoder == "fc":
        return _named(encoder=_named(fc=nn.Linear(width, spec.hidden))), spec.hidden
    return nn.Identity(), width


def _named(**layers: Any) -> Any:
    return nn.Sequential(*layers.items())


def _scaled(width: int, spec: CrnnSpec) -> int:
    """To the nearest multiple of 8, but never more than a tenth down."""
    exact = width * spec.scale
    nearest = max(1, int(exact / 8 + 0.5)) * 8
    return nearest + 8 if nearest < 0.9 * exact else nearest
