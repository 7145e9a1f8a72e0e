"""Telling from a file's names alone that it holds another kind of model."""

from tensormill.core.phrases import examples
from tensormill.ocr.configs.document import Document, main_network
from tensormill.ocr.findings import Findings
from tensormill.ocr.weights.prefixes import prefix_and_part

_TELLTALES = {
    "det": ("head.binarize.", "head.thresh.", "head.score_conv.", "head.head1."),
    "rec": ("neck.encoder.", "head.ctc_head.", "head.sar_head.", "head.gtc_head."),
}
_NOUNS = {"det": "a detector", "rec": "a recogniser", "cls": "a classifier"}


def report_wrong_kind(names: list[str], shown: str, document: Document, findings: Findings) -> None:
    kind = main_network(document).get("model_type")
    if not isinstance(kind, str) or kind not in _NOUNS:
        return
    if not any(prefix_and_part(name)[1] == "backbone" for name in names):
        findings.error(
            "weights",
            f"{shown} has no backbone under PaddleOCR's names, only such as {examples(names, 2)}, "
            "so training starts from scratch. Name weights that PaddleOCR saved.",
        )
    for other, marks in _TELLTALES.items():
        if other != kind and any(mark in name for name in names for mark in marks):
            findings.error(
                "weights",
                f"{shown} holds {_NOUNS[other]}, and this config trains {_NOUNS[kind]}. "
                "Name the weights that belong to the config.",
            )
