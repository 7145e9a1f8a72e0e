"""Recognition of text and of speech: exact matches, and word and character error rates."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task
from tensormill.scoring.truth import Truth

# PaddleOCR parts the two with a tab. Without one, the name ends at an image's extension.
_TABBED = re.compile(r'"?([^\t"]+)"?\t([^\t]*)\t*')
_OTHERWISE = re.compile(r'(?i)"?(.+?\.(?:jpe?g|png|bmp|webp|tiff?|gif))"?(?:[,;] ?| +)(.*)')
_PUNCTUATION = re.compile(r"[^\w\s']")  # an apostrophe is part of a word


class Transcription(Task):
    libraries = ("jiwer",)

    def load_truth(self) -> Expected:
        self._is_speech = self.export.manifest.stage == "audio"
        if self._is_speech:
            self._texts = self.own_truth("transcripts")
        elif len(self.export.originals) != len(self.export.samples):
            raise UserError("transcription cannot join an image's windows. Export without them.")
        else:
            rows = read_texts(self.given["truth"])
            paired = self.paired_truth([name for name, _ in rows])
            self._texts = {place: rows[at][1] for place, at in paired.items()}
        self._counts: dict[int, list[int]] = {}
        listed = self.given.get("dictionary")
        characters = read_dictionary(listed) if listed else []
        letters = () if listed else self.model.get("letters", ())
        return Expected(self.export.kind, characters=characters, letters=letters)

    def add(self, place: int, parts: Parts) -> None:
        import jiwer

        written = " ".join(text for text, _ in parts)
        if self._is_speech:  # wav2vec2 writes a bar for a space
            written = " ".join(written.replace("|", " ").split())
        texts = self._texts[place], written
        truth, answer = map(self._normalised, texts)
        space = "" if self.settings.use("ignore_spaces", not self._is_speech) else " "
        counts = [int(truth.replace(" ", space) == answer.replace(" ", space)), 1]
        for found in (jiwer.process_words(truth, answer), jiwer.process_characters(truth, answer)):
            wrong = found.substitutions + found.deletions
            counts += [wrong + found.insertions, wrong + found.hits]
        self._counts[place] = counts
        quality = counts[0] - counts[4] / max(counts[5], 1)
        self.results[place] = Result(place, self.sources[place], *texts, quality)

    def _normalised(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        if self.settings.use("ignore_punctuation", self._is_speech):
            text = " ".join(_PUNCTUATION.sub(_space_if_punctuation, text).split())
        return text.casefold() if self.settings.use("ignore_case", self._is_speech) else text

    def finish(self) -> None:
        errors, words = np.sum(list(self._counts.values()), axis=0)[2:4].tolist()
        self.facts |= {"word_errors": errors, "words": words}
        known = {" ", *"".join(self.head.expected.characters)}
        folded = self.settings.use("ignore_case", self._is_speech)
        known |= {other for one in known for other in (one.lower(), one.upper()) if folded}
        unknown = sorted({one for unit in self.results for one in self._texts[unit]} - known)
        if unknown and self.head.expected.characters:
            self.notes.append(f"the dictionary lacks some of the truth: {''.join(unknown[:30])}")

    def measures(self, units: Sequence[int]) -> Measures:
        totals = np.sum([self._counts[one] for one in units], axis=0).reshape(3, 2).tolist()
        shares = (part / whole if whole else None for part, whole in totals)
        return dict(zip(("exact_match", "wer", "cer"), shares, strict=True))

    def is_at_chance(self, measures: Measures) -> bool:
        return (measures["cer"] or 0) > 0.85

    def alternatives(self) -> Iterator[dict[str, Any]]:
        yield {"blank": "first" if self.settings["blank"] == "last" else "last"}
        yield {"ignore_case": True}


def _space_if_punctuation(found: re.Match[str]) -> str:
    return " " if unicodedata.category(found[0]).startswith("P") else found[0]


def read_dictionary(listed: Truth) -> list[str]:
    """Every line is a class, as in PaddleOCR, and a lone space is a character."""
    name = listed.only()
    lines = listed.text(name).rstrip("\n").split("\n")
    characters = [line if line == " " else line.strip(" \t") for line in lines]
    if "" in characters:
        say(
            f"{listed.shown(name)}, line {characters.index('') + 1}, is blank. It counts as a "
            "class, as in PaddleOCR. If the model was trained without it, remove it."
        )
    return characters


def read_texts(truth: Truth) -> list[tuple[str, str]]:
    """Each image's name and its text. The first line may be a title."""
    name = truth.only()
    lines = [(n, one) for n, one in enumerate(truth.text(name).split("\n"), 1) if one.strip()]
    is_tabbed = 2 * sum("\t" in line for _, line in lines) >= len(lines)
    rows, bad = [], []
    for place, (number, line) in enumerate(lines):
        if row := (_TABBED if is_tabbed else _OTHERWISE).fullmatch(line):
            is_quoted = (line[0] == '"' or not is_tabbed) and re.fullmatch(r'".*"', row[2])
            rows.append((row[1].strip(), row[2][1:-1].replace('""', '"') if is_quoted else row[2]))
        elif place:
            bad.append(f"line {number}: {line[:80]}")
    if bad:
        raise UserError(
            f"{truth.shown(name)} needs an image, a tab and a text, and no more, on each line:", bad
        )
    return list(dict.fromkeys(rows))
