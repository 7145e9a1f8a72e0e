"""Training any architecture with the code of the user's own PaddleOCR checkout."""

from __future__ import annotations

import logging
import sys
from copy import deepcopy
from typing import Any

import numpy as np
import paddle

from tensormill.ocr.trial.protocol import ModelVariant, TrialError, explained

_MAX_SWAPS = 50  # for one batch, of samples that are known to be sound


def import_checkout(folder: str) -> None:
    sys.path.insert(0, folder)
    import ppocr.data
    import ppocr.losses
    import ppocr.metrics
    import ppocr.modeling.architectures
    import ppocr.optimizer
    import ppocr.postprocess  # noqa: F401


class CheckoutTrainer:
    def __init__(self, variant: ModelVariant) -> None:
        from ppocr.losses import build_loss
        from ppocr.modeling.architectures import build_model

        self._document = deepcopy(variant.document)
        _set_class_counts(self._document)
        self.model = build_model(self._document["Architecture"])
        self._loss = build_loss(self._document["Loss"])

    def loader(self, split: str = "Train") -> Any:
        from ppocr.data import build_dataloader

        swaps = _SwapCounter(split)
        logger = logging.Logger(split, logging.ERROR)
        logger.addHandler(swaps)
        loader = build_dataloader(self._document, split, paddle.CPUPlace(), logger, 0)
        # The loader's thread would hide the cause of a failure, so one batch is first made here.
        samples = [loader.dataset[index] for index in next(iter(loader.batch_sampler))]
        logger.removeHandler(swaps)
        logger.disabled = True
        if "collate_fn" not in self._document[split]["loader"]:
            _require_alike(samples, split)
        return loader

    def optimizer(self, batches: int) -> Any:
        from ppocr.optimizer import build_optimizer

        epochs = self._document["Global"]["epoch_num"]
        return build_optimizer(self._document["Optimizer"], epochs, batches, self.model)[0]

    def forward(self, model: Any, batch: list[Any]) -> tuple[Any, Any]:
        images, *targets = batch
        outputs = model(images, data=targets)
        return outputs, self._loss(outputs, batch)["loss"]

    def evaluate(self) -> None:
        from ppocr.metrics import build_metric

        decoder = _decoder(self._document)
        metric = build_metric(self._document["Metric"])
        batch = next(iter(self.loader("Eval")))
        images, *targets = batch
        self.model.eval()
        with paddle.no_grad():
            outputs = self.model(images, data=targets)
        arrays = [entry.numpy() if isinstance(entry, paddle.Tensor) else entry for entry in batch]
        # After the images come a recogniser's labels, or a detector's page sizes.
        metric(decoder(outputs, arrays[1]), arrays)
        metrics = metric.get_metric()
        if metric.main_indicator not in metrics:
            raise TrialError(
                f"Metric.main_indicator is {metric.main_indicator}. Make it one of "
                f"{', '.join(metrics)}."
            )


class _SwapCounter(logging.Handler):
    """A dataset logs a transform's error and takes another sample, until the recursion runs out."""

    def __init__(self, split: str) -> None:
        super().__init__()
        self._split = split
        self._count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self._count += 1
        if self._count >= _MAX_SWAPS:
            _, error, _ = sys.exc_info()
            cause = explained(error) if error else record.getMessage()[:300]
            raise TrialError(f"{self._split}'s transforms fail on every sample, with {cause}")


def _require_alike(samples: list[Any], split: str) -> None:
    for index in range(len(samples[0])):
        entries = [sample[index] for sample in samples]
        shapes = sorted({entry.shape for entry in entries if isinstance(entry, np.ndarray)})
        if len(shapes) > 1:
            raise TrialError(
                f"{split}'s samples do not stack into a batch: entry {index + 1} of keep_keys has "
                f"the shapes {shapes[0]} and {shapes[1]}. Resize them, or use a batch size of 1."
            )


def _decoder(document: dict[str, Any]) -> Any:
    from ppocr.postprocess import build_post_process

    return build_post_process(document["PostProcess"], document["Global"])


def _set_class_counts(document: dict[str, Any]) -> None:
    """tools/train.py does this between reading the config and building the model."""
    architecture = document["Architecture"]
    models = architecture.get("Models")
    networks = list(models.values()) if models else [architecture]
    kinds = [network.get("model_type") for network in [architecture, *networks]]
    if not any(kind in ("rec", "table", "e2e") for kind in kinds):
        return
    decoder = _decoder(document)
    if not hasattr(decoder, "character"):
        return
    classes = len(decoder.character)
    decoder_name = document["PostProcess"]["name"]
    if decoder_name == "SARLabelDecode":
        document["Loss"]["ignore_index"] = classes - 1
    ctc = classes  # the other decoders have more special classes than CTC's blank
    if "SARLabel" in decoder_name:
        ctc -= 2
    if "NRTRLabel" in decoder_name:
        ctc -= 3
    for network in networks:
        if network["Head"]["name"] == "MultiHead":
            sizes = {"CTCLabelDecode": ctc, "SARLabelDecode": ctc + 2, "NRTRLabelDecode": ctc + 3}
            network["Head"]["out_channels_list"] = sizes
        else:
            network["Head"]["out_channels"] = classes
    for loss in document["Loss"].get("loss_config_list") or ():
        for kind in loss.keys() & {"SARLoss", "DistillationSARLoss"}:
            loss[kind] = {**(loss[kind] or {}), "ignore_index": ctc + 1}
