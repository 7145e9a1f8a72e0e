"""Published models' tokenizers on published files, through the workflow."""

import json
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from support.in_full import in_full
from support.project import Project
from tensormill.exports.result import Export

pytestmark = [pytest.mark.workflow, pytest.mark.oracle]
NER = "dslim/bert-base-NER"
# The order of the hub's copy of CoNLL-2003, which is not the model's.
TAGS = ["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC", "B-MISC", "I-MISC"]


def test_a_stream_and_separate_pairs_equal_a_plain_scripts_tokens(tmp_path, public_data):
    wiki = {"source": str(public_data / "text/wikitext2_test_head.txt"), "format": "stream"}
    parquet.write_table(pyarrow.table({"text1": ["a"], "text2": ["b"]}), "hub.parquet")
    project = Project(tmp_path)
    project.configure(
        texts={
            "hub": {"source": "hub.parquet", "recipes": ["minilm"], "shards": 1},
            "wiki": wiki | {"recipes": ["gpt"], "shards": 1},
        },
        recipes={
            "gpt": {"huggingface": "distilbert/distilgpt2", "length": 128, "pad_side": "left"},
            "minilm": {"huggingface": "sentence-transformers/all-MiniLM-L6-v2", "prefix": "q: "},
        },
    )
    project.run(*(f"results/parity/{name}/manifest.json" for name in ("wiki/gpt", "hub/minilm")))

    blocks = Export(Path("results/texts/wiki/gpt"))
    counts = [int(row["tokens"]) for row in blocks.rows()]
    assert (len(counts), sum(counts)) == (15, 1834)
    assert list(blocks.dtypes) == ["input_ids", "attention_mask", "position_ids"]
    pairs = Export(Path("results/texts/hub/minilm"))
    assert (len(pairs.samples), pairs.provided["huggingface"]["longest"]) == (2, 256)


@in_full
def test_named_entities_score_as_seqeval_says_from_conll_and_parquet(tmp_path, public_data):
    conll = public_data / "text/conll2003_test_200.txt"
    paragraphs = conll.read_text().strip().split("\n\n")
    sentences = [[line.split() for line in text.splitlines()] for text in paragraphs]
    sentences = [rows for rows in sentences if rows[0][0] != "-DOCSTART-"]
    columns = {
        "tokens": [[row[0] for row in rows] for rows in sentences],
        "ner_tags": [[TAGS.index(row[-1]) for row in rows] for rows in sentences],
    }
    features = {"ner_tags": {"feature": {"_type": "ClassLabel", "names": TAGS}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pyarrow.table(columns, metadata=metadata), "ner.parquet")
    sources = {"conll": str(conll), "hub": "ner.parquet"}
    project = Project(tmp_path)
    project.configure(
        texts={name: {"source": path, "recipes": ["ner"]} for name, path in sources.items()},
        recipes={"ner": {"huggingface": NER}},
        scores={
            name: {"texts": f"{name}/ner", "huggingface": NER, "task": "tagging"}
            for name in sources
        },
    )
    project.run("scores")
    for name in sources:
        found = json.loads(Path("results/scores", name, "score.json").read_text())
        assert found["f1"] == pytest.approx(0.892356, abs=1e-6)
