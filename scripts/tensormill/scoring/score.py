"""From a model's or a device's outputs to score.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.ownership import result_folder
from tensormill.core.phrases import counted
from tensormill.core.records import read_json, write_json
from tensormill.core.tables import path_cell, write_table
from tensormill.scoring import proofs
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.metrics import TOP, Outputs, cosines, hits

_WORST = 10
_WITH_BACKGROUND = 1001


@dataclass(frozen=True)
class Run:
    name: str
    export: ImageExport
    outputs: Outputs
    record: Mapping[str, Any]

    @classmethod
    def read(cls, name: str, export: Path, folder: Path, background: bool | None) -> "Run":
        tensors, scores = ImageExport(export), np.load(folder / proofs.OUTPUTS, mmap_mode="r")
        largest = max(one.label or 0 for one in tensors.samples)
        if background is None:
            own_classes = max(largest + 1, tensors.manifest.summary["classes"])
            background = scores.shape[1] == _WITH_BACKGROUND > own_classes
        record = read_json(folder / proofs.OUTPUTS_RECORD)
        if largest + background >= scores.shape[1]:
            raise UserError(
                f"{record['from']} scores {scores.shape[1] - background:,} classes, but {export} "
                f"has labels up to {largest:,}. Check that the model belongs to this dataset."
            )
        return cls(name, tensors, Outputs(scores, int(background)), record)


def write_score(
    run: Run, against: Run | None, out: Path, settings: Mapping[str, Any], fingerprint: str
) -> None:
    samples, outputs = run.export.samples, run.outputs
    labels = np.array([-1 if one.label is None else one.label for one in samples])
    count, top_hits = int(np.count_nonzero(labels >= 0)), hits(outputs, labels)
    shares = [found / count if count else None for found in top_hits]
    score = {
        "count": count,
        "top1": shares[0],
        "top5": shares[-1],
        "top1_hits": top_hits[0],
        "top5_hits": top_hits[-1],
        "unlabelled": len(samples) - count,
        "outputs": outputs.scores.shape[1],
        "background": bool(outputs.offset),
        "ties": outputs.ties,
        "from": run.record["from"],
        "export": run.export.identity,
    }
    if against is not None:
        score["against"] = _agreement(run, against)
    with result_folder(out, "scores") as built:
        write_json(built / proofs.SCORE, score)
        write_json(built / proofs.ZOO_SCORE, _zoo_form(count, outputs.scores.shape[1], shares))
        header = ("bin", "source", "label", *(f"top{place + 1}" for place in range(TOP)))
        rows = (
            (
                f"{one.stem}.bin",
                path_cell(one.source),
                one.label,
                *best,
                *[None] * (TOP - len(best)),
            )
            for one, best in zip(samples, outputs.ranking, strict=True)
        )
        write_table(built / proofs.PREDICTIONS, header, rows)
        names = (proofs.SCORE, proofs.ZOO_SCORE, proofs.PREDICTIONS)
        Manifest(
            stage="scores",
            fingerprint=fingerprint,
            settings=settings,
            versions={"numpy": np.__version__, **run.record["versions"]},
            summary={key: score[key] for key in ("count", "top1", "top5")},
            inputs={
                "export": {"path": str(run.export.folder), "sha256": run.export.identity},
                "outputs": {"path": run.record["from"], "sha256": run.record["sha256"]},
            },
            outputs={name: file_digest(built / name) for name in names},
        ).write(built)
    say(*_lines(out, score))


def _agreement(run: Run, other: Run) -> dict[str, Any]:
    samples = run.export.samples
    if [one.source for one in samples] != [one.source for one in other.export.samples]:
        raise UserError(
            f"{run.export.folder} and {other.export.folder} hold different samples, so {run.name} "
            f"cannot be set against {other.name}. See their rejects.tsv."
        )
    ours, theirs = run.outputs, other.outputs
    classes = [one.scores.shape[1] - one.offset for one in (ours, theirs)]
    if classes[0] != classes[1]:
        raise UserError(
            f"{run.name} scores {classes[0]:,} classes and {other.name} {classes[1]:,}. "
            "Check their models, `dtype` and `background`."
        )
    similarity = cosines(ours, theirs)
    worst = [
        {"source": samples[i].source, "label": samples[i].label, "cosine": float(similarity[i])}
        | {"top1": int(ours.ranking[i, 0]), "their_top1": int(theirs.ranking[i, 0])}
        for i in np.argsort(similarity, kind="stable")[:_WORST]
    ]
    return {
        "name": other.name,
        "top1_agreement": float(np.mean(ours.ranking[:, 0] == theirs.ranking[:, 0])),
        "cosine_mean": float(similarity.mean()),
        "cosine_min": float(similarity.min()),
        "softmax_applied": ours.are_probabilities != theirs.are_probabilities,
        "worst": worst,
    }


def _zoo_form(count: int, columns: int, shares: list[float | None]) -> dict[str, Any]:
    values = {"Number of images": str(count), "Number of classes": str(columns)}
    for top, share in enumerate(shares, 1):
        if share is not None:
            values[f"Top{top} accuracy"] = f"{round(share * 100, 2)}%"
    pairs = [{"key": key, "value": value} for key, value in values.items()]
    return {"title": "Overall statistical evaluation", "value": pairs}


def _lines(out: Path, score: Mapping[str, Any]) -> list[str]:
    accuracy = "no labels, so no accuracy"
    if score["count"]:
        tops = (f"top-{n} {score[f'top{n}']:.2%} ({score[f'top{n}_hits']:,})" for n in (1, TOP))
        accuracy = f"{', '.join(tops)} of {counted(score['count'], 'image')}"
    notes = []
    if score["count"] and score["unlabelled"]:
        notes.append(f"{counted(score['unlabelled'], 'image')} with no label, not counted")
    if score["background"]:
        notes.append(f"of the {score['outputs']:,} outputs, the first is taken for the background")
    if score["ties"]:
        notes.append(f"{counted(score['ties'], 'tie')} for the top score, given to the lower class")
    if against := score.get("against"):
        softmax = " after softmax" if against["softmax_applied"] else ""
        notes.append(
            f"against {against['name']}: top-1 agrees on {against['top1_agreement']:.2%}; "
            f"mean cosine {against['cosine_mean']:.6f}{softmax}, "
            f"lowest {against['cosine_min']:.6f} for {against['worst'][0]['source']}"
        )
    return [f"{out}: {accuracy}", *(f"  {note}" for note in notes)]
