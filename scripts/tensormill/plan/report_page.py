"""The page on which Snakemake's --report opens: each result, with its figure and its warnings."""

import html
import json
from collections.abc import Iterator, Sequence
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
    made = ((one, found) for one in results if (found := headline(one.folder)))
    lines = [_STYLE, "<h1>Results</h1>", *(line for entry in made for line in _entry(*entry))]
    with atomic_text(path, durable=False) as file:
        file.write(".. raw:: html\n\n" + "".join(f"   {line}\n" for line in lines))


def _entry(result: Planned, found: Headline) -> Iterator[str]:
    name = _text(str(result.folder))
    if reported := _REPORTED.get(result.target):
        file = json.dumps(str(result.folder / reported))  # the report has it if a target needs it
        page = f"app.setView({{content: 'html', contentPath: results[{file}].data_uri}})"
        show = page if reported == REPORT else f"app.showResultInfo({file})"
        script = f"void (results[{file}] && {show})"
        name = f'<a href="javascript:{quote(script)}">{name}</a>'
    yield f"<p><strong>{name}</strong><br>{_text(found.text)}</p>"
    notes = [*(f"FAILS: {one}" for one in found.failures), *found.warnings]
    if notes:
        yield f"<ul>{''.join(f'<li>{_text(note)}</li>' for note in notes)}</ul>"


def _text(text: str) -> str:
    return html.escape(printable(text)).replace("{", "&#123;")
