"""Reading classes from the folders that images lie in."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.image_io.splits import splits_among

# Folders that are named for what their files are, and not for what they show.
_INPUTS = re.compile(r"(?i)(jpeg|png|raw|input|original)?[-_ ]?(images?|imgs?)|(.*[-_ ])?hr")
_TARGETS = re.compile(r"(?i)annotations?|annots?|labels?|gt|ground[-_ ]?truths?|trimaps?|masks")


@dataclass(frozen=True)
class ClassFolders:
    """The folders directly under `parent` are the classes, however deep their images lie."""

    parent: str  # empty, or ending in a slash
    with_images: list[str]
    empty: list[str]
    below: dict[str, set[str]]  # for each of them, the paths inside it of its folders of images

    @property
    def names(self) -> list[str]:
        """In natural order. An empty folder keeps its place, or every later label would shift."""
        return sorted((*self.with_images, *self.empty), key=natural_key)

    def class_of(self, source: str) -> str | None:
        return _first_folder(source, self.parent)

    def why_parts(self) -> str | None:
        """A sentence, if the folders divide a dataset in some other way than by class."""
        names = self.with_images
        if len(names) < 2:
            return None
        splits = splits_among(names)
        # "train" is also a class, so splits must be most of the names.
        are_splits = len(splits) > 1 and 2 * len(splits) > len(names)
        tops = Counter(top for own in self.below.values() for top in {*map(_top, own)} - {""})
        if are_splits or sum(count > 1 for count in tops.values()) > 1:
            return self._choose("look like splits, not classes", (splits or names)[-1])
        inputs = [name for name in names if _INPUTS.fullmatch(name)]
        if (inputs or any(map(_TARGETS.fullmatch, names))) and len(names) <= 6:
            others = [name for name in names if not _TARGETS.fullmatch(name)]
            cause = "look like images and their annotations, not classes"
            return self._choose(cause, (inputs or others or names)[0])
        return None

    def why_nested(self) -> str | None:
        """A sentence, if the folders further down could as well be the classes."""
        deep = {name: sorted(own) for name, own in self.below.items() if "" not in own}
        depths = {min(path.count("/") for path in own) for own in deep.values()}
        is_mixed = len(depths) + (len(deep) < len(self.below)) > 1
        if len(self.below) < 2 or not (is_mixed or any(own[1:] for own in deep.values())):
            return None
        paths = [f"{name}/{path}".rstrip("/") for name, own in self.below.items() for path in own]
        return (
            f"the images lie in {'folders of mixed depths' if is_mixed else 'nested folders'} "
            f"({examples(sorted(paths, key=natural_key), 4)}), so it is not clear which are the "
            "classes. List those in `classes`"
        )

    def _choose(self, cause: str, example: str) -> str:
        return (
            f"the folders {examples(self.with_images)} {cause}. "
            f"Choose one with `inside` (such as {self.parent}{example})"
        )


def find_class_folders(sources: Sequence[str], empty_folders: Iterable[str]) -> ClassFolders:
    """Step through single folders, such as `data/val/`, down to where the images first divide."""
    folders = {source[: source.rfind("/") + 1] for source in sources}
    parent = ""
    while len(below := _folders_below(folders, parent)) == 1:
        [(name, own)] = below.items()
        if own == {""}:
            break
        parent = f"{parent}{name}/"
    beside = (path.removeprefix(parent) for path in empty_folders if path.startswith(parent))
    empty = [name for name in beside if "/" not in name]
    return ClassFolders(parent, sorted(below, key=natural_key), empty, below)


def _top(path: str) -> str:
    return path.partition("/")[0]


def _first_folder(path: str, parent: str) -> str | None:
    name, slash, _ = path.removeprefix(parent).partition("/")
    return name if slash and path.startswith(parent) else None


def _folders_below(folders: set[str], parent: str) -> dict[str, set[str]]:
    below = defaultdict(set)
    for folder in folders:
        if name := _first_folder(folder, parent):
            below[name].add(posixpath.dirname(folder.removeprefix(f"{parent}{name}/")))
    return dict(below)
