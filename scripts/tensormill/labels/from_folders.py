"""Labels from the folders that images lie in."""

import posixpath
from collections.abc import Sequence

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.image_io.class_folders import ClassFolders, find_class_folders
from tensormill.labels import cells
from tensormill.labels.class_list import ClassList
from tensormill.labels.indexes import Indexes, by_class_list, renumbering_notes
from tensormill.labels.options import LabelOptions

_METHOD = "class folders"


def labels_from_folders(
    listing: Listing,
    sources: list[str],
    sidecars: Sequence[str],
    classes: ClassList | None,
    options: LabelOptions,
) -> Labels:
    """`sidecars` are the files that lie beside an image and share its name."""
    folders = find_class_folders(sources, listing.empty_folders)
    if classes is not None and not folders.with_images:
        raise UserError(
            f"{listing.origin} has no class folders for {classes.origin} to number. Give `labels`."
        )
    if classes is None and len(folders.with_images) < 2:
        if options.insists_on_folders:
            raise UserError(f"{listing.origin} has no two class folders. Remove `labels: folders`.")
        return Labels("none", [None] * len(sources))
    doubt = folders.why_parts()
    if classes is None:
        doubt = doubt or _why_sidecars(sidecars, len(sources)) or folders.why_nested()
    if doubt and not options.insists_on_folders:
        raise UserError(
            f"{listing.origin}: {doubt}. Or set `labels` to none for no labels, or to folders "
            f"if {examples(folders.with_images)} are the classes."
        )
    if classes is not None and (nested := _listed_folders(sources, folders, classes)):
        names = [nested[posixpath.dirname(source)] for source in sources]
        notes = []
    else:
        names = [folders.class_of(source) or "" for source in sources]
        notes = _depth_notes(folders, sources)
    if strays := [source for source, name in zip(sources, names, strict=True) if not name]:
        outside = f"{counted(len(strays), 'image')} outside the class folders"
        notes.insert(0, f"{outside}, exported with no label: {examples(strays)}")
    if classes is None:
        indexes = _numbered(folders, options)
    else:
        used = dict.fromkeys(filter(None, names), "")
        indexes = by_class_list(listing.origin, used, classes, options.first_label or 0)
    labels = [indexes.of_label.get(name) for name in names]
    return Labels(_METHOD, labels, indexes.classes, indexes.notes + notes)


def _why_sidecars(sidecars: Sequence[str], images: int) -> str | None:
    if 2 * len({posixpath.splitext(one)[0] for one in sidecars}) <= images:
        return None
    return (
        f"each image has a file of its own beside it, such as {sidecars[0]}, so the folders may "
        "be no classes. Give a label file as `labels`"
    )


def _listed_folders(
    sources: list[str], folders: ClassFolders, classes: ClassList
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
        name != folders.class_of(f"{one}/") for one, name in found.items() if classes.find(name)
    )
    return found if is_of_use else None


def _numbered(folders: ClassFolders, options: LabelOptions) -> Indexes:
    names, notes = folders.names, []
    if folders.empty:
        notes.append(
            f"{counted(len(folders.empty), 'empty folder')} kept as a class, "
            f"so that later labels do not shift: {examples(folders.empty)}"
        )
    numbers = {name: cells.as_index(name) for name in names}
    if (first := options.first_label) is not None:
        indexes = {name: n - first for name, n in numbers.items() if n is not None and n >= first}
        if len(indexes) == len(names):
            return Indexes(indexes, [], [])
    if options.class_order == "torchvision":
        names = sorted(names)
    elif options.class_order is None and names != sorted(names):
        name = next(one for one, other in zip(names, sorted(names), strict=True) if one != other)
        notes.append(
            f"the classes are in timm's order, where {name} is {names.index(name)}; torchvision "
            f"makes it {sorted(names).index(name)}. Set `class_order` to the one that your model "
            "was trained with"
        )
    places = {name: index for index, name in enumerate(names)}
    return Indexes(places, names, renumbering_notes(names) + notes)


def _depth_notes(folders: ClassFolders, sources: list[str]) -> list[str]:
    depth = folders.parent.count("/") + 1
    if nested := [source for source in sources if source.count("/") > depth]:
        count = counted(len(nested), "image")
        return [f"{count} in subfolders, labelled by the class folder above: {examples(nested)}"]
    return []
