"""Giving each sample its label."""

from pathlib import Path

from tensormill.core.phrases import counted, examples
from tensormill.core.records import write_json, write_records
from tensormill.images.class_folders import ClassFolders, find_class_folders
from tensormill.images.labelling import LABELS, SUMMARY
from tensormill.images.listing import Listing


def label_images(listing: Listing, out: Path, use_folders: bool) -> None:
    sources = [sample["source"] for sample in listing.samples()]
    labels: list[int | None] = [None] * len(sources)
    classes: list[str] = []
    notes: list[str] = []
    if use_folders:
        folders = find_class_folders(listing.origin, sources, listing.empty_folders)
        if len(folders.with_images) > 1:
            classes = folders.names
            indexes: dict[str | None, int] = {name: i for i, name in enumerate(classes)}
            labels = [indexes.get(folders.class_of(source)) for source in sources]
            notes = _folder_notes(folders, sources)
    write_records(out / LABELS, ({"label": label} for label in labels))
    method = "class folders" if classes else "none"
    write_json(out / SUMMARY, {"method": method, "classes": classes, "notes": notes})


def _folder_notes(folders: ClassFolders, sources: list[str]) -> list[str]:
    notes = []
    if strays := [source for source in sources if folders.class_of(source) is None]:
        notes.append(
            f"{counted(len(strays), 'image')} outside the class folders, "
            f"exported with no label: {examples(strays)}"
        )
    if folders.empty:
        notes.append(
            f"{counted(len(folders.empty), 'empty folder')} kept as a class, "
            f"so that later labels do not shift: {examples(folders.empty)}"
        )
    depth = folders.parent.count("/") + 1
    if nested := [source for source in sources if source.count("/") > depth]:
        notes.append(
            f"{counted(len(nested), 'image')} in subfolders, "
            f"labelled by the class folder above: {examples(nested)}"
        )
    return notes
