"""Re-identification and retrieval: each query ranks a gallery."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.fields import ANY_CASE, AnyLocation
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.lazy import Picture, np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.tasks import identities
from tensormill.scoring.tasks.base import (
    Decoded,
    Measures,
    UnitResult,
)
from tensormill.scoring.tasks.embeddings import EmbeddingTask

_JUNK = "-1"
_RANKS = (1, 5, 10)
_QUERIES_AT_ONCE = 128
_MOSTLY = 0.75  # of the images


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


class Retrieval(EmbeddingTask):
    name = "retrieval"
    metrics = tuple(Metric(name=name) for name in ("map", "rank1", "rank5", "rank10"))
    unit = "query image"

    class Options(EmbeddingTask.Options):
        normalize: bool = False
        """Whether embeddings are scaled to length 1, which gives the cosine's ranking."""
        query_list: AnyLocation | None = None
        """A file that names the queries, as MSMT17 has. By default they are a folder's images."""
        gallery_list: AnyLocation | None = None
        """Likewise for the gallery."""
        identities: Annotated[Literal["labels", "folders", "names"], ANY_CASE] | None = None
        """What says who is in an image. By default the first of these three that does."""
        cameras: bool | None = None
        """Whether names give cameras, so that a match from the query's own is left out."""

    options: Options

    def load_truth(self) -> Expected:
        self.record(normalize=self.options.normalize)
        self._not_exported: list[str] = []
        self._choose_sets()
        used = self._queries | self._gallery
        self._unused = set(range(len(self.sources))) - used
        if self._unused:
            self.notes.append(f"{counted(len(self._unused), 'image')} in neither query nor gallery")
        self._identify(used)
        self.with_truth = self._identities.keys() | self._unused
        self._searches: dict[int, _GallerySearch] = {}
        self._unmatched: list[int] = []
        return super().load_truth()

    def _choose_sets(self) -> None:
        everything = set(range(len(self.sources)))
        in_query = identities.in_folders(self.sources, identities.QUERY_FOLDERS)
        in_gallery = identities.in_folders(self.sources, identities.GALLERY_FOLDERS)
        queries = self._listed("query_list") or in_query
        gallery = self._listed("gallery_list") or in_gallery - queries
        others = everything - queries - gallery
        others = {index for index in others if not identities.is_for_training(self.sources[index])}
        if queries and not gallery:
            gallery = others
        elif not queries and self.options.gallery_list:
            queries = others
        self._is_split = bool(queries and gallery)
        if self._is_split:
            self._queries, self._gallery = queries, gallery
            self.notes.append(
                f"queries: {self._described(queries)}; gallery: {self._described(gallery)}"
            )
        elif self.options.query_list or self.options.gallery_list:
            raise UserError(
                f"the list leaves no other images in {self.export.folder}. "
                "Give both `query_list` and `gallery_list`."
            )
        else:
            self._queries = self._gallery = everything
            self.assume(
                "each image is a query, and all the others are its gallery, as there are no "
                "folders such as query/ and gallery/ (`query_list` names the queries)"
            )
        self.facts |= {"queries": len(self._queries), "gallery": len(self._gallery)}

    def _listed(self, key: str) -> set[int]:
        from tensormill.scoring.tasks.image_lists import read_image_list
        from tensormill.tables.names import NameMatcher

        if key not in self.inputs.files:
            return set()
        file = self.inputs.files[key]
        name = file.only()
        listed = read_image_list(file.shown(name), file.text(name), NameMatcher(self.sources))
        if not listed.samples:
            raise UserError(
                f"{file.shown(name)} names no image of {self.export.folder}. Check `{key}`."
            )
        if listed.not_exported and not self.inputs.allows_partial:
            raise UserError(
                f"{file.shown(name)} names images that {self.export.folder} lacks. Export them, "
                "or set `partial: true`:",
                listed.not_exported,
            )
        self._not_exported += listed.not_exported
        return listed.samples

    def _described(self, indexes: set[int]) -> str:
        folder = identities.shared_folder([self.sources[index] for index in indexes])
        return f"{counted(len(indexes), 'image')} in {folder}"

    def _people(self, used: set[int], by_names: dict[int, str]) -> tuple[str, dict[int, str]]:
        """What says who is in each image, and what it says."""
        labels = identities.labelled_people(self.export)
        folders = identities.folder_people(self.sources)
        if self.options.identities:
            source: str = self.options.identities
        elif labels and identities.are_labels_people(self.export):
            source = "labels"
        elif (self._is_split or labels) and (used <= folders.keys() or not by_names):
            source = "folders"
        else:
            source = "names"
        found = {"labels": labels, "folders": folders, "names": by_names}[source]
        people = {index: person for index, person in found.items() if index in used}
        if not people:
            change = "Change `identities`, name" if self.options.identities else "Name"
            raise UserError(
                f"{self.export.folder} does not say who is in its images. {change} them as "
                "Market-1501 does, put them in a folder for each identity, or give the dataset "
                "`labels`."
            )
        return source, people

    def _identify(self, used: set[int]) -> None:
        parts = identities.name_parts(self.sources)
        source, people = self._people(used, {index: parts[index].person for index in parts})
        named = [index for index in people if index in parts]
        differing = len(named) - identities.agreeing(people, parts)
        if differing:
            self.assume(
                f"the {source} are right where names such as {self.sources[named[0]]} suggest "
                f"other identities, as for {counted(differing, 'image')} (`identities: names`)"
            )
        # If the first number in a name is not the person, the name only resembles a dataset's.
        are_names_sound = len(named) - differing > _MOSTLY * len(named)
        has_cameras = are_names_sound if self.options.cameras is None else self.options.cameras
        if has_cameras and not named:
            raise UserError(
                f"no name in {self.export.folder} gives a camera, as 0001_c2_0.jpg does. "
                "Remove `cameras`."
            )
        self._identities = {}
        for index, person in people.items():
            # An image whose camera is not known counts as the only one of its camera.
            camera = parts[index].camera if has_cameras and index in parts else f"image {index}"
            is_junk = are_names_sound and index in parts and parts[index].person == _JUNK
            self._identities[index] = _Identity(_JUNK if is_junk else person, camera)
        self.record(identities=source, cameras=has_cameras)
        cameras = sorted({parts[index].camera for index in named if has_cameras}, key=int)
        self._note_identities(source, cameras)

    def _note_identities(self, source: str, cameras: list[str]) -> None:
        people = [identity.person for identity in self._identities.values()]
        count = counted(len(set(people) - {_JUNK}), "identity", "identities")
        note = f"{count}, from the {source}; no cameras, so every match counts"
        if cameras:
            seen_by = f"{counted(len(cameras), 'camera')} ({examples(cameras)})"
            note = f"{count}, from the {source}; {seen_by}, and matches by the query's own left out"
        if _JUNK in people:
            note += f"; {counted(people.count(_JUNK), 'image')} of identity -1 left out"
        self.notes.append(note)
        self.facts["camera_count"] = len(cameras)

    def _scored(self, indexes: set[int]) -> list[int]:
        return [
            index
            for index in self._vectors
            if index in indexes and self._identities[index].person != _JUNK
        ]

    def finish(self) -> None:
        queries = self._scored(self._queries)
        gallery = self._scored(self._gallery)
        if queries and gallery:
            self._search(queries, gallery)
        self._unmatched = [index for index in queries if index not in self.results]
        if queries and not self.results and self.used["cameras"]:
            raise UserError(
                f"no query in {self.export.folder} has a match from another camera. If the names "
                "give no cameras, set `cameras: false`."
            )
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
        unused = {self.sources[index] for index in self._unused}
        if self._is_split and not self.inputs.files:  # the folders also tell of rejected images
            in_sets = identities.in_folders(left_out, identities.SET_FOLDERS)
            unused |= {name for index, name in enumerate(left_out) if index not in in_sets}
            unused -= {self.sources[index] for index in self._gallery}
        used = [name for name in left_out if name not in unused]
        return used + self._not_exported + [self.sources[index] for index in self._unmatched]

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
