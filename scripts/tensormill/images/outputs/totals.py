"""All that is added up over an export's samples, in one reading of them."""

import hashlib
import json
from collections import Counter, defaultdict

from tensormill.images.outcomes import Outcome, read_outcomes
from tensormill.images.outputs.exported import Export
from tensormill.images.result_files import BIN
from tensormill.images.stems import own_stem

_EXAMPLES = 2


class Totals:
    def __init__(self, export: Export) -> None:
        self.tensor_digests: dict[str, str] = {}  # by path in the result
        self.images = hashlib.sha256()  # the same for a folder and for any archive of it
        self.class_sizes: Counter[int] = Counter()
        self.rejects: list[tuple[str, str]] = []  # source, reason
        self.notes: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)  # of each note
        labels = export.labelling.labels()
        for outcome, label in zip(read_outcomes(export.gathered), labels, strict=True):
            for note in self._add(outcome, label):
                self.notes[note] += 1
                if self.notes[note] <= _EXAMPLES:
                    self.examples[note].append(outcome["source"])

    def _add(self, outcome: Outcome, label: int | None) -> list[str]:
        """Returns its notes."""
        source, stem = outcome["source"], outcome["stem"]
        if not (tensor := outcome.get("tensor")):
            self.rejects.append((source, outcome["rejected"]))
            return ["rejected"]
        self.tensor_digests[f"{BIN}/{stem}.bin"] = tensor["sha256"]
        self.images.update(json.dumps([source, tensor["source_sha256"]]).encode())
        if label is not None:
            self.class_sizes[label] += 1
        return tensor["notes"] + ["renamed"] * (stem != own_stem(source))
