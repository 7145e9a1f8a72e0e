"""FGVC-Aircraft, Oxford Pets and class folders: image files, and what gives them labels."""

import re
from collections import defaultdict
from collections.abc import Callable

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.image_io.class_folders import find_class_folders
from tensormill.image_io.formats import is_image
from tensormill.meta.raw.lists import bad_line, numbered_lines
from tensormill.packed.raw_set import Choices, RawSet, chosen_level
from tensormill.sources.sniff import is_archive_name
from tensormill.sources.source_files import File, SourceFiles, only

_AIRCRAFT_NAMES = {
    "variant": "variants.txt",
    "family": "families.txt",
    "manufacturer": "manufacturers.txt",
}
_AIRCRAFT_BANNER = 20  # a copyright line, which the dataset's authors ask users to remove
_PETS_LINE = re.compile(r"(\S+) ([0-9]{1,2}) [12] [0-9]{1,2}")
_PETS_CLASSES = 37


def read_aircraft(found: SourceFiles, choices: Choices) -> RawSet:
    level = chosen_level(choices, *_AIRCRAFT_NAMES)
    names_file = found.one(_AIRCRAFT_NAMES[level])
    labels: dict[str, int] = {}
    for number, name in numbered_lines(names_file):
        if name in labels:
            raise bad_line(names_file, number, name, "this name is listed twice")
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


def read_pets(found: SourceFiles, choices: Choices) -> RawSet:
    breeds: dict[int, str] = {}

    def parse(line: str) -> tuple[str, int]:
        match = _PETS_LINE.fullmatch(line)
        if not match or not 1 <= int(match[2]) <= _PETS_CLASSES:
            raise ValueError("expected a name, a class from 1 to 37, a species and a breed")
        breeds.setdefault(int(match[2]) - 1, match[1].rpartition("_")[0])
        return match[1], int(match[2]) - 1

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
    for number, line in numbered_lines(listing):
        try:
            stem, label = parse(line)
            if stem in images:
                raise ValueError("this image is listed twice")
            if stem not in by_stem:
                raise ValueError(f"{found.origin} has no {stem}.jpg")
        except ValueError as error:
            raise bad_line(listing, number, line, str(error)) from None
        images[stem] = only(by_stem[stem], found.origin), label
    if not images:
        raise UserError(f"{listing.origin} lists no images. Download it again.")
    return list(images.values())


def read_folders(found: SourceFiles, choices: Choices) -> RawSet:
    if choices.part != "train":
        raise UserError(f"{found.origin}: class folders have no `part`. Choose one with `inside`.")
    images = [file for file in found.files if is_image(file.path)]
    folders = find_class_folders([file.inside for file in images], found.empty_folders)
    if doubt := folders.why_parts():
        raise UserError(f"{found.origin}: {doubt}.")
    if len(folders.with_images) < 2:
        raise _unknown(found)
    labels = {name: label for label, name in enumerate(folders.names)}
    labelled = [(file, labels[name]) for file in images if (name := folders.class_of(file.inside))]
    used = {file for file, _ in labelled}
    notes = []
    if others := [file.inside for file in found.files if file not in used]:
        notes.append(
            f"{counted(len(others), 'file')} left out, being no image or in no class folder: "
            f"{examples(others)}"
        )
    return RawSet(images=labelled, class_names=folders.names, notes=notes)


def _unknown(found: SourceFiles) -> UserError:
    names = [file.inside for file in found.files]
    if archives := [name for name in names if is_archive_name(name)]:
        remedy = f"List the archives themselves under `source`: {examples(archives)}."
    elif saved := [name for name in names if name.endswith("bylabel.pt")]:
        remedy = f"To use features as they are, name the file itself: {saved[0]}."
    else:
        remedy = (
            "Name ImageNet32, CIFAR's Python version, MNIST, SVHN's .mat file, FGVC-Aircraft, "
            "both archives of Oxford Pets, or at least two class folders."
        )
    held = examples(names) or "nothing"
    return UserError(f"{found.origin} is no known dataset: it holds {held}. {remedy}")
