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
        "unknown": "with unknown tokens",
        "empty": "with no words",
        **function.NOTES,
    }

    def cells(self, outcome: Outcome) -> Sequence[object]:
        return [*super().cells(outcome), *map(outcome["details"].get, ("tokens", "unknown"))]

    def write_more(self, draft: Draft) -> None:
        super().write_more(draft)
        if "places" in next(draft.samples()).outcome["details"]:
            places = (
                {"bin": one.bin, "places": one.outcome["details"]["places"]}
                for one in draft.samples()
            )
            write_records(draft.folder / TOKENS, places, durable=False)

    def advice(self, draft: Draft) -> list[str]:
        tokens = unknown = 0
        for details in (one.outcome["details"] for one in draft.samples()):
            tokens, unknown = tokens + details.get("tokens", 0), unknown + details.get("unknown", 0)
        count = [f"{unknown:,} of {tokens:,} tokens are unknown to the vocabulary"] * bool(unknown)
        return count + super().advice(draft)
