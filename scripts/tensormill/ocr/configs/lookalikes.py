"""Recognising the YAML files that are taken for a training config."""

from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import lookup


class OtherConfigError(UserError):
    """Nothing is wrong with the file, but it is not one that can be checked."""


def refuse_other_configs(path: Path, document: Any) -> None:
    if not isinstance(document, dict) or "Architecture" in document:
        return
    remedy = "Name the config that you give to tools/train.py."
    if lookup(document, "Global", "model") and {"mode", "dataset_dir"} & set(document["Global"]):
        saved = f"{lookup(document, 'Global', 'output') or 'output'}/config.yaml"
        raise OtherConfigError(
            f"{path.name} is a PaddleX config, and not PaddleOCR's. PaddleX makes PaddleOCR's "
            f"from it as soon as training starts, and saves that as {saved}. Name that file, or "
            f"the config of {document['Global']['model']} in PaddleOCR's configs/."
        )
    if "pipeline_name" in document or lookup(document, "Global", "pipeline_name"):
        raise OtherConfigError(
            f"{path.name} is a PaddleX config of an inference pipeline. {remedy}"
        )
    if "PreProcess" in document:
        raise OtherConfigError(f"{path.name} describes an exported inference model. {remedy}")
