"""PaddleOCR's CRNN. The layers have its names, so that its weights load."""

from __future__ import annotations

from typing import Any

from paddle import nn
from paddle.nn import functional

from tensormill.ocr.trial.errors import TrialError
from tensormill.ocr.trial.request import CrnnSpec

# MobileNetV3's blocks, in stages that each open with a stride: the kernel, the widths inside and
# after the block, whether it has a squeeze-excite gate, and its activation.
_RELU, _SWISH = functional.relu, functional.hardswish
_STAGES = {
    "small": (
        [(3, 16, 16, True, _RELU)],
        [(3, 72, 24, False, _RELU), (3, 88, 24, False, _RELU)],
        [(5, inner, 40, True, _SWISH) for inner in (96, 240, 240)]
        + [(5, inner, 48, True, _SWISH) for inner in (120, 144)],
        [(5, inner, 96, True, _SWISH) for inner in (288, 576, 576)],
    ),
    "large": (
        [(3, 16, 16, False, _RELU)],
        [(3, inner, 24, False, _RELU) for inner in (64, 72)],
        [(5, inner, 40, True, _RELU) for inner in (72, 120, 120)]
        + [(3, inner, 80, False, _SWISH) for inner in (240, 200, 184, 184)]
        + [(3, inner, 112, True, _SWISH) for inner in (480, 672)],
        [(5, inner, 160, True, _SWISH) for inner in (672, 960, 960)],
    ),
}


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
        self._activation = activation or (lambda values: values)

    def forward(self, values: Any) -> Any:
        return self._activation(self.bn(self.conv(values)))


class _Gate(nn.Layer):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2D(width, width // 4, 1), nn.Conv2D(width // 4, width, 1)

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
        return self.lstm(values)[0]


def _backbone(spec: CrnnSpec) -> tuple[Any, int]:
    stem = width = _scaled(16, spec)
    blocks: list[Any] = []
    for stage, stride in zip(_STAGES[spec.size], spec.strides):  # noqa: B905
        for place, (kernel, inner, outer, has_gate, activation) in enumerate(stage):
            inner, outer = _scaled(inner, spec), _scaled(outer, spec)
            # A stride shrinks the height alone, and rules out a skip connection even when it is 1.
            # Large's first block is the exception to both.
            is_square = spec.size == "large" and not blocks
            step = 1 if place else stride if is_square else (stride, 1)
            layers = {
                "expand_conv": _Convolution(width, inner, 1, activation),
                "bottleneck_conv": _Convolution(
                    inner, inner, kernel, activation, stride=step, groups=inner
                ),
                **({"mid_se": _Gate(inner)} if has_gate and spec.has_gates else {}),
                "linear_conv": _Convolution(inner, outer, 1, None),
            }
            kind = _Residual if step == 1 and width == outer else nn.Sequential
            blocks.append(kind(*layers.items()))
            width = outer
    last = _scaled(_STAGES[spec.size][-1][-1][1], spec)
    backbone = _named(
        conv1=_Convolution(spec.channels, stem, 3, _SWISH, stride=2),
        blocks=nn.Sequential(*blocks),
        conv2=_Convolution(width, last, 1, _SWISH),
        pool=nn.MaxPool2D(2),
    )
    return backbone, last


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
    return nearest + 8 * (nearest < 0.9 * exact)
