"""Who is in each image of a retrieval, which camera saw it, and whether it is a query."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tensormill.core.phrases import examples
from tensormill.scoring.lazy import Export

_NAME_PATTERNS = (
    re.compile(r"(-?\d{1,18})_c(\d{1,9})"),  # Market-1501, DukeMTMC and VeRi
    re.compile(r"(\d{4})_\d{3}_(\d{2})_\d{4}[a-z]"),  # MSMT17
)
QUERY_FOLDERS = {"query", "queries", "probe", "image_query"}
GALLERY_FOLDERS = {"gallery", "bounding_box_test", "image_test"}
SET_FOLDERS = QUERY_FOLDERS | GALLERY_FOLDERS
_TRAINING = re.compile(r"(?i)(.*[_-])?train(ing|val)?([_-].*)?")
_SET_OR_CAMERA = re.compile(
    r"(?i)(.*[_-])?(train(ing|val)?|val|test|query|queries|probe|gallery|bbox)([_-].*)?"
    r"|(c|cam|camera)[ _-]?\d+|cam(era)?[ _-][a-z]"
)
People = dict[int, str]  # by the images' indexes


class NameParts(NamedTuple):
    person: str
    camera: str


def name_parts(sources: Sequence[str]) -> dict[int, NameParts]:
    """Of the images that are named as in one of the published datasets."""
    parts = {}
    for index, source in enumerate(sources):
        for pattern in _NAME_PATTERNS:
            if named := pattern.match(posixpath.basename(source)):
                parts[index] = NameParts(person=named[1], camera=str(int(named[2])))
    return parts


def in_folders(sources: Sequence[str], folders: Collection[str]) -> set[int]:
    return {
        index
        for index, source in enumerate(sources)
        if any(folder in folders for folder in source.lower().split("/")[:-1])
    }


def is_for_training(source: str) -> bool:
    return any(map(_TRAINING.fullmatch, source.split("/")[:-1]))


def shared_folder(sources: Sequence[str]) -> str:
    """Where these images are, for messages."""
    folders = sorted({posixpath.dirname(source) or "." for source in sources})
    return (posixpath.commonpath(folders) or examples(folders)) + "/"


def labelled_people(export: Export) -> People:
    return {
        index: str(original.label)
        for index, original in enumerate(export.originals)
        if original.label is not None
    }


def are_labels_people(export: Export) -> bool:
    """Unless a file gave them, labels may come from folders such as query/ or cam1/."""
    if isinstance(export.manifest.settings["labels"], dict):
        return True
    names = set(export.classes.values())
    return not _are_sets(names) and SET_FOLDERS.isdisjoint(map(str.lower, names))


def folder_people(sources: Sequence[str]) -> People:
    folders = [posixpath.basename(posixpath.dirname(source)) for source in sources]
    names = {folder for folder in set(folders) if folder and folder.lower() not in SET_FOLDERS}
    if _are_sets(names):
        return {}
    return {index: folder for index, folder in enumerate(folders) if folder in names}


def _are_sets(folders: set[str]) -> bool:
    """By most of them, since one of many classes may well be called `train`."""
    return 2 * len(list(filter(_SET_OR_CAMERA.fullmatch, folders))) > len(folders)


def agreeing(people: People, parts: Mapping[int, NameParts]) -> int:
    """How many images have the same person by their names, however the two number people."""
    counts = Counter((people[index], parts[index].person) for index in people if index in parts)
    ours, theirs = set(), set()
    agreed = 0
    for (person, named), count in counts.most_common():
        if person not in ours and named not in theirs:
            ours.add(person)
            theirs.add(named)
            agreed += count
    return agreed
