"""What a trial showed of the weights: how much loaded, and what they read."""

from typing import Any

from tensormill.ocr.configs.document import networks, student
from tensormill.ocr.context import Context
from tensormill.ocr.model.reading import report_reading, summed_up
from tensormill.ocr.weights.fit import LEAST_BACKBONE, report_fit, share_of
from tensormill.ocr.weights.inspection import Inspected
from tensormill.ocr.weights.kinds import report_wrong_kind


def report_loading(
    weights: list[Inspected], answer: dict[str, Any], labels: list[str], context: Context
) -> dict[str, Any]:
    """`answer` is empty if no model was built."""
    record: dict[str, Any] = {"files": [one.record for one in weights]}
    main = student(list(networks(context.document)))
    for variant, suffix in (("given", ""), ("fixed", "_once_fixed")):
        facts = answer.get(variant, {})
        fit = record[f"fit{suffix}"] = facts.get("fit")
        # A head that is partly random reads nothing worth showing.
        can_read = fit and "readings" in facts and _has_its_ctc_path(fit, main)
        record[f"reading{suffix}"] = summed_up(labels, facts["readings"]) if can_read else None
    head_is_known = any(one.has_wrong_classes for one in weights)
    for one in weights:
        fit = record["fit_once_fixed" if one.has_wrong_prefix else "fit"]
        if fit:
            report_fit(fit, one.source.network or main, head_is_known, context.findings)
        else:
            report_wrong_kind(one.names, one.record["file"], context.document, context.findings)
    if reading := record["reading_once_fixed"] or record["reading"]:
        report_reading(reading, context.findings)
    return record


def _has_its_ctc_path(fit: dict[str, Any], network: str) -> bool:
    missed = fit["other_shape"]["first"] + fit["only_in_model"]["first"]
    starts = (f"{network}head.fc", f"{network}head.ctc_head.")
    has_backbone = share_of(fit, f"{network}backbone") >= LEAST_BACKBONE
    has_head = share_of(fit, f"{network}head") > 0
    return has_backbone and has_head and not any(name.startswith(starts) for name in missed)
