import json
import pickle
import tracemalloc
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from tensormill.config.datasets import TextDataset
from tensormill.core.errors import UserError
from tensormill.exports.listing import list_samples
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage
from tensormill.texts.labels import label_texts
from tensormill.texts.samples import TEXTS, open_rows


def opened(name, **keys):
    dataset = TextDataset(source=name, recipes=["r"], **keys)
    staged = {key: Path("staged", key) for key, _ in dataset.locations()}
    for key, location in dataset.locations():
        stage(Path(location.url), staged[key], SourceLimits())
    tree = open_rows(staged.pop("source"), dataset.reading() | {"max_entries": 10**6})
    return tree, staged, dataset.model_dump()


def labelled(labels, classes=None, **keys):
    Path("t.jsonl").write_text("\n".join(json.dumps({"text": "a", "label": x}) for x in labels))
    if classes:
        Path("classes.txt").write_text(classes)
        keys["classes"] = "classes.txt"
    tree, staged, settings = opened("t.jsonl", **keys)
    return label_texts(tree, list_samples(tree, TEXTS, Path("listing")), staged, settings)


@pytest.mark.parametrize(
    ("labels", "keys", "expected"),
    [
        ([1, -1, 1], {}, [1, 0, 1]),
        (["+1", "-1.0"], {"classes": "bad\ngood"}, [1, 0]),
        ([1, -1], {"classes": "1\n-1"}, [0, 1]),
        ([1, -1], {"no_label": -1}, [1, None]),
        ([1, 0, -1], {"no_label": -1}, [1, 0, None]),
        ([1, 0, -1], {"first_label": -1}, [2, 1, 0]),
        ([1, -1], {"first_label": -1, "classes": "bad\nfair\ngood"}, [2, 0]),
        ([2, -2, -1], {"first_label": -2}, [4, 0, 1]),
        ([3, 1, 2], {"first_label": 1}, [2, 0, 1]),
        (["yes", "?!", "no"], {"no_label": "?!"}, [1, None, 0]),
    ],
)
def test_numbers_below_zero_and_above_it_get_their_classes(labels, keys, expected):
    assert labelled(labels, **keys).of_samples == expected


@pytest.mark.parametrize(
    ("labels", "expected"), [([-1, -1], [None, None]), ([0, 1, 2, -1], [0, 1, 2, None])]
)
def test_withheld_labels_are_counted(labels, expected):
    found = labelled(labels)
    assert found.of_samples == expected
    assert "with no label, as -1 stands for none: line" in found.notes[1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 0, -1], "line 3: the label -1 could be a class"),
        ([-2, 0, 2], "set `first_label` to the lowest"),
        ([[0, 1], [1, 0]], "a flag for each class"),
        ([[0, 0, 3], [1]], "a tag for each word"),
    ],
)
def test_doubtful_labels_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        labelled(labels)


@pytest.mark.parametrize("spelt", [list, str])
def test_a_list_holds_a_texts_right_classes(spelt):
    found = labelled(map(spelt, [[1], [0, 2], []]))
    assert (found.of_samples, found.several) == ([1, 0, None], {"000001": [0, 2]})


def test_texts_can_be_read_in_any_order_and_in_another_process():
    Path("a.tsv").write_text("text\na\nb\nc\n")
    tree, _, _ = opened("a.tsv")
    tree.read("000001")
    for copy in (tree, pickle.loads(pickle.dumps(tree))):
        parts = [json.loads(copy.read(f"{index:06}"))["parts"] for index in (2, 0, 0, 1)]
        assert parts == [["c"], ["a"], ["a"], ["b"]]


@pytest.mark.parametrize("name", ["a.conll", "a.csv", "a.tsv", "a.jsonl", "a.parquet"])
def test_a_file_is_never_held_whole(name):
    text, count = "word" * 500, 12_000
    if name == "a.parquet":
        parquet.write_table(pyarrow.table({"text": [text] * count}), name)
    else:
        row = {"a.conll": f"{text} O\n", "a.jsonl": json.dumps({"text": text})}.get(name, text)
        Path(name).write_text(("text\n" if "sv" in name else "") + f"{row}\n" * count)
    tracemalloc.start()
    try:
        tree, _, _ = opened(name)
        assert sum(1 for _ in tree.list()) == count
        assert json.loads(tree.read(f"{count - 1:06}"))["parts"] == [text]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(text) * count / 2
