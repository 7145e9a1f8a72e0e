"""Where a user's data is."""

import glob
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.phrases import did_you_mean
from tensormill.sources.remote.address import checked_address, identity, public_form
from tensormill.sources.remote.address import is_remote as is_remote


@dataclass(frozen=True)
class Location:
    url: str  # a path, or an address without its password and query, so always fit to show
    sha256: str | None = None
    inside: str | None = None
    encoding: str | None = None
    secret_url: str | None = field(default=None, repr=False)  # the address with them
    others: tuple["Location", ...] = ()  # more files of the same dataset
    of_images: bool = False  # whether the packed files in it are opened if it holds no image
    of_clips: bool = False  # likewise, if it holds no clip

    @classmethod
    def of(
        cls,
        url: str,
        sha256: str | None = None,
        inside: str | None = None,
        encoding: str | None = None,
    ) -> "Location":
        """From what a user typed."""
        if not is_remote(url):
            return cls(url, sha256, inside, encoding)
        try:
            whole = checked_address(url)
        except ValueError as error:
            raise UserError(f"{error}.") from None
        shown = public_form(whole)
        return cls(shown, sha256, inside, encoding, whole if whole != shown else None)

    @property
    def whole_url(self) -> str:
        return self.secret_url or self.url

    @property
    def parts(self) -> list["Location"]:
        """Each file of a list by itself, or this alone."""
        return [replace(self, others=()), *self.others]

    def expanded(self) -> "Location":
        """With every file that a `*` in a path stands for."""
        parts = []
        for part in self.parts:
            path = local_path(part.url)
            is_pattern = "*" in part.url and not (is_remote(part.url) or os.path.lexists(path))
            pattern = "*".join(map(glob.escape, str(path).split("*")))
            matches = sorted(glob.glob(pattern), key=natural_key) if is_pattern else []
            parts += [replace(part, url=match) for match in matches] or [part]
        return replace(parts[0], others=tuple(parts[1:]))

    def staged_name(self) -> str:
        """Plain, and the same for every spelling of one path or signature of one address."""
        if self.others:
            names = [part.staged_name() for part in self.parts]
            return f"{names[0].rpartition('-')[0]}-{value_digest(names)[:8]}"
        if is_remote(self.url):
            name = self.url.rstrip("/").rpartition("/")[2]
            key = identity(self.whole_url)
        else:
            real = Path(os.path.realpath(local_path(self.url)))
            here = Path.cwd()
            # Relative where it can be, so that a project keeps its names when it moves.
            key = str(real.relative_to(here) if real.is_relative_to(here) else real)
            name = real.name
        readable = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")[:40] or "source"
        return f"{readable}-{value_digest([key, self.encoding])[:8]}"


def local_path(url: str) -> Path:
    """The path that a user typed, with `~` and Windows separators understood."""
    path = Path(os.path.expanduser(url))
    return path if os.path.lexists(path) else Path(os.path.expanduser(url.replace("\\", "/")))


def require_existing(path: Path) -> None:
    if path.exists():
        return
    neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
    start = "" if path.is_absolute() else f" Relative paths start from {Path.cwd()}."
    remedy = did_you_mean(path.name, neighbours) or start or " Check the path."
    raise UserError(f"{path} does not exist.{remedy}")


def checked_digest(path: Path, expected: Collection[str], origin: str = "") -> str:
    digest = file_digest(path)
    for wanted in expected:
        if wanted != digest:
            raise UserError(
                f"{origin or path} has sha256 {digest}, not {wanted}. "
                "Download it again, or correct sha256 if the file is the right one."
            )
    return digest
