"""What the tasks share whose answer is a text that the model writes."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tensormill.core.phrases import counted, examples
from tensormill.recipes.vocabularies import Generator
from tensormill.scoring.dictionary import Dictionary, read_dictionary
from tensormill.scoring.heads.generated import CutShort, ExpectedText, GeneratedText, are_numbers
from tensormill.scoring.lazy import Array, np
from tensormill.scoring.outputs import Named
from tensormill.scoring.tasks.base import Decoded, Task

_TRIGRAM_BINS = 1024
_JUDGED_TRUTHS = 200


class WritingTask(Task):
    @cached_property
    def model_facts(self) -> Mapping[str, Any]:
        """Those of the recipe's model, where a model's file says nothing of its tokens, or where
        the facts are those of a reference whose recipe names another model."""
        facts, of_recipe = self.inputs.model, self.export.provided.get("model")
        reference = self.inputs.reference
        if reference and facts is reference.inputs.model:
            is_same_model = of_recipe == reference.export.provided.get("model")
            return facts if is_same_model else of_recipe or facts
        if facts.get("architecture") or facts.get("characters"):
            return facts
        return of_recipe or facts

    @cached_property
    def generator(self) -> Generator | None:
        return Generator.of(self.model_facts)

    @cached_property
    def dictionary(self) -> Dictionary:
        """The score's, or else from the model's own files."""
        if "dictionary" in self.inputs.files:
            return read_dictionary(self.inputs.files["dictionary"])
        if self.generator:
            return Dictionary(vocabulary=self.generator.vocabulary(), is_generators=True)
        return Dictionary(self.model_facts.get("characters", ()))

    @cached_property
    def _letters(self) -> Sequence[str]:
        return () if "dictionary" in self.inputs.files else self.model_facts.get("letters", ())

    @cached_property
    def _cut_short(self) -> list[str]:
        return []

    @property
    def may_be_ctc(self) -> bool:
        return not self.dictionary.is_generators and bool(self.dictionary.tokens or self._letters)

    def likely_head(self) -> str | None:
        return None if self.may_be_ctc else GeneratedText.name

    def expected_text(self, truths: Sequence[str]) -> ExpectedText:
        return ExpectedText(
            inputs=self.input_kind,
            characters=self.dictionary.tokens,
            letters=self._letters,
            vocabulary=self.dictionary.vocabulary,
            has_numeric_truth=are_numbers(truths[:: len(truths) // _JUDGED_TRUTHS + 1]),
        )

    def written(self, index: int, decoded: Decoded) -> str:
        """The texts of a sample's windows, joined."""
        texts = [text for text, _ in decoded]
        if any(isinstance(text, CutShort) for text in texts):
            self._cut_short.append(self.sources[index])
        written = " ".join(filter(None, texts))
        if self.export.manifest.stage == "audio":  # wav2vec2 writes a bar for a space
            return " ".join(written.replace("|", " ").split())
        return written

    def finish(self) -> None:
        if self._cut_short:
            self.facts["cut_short"] = len(self._cut_short)
            self.notes.append(
                f"the model reached its limit of tokens in {counted(len(self._cut_short), 'text')}"
                f", scored as far as written: {examples(self._cut_short)}. Unless it repeats "
                "itself there, raise `max_new_tokens` or the device's own limit"
            )

    def compared(self, outputs: Named, decoded: Any) -> Named:
        """One run may give token ids and the other a text, and two texts differ in length."""
        if isinstance(self.head, GeneratedText):
            return {"trigrams": _trigram_counts(decoded)}
        return outputs


def _trigram_counts(text: str) -> Array:
    """Their cosine is 1 for equal texts, and falls with each character that differs."""
    padded = f"\n\n{text}\n"
    trigrams = (padded[at : at + 3].encode(errors="replace") for at in range(len(padded) - 2))
    bins = [zlib.crc32(trigram) % _TRIGRAM_BINS for trigram in trigrams]
    return np.bincount(bins, minlength=_TRIGRAM_BINS).astype(np.float32)
