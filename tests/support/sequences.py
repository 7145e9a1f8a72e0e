"""Exports of texts and audio in this process, as `tensormill bin` makes them."""

from pathlib import Path

from tensormill.cli import bin_command
from tensormill.cli.flags import ENTRY
from tensormill.config.load import check_config
from tensormill.exports.result import Export

WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "mat", "who", "what"]
WORDS += ["?", ".", ",", '"', "good", "bad", "##s"]
WORDS += [f"w{number}" for number in range(100)]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]


def ids(text):
    return [VOCABULARY.index(token) for token in text.split()]


def export_texts(source, dataset=None, **recipe):
    Path("vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    start = {} if "python" in recipe else {"vocab": "vocab.txt"}
    return export("texts", source, start | recipe, dataset or {})


def export(kind, source, recipe, dataset):
    section = {ENTRY: {"source": str(source), "recipes": ["r"], "shards": 1, **dataset}}
    config = check_config({kind: section, "recipes": {"r": recipe}}, "config")
    bin_command.export(config, Path("out"))
    return Export(Path("out"))


def values(result, name="input_ids"):
    return [result.tensors(one)[name].tolist() for one in result.samples]
