"""Reading classes from the folders that images lie in."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples

_SPLIT_NAMES = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})


@dataclass(frozen=True)
class ClassFolders:
    """The folders directly under `parent` are the classes, however deep their images lie."""

    parent: str  # empty, or ending in a slash
    with_images: list[str]
    empty: list[str]

    @property
    def names(self) -> list[str]:
        """In natural order. An empty folder keeps its place, or every later label would shift."""
        return sorted((*self.with_images, *self.empty), key=natural_key)

    def class_of(self, source: str) -> str | None:
        return _first_folder(source, self.parent)


def find_class_folders(
    origin: str, sources: Sequence[str], empty_folders: Iterable[str]
) -> ClassFolders:
    """Step through single folders, such as `data/val/`, down to where the images first divide."""
    folders = {source[: source.rfind("/") + 1] for source in sources}
    parent = ""
    while len(names := _subfolders(folders, parent)) == 1:
        deeper = f"{parent}{names[0]}/"
        if not _subfolders(folders, deeper):
            break
        parent = deeper
    _refuse_splits(origin, parent, names, folders)
    beside = (path.removeprefix(parent) for path in empty_folders if path.startswith(parent))
    return ClassFolders(parent, names, [name for name in beside if "/" not in name])


def _first_folder(path: str, parent: str) -> str | None:
    name, slash, _ = path.removeprefix(parent).partition("/")
    return name if slash and path.startswith(parent) else None


def _subfolders(folders: set[str], parent: str) -> list[str]:
    names = {name for folder in folders if (name := _first_folder(folder, parent))}
    return sorted(names, key=natural_key)


def _refuse_splits(origin: str, parent: str, names: list[str], folders: set[str]) -> None:
    """In train/cat, train/dog, val/cat, val/dog the first level is not the classes."""
    owners = defaultdict(set)
    for folder in folders:
        if (name := _first_folder(folder, parent)) and (
            below := _first_folder(folder, f"{parent}{name}/")
        ):
            owners[below].add(name)
    repeated = sum(len(found_in) > 1 for found_in in owners.values())
    splits = [name for name in names if name.lower() in _SPLIT_NAMES]
    # "train" and "test tube" are also classes, so splits must be most of the names.
    if repeated > 1 or (len(splits) > 1 and 2 * len(splits) > len(names)):
        raise UserError(
            f"{origin}: the folders {examples(names)} look like splits, not classes. Choose one "
            f"with `inside` (such as {parent}{(splits or names)[-1]}), or set `labels` to none."
        )
