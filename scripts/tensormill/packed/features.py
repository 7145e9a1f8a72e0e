"""What Hugging Face's `datasets` records of the columns of a Parquet file."""

import json
from contextlib import suppress


def class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """By column."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        names = {}
        for column, outer in features.items():
            # A column of lists wraps the feature of its items, in one of two ways.
            feature = outer[0] if isinstance(outer, list) else outer.get("feature", outer)
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                names[column] = list(map(str, feature["names"]))
        return names
    return {}
