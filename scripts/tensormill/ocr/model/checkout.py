"""Training any architecture with the code of the user's own PaddleOCR checkout."""

import logging
import sys
from copy import deepcopy
from typing import Any

import paddle

from tensormill.ocr.configs.document import Document, lookup, networks
from tensormill.ocr.model.request import Variant


def import_checkout(folder: str) -> None:
    sys.path.insert(0, folder)
    import ppocr.data
    import ppocr.losses
    import ppocr.modeling.architectures
    import ppocr.optimizer
    import ppocr.postprocess  # noqa: F401


class FromCheckout:
    def __init__(self, variant: Variant) -> None:
        from ppocr.losses import build_loss
        from ppocr.modeling.architectures import build_model

        self._document = deepcopy(variant.document)
        _set_class_counts(self._document)
        self.model = build_model(self._document["Architecture"])
        self._loss = build_loss(self._document["Loss"])

    def loader(self) -> Any:
        from ppocr.data import build_dataloader

        return build_dataloader(self._document, "Train", paddle.CPUPlace(), logging.getLogger(), 0)

    def optimizer(self, batches: int) -> Any:
        from ppocr.optimizer import build_optimizer

        epochs = self._document["Global"]["epoch_num"]
        return build_optimizer(self._document["Optimizer"], epochs, batches, self.model)[0]

    def forward(self, model: Any, batch: list[Any]) -> tuple[Any, Any]:
        outputs = model(batch[0], data=batch[1:])
        return outputs, self._loss(outputs, batch)["loss"]


def _set_class_counts(document: Document) -> None:
    """tools/train.py does this between reading the config and building the model."""
    if not any(one.get("model_type") in ("rec", "table", "e2e") for one in _sections(document)):
        return
    from ppocr.postprocess import build_post_process

    decoder = build_post_process(document["PostProcess"], document["Global"])
    if not hasattr(decoder, "character"):
        return
    classes, name = len(decoder.character), document["PostProcess"]["name"]
    if name == "SARLabelDecode":
        document["Loss"]["ignore_index"] = classes - 1
    ctc = classes - 2 * ("SARLabel" in name) - 3 * ("NRTRLabel" in name)
    for network in networks(document).values():
        if network["Head"]["name"] == "MultiHead":
            sizes = {"CTCLabelDecode": ctc, "SARLabelDecode": ctc + 2, "NRTRLabelDecode": ctc + 3}
            network["Head"]["out_channels_list"] = sizes
        else:
            network["Head"]["out_channels"] = classes
    for loss in lookup(document, "Loss", "loss_config_list") or ():
        for kind in loss.keys() & {"SARLoss", "DistillationSARLoss"}:
            loss[kind] = (loss[kind] or {}) | {"ignore_index": ctc + 1}


def _sections(document: Document) -> list[Document]:
    return [document["Architecture"], *networks(document).values()]
