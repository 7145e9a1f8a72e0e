"""What an export of texts holds beside its tensors."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from tensormill.core.records import write_records
from tensormill.exports import function
from tensormill.exports.describe import Draft
from tensormill.exports.forms import RunnerForms
from tensormill.exports.ledger import Outcome
from tensormill.exports.lists import TOKENS


class TextDescriber(RunnerForms):
    columns = ("shapes", "tokens", "unknown_tokens")
    notes: ClassVar[Mapping[str, str]] = {
        "truncated": "truncated to fit `length`",
        "shortened": "whose question, or first text, was truncated to leave room in its windows",
        "limited": "cut off after as many blocks as `limit` says",
        "unknown": "with unknown tokens",
        "empty": "with no words",
        **function.NOTES,
    }

    def cells(self, outcome: Outcome) -> Sequence[object]:
        details = outcome["details"]
        return [*super().cells(outcome), details.get("tokens"), details.get("unknown")]

    def write_more(self, draft: Draft) -> None:
        super().write_more(draft)
        if draft.target.function:
            draft.require_in_all_or_none("places", "`word_ids` or `offsets`")
        keys = [key for key in ("places", "repeated") if key in draft.first.outcome["details"]]
        if keys:
            records = (
                {"bin": sample.bin} | {key: sample.outcome["details"][key] for key in keys}
                for sample in draft.samples()
            )
            write_records(draft.folder / TOKENS, records, durable=False)

    def windows_line(self, draft: Draft, samples: int, windows: int) -> str:
        text = next(draft.labelling.texts())
        recipe = draft.target.steps.get("huggingface", {})
        is_pair = text["form"] != "words" and len(text["parts"]) == 2
        if is_pair and recipe.get("pairs") == "separate":
            return "the two texts of a pair have their own tensors, named _w0 and _w1"
        return super().windows_line(draft, samples, windows)

    def advice(self, draft: Draft) -> list[str]:
        tokens = 0
        unknown = 0
        for sample in draft.samples():
            tokens += sample.outcome["details"].get("tokens", 0)
            unknown += sample.outcome["details"].get("unknown", 0)
        lines = super().advice(draft)
        if unknown:
            lines.insert(0, f"{unknown:,} of {tokens:,} tokens are unknown to the vocabulary")
        return lines
