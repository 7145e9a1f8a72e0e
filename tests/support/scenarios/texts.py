"""Transcription, answering and tagging."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from support import sequences
from support.files import encoded, noise, write_tree
from support.scenarios import Scenario
from support.scoring import export

SAMPLES = 12
LATIN = "abcdef"
CHINESE = "城市广场东边"
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TOKENS = 24


def phrases(seed, letters):
    """All different, and of one or two words."""
    rng = np.random.default_rng(seed)
    found = {}
    while len(found) < SAMPLES:
        words = ["".join(rng.choice(list(letters), 3)) for _ in range(rng.integers(1, 3))]
        found[" ".join(words)] = None
    return list(found)


def logits_for(best, classes, seed):
    """A row for each of `best`, in which that class wins clearly."""
    logits = np.random.default_rng(seed).normal(size=(len(best), classes))
    logits[range(len(best)), best] += 10
    return logits.astype("f4")


def ctc_path(text, classes, steps):
    """`classes` has "" for the blank. Each character takes one step, and a blank follows it."""
    path = [classes.index(written) for character in text for written in ("", character)]
    return path + [classes.index("")] * (steps - len(path))


def export_lines(cli, texts):
    """Images of 80 x 8 pixels, and their texts in gt.txt."""
    names = [f"{number:02}.png" for number in range(len(texts))]
    images = {name: encoded(noise(seed=n, size=(80, 8)), "PNG") for n, name in enumerate(names)}
    lines = [f"{name}\t{text}\n" for name, text in zip(names, texts, strict=True)]
    Path("gt.txt").write_text("".join(lines))
    return export(cli, write_tree("data", images))


def export_clips(texts, labels=None):
    """Clips of 20 steps, and their texts as Kaldi lists them unless `labels` names a file."""
    Path("data").mkdir(exist_ok=True)
    for number in range(len(texts)):
        soundfile.write(f"data/{number:02}.wav", np.full(6480, number / 100), 16_000)
    Path("text").write_text("".join(f"{n:02} {text}\n" for n, text in enumerate(texts)))
    return sequences.export("audio", "data", {"extends": "waveform"}, {"labels": labels or "text"})


def read_lines(cli, seed, letters=LATIN, blank="first", arrange=lambda logits: logits):
    texts = phrases(seed, letters)
    tensors = export_lines(cli, texts)
    Path("dict.txt").write_text("\n".join(letters) + "\n")
    Path("other.txt").write_text("\n".join(reversed(letters)) + "\n")
    classes = ["", *letters, " "] if blank == "first" else [*letters, " ", ""]

    def outputs(sample, _):
        number = int(sample.stem)
        path = ctc_path(texts[number], classes, 20)
        return [arrange(logits_for(path, len(classes), [seed, number]))]

    keys = {"task": "transcription", "head": "ctc", "truth": "gt.txt", "dictionary": "dict.txt"}
    if blank != "first":
        keys["blank"] = blank
    return Scenario(tensors, keys, ["logits"], outputs)


def shares(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def hear_clips(cli, seed):
    texts = phrases(seed, LATIN)
    tensors = export_clips(texts)
    classes = ["", "|", *LATIN]
    Path("dict.txt").write_text("\n".join(classes[1:]) + "\n")
    Path("other.txt").write_text("\n".join(reversed(classes[1:])) + "\n")

    def outputs(sample, _):
        number = int(sample.stem)
        path = ctc_path(texts[number].replace(" ", "|"), classes, 20)
        return [logits_for(path, len(classes), [seed, number])]

    keys = {"task": "transcription", "head": "ctc", "dictionary": "dict.txt"}
    return Scenario(tensors, keys, ["logits"], outputs)


def generate_texts(cli, seed):
    texts = phrases(seed, LATIN)

    def outputs(sample, _):
        return [np.frombuffer(texts[int(sample.stem)].encode(), "u1")]

    keys = {"task": "transcription", "head": "text", "truth": "gt.txt"}
    return Scenario(export_lines(cli, texts), keys, ["text"], outputs)


def questions(seed):
    """Each is a question, its context and its answer, of two to four words."""
    rng = np.random.default_rng(seed)
    for _ in range(SAMPLES):
        words = [f"w{number}" for number in rng.choice(60, 16, replace=False)]
        first = rng.integers(12)
        yield "who ?", " ".join(words), " ".join(words[first : first + rng.integers(2, 5)])


def span_logits(tensors, seed, sample):
    """A row of starts and a row of ends, which point at the sample's first answer."""
    row = tensors.samples.index(sample)
    text = tensors.texts[row]
    [answer, *_] = text["truth"]
    start = text["parts"][1].index(answer)
    inside = [
        token
        for token, place in enumerate(tensors.tokens[row]["places"])
        if place and start <= place[0] < start + len(answer)
    ]
    return logits_for([inside[0], inside[-1]], TOKENS, [seed, row])


def answer_questions(cli, seed, is_joined=False):
    rows = [{"question": q, "context": c, "answers": [a]} for q, c, a in questions(seed)]
    Path("q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tensors = sequences.export_texts("q.jsonl", length=TOKENS)

    def outputs(sample, _):
        logits = span_logits(tensors, seed, sample)
        return [logits.T.copy()] if is_joined else list(logits)

    names = ["logits"] if is_joined else ["start_logits", "end_logits"]
    return Scenario(tensors, {"task": "answering", "head": "span"}, names, outputs)


def tagged_sentences(seed):
    """Each is a list of words with their tags, and names a person and a place."""
    rng = np.random.default_rng(seed)
    for _ in range(SAMPLES):
        tags = ["O"] * 10
        person, place = rng.integers(4), rng.integers(5, 9)
        tags[person : person + 2] = "B-PER", "I-PER"
        tags[place] = "B-LOC"
        yield [(f"w{rng.integers(60)}", tag) for tag in tags]


def tag_logits(tensors, seed, sample):
    row = tensors.samples.index(sample)
    tags = tensors.texts[row]["truth"]
    best = [0 if word is None else TAGS.index(tags[word]) for word in tensors.tokens[row]["places"]]
    return logits_for(best, len(TAGS), [seed, row])


def tag_words(cli, seed, are_classes=False):
    blocks = ["".join(f"{word} {tag}\n" for word, tag in s) for s in tagged_sentences(seed)]
    Path("a.conll").write_text("\n".join(blocks))
    tensors = sequences.export_texts("a.conll", length=TOKENS)

    def outputs(sample, _):
        logits = tag_logits(tensors, seed, sample)
        return [logits.argmax(axis=1) if are_classes else logits]

    keys = {"task": "tagging", "head": "tags", "classes": TAGS}
    return Scenario(tensors, keys, ["logits"], outputs)


SCENARIOS = {
    "transcription/ctc/logits": read_lines,
    "transcription/ctc/chinese-softmax": partial(read_lines, letters=CHINESE, arrange=shares),
    "transcription/ctc/classes-first": partial(
        read_lines, blank="last", arrange=lambda logits: logits.T.copy()
    ),
    "transcription/ctc/speech": hear_clips,
    "transcription/text/bytes": generate_texts,
    "answering/span/two-outputs": answer_questions,
    "answering/span/one-output": partial(answer_questions, is_joined=True),
    "tagging/tags/logits": tag_words,
    "tagging/tags/classes": partial(tag_words, are_classes=True),
}
OPTION_VALUES = {
    "dictionary": "other.txt",
    "blank": "last",
    "ignore_case": True,
    "ignore_spaces": False,
    "ignore_punctuation": True,
    "ignore_typography": False,
    "by_characters": True,
    "reverse": True,
    "normalizer": "whisper",
    "language": "de",
    "generated": "ids",
    "max_tokens": 1,
    "start_output": "1",
}
