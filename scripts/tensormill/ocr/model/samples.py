"""A trial's own small dataset, copied from the user's, and the config that reads it."""

from copy import deepcopy
from pathlib import Path

from tensormill.ocr.configs.document import Document, lookup, networks
from tensormill.ocr.configs.splits import LMDB, SIMPLE
from tensormill.ocr.data.outcome import Kept
from tensormill.ocr.dictionary import Dictionary

_MOST_WORDS, _MOST_PAGES = 8, 2  # in a batch

Samples = list[tuple[Path, str]]  # images, with their labels


def copy_samples(
    samples: list[Kept], dictionary: Dictionary | None, split: str, folder: Path
) -> tuple[Samples, Samples]:
    """Return all of them, and those in the split's label file, as training would see them."""
    every = [(folder / f"{split}-{place}", kept.label) for place, kept in enumerate(samples)]
    for (path, _), kept in zip(every, samples, strict=True):
        if kept.data:
            path.write_bytes(kept.data)
        else:
            path.symlink_to(kept.paths[0])
    listed = every
    if dictionary:
        listed = [
            (path, known)
            for path, label in every
            if (known := "".join(c for c in label if c in dictionary.index))
        ]
    lines = (f"{path.name}\t{label}\n" for path, label in listed)
    _label_file(folder, split).write_bytes("".join(lines).encode())
    return every, listed


def trial_document(
    document: Document, splits: list[str], folder: Path, dictionary: Path | None
) -> Document:
    """It names no weights: a checkout would download them, or load them with no allow-list."""
    trial = deepcopy(document)
    for network in networks(trial).values():
        network.pop("pretrained", None)
        for key in ("pretrained", "checkpoints"):
            if lookup(network, "Backbone", key):
                network["Backbone"][key] = None
    if dictionary:
        trial["Global"]["character_dict_path"] = str(dictionary)
    if isinstance(names := trial["Global"].get("label_list"), list):
        trial["Global"]["label_list"] = list(map(str, names))
    for split in splits:
        _read_samples(trial[split], _label_file(folder, split))
    return trial


def _read_samples(section: Document, labels: Path) -> None:
    is_page = any("DetLabelEncode" in step for step in section["dataset"]["transforms"])
    size = min(section["loader"]["batch_size_per_card"], _MOST_PAGES if is_page else _MOST_WORDS)
    section["loader"] |= {"batch_size_per_card": size, "drop_last": False, "num_workers": 0}
    if isinstance(sampler := section.get("sampler"), dict) and labels.stem == "Train":
        sampler["first_bs"] = min(sampler.get("first_bs", size), _MOST_WORDS)
    if section["dataset"]["name"] == LMDB:
        section["dataset"]["name"] = SIMPLE
    section["dataset"] |= {
        "data_dir": str(labels.parent),
        "label_file_list": [str(labels)],
        "ratio_list": [1.0],
        "delimiter": "\t",
        "ds_width": False,
    }


def _label_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.txt"
