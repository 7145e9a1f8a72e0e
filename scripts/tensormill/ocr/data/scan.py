"""One pass over all the data, which writes lines.tsv and the repaired labels as it goes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from tensormill.core.tables import write_table
from tensormill.ocr.context import Context
from tensormill.ocr.data.dataset import Dataset
from tensormill.ocr.data.label_rules import BoxRule, TextRule
from tensormill.ocr.data.outcome import SHARED, UNKNOWN, USED, Flaw, Outcome
from tensormill.ocr.data.tally import Tally
from tensormill.ocr.data.workers import Workers
from tensormill.ocr.repairs.labels import LabelWriter
from tensormill.ocr.settings import LINES
from tensormill.ocr.transforms.stacking import Shapes

COLUMNS = (
    *("split", "file", "line", "verdict", "reason", "detail"),
    *("image", "label", "trained_as", "in_fixed"),
)
_LONGEST_CELL = 500
_KEY_BYTES = 12


@dataclass
class Scan:
    tallies: dict[str, Tally] = field(default_factory=dict)
    writers: dict[str, LabelWriter] = field(default_factory=dict)
    shapes: dict[str, Shapes] = field(default_factory=dict)
    outside: list[str] = field(default_factory=list)  # images that lie outside the source


def scan(datasets: list[Dataset], context: Context) -> Scan:
    result = Scan()
    # Eval comes first, so that Train's lines can be looked up in it.
    ordered = sorted(datasets, key=lambda dataset: dataset.split.name != "Eval")
    with Workers(context.cores) as workers:
        write_table(context.built / LINES, COLUMNS, _rows(ordered, workers, context, result))
        grows = any(why == UNKNOWN for one in result.tallies.values() for _, why in one.reasons)
        for name, writer in result.writers.items():
            writer.finish(result.tallies[name], grows, workers)
    return result


def _rows(
    datasets: list[Dataset], workers: Workers, context: Context, result: Scan
) -> Iterator[tuple[object, ...]]:
    in_eval: dict[bytes, tuple[str, int]] = {}
    inside = os.path.join(context.locator.root, "")
    for dataset in datasets:
        name, rule = dataset.split.name, dataset.rule
        tally = result.tallies[name] = Tally()
        writer = result.writers[name] = LabelWriter(dataset, context.fixed)
        shapes = result.shapes[name] = Shapes(dataset.split)
        for part, outcomes in dataset.outcomes(workers):
            file = context.locator.shown(part.file.path)
            if name == "Eval":
                for one in outcomes:
                    in_eval.update((key[:_KEY_BYTES], (file, one.line)) for key in one.digests)
            elif in_eval:
                outcomes = [_marked_if_shared(one, in_eval) for one in outcomes]
            tally.add(file, outcomes, count_characters=isinstance(rule, TextRule))
            writer.add(part, outcomes)
            shapes.add(one.kept for one in outcomes if one.kept)
            looked_at = (path for one in outcomes for path in one.looked_at)
            result.outside += (p for p in looked_at if not p.startswith(inside) or "/../" in p)
            yield from (_row(name, file, one, isinstance(rule, BoxRule)) for one in outcomes)


def _marked_if_shared(one: Outcome, in_eval: dict[bytes, tuple[str, int]]) -> Outcome:
    for digest in one.digests:
        if place := in_eval.get(digest[:_KEY_BYTES]):
            flaw = Flaw(USED, SHARED, f"the same image as {place[0]}:{place[1]}")
            return one._replace(flaws=(*one.flaws, flaw))
    return one


def _row(split: str, file: str, one: Outcome, has_boxes: bool) -> tuple[object, ...]:
    reasons = details = ""
    if one.flaws:
        reasons = "; ".join(flaw.reason for flaw in one.flaws)
        details = "; ".join(flaw.detail for flaw in one.flaws if flaw.detail)[:_LONGEST_CELL]
    return (
        *(split, file, one.line, one.verdict, reasons, details),
        one.image[:_LONGEST_CELL],
        "" if has_boxes else one.label[:_LONGEST_CELL],
        one.trained_as,
        "yes" if one.kept else "no",
    )
