"""Exports of texts and audio in this process, from the parts that the rules' scripts use."""

import tempfile
from functools import partial
from pathlib import Path

from tensormill.audio import convert as clips
from tensormill.audio.describe import AudioDescriber
from tensormill.audio.samples import AUDIO
from tensormill.audio.transcripts import label_clips
from tensormill.config.load import check_config
from tensormill.core.records import write_json
from tensormill.exports.finish import Exporter
from tensormill.exports.jobs import open_files
from tensormill.plan.fingerprints import users_fingerprint
from tensormill.recipes.providers import ANSWER, provider_of
from tensormill.reports.page import write_report
from tensormill.scoring.image_export import read_export
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage
from tensormill.texts import convert as texts
from tensormill.texts.describe import TextDescriber
from tensormill.texts.labels import label_texts
from tensormill.texts.samples import TEXTS, open_rows

WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "mat", "who", "what"]
WORDS += ["?", ".", ",", '"', "good", "bad", "##s"]
WORDS += [f"w{number}" for number in range(100)]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
_KINDS = {
    "texts": (TEXTS, open_rows, label_texts, texts, TextDescriber),
    "audio": (AUDIO, open_files, label_clips, clips, AudioDescriber),
}


def ids(text):
    return [VOCABULARY.index(token) for token in text.split()]


def export_texts(source, dataset=None, **recipe):
    Path("vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    start = {} if "python" in recipe else {"vocab": "vocab.txt"}
    return export("texts", source, start | recipe, dataset or {})


def export(kind, source, recipe, dataset):
    sample_kind, open_source, label, convert, describer = _KINDS[kind]
    section = {"d": {"source": str(source), "recipes": ["r"], **dataset}}
    config = check_config({kind: section, "recipes": {"r": recipe}}, "config")
    own, spec, work = getattr(config, kind)["d"], config.spec("r"), Path(tempfile.mkdtemp(dir="."))
    for key, location in own.locations():
        stage(Path(location.url), work / key, SourceLimits())
    if provider := provider_of(spec):
        question = provider.request(spec)
        question["watched"] = list(map(users_fingerprint, provider.watched(question)))
        write_json(work / ANSWER, provider.ask(question, work))
    record = {"name": "r", "spec": spec, "answer": provider and work, "program": ""}
    target = convert.planned_target(record | {"result": "out"})
    tree = open_source(work / "source", own.reading() | {"max_entries": 10**6})
    settings, staged = (
        config.export_settings("d", "r"),
        {k: work / k for k in own.label_locations()},
    )
    Exporter(
        *(tree, target, partial(convert.make_converter, tree, {})),
        *(describer(target, settings), settings, own.on_error == "skip"),
    ).run(sample_kind, lambda listing: label(tree, listing, staged, settings))
    write_report(result := read_export(Path("out")), tree, "out")
    return result


def values(result, name="input_ids"):
    return [result.tensors(one)[name].tolist() for one in result.samples]
