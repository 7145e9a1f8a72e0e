"""Putting a trial's request together from what the other checks found."""

from pathlib import Path

from tensormill.ocr.configs.document import Document
from tensormill.ocr.context import Context
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.label_rules import LabelRule
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.model.request import Request, Variant
from tensormill.ocr.model.samples import copy_samples, trial_document, write_labels
from tensormill.ocr.repairs.config import rooted
from tensormill.ocr.weights.inspection import Inspected


def prepare_trial(
    context: Context, data: DataCheck, weights: list[Inspected], folder: Path
) -> Request:
    folder.mkdir()
    characters, settings = data.characters, context.settings
    samples = {
        name: copy_samples(tally.samples, name, folder) for name, tally in data.scan.tallies.items()
    }
    given = characters.given if characters else None
    count = write_labels(samples.get("Train", []), given, folder / "train.txt")
    can_train = (
        count >= min(settings.ranks, 2)
        and "Train" in data.batches
        and type(data.datasets["Train"].rule) is not LabelRule
    )

    def variant(name: str, dictionary: Dictionary | None, classes: int) -> Variant:
        document = _document(context, folder, name, dictionary, can_train)
        files = [(one, (name == "fixed" and one.repaired) or one.source.path) for one in weights]
        readable = (
            dictionary.classes if dictionary and characters and characters.has_ctc_head else ()
        )
        loads = [(one.source.network, str(path)) for one, path in files]
        return Variant(document, list(readable), classes, loads)

    variants = {"given": variant("given", given, characters.classes if characters else 0)}
    if any(one.repaired for one in weights):
        fixed = characters.fixed if characters else None
        variants["fixed"] = variant("fixed", fixed, len(fixed.classes) if fixed else 0)
    words = samples.get("Eval") or samples.get("Train", [])
    checkout = str(settings.checkout) if settings.checkout else None
    # With no weights there is nothing to read, but one image still measures the time steps.
    return Request(checkout, variants, settings.steps * can_train, words if weights else words[:1])


def _document(
    context: Context, folder: Path, name: str, dictionary: Dictionary | None, can_train: bool
) -> Document:
    document, path = rooted(context.document, context.settings.root), folder / f"{name}-dict.txt"
    if dictionary:
        dictionary.write(path)
        document["Global"]["use_space_char"] = dictionary.space
    return trial_document(
        document, folder / "train.txt" if can_train else None, path if dictionary else None
    )
