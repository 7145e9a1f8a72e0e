"""A device's token ids give the text that the model's own tokenizer makes of them."""

import json
from pathlib import Path

import numpy as np
import pytest
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer

from support.scenarios.texts import export_clips
from support.scoring import refusal, score, write_results
from tensormill.scoring.dictionary import bytes_written

TEXTS = ["the cats took that tea", "too too naïve", "ดื่ม 你好"]
BYTES = {"task": "transcription", "head": "text"}
IDS = BYTES | {"dictionary": "vocab.json"}


@pytest.fixture
def tokenizer(cli):
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TEXTS, min_frequency=2, show_progress=False)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    Path("vocab.json").write_text(json.dumps(tokenizer.get_vocab()))
    return tokenizer


@pytest.mark.parametrize(("dtype", "form"), [("i4", "bin"), ("i8", "bin"), ("i8", "txt")])
def test_ids_as_whisper_gives_them(cli, tokenizer, dtype, form):
    end = tokenizer.token_to_id("<|endoftext|>")

    def ids(sample, _):
        row = [end + 1, end + 9, *tokenizer.encode(TEXTS[int(sample.stem)]).ids, end]
        return [np.pad(np.array(row, dtype), (0, 40 - len(row)))]  # 0 is "!"

    def text(sample, _):
        return [np.frombuffer(TEXTS[int(sample.stem)].encode().ljust(40, b"\0"), "u1")]

    tensors = export_clips(TEXTS)
    write_results(tensors, ids, form)
    assert score(cli, **IDS, ignore_punctuation=False)["exact_match"] == 1
    assert "vocab.json as `dictionary`" in refusal(cli, **BYTES)
    assert "`head: text`" in refusal(cli, task="transcription")
    assert "`head: text`" in refusal(cli, task="transcription", dictionary="vocab.json")

    write_results(tensors, text, "npy", "cpu")
    assert score(cli, "cpu", **BYTES)["exact_match"] == 1
    against = score(cli, **IDS, against="cpu")["against"]
    assert (against["changed"], against["max_error"]) == (0, 0)


def test_wordpiece_and_sentencepiece():
    tokens = ["[UNK]", "[CLS]", "[SEP]", "cat", "##s", "too"]
    wordpiece = BertWordPieceTokenizer({token: number for number, token in enumerate(tokens)})
    written = bytes_written(tokens)
    ids = wordpiece.encode("cats too").ids
    assert b"".join(written[one] for one in ids).decode().strip() == wordpiece.decode(ids)
    assert b"".join(bytes_written(["<s>", "▁caf", "<0xC3>", "<0xA9>"])).decode() == " café"
