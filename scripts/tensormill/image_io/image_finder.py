"""Finding the sample that a label file means by a name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensormill.image_io.formats import image_suffix

_MOST_TO_COMPARE = 16
_CLIP = re.compile(r"(?i)\.(wav|flac|mp3|ogg|opus|sph)\Z")


@dataclass(frozen=True)
class NameMatch:
    samples: list[int]  # more than one where the name is ambiguous
    exactness: tuple[bool, ...]  # where two rows find one sample, the more exact one is about it


class ImageFinder:
    """A name may have more or fewer folders, backslashes, and another extension or none."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.sources = sources
        self.ids: Mapping[str, str] = {}  # other names for some of them

    @cached_property
    def _index(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """The samples by their whole paths, and by each shorter ending."""
        by_whole, by_ending = defaultdict(list), defaultdict(list)
        for index, source in enumerate(self.sources):
            whole, *endings = _endings(source)
            by_whole[whole].append(index)
            for ending in endings:
                by_ending[ending].append(index)
        return by_whole, by_ending

    def find(self, name: str) -> NameMatch | None:
        name = self.ids.get(name, name)
        (by_whole, by_ending), (whole, *endings) = self._index, _endings(name)
        samples = by_whole.get(whole) or by_ending.get(whole)
        samples = samples or next(filter(None, map(by_whole.get, endings)), None)
        if not samples:
            return None
        if len(samples) > _MOST_TO_COMPARE:
            return NameMatch(samples, ())
        ranks = {index: _exactness(name, self.sources[index]) for index in samples}
        best = max(ranks.values())
        return NameMatch([index for index, rank in ranks.items() if rank == best], best)


def _parts(name: str) -> list[str]:
    text = unicodedata.normalize("NFC", name).replace("\\", "/")
    return [part for part in text.split("/") if part not in ("", ".")] or [""]


def _stem(name: str) -> str:
    return name.removesuffix(image_suffix(name)) if image_suffix(name) else _CLIP.sub("", name)


def _endings(name: str) -> list[str]:
    """The path, then each shorter ending of it, in a form that forgives what spreadsheets do."""
    *folders, last = (
        " ".join(unicodedata.normalize("NFKC", p).casefold().split()) for p in _parts(name)
    )
    stem = _stem(last)
    parts = [*folders, stem.lstrip("0") or "0" if re.fullmatch("[0-9]+", stem) else stem]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _exactness(name: str, source: str) -> tuple[bool, ...]:
    asked, own = _parts(name), _parts(source)
    shared = min(len(asked), len(own))
    return (
        asked == own,
        asked[-shared:] == own[-shared:],
        asked[-1].lower() == own[-1].lower(),
        _stem(asked[-1]) == _stem(own[-1]),
    )
