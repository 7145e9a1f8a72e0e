"""The names in an export's result folder."""

from tensormill.core.manifest import MANIFEST

BIN = "bin"
INFO = "prep_bin.info"
VAL_LABELS = "val_label.txt"
SAMPLES_TABLE = "samples.tsv"
REJECTS_TABLE = "rejects.tsv"
IGNORED_TABLE = "ignored.tsv"
CLASSES_TABLE = "classes.tsv"

# What describes bin/, and so must never outlive it. The manifest goes first.
DESCRIPTIONS = (
    MANIFEST,
    INFO,
    VAL_LABELS,
    SAMPLES_TABLE,
    REJECTS_TABLE,
    IGNORED_TABLE,
    CLASSES_TABLE,
)
