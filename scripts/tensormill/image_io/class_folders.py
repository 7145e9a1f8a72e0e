"""Reading classes from the folders that images lie in, and telling those from splits."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples

_SPLITS = (
    "train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?|dev|eval(?:uation)?|holdout|query|gallery"
)
_SPLIT_WORD = re.compile(rf"(?i)(?<![a-z])({_SPLITS})(?=sets?\b|data|im(?:g|age)|[^a-z]|$)")
# What may stand beside the word without making it a class, as "test tube" is.
_FILLER = re.compile(r"(?i)(?:sets?|data(?:set)?|images?|imgs?|split|of|v|[^a-z])*")
_PIECE = re.compile(r"(?i)(?:shard|part|batch|chunk|fold|split)[-_. ]?\d+")
# Folders that are named for what their files are, and not for what they show.
_INPUTS = re.compile(r"(?i)(jpeg|png|raw|input|original)?[-_ ]?(images?|imgs?)|(.*[-_ ])?hr")
_TARGETS = re.compile(r"(?i)annotations?|annots?|labels?|gt|ground[-_ ]?truths?|trimaps?|masks")
# A name that says nothing of what its images show: a letter, a number, a date, batch2, images.
_UNTELLING = re.compile(
    r"(?i)[a-z]|[-_.\d]+|images?|imgs?|photos?"
    r"|(batch|part|set|session|day|cam(era)?|vid(eo)?|clip|seq|run|take)[-_. ]?[-_.\d]+"
)
_MAX_ROLE_FOLDERS = 6  # with more, one that is called `images` or `labels` is taken for a class


@dataclass(frozen=True)
class ClassFolders:
    """The folders directly under `parent` are the classes, however deep their images lie."""

    parent: str  # empty, or ending in a slash
    with_images: list[str]
    empty: list[str]
    below: dict[str, set[str]]  # for each of them, the paths inside it of its folders of images
    passed_over: list[str] = field(default_factory=list)  # classes of which no file is a sample

    @property
    def names(self) -> list[str]:
        """In natural order. An empty folder keeps its place, or every later label would shift."""
        return sorted(self.with_images + self.empty + self.passed_over, key=natural_key)

    def class_of(self, source: str) -> str | None:
        return _first_folder(source, self.parent)

    def why_parts(self) -> str | None:
        """A sentence, if the folders divide a dataset in some other way than by class."""
        names = self.with_images
        if len(names) < 2:
            return None
        splits = _splits_among(names)
        # "train" is also a class, so splits must be most of the names.
        are_splits = len(splits) > 1 and 2 * len(splits) > len(names)
        uses: Counter[str] = Counter()
        for paths in self.below.values():
            uses.update({path.partition("/")[0] for path in paths if path})
        shared_subfolders = [name for name, count in uses.items() if count > 1]
        if are_splits or len(shared_subfolders) > 1:
            return self._choose("look like splits, not classes", (splits or names)[-1])
        inputs = [name for name in names if _INPUTS.fullmatch(name)]
        if (inputs or any(map(holds_annotations, names))) and len(names) <= _MAX_ROLE_FOLDERS:
            others = [name for name in names if not holds_annotations(name)]
            cause = "look like images and their annotations, not classes"
            return self._choose(cause, (inputs or others or names)[0])
        return None

    def why_nested(self) -> str | None:
        """A sentence, if the folders further down could as well be the classes."""
        deep = [paths for paths in self.below.values() if "" not in paths]
        depths = {min(path.count("/") for path in paths) for paths in deep}
        is_mixed = len(depths) > 1 or 0 < len(deep) < len(self.below)
        is_nested = any(len(paths) > 1 for paths in deep)
        if len(self.below) < 2 or not (is_mixed or is_nested):
            return None
        subfolders = {part for paths in deep for path in paths for part in path.split("/")}
        only_tops_tell = not any(map(_UNTELLING.fullmatch, self.below))
        if only_tops_tell and all(map(_UNTELLING.fullmatch, subfolders)):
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
    below = _folders_below(folders, parent)
    while len(below) == 1:
        [(name, own)] = below.items()
        if own == {""}:
            break
        parent = f"{parent}{name}/"
        below = _folders_below(folders, parent)
    beside = (path.removeprefix(parent) for path in empty_folders if path.startswith(parent))
    empty = [name for name in beside if "/" not in name]
    return ClassFolders(parent, sorted(below, key=natural_key), empty, below)


def holds_annotations(folder: str) -> bool:
    """By its name."""
    return _TARGETS.fullmatch(folder) is not None


def split_named(name: str) -> str | None:
    """The last word in it that names a split."""
    words = _SPLIT_WORD.findall(name)
    return words[-1].lower() if words else None


def _splits_among(names: list[str]) -> list[str]:
    """Those that are a split's name and no more, or that differ from another only in that word."""
    rests = {name: _SPLIT_WORD.sub("", name).lower() for name in names if split_named(name)}
    alike = Counter(rests.values())
    return [
        name
        for name in names
        if _PIECE.fullmatch(name)
        or (name in rests and (_FILLER.fullmatch(rests[name]) or alike[rests[name]] > 1))
    ]


def _first_folder(path: str, parent: str) -> str | None:
    name, slash, _ = path.removeprefix(parent).partition("/")
    return name if slash and path.startswith(parent) else None


def _folders_below(folders: set[str], parent: str) -> dict[str, set[str]]:
    below = defaultdict(set)
    for folder in folders:
        if name := _first_folder(folder, parent):
            below[name].add(posixpath.dirname(folder.removeprefix(f"{parent}{name}/")))
    return dict(below)
