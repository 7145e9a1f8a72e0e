"""What a trial showed of the weights: how much loaded, and what they read."""

from typing import Any

from tensormill.ocr.configs.document import networks, student
from tensormill.ocr.context import Context
from tensormill.ocr.model.reading import report_reading
from tensormill.ocr.weights.fit import LEAST_BACKBONE, report_fit, share_of
from tensormill.ocr.weights.inspection import Inspected
from tensormill.ocr.weights.kinds import wrong_kind


def report_loading(
    weights: list[Inspected],
    fits: dict[str, dict[str, Any]],
    readings: dict[str, dict[str, Any]],
    context: Context,
) -> dict[str, Any]:
    """`fits` and `readings` are by variant, and empty if no model was built."""
    record: dict[str, Any] = {"files": [one.record for one in weights]}
    every, findings = networks(context.document), context.findings
    main = student(list(every))
    for variant, suffix in (("given", ""), ("fixed", "_once_fixed")):
        fit = record[f"fit{suffix}"] = fits.get(variant)
        # A head that is partly random reads nothing worth showing.
        can_read = fit and _has_its_ctc_path(fit, main)
        record[f"reading{suffix}"] = readings.get(variant) if can_read else None
    head_is_known = any(one.has_wrong_classes for one in weights)
    for one in weights:
        prefix, shown = one.source.network or main, one.record["file"]
        if fit := record["fit_once_fixed" if one.has_wrong_prefix else "fit"]:
            report_fit(fit, prefix, head_is_known, findings)
        elif problem := wrong_kind(one.names, prefix, every[prefix]):
            findings.error("weights", f"{shown} {problem}")
        else:
            findings.skip("weights", f"with no model built, only the names in {shown} were read")
    if reading := record["reading_once_fixed"] or record["reading"]:
        report_reading(reading, findings)
    return record


def _has_its_ctc_path(fit: dict[str, Any], network: str) -> bool:
    missed = fit["other_shape"]["first"] + fit["only_in_model"]["first"]
    starts = (f"{network}head.fc", f"{network}head.ctc_head.")
    has_backbone = share_of(fit, f"{network}backbone") >= LEAST_BACKBONE
    has_head = share_of(fit, f"{network}head") > 0
    return has_backbone and has_head and not any(name.startswith(starts) for name in missed)
