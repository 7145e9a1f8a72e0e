"""Reading a dataset as it was downloaded, into a listing of its labels and its images."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.ownership import work_folder
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.core.records import write_records
from tensormill.core.text import read_text
from tensormill.image_io.class_folders import find_class_folders
from tensormill.image_io.formats import is_image
from tensormill.meta.names import MAX_CLASSES
from tensormill.meta.records import IMAGES, LABELS, PIXELS, SetListing, write_sizes
from tensormill.meta.requests import ReadRawSetRequest
from tensormill.packed.formats import ARRAY_FORMATS, RawFormat
from tensormill.packed.raw_set import Choices, ImageBatch, RawSet, chosen_level
from tensormill.sources.sniff import is_archive_name
from tensormill.sources.source_files import File, SourceFiles, find, only
from tensormill.sources.staged import Staged, data_root

# MetaD2A's files of these names hold the 30 manufacturers; aircraft100 holds the variants.
_MANUFACTURER_SETS = ("aircraft", "aircraft30")


def read_raw_set(request: ReadRawSetRequest) -> None:
    with work_folder(request.out, request.fingerprint) as out:
        found = find(request.sources, request.inside, request.max_entries)
        kind = request.format or _detect(found, request.name)
        if kind != "imagenet32" and (request.class_order or request.class_map):
            raise _misplaced("`class_order` and `class_map` are for imagenet32", found, kind)
        level = request.level
        if level is None and kind == "aircraft" and request.name in _MANUFACTURER_SETS:
            level = "manufacturer"
        raw = _FORMATS[kind].read(found, Choices(request.part, level))
        if level and not raw.level:
            raise _misplaced("`level` is for cifar100 and aircraft", found, kind)
        _write_listing(request, found, kind, raw, out)
        _require_whole(request, found, raw)


def _write_listing(
    request: ReadRawSetRequest, found: SourceFiles, kind: str, raw: RawSet, out: Path
) -> None:
    class_map = None
    wordnet_ids = []
    if request.class_map:
        files = find([request.class_map], [request.class_map_inside], request.max_entries)
        class_map = files.one("map_clsloc.txt", "*")
        wordnet_ids = _read_class_map(class_map)

    inputs: dict[str, Any] = {"sources": found.inputs}
    shape = None
    if raw.images:
        labels = np.array([label for _, label in raw.images], np.int64)
        write_records(
            out / IMAGES, ({"source": file.place, "path": file.inside} for file, _ in raw.images)
        )
    else:
        shape, labels, pixels_digest = _write_pixels(raw.batches, out, request.name)
        inputs["pixels_sha256"] = pixels_digest
    if not len(labels):
        raise UserError(f"{found.origin} holds no images. Download it again.")

    names = list(raw.class_names or wordnet_ids)
    if request.class_order == "wordnet":
        wordnet_ranks = np.argsort(np.argsort(wordnet_ids))
        labels = wordnet_ranks[labels]
        names = sorted(wordnet_ids)
    sizes = np.bincount(labels, minlength=len(names)).tolist()
    if len(sizes) > MAX_CLASSES:
        raise UserError(f"{found.origin} has over {MAX_CLASSES:,} classes. Name a part of it.")

    choices = {"format": kind, "part": request.part}
    if raw.level:
        choices["level"] = raw.level
    if kind == "imagenet32":
        choices["class_order"] = request.class_order or "devkit"
    if class_map:
        inputs["class_map_sha256"] = file_digest(class_map.path)
    inputs["labels_sha256"] = hashlib.sha256(labels.astype("<i8").data).hexdigest()
    mean, std = _STATISTICS.get(kind, (None, None))
    np.save(out / LABELS, labels)
    write_sizes(out, sizes)
    SetListing(
        origin=found.origin,
        count=len(labels),
        shape=shape,
        banner=raw.banner,
        class_names=names + [""] * (len(sizes) - len(names)),
        mean=mean,
        std=std,
        choices=choices,
        inputs=inputs,
        notes=raw.notes,
    ).write(out)


def _require_whole(request: ReadRawSetRequest, found: SourceFiles, raw: RawSet) -> None:
    """A user who names files one by one has chosen them. A folder or archive stands for the set."""
    is_chosen = all(
        Staged.read(folder).kind == "file" or data_root(folder, inside).is_file()
        for folder, inside in zip(request.sources, request.inside, strict=True)
    )
    for note in raw.notes:
        if note.startswith("incomplete") and not is_chosen:
            raise UserError(
                f"{found.origin} is {note}. Download it again. To use only a part of it, list "
                "that part's files under `source`."
            )


def _write_pixels(
    batches: Iterable[ImageBatch], out: Path, name: str
) -> tuple[list[int], NDArray[np.int64], str]:
    """One flat file, which every shard can map and read its own part of."""
    shape: list[int] = []
    labels = []
    digest = hashlib.sha256()
    progress = Progress(f"read {name}", "images")
    with (out / PIXELS).open("wb") as file:
        for batch in batches:
            require_room(out, batch.pixels.nbytes, f"Reading {batch.file.origin}")
            pixels = np.ascontiguousarray(batch.pixels).data
            file.write(pixels)
            digest.update(pixels)
            shape = list(batch.pixels.shape[1:])
            labels.append(batch.labels)
            progress.advance(len(batch.labels))
    return shape, np.concatenate(labels), digest.hexdigest()


def _misplaced(rule: str, found: SourceFiles, kind: str) -> UserError:
    return UserError(f"{rule}, but {found.origin} is read as {kind}. Remove that setting.")


_MAX_LIST_BYTES = 50 * 10**6


def _numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    """With single spaces between words, and without blank lines and comments."""
    text = read_text(file.path, _MAX_LIST_BYTES, file.origin)
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        if words and not words[0].startswith("#"):
            yield number, " ".join(words)


def _bad_line(file: File, number: int, line: str, cause: str) -> UserError:
    return UserError(
        f"{file.origin}, line {number} ('{line[:60]}'): {cause}. "
        "Correct the line, or download the file again."
    )


_CLASS_MAP_LINE = re.compile(r"(n[0-9]{8}) ([0-9]{1,4})(?: .*)?")


def _read_class_map(file: File) -> list[str]:
    """The WordNet id of each of ImageNet32's labels, from map_clsloc.txt, in the devkit's order."""
    ids: dict[int, str] = {}
    seen = set()
    for number, line in _numbered_lines(file):
        match = _CLASS_MAP_LINE.fullmatch(line)
        if not match:
            raise _bad_line(file, number, line, "expected a line like 'n02119789 1 kit_fox'")
        wordnet_id = match[1]
        label = int(match[2])
        if label in ids or wordnet_id in seen:
            raise _bad_line(file, number, line, "this id or label is listed twice")
        ids[label] = wordnet_id
        seen.add(wordnet_id)
    # One missing line would shift every later class in WordNet order.
    missing = [label for label in range(1, 1001) if label not in ids]
    if missing:
        raise UserError(f"{file.origin} has no label {missing[0]}. It must list all of 1 to 1000.")
    if len(ids) > 1000:
        raise UserError(f"{file.origin} has labels outside 1 to 1000. Remove them.")
    return [ids[label] for label in sorted(ids)]


_AIRCRAFT_NAMES = {
    "variant": "variants.txt",
    "family": "families.txt",
    "manufacturer": "manufacturers.txt",
}
_AIRCRAFT_BANNER = 20  # a copyright line, which the dataset's authors ask users to remove
_PETS_LINE = re.compile(r"(?P<stem>\S+) (?P<class_id>[0-9]{1,2}) [12] [0-9]{1,2}")
_PETS_CLASSES = 37


def _read_aircraft(found: SourceFiles, choices: Choices) -> RawSet:
    level = chosen_level(choices, *_AIRCRAFT_NAMES)
    names_file = found.one(_AIRCRAFT_NAMES[level])
    labels: dict[str, int] = {}
    for number, name in _numbered_lines(names_file):
        if name in labels:
            raise _bad_line(names_file, number, name, "this name is listed twice")
        labels[name] = len(labels)
    if not labels:
        raise UserError(f"{names_file.origin} lists no names. Download it again.")

    def parse(line: str) -> tuple[str, int]:
        stem, _, name = line.partition(" ")
        if name not in labels:
            raise ValueError(f"expected an image's id and a name from {names_file.name}")
        return stem, labels[name]

    images = _listed(found, found.one(f"images_{level}_{_list_name(choices)}.txt"), parse)
    return RawSet(images=images, class_names=list(labels), level=level, banner=_AIRCRAFT_BANNER)


def _read_pets(found: SourceFiles, choices: Choices) -> RawSet:
    breeds: dict[int, str] = {}

    def parse(line: str) -> tuple[str, int]:
        match = _PETS_LINE.fullmatch(line)
        if not match or not 1 <= int(match["class_id"]) <= _PETS_CLASSES:
            raise ValueError("expected a name, a class from 1 to 37, a species and a breed")
        stem = match["stem"]
        label = int(match["class_id"]) - 1
        breeds.setdefault(label, stem.rpartition("_")[0])
        return stem, label

    if not found.named("*.jpg"):
        raise UserError(f"{found.origin} has no images. List images.tar.gz under `source` too.")
    hint = "List annotations.tar.gz under `source` too."
    images = _listed(found, found.one(f"{_list_name(choices)}.txt", hint=hint), parse)
    return RawSet(images=images, class_names=[breeds.get(i, "") for i in range(max(breeds) + 1)])


def _list_name(choices: Choices) -> str:
    return "trainval" if choices.part == "train" else "test"


def _listed(
    found: SourceFiles, listing: File, parse: Callable[[str], tuple[str, int]]
) -> list[tuple[File, int]]:
    by_stem = defaultdict(list)
    for file in found.named("*.jpg"):
        by_stem[file.name.removesuffix(".jpg")].append(file)
    images: dict[str, tuple[File, int]] = {}
    for number, line in _numbered_lines(listing):
        try:
            stem, label = parse(line)
            if stem in images:
                raise ValueError("this image is listed twice")
            if stem not in by_stem:
                raise ValueError(f"{found.origin} has no {stem}.jpg")
        except ValueError as error:
            raise _bad_line(listing, number, line, str(error)) from None
        images[stem] = only(by_stem[stem], found.origin), label
    if not images:
        raise UserError(f"{listing.origin} lists no images. Download it again.")
    return list(images.values())


def _read_folders(found: SourceFiles, choices: Choices) -> RawSet:
    if choices.part != "train":
        raise UserError(f"{found.origin}: class folders have no `part`. Choose one with `inside`.")
    images = [file for file in found.files if is_image(file.path)]
    folders = find_class_folders([file.inside for file in images], found.empty_folders)
    doubt = folders.why_parts()
    if doubt:
        raise UserError(f"{found.origin}: {doubt}.")
    if len(folders.with_images) < 2:
        raise _unknown(found)
    labels = {name: label for label, name in enumerate(folders.names)}
    labelled = []
    for file in images:
        name = folders.class_of(file.inside)
        if name:
            labelled.append((file, labels[name]))
    used = {file for file, _ in labelled}
    notes = []
    others = [file.inside for file in found.files if file not in used]
    if others:
        notes.append(
            f"{counted(len(others), 'file')} left out, being no image or in no class folder: "
            f"{examples(others)}"
        )
    return RawSet(images=labelled, class_names=folders.names, notes=notes)


def _unknown(found: SourceFiles) -> UserError:
    names = [file.inside for file in found.files]
    archives = [name for name in names if is_archive_name(name)]
    saved = [name for name in names if name.endswith("bylabel.pt")]
    if archives:
        remedy = f"List the archives themselves under `source`: {examples(archives)}."
    elif saved:
        remedy = f"To use features as they are, name the file itself: {saved[0]}."
    else:
        remedy = (
            "Name ImageNet32, CIFAR's Python version, MNIST, SVHN's .mat file, FGVC-Aircraft, "
            "both archives of Oxford Pets, or at least two class folders."
        )
    held = examples(names) or "nothing"
    return UserError(f"{found.origin} is no known dataset: it holds {held}. {remedy}")


_FORMATS = {
    **ARRAY_FORMATS,
    "aircraft": RawFormat(_read_aircraft, (("images_variant_*.txt",), ("manufacturers.txt",))),
    "pets": RawFormat(
        _read_pets,
        (("Abyssinian_*.jpg", "trainval.txt"), ("trainval.txt", "list.txt")),
    ),
    "folders": RawFormat(_read_folders, ()),
}


def _of_255(*values: float) -> list[float]:
    return [value / 255 for value in values]


# The mean and the standard deviation, where they were published.
_STATISTICS = {
    "imagenet32": (_of_255(122.68, 116.66, 104.01), _of_255(66.22, 64.20, 67.86)),
    "cifar10": (_of_255(125.3, 123.0, 113.9), _of_255(63.0, 62.1, 66.7)),
    "cifar100": (_of_255(129.3, 124.1, 112.4), _of_255(68.2, 65.4, 70.4)),
    "mnist": ([0.1307] * 3, [0.3081] * 3),
    "svhn": ([0.4376821, 0.4437697, 0.47280442], [0.19803012, 0.20101562, 0.19703614]),
}


def _detect(found: SourceFiles, set_name: str) -> str:
    """Where a folder holds several datasets, as torchvision's does, the set's name decides."""
    present = [name for name, known in _FORMATS.items() if known.is_in(found)]
    if not present:
        return "folders"
    if len(present) == 1:
        return present[0]
    if set_name in present:
        return set_name
    raise UserError(
        f"{found.origin} holds several datasets: {', '.join(present)}. "
        "Choose one with `format` or `inside`."
    )
