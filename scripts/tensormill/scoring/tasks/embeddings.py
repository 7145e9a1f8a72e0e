"""Tasks that compare images by their embeddings: re-identification, and LFW's pairs."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.vectors import Embedding
from tensormill.scoring.lazy import Array, Image, Picture, drawing, np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.outputs import BadResultError
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import (
    Decoded,
    Measures,
    Task,
    TaskWithTruth,
    UnitResult,
    joined_vector,
)

_ID_AND_CAMERA = re.compile(r"(-?\d+)_c(\d+)")  # as Market-1501 and DukeMTMC name their images
_JUNK = "-1"
_ROLES = {"query": "query", "gallery": "gallery", "bounding_box_test": "gallery"}
_RANKS = (1, 5, 10)
_QUERIES_AT_ONCE = 128
_FOLDS = 10
_GAP = 8  # pixels between two pictures


class _Embeddings(Task):
    heads = (Embedding,)
    model_needs = ModelNeeds(
        batch=32, timm_output="features", outputs=("pooler_output",), is_backbone=True
    )
    is_heavy = False

    def load_truth(self) -> Expected:
        self._vectors: dict[int, Array] = {}
        return Expected(inputs=self.input_kind)

    def add(self, index: int, decoded: Decoded) -> None:
        vector = joined_vector(decoded)
        first = next(iter(self._vectors.values()), vector)
        if len(vector) != len(first):
            raise BadResultError(f"wrong size, {len(vector):,} values and not {len(first):,}")
        self._vectors[index] = vector

    def _matrix(self, indexes: Sequence[int], normalize: bool) -> Array:
        rows = np.array([self._vectors[index] for index in indexes], np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / np.maximum(lengths, 1e-12) if normalize else rows

    def _beside(self, left: Picture, index: int) -> Picture:
        """With another image on its right."""
        assert self.view is not None
        right = drawing.seen_image(self.view, index)
        size = left.width + _GAP + right.width, max(left.height, right.height)
        both = Image.new("RGB", size, "grey")
        both.paste(left)
        both.paste(right, (left.width + _GAP, 0))
        return both


class _Identity(NamedTuple):
    person: str
    camera: str


class _GallerySearch(NamedTuple):
    """What one query found."""

    average_precision: float
    first_hit: int  # its rank, from 1
    worst_first_hit: int  # were all the wrong images to come first
    nearest: int
    nearest_right: int
    share_right: float  # of the gallery, which is what a guess gets


class Retrieval(_Embeddings):
    name = "retrieval"
    metrics = tuple(Metric(name=name) for name in ("map", "rank1", "rank5", "rank10"))
    unit = "query image"

    class Options(Task.Options):
        normalize: bool = False
        """Whether embeddings are scaled to length 1, which gives the cosine's ranking."""

    options: Options

    def load_truth(self) -> Expected:
        self.record(normalize=self.options.normalize)
        paths = [PurePosixPath(source) for source in self.sources]
        self._roles = [_role(path) for path in paths]
        self._is_split = {"query", "gallery"} <= set(self._roles)
        self._identities = {}
        for index, path in enumerate(paths):
            if identity := self._identity(index, path):
                self._identities[index] = identity
        if not self._identities:
            raise UserError(
                f"{self.export.folder} does not say who is in its images. Name them as Market-1501 "
                "does, put them in a folder for each identity, or give the dataset `labels`."
            )
        unused = {index for index, role in enumerate(self._roles) if self._is_split and not role}
        self.with_truth = self._identities.keys() | unused
        if unused:
            self.notes.append(f"{counted(len(unused), 'image')} in neither query nor gallery")
        self._searches: dict[int, _GallerySearch] = {}
        self._unmatched: list[int] = []
        return super().load_truth()

    def _identity(self, index: int, path: PurePosixPath) -> _Identity | None:
        """An image whose camera is not known counts as the only one of its camera."""
        if named := _ID_AND_CAMERA.match(path.name):
            return _Identity(person=named[1], camera=named[2])
        has_label_file = isinstance(self.export.manifest.settings["labels"], dict)
        if self._is_split and not has_label_file:
            folder = path.parent.name
            return None if folder in _ROLES else _Identity(folder, camera=str(path))
        label = self.export.originals[index].label
        return None if label is None else _Identity(str(label), camera=str(path))

    def _with_role(self, role: str) -> list[int]:
        return [
            index
            for index in self._vectors
            if (self._roles[index] == role or not self._is_split)
            and self._identities[index].person != _JUNK
        ]

    def finish(self) -> None:
        queries = self._with_role("query")
        gallery = self._with_role("gallery")
        if queries and gallery:
            self._search(queries, gallery)
        self._unmatched = [index for index in queries if index not in self.results]
        if self._unmatched:
            self.facts["unmatched_queries"] = len(self._unmatched)
            count = counted(len(self._unmatched), "query", "queries")
            self.notes.append(f"{count} with no match, not counted")

    def _search(self, queries: list[int], gallery: list[int]) -> None:
        known = self._matrix(gallery, self.options.normalize)
        squared_lengths = (known**2).sum(axis=1)
        people, cameras = np.array([self._identities[index] for index in gallery]).T
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            batch = queries[start : start + _QUERIES_AT_ONCE]
            distances = squared_lengths - 2 * self._matrix(batch, self.options.normalize) @ known.T
            for index, order in zip(batch, distances.argsort(axis=1, kind="stable"), strict=True):
                person, camera = self._identities[index]
                is_same = people == person
                is_too_easy = is_same & (cameras == camera)
                order = order[~is_too_easy[order]]
                ranks = np.flatnonzero(is_same[order]) + 1
                if not len(ranks):
                    continue
                search = _GallerySearch(
                    average_precision=float(np.mean(np.arange(1, len(ranks) + 1) / ranks)),
                    first_hit=int(ranks[0]),
                    worst_first_hit=len(order) - len(ranks) + 1,
                    nearest=gallery[order[0]],
                    nearest_right=gallery[order[ranks[0] - 1]],
                    share_right=len(ranks) / len(order),
                )
                self._searches[index] = search
                said = self.sources[search.nearest]
                self.results[index] = UnitResult(
                    index, self.sources[index], person, said, search.average_precision
                )

    def unscored(self, left_out: list[str]) -> list[str]:
        """An image of neither the queries nor the gallery was never to be scored."""
        used = [name for name in left_out if not self._is_split or _role(PurePosixPath(name))]
        return used + [self.sources[index] for index in self._unmatched]

    def measures(self, units: Sequence[int]) -> Measures:
        searches = [self._searches[unit] for unit in units]
        first_hits = np.array([search.first_hit for search in searches])
        measures: Measures = {"map": float(np.mean([s.average_precision for s in searches]))}
        for rank in _RANKS:
            measures[f"rank{rank}"] = float(np.mean(first_hits <= rank))
        return measures

    def chance_test(self, measures: Measures) -> ChanceTest:
        count = len(self._searches)
        guessing = sum(search.share_right for search in self._searches.values()) / count
        rank1 = measures["rank1"] or 0
        return ChanceTest(value=rank1, count=count, guessing=guessing, is_mean=True)

    def always_perfect(self) -> list[str]:
        worst = max(search.worst_first_hit for search in self._searches.values())
        return [f"rank{rank}" for rank in _RANKS if rank >= worst]

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        search = self._searches[unit]
        return self._beside(seen, search.nearest if decoded else search.nearest_right)


def _role(path: PurePosixPath) -> str:
    return next((_ROLES[folder] for folder in path.parts if folder in _ROLES), "")


class _NamedPair(NamedTuple):
    first: str
    second: str
    is_same: bool

    def __str__(self) -> str:
        return f"{self.first} and {self.second}"


class _Pair(NamedTuple):
    first: int
    second: int
    is_same: bool


class Verification(_Embeddings, TaskWithTruth):
    name = "verification"
    metrics = (Metric(name="accuracy"),)
    unit = "pair"
    Options = TaskWithTruth.Options

    def load_truth(self) -> Expected:
        from tensormill.tables.names import NameMatcher

        matcher = NameMatcher(self.sources)
        name = self.truth.only()
        self._pairs: list[_Pair] = []
        self._not_exported: list[str] = []
        bad = []
        for number, named in _read_pairs(self.truth.text(name)):
            if named is None:
                bad.append(f"line {number}: not a pair")
                continue
            first, second = matcher.find(named.first), matcher.find(named.second)
            if first and second and len(first.samples) == len(second.samples) == 1:
                self._pairs.append(_Pair(first.samples[0], second.samples[0], named.is_same))
            elif self.inputs.allows_partial:
                self._not_exported.append(str(named))
            else:
                bad.append(f"line {number}: the export lacks {named.first} or {named.second}")
        if bad:
            raise UserError(
                f"{self.truth.shown(name)} needs LFW's pairs, or two images and 1 or 0 on each "
                "line. `partial: true` leaves out pairs that were not exported:",
                bad,
            )
        return super().load_truth()

    def _name_of(self, pair: _Pair) -> str:
        return f"{self.sources[pair.first]} and {self.sources[pair.second]}"

    def finish(self) -> None:
        """Each fold is judged at the threshold that is best on the other nine."""
        units = [
            unit
            for unit, pair in enumerate(self._pairs)
            if pair.first in self._vectors and pair.second in self._vectors
        ]
        if len(units) < _FOLDS:
            raise UserError(f"verification needs {_FOLDS} pairs or more, and has {len(units)}.")
        pairs = [self._pairs[unit] for unit in units]
        firsts = self._matrix([pair.first for pair in pairs], normalize=True)
        seconds = self._matrix([pair.second for pair in pairs], normalize=True)
        thresholds = np.arange(400) / 100  # on the squared distance, which is at most 4
        says_same = ((firsts - seconds) ** 2).sum(axis=1) < thresholds[:, None]
        is_right = says_same == np.array([pair.is_same for pair in pairs])
        for fold in np.array_split(np.arange(len(pairs)), _FOLDS):
            best = (is_right.sum(axis=1) - is_right[:, fold].sum(axis=1)).argmax()
            for at in fold:
                self.results[units[at]] = UnitResult(
                    pairs[at].first,
                    self._name_of(pairs[at]),
                    truth="same" if pairs[at].is_same else "different",
                    answer="same" if says_same[best, at] else "different",
                    quality=float(is_right[best, at]),
                )

    def unscored(self, left_out: list[str]) -> list[str]:
        """An image matters only through its pairs."""
        unscored = (pair for unit, pair in enumerate(self._pairs) if unit not in self.results)
        return self._not_exported + [self._name_of(pair) for pair in unscored]

    def measures(self, units: Sequence[int]) -> Measures:
        return {"accuracy": float(np.mean([self.results[unit].quality for unit in units]))}

    def chance_test(self, measures: Measures) -> ChanceTest:
        """The threshold is fitted, so embeddings of noise get the commoner answer right."""
        count = len(self.results)
        same = sum(self._pairs[unit].is_same for unit in self.results) / count
        accuracy = measures["accuracy"] or 0
        return ChanceTest(value=accuracy, count=count, guessing=max(same, 1 - same), is_mean=True)

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        return self._beside(seen, self._pairs[unit].second)


def _read_pairs(text: str) -> list[tuple[int, _NamedPair | None]]:
    """Each line's number and its pair, or None if it has none. Titles are left out."""
    from tensormill.tables.dialects import Dialect, Spaced, TextFile, delimited_dialects
    from tensormill.tables.names import has_suffix

    lines = TextFile.of_text("the pairs", text).entry_lines()
    dialects: list[Dialect] = [*delimited_dialects(lines), Spaced.EVERY_WORD]
    found: list[tuple[int, _NamedPair | None]] = []
    for number, line in lines:
        cuts = [[cell.strip() for cell in way.cut(line) if cell.strip()] for way in dialects]
        pair = next(filter(None, map(_pair, cuts)), None)
        is_counts = re.fullmatch(r"[\d\s,;]+", line)  # as LFW's file starts
        is_title = not found and not any(has_suffix(cell) for cells in cuts for cell in cells)
        if pair or not (is_counts or is_title):
            found.append((number, pair))
    return found


def _pair(cells: list[str]) -> _NamedPair | None:
    match cells:
        case [person, first, second] if first.isdecimal() and second.isdecimal():
            return _NamedPair(_lfw_name(person, first), _lfw_name(person, second), is_same=True)
        case [person, first, other, second] if first.isdecimal() and second.isdecimal():
            return _NamedPair(_lfw_name(person, first), _lfw_name(other, second), person == other)
        case [first, second, "0" | "1" as flag]:
            return _NamedPair(first, second, is_same=flag == "1")
    return None


def _lfw_name(person: str, number: str) -> str:
    return f"{person}_{number:0>4}"
