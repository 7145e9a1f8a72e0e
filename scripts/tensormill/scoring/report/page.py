"""An export's report.html: one file, with no script and nothing to fetch."""

from collections.abc import Iterator
from pathlib import Path

from tensormill.core.phrases import counted
from tensormill.core.tables import read_table
from tensormill.recipes.steps import flow_yaml, step_lines
from tensormill.scoring.report.markup import Html, table, tag
from tensormill.scoring.report.pictures import channel_statistics, contact_pair
from tensormill.scoring.report.proofs_section import save_report
from tensormill.scoring.tensor_folder import Sample, TensorFolder, seeded

_PICTURES, _NOTED_PICTURES, _STATISTICS, _MOST_ROWS, _MOST_CLASSES = 16, 4, 64, 100, 1000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = Html("""
:root { color-scheme: light dark; --line: #8884; --quiet: #767b85; --accent: #3b76c4 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1180px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: .1em } h2 { margin: 1.4em 0 .4em; font-size: 1.2em } h3 { font-size: 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2em 1.4em .2em 0; border-bottom: 1px solid var(--line) }
td, figcaption, h1 { overflow-wrap: anywhere }
.quiet, figcaption { color: var(--quiet) } .good { color: #238636 } .bad { color: #d1242f }
.sheet { display: grid; grid-template-columns: repeat(auto-fill, minmax(260px, 1fr)); gap: 1em }
figure { margin: 0; display: grid; grid-template-columns: 1fr 1fr; gap: 3px; align-content: start }
figure img { width: 100%; height: 135px; object-fit: contain; background: #8882 }
figcaption { grid-column: 1 / 3; font-size: .8em }
.scroll { max-height: 22em; overflow: auto }
.bar { display: inline-block; height: .7em; background: var(--accent) }
""")


def write_report(export: TensorFolder, root: Path, title: str, results: Path | None = None) -> None:
    summary = export.manifest.summary
    account = (
        f"{summary['exported']:,} of {counted(summary['images'], 'image')} as {export.kind}; "
        f"{summary['rejected']:,} rejected, "
        f"{counted(summary['ignored_files'], 'other file')} ignored"
    )
    some = seeded(export.samples, _STATISTICS)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        tag("style", _STYLE),
    )
    body = tag(
        "body",
        *(tag("h1", title), tag("p", account), tag("section", id="proofs")),
        *(*_contact_sheet(export, root, some), *_channels(export, some), *_classes(export)),
        *(*_left_out(export), *_settings(export)),
    )
    save_report(export, results, f"<!doctype html>\n{tag('html', head, body, lang='en')}\n")


def _contact_sheet(export: TensorFolder, root: Path, some: list[Sample]) -> Iterator[Html]:
    """Some images with notes always show, since they are where surprises lie."""
    noted = seeded([one for one in export.samples if one.notes], _NOTED_PICTURES)
    chosen = {one.stem for one in (*noted, *seeded(some, _PICTURES - len(noted)))}
    figures = []
    for sample in (one for one in export.samples if one.stem in chosen):
        original, tensor = contact_pair(export, root, sample)
        label = None if sample.label is None else f"label {sample.label}"
        caption = " · ".join(filter(None, (sample.source, label, sample.notes)))
        left = tag("img", src=original, alt="original") if original else tag("span", "not found")
        figures.append(
            tag("figure", left, tag("img", src=tensor, alt="tensor"), tag("figcaption", caption))
        )
    yield tag("h2", "Samples")
    yield tag(
        "p", "Left: the original. Right: its .bin file, turned back into pixels.", class_="quiet"
    )
    yield tag("div", *figures, class_="sheet")


def _channels(export: TensorFolder, samples: list[Sample]) -> Iterator[Html]:
    yield tag("h2", "Channels")
    yield tag("p", f"Over {len(samples):,} of the .bin files.", class_="quiet")
    yield table(("channel", "min", "max", "mean", "std"), channel_statistics(export, samples))


def _classes(export: TensorFolder) -> Iterator[Html]:
    yield tag("h2", "Classes")
    if "classes.tsv" not in export.manifest.outputs:
        yield tag("p", "No labels.", class_="quiet")
        return
    classes = list(read_table(export.folder / "classes.tsv"))
    sizes = [int(one["samples"]) for one in classes]
    largest = max(*sizes, 1)
    rows = [
        (
            one["label"],
            one["name"],
            size,
            tag("span", class_="bar", style=f"width:{200 * size // largest}px"),
        )
        for one, size in zip(classes, sizes, strict=True)
    ]
    span = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    spread = f"{counted(len(sizes), 'class', 'classes')}. Samples in each: {span}."
    yield tag("p", spread, class_="quiet")
    yield tag("div", table(("label", "name", "samples", ""), rows, _MOST_CLASSES), class_="scroll")


def _left_out(export: TensorFolder) -> Iterator[Html]:
    for title, name in (("Rejects", "rejects.tsv"), ("Ignored files", "ignored.tsv")):
        rows = [(row["source"], row["reason"]) for row in read_table(export.folder / name)]
        listed = tag("div", table(("file", "reason"), rows, _MOST_ROWS), class_="scroll")
        yield from (tag("h2", title), listed if rows else tag("p", "None.", class_="quiet"))


def _settings(export: TensorFolder) -> Iterator[Html]:
    manifest = export.manifest
    given = {key: value for key, value in manifest.settings.items() if value and key != "steps"}
    versions = {"tensormill": manifest.tensormill, **manifest.versions}
    yield tag("h2", "Settings")
    yield tag("ol", *(tag("li", tag("code", line)) for line in step_lines(export.recipe)))
    yield table(("key", "value"), [(key, flow_yaml(value)) for key, value in given.items()])
    yield tag("p", ", ".join(map(" ".join, versions.items())), class_="quiet")
