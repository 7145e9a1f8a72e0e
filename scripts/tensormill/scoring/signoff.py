"""The tables of results/report.html: every score of the config, with its verdict."""

import json
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tensormill.core.manifest import REPORT
from tensormill.core.phrases import byte_size, counted
from tensormill.reports.signoff import Cell, Group, Losses, Row, Table, Verdict
from tensormill.scoring.entry import Score
from tensormill.scoring.limits import shown_limits
from tensormill.scoring.metrics import AGREEMENT, Metric, main_figures
from tensormill.scoring.standing import FinishedScore
from tensormill.scoring.tasks import task_of

PASSED = Verdict("passed", "good")
FAILED = Verdict("failed", "bad")
PARTIAL = Verdict("partial", "open")
UNCONFIRMED = Verdict("unconfirmed", "open")
NO_TRUTH = Verdict("no truth", "open")
NO_LIMIT = Verdict("no limit", "quiet")
_CLASSES_SHOWN = 5
_SHORT_DIGEST = 12
_LONGEST_SETTING = 60
_NEGLIGIBLE_SHARE = 0.01  # of the samples


class NoResult(NamedTuple):
    """Why a score has no result that may be shown."""

    verdict: Verdict
    cause: str


NOT_RUN = NoResult(Verdict("not run", "open"), "It has no result yet")
STALE = NoResult(
    Verdict("out of date", "open"),
    "Its result is of earlier settings or inputs, or is being made again, and is not shown",
)
# An error's own words stay off the page, as they may quote whatever a device's tool has printed.
JOB_FAILED = NoResult(FAILED, "A job that it needs has failed. `tensormill status` gives the error")
UNCHECKED = NoResult(
    Verdict("unknown", "open"),
    "An input is missing or cannot be read, so no result is shown. `tensormill status` says which",
)
EXPORT_CHANGED = NoResult(
    Verdict("not checked", "open"),
    "An export has been made again since the scores were last run. Run `scores` to check this one",
)
EDITED = NoResult(
    Verdict("edited", "bad"),
    "Its score.json has been changed, and is not shown. Delete that file, and run `scores` again",
)


@dataclass(frozen=True, kw_only=True)
class Variant:
    name: str
    entry: Score
    result: FinishedScore | NoResult
    is_explained: bool = False  # whether results/explain/ has a current page for it


def verdict_of(variant: Variant, variants: Mapping[str, Variant]) -> Verdict:
    result = variant.result
    if isinstance(result, NoResult):
        return result.verdict
    if result.record["failures"]:
        return FAILED
    if not result.record.get("has_truth", True):
        return NO_TRUTH
    if result.record["partial"]:
        return PARTIAL
    if not result.limits:
        return NO_LIMIT
    return UNCONFIRMED if _doubt_of_reference(variant, variants) else PASSED


def verdict_line(variant: Variant, variants: Mapping[str, Variant]) -> str | None:
    """For the run's summary."""
    if isinstance(variant.result, NoResult):
        return None
    return variant.result.verdict_line(_doubt_of_reference(variant, variants))


def _doubt_of_reference(variant: Variant, variants: Mapping[str, Variant]) -> str | None:
    """A comparison with a score that has failed proves nothing."""
    name = variant.entry.against
    if name is None:
        return None
    result = variants[name].result
    if isinstance(result, NoResult):
        return f"{name}, which it is set against, has no current result"
    return f"{name}, which it is set against, has failed" if result.record["failures"] else None


def signoff_tables(variants: Mapping[str, Variant], subsets: Collection[str]) -> list[Table]:
    """One for each dataset and task. `subsets` names the datasets that choose their samples."""
    by_table: dict[tuple[str, str], list[Variant]] = {}
    for variant in variants.values():
        dataset, _ = variant.entry.export
        by_table.setdefault((dataset, variant.entry.task), []).append(variant)

    references = {variant.entry.against for variant in variants.values()}
    tables = []
    for (dataset, task), members in by_table.items():
        members.sort(key=lambda variant: variant.name not in references)
        rows = {variant.name: _row(variant, variants) for variant in members}
        groups, differences = _grouped(members, rows)
        measured = [variant for variant in members if isinstance(variant.result, FinishedScore)]
        headings = dict.fromkeys(_main_metric(variant).heading for variant in measured or members)
        table = Table(
            dataset=dataset,
            task=task,
            measure=" or ".join(headings),
            groups=groups,
            differences=differences,
            is_subset=dataset in subsets,
        )
        tables.append(table)
    return tables


# Which scores are comparable.


class _Setting(NamedTuple):
    value: Any
    shown: str


@dataclass
class _Comparable:
    settings: dict[str, _Setting]
    rows: list[Row] = field(default_factory=list)

    def conflicts(self, settings: Mapping[str, _Setting]) -> list[str]:
        """A head may have no use for another's setting, so only those that both have count."""
        shared = (key for key in settings if key in self.settings)
        return [key for key in shared if settings[key].value != self.settings[key].value]


def _grouped(members: Sequence[Variant], rows: Mapping[str, Row]) -> tuple[list[Group], list[str]]:
    """The groups of comparable scores, and the settings in which the groups differ."""
    found: list[_Comparable] = []
    for variant in members:
        if isinstance(variant.result, NoResult):
            continue
        settings = _ways_to_measure(variant, variant.result)
        group = next((group for group in found if not group.conflicts(settings)), None)
        if group is None:
            group = _Comparable({})
            found.append(group)
        group.settings = settings | group.settings
        group.rows.append(rows[variant.name])

    if len(found) < 2:
        description = _description(found[0].settings, ()) if found else ""
        return [Group(description, list(rows.values()))], []
    conflicts = (key for one in found for other in found for key in one.conflicts(other.settings))
    differences = list(dict.fromkeys(conflicts))
    groups = [Group(_description(group.settings, differences), group.rows) for group in found]
    unmeasured = [rows[one.name] for one in members if isinstance(one.result, NoResult)]
    if unmeasured:
        groups.append(Group("With no current result", unmeasured))
    return groups, differences


def _ways_to_measure(variant: Variant, result: FinishedScore) -> dict[str, _Setting]:
    """All that moves a measure, beside the model and its recipe. A file goes by its digest."""
    task = variant.entry.parts.task
    record, files = result.record, result.files
    count = record["count"] or record.get("unlabelled", 0)
    settings = {"samples": _Setting(count, counted(count, record["unit"]))}
    defaults = {key: option.default for key, option in task.Options.model_fields.items()}
    for key, value in (defaults | record["settings"]).items():
        if key == "head" or key in task.model_keys:
            continue
        if key in files:
            digest = files[key]["sha256"]
            shown = f"{key} {_last_part(files[key]['path'])} ({digest[:_SHORT_DIGEST]})"
            settings[key] = _Setting(digest, shown)
        else:
            settings[key] = _Setting(value, f"{key} {_shown_value(value)}")
    return settings


def _description(settings: Mapping[str, _Setting], differences: Collection[str]) -> str:
    """Of one group among several, only the samples, the truth and what sets it apart."""
    if differences:
        keys = [key for key in settings if key in ("samples", "truth") or key in differences]
    else:
        keys = [key for key, setting in settings.items() if setting.value]
    return " · ".join(settings[key].shown for key in keys)


def _shown_value(value: Any) -> str:
    if value is None:
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}..."


def _last_part(location: str) -> str:
    """The page is for others, to whom our folders and servers mean nothing."""
    return posixpath.basename(location.rstrip("/")) or location


# One score.


def _row(variant: Variant, variants: Mapping[str, Variant]) -> Row:
    entry, result = variant.entry, variant.result
    record = result.record if isinstance(result, FinishedScore) else {}
    task = task_of(record) if record else entry.configured_task
    limits = shown_limits(entry.require or {}, task, record)
    main = _main_metric(variant)
    on_the_row = (main.heading, main.drop_heading)
    row = Row(
        name=variant.name,
        recipe=entry.export[1],
        verdict=verdict_of(variant, variants),
        against=entry.against or "",
        limits=[
            Cell(
                f"{limit.subject} {limit.bound}",
                f"is {limit.value}" if limit.value and limit.subject not in on_the_row else "",
            )
            for limit in limits
        ],
        model=Cell(_model_name(entry)),
    )
    if isinstance(result, NoResult):
        return replace(row, remarks=[result.cause])

    facts = result.facts
    links = [("pictures and details", f"scores/{variant.name}/{REPORT}")]
    if variant.is_explained:
        links.append(("layers that lose accuracy", f"explain/{variant.name}/{REPORT}"))
    return replace(
        row,
        remarks=list(_remarks(variant, result, variants)),
        measure=Cell(main.shown(record.get(main.name))),
        drop=_drop(main, record.get("against", {})),
        model=Cell(row.model.text, byte_size(facts.model_bytes) if facts.model_bytes else ""),
        model_sha256=facts.model_sha256 or "",
        latency=_latency(facts.latency_ms, facts.throughput),
        date=facts.date or "",
        losses=_losses(entry, record.get("against", {})),
        links=links,
        provenance=list(_provenance(entry, result)),
    )


def _main_metric(variant: Variant) -> Metric:
    if isinstance(variant.result, FinishedScore):
        for metric, _ in main_figures(variant.result.record):
            return metric
    return (variant.entry.parts.task.metrics or AGREEMENT)[0]


def _model_name(entry: Score) -> str:
    """Never a command's words, which may hold a secret."""
    locations = dict(entry.locations())
    for key in ("model", entry.parts.runner.name):
        if key in locations:
            name = _last_part(locations[key].inside or locations[key].url)
            return name if key == "model" or entry.runner.runs_model else f"results in {name}"
        value = getattr(entry, key, None)
        if isinstance(value, str):
            is_on_hub = key != "model" and entry.runner.runs_model and not value.startswith("/")
            return value if is_on_hub else _last_part(value)
    return ""


def _remarks(
    variant: Variant, result: FinishedScore, variants: Mapping[str, Variant]
) -> Iterator[str]:
    record = result.record
    for failure in record["failures"]:
        yield f"Fails: {failure}"
    if record["partial"]:
        yield f"Partial, with {record['left_out']:,} left out"
    doubt = _doubt_of_reference(variant, variants)
    if doubt:
        yield f"The comparison proves nothing while {doubt}"
    for warning in record["warnings"]:
        yield f"Warning: {warning}"
    if not record["failures"]:
        for limit in result.limits:
            if limit.is_within_interval:
                yield f"The {limit.subject} meets its limit, but its interval reaches beyond it"
        if result.limits and _shows_no_difference(record.get("against", {}), record["measure"]):
            # A fault that is any commoner would show in 95% of such trials.
            share = 1 - 0.05 ** (1 / record["count"])
            if share > _NEGLIGIBLE_SHARE:
                yield (
                    f"No drop shows in {counted(record['count'], record['unit'])}, but so few "
                    f"could miss a fault that affects up to {share:.0%} of all"
                )


def _shows_no_difference(against: Mapping[str, Any], measure: str | None) -> bool:
    """Its interval then has no width, which would read as certainty."""
    return bool(against.get("measures", {}).get(measure, {}).get("interval") == [0, 0])


def _drop(metric: Metric, against: Mapping[str, Any]) -> Cell:
    gap = against.get("measures", {}).get(metric.name)
    if not gap:
        return Cell()
    interval = None if _shows_no_difference(against, metric.name) else gap["interval"]
    ends = sorted(metric.drop(end, gap["value"]) for end in interval or ())
    shown = metric.for_drops.shown
    return Cell(shown(metric.drop(gap["difference"], gap["value"])), " to ".join(map(shown, ends)))


def _latency(milliseconds: float | None, throughput: float | None) -> Cell:
    figures = []
    if milliseconds is not None:
        figures.append(f"{milliseconds:,.{2 if milliseconds >= 1 else 3}f} ms")
    if throughput is not None:
        figures.append(f"{throughput:,.{1 if throughput >= 1 else 3}f} samples/s")
    return Cell(*figures)


def _losses(entry: Score, against: Mapping[str, Any]) -> Losses | None:
    task = entry.parts.task
    metric = task.class_metric
    if metric is None or "classes" not in against:
        return None
    rows = [
        (
            loss["name"],
            f"{loss['size']:,}",
            metric.shown(loss["value"]),
            metric.shown(loss["value"] + loss["difference"]),
            metric.shown(metric.drop(loss["difference"])),
        )
        for loss in against["classes"][:_CLASSES_SHOWN]
    ]
    header = ("class", task.class_unit, f"{metric.heading} was", "is", "drop")
    return Losses(header, rows)


def _provenance(entry: Score, result: FinishedScore) -> Iterator[tuple[str, str]]:
    """With whole digests, so that a printed page can be checked against the manifests."""
    manifest, record = result.manifest, result.record
    runner = entry.parts.runner.name
    if record.get("device"):
        runner += f" on {record['device']}"
    versions = {"tensormill": manifest.tensormill, **manifest.versions}
    yield "runner", f"{runner}; {', '.join(map(' '.join, versions.items()))}"
    if result.facts.model_sha256:
        yield "model", result.facts.model_sha256
    yield "export", record["export"]
    for key, file in result.files.items():
        yield key, file["sha256"]
