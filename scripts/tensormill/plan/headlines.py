"""A finished result in a few words, from its own files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.manifest import REPORT, Manifest
from tensormill.core.phrases import counted
from tensormill.core.records import read_json
from tensormill.exports.lists import REJECTS_TABLE
from tensormill.ocr.settings import REPORT_JSON, SUMMARY
from tensormill.scoring.catalog import heading, main_measures, shown
from tensormill.scoring.proofs import PARITY, SCORE

_NOUNS = {"images": "image", "texts": "text", "audio": "clip"}


class Headline(NamedTuple):
    text: str
    figures: Mapping[str, Any]  # the manifest's summary
    warnings: list[str]
    failures: list[str]  # of a score that is written, but misses a limit
    page: Path | None  # what to open for more


def headline(folder: Path) -> Headline | None:
    """None if there is no whole result that can be read."""
    try:
        manifest = Manifest.read(folder)
        blank = Headline("", manifest.summary, [], [], None)
        return _BY_STAGE.get(manifest.stage, _export)(folder, manifest, blank)
    except (UserError, OSError, ValueError, LookupError, TypeError):
        return None


def _export(folder: Path, manifest: Manifest, blank: Headline) -> Headline:
    summary, noun = manifest.summary, _NOUNS[manifest.stage]
    text = f"exported {summary['exported']:,} of {counted(summary[manifest.stage], noun)}"
    rejected = f"{counted(summary['rejected'], noun)} left out: see {REJECTS_TABLE}"
    warnings = [rejected] * bool(summary["rejected"])
    return blank._replace(text=text, warnings=warnings, page=folder / REPORT)


def _parity(folder: Path, manifest: Manifest, blank: Headline) -> Headline:
    record = read_json(folder / PARITY)
    equal, compared, library = (record[key] for key in ("equal", "compared", "library"))
    return blank._replace(text=f"{equal:,} of {compared:,} compared equal {library}'s bytes")


def _score(folder: Path, manifest: Manifest, blank: Headline) -> Headline:
    score = read_json(folder / SCORE)
    names = (name for name in main_measures(score) if score[name] is not None)
    figures = ", ".join(f"{heading(name)} {shown(name, score[name])}" for name in names)
    count = counted(score["count"] or score.get("unlabelled", 0), score.get("unit", "image"))
    return blank._replace(
        text="PARTIAL: " * bool(score.get("partial")) + f"{figures or 'outputs'} of {count}",
        warnings=score.get("warnings", []),
        failures=score.get("failures", []),
        page=folder / REPORT,
    )


def _weights(folder: Path, manifest: Manifest, blank: Headline) -> Headline:
    skipped = manifest.summary["skipped"]
    text = counted(manifest.summary["tensors"], "tensor")
    return blank._replace(text=text + f", and {skipped:,} left out" * bool(skipped))


def _meta(folder: Path, manifest: Manifest, blank: Headline) -> Headline:
    sets, databases = (manifest.summary.get(key, {}).values() for key in ("features", "tasks"))
    images = sum(one["images"] for one in sets)
    tasks = sum(one.get(split, 0) for one in databases for split in ("train", "valid", "test"))
    parts = [f"features of {counted(images, 'image')}"] * bool(sets)
    return blank._replace(text=", ".join(parts + [counted(tasks, "task")] * bool(databases)))


def _preflight(folder: Path, manifest: Manifest, blank: Headline) -> Headline:
    found = read_json(folder / REPORT_JSON)["warnings"]
    warnings = [one["message"] + " [repaired]" * one["repaired"] for one in found]
    verdict = manifest.summary.get("verdict", "PASSED")  # the first release recorded none
    text = verdict + f", with {counted(len(warnings), 'warning')}" * bool(warnings)
    return blank._replace(text=text, warnings=warnings, page=folder / SUMMARY)


def _training(folder: Path, manifest: Manifest, blank: Headline) -> Headline:
    return blank._replace(text=f"complete, in {manifest.summary['current_run']}")


_BY_STAGE: dict[str, Callable[[Path, Manifest, Headline], Headline]] = {
    "parity": _parity,
    "scores": _score,
    "weights": _weights,
    "meta": _meta,
    "ocr": _preflight,
    "train": _training,
}
