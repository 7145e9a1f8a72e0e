"""How far a checkpoint had come, and whether training can go on from there."""

from typing import Any

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import Document, lookup
from tensormill.ocr.findings import Findings
from tensormill.ocr.paths import Locator
from tensormill.ocr.weights.files import read_states
from tensormill.ocr.weights.sources import CHECKPOINTS, WeightSource


def read_progress(
    source: WeightSource, document: Document, locator: Locator, findings: Findings
) -> dict[str, Any]:
    resumes, epoch, best = source.key == CHECKPOINTS, None, dict[str, float]()
    if (path := locator.note(source.path.with_suffix(".states"))).is_file():
        try:
            epoch, best = read_states(path)
        except UserError as error:
            (findings.error if resumes else findings.warn)("weights", error.message)
    if resumes and not source.path.with_suffix(".pdopt").is_file():
        message = "Global.checkpoints has no .pdopt, so the optimiser starts afresh."
        findings.warn("weights", message)
    epochs = lookup(document, "Global", "epoch_num")
    if resumes and epoch is not None and isinstance(epochs, int) and epoch >= epochs:
        findings.error(
            "weights",
            f"Global.checkpoints resumes after epoch {epoch} of {epochs}, so no step is taken. "
            "To fine-tune, name it as Global.pretrained_model; to go on, raise Global.epoch_num.",
        )
    return {"epoch": epoch, "best": best}
