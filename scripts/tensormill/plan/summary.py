"""The lines that end a run: what its jobs made and said, then what to do next or the error."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path

from tensormill.core.console import ERROR_PREFIX, shortened
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import is_progress
from tensormill.plan.headlines import headline
from tensormill.plan.jobs import Job, Jobs
from tensormill.plan.results import Planned

_MOST_NOTES, _MOST_WARNINGS, _MOST_ERRORS = 20, 3, 5
_NO_RULE = re.compile(r"No rule to produce (.*) \(if you use input functions")
_UNPACKED = re.compile(r".*: unpacked [\d,]+ files?, [^;]*")  # and nothing was left out
_PREFLIGHTS_DETAIL = re.compile(r" .*|rank \d+: .*|warnings:|repairs in .*:")  # is in summary.txt
_headline = cache(headline)  # a manifest may list a million files


def results_lines(jobs: Jobs, results: Sequence[Planned], asked: Collection[Path]) -> list[str]:
    """`asked` has the outputs of every job that the targets need, whether or not it ran."""
    makers = {path: job for job in jobs.that_are("done") for path in job.outputs}
    has_ended_well = not (jobs.errors or jobs.was_stopped or jobs.that_are("failed"))
    lines: list[str] = []
    told = []
    for result in results:
        if maker := makers.get(result.manifest):
            lines += _entry(result.folder, _said(maker))
            told.append(maker)
        # --until and --omit-from can leave out a job that is due.
        elif has_ended_well and result.manifest in asked and not result.step().is_stale:
            lines += _entry(result.folder, None)
    # The log of a job that crashed is shown with its error.
    others = (job for job in jobs if job.state != "failed" or job.split_log()[1])
    notes = [line for job in others if job not in told for line in _said(job)]
    if lines or not has_ended_well:  # else unpacking was all that was asked for
        notes = [line for line in notes if not _UNPACKED.fullmatch(line)]
    notes = list(dict.fromkeys(notes))
    if len(notes) > _MOST_NOTES + 1:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES:,} more lines, in logs/"]
    return notes + lines


def next_lines(results: Sequence[Planned], asked: Collection[Path]) -> list[str]:
    made = (_headline(one.folder) for one in results if one.manifest in asked)
    pages = [str(one.page) for one in made if one and one.page and one.page.exists()]
    missing = dict.fromkeys(one.target for one in results if not one.manifest.exists())
    steps = [f"open {examples(pages, 2)}"] * bool(pages)
    steps += [f"run the other targets: {' '.join(missing)}"] * bool(missing)
    return [f"Next: {', or '.join(steps)}"] * bool(steps)


def error_lines(jobs: Jobs, with_snakemakes: bool) -> list[str]:
    """Each error once, though many shards may have met it."""
    errors: dict[str, list[str]] = {}
    for job in jobs:
        lines = job.split_log()[1] if job.state != "done" else []
        if not lines and job.state == "failed" and not jobs.was_stopped:
            lines = job.crash_report()
        if lines:
            errors.setdefault(lines[0], shortened(lines, next(iter(job.logs), None)))
    lines = [line for error in list(errors.values())[:_MOST_ERRORS] for line in error]
    if len(errors) > _MOST_ERRORS:
        lines.append(f"and {counted(len(errors) - _MOST_ERRORS, 'more error')}, in logs/")
    for text in jobs.errors * with_snakemakes:
        if unknown := _NO_RULE.search(text):
            text = f"{unknown[1]} is no target, and no rule makes it. --help lists the targets."
        lines += (ERROR_PREFIX + text.strip()).expandtabs().splitlines()
    if jobs.was_stopped:
        lines.append("Stopped. The same command goes on from the jobs that are done.")
    return lines


def _said(job: Job) -> list[str]:
    lines = [line for line in job.split_log()[0] if not is_progress(line)]
    if job.rule.endswith("preflight_ocr"):
        return [line for line in lines if not _PREFLIGHTS_DETAIL.fullmatch(line)]
    return lines


def _entry(folder: Path, said: list[str] | None) -> Iterator[str]:
    """`said` is None for a result that was current. Most jobs give their own account."""
    if said and any(line.startswith(f"{folder}:") for line in said):
        yield from said
    elif found := _headline(folder):
        # The job's own form of the headline may say more, as a preflight's does.
        own = next((line for line in said or () if line.startswith(found.text)), found.text)
        yield f"{folder}: {own}" + " (already current)" * (said is None)
        yield from (f"  warning: {one}" for one in found.warnings[:_MOST_WARNINGS])
        if (more := len(found.warnings) - _MOST_WARNINGS) > 0:
            yield f"  and {more:,} more, in {found.page}"
        yield from (f"  {line.strip()}" for line in said or () if found.text not in line)
