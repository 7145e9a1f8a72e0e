"""Tasks that compare images by their embeddings: re-identification, and LFW's pairs."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.exports.geometry import Array
from tensormill.image_io.image_finder import ImageFinder
from tensormill.reports.drawing import seen_image
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.runners.outputs import BadResultError
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task, joined_vector

_ID_AND_CAMERA = re.compile(r"(-?\d+)_c(\d+)")  # as Market-1501 and DukeMTMC name their images
_JUNK = "-1"
_ROLES = {"query": "query", "gallery": "gallery", "bounding_box_test": "gallery"}
_QUERIES_AT_ONCE = 128
_FOLDS, _THRESHOLDS = 10, np.arange(400) / 100


class _Embeddings(Task):
    def load_truth(self) -> Expected:
        self._vectors: dict[int, Array] = {}
        return Expected(self.export.kind)

    def add(self, place: int, parts: Parts) -> None:
        vector = joined_vector(parts)
        usual = len(next(iter(self._vectors.values()), vector))
        if len(vector) != usual:
            raise BadResultError(f"wrong size, {len(vector):,} values and not {usual:,}")
        self._vectors[place] = vector

    def _matrix(self, places: Sequence[int], normalize: bool) -> Array:
        rows = np.array([self._vectors[place] for place in places], np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / np.maximum(lengths, 1e-12) if normalize else rows


class Retrieval(_Embeddings):
    unit = "query image"

    def load_truth(self) -> Expected:
        paths = list(map(PurePosixPath, self.sources))
        self._roles = [next((_ROLES[one] for one in p.parts if one in _ROLES), "") for p in paths]
        self._is_split = {"query", "gallery"} <= set(self._roles)
        self._people = {
            place: person
            for place, path in enumerate(paths)
            if (person := self._person(place, path))
        }
        if not self._people:
            raise UserError(
                f"{self.export.folder} does not say who is in its images. Name them as Market-1501 "
                "does, put them in a folder for each identity, or give the dataset `labels`."
            )
        unused = {place for place, role in enumerate(self._roles) if self._is_split and not role}
        self.with_truth = self._people.keys() | unused
        if unused:
            self.notes.append(f"{counted(len(unused), 'image')} in neither query nor gallery")
        self._figures: dict[int, tuple[float, int]] = {}  # average precision, rank of the first hit
        self._nearest: dict[
            int, tuple[int, int]
        ] = {}  # the nearest image, and the nearest right one
        return super().load_truth()

    def _person(self, place: int, path: PurePosixPath) -> tuple[str, str] | None:
        """Who it is, and the camera. An image with none is its own."""
        label = self.export.originals[place].label
        if named := _ID_AND_CAMERA.match(path.name):
            return named[1], named[2]
        if self._is_split and not isinstance(self.export.manifest.settings["labels"], dict):
            return None if path.parent.name in _ROLES else (path.parent.name, str(path))
        return None if label is None else (str(label), str(path))

    def finish(self) -> None:
        queries, gallery = (
            [
                place
                for place in self._vectors
                if (self._roles[place] == role or not self._is_split)
                and self._people[place][0] != _JUNK
            ]
            for role in ("query", "gallery")
        )
        if queries and gallery:
            self._search(queries, gallery)
        if unmatched := len(queries) - len(self.results):
            self.facts["unmatched_queries"] = unmatched
            self.notes.append(
                f"{counted(unmatched, 'query', 'queries')} with no match, not counted"
            )

    def _search(self, queries: list[int], gallery: list[int]) -> None:
        normalize = self.settings.use("normalize", False)
        known = self._matrix(gallery, normalize)
        people, cameras = np.array([self._people[place] for place in gallery]).T
        lengths, self._chance = (known**2).sum(axis=1), 1 / len(set(people))
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            some = queries[start : start + _QUERIES_AT_ONCE]
            distances = lengths - 2 * self._matrix(some, normalize) @ known.T
            for place, order in zip(some, distances.argsort(axis=1, kind="stable"), strict=True):
                person, camera = self._people[place]
                is_same = people == person
                order = order[~(is_same & (cameras == camera))[order]]
                if not len(ranks := np.flatnonzero(is_same[order]) + 1):
                    continue
                precision = float(np.mean(np.arange(1, len(ranks) + 1) / ranks))
                self._figures[place] = precision, int(ranks[0])
                self._nearest[place] = gallery[order[0]], gallery[order[ranks[0] - 1]]
                said = self.sources[gallery[order[0]]]
                self.results[place] = Result(place, self.sources[place], person, said, precision)

    def measures(self, units: Sequence[int]) -> Measures:
        precisions, ranks = np.array([self._figures[one] for one in units]).T
        found = {f"rank{top}": float(np.mean(ranks <= top)) for top in (1, 5, 10)}
        return {"map": float(precisions.mean()), **found}

    def is_at_chance(self, measures: Measures) -> bool:
        return len(self.results) >= 20 and (measures["rank1"] or 0) < min(2 * self._chance, 0.6)

    def picture(self, unit: int, seen: Image.Image, parts: Parts | None) -> Image.Image:
        return _side_by_side(seen, seen_image(self.pictures(), self._nearest[unit][parts is None]))


class Verification(_Embeddings):
    unit = "pair"

    def load_truth(self) -> Expected:
        truth, finder = self.given["truth"], ImageFinder(self.sources)
        name, bad = truth.only(), []
        self._pairs: list[tuple[int, int, bool]] = []
        lines = enumerate(truth.text(name).split("\n"), 1)
        rows = [(n, words) for n, line in lines if (words := re.findall(r"[^\s,;]+", line))]
        for place, (number, words) in enumerate(rows):
            if pair := _pair(words):
                found = [finder.find(one) for one in pair[:2]]
                places = [one.samples[0] for one in found if one and len(one.samples) == 1]
                if len(places) == 2:
                    self._pairs.append((places[0], places[1], pair[2]))
                elif not self.settings["partial"]:
                    bad.append(f"line {number}: the export lacks {pair[0]} or {pair[1]}")
            elif place and not "".join(words).isdigit():  # a title, or LFW's counts
                bad.append(f"line {number}: not a pair")
        if bad:
            raise UserError(
                f"{truth.shown(name)} needs LFW's pairs, or two images and 1 or 0 on each line. "
                "`partial: true` leaves out pairs that were not exported:",
                bad,
            )
        self._listed = sum(_pair(words) is not None for _, words in rows)
        return super().load_truth()

    def finish(self) -> None:
        """Each fold is judged at the threshold that is best on the other nine."""
        units = [n for n, one in enumerate(self._pairs) if self._vectors.keys() >= set(one[:2])]
        self.facts["left_out"] = self._listed - len(units)
        if len(units) < _FOLDS:
            raise UserError(f"verification needs {_FOLDS} pairs or more, and has {len(units)}.")
        firsts, seconds, same = np.array([self._pairs[one] for one in units]).T
        gaps = self._matrix(firsts.tolist(), True) - self._matrix(seconds.tolist(), True)
        says_same = (gaps**2).sum(axis=1) < _THRESHOLDS[:, None]
        is_right = says_same == same
        for fold in np.array_split(np.arange(len(units)), _FOLDS):
            best = (is_right.sum(axis=1) - is_right[:, fold].sum(axis=1)).argmax()
            for at in fold:
                name = f"{self.sources[firsts[at]]} and {self.sources[seconds[at]]}"
                truth, said = (
                    "same" if one else "different" for one in (same[at], says_same[best, at])
                )
                quality = float(is_right[best, at])
                self.results[units[at]] = Result(int(firsts[at]), name, truth, said, quality)

    def measures(self, units: Sequence[int]) -> Measures:
        return {"accuracy": float(np.mean([self.results[one].quality for one in units]))}

    def is_at_chance(self, measures: Measures) -> bool:
        return (measures["accuracy"] or 0) < 0.55

    def picture(self, unit: int, seen: Image.Image, parts: Parts | None) -> Image.Image:
        return _side_by_side(seen, seen_image(self.pictures(), self._pairs[unit][1]))


def _pair(words: list[str]) -> tuple[str, str, bool] | None:
    """Two images, and whether they show the same person."""
    if len(words) == 3 and words[1].isdecimal() and words[2].isdecimal():
        words = [*words[:2], words[0], words[2]]
    if len(words) == 4 and words[1].isdecimal() and words[3].isdecimal():
        return f"{words[0]}_{words[1]:0>4}", f"{words[2]}_{words[3]:0>4}", words[0] == words[2]
    if len(words) == 3 and words[2] in ("0", "1"):
        return words[0], words[1], words[2] == "1"
    return None


def _side_by_side(left: Image.Image, right: Image.Image) -> Image.Image:
    both = Image.new("RGB", (left.width + 8 + right.width, max(left.height, right.height)), "grey")
    both.paste(left)
    both.paste(right, (left.width + 8, 0))
    return both
