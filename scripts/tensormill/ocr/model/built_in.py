"""Training the CRNN family with Paddle alone."""

from pathlib import Path
from typing import Any

import numpy as np
import paddle

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import lookup
from tensormill.ocr.configs.splits import transforms_of
from tensormill.ocr.model.crnn import Crnn
from tensormill.ocr.model.family import crnn_spec
from tensormill.ocr.model.request import Variant
from tensormill.ocr.model.word_images import WordImages


class BuiltIn:
    """It leaves out augmentation, and steps with plain Adam at the config's learning rate."""

    def __init__(self, variant: Variant) -> None:
        self._variant, self._document = variant, variant.document
        self.model = Crnn(crnn_spec(variant.document), variant.out_channels)

    def loader(self) -> Any:
        words = _Words(self._variant)
        size = self._document["Train"]["loader"]["batch_size_per_card"]
        sampler = paddle.io.DistributedBatchSampler(words, size, shuffle=True)
        return paddle.io.DataLoader(words, batch_sampler=sampler)

    def optimizer(self, batches: int) -> Any:
        rate = lookup(self._document, "Optimizer", "lr", "learning_rate")
        rate = float(rate) if isinstance(rate, int | float) else 0.001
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
    def __init__(self, variant: Variant) -> None:
        if (images := WordImages.of(transforms_of(variant.document, "Train"))) is None:
            raise UserError("Train needs a RecResizeImg, with an image_shape such as [3, 32, 320].")
        self._images = images
        self._index = {entry: place for place, entry in enumerate(variant.classes)}
        text = (
            Path(variant.document["Train"]["dataset"]["label_file_list"][0]).read_bytes().decode()
        )
        self._lines = [line.split("\t") for line in text.split("\n")[:-1]]
        self._longest = max(len(label) for _, label in self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, place: int) -> tuple[Any, Any, Any]:
        name, label = self._lines[place]
        classes = np.zeros(self._longest, np.int32)
        classes[: len(label)] = [self._index[character] for character in label]
        return self._images.tensor(Path(name)), classes, np.array(len(label), np.int64)
