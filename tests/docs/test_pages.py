"""Every page's configs, commands, Python and links, against the real code. Nothing is run."""

from pathlib import Path

import pytest

from docs.checks import command_faults, config_faults, link_faults, python_faults
from docs.pages import PAGES, Page

CHECKS = [config_faults, command_faults, python_faults, link_faults]


def faults(page):
    return [f"{page}:{line}: {fault}" for check in CHECKS for line, fault in check(page)]


def made_up(text):
    Path("page.md").write_text(text)
    return Page(Path("page.md").absolute())


def fenced(language, *texts):
    return "".join(f"1. Step\n\n   ```{language}\n{indented(one)}\n   ```\n" for one in texts)


def indented(text):
    return "\n".join(f"   {line}" for line in text.split("\n"))


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_page_has_no_fault(page):
    found = faults(page)
    assert not found, "\n".join(found)


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    linked = {readme.path.parent / link.partition("#")[0] for _, link in readme.links()}
    assert [str(page) for page in others if page.path not in linked] == []


DATASET = "images: {a: {source: a.zip}}"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (fenced("yaml", "images: {a: {sorce: a.zip}}"), "Did you mean 'source'"),
        (fenced("yaml", "imagse: {a: {source: a.zip}}"), "Did you mean 'images'"),
        (fenced("yaml", "images: {a: [}"), "the block"),
        (fenced("yaml", "images: {a: {source: a.zip, recipes: [mine]}}"), "mine"),
        (fenced("yaml", DATASET, "scores: {s: {images: b/tresnet, timm: m}}"), "no export"),
        (fenced("yaml", "scores: {s: {images: a/yolo, timm: m, against: t}}"), "no other score"),
        (fenced("yaml", "steps: [{crop: {side: 3}}]"), "side"),
        (fenced("yaml", "head: yolov9"), "no head"),
        (fenced("sh", "tensormill export a b"), "invalid choice"),
        (fenced("sh", "tensormill bin a"), "required: OUT"),
        (fenced("sh", "cd a && A=1 ./run tensormill bin a b \\\n  --fast"), "arguments: --fast"),
        (fenced("", "$ tensormill verify a b\nall is well"), "arguments: b"),
        (fenced("sh", "tensormill boot --data_url a --train_url b --x -- c"), "arguments: --x"),
        (fenced("sh", "tensormill run --cores 8 prep-bin"), "no target prep-bin"),
        (fenced("sh", "./run snakemake --fast"), "argument: --fast"),
        ("| a |\n|---|\n| `tensormill bin --on-error retry` |", "invalid choice"),
        (fenced("python", "def f(:"), "syntax"),
        (fenced("python", "from tensormill.weights import load"), "weights.load"),
        (fenced("python", "from tensormill.meta import load"), "meta.load"),
        (fenced("python", ">>> import tensormill as tm\n>>> tm.nothing\n1"), "tensormill.nothing"),
        (fenced("python", "from tensormill.cli.main import main\nmain(x=1)"), "argument 'x'"),
        (fenced("python", "rule a:\n    inptu: 'b'"), "inptu"),
        ("![a](missing.png)", "no such file"),
        ("# A `b`\n[a](#a-b) [b](page.md#b)", "page.md#b: there is no such heading"),
    ],
)
def test_a_wrong_example_is_found(text, fault):
    [found] = faults(made_up(text))
    assert fault in found


@pytest.mark.parametrize(
    "text",
    [
        fenced("yaml", DATASET, "scores: {s: {images: a/tresnet, timm: m}}"),
        fenced("yaml", "scores: {s: {images: a/yolo, timm: m}}"),
        fenced("yaml", "recipes: [yolo]", "head: detr", "dependencies: [numpy]"),
        fenced("sh", "tensormill schema > a.json  # it's JSON", "tensormill bin --help"),
        "`tensormill score --task tagging`, `tensormill boot` and `tensormill run TARGET`",
        "# A\n# A\n[a](#a-1) [b](https://example.org/b.md#c)",
    ],
)
def test_an_ordinary_example_passes(text):
    assert faults(made_up(text)) == []
