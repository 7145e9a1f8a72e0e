"""A score's `truth` or `dictionary`: its files, and which image each of its names means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import why_hidden
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.core.text import read_text
from tensormill.image_io.decode import read_header
from tensormill.image_io.formats import image_suffix
from tensormill.image_io.image_finder import ImageFinder
from tensormill.image_io.limits import DEFAULT_MAX_PIXELS, UnusableImageError
from tensormill.sources.staged import Staged, data_root
from tensormill.sources.walk import is_folder, walk

_MOST_TEXT_BYTES = 600 * 10**6  # COCO's annotations of its training set have 470 MB
# What published datasets put after a shared name, to tell an input from its truth.
_ROLE = re.compile(
    r"(?i)(_leftImg8bit|_gt(Fine|Coarse)_label(Train)?Ids|_?x[2-8]|[_-](lr|hr|gt|mask|label|seg))$"
)


class Truth:
    def __init__(self, staged: Path, location: dict[str, Any], max_entries: int) -> None:
        self.origin, self._encoding = Staged.read(staged).origin, location["encoding"]
        root = data_root(staged, location["inside"])
        self._folder, self._read = root.parent if root.is_file() else root, set[str]()
        entries = () if root.is_file() else walk(root, max_entries)
        names = [name for name, entry in entries if not is_folder(entry)]
        names = [name for name in names if why_hidden(name) is None]
        self.names = [root.name] if root.is_file() else sorted(names, key=natural_key)

    def ending_in(self, *suffixes: str) -> list[str]:
        return [name for name in self.names if name.lower().endswith(suffixes)]

    def images(self) -> list[str]:
        if not (names := [name for name in self.names if image_suffix(name)]):
            raise UserError(f"{self.origin} holds no image. Name a folder of them as `truth`.")
        return names

    def only(self, names: Sequence[str] | None = None) -> str:
        names = self.names if names is None else names
        if len(names) != 1:
            raise UserError(
                f"{self.origin} holds {examples(names, 6) or 'nothing'}. Name one file, "
                "with `inside` if this is an archive."
            )
        return names[0]

    def shown(self, name: str) -> str:
        return self.origin if self.origin.endswith(name) else f"{self.origin}/{name}"

    def text(self, name: str) -> str:
        self._read.add(name)
        path, remedy = self._folder / name, "set its `encoding`"
        return read_text(path, _MOST_TEXT_BYTES, self.shown(name), self._encoding, remedy)

    def image(self, name: str) -> Image.Image:
        """In the file's own mode, since a mask's values are no colours."""
        self._read.add(name)
        try:
            with (self._folder / name).open("rb") as file:
                image, _ = read_header(file, DEFAULT_MAX_PIXELS)
                image.load()
        except (UnusableImageError, OSError, SyntaxError, ValueError) as error:
            raise UserError(f"{self.shown(name)}: {error}. Replace it.") from None
        return image

    def digest(self) -> str:
        """Of the files that were read."""
        return value_digest({name: file_digest(self._folder / name) for name in sorted(self._read)})

    def pair(self, names: Sequence[str], sources: Sequence[str]) -> dict[int, int]:
        """For each source that has one, its place in `names`. They may differ in their folders,
        and in a suffix such as _LR and _HR, if that pairs more of them."""
        best: dict[int, list[int]] = {}
        for plain in (str, _base_name, _without_role, lambda one: _without_role(_base_name(one))):
            finder, found = ImageFinder(list(map(plain, sources))), defaultdict(list)
            for place, name in enumerate(names):
                if (match := finder.find(plain(name))) and len(match.samples) == 1:
                    found[match.samples[0]].append(place)
            if len(best := max(best, found, key=len)) == len(sources):
                break
        if not best:
            raise UserError(
                f"{self.origin} is about {examples(names) or 'nothing'}, and the export holds "
                f"{examples(sources)}. Give the truth of these images."
            )
        if twice := {image: places for image, places in best.items() if places[1:]}:
            raise UserError(
                f"{self.origin} has several truths for one image. Keep one, or choose a folder "
                "with `inside`:",
                [f"{sources[i]}: {examples([names[one] for one in twice[i]])}" for i in twice],
            )
        return {image: place for image, [place] in best.items()}


def _base_name(name: str) -> str:
    return posixpath.basename(name.replace("\\", "/"))


def _without_role(name: str) -> str:
    return _ROLE.sub("", name.removesuffix(image_suffix(name)))
