"""A line's image: decoding it as PaddleOCR's DecodeImage does, and finding it if it is lost."""

import hashlib
import os
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tensormill.core.phrases import byte_size
from tensormill.ocr.context import is_address, path_parts
from tensormill.ocr.data.outcome import (
    ALTERED,
    BACKSLASHES,
    BROKEN,
    DROPPED,
    FLAT,
    MISSING,
    MISSPELT_PATH,
    TRANSPARENT,
    USED,
    WRONG_FOLDER,
    Flaw,
)

MAX_BYTES = 256_000_000
_JPEG_START = b"\xff\xd8\xff"
_MAX_SUBFOLDERS = 200
_MAX_PATH_PARTS = 40


class CheckedImage(NamedTuple):
    flaw: Flaw | None
    size: tuple[int, int] | None = None  # width and height, if it decodes
    digest: bytes = b""
    flattened: bytes = b""  # a transparent image, as a PNG on a plain ground


class FoundImage(NamedTuple):
    path: str
    flaw: Flaw  # why training does not find it


def check_file(path: str, ignore_orientation: bool) -> CheckedImage:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return CheckedImage(Flaw(DROPPED, MISSING, "it is a folder or a device"))
        if status.st_size > MAX_BYTES:
            return CheckedImage(Flaw(DROPPED, BROKEN, f"over {byte_size(MAX_BYTES)}, so not read"))
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return CheckedImage(Flaw(DROPPED, MISSING))
    except OSError as error:
        return CheckedImage(Flaw(DROPPED, MISSING, error.strerror or ""))
    return check_bytes(data, ignore_orientation)


def check_bytes(data: bytes, ignore_orientation: bool) -> CheckedImage:
    orientation = cv2.IMREAD_IGNORE_ORIENTATION if ignore_orientation else 0
    pixels = None
    if data.startswith(_JPEG_START):
        # Grey is quicker and reads the whole file too. Colour is needed only if it is flat.
        pixels = decode(data, cv2.IMREAD_GRAYSCALE | orientation)
    if pixels is None or _is_flat(pixels):
        pixels = decode(data, cv2.IMREAD_COLOR | orientation)
    if pixels is None:
        detail = "OpenCV cannot decode it" if data else "it is empty"
        return CheckedImage(Flaw(DROPPED, BROKEN, detail))
    height, width = pixels.shape[:2]
    image = CheckedImage(None, (width, height), hashlib.sha256(data).digest())
    if pixels.ndim == 2 or not _is_flat(pixels):
        return image
    flattened = _flattened(data)
    if flattened:
        flaw = Flaw(ALTERED, TRANSPARENT, "without its alpha it is one flat colour")
        return image._replace(flaw=flaw, flattened=flattened)
    return image._replace(flaw=Flaw(USED, FLAT))


def decode(data: bytes, flags: int = cv2.IMREAD_COLOR) -> NDArray[Any] | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def _is_flat(pixels: NDArray[Any]) -> bool:
    # One row, compared with itself three bytes on, settles it for nearly every image.
    middle = pixels[len(pixels) // 2].tobytes()
    return middle[3:] == middle[:-3] and bool((pixels == pixels[0, 0]).all())


def _flattened(data: bytes) -> bytes:
    """Empty unless the image has an alpha channel that shows something."""
    pixels = decode(data, cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.shape[2:] != (4,) or pixels.dtype.kind != "u":
        return b""
    values = pixels.astype(np.float32) / np.iinfo(pixels.dtype).max
    ink = values[..., :3]
    alpha = values[..., 3:]
    if alpha.min() == alpha.max():
        return b""
    ground = 1.0 if ink.mean() < 0.5 else 0.0  # white under dark ink
    mixed = np.rint(255 * (ink * alpha + ground * (1 - alpha))).astype(np.uint8)
    _, png = cv2.imencode(".png", mixed)
    return png.tobytes()


def find_images(
    written: Iterable[str], sound: Iterable[str], data_dir: str, starts: list[str]
) -> dict[str, FoundImage]:
    """Find those of the `written` paths that lead nowhere as they are.

    `sound` are other paths of the same label file, known to be right. `starts` are likely
    data_dirs. A wrong guess would put a label on another image. So a folder is looked for elsewhere
    only if none of its images is where it is written, and only one place may have most of them.
    """
    sound_folders = {path.rpartition("/")[0] for path in sound}
    by_folder = defaultdict(list)
    for path in written:
        if not is_address(path):
            folder, _, name = path.strip().strip('"').replace("\\", "/").rpartition("/")
            by_folder[folder].append((path, name))

    found = {}
    for folder, members in by_folder.items():
        lost = [
            (path, name)
            for path, name in members
            if not os.path.exists(os.path.join(data_dir, path))
        ]
        names = [name for _, name in lost]
        real_folder = os.path.join(data_dir, folder)
        has_moved = (
            folder not in sound_folders
            and len(lost) == len(members)
            and not any(_file_in(real_folder, name) for name in names)
        )
        if has_moved:
            moved_to = _moved_folder(folder, names, [data_dir, *starts])
            if not moved_to:
                continue
            real_folder = moved_to
        for path, name in lost:
            real_path = _file_in(real_folder, name)
            if not real_path:
                continue
            if has_moved:
                flaw = Flaw(DROPPED, WRONG_FOLDER, f"it is in {real_folder}")
            else:
                flaw = Flaw(DROPPED, BACKSLASHES if "\\" in path else MISSPELT_PATH)
            found[path] = FoundImage(real_path, flaw)
    return found


def _moved_folder(folder: str, names: list[str], starts: list[str]) -> str | None:
    for candidates in _likely_folders(path_parts(folder)[-_MAX_PATH_PARTS:], starts):
        distinct: dict[str, str] = {}
        for candidate in candidates:
            if os.path.isdir(candidate):
                distinct.setdefault(os.path.realpath(candidate), candidate)
        fitting = [candidate for candidate in distinct.values() if _has_half(candidate, names)]
        if fitting:
            return os.path.normpath(fitting[0]) if len(fitting) == 1 else None
    return None


def _has_half(folder: str, names: list[str]) -> bool:
    present = [name for name in names if _file_in(folder, name)]
    return 2 * len(present) >= len(names)


def _likely_folders(parts: list[str], starts: list[str]) -> Iterator[list[str]]:
    """In rounds, from those that keep most of the written path. The first start is data_dir."""
    yield [os.path.join(start, *parts) for start in starts]
    yield [os.path.join(subfolder, *parts) for subfolder in _subfolders(starts[0])]
    for dropped in range(1, len(parts) + 1):
        yield [os.path.join(start, *parts[dropped:]) for start in starts]


@lru_cache(maxsize=4)
def _subfolders(folder: str) -> list[str]:
    """Empty if there are too many to search."""
    try:
        with os.scandir(folder) as entries:
            paths = (entry.path for entry in entries if entry.is_dir())
            found = list(islice(paths, _MAX_SUBFOLDERS + 1))
    except (OSError, ValueError):
        return []
    return found if len(found) <= _MAX_SUBFOLDERS else []


def _file_in(folder: str, name: str) -> str | None:
    """Its path. As on Windows and macOS, the name's letter case may differ."""
    path = os.path.join(folder, name)
    if os.path.isfile(path):
        return path
    real_name = _names_by_folded(folder).get(_folded(name))
    if not real_name:
        return None
    path = os.path.join(folder, real_name)
    return path if os.path.isfile(path) else None


@lru_cache(maxsize=_MAX_SUBFOLDERS + 50)
def _names_by_folded(folder: str) -> dict[str, str | None]:
    """A folded name that two files share gives neither."""
    names: dict[str, str | None] = {}
    with suppress(OSError, ValueError):
        for name in os.listdir(folder):
            folded = _folded(name)
            names[folded] = None if folded in names else name
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
