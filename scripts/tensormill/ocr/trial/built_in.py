"""Training the CRNN family with Paddle alone."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from tensormill.ocr.trial.crnn import Crnn
from tensormill.ocr.trial.request import Request, Variant


class BuiltIn:
    """It leaves out augmentation, and steps with plain Adam at the config's learning rate."""

    def __init__(self, request: Request, variant: Variant) -> None:
        assert request.crnn
        self._examples, self._document = request.examples, variant.document
        self.model = Crnn(request.crnn, variant.out_channels)

    def loader(self) -> Any:
        words = _Words(self._examples)
        size = self._document["Train"]["loader"]["batch_size_per_card"]
        sampler = paddle.io.DistributedBatchSampler(words, size, shuffle=True)
        return paddle.io.DataLoader(words, batch_sampler=sampler)

    def optimizer(self, batches: int) -> Any:
        schedule = self._document["Optimizer"].get("lr")
        rate = schedule.get("learning_rate") if isinstance(schedule, dict) else None
        rate = float(rate) if isinstance(rate, (int, float)) else 0.001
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

    def __getitem__(self, place: int) -> tuple[Any, Any, Any]:
        image, label = self._examples[place]
        classes = np.zeros(self._longest, np.int32)
        classes[: len(label)] = label
        return image, classes, np.array(len(label), np.int64)
