"""A trial's own small dataset, copied from the user's, and the config that reads it."""

from copy import deepcopy
from pathlib import Path

from tensormill.ocr.configs.document import Document, lookup, networks
from tensormill.ocr.data.outcome import Kept
from tensormill.ocr.dictionary import Dictionary

_MOST_WORDS, _MOST_PAGES = 8, 2  # in a batch


def copy_samples(samples: list[Kept], stem: str, folder: Path) -> list[tuple[str, str]]:
    """Each one's file name in `folder`, with its label."""
    for place, kept in enumerate(samples):
        if kept.data:
            (folder / f"{stem}-{place}").write_bytes(kept.data)
        else:
            (folder / f"{stem}-{place}").symlink_to(kept.paths[0])
    return [(f"{stem}-{place}", kept.label) for place, kept in enumerate(samples)]


def write_labels(samples: list[tuple[str, str]], dictionary: Dictionary | None, path: Path) -> int:
    """As training would see them, less those that it would drop. Return how many."""
    if dictionary:
        samples = [
            (name, known)
            for name, label in samples
            if (known := "".join(c for c in label if c in dictionary.index))
        ]
    path.write_bytes("".join(f"{name}\t{label}\n" for name, label in samples).encode())
    return len(samples)


def trial_document(document: Document, labels: Path | None, dictionary: Path | None) -> Document:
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
    if labels is None:
        return trial
    train = trial["Train"]
    is_page = any("DetLabelEncode" in step for step in train["dataset"]["transforms"])
    size = min(train["loader"]["batch_size_per_card"], _MOST_PAGES if is_page else _MOST_WORDS)
    train["loader"] |= {"batch_size_per_card": size, "drop_last": False, "num_workers": 0}
    if "sampler" in train:
        train["sampler"]["first_bs"] = min(train["sampler"].get("first_bs", size), _MOST_WORDS)
    if train["dataset"]["name"] == "LMDBDataSet":
        train["dataset"]["name"] = "SimpleDataSet"
    train["dataset"] |= {
        "data_dir": str(labels.parent),
        "label_file_list": [str(labels)],
        "ratio_list": [1.0],
        "delimiter": "\t",
        "ds_width": False,
    }
    return trial
