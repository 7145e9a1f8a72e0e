"""Telling from a file's names alone that it holds another kind of model."""

from tensormill.core.phrases import examples
from tensormill.ocr.backbones import backbone_with, has_backbone_of
from tensormill.ocr.configs.document import Document, student
from tensormill.ocr.weights.prefixes import prefix_and_part, prefixes_in

_TELLTALES = {
    "det": ("head.binarize.", "head.thresh.", "head.score_conv.", "head.head1."),
    "rec": ("neck.encoder.", "head.ctc_head.", "head.sar_head.", "head.gtc_head."),
}
_NOUNS = {"det": "a detector", "rec": "a recogniser", "cls": "a classifier"}


def wrong_kind(names: list[str], prefix: str, network: Document) -> str | None:
    """How a file with these tensors is not for `network`, which has `prefix` in the model."""
    kind = network.get("model_type")
    if not isinstance(kind, str) or kind not in _NOUNS:
        return None
    if not any(prefix_and_part(name)[1] == "backbone" for name in names):
        return (
            f"has no backbone under PaddleOCR's names, only such as {examples(names, 2)}, "
            "so training starts from scratch. Name weights that PaddleOCR saved."
        )
    for other, marks in _TELLTALES.items():
        if other != kind and any(mark in name for name in names for mark in marks):
            return (
                f"holds {_NOUNS[other]}, and this config trains {_NOUNS[kind]}. "
                "Name the weights that belong to the config."
            )
    present = prefixes_in(names)
    start = f"{prefix if prefix in present else student(present)}backbone."
    own = [name.removeprefix(start) for name in names if name.startswith(start)]
    if has_backbone_of(network, own) is not False:
        return None
    wanted, found = network["Backbone"]["name"], backbone_with(own)
    what = f"a {found} backbone" if found else f"a backbone with names such as {examples(own, 1)}"
    if found == wanted:
        what = f"the {found} of {'a recogniser' if kind == 'det' else 'a detector'}"
    return (
        f"holds {what}, and this config's is {wanted}. The backbone would not load, yet training "
        "reports success. Name weights of this architecture."
    )
