"""Translation, from a model that gives its text or its token ids."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from support import sequences
from support.scenarios import Scenario

SAMPLES = 12
PIECES = ["<pad>", "</s>", "<unk>", *(f"\u2581{a}{b}{a}" for a in "abcdefgh" for b in "stuvwxyz")]


def export_pairs(*targets):
    """Each of `targets` has a reference for every text."""
    rows = [{"en": f"w{n}", "de": list(each)} for n, each in enumerate(zip(*targets, strict=True))]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return sequences.export_texts("pairs.jsonl", {"text": "en", "target": "de"}, length=8)


def translate(cli, seed, gives_ids=False):
    rng = np.random.default_rng(seed)
    rows = [rng.integers(3, len(PIECES), rng.integers(5, 9)) for _ in range(SAMPLES)]
    texts = [" ".join(PIECES[token][1:] for token in row) for row in rows]
    Path("tokens.json").write_text(json.dumps(PIECES))

    def outputs(sample, _):
        number = int(sample.stem)
        if gives_ids:  # as T5 does
            return [np.pad([*rows[number], 1], (1, 10 - len(rows[number])))]
        return [np.frombuffer(texts[number].encode(), "u1")]

    keys = {"task": "generation", "head": "text"}
    if gives_ids:
        keys["dictionary"] = "tokens.json"
    return Scenario(export_pairs(texts), keys, ["sequences"], outputs)


SCENARIOS = {
    "generation/text/bytes": translate,
    "generation/text/ids": partial(translate, gives_ids=True),
}
OPTION_VALUES = {"tokenize": "char"}
