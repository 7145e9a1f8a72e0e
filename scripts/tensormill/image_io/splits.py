"""Names that stand for a split of a dataset, such as train2017, seg_test or val_256."""

import re
from collections import Counter

_SPLITS = (
    "train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?|dev|eval(?:uation)?|holdout|query|gallery"
)
_SPLIT_WORD = re.compile(rf"(?i)(?<![a-z])({_SPLITS})(?=sets?\b|data|im(?:g|age)|[^a-z]|$)")
# What may stand beside the word without making it a class, as "test tube" is.
_FILLER = re.compile(r"(?i)(?:sets?|data(?:set)?|images?|imgs?|split|of|v|[^a-z])*")
_PIECE = re.compile(r"(?i)(?:shard|part|batch|chunk|fold|split)[-_. ]?\d+")


def split_named(name: str) -> str | None:
    """The last word in it that names a split."""
    words = _SPLIT_WORD.findall(name)
    return words[-1].lower() if words else None


def splits_among(names: list[str]) -> list[str]:
    """Those that are a split's name and no more, or that differ from another only in that word."""
    rests = {name: _SPLIT_WORD.sub("", name).lower() for name in names if split_named(name)}
    alike = Counter(rests.values())
    return [
        name
        for name in names
        if _PIECE.fullmatch(name)
        or (name in rests and (_FILLER.fullmatch(rests[name]) or alike[rests[name]] > 1))
    ]
