"""The report's parity and scores. Their jobs end after the report's, so each rewrites this part."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensormill.core.atomic import atomic_text
from tensormill.core.locks import hold
from tensormill.core.manifest import MANIFEST, REPORT
from tensormill.core.records import read_json
from tensormill.scoring.proofs import PARITY, SCORE
from tensormill.scoring.report.markup import Html, table, tag
from tensormill.scoring.tensor_folder import TensorFolder

_SECTION = re.compile(r'(?s)<section id="proofs">.*?</section>')
_MOST_ROWS = 20


def save_report(export: TensorFolder, results: Path | None, page: str | None = None) -> None:
    """Write `page`, or else rewrite the existing one, with the proofs in `results` of today."""
    path = export.folder / REPORT
    with _one_at_a_time(export.folder):
        if page is None and not path.exists():
            return
        section = tag("section", *_proofs(export, results), id="proofs")
        text = _SECTION.sub(lambda _: section, page or path.read_text(encoding="utf-8"), count=1)
        with atomic_text(path) as file:
            file.write(text)


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks no folder; the write is atomic even so
            hold(descriptor)
        yield
    finally:
        os.close(descriptor)


def _proofs(export: TensorFolder, results: Path | None) -> list[Html]:
    def about_export(path: Path) -> Any:
        with suppress(OSError, ValueError):  # its job may be rewriting it
            if (record := read_json(path)).get("export") == export.identity:
                return record
        return None

    parts: list[Html] = []
    if results is not None:
        if parity := about_export(results.joinpath("parity", *export.folder.parts[-2:], PARITY)):
            parts += _parity(parity)
        finished = sorted(path.parent for path in results.glob(f"scores/*/{MANIFEST}"))
        scores = {one.name: score for one in finished if (score := about_export(one / SCORE))}
        parts += _scores(scores) if scores else []
    return parts or [tag("p", "No parity check or score has run on these tensors.", class_="quiet")]


def _parity(record: dict[str, Any]) -> list[Html]:
    verdict = tag(
        "b",
        "Passed" if record["passed"] else "Failed",
        class_="good" if record["passed"] else "bad",
    )
    counts = f"{record['equal']:,} of {record['compared']:,}"
    text = f": {counts} tensors compared equal {record['library']}'s bytes."
    differences = list((record["different"] | record["on_purpose"]).items())
    listed = [table(("image", "difference"), differences, _MOST_ROWS)] if differences else []
    return [tag("h2", "Parity"), tag("p", verdict, text), *listed]


def _scores(scores: dict[str, Any]) -> list[Html]:
    rows, worst = [], []
    for name, score in scores.items():
        row = [
            name,
            score["from"],
            score["count"],
            _percent(score["top1"]),
            _percent(score["top5"]),
        ]
        if against := score.get("against"):
            row += [against["name"], _percent(against["top1_agreement"]), against["cosine_mean"]]
            keys = ("source", "label", "top1", "their_top1", "cosine")
            header = ("image", "label", name, against["name"], "cosine")
            worst.append(tag("h3", f"Where {name} is furthest from {against['name']}"))
            worst.append(
                table(header, [[one[key] for key in keys] for one in against["worst"][:5]])
            )
        rows.append(row)
    columns = ("name", "from", "images", "top-1", "top-5", "against", "top-1 agreement", "cosine")
    return [tag("h2", "Scores"), table(columns[: max(map(len, rows))], rows), *worst]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.2%}"
