"""What an export of clips holds beside its tensors."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from tensormill.exports import function
from tensormill.exports.forms import RunnerForms
from tensormill.exports.ledger import Outcome

_DETAILS = ("rate", "channels", "start", "length")


class AudioDescriber(RunnerForms):
    columns = ("shapes", *_DETAILS)
    notes: ClassVar[Mapping[str, str]] = {
        "resampled": "resampled to the recipe's rate",
        "mixed": "mixed to mono",
        "padded": "padded",
        **function.NOTES,
    }

    def cells(self, outcome: Outcome) -> Sequence[object]:
        details = [outcome["details"].get(name) for name in _DETAILS]
        return [*super().cells(outcome), *details]
