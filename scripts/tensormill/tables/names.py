"""Finding the samples that a user's file means by its names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.exports.labels import Row
from tensormill.image_io.formats import IMAGE_SUFFIX

SAMPLE_SUFFIX = rf"(?:{IMAGE_SUFFIX}|\.(?:wav|flac|mp3|ogg|oga|opus|sph))"
_SUFFIX = re.compile(rf"(?i){SAMPLE_SUFFIX}\Z")
_MAX_COMPARED = 16
# What published datasets put after a shared name, to tell an input from its truth.
_ROLE = re.compile(
    r"(?i)(_leftImg8bit|_gt(Fine|Coarse)_label(Train)?Ids|_?x[2-8]|[_-](lr|hr|gt|mask|label|seg))$"
)
_Index = dict[str, list[int]]


class Exactness(NamedTuple):
    """What a name shares with a sample's path. Greater is closer."""

    path: bool = False
    folders: bool = False  # as many as both have
    file_name: bool = False  # in any letter case
    stem: bool = False


@dataclass(frozen=True)
class NameMatch:
    samples: list[int]  # more than one where the name is ambiguous
    exactness: Exactness


@dataclass(frozen=True)
class MatchedRows:
    by_sample: dict[int, list[Row]]
    unmatched: list[Row]  # in the order of their lines


class NameMatcher:
    """A name may have more or fewer folders, backslashes, and another extension or none."""

    def __init__(self, sources: Sequence[str], simplify: Callable[[str], str] = str) -> None:
        """`simplify` takes more off both the names and the sources, before they are compared."""
        self.sources = sources
        self.ids: Mapping[str, str] = {}  # other names for some of the sources
        self._simplify = simplify

    @cached_property
    def _indexes(self) -> tuple[_Index, _Index]:
        """The samples by their whole paths, and by each shorter ending."""
        by_whole: _Index = defaultdict(list)
        by_ending: _Index = defaultdict(list)
        for index, source in enumerate(self.sources):
            whole, *endings = _endings(self._simplify(source))
            by_whole[whole].append(index)
            for ending in endings:
                by_ending[ending].append(index)
        return by_whole, by_ending

    def find(self, name: str) -> NameMatch | None:
        if not name:
            return None
        name = self._simplify(self.ids.get(name, name))
        by_whole, by_ending = self._indexes
        whole, *endings = _endings(name)
        samples = by_whole.get(whole) or by_ending.get(whole)
        if not samples:
            samples = next((by_whole[ending] for ending in endings if ending in by_whole), None)
        if not samples:
            return None
        if len(samples) > _MAX_COMPARED:
            return NameMatch(samples, Exactness())
        ranks = {index: _exactness(name, self._simplify(self.sources[index])) for index in samples}
        best = max(ranks.values())
        return NameMatch([index for index, rank in ranks.items() if rank == best], best)

    def match(self, origin: str, rows: Iterable[Row]) -> MatchedRows:
        """A name that fits several samples is refused.

        Where a file has both a.jpg and a.png, only the closer name is about the sample a.jpg.
        """
        by_sample: dict[int, list[Row]] = {}
        closest: dict[int, tuple[bool, bool]] = {}
        unmatched: list[Row] = []
        ambiguous = []
        for row in rows:
            found = self.find(row["image"])
            if found is None:
                unmatched.append(row)
                continue
            if len(found.samples) > 1:
                fitting = examples([self.sources[sample] for sample in found.samples[:3]])
                ambiguous.append(f"line {row['line']}: {row['image']} could be {fitting}")
                continue
            [sample] = found.samples
            closeness = (found.exactness.file_name, found.exactness.stem)
            if closeness < closest.setdefault(sample, closeness):
                unmatched.append(row)
                continue
            if closeness > closest[sample]:
                unmatched += by_sample.pop(sample)
                closest[sample] = closeness
            by_sample.setdefault(sample, []).append(row)
        if ambiguous:
            raise UserError(
                f"{origin} has names that fit several files. Give their paths, or choose a folder "
                "with `inside`:",
                ambiguous,
            )
        return MatchedRows(by_sample, sorted(unmatched, key=lambda row: row["line"]))


def closest_matcher(names: Sequence[str], sources: Sequence[str]) -> NameMatcher:
    """For a score's truth, whose names may differ from the sources in their folders, and in a
    suffix such as _LR and _HR. Each is disregarded only if that pairs more of them."""
    best, best_count = NameMatcher(sources), 0
    for matcher in ever_looser_matchers(sources):
        matches = filter(None, map(matcher.find, names))
        count = len({match.samples[0] for match in matches if len(match.samples) == 1})
        if count > best_count:
            best, best_count = matcher, count
        if count == len(sources):
            break
    return best


def ever_looser_matchers(sources: Sequence[str]) -> list[NameMatcher]:
    ways: list[Callable[[str], str]] = [str, _base_name, _without_role, _bare_name]
    return [NameMatcher(sources, simplify) for simplify in ways]


def has_suffix(name: str) -> bool:
    """Whether it ends as the name of an image or a clip does."""
    return _SUFFIX.search(name) is not None


def _base_name(name: str) -> str:
    return _parts(name)[-1]


def _without_role(name: str) -> str:
    return _ROLE.sub("", _stem(name))


def _bare_name(name: str) -> str:
    return _without_role(_base_name(name))


def _parts(name: str) -> list[str]:
    text = unicodedata.normalize("NFC", name).replace("\\", "/")
    return [part for part in text.split("/") if part not in ("", ".")] or [""]


def _stem(name: str) -> str:
    return _SUFFIX.sub("", name)


def _endings(name: str) -> list[str]:
    """The path, then each shorter ending of it, in a form that forgives what spreadsheets do."""
    parts = [
        " ".join(unicodedata.normalize("NFKC", part).casefold().split()) for part in _parts(name)
    ]
    stem = _stem(parts[-1])
    if stem.isascii() and stem.isdigit():
        stem = stem.lstrip("0") or "0"
    parts[-1] = stem
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _exactness(name: str, source: str) -> Exactness:
    asked, own = _parts(name), _parts(source)
    shared = min(len(asked), len(own))
    return Exactness(
        path=asked == own,
        folders=asked[-shared:] == own[-shared:],
        file_name=asked[-1].lower() == own[-1].lower(),
        stem=_stem(asked[-1]) == _stem(own[-1]),
    )
