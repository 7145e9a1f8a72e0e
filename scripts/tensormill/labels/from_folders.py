"""Labels from the folders that images lie in."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.image_io.class_folders import ClassFolders, find_class_folders, holds_annotations
from tensormill.image_io.formats import image_suffix
from tensormill.labels.classes import ClassList
from tensormill.labels.given import LabelOptions
from tensormill.labels.indexes import Indexes, by_class_list, renumbering_notes
from tensormill.sources.clip_formats import CLIP_FORMATS
from tensormill.tables import cells

CLASS_FOLDERS = "class folders"
_SHARD = re.compile(r".+-[0-9]{4,}")  # as in val-000123


def labels_from_folders(
    listing: Listing, sources: Sequence[str], classes: ClassList | None, options: LabelOptions
) -> Labels:
    folders = find_class_folders(sources, listing.empty_folders)
    is_insisted = options.labels == "folders"
    if classes is not None and not folders.with_images:
        raise UserError(
            f"{listing.origin} has no class folders for {classes.origin} to number. Give `labels`."
        )
    if classes is None and len(folders.with_images) < 2:
        if is_insisted:
            raise UserError(f"{listing.origin} has no two class folders. Remove `labels: folders`.")
        return Labels("none", [None] * len(sources))
    doubt = folders.why_parts()
    if classes is None:
        doubt = doubt or _why_sidecars(listing, sources) or folders.why_nested()
    if doubt and not is_insisted:
        raise UserError(
            f"{listing.origin}: {doubt}. Or set `labels` to none for no labels, or to folders "
            f"if {examples(folders.with_images)} are the classes."
        )
    nested = _listed_folders(sources, folders, classes) if classes else None
    if nested:
        names = [nested[posixpath.dirname(source)] for source in sources]
        notes = []
    else:
        names = [folders.class_of(source) or "" for source in sources]
        notes = _depth_notes(folders, sources, options.noun)
    if strays := [source for source, name in zip(sources, names, strict=True) if not name]:
        outside = f"{counted(len(strays), options.noun)} outside the class folders"
        notes.insert(0, f"{outside}, exported with no label: {examples(strays)}")
    if classes is None:
        indexes = _numbered(_with_passed_over(folders, listing, sources, is_insisted), options)
    else:
        used = dict.fromkeys(filter(None, names), "")
        indexes = by_class_list(listing.origin, used, classes, options.first_label or 0)
    labels = [indexes.of_label.get(name) for name in names]
    return Labels(CLASS_FOLDERS, labels, indexes.classes, indexes.notes + notes)


def refuse_other_folder_labels(
    listing: Listing,
    sources: Sequence[str],
    labels: Labels,
    classes: ClassList | None,
    options: LabelOptions,
) -> None:
    """Stop where the images lie in class folders that say otherwise than their .cls files."""
    folders = find_class_folders(sources, listing.empty_folders)
    if len(folders.with_images) < 2 or folders.why_parts() or _are_shards(folders, sources, labels):
        return
    if classes is None:
        indexes = _numbered(folders, options).of_label
    elif all(map(classes.find, folders.with_images)):
        indexes = {name: min(classes.find(name)) for name in folders.with_images}
    else:
        return
    differing = []
    for source, label in zip(sources, labels.of_samples, strict=True):
        by_folder = indexes.get(folders.class_of(source) or "")
        if None not in (label, by_folder) and label != by_folder:
            differing.append(f"{source}: {label} by its .cls file, {by_folder} by its folder")
    if differing:
        raise UserError(
            f"{listing.origin} has .cls files and class folders that give different labels. "
            "Set `labels` to cls or to folders, whichever is right:",
            differing,
        )


def _are_shards(folders: ClassFolders, sources: Sequence[str], labels: Labels) -> bool:
    """Whether the folders are named as shards are, or are a series with mixed classes."""
    if all(map(_SHARD.fullmatch, folders.with_images)):
        return True
    held = defaultdict(set)
    for source, label in zip(sources, labels.of_samples, strict=True):
        held[folders.class_of(source)].add(label)
    series = {re.sub(r"[0-9]+", "0", name) for name in folders.with_images}
    mixed = [name for name in folders.with_images if len(held[name] - {None}) > 1]
    return len(series) == 1 and 2 * len(mixed) >= len(folders.with_images)


def _with_passed_over(
    folders: ClassFolders, listing: Listing, sources: Sequence[str], is_insisted: bool
) -> ClassFolders:
    """A class of which `pattern` takes no file keeps its index, as an empty folder does."""
    suffixes = defaultdict(set)
    for file in listing.ignored():
        name = folders.class_of(file["source"])
        if name and ("`pattern`" in file["reason"] or "`formats`" in file["reason"]):
            suffixes[name].add(_suffix(file["source"]))
    sample_suffixes = set(map(_suffix, sources))
    are_images = any(map(image_suffix, sample_suffixes))
    are_clips = listing.kind == "audio"
    last_class = natural_key(folders.with_images[-1])
    kept, doubtful = [], []
    for name in sorted(suffixes.keys() - set(folders.with_images), key=natural_key):
        if holds_annotations(name):
            continue
        has_images = are_images and any(map(image_suffix, suffixes[name]))
        has_clips = are_clips and any(suffix[1:] in CLIP_FORMATS for suffix in suffixes[name])
        if has_images or has_clips or not sample_suffixes.isdisjoint(suffixes[name]):
            kept.append(name)
        elif not are_images and natural_key(name) < last_class:
            doubtful.append(f"{name} ({examples(sorted(suffixes[name]))})")
    if doubtful and not is_insisted:
        raise UserError(
            f"{listing.origin}: `pattern` takes no file of these folders. If they are classes, "
            "leaving them out would shift the others' numbers: widen `pattern`, or list all the "
            "classes in `classes`. If they are none, set `labels` to folders:",
            doubtful,
        )
    return replace(folders, passed_over=kept)


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def _why_sidecars(listing: Listing, sources: Sequence[str]) -> str | None:
    others = {posixpath.splitext(file["source"])[0]: file["source"] for file in listing.ignored()}
    shared = others.keys() & (posixpath.splitext(source)[0] for source in sources)
    if 2 * len(shared) <= len(sources):
        return None
    example = others[min(shared, key=natural_key)]
    return (
        f"each image has a file of its own beside it, such as {example}, so the folders may "
        "be no classes. Give a label file as `labels`"
    )


def _listed_folders(
    sources: Sequence[str], folders: ClassFolders, classes: ClassList
) -> dict[str, str] | None:
    """For each folder of images, the part of its path that the list names.

    None where the list names the top folders, or nothing below them.
    """
    is_nested = any("/" in name.strip("/") for name in classes.names)
    if all(map(classes.find, folders.with_images)) and not is_nested:
        return None
    found = {}
    for folder in {posixpath.dirname(source) for source in sources}:
        parts = folder.split("/")
        runs = (
            "/".join(parts[start : start + length])
            for length in range(len(parts), 0, -1)
            for start in range(len(parts) - length, -1, -1)
        )
        own = f"{folder}/".removeprefix(folders.parent).rstrip("/")
        found[folder] = next((run for run in runs if run and classes.find(run)), own)
    is_of_use = any(
        name != folders.class_of(f"{folder}/")
        for folder, name in found.items()
        if classes.find(name)
    )
    return found if is_of_use else None


def _numbered(folders: ClassFolders, options: LabelOptions) -> Indexes:
    names = folders.names
    first = options.first_label
    if first is not None:
        numbers = [cells.as_index(name) for name in names]
        indexes = [number - first for number in numbers if number is not None and number >= first]
        if len(indexes) == len(names):
            return Indexes(dict(zip(names, indexes, strict=True)), [], [])
    notes = []
    for noun, kept in (("empty folder", folders.empty), ("unmatched folder", folders.passed_over)):
        if kept:
            notes.append(
                f"{counted(len(kept), noun)} kept as a class, "
                f"so that later labels do not shift: {examples(kept)}"
            )
    by_code = sorted(names)
    if options.class_order == "torchvision":
        names = by_code
    elif options.class_order is None and names != by_code:
        name = next(name for name, other in zip(names, by_code, strict=True) if name != other)
        notes.append(
            f"the classes are in timm's order, where {name} is {names.index(name)}; torchvision "
            f"makes it {by_code.index(name)}. Set `class_order` to the one that your model "
            "was trained with"
        )
    index_of = {name: index for index, name in enumerate(names)}
    return Indexes(index_of, names, renumbering_notes(names) + notes)


def _depth_notes(folders: ClassFolders, sources: Sequence[str], noun: str) -> list[str]:
    depth = folders.parent.count("/") + 1
    if nested := [source for source in sources if source.count("/") > depth]:
        count = counted(len(nested), noun)
        return [f"{count} in subfolders, labelled by the class folder above: {examples(nested)}"]
    return []
