"""Scores as a report shows them, from their score.json and the metrics of their tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensormill.scoring.metrics import (
    COSINE_MEAN,
    COSINE_MIN,
    MAX_ERROR,
    MEAN_ERROR,
    main_figures,
)
from tensormill.scoring.tasks import task_of

Json = Mapping[str, Any]
_FURTHEST = 5
_OUTPUT_COLUMNS = {
    "mean cosine": COSINE_MEAN,
    "lowest": COSINE_MIN,
    "mean error": MEAN_ERROR,
    "largest": MAX_ERROR,
}


class HtmlTable(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


@dataclass(frozen=True)
class ShownScore:
    name: str
    record: Json  # its score.json
    worst: Sequence[Any]  # as in its worst.json
    is_own_page: bool

    @property
    def in_full(self) -> bool:
        return self.is_own_page or not task_of(self.record).is_brief

    @property
    def samples_title(self) -> str:
        return "The worst samples" if self.record.get("has_truth", True) else "Some samples"

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """Each with its title. Earlier releases recorded neither kind."""
        remarks = [("Diagnosis", text) for text in self.record.get("diagnosis", [])]
        if self.in_full:
            remarks += [("Assumed", text) for text in self.record.get("assumed", [])]
        return remarks

    @property
    def against(self) -> Json:
        return self.record.get("against") or {}

    @property
    def difference(self) -> str | None:
        """A sentence about the main metric."""
        if not self.against.get("interval"):
            return None
        metrics = {metric.name: metric for metric in task_of(self.record).metrics}
        metric = metrics[self.against["measure"]]
        low, high = (metric.shown(end, "+") for end in self.against["interval"])
        return (
            f"Against {self.against['name']}, {metric.heading} differs by "
            f"{metric.shown(self.against['difference'], '+')}. The 95% interval is {low} to {high}."
        )

    @property
    def outputs(self) -> HtmlTable | None:
        """How near each output is to the reference's."""
        rows = [
            [name] + [figures[metric.name] for metric in _OUTPUT_COLUMNS.values()]
            for name, figures in self.against.get("outputs", {}).items()
        ]
        return HtmlTable(["output", *_OUTPUT_COLUMNS], rows) if rows else None

    @property
    def furthest(self) -> HtmlTable | None:
        """The samples with the lowest cosine, and each run's answer if both give one.

        For a language model, they are the tokens whose predictions have moved most.
        """
        if self.against.get("moved"):
            return self._moved_tokens()
        samples = self.against.get("worst", [])[:_FURTHEST]
        if not samples:
            return None
        header = [self.record.get("unit") or "image"]
        keys = ["source"]
        for key in samples[0]:
            if f"their_{key}" in samples[0]:
                header += ["label", self.name, self.against["name"]]
                keys += ["label", key, f"their_{key}"]
        rows = [[sample[key] for key in (*keys, "cosine")] for sample in samples]
        return HtmlTable([*header, "cosine"], rows)

    def _moved_tokens(self) -> HtmlTable:
        columns = {
            "source": self.record["unit"],
            "position": "position",
            "context": "context",
            "truth": "next token",
            "their_answer": self.against["name"],
            "answer": self.name,
        }
        rows = [
            [moved[key] for key in columns] + [f"{moved['kl']:.3g}"]
            for moved in self.against["moved"]
        ]
        return HtmlTable([*columns.values(), "KL divergence"], rows)


def summary_tables(scores: Sequence[ShownScore]) -> list[HtmlTable]:
    """One for each task, with a row for each score."""
    by_task: dict[str, list[ShownScore]] = {}
    for score in scores:
        by_task.setdefault(task_of(score.record).name, []).append(score)
    return [_summary_table(by_task[name]) for name in sorted(by_task)]


def _summary_table(scores: Sequence[ShownScore]) -> HtmlTable:
    first = scores[0].record
    figures = (figure for score in scores for figure in main_figures(score.record))
    metrics = list(dict.fromkeys(metric for metric, _ in figures))
    agreements = task_of(first).comparison_metrics

    header = ["name", "from", f"{first.get('unit') or 'image'}s"]
    header += [metric.heading for metric in metrics]
    if any(score.against for score in scores):
        headings = [metric.heading for metric in agreements] or ["answers changed"]
        header += ["against", *headings, "cosine"]

    rows = []
    for score in scores:
        record, against = score.record, score.against
        name = f"{score.name} (partial)" if record.get("partial") else score.name
        row = [name, record["from"], record["count"]]
        row += [metric.shown(record.get(metric.name)) for metric in metrics]
        if against:
            cells = [metric.shown(against.get(metric.name)) for metric in agreements]
            row.append(against["name"])
            row += cells or [against.get("changed")]
            row.append(against.get(COSINE_MEAN.name))
        rows.append(row)
    return HtmlTable(header, rows)
