"""A device's texts and token ids, in every form, give what the model's own tokenizer writes."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from support import sequences
from support.files import read_table, remove, write_tree
from support.programs import outputs_by_stem, run_program, small_export
from support.scenarios.generated import export_pairs
from support.scenarios.texts import export_clips
from support.scoring import npy, refusal, score, write_results
from tensormill.core.errors import UserError
from tensormill.recipes.vocabularies import Vocabulary
from tensormill.scoring.entry import Score
from tensormill.scoring.heads.generated import ExpectedText, GeneratedText
from tensormill.scoring.runners.listed_texts import read_listed
from tensormill.scoring.tasks.base import TaskInputs
from tensormill.scoring.tasks.transcription import Transcription
from tensormill.scoring.tasks.whisper import Normalizer
from tensormill.tables.dialects import TextFile

TEXTS = ["the cats took that tea", "too, too naïve", "ดื่ม 你好", "", "2 to 1"]
TRUTHS = [text or "nothing" for text in TEXTS]
SPEECH = {"task": "transcription"}
IDS = SPEECH | {"dictionary": "vocab.json"}


@cache
def trained(kind):
    special = ["<pad>", "</s>", "<unk>"]
    keys = {"special_tokens": special, "show_progress": False}
    if kind == "unigram":
        tokenizer = tokenizers.SentencePieceUnigramTokenizer()
        keys["unk_token"] = "<unk>"
    elif kind == "fallback":
        tokenizer = tokenizers.SentencePieceBPETokenizer()
    else:
        tokenizer = {
            "bytes": tokenizers.ByteLevelBPETokenizer,
            "wordpiece": tokenizers.BertWordPieceTokenizer,
            "word ends": tokenizers.CharBPETokenizer,
        }[kind]()
    tokenizer.train_from_iterator([*TEXTS, "don't . it's ?"] * 3, **keys)
    if kind == "fallback":  # as Llama's
        tokenizer.add_tokens([f"<0x{byte:02X}>" for byte in "é你".encode()])
        steps = tokenizers.decoders
        tokenizer.decoder = steps.Sequence(
            [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
        )
    return tokenizer, Vocabulary.of_tokenizer(json.loads(tokenizer.to_str()))


@pytest.mark.parametrize("kind", ["bytes", "unigram", "fallback", "wordpiece", "word ends"])
@given(st.lists(st.integers(0, 999), max_size=12))
def test_any_ids_write_what_the_library_writes(kind, numbers):
    tokenizer, vocabulary = trained(kind)
    ids = [number % (tokenizer.get_vocab_size() + 3) for number in numbers]
    ids = [2, *ids] if kind != "wordpiece" else [tokenizer.token_to_id("the"), *ids]
    assert vocabulary.text(ids) == tokenizer.decode(ids).strip()


def answers():
    return [row["answer"] for row in read_table(Path("score/predictions.tsv"))]


@pytest.fixture
def whispers_ids(cli):
    """Of each of the texts, with a prompt that vocab.json lacks, and an end."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TEXTS, min_frequency=2, show_progress=False)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    Path("vocab.json").write_text(json.dumps(tokenizer.get_vocab()))
    end = tokenizer.token_to_id("<|endoftext|>")
    return [[end + 1, end + 9, *tokenizer.encode(text).ids, end] for text in TEXTS]


def test_the_words_of_whispers_prompt_are_no_part_of_its_text():
    end, start, previous = 2, 3, 4
    vocabulary = Vocabulary(tokens=["a", "b", "", "", ""], style="bytes", ends=[end], start=start)
    head = GeneratedText(GeneratedText.Options(), ExpectedText(vocabulary=vocabulary))
    rows = {(previous, 0, start, 1, end): "b", (previous, 0, end, start, 1): "a"}
    for ids, text in rows.items():
        assert head.decode({"0": np.int32(ids)}, None) == text


def padded(row, dtype="i8", filler=0):  # in byte-level BPE, 0 is "!"
    return np.array(row + [filler] * (40 - len(row)), dtype)


ID_FILES = {
    "int64": lambda row: ("bin", padded(row).tobytes()),
    "int32": lambda row: ("bin", padded(row, "i4", -1).tobytes()),
    "unpadded": lambda row: ("bin", np.int32(row).tobytes()),
    "no prompt": lambda row: ("bin", padded(row[2:], "i4").tobytes()),
    "no end": lambda row: ("bin", padded(row[:-1]).tobytes()),
    "float32": lambda row: ("bin", padded(row, "f4", 77).tobytes()),
    "uint16": lambda row: ("bin", padded(row, "u2").tobytes()),
    "beams": lambda row: ("npy", npy(np.stack([padded(row), padded(row[::-1])])[None])),
    "list": lambda row: ("txt", str([row]).encode()),
    "numpy": lambda row: ("txt", repr(padded(row, "i4")).encode()),
    "column": lambda row: ("txt", "".join(f"{n:e}\r\n" for n in row).encode("utf-16")),
}
TEXT_FILES = {
    "buffer": lambda text: ("bin", text.encode().ljust(40, b"\0")),
    "windows": lambda text: ("txt", f"\ufeff{text}\r\n".encode()),
    "utf-16": lambda text: ("txt", text.encode("utf-16")),
    "lines": lambda text: ("txt", text.replace(" ", "\n").encode()),
    "strings": lambda text: ("npy", npy(np.array([text]))),
    "special": lambda text: ("txt", f"<|en|><pad> \x1b[32m{text}\x1b[0m</s>".encode()),
}


def write_each(folder, form, results):
    files = map(form, results)
    write_tree(folder, {f"{n:02}_0.{suffix}": data for n, (suffix, data) in enumerate(files)})


def test_every_form_of_file_gives_the_same_texts(cli, whispers_ids):
    export_clips(TRUTHS)
    for forms, results in ((ID_FILES, whispers_ids), (TEXT_FILES, TEXTS)):
        for name, form in forms.items():
            write_each(name, form, results)
            assert "cut_short" not in score(cli, name, **IDS), name
            assert answers() == TEXTS, name
    against = score(cli, "int32", **IDS, against="windows")["against"]
    assert (against["changed"], against["max_error"]) == (0, 0)
    for name in ("int64", "list", "beams"):
        assert "as `dictionary`" in refusal(cli, name, **SPEECH)
    assert "`head: text`" in refusal(cli, "int64", **IDS, head="ctc")


def test_an_unended_beam_is_cut_from_the_next_and_noted(cli, whispers_ids):
    tensors = export_clips(TRUTHS)
    first, *others = whispers_ids
    rows = [first[:-1] + others[0], *others]
    write_results(tensors, lambda sample, _: [np.int64(rows[int(sample.stem)])])
    found = score(cli, **IDS)
    assert (answers(), found["cut_short"]) == (TEXTS, 1)
    assert "limit of tokens in 1 text, scored as far as written: 00.wav" in found["notes"][0]
    rows[1] = [first[0], 70_000]
    write_results(tensors, lambda sample, _: [np.int64(rows[int(sample.stem)])])
    assert "01_0.bin: the id 70,000 is none of the dictionary's" in refusal(cli, **IDS)


@pytest.mark.parametrize("start", ["<pad>", "</s>"])  # of T5, and of BART
def test_a_models_folder_or_its_tokenizer_is_a_dictionary(cli, start):
    tokenizer, _ = trained("unigram")
    settings = {"decoder_start_token_id": tokenizer.token_to_id(start), "eos_token_id": 1}
    files = {"tokenizer.json": tokenizer.to_str(), "config.json": json.dumps(settings)}
    write_tree("model", {name: text.encode() for name, text in files.items()})
    rows = [[tokenizer.token_to_id(start), *tokenizer.encode(text).ids, 1] for text in TEXTS]
    write_results(export_pairs(TRUTHS), lambda sample, _: [padded(rows[int(sample.stem)], "i4", 5)])
    for dictionary in ("model", "model/tokenizer.json"):
        score(cli, task="generation", dictionary=dictionary)
        assert answers() == [tokenizer.decode(row) for row in rows]


def test_texts_of_digits_are_not_taken_for_ids(cli, whispers_ids):
    numbers = ["17", "40 12", "103 64 20", "9 11"]
    export_clips(numbers)
    write_each("npu", TEXT_FILES["windows"], numbers)
    assert score(cli, **IDS)["wer"] == score(cli, **SPEECH)["wer"] == 0
    assert score(cli, **IDS, head="text", generated="ids", allow_chance=True)["wer"] > 0


def lines(form):
    return "".join(form(number, text) + "\n" for number, text in enumerate(TEXTS))


ONE_FILE = {
    "in order": lines(lambda _, text: text),
    "blank lines after": lines(lambda _, text: text) + "\n\n",
    "heading": "prediction\n" + lines(lambda _, text: text),
    "excel": lines(lambda _, text: f'"{text}"' if "," in text else text),
    "kaldi": "".join(reversed(lines(lambda n, text: f"{n:02} {text}".strip()).splitlines(True))),
    "tsv": lines(lambda n, text: f"clips/{n:02}.wav\t{text}"),
    "csv": "id,text,Prediction\n" + lines(lambda n, text: f'{n:02},the truth,"{text}"'),
    "json": lines(lambda _, text: json.dumps({"text": text})),
    "nemo": lines(
        lambda n, text: json.dumps(
            {"audio_filepath": f"{n:02}.wav", "text": "x", "pred_text": text}
        )
    ),
}


def test_one_file_in_any_form_gives_the_same_texts(cli, whispers_ids):
    tensors = export_clips(TRUTHS)
    for name, text in ONE_FILE.items():
        listed = read_listed(TextFile.of_text(name, text), tensors)
        assert (listed.of_rows, listed.strays) == (TEXTS, []), name
    files = {
        "text": ONE_FILE["kaldi"].replace("\n", "\r\n").encode("utf-16"),
        "ids.txt": lines(lambda n, _: " ".join(map(str, whispers_ids[n]))).encode(),
        "ids.jsonl": lines(lambda n, _: json.dumps({"id": n, "ids": whispers_ids[n]})).encode(),
    }
    write_tree("board", files)
    for name in files:
        score(cli, f"board/{name}", **IDS)
        assert answers() == TEXTS, name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\nc\nd\n", "has 4 lines with no names, and the export has 5 clips"),
        (lines(lambda n, _: f"utt-{n} some words"), "is about utt-0"),
        ("t_00: a\nt_01: b\nt_02: c\n\n\n", "is about t_00:"),
        (lines(lambda n, _: json.dumps({"id": f"u{n}", "text": "a"})), "is about u0"),
        (lines(lambda n, _: f"{n + 1} some words"), "extra: 5"),
        ("00 a\n01 b\n02 c\n03 d\n", "missing: 04"),
        ("00 a\n01 b\n02 c\n03 d\n03 e\n", "another transcript"),
    ],
)
def test_one_file_of_other_samples_is_refused(cli, text, message):
    export_clips(TRUTHS)
    Path("said.txt").write_text(text)
    assert message in refusal(cli, "said.txt", **SPEECH)


def test_a_command_may_write_one_file(cli, monkeypatch):
    small_export(cli)
    keys = {"command": ["sh", "-c", 'printf "a\\n\\nb c\\n" > "$0/said.txt"', "{out}"]}
    assert run_program(monkeypatch, **keys, task="transcription").head == "text"
    said = [bytes(each["0"]) for each in outputs_by_stem(**keys).values()]
    assert said == [b"a", b"", b"b c"]


def test_a_python_runner_may_return_texts(cli, monkeypatch):
    small_export(cli)
    Path("device.py").write_text(
        "def load(path):\n    return lambda inputs: ['é' * int(x[0] - 1) for x in inputs['input']]"
    )
    keys = {"python": "device.py:load", "batch": 2}
    assert run_program(monkeypatch, **keys, task="transcription").head == "text"
    stored = outputs_by_stem(**keys).values()
    assert [bytes(map(int, np.ravel(each["text"]))).rstrip(b"\0").decode() for each in stored] == [
        "",
        "é",
        "é" * 9,
    ]
    with pytest.raises(UserError, match="It must return a list or a dict of NumPy arrays"):
        run_program(monkeypatch, **keys)


# Whisper.

SPOKEN = ["MISTER SMITH WON'T PAY TWENTY ONE DOLLARS FOR THE COLOUR", "THE CAUSE OF IT"]
WRITTEN = ["Mr. Smith will not pay $21 for the color.", "The because of it."]


def test_whispers_normaliser_is_that_of_transformers():
    from transformers.models.whisper import english_normalizer as theirs

    english = theirs.EnglishTextNormalizer({"colour": "color"})
    for text in [*SPOKEN, *WRITTEN, *TEXTS, "I dunno, kinda sorta (laughs) one and a half"]:
        assert Normalizer(True, "en")(text) == english(text).strip()
        assert Normalizer(True, "de")(text) == theirs.BasicTextNormalizer()(text).strip()


def test_whispers_normaliser_is_the_default_for_its_tensors(cli):
    export_clips(SPOKEN)
    Path("said.txt").write_text("\n".join(WRITTEN))
    plain = score(cli, "said.txt", **SPEECH)
    assert (plain["settings"]["normalizer"], plain["word_errors"]) == ("plain", 8)
    assert score(cli, "said.txt", **SPEECH, language="en-US")["word_errors"] == 1
    assert "has no language 'eng'" in refusal(cli, "said.txt", **SPEECH, language="eng")

    soundfile.write("data/01.wav", np.zeros(31 * 16_000), 16_000)
    sequences.export("audio", "data", {"extends": "log-mel"}, {"labels": "text"})
    remove(Path("score"))  # which knows these results to be of other tensors
    found = score(cli, "said.txt", **SPEECH)
    assert (found["settings"]["language"], found["word_errors"]) == ("en", 1)
    assert "joined for 1 long clip" in found["notes"][0]
    assert score(cli, "said.txt", **SPEECH, normalizer="plain")["wer"] == plain["wer"]
    assert score(cli, "said.txt", **SPEECH, ignore_case=False)["settings"]["normalizer"] == "plain"


def test_a_score_takes_its_references_normaliser_or_is_refused(cli):
    def opened(reference=None, **keys):
        entry = Score.model_validate({"audio": "a/b", "outputs": "npu", **SPEECH, **keys})
        inputs = TaskInputs(
            export=tensors,
            files={},
            model={},
            allows_partial=False,
            folders=None,
            user_code={},
            decoded=None,
            reference=reference,
        )
        task = Transcription(entry.options_of(Transcription.Options), inputs)
        task.load_truth()
        return task

    tensors = export_clips(SPOKEN * 5)
    english = opened(language="en")
    assert opened(english).used == english.used
    for keys in ({"normalizer": "plain"}, {"language": "de"}):
        with pytest.raises(UserError, match="Give both the same `normalizer` and `language`"):
            opened(english, **keys)
    assert "the truth seems to be English" in opened(language="de").notes[0]
    tensors = export_clips(["yes", "seven"] * 5)
    with pytest.raises(UserError, match="Set `language`"):
        opened(normalizer="whisper")
