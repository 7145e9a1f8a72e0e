"""What label files and databases share: the verdict on an image with its label."""

from dataclasses import dataclass
from functools import cached_property

from tensormill.ocr.data.label_rules import LabelRule
from tensormill.ocr.data.outcome import DROPPED, USED, Flaw, Kept
from tensormill.ocr.data.pictures import Picture


@dataclass(frozen=True)
class SampleChecker:
    rule: LabelRule
    ignore_orientation: bool

    @cached_property
    def _fixed_rule(self) -> LabelRule:
        return self.rule.once_fixed()

    def _judge_label(
        self, as_read: str | None, meant: str, picture: Picture, flaws: list[Flaw]
    ) -> tuple[str, Kept | None]:
        """Add to `flaws`. Return what is learnt, and what fixed/ keeps."""
        learnt, flaw = self.rule.judge(meant if as_read is None else as_read, picture.size)
        flaws += [flaw] if flaw else []
        mended = self.rule.mended(meant)
        if flaw or mended != as_read:
            flaw = self._fixed_rule.judge(mended, picture.size)[1]
            if flaw and flaw.verdict == USED:
                flaw = None
            elif flaw and all(flaw.reason != other.reason for other in flaws):
                flaws.append(flaw._replace(verdict=USED, detail=f"once repaired, {flaw.detail}"))
        if any(one.verdict == DROPPED for one in flaws):
            learnt = ""
        if flaw or picture.size is None:
            return learnt, None
        return learnt, Kept(mended, data=picture.flattened, size=picture.size)
