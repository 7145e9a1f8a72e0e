"""The checks of the transforms that need no data."""

from tensormill.core.phrases import did_you_mean, examples
from tensormill.ocr.configs.document import Document
from tensormill.ocr.configs.splits import dataset_class, transforms_of
from tensormill.ocr.findings import Findings
from tensormill.ocr.transforms import catalog
from tensormill.ocr.transforms.keys import mend_keys
from tensormill.ocr.transforms.sizes import check_sizes, mend_unpooled_svtr


def check_transforms(document: Document, findings: Findings) -> dict[str, str]:
    """Mend what can be. Return why a split's transforms could not be followed, where that is so."""
    mend_unpooled_svtr(document, findings)
    doubts = {}
    for split in ("Train", "Eval"):
        with findings.catching("config"):
            if not document[split] or not dataset_class(document, split):
                continue
            if unknown := catalog.unknown(transforms_of(document, split)):
                hint = did_you_mean(unknown[0], catalog.MAKES) if len(unknown) == 1 else ""
                doubts[split] = (
                    f"{split}'s transforms include {examples(unknown)}, which only a `checkout` "
                    f"can try.{hint}"
                ).removesuffix(".")
            with findings.catching("config"):
                mend_keys(document, split, findings)
            check_sizes(document, split, findings)
    return doubts
