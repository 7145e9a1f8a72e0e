"""Streams, pairs, prefixes, padding and positions, and tokenizers other than BERT's."""

import json
from pathlib import Path

import pytest
import sentencepiece

from support.files import write_tree
from support.sequences import VOCABULARY, export, export_texts, ids, values
from tensormill.config.load import check_config
from tensormill.core.errors import UserError
from tensormill.texts import read

STREAM = {"format": "stream"}
SENTENCES = ["the cat sat on the mat", "a dog ran  after 2 cats", "what a good dog"]


@pytest.fixture(autouse=True)
def _data(_in_tmp_path):
    Path("pairs.tsv").write_text("text1\ttext2\nwho sat\tThe cat\n")
    Path("wiki.txt").write_text(" ".join(f"w{number}" for number in range(15)))
    Path("lines.tsv").write_text("\n".join(["text", *SENTENCES]))


def save_model(config, **files):
    """A cased tokenizer, with the settings that a model has beside it."""
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    files |= {"config": config, "tokenizer_config": settings}
    tree = {f"{name}.json": json.dumps(content).encode() for name, content in files.items()}
    write_tree("model", tree | {"vocab.txt": "\n".join(VOCABULARY).encode()})
    return {"huggingface": "model"}


def train_pieces(path, **options):
    Path(path).parent.mkdir(exist_ok=True)
    with Path(path).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SENTENCES),
            model_writer=file,
            vocab_size=300,
            hard_vocab_limit=False,
            minloglevel=2,
            num_threads=1,
            **options,
        )
    return sentencepiece.SentencePieceProcessor(model_file=path)


@pytest.mark.parametrize(
    ("length", "overlap", "counts"),
    [(8, 0, [8, 8, 1]), (17, 0, [17]), (8, 3, [8, 8, 7]), (11, 5, [11, 11]), (32, 20, [17])],
)
def test_a_streams_blocks_hold_each_token_once_beside_their_overlap(length, overlap, counts):
    result = export_texts("wiki.txt", STREAM, length=length, overlap=overlap)
    assert [int(row["tokens"]) for row in result.rows()] == counts
    text = Path("wiki.txt").read_text()
    tokens, words = [], []
    for block, count, record in zip(values(result), counts, result.tokens, strict=True):
        assert len(block) == length
        tokens += block[record["repeated"] : count]
        words += [text[slice(*span)] for span in record["places"][record["repeated"] :] if span]
    assert tokens == ids(f"[CLS] {text} [SEP]")
    assert words == text.split()


def test_a_limit_takes_a_streams_first_blocks(capfd):
    result = export_texts("wiki.txt", STREAM | {"limit": 2}, length=5)
    assert values(result) == [ids("[CLS] w0 w1 w2 w3"), ids("w4 w5 w6 w7 w8")]
    assert "as many blocks as `limit` says" in capfd.readouterr().err


def stream_of(name, content):
    Path(name).write_bytes(content.encode())
    [text] = read.read_texts(Path(name), name, read.TextSettings(format="stream")).texts
    return text.parts


def test_a_stream_keeps_its_blank_lines_however_it_was_saved():
    assert stream_of("a.txt", "\ufeff \r\n = A = \r\n\r\nb\tc") == [" \n = A = \n\nb\tc"]
    rows = [json.dumps({"text": text}) for text in ("", " a \n", "b")]
    assert stream_of("a.jsonl", "\n".join(rows)) == ["\n\n a \n\n\nb"]


def test_a_stream_is_neither_empty_nor_endless(monkeypatch):
    with pytest.raises(UserError, match="holds no text"):
        stream_of("a.txt", " \n")
    monkeypatch.setattr(read, "MAX_STREAM_CHARACTERS", 5)
    with pytest.raises(UserError, match="too many for one stream"):
        stream_of("a.txt", "a cat\nsat")


@pytest.mark.parametrize("keys", [{"label": 2}, {"group": 1}, {"limit": {"count": 2, "seed": 0}}])
def test_a_stream_refuses_the_keys_of_a_table(keys):
    dataset = {"source": "a", "recipes": ["r"], **STREAM, **keys}
    with pytest.raises(UserError, match="stream"):
        check_config({"texts": {"a": dataset}, "recipes": {"r": {"vocab": "v.txt"}}}, "config")


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({"prefix": "w1 "}, ["[CLS] w1 who sat [SEP] the cat [SEP]"]),
        ({"prefix": ["", "w2 "]}, ["[CLS] who sat [SEP] w2 the cat [SEP]"]),
        (
            {"prefix": "w1 ", "pairs": "separate"},
            ["[CLS] w1 who sat [SEP]", "[CLS] w1 the cat [SEP]"],
        ),
    ],
)
def test_a_prefix_starts_each_tensor_or_each_text(recipe, expected):
    result = export_texts("pairs.tsv", **recipe)
    assert values(result) == [ids(text) for text in expected]
    assert result.texts[0]["parts"] == ["who sat", "The cat"]


def test_the_two_tensors_of_a_pair_are_not_called_windows(capfd):
    export_texts("pairs.tsv", pairs="separate")
    assert "the two texts of a pair have their own tensors" in capfd.readouterr().err


def test_a_prefix_and_left_padding_do_not_move_an_answer():
    Path("q.jsonl").write_text(json.dumps({"question": "who", "context": "a cat"}))
    result = export_texts("q.jsonl", length=10, prefix=["w1 ", "w2 "], pad_side="left")
    assert values(result) == [ids("[PAD] [PAD] [CLS] w1 who [SEP] w2 a cat [SEP]")]
    assert result.tokens[0]["places"] == [None] * 7 + [[0, 1], [2, 5], None]
    assert values(result, "position_ids") == [[0, 0, 0, 1, 2, 3, 4, 5, 6, 7]]
    assert values(result, "token_type_ids") == [[0] * 6 + [1] * 4]


def test_robertas_positions_start_after_its_padding():
    recipe = save_model({"model_type": "roberta", "pad_token_id": 1})
    recipe |= {"length": 9, "inputs": ["position_ids"]}
    result = export("texts", "pairs.tsv", recipe, {})
    assert values(result, "position_ids") == [[2, 3, 4, 5, 6, 7, 8, 1, 1]]


def test_an_embedders_own_files_give_the_defaults():
    modules = [{"type": "models.Transformer", "path": ""}, {"type": "m.Pooling", "path": "pool"}]
    recipe = save_model(
        {"model_type": "bert"},
        modules=modules,
        sentence_bert_config={"max_seq_length": 5, "do_lower_case": True},
        config_sentence_transformers={"prompts": {"q": "w1 w2 "}, "default_prompt_name": "q"},
        **{"pool/config": {"pooling_mode_mean_tokens": True}},
    )
    result = export("texts", "pairs.tsv", recipe, {})
    assert values(result) == [ids("[CLS] w1 w2 who [SEP]"), ids("[CLS] w1 w2 the [SEP]")]
    own = {"pairs": "together", "prefix": "", "lower_case": False, "length": 7}
    result = export("texts", "pairs.tsv", recipe | own, {})
    assert values(result) == [ids("[CLS] who sat [SEP] [UNK] cat [SEP]")]


@pytest.mark.parametrize(
    ("source", "recipe", "said"),
    [
        ("lines.tsv", {"prefix": ["a", "b"]}, "the texts are no pairs"),
        ("pairs.tsv", {"pairs": "separate", "overlap": 2}, "`overlap` cannot apply"),
        ("pairs.tsv", {"special_tokens": "bos"}, "Remove `special_tokens`"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(source, recipe, said):
    with pytest.raises(UserError, match=said):
        export_texts(source, **recipe)


@pytest.mark.parametrize(
    ("options", "recipe", "added"),
    [
        ({"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}, {}, {"add_eos": True}),
        ({"model_type": "bpe", "byte_fallback": True}, {}, {"add_bos": True}),
        ({}, {"special_tokens": "both"}, {"add_bos": True, "add_eos": True}),
        ({}, {"special_tokens": "none"}, {}),
    ],
)
def test_a_sentencepiece_file_gives_its_own_ids(options, recipe, added):
    pieces = train_pieces("m.model", **options)
    texts = [*SENTENCES, " </s> 好 <unk>"]
    Path("a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    result = export("texts", "a.jsonl", {"vocab": "m.model"} | recipe, {})
    assert values(result) == pieces.encode(texts, **added)


def test_special_tokens_are_not_guessed_from_a_file_that_does_not_tell():
    train_pieces("m.model")
    with pytest.raises(UserError, match="Set `special_tokens`"):
        export("texts", "lines.tsv", {"vocab": "m.model"}, {})


def test_marians_tokenizer_renumbers_the_pieces_and_pads():
    pieces = train_pieces("marian/source.spm")
    train_pieces("marian/target.spm")
    names = ["</s>", "<unk>", *sorted(map(pieces.id_to_piece, range(3, len(pieces)))), "<pad>"]
    vocabulary = {name: index for index, name in enumerate(names)}
    Path("marian/vocab.json").write_text(json.dumps(vocabulary))
    Path("marian/config.json").write_text(json.dumps({"model_type": "marian"}))
    result = export("texts", "lines.tsv", {"huggingface": "marian", "length": 16}, {})
    for sentence, tokens in zip(SENTENCES, values(result), strict=True):
        expected = [*pieces.encode(sentence, out_type=str)[:15], "</s>"]
        assert [names[token] for token in tokens] == expected + ["<pad>"] * (16 - len(expected))
