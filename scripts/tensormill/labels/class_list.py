"""A list of classes, which fixes their indexes."""

from collections import defaultdict
from collections.abc import Sequence

from tensormill.labels import cells


class ClassList:
    """A class is found by its whole entry, its wnid, its words, or any one of its synonyms."""

    def __init__(self, origin: str, entries: Sequence[str]) -> None:
        self.origin = origin
        self.names = [cells.leading_wnid(entry) or entry for entry in entries]
        self._indexes: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
        exact, whole, synonyms = self._indexes
        for index, (name, entry) in enumerate(zip(self.names, entries, strict=True)):
            words = cells.clean(entry[len(name) :].lstrip(" \t,;:|_-")) or entry
            exact[name].add(index)
            for key in (name.strip("/"), words):  # Places365 lists /a/abbey
                whole[cells.folded(key)].add(index)
            for synonym in words.split(","):
                synonyms[cells.folded(synonym)].add(index)

    def find(self, label: str) -> set[int]:
        name = cells.leading_wnid(label) or label
        keys = (name, cells.folded(name), cells.folded(name))
        found = (indexes.get(key) for indexes, key in zip(self._indexes, keys, strict=True))
        return next(filter(None, found), set())
