"""The names in an export's result folder, and clearing them."""

import re
from pathlib import Path

from tensormill.core.atomic import remove
from tensormill.core.manifest import MANIFEST, REPORT
from tensormill.core.verify import files_in, refuse_to_replace
from tensormill.sources.litter import is_litter

BIN, NPY, JPG, CALIBRATION = "bin", "npy", "jpg", "calibration"
INFO, ORIGINAL_INFO, JPG_INFO = "prep_bin.info", "original_size.info", "jpg.info"
VAL_LABELS, VAL_MAP, QNN_LIST, AIPP_CONFIG = (
    "val_label.txt",
    "val_map.txt",
    "input_list.txt",
    "aipp.cfg",
)
SAMPLES_TABLE, REJECTS_TABLE, IGNORED_TABLE = "samples.tsv", "rejects.tsv", "ignored.tsv"
CLASSES_TABLE, UNMATCHED_TABLE = "classes.tsv", "unmatched_labels.tsv"
TALLY = "tally.json"  # in a gather's folder: the state in which it left bin/

# What is made from bin/, and so must never outlive it. The manifest goes first.
DESCRIPTIONS = (
    *(MANIFEST, INFO, ORIGINAL_INFO, JPG_INFO, VAL_LABELS, VAL_MAP, QNN_LIST, AIPP_CONFIG),
    *(SAMPLES_TABLE, REJECTS_TABLE, IGNORED_TABLE, CLASSES_TABLE, UNMATCHED_TABLE),
    *(NPY, JPG, CALIBRATION, REPORT),
)
_OUR_FILES = {
    BIN: r"[^/]+\.bin",
    NPY: r"[^/]+\.npy",
    JPG: r"[\w-]+\.jpg",
    CALIBRATION: r"(bin|batches)/[^/]+\.bin|samples\.tsv|input_list\.txt",
}


def require_only_our_files(result: Path) -> None:
    """Refuse to replace a folder in which the user has put something."""
    for folder, pattern in _OUR_FILES.items():
        names = (name for name in files_in(result / folder) if not is_litter(name))
        refuse_to_replace(result / folder, (one for one in names if not re.fullmatch(pattern, one)))


def remove_descriptions(result: Path) -> None:
    remove(*(result / name for name in DESCRIPTIONS))
