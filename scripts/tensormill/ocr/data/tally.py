"""Adding up one split's verdicts."""

import hashlib
import random
from collections import Counter
from dataclasses import dataclass, field

from tensormill.ocr.data.outcome import ALTERED, DROPPED, TEACH_NOTHING, USED, Flaw, Kept, Outcome

SAMPLES = 48


@dataclass
class Reason:
    """The lines that share one flaw."""

    first: Flaw
    where: str  # of the first
    lines: int = 0
    repaired: int = 0


@dataclass
class Tally:
    verdicts: Counter[str] = field(default_factory=Counter)
    reasons: dict[tuple[str, str], Reason] = field(default_factory=dict)  # by verdict and reason
    characters: Counter[str] = field(default_factory=Counter)  # of the lines that fixed/ keeps
    teaching: int = 0
    teaching_once_fixed: int = 0
    kept: int = 0
    longest_label: int = 0
    longest_dropped_run: int = 0
    samples: list[Kept] = field(default_factory=list)  # drawn evenly from the lines kept
    images: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    _dropped_run: int = 0
    _chance: random.Random = field(default_factory=lambda: random.Random(0))

    def add(self, file: str, outcomes: list[Outcome], count_characters: bool) -> None:
        for one in outcomes:
            verdict = one.verdict
            self.verdicts[verdict] += 1
            self._dropped_run = self._dropped_run + 1 if verdict == DROPPED else 0
            if one.flaws:
                self._add_flawed(file, one, verdict)
            else:
                self.teaching += 1
                self.teaching_once_fixed += 1
            if one.kept:
                self._sample(one.kept)
        self.images.update(b"".join(digest for one in outcomes for digest in one.digests))
        if count_characters and outcomes:
            self.characters.update("".join(one.kept.label for one in outcomes if one.kept))
            self.longest_label = max(self.longest_label, *(len(one.label) for one in outcomes))

    def _add_flawed(self, file: str, one: Outcome, verdict: str) -> None:
        self.longest_dropped_run = max(self.longest_dropped_run, self._dropped_run)
        idle = [flaw for flaw in one.flaws if flaw.reason in TEACH_NOTHING]
        self.teaching += verdict in (USED, ALTERED) and not idle
        self.teaching_once_fixed += bool(one.kept) and all(f.verdict != USED for f in idle)
        for flaw in one.flaws:
            key = (flaw.verdict, flaw.reason)
            if key not in self.reasons or flaw.is_fatal > self.reasons[key].first.is_fatal:
                self.reasons.setdefault(key, Reason(flaw, ""))
                self.reasons[key].first, self.reasons[key].where = flaw, f"{file}:{one.line}"
            self.reasons[key].lines += 1
            self.reasons[key].repaired += one.kept is not None

    def _sample(self, kept: Kept) -> None:
        self.kept += 1
        if len(self.samples) < SAMPLES:
            self.samples.append(kept)
        elif (place := int(self._chance.random() * self.kept)) < SAMPLES:
            self.samples[place] = kept
