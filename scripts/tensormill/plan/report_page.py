"""The page on which Snakemake's --report opens: each result, with its figure and its warnings."""

import html
import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from tensormill.core.atomic import atomic_text
from tensormill.core.manifest import REPORT
from tensormill.core.phrases import printable
from tensormill.plan.headlines import Headline, headline
from tensormill.plan.results import Planned

# The file of each result that its rule gives to `report()`.
_REPORTED = {
    "prep_bin": REPORT,
    "scores": "score.json",
    "weights": "tensors.tsv",
    "meta": "manifest.json",
    "ocr": "summary.txt",
    "train": "summary.json",
}
# The report centres this page beside its rule graph, which puts the top of a tall one out of reach.
_STYLE = "<style>.items-center.overflow-auto { align-items: safe center }</style>"


def write_page(path: Path, results: Sequence[Planned]) -> None:
    """Snakemake reads it as a Jinja template of reStructuredText."""
    lines = [_STYLE, "<h1>Results</h1>"]
    for result in results:
        found = headline(result.folder)
        if found:
            lines += _entry(result, found)
    with atomic_text(path, durable=False) as file:
        file.write(".. raw:: html\n\n" + "".join(f"   {line}\n" for line in lines))


def _entry(result: Planned, found: Headline) -> list[str]:
    lines = [f"<p><strong>{_link(result)}</strong><br>{_escaped(found.text)}</p>"]
    notes = [f"FAILS: {failure}" for failure in found.failures] + found.warnings
    if notes:
        items = "".join(f"<li>{_escaped(note)}</li>" for note in notes)
        lines.append(f"<ul>{items}</ul>")
    return lines


def _link(result: Planned) -> str:
    """The result's name, which opens its file within the report."""
    name = _escaped(str(result.folder))
    reported = _REPORTED.get(result.target)
    if not reported:
        return name
    file = json.dumps(str(result.folder / reported))
    if reported == REPORT:
        show = f"app.setView({{content: 'html', contentPath: results[{file}].data_uri}})"
    else:
        show = f"app.showResultInfo({file})"
    # The report has the file only if one of its targets needs it.
    script = f"void (results[{file}] && {show})"
    return f'<a href="javascript:{quote(script)}">{name}</a>'


def _escaped(text: str) -> str:
    """For HTML, and for Jinja, which would act on a brace."""
    return html.escape(printable(text)).replace("{", "&#123;")
